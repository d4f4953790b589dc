"""Connections whose destination is fixed before their first byte: by CONNECT or by redirect.

HTTP is opened, and so is TLS to a listed host. All else is carried untouched, and logged as unseen.
"""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

import structlog

from sidecar.core.observation import Caller, Observation
from sidecar.protocols.base import Reading, Rewrite
from sidecar.protocols.opening import Opening, read_opening
from sidecar.protocols.rest.exchange import deny_if_blocked
from sidecar.proxy.desk import Desk
from sidecar.proxy.hosts import Hosts, Route
from sidecar.proxy.names import Names
from sidecar.proxy.upstreams import Upstreams
from sidecar.proxy.wires import Wire

if TYPE_CHECKING:
    from sidecar.proxy.authority import Authority

SILENCE_SECONDS = 0.25  # after this, the server may be the one to speak first, as in SMTP
OPENING_SECONDS = 30
_NO_HTTP1 = "the client does not offer HTTP/1.1, so its TLS cannot be opened"
_ACCESS_DENIED = b"\x15\x03\x03\x00\x02\x02\x31"  # a TLS alert

log = structlog.get_logger()


class Interception(NamedTuple):
    authority: "Authority"
    open_hosts: Hosts
    pass_hosts: Hosts

    def opens(self, *names: str) -> bool:
        listed = any(name in self.open_hosts for name in names)
        return listed and not any(name in self.pass_hosts for name in names)


async def rule_on_unseen(
    desk: Desk, server: str, what: str, caller: Caller, fault: str | None = None
) -> Rewrite | None:
    observation = Observation(
        gate="request",
        kind="unseen",
        server=server,
        tool=what,
        caller=caller,
        arguments={},
        coverage=0.0,
        fault=fault,
    )
    reading = Reading([observation], deny_if_blocked)
    if desk.screen.enforces("request", caller):
        return await desk.rule(reading)
    desk.later(lambda: reading, 0)
    return None


class Tunnels:
    def __init__(
        self,
        desk: Desk,
        upstreams: Upstreams,
        names: Names,
        interception: Interception | None,
        serve_http: Callable[[Route], asyncio.Protocol],
    ) -> None:
        self._desk, self._upstreams, self._names = desk, upstreams, names
        self._interception, self._serve_http = interception, serve_http
        self.carried: set[Wire] = set()

    async def prepare(self, route: Route) -> Wire | None:
        """Connect at once where that needs no ruling, so that CONNECT fails as a dial would."""
        opens = self._interception and self._interception.opens(route.host)
        if not (opens or route.port == 80 or self._desk.screen.enforces("request")):
            return await self._upstreams.connect(route, Wire)
        if any(route.port == port for _, port in self._upstreams.own_ports):
            await self._upstreams.resolve(route.host, route.port)
        return None

    async def enter(self, client: Wire, route: Route, caller: Caller, server: Wire | None) -> None:
        handed_on = False
        try:
            if server is None and await _stays_silent(client):
                server = await self._upstreams.connect(route, Wire)
            opening = await _read_opening(client, server)
            if opening is None:
                return
            if opening.kind == "http":
                client.hand_to(self._serve_http(route))
                handed_on = True
            elif self._is_listed(route, opening) and opening.offers_http1:
                if server:
                    server.transport.close()
                await self._open_tls(client, route, opening.server_name or route.host)
            else:
                await self._carry(client, server, route, opening, caller)
        except OSError as error:
            log.warning("a tunnel failed", port=route.port, cause=error.strerror or str(error))
        finally:
            if not handed_on:
                client.transport.close()
            if server:
                server.transport.close()

    def _is_listed(self, route: Route, opening: Opening) -> bool:
        if not (self._interception and opening.kind == "tls"):
            return False
        return self._interception.opens(route.host, opening.server_name or route.host)

    async def _carry(
        self,
        client: Wire,
        server: Wire | None,
        route: Route,
        opening: Opening,
        caller: Caller,
    ) -> None:
        fault = _NO_HTTP1 if self._is_listed(route, opening) else None
        seen = route._replace(tls=opening.kind == "tls")
        name = await self._names.server(seen, opening.server_name or "")
        if await rule_on_unseen(self._desk, name, opening.kind, caller, fault):
            if opening.kind == "tls":
                client.transport.write(_ACCESS_DENIED)
            return
        self.carried.add(client)
        try:
            await client.join(server or await self._upstreams.connect(route, Wire))
        finally:
            self.carried.discard(client)

    async def _open_tls(self, client: Wire, route: Route, name: str) -> None:
        """asyncio cannot start TLS on bytes that were read already, so they go round once more."""
        assert self._interception
        loop = asyncio.get_running_loop()
        context = self._interception.authority.context(name)
        inside = route._replace(host=name, tls=True, address=route.host)
        near, far = socket.socketpair()
        _, bridge = await loop.connect_accepted_socket(Wire, near)
        carrying = asyncio.create_task(client.join(bridge))
        try:
            await loop.connect_accepted_socket(lambda: self._serve_http(inside), far, ssl=context)
            await carrying
        except OSError as error:
            cause = getattr(error, "reason", None) or type(error).__name__
            log.warning("TLS with the agent failed; does it trust the CA?", cause=cause)
            await carrying
        finally:
            carrying.cancel()


async def _stays_silent(client: Wire) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(SILENCE_SECONDS):
            while not (client.early or client.ended):
                await client.more()
    return not (client.early or client.ended)


async def _read_opening(client: Wire, server: Wire | None) -> Opening | None:
    """Nothing reaches the server before we know what it is. None if the client says too little."""
    if server:
        server.changed = client.changed
    async with asyncio.timeout(None) as deadline:
        while True:
            if opening := client.early and read_opening(client.early):
                return opening
            if server and (server.early or server.ended) and not client.early:
                return Opening("tcp") if server.early else None
            if client.ended:
                return None
            if client.early and deadline.when() is None:
                deadline.reschedule(asyncio.get_running_loop().time() + OPENING_SECONDS)
            await client.more()
