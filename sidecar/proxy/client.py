"""Writing one reply to the agent."""

from http import HTTPStatus

from aiohttp import HttpVersion11, web

from sidecar.protocols.base import Rewrite
from sidecar.protocols.body import json_bytes
from sidecar.proxy import heads


def problem(status: int, message: str) -> Rewrite:
    """A reply of the proxy's own that is no verdict."""
    body = json_bytes({"error": "graygate", "message": message})
    return Rewrite(status=status, body=body, headers={"Content-Type": "application/json"})


class Client:
    __slots__ = ("_chunked", "_head", "_request", "keep_alive", "started")

    def __init__(self, request: web.BaseRequest, *, keep_alive: bool = True) -> None:
        self._request = request
        self._head = b""
        self._chunked = False
        self.started = False
        self.keep_alive = keep_alive and request.keep_alive and request.version == HttpVersion11

    def start(self, status: int, reason: str, lines: bytes, *, sized: bool) -> None:
        """The head goes out with the first `send`."""
        self._chunked = not sized and self._request.version == HttpVersion11
        self._head = b"HTTP/1.1 %d %s\r\n%s%s%s\r\n" % (
            status,
            heads.raw(reason),
            lines,
            heads.CHUNKED if self._chunked else b"",
            b"" if self.keep_alive or status == 101 else b"Connection: close\r\n",
        )

    async def send(self, data: bytes, *, last: bool = False) -> None:
        if self._chunked:
            data = heads.as_chunk(data) + (heads.LAST_CHUNK if last else b"")
        head, self._head, self.started = self._head, b"", True
        await self._request.writer.write(head + data)

    async def cut(self) -> None:
        """Leave the body unfinished, so that the agent sees it cut short just as we did."""
        self.keep_alive = False
        await self.send(b"")

    async def answer(self, reply: Rewrite) -> None:
        status, body = HTTPStatus(reply.status or 500), reply.body or b""
        lines = heads.own_lines({**reply.headers, "Content-Length": str(len(body))})
        self.start(status, status.phrase, lines, sized=True)
        await self.send(b"" if self._request.method == "HEAD" else body)
