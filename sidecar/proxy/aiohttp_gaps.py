"""All that the proxy needs from below aiohttp's public interface, in one place."""

import asyncio
from typing import Any

from aiohttp import StreamReader, web
from aiohttp.client_proto import ResponseHandler
from aiohttp.http import RawRequestMessage

__all__ = ["ResponseHandler", "Written", "detach", "head_of", "next_chunk"]


class Written(web.StreamResponse):
    """Stands for a reply that is already on the wire. aiohttp's own would add headers to it."""

    def __init__(self, *, keep_alive: bool) -> None:
        super().__init__()
        self._keep_alive = keep_alive

    async def prepare(self, request: Any) -> None:
        pass

    async def write_eof(self, data: bytes = b"") -> None:
        pass


def head_of(request: web.BaseRequest) -> RawRequestMessage:
    """With the target exactly as it was sent."""
    return request._message


async def next_chunk(body: StreamReader) -> bytes:
    """Like `readany`, which drops what arrived just before a connection was cut."""
    if body.exception() and (rest := body._read_nowait(-1)):
        return rest
    return await body.readany()


def detach(protocol: web.RequestHandler | ResponseHandler) -> tuple[asyncio.Transport, bytes]:
    """Take a connection away from aiohttp, with the bytes that followed the last head.

    A server's handler is cancelled at its next `await`.
    """
    transport = protocol.transport
    if transport is None:
        raise ConnectionResetError
    early = protocol._tail if isinstance(protocol, ResponseHandler) else protocol._message_tail
    protocol.transport = None
    protocol.connection_lost(None)
    return transport, early
