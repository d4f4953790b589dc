"""A tool's reply on its way to the agent: streamed through, or held for a ruling."""

from functools import partial

from aiohttp import StreamReader
from aiohttp.http import RawResponseMessage

from sidecar.core.observation import GateName
from sidecar.protocols.base import Reply, Rewrite
from sidecar.protocols.event_stream import EventStream
from sidecar.protocols.transcript import Transcript
from sidecar.proxy import heads
from sidecar.proxy.client import Client
from sidecar.proxy.desk import Desk
from sidecar.proxy.events import EventRelay
from sidecar.proxy.incoming import BROKEN, CUT, LEFT, ReplyBody, collect
from sidecar.proxy.reverse import Relocation


class ReplyRelay:
    def __init__(
        self,
        desk: Desk,
        transcript: Transcript,
        client: Client,
        message: RawResponseMessage,
        body: StreamReader,
        relocation: Relocation | None,
    ) -> None:
        self._desk, self._transcript, self._client = desk, transcript, client
        self._message, self._body, self._relocation = message, body, relocation
        self._reply = Reply(message.code, message.headers)
        self._fields = relocation.fields(message) if relocation else message.raw_headers
        self._empty = transcript.request.method == "HEAD" or message.code in (204, 304)
        self._sized = self._empty or ("Content-Length" in message.headers and not message.chunked)
        self._incoming = ReplyBody(body)

    @property
    def standing(self) -> bool:
        """A stream that only waits for news, which a shutdown need not wait for."""
        request = self._transcript.request
        listens = request.headers.get("Mcp-Method") == "subscriptions/listen"
        return self._reply.is_event_stream and (listens or request.method == "GET")

    async def run(self) -> None:
        enforcing = await self._enforcing()
        if self._reply.is_event_stream and not self._empty:
            await self._relay_events(enforcing)
        elif enforcing:
            await self._hold(enforcing)
        else:
            await self._pass_watched()

    async def _enforcing(self) -> tuple[GateName, ...]:
        """The gates that the reply must wait for."""
        enforces = self._desk.screen.enforces
        if not (enforces("response") or enforces("request") or enforces("answer")):
            return ()
        if self._transcript.exchange is None:
            await self._desk.catch_up()
        exchange = self._transcript.opened()
        return tuple(gate for gate in exchange.reply_gates if enforces(gate, exchange.caller))

    def _start(self, extra: bytes = b"", without: frozenset[bytes] = heads.HOP_BY_HOP) -> None:
        if not self._sized:
            without |= {b"content-length"}
        lines = heads.lines(self._fields, without) + extra
        self._client.start(self._message.code, self._message.reason, lines, sized=self._sized)

    async def _finish(self) -> None:
        await (self._client.cut() if self._incoming.fault else self._client.send(b"", last=True))

    async def _pass_watched(self) -> None:
        copy = self._transcript.copy_of(self._reply)
        watching = True

        def hand_over(fault: str | None) -> None:
            nonlocal watching
            if watching:
                watching = False
                copy.close(fault)
                self._desk.later(partial(self._transcript.read_reply, self._reply, copy), copy.cost)

        self._start()
        try:
            if not self._body.total_bytes and not self._body.at_eof():
                await self._client.send(b"")
            while chunk := await self._incoming.next():
                ended = self._body.at_eof()
                if (watching and not copy.add(chunk)) or ended:
                    hand_over(None)
                await self._client.send(chunk, last=ended)
                if ended:
                    return
            hand_over(self._incoming.fault)
            await self._finish()
        finally:
            if self._body.total_bytes:  # a client that left before the first byte has read nothing
                hand_over(LEFT)

    async def _hold(self, enforcing: tuple[GateName, ...]) -> None:
        copy = self._transcript.copy_of(self._reply)
        chunks: list[bytes] = []
        try:
            await collect(self._body, copy, chunks)
        except BROKEN:
            self._incoming.fault = CUT
        copy.close(self._incoming.fault)
        read = partial(self._transcript.read_reply, self._reply, copy, enforcing)
        change = await self._desk.read_and_rule(read, copy.cost) or Rewrite()
        if change.status:
            await self._client.answer(change)
        elif change.body is not None and not self._empty:
            lines = heads.rewritten_lines(self._fields, heads.HOP_BY_HOP, change.body)
            lines += heads.own_lines(change.headers)
            self._client.start(self._message.code, self._message.reason, lines, sized=True)
            await self._client.send(change.body)
        else:
            self._start(heads.own_lines(change.headers))
            chunks.reverse()
            while chunk := chunks.pop() if chunks else await self._incoming.next():
                await self._client.send(chunk)
            await self._finish()

    async def _relay_events(self, enforcing: tuple[GateName, ...]) -> None:
        if enforcing:  # events are replaced one by one, which compression would not allow
            self._sized = False
            self._start(without=heads.HOP_BY_HOP | heads.ABOUT_THE_BYTES)
        else:
            self._start()
        if enforcing or not self._body.total_bytes:
            await self._client.send(b"")
        stream = EventStream(self._transcript, self._reply, enforcing)
        editable = not (self._sized or stream.inflater)
        if self._relocation and editable and self._transcript.request.method == "GET":
            self._incoming.chunks = self._relocation.relocating(self._incoming.chunks)
        events = EventRelay(self._desk, self._client, stream, self._incoming)
        if enforcing or await events.pass_until(self._enforces_events, editable=editable):
            await events.hold()
        await self._finish()

    async def _enforces_events(self) -> bool:
        return bool(await self._enforcing()) and self._transcript.opened().reads_events
