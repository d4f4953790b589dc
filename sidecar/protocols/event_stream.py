"""A live event stream as the protocols read it: event by event, or whole once it has ended."""

from typing import NamedTuple

from sidecar.core.limits import MAX_BODY_BYTES
from sidecar.core.observation import GateName
from sidecar.protocols.base import NOTHING, Reading, Reply, Rewrite
from sidecar.protocols.body import Unreadable
from sidecar.protocols.compression import Inflater, codings
from sidecar.protocols.copies import SNIFFED_BYTES, Copy, Frame, Splitter
from sidecar.protocols.sse import EVENT_END, Event, encode_event, parse_event
from sidecar.protocols.transcript import Transcript


class Piece(NamedTuple):
    """A stretch of the decompressed stream, and what it holds."""

    frame: Frame
    reading: Reading = NOTHING
    event: Event | None = None  # unless it is many

    def rewritten(self, change: Rewrite) -> bytes:
        body = change.body or b""
        if change.status:  # too late for a reply of our own
            return encode_event(body, "error")
        return self.event.with_data(body) if self.event else body


class EventStream:
    def __init__(self, transcript: Transcript, reply: Reply, enforcing: tuple[GateName, ...]):
        self._transcript, self._reply, self._enforcing = transcript, reply, enforcing
        self.inflater = Inflater(names) if (names := codings(reply.headers)) else None
        self.splitter = Splitter(EVENT_END, transcript.protocols.budget, paired=True)
        self.lost = False  # nothing more can be read
        self._whole: Copy | None = None
        self._held: list[bytes] = []
        self._overflowing = False

    def feed(self, chunk: bytes, at: float) -> list[Piece]:
        if self.lost:
            return []
        try:
            data = self.inflater.feed(chunk) if self.inflater else chunk
        except Unreadable as error:
            return self.give_up(str(error))
        if self._transcript.opened().reads_events:
            return [self._read_event(frame, at) for frame in self.splitter.feed(data)]
        frames = self.splitter.feed(data) if self._enforcing else [Frame(data)]
        return [piece for frame in frames for piece in self._gather(frame)]

    def end(self, at: float, fault: str | None = None) -> list[Piece]:
        if self.lost:
            return []
        frames = self.splitter.finish()
        if self._transcript.opened().reads_events:
            for_events = [frame._replace(fault=fault) for frame in frames if frame.raw.strip()]
            return [self._read_event(frame, at) for frame in for_events or frames]
        pieces = [piece for frame in frames for piece in self._gather(frame)]
        return pieces if self._overflowing else [*pieces, self._read_whole(fault)]

    def give_up(self, fault: str) -> list[Piece]:
        self.lost = True
        if self._transcript.opened().reads_events:
            return [self._read_event(Frame(b"", fault), None)]
        return [] if self._overflowing else [self._read_whole(fault)]

    @property
    def cost(self) -> int:
        """The bytes that wait for more before they are read."""
        return self.splitter.waiting + (self._whole.cost if self._whole else 0)

    def cost_of(self, chunk: bytes) -> int:
        """The most bytes that feeding this chunk may have to work through."""
        return MAX_BODY_BYTES if self.inflater else len(chunk) + self.splitter.waiting

    def _read_event(self, frame: Frame, at: float | None) -> Piece:
        if frame.continues:
            return Piece(frame)
        event = parse_event(frame.raw[:SNIFFED_BYTES] if frame.fault else frame.raw, at)
        event.body.fault = frame.fault
        return Piece(frame, self._transcript.read_event(self._reply, event), event)

    def _copy(self) -> Copy:
        headers = {"Content-Type": "text/event-stream"}
        self._whole = self._whole or Copy(headers, self._transcript.protocols.budget)
        return self._whole

    def _gather(self, frame: Frame) -> list[Piece]:
        if self._overflowing:
            return [Piece(frame._replace(fault=None, continues=True))]
        fits = self._copy().add(frame.raw) and not frame.fault
        if self._enforcing:
            exchange = self._transcript.opened()
            exchange.enforcing = self._enforcing
            if fits and not self._held and exchange.flows(parse_event(frame.raw)):
                return [Piece(frame)]
            self._held.append(frame.raw)
        self._overflowing = not fits
        return [] if fits else [self._read_whole(frame.fault)]

    def _read_whole(self, fault: str | None) -> Piece:
        self._copy().close(fault)
        reading = self._transcript.read_reply(self._reply, self._copy(), self._enforcing)
        held, self._held = b"".join(self._held), []
        return Piece(Frame(held), reading)
