"""Bodies as they arrive."""

from collections.abc import Awaitable, Callable
from functools import partial

from aiohttp import ClientError, StreamReader
from aiohttp.http import HttpProcessingError

from sidecar.protocols.copies import Copy
from sidecar.proxy.aiohttp_gaps import next_chunk

CUT = "the upstream cut the reply short"
LEFT = "the client left before the message had ended"
BROKEN = (ClientError, HttpProcessingError)

Chunks = Callable[[], Awaitable[bytes]]  # empty at the end


async def collect(body: StreamReader, copy: Copy, chunks: list[bytes]) -> None:
    """Read until the message ends, or until more of it would change nothing."""
    while not body.at_eof() and (chunk := await next_chunk(body)):
        chunks.append(chunk)
        if not copy.add(chunk):
            break


class ReplyBody:
    """A reply that is cut just ends, with a `fault`."""

    __slots__ = ("chunks", "fault")

    def __init__(self, body: StreamReader) -> None:
        self.chunks: Chunks = partial(next_chunk, body)
        self.fault: str | None = None

    async def next(self) -> bytes:
        try:
            return await self.chunks()
        except BROKEN:
            self.fault = CUT
            return b""
