"""One HTTP exchange: the agent's request to the tool, and the tool's reply back."""

import asyncio
import ssl
from functools import partial
from typing import Any, NamedTuple

import structlog
from aiohttp import ClientError, HttpVersion11, StreamReader, web
from aiohttp.http import HttpProcessingError, RawResponseMessage, StreamWriter

from sidecar.protocols.base import Reply, Request
from sidecar.protocols.transcript import Protocols, Transcript
from sidecar.proxy import heads
from sidecar.proxy.aiohttp_gaps import ResponseHandler
from sidecar.proxy.client import Client, problem
from sidecar.proxy.desk import MAX_INLINE_BYTES, Desk
from sidecar.proxy.destinations import Destination
from sidecar.proxy.incoming import LEFT, collect
from sidecar.proxy.replies import ReplyRelay
from sidecar.proxy.upstreams import OwnPort, Upstreams

HEAD_LIMITS: dict[str, Any] = {"max_line_size": 2**16, "max_field_size": 2**16, "max_headers": 256}
HELD_UPLOAD_SECONDS = 300
_EARLY_REPLY = "the reply came before the request had ended"

log = structlog.get_logger()


class Parts(NamedTuple):
    desk: Desk
    protocols: Protocols
    upstreams: Upstreams


class Relay:
    def __init__(self, parts: Parts, request: web.BaseRequest, client: Client, to: Destination):
        self._desk, self._upstreams = parts.desk, parts.upstreams
        self._request, self._client, self._to = request, client, to
        target = heads.raw(to.target).decode(errors="replace")
        seen = Request(request.method, to.server, target, request.headers)
        self._transcript = Transcript(parts.protocols, seen)
        self._request_read = False
        self._upload: asyncio.Task[bool] | None = None
        self.reply: ReplyRelay | None = None

    async def run(self, upgrade: str | None = None) -> ResponseHandler | None:
        """Returns the tool's connection if it switched to the protocol named in `upgrade`."""
        connection = None
        try:
            outgoing = await self._take_request()
            if outgoing is None:
                return None
            try:
                connection = await self._upstreams.acquire(self._to.route)
                message, body = await self._ask(connection, *outgoing, upgrade)
            except (OSError, ClientError, HttpProcessingError) as error:
                await self._fail(error)
                return None
            if message.code == 101:
                self._client.start(
                    101, message.reason, heads.lines(message.raw_headers), sized=True
                )
                await self._client.send(b"")
                connection, switched = None, connection
                return switched
            self._request_has_gone(_EARLY_REPLY)
            self.reply = ReplyRelay(
                self._desk, self._transcript, self._client, message, body, self._to.relocation
            )
            await self.reply.run()
            sent = not self._upload or (self._upload.done() and self._upload.result())
            if sent and not upgrade:
                self._upstreams.release(self._to.route, connection)
                connection = None
            return None
        finally:
            if self._upload:
                self._upload.cancel()
            self._request_has_gone(LEFT)
            if connection is not None:
                connection.abort()

    async def _take_request(self) -> tuple[list[bytes], bytes | None] | None:
        """What has come of the body, and what replaces it. None if we answered it ourselves."""
        request, transcript, desk = self._request, self._transcript, self._desk
        if "Expect" in request.headers and request.version == HttpVersion11:
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        chunks: list[bytes] = []
        if not any(map(desk.screen.enforces, transcript.request_gates)):
            if request.content.is_eof() or 0 < (request.content_length or 0) <= MAX_INLINE_BYTES:
                await collect(request.content, transcript.sent, chunks)
                self._request_has_gone()
            return chunks, None
        self._request_read = True
        async with asyncio.timeout(None if request.content.is_eof() else HELD_UPLOAD_SECONDS):
            await collect(request.content, transcript.sent, chunks)
        transcript.sent.close()
        read = partial(transcript.read_request, desk.screen.enforces)
        change = await desk.read_and_rule(read, transcript.sent.cost)
        if change and change.status:
            await self._client.answer(change)
            return None
        return chunks, change.body if change else None

    def _request_has_gone(self, fault: str | None = None) -> None:
        if not self._request_read:
            self._request_read = True
            self._transcript.sent.close(fault)
            self._desk.later(self._transcript.read_request, self._transcript.sent.cost)

    async def _ask(
        self,
        connection: ResponseHandler,
        chunks: list[bytes],
        new_body: bytes | None,
        upgrade: str | None,
    ) -> tuple[RawResponseMessage, StreamReader]:
        request = self._request
        connection.set_response_params(
            skip_payload=request.method == "HEAD",
            read_until_eof=True,
            auto_decompress=False,
            read_bufsize=2**16,
            **HEAD_LIMITS,
        )
        chunked = new_body is None and "Transfer-Encoding" in request.headers
        head = self._head(new_body, chunked, upgrade)
        if connection.transport is None:
            raise ConnectionResetError
        if new_body is not None:
            connection.transport.write(head + new_body)
        elif request.content.at_eof() and len(chunks) < 3 and not chunked:
            connection.transport.write(b"".join([head, *chunks]))
        else:
            connection.transport.write(head)
            self._upload = asyncio.create_task(self._send_body(connection, chunks, chunked))
        while True:
            message, body = await connection.read()
            if message.code == 101 and not upgrade:
                raise HttpProcessingError
            if message.code >= 200 or message.code == 101:
                return message, body

    def _head(self, new_body: bytes | None, chunked: bool, upgrade: str | None) -> bytes:
        request, route, target = self._request, self._to.route, self._to.target
        if new_body is None:
            lines = heads.lines(request.raw_headers, heads.NOT_FORWARDED)
        else:
            lines = heads.rewritten_lines(request.raw_headers, heads.NOT_FORWARDED, new_body)
        if chunked:
            lines += heads.CHUNKED
        if upgrade:
            lines += heads.own_lines({"Connection": "Upgrade", "Upgrade": upgrade})
        if not route.tls and (via := self._upstreams.via(route)):
            target, lines = route.origin + target, lines + via.authorization
        start = f"{request.method} {target} HTTP/1.1\r\nHost: {self._to.host}\r\n"
        return b"%s%s\r\n" % (heads.raw(start), lines)

    async def _send_body(self, to: ResponseHandler, chunks: list[bytes], chunked: bool) -> bool:
        writer = StreamWriter(to, asyncio.get_running_loop())
        writer.chunked = chunked
        chunks.reverse()
        try:
            while chunk := chunks.pop() if chunks else await self._request.content.readany():
                if not (self._request_read or self._transcript.sent.add(chunk)):
                    self._request_has_gone()
                if self._request.content.at_eof():
                    self._request_has_gone()
                await writer.write(chunk)
            self._request_has_gone()
            await writer.write_eof()
        except OSError:  # the tool stopped reading, and its reply may say why
            return False
        except (web.RequestPayloadError, HttpProcessingError):
            to.abort()
            return False
        return True

    async def _fail(self, error: Exception) -> None:
        cause = describe(error)
        log.warning("the upstream failed", port=self._to.route.port, cause=cause)
        failure = problem(403 if isinstance(error, OwnPort) else 502, f"No reply came: {cause}.")
        self._request_has_gone(_EARLY_REPLY)
        reply = Reply(failure.status or 502, failure.headers)
        copy = self._transcript.copy_of(reply)
        copy.add(failure.body or b"")
        copy.close()
        self._desk.later(partial(self._transcript.read_reply, reply, copy), 0)
        await self._client.answer(failure)


def describe(error: Exception) -> str:
    """In our own words, since a parser's error quotes the traffic."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"the upstream's certificate was refused ({error.verify_message.rstrip('.')})"
    if isinstance(error, TimeoutError):
        return "connecting took too long"
    if isinstance(error, HttpProcessingError):
        return "the upstream's reply is not valid HTTP/1.1"
    if isinstance(error, ClientError):
        return "the upstream closed the connection, and may have run the call"
    return str(getattr(error, "strerror", None) or error)
