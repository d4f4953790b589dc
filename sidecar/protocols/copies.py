"""Bounded copies of the traffic: of one whole message, or of a stream cut into frames."""

import json
import re
import time
from collections.abc import Mapping
from typing import Literal, NamedTuple

from sidecar.core.limits import MAX_BODY_BYTES
from sidecar.protocols.body import Body, Unreadable
from sidecar.protocols.compression import Inflater, TooLarge, codings, inflate_start

MAX_COPIED_BYTES = 4 * MAX_BODY_BYTES  # of all messages at once
NO_ROOM = "the proxy holds too much unread traffic at once"
SNIFFED_BYTES = 1024

_TOO_LARGE = str(TooLarge())
_SNIFFED_PACKED_BYTES = 2**18  # Zstandard yields nothing before a whole block
_TEXT_TYPE = re.compile(r"(?i)text/|multipart/form|json|xml\b|yaml|(?<!post)script|urlencoded")
_NOT_TEXT = re.compile("[\x00-\x08\x0e-\x1a\x1c-\x1f\ufffd]")


def is_binary(data: bytes, content_type: str) -> bool:
    """Only if label and bytes agree, so that a false label hides nothing."""
    if _TEXT_TYPE.search(content_type):
        return False
    start = data[:SNIFFED_BYTES]
    text = start.decode(json.detect_encoding(start), "replace")
    if start.lstrip(b"\0\t\n\r \xbb\xbf\xef\xfe\xff")[:1] in (b"{", b"["):
        return False
    return text.startswith("%PDF-") or len(_NOT_TEXT.findall(text)) > len(text) / 10


class Budget:
    """The bytes that all copies of a process hold."""

    used = 0


class Buffer:
    __slots__ = ("_budget", "_chunks", "size")

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._chunks: list[bytes] = []
        self.size = 0

    def add(self, chunk: bytes) -> str | None:
        """Returns the limit that this chunk went past, if any."""
        size = len(chunk)
        self._chunks.append(chunk)
        self.size += size
        self._budget.used += size
        if self.size > MAX_BODY_BYTES:
            return _TOO_LARGE
        # Ordinary messages are still read while large ones crowd each other out.
        room = MAX_COPIED_BYTES if self.size > 2**16 else MAX_COPIED_BYTES * 5 // 4
        return NO_ROOM if self._budget.used > room else None

    def start(self, size: int = SNIFFED_BYTES) -> bytes:
        start = bytearray()
        for chunk in self._chunks:
            start += chunk[: size - len(start)]
            if len(start) == size:
                break
        return bytes(start)

    def take(self) -> bytes:
        data = b"".join(self._chunks)
        self.clear()
        return data

    def clear(self) -> None:
        self._budget.used -= self.size
        self._chunks, self.size = [], 0

    __del__ = clear  # however an exchange ends, its share comes back


class Copy:
    """One message. Adding to it is cheap enough for the traffic's path; `body` is not."""

    __slots__ = ("_at", "_buffer", "_codings", "_cut", "_is_reply", "_length", "_settled", "_type")

    def __init__(self, headers: Mapping[str, str], budget: Budget, *, is_reply: bool = False):
        self._is_reply = is_reply  # so it may be a download, which no limit holds for
        self._type = headers.get("Content-Type", "")
        self._codings = codings(headers)
        self._length = int(headers.get("Content-Length", 0))
        self._buffer = Buffer(budget)
        self._settled: Body | None = None
        self._cut: str | None = None
        self._at = 0.0

    @property
    def cost(self) -> int:
        """The most bytes that `body` may have to work through."""
        return MAX_BODY_BYTES if self._codings and self._buffer.size else self._buffer.size

    def add(self, chunk: bytes) -> bool:
        """False once the rest would change nothing: a download, or a message over a limit."""
        if self._settled:
            return False
        before = self._buffer.size
        fault = self._buffer.add(chunk)
        sniffed = _SNIFFED_PACKED_BYTES if self._codings else SNIFFED_BYTES
        if before < sniffed <= self._buffer.size:
            start = self._buffer.start(sniffed)
            if self._codings:
                start = inflate_start(self._codings, start, SNIFFED_BYTES)
            if (self._is_reply or not self._codings) and is_binary(start, self._type):
                return self._settle(binary=True)
            if self._length > MAX_BODY_BYTES:
                fault = _TOO_LARGE
        return self._settle(fault=fault) if fault else True

    def close(self, fault: str | None = None) -> None:
        """With a fault, it was cut short."""
        self._at = time.monotonic()
        self._cut = fault

    def _settle(self, *, fault: str | None = None, binary: bool = False) -> Literal[False]:
        self._settled = Body(self._buffer.start(), self._type, fault=fault, binary=binary)
        self._buffer.clear()
        return False

    def body(self) -> Body:
        body = self._settled or self._decode()
        if self._is_reply and body.fault == _TOO_LARGE and not _TEXT_TYPE.search(self._type):
            body.fault, body.binary = None, True
        return body

    def _decode(self) -> Body:
        data = self._buffer.take()
        if self._codings:
            inflater = Inflater(self._codings)
            try:
                data = inflater.feed(data) if data else data
                if not inflater.finished and not self._type.startswith("text/event-stream"):
                    raise Unreadable("the compressed body ends too soon")
            except Unreadable as error:
                return Body(b"", self._type, at=self._at, fault=self._cut or str(error))
        binary = is_binary(data, self._type)
        return Body(data, self._type, at=self._at, fault=self._cut, binary=binary)


class Frame(NamedTuple):
    raw: bytes
    fault: str | None = None  # it is over a limit, and `raw` is what had come by then
    continues: bool = False  # more of the frame that was over a limit


class Splitter:
    """Cuts a stream after each match of `end`. The frames, joined, are the stream's own bytes."""

    def __init__(self, end: re.Pattern[bytes], budget: Budget, *, paired: bool = False) -> None:
        self._end = end
        # A paired end is two line ends, so it needs the byte before each chunk. Between frames that
        # counts as LF, which lets the second half of a CRLF through at once.
        self._between = self._before = b"\n" if paired else b""
        self._buffer = Buffer(budget)
        self._overflowing = False

    @property
    def waiting(self) -> int:
        return self._buffer.size

    @property
    def between_frames(self) -> bool:
        return not (self._buffer.size or self._overflowing)

    def feed(self, chunk: bytes) -> list[Frame]:
        frames: list[Frame] = []
        start = 0
        for found in self._end.finditer(self._before + chunk):
            stop = found.end() - len(self._before)
            frames += self._add(chunk[start:stop]) or self.finish()
            self._overflowing, start = False, stop
        if start < len(chunk):
            frames += self._add(chunk[start:])
            self._before = self._between and chunk[-1:]
        elif chunk:
            self._before = self._between
        return frames

    def finish(self) -> list[Frame]:
        return [Frame(self._buffer.take())] if self._buffer.size else []

    def _add(self, part: bytes) -> list[Frame]:
        if self._overflowing:
            return [Frame(part, continues=True)]
        if fault := self._buffer.add(part):
            self._overflowing = True
            return [Frame(self._buffer.take(), fault)]
        return []
