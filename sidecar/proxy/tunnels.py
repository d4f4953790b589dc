"""Connections whose destination is fixed before their first byte: by CONNECT or by redirect.

HTTP is opened, and so is TLS to a listed host. All else is carried untouched, and logged as unseen.
"""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import structlog

from sidecar.core.observation import Caller, Observation
from sidecar.protocols.base import Reading, Rewrite
from sidecar.protocols.opening import Opening, read_opening
from sidecar.protocols.rest.exchange import deny_if_blocked
from sidecar.proxy.desk import Desk
from sidecar.proxy.hosts import Hosts, Route, as_ip
from sidecar.proxy.names import Names
from sidecar.proxy.upstreams import Upstreams
from sidecar.proxy.wires import Wire

if TYPE_CHECKING:
    from sidecar.proxy.authority import Authority

PAUSE_SECONDS = 0.25
_NO_HTTP1 = "the client does not offer HTTP/1.1, so its TLS cannot be opened"
_ACCESS_DENIED = b"\x15\x03\x03\x00\x02\x02\x31"  # a TLS alert

log = structlog.get_logger()


class Interception(NamedTuple):
    authority: "Authority"
    open_hosts: Hosts
    pass_hosts: Hosts

    def opens(self, host: str, server_name: str | None = None) -> bool:
        """A ClientHello's name can open a host, but lets one pass only if that is an address."""
        name = server_name or host
        if host in self.pass_hosts or (as_ip(host) and name in self.pass_hosts):
            return False
        return host in self.open_hosts or name in self.open_hosts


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


@dataclass
class _Tunnel:
    client: Wire
    route: Route
    caller: Caller
    server: Wire | None
    sent: int = 0  # of the client's first bytes

    def __post_init__(self) -> None:
        if self.server:
            self.server.changed = self.client.changed

    @property
    def ended(self) -> bool:
        return self.client.ended or bool(self.server and self.server.ended)

    @property
    def opening(self) -> Opening | None:
        said, answered = self.client.early, self.server and self.server.early
        if said and (opening := read_opening(said)):
            return opening
        return Opening("tcp") if answered or (said and self.client.ended) else None

    def hang_up(self) -> None:
        if self.server:
            self.server.transport.close()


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
        tunnel, handed_on = _Tunnel(client, route, caller, server), False
        try:
            opening = await self._identify(tunnel)
            if opening is None:
                return
            if opening.kind == "http":
                client.hand_to(self._serve_http(route))
                handed_on = True
            elif self._is_listed(route, opening) and opening.offers_http1:
                tunnel.hang_up()
                await self._open_tls(client, route, opening.server_name or route.host)
            elif await self._admit(tunnel, opening):
                self.carried.add(client)
                client.early = client.early[tunnel.sent :]
                await client.join(await self._dial(tunnel))
        except OSError as error:
            log.warning("a tunnel failed", port=route.port, cause=error.strerror or str(error))
        finally:
            self.carried.discard(client)
            tunnel.hang_up()
            if not handed_on:
                client.transport.close()

    async def _identify(self, tunnel: _Tunnel) -> Opening | None:
        """None if the tunnel was refused, or ended with nothing said.

        A client that pauses may be waiting for the server, so what it has said goes on. That is
        safe: half a request line runs nothing, and if it becomes HTTP we start again.
        """
        client = tunnel.client
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(PAUSE_SECONDS):
                    while not (tunnel.opening or tunnel.ended):
                        await client.more()
                return tunnel.opening
            if unsent := client.early[tunnel.sent :]:
                if not await self._admit(tunnel, Opening("tcp")):
                    return None
                (await self._dial(tunnel)).transport.write(unsent)
                tunnel.sent += len(unsent)
            elif tunnel.server:
                await client.more()
            else:
                await self._dial(tunnel)

    async def _dial(self, tunnel: _Tunnel) -> Wire:
        tunnel.server = tunnel.server or await self._upstreams.connect(tunnel.route, Wire)
        tunnel.server.changed = tunnel.client.changed
        return tunnel.server

    def _is_listed(self, route: Route, opening: Opening) -> bool:
        if not (self._interception and opening.kind == "tls"):
            return False
        return self._interception.opens(route.host, opening.server_name)

    async def _admit(self, tunnel: _Tunnel, opening: Opening) -> bool:
        if tunnel.sent and opening.kind == "tcp":  # it has been admitted as that already
            return True
        route = tunnel.route._replace(tls=opening.kind == "tls")
        name = await self._names.server(route, opening.server_name or "")
        fault = _NO_HTTP1 if self._is_listed(route, opening) else None
        denial = await rule_on_unseen(self._desk, name, opening.kind, tunnel.caller, fault)
        if denial and route.tls:
            tunnel.client.transport.write(_ACCESS_DENIED)
        return denial is None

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
