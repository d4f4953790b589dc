"""Raw connections: looked at before anyone speaks for them, then joined or handed on."""

import asyncio
from typing import cast

_MAX_EARLY_BYTES = 2**17


class Wire(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self) -> None:
        self.early = b""  # what came before it was joined
        self.ended = False
        self.spoke_last = False
        self.changed = asyncio.Event()
        self._peer: Wire | None = None

    @classmethod
    def take(cls, transport: asyncio.Transport, early: bytes) -> "Wire":
        wire = cls()
        wire.transport, wire.early = transport, early
        transport.set_protocol(wire)
        transport.resume_reading()
        return wire

    def hand_to(self, protocol: asyncio.Protocol) -> None:
        self.transport.set_protocol(protocol)
        protocol.connection_made(self.transport)
        self.transport.resume_reading()
        protocol.data_received(self.early)

    async def more(self) -> None:
        self.changed.clear()
        await self.changed.wait()

    async def join(self, other: "Wire") -> None:
        """Carry bytes both ways, at the pace of the slower side, until either side has closed."""
        other.changed = self.changed
        try:
            for wire, peer in (self, other), (other, self):
                wire._peer = peer
                early, wire.early = wire.early, b""
                if not wire.transport.is_closing():
                    wire.transport.resume_reading()
                if early:
                    wire.data_received(early)
                if wire.ended:
                    wire.eof_received()
            while not (self.transport.is_closing() or other.transport.is_closing()):
                if self.ended and other.ended:
                    break
                await self.more()
        finally:
            self.transport.close()
            other.transport.close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if self._peer is None:
            self.early += data
            self.changed.set()
            if len(self.early) > _MAX_EARLY_BYTES:
                self.transport.pause_reading()
        elif not self._peer.transport.is_closing():
            self.spoke_last, self._peer.spoke_last = True, False
            self._peer.transport.write(data)

    def eof_received(self) -> bool:
        self.ended = True
        self.changed.set()
        if self._peer and not self._peer.transport.is_closing():
            onward = self._peer.transport
            (onward.write_eof if onward.can_write_eof() else onward.close)()
        return self.transport.can_write_eof()  # TLS cannot be half closed

    def connection_lost(self, error: Exception | None) -> None:
        self.ended = True
        self.changed.set()

    def pause_writing(self) -> None:
        if self._peer and not self._peer.transport.is_closing():
            self._peer.transport.pause_reading()

    def resume_writing(self) -> None:
        if self._peer and not self._peer.transport.is_closing():
            self._peer.transport.resume_reading()
