"""What policies see as `server`: the name that the agent gives only where the connection agrees."""

import asyncio
import socket
import time
from contextlib import suppress

from sidecar.core.recent import Recent
from sidecar.proxy.hosts import Route, as_ip, parse_origin

_LOOKUP_SECONDS = 1
_DOUBT_SECONDS = 60


class Names:
    def __init__(self) -> None:
        self._checked = Recent[tuple[str, str], float](4096)  # until when a mismatch stands

    async def server(self, route: Route, claimed: str) -> str:
        """`claimed` is a Host header, or the name in a ClientHello."""
        claim = parse_origin(f"{'https' if route.tls else 'http'}://{claimed}")
        if claim is None or claim.host == route.host:
            return route.authority
        if as_ip(route.host) and await self._resolves_to(claim.host, route.host):
            return route._replace(host=claim.host).authority
        return f"{route.authority} (as {claim.host})"

    async def _resolves_to(self, name: str, address: str) -> bool:
        until = self._checked.get((name, address))
        if until is None or 0 < until < time.monotonic():
            until = time.monotonic() + _DOUBT_SECONDS
            with suppress(OSError, UnicodeError):
                async with asyncio.timeout(_LOOKUP_SECONDS):
                    loop = asyncio.get_running_loop()
                    found = await loop.getaddrinfo(name, None, type=socket.SOCK_STREAM)
                if as_ip(address) in [as_ip(str(each[4][0])) for each in found]:
                    until = 0
            self._checked.put((name, address), until)
        return until == 0
