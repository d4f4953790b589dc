"""All that the proxy needs from below aiohttp's public interface, in one place."""

import asyncio
from typing import Any

from aiohttp import StreamReader, web
from aiohttp.client_proto import ResponseHandler
from aiohttp.http import HttpProcessingError, RawRequestMessage
from aiohttp.http_exceptions import BadHttpMessage
from aiohttp.http_parser import HeadersParser, HttpRequestParserPy

__all__ = ["ResponseHandler", "TolerantServer", "Written", "detach", "head_of", "next_chunk"]

_MAX_REPLAYED_BYTES = 2**17
_ONCE_ONLY = ("Content-Length", "Content-Type", "Host", "Transfer-Encoding")


class TolerantServer(web.Server):
    def __call__(self) -> web.RequestHandler:
        handler = super().__call__()
        handler._parser = _FastParser(handler)  # type: ignore[assignment]
        return handler


class _FastParser:
    """aiohttp's parser in C refuses methods such as LIST, UTF-8 in a URL and a second User-Agent.

    Servers take them, so a connection that brings one goes over to the parser in Python.
    """

    def __init__(self, handler: web.RequestHandler) -> None:
        self._handler = handler
        self._parser: Any = handler._parser
        self._head = b""  # what has come of the next request
        self._body: StreamReader | None = None  # of the last one

    def __getattr__(self, name: str) -> Any:
        return getattr(self._parser, name)

    def feed_data(self, data: bytes) -> Any:
        if (self._body is None or self._body.is_eof()) and len(self._head) <= _MAX_REPLAYED_BYTES:
            self._head += data
        try:
            parsed = self._parser.feed_data(data)
        except HttpProcessingError:
            whole = self._head[:1].isalpha() and self._head.endswith(data)
            if self._handler._messages or not whole:
                raise
            self._handler._parser = tolerant = _TolerantParser(self._handler)
            return tolerant.feed_data(self._head)
        if parsed[0]:
            self._head, self._body = b"", parsed[0][-1][1]
        return parsed


class _TolerantParser(HttpRequestParserPy):
    def __init__(self, handler: web.RequestHandler) -> None:
        limits = handler.max_line_size, handler.max_headers, handler.max_field_size
        super().__init__(
            handler,
            asyncio.get_running_loop(),
            handler._read_bufsize,
            *limits,
            payload_exception=web.RequestPayloadError,
            auto_decompress=False,
            max_msg_queue_size=handler._max_msg_queue_size,
        )
        self._headers_parser = HeadersParser(*limits, lax=True)

    def parse_message(self, lines: list[bytes]) -> RawRequestMessage:
        message = super().parse_message(lines)
        for name in _ONCE_ONLY:
            if message.headers.getall(name, ())[1:]:
                raise BadHttpMessage(f"The header {name} is repeated.")
        return message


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
