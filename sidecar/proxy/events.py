"""An event stream on its way to the agent. It may outlive the mode that it began in."""

import time
from collections.abc import Awaitable, Callable
from functools import partial

from sidecar.protocols.base import Reading
from sidecar.protocols.copies import MAX_COPIED_BYTES, NO_ROOM
from sidecar.protocols.event_stream import EventStream, Piece
from sidecar.proxy.client import Client
from sidecar.proxy.desk import Desk
from sidecar.proxy.incoming import CUT, LEFT, ReplyBody


class EventRelay:
    def __init__(self, desk: Desk, client: Client, stream: EventStream, body: ReplyBody) -> None:
        self._desk, self._client, self._stream, self._body = desk, client, stream, body
        self._dropping = False  # the rest of an event that was too large to judge

    async def pass_until(self, enforces: Callable[[], Awaitable[bool]], *, editable: bool) -> bool:
        """Stream through. True if a policy has begun to enforce, and the rest is to be held."""
        stream, watching, fault = self._stream, True, LEFT
        try:
            while chunk := await self._body.next():
                if await enforces():
                    await self._desk.catch_up()
                    if editable and stream.splitter.between_frames and not stream.lost:
                        watching = False
                        await self._forward(await self._read(chunk))
                        return True
                    # Part of an event has gone, or the stream is compressed: a denial cannot fit.
                    changes = [await self._desk.rule(p.reading) for p in await self._read(chunk)]
                    if stream.lost or any(changes):
                        watching, self._body.fault = False, CUT
                        return False
                elif watching:
                    watching = self._watch(chunk)
                await self._client.send(chunk)
            fault = self._body.fault or ""
            return False
        finally:
            if watching:
                end = partial(stream.end, time.monotonic(), fault or None)
                self._desk.later(partial(_readings, end), stream.cost)

    def _watch(self, chunk: bytes) -> bool:
        if self._desk.backlog > MAX_COPIED_BYTES:
            self._desk.later(partial(_readings, partial(self._stream.give_up, NO_ROOM)), 0)
            return False
        read = partial(self._stream.feed, chunk, time.monotonic())
        self._desk.later(partial(_readings, read), self._stream.cost_of(chunk), len(chunk))
        return True

    async def hold(self) -> None:
        while chunk := await self._body.next():
            await self._forward(await self._read(chunk))
            if self._stream.lost:
                self._body.fault = CUT
                return
        end = partial(self._stream.end, time.monotonic(), self._body.fault)
        await self._forward(await self._desk.read(end, self._stream.cost))

    async def _read(self, chunk: bytes) -> list[Piece]:
        read = partial(self._stream.feed, chunk, time.monotonic())
        return await self._desk.read(read, self._stream.cost_of(chunk))

    async def _forward(self, pieces: list[Piece]) -> None:
        for piece in pieces:
            if piece.frame.continues:
                data = b"" if self._dropping else piece.frame.raw
            else:
                change = await self._desk.rule(piece.reading, len(piece.frame.raw))
                self._dropping = change is not None
                data = piece.rewritten(change) if change else piece.frame.raw
            await self._client.send(data)


def _readings(read: Callable[[], list[Piece]]) -> list[Reading]:
    return [piece.reading for piece in read()]
