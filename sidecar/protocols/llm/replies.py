"""A model's reply as bytes: one JSON body, or a stream of events."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from sidecar.protocols import sse
from sidecar.protocols.body import Body, Unreadable, json_bytes
from sidecar.protocols.llm.model import Dialect, Edit, Event, Json

_DONE = b"[DONE]"


def is_stream(body: Body) -> bool:
    """Judged by the bytes, because SDKs pay no heed to the content type."""
    start = body.data[:256].removeprefix(b"\xef\xbb\xbf").lstrip()
    return start.startswith((b"data:", b"event:", b"id:", b"retry:", b":"))


def encode(events: Sequence[Event]) -> bytes:
    return b"".join(
        sse.encode_event(data.encode() if isinstance(data, str) else json_bytes(data), name)
        for name, data in events
    )


def _decoded(data: Body) -> Any:
    """A stream has an event for each token, so the lenient reader is kept for the odd one."""
    try:
        return msgspec.json.decode(data.data)
    except (ValueError, RecursionError):
        return data.json()


class Whole:
    def __init__(self, dialect: Dialect, body: Body) -> None:
        self._dialect = dialect
        self.body: Json = body.json()

    def amend(self, edits: Mapping[int, Edit]) -> tuple[Json, bytes]:
        amended = self._dialect.amend(self.body, edits)
        return amended, json_bytes(amended)


class Streamed:
    """`sent` is the number of events with data that the client already has."""

    def __init__(self, dialect: Dialect, body: Body, sent: int) -> None:
        self._assembly = assembly = dialect.assembly()
        self._failure: Event | None = None
        events = sse.parse_events(body.data)
        if any(event.stray for event in events):
            raise Unreadable(body.fault or "the event stream has lines that are not events")
        try:
            for at, event in enumerate(event for event in events if event.body.data):
                if at == sent:
                    assembly.hold()
                self._add(event)
        except Unreadable as problem:
            raise Unreadable(body.fault or str(problem)) from None
        # SDKs hang up as soon as they have the closing event, which is no loss.
        if body.fault and not assembly.ended:
            raise Unreadable(body.fault)
        self.body = assembly.body()

    def _add(self, event: sse.Event) -> None:
        if event.body.data.startswith(_DONE):
            self._assembly.ended = True
            return
        data = _decoded(event.body)
        if data.get("error") or data.get("type") == "error":
            self._failure = Event(None if event.name == "message" else event.name, data)
        self._assembly.add(data)

    def amend(self, edits: Mapping[int, Edit]) -> tuple[Json, bytes]:
        amended, events = self._assembly.rest(edits)
        return amended, encode([self._failure] if self._failure else events)
