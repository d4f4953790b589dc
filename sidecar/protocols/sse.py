"""Server-sent events. `copies.Splitter` finds where each ends in a live stream."""

import re

from msgspec import Struct

from sidecar.protocols.body import Body

# Any of these pairs closes a blank line, whether lines end in LF, CR or CRLF.
EVENT_END = re.compile(rb"(?:\n\n|\r\r|\n\r)[\r\n]*")

_BOM = b"\xef\xbb\xbf"
_FIELDS = (b"", b"event", b"id", b"retry")


class Event(Struct, frozen=True):
    body: Body  # its data lines, joined
    name: str = "message"
    other_lines: tuple[bytes, ...] = ()  # all but the data, comments included
    stray: bool = False  # it has lines that are not SSE, which some clients may still read

    def with_data(self, data: bytes) -> bytes:
        """The event's bytes with other data. It keeps its id, so that resuming still works."""
        kept = [] if self.stray else [line for line in self.other_lines if line[:1] != b":"]
        return b"\n".join([*kept, *(b"data: " + line for line in data.splitlines()), b"", b""])


def parse_event(raw: bytes, at: float | None = None) -> Event:
    data, other = [], []
    name, stray = "message", False
    for line in raw.removeprefix(_BOM).splitlines():
        field, _, value = line.partition(b":")
        if field == b"data":
            data.append(value.removeprefix(b" "))
        elif line:
            other.append(line)
            # Some clients also end a line at U+2028 and the like.
            stray |= field not in _FIELDS or len(line.decode(errors="replace").splitlines()) > 1
            if field == b"event":
                name = value.strip().decode(errors="replace") or name
    return Event(Body(b"\n".join(data), at=at), name, tuple(other), stray)


def parse_events(stream: bytes) -> list[Event]:
    """Every event of a stream that has ended."""
    return [parse_event(raw) for raw in EVENT_END.split(stream) if raw]


def encode_event(data: bytes, name: str | None = None) -> bytes:
    heading = (f"event: {name}".encode(),) if name else ()
    return Event(Body(b""), other_lines=heading).with_data(data)
