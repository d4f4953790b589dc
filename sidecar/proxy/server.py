"""The proxy's ports. A request comes in by one of them, and is given a destination here."""

import asyncio
import logging
import socket
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any
from weakref import WeakSet

import structlog
from aiohttp import web

from sidecar.core.errors import Refusal
from sidecar.core.observation import Caller
from sidecar.core.ruling import Screen
from sidecar.protocols.caller import read_caller
from sidecar.protocols.transcript import Protocols
from sidecar.proxy.aiohttp_gaps import TolerantServer, Written, detach, head_of
from sidecar.proxy.client import Client, problem
from sidecar.proxy.desk import Desk
from sidecar.proxy.destinations import Destinations, Misdirected
from sidecar.proxy.hosts import Route, parse_origin
from sidecar.proxy.names import Names
from sidecar.proxy.redirect import original_destination
from sidecar.proxy.relay import HEAD_LIMITS, Parts, Relay, describe
from sidecar.proxy.reverse import Reverse
from sidecar.proxy.tunnels import Interception, Tunnels, rule_on_unseen
from sidecar.proxy.upstreams import OwnPort, Upstreams
from sidecar.proxy.wires import Wire

_UPGRADES = ("websocket", "tcp")  # any other, such as h2c, is declined by leaving it out
_BACKLOG = 2048

log = structlog.get_logger()
_SILENT = logging.Logger("aiohttp", logging.CRITICAL + 1)  # its errors quote the request


class Proxy:
    def __init__(
        self,
        screen: Screen,
        protocols: Protocols,
        upstreams: Upstreams,
        *,
        reverse: Reverse | None = None,
        interception: Interception | None = None,
    ) -> None:
        self._desk, self._upstreams, self._reverse = Desk(screen), upstreams, reverse
        self._parts = Parts(self._desk, protocols, upstreams)
        names = Names()
        self._destinations = Destinations(reverse, names)
        self._tunnels = Tunnels(
            self._desk, upstreams, names, interception, lambda route: self._http(route)()
        )
        self._listeners: list[asyncio.Server] = []
        self._servers: WeakSet[web.Server] = WeakSet()
        self._relays: set[Relay] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        self._draining = False

    async def listen(self, host: str, port: int) -> str:
        """Returns the address that was bound."""
        return Route(*await self._bind(self._http(None), host, port)).host_and_port

    async def listen_for_redirects(self, port: int) -> int:
        accept = partial(_Redirected, self._enter_redirected)
        _, port = await self._bind(accept, "127.0.0.1", port)
        with suppress(OSError):  # without IPv6 there is nothing to redirect
            socket.create_server(("::1", 0), family=socket.AF_INET6).close()
            await self._bind(accept, "::1", port)
        return port

    async def _bind(
        self, protocol: Callable[[], asyncio.Protocol], host: str, port: int
    ) -> tuple[str, int]:
        loop = asyncio.get_running_loop()
        try:
            listener = await loop.create_server(protocol, host, port, backlog=_BACKLOG)
        except OSError as error:
            raise Refusal(f"cannot listen on {host}:{port}: {error.strerror}") from None
        self._listeners.append(listener)
        addresses = [link.getsockname()[:2] for link in listener.sockets]
        self._upstreams.own_ports += addresses
        return addresses[0][0], addresses[0][1]

    async def close(self, drain_seconds: float = 0) -> None:
        """Let the calls in flight finish, cut what is left, and hand the gate all that was seen."""
        self._draining = True
        for listener in self._listeners:
            listener.close()
        with suppress(TimeoutError):
            async with asyncio.timeout(drain_seconds):
                while self._is_busy():  # noqa: ASYNC110
                    await asyncio.sleep(0.02)
        for transport in self._transports():
            transport.close()
        if self._tasks:  # the last bytes of opened TLS are still on their way through one
            await asyncio.wait(self._tasks, timeout=min(drain_seconds, 1))
        for transport in self._transports():
            transport.abort()
        for task in self._tasks:
            task.cancel()
        while self._relays or self._tasks:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        self._upstreams.close_idle(0)
        await self._desk.close()

    def _is_busy(self) -> bool:
        standing = [relay.reply and relay.reply.standing for relay in self._relays]
        return (
            not all(standing)
            or (any(standing) and self._parts.protocols.mcp.memory.awaits_answers())
            or any(transport.get_write_buffer_size() for transport in self._transports())
            or any(wire.spoke_last for wire in self._tunnels.carried)
        )

    def _transports(self) -> list[asyncio.Transport]:
        connections = [each for server in self._servers for each in server.connections]
        return [each.transport for each in connections if each.transport]

    def _http(self, route: Route | None) -> web.Server:
        server = TolerantServer(
            partial(self._handle, route),
            handler_cancellation=True,
            access_log=None,
            logger=_SILENT,
            auto_decompress=False,
            read_bufsize=2**16,
            **HEAD_LIMITS,
        )
        self._servers.add(server)
        return server

    async def _handle(self, route: Route | None, request: web.BaseRequest) -> web.StreamResponse:
        client = Client(request, keep_alive=not self._draining)
        try:
            if request.method == "CONNECT":
                await self._connect(request, client)
            else:
                await self._relay(route, request, client)
        except Misdirected as error:
            await client.answer(problem(*error.args))
        except ConnectionError:
            client.keep_alive = False
        except Exception as error:
            client.keep_alive = False
            slow = isinstance(error, TimeoutError)
            malformed = isinstance(error, web.RequestPayloadError)
            if not (slow or malformed):
                log.error("an exchange failed", error=type(error).__name__)
            if not client.started:
                status = 408 if slow else 400 if malformed else 500
                await client.answer(problem(status, "The request could not be forwarded."))
        return Written(keep_alive=client.keep_alive)

    async def _relay(self, route: Route | None, request: web.BaseRequest, client: Client) -> None:
        to = await self._destinations.find(route, request)
        upgrade = request.headers.get("Upgrade") if head_of(request).upgrade else None
        if upgrade and upgrade.lower() in _UPGRADES:
            caller = read_caller(request.headers)
            if denial := await rule_on_unseen(self._desk, to.server, upgrade.lower(), caller):
                return await client.answer(denial)
        else:
            upgrade = None
        relay = Relay(self._parts, request, client, to)
        self._relays.add(relay)
        try:
            switched = await relay.run(upgrade)
        finally:
            self._relays.discard(relay)
        if switched is not None:
            server = Wire.take(*detach(switched))
            try:
                self._spawn(Wire.take(*detach(request.protocol)).join(server))
            except ConnectionError:
                server.transport.close()
        return None

    async def _connect(self, request: web.BaseRequest, client: Client) -> None:
        client.keep_alive = False
        if self._reverse:
            raise Misdirected(405, "This is a reverse proxy. Run it without --upstream to CONNECT.")
        route = parse_origin(f"http://{head_of(request).path}")
        if route is None:
            raise Misdirected(400, "CONNECT takes HOST:PORT.")
        try:
            server = await self._tunnels.prepare(route)
        except OSError as error:
            status = 403 if isinstance(error, OwnPort) else 502
            raise Misdirected(status, f"No tunnel was made: {describe(error)}.") from None
        wire = Wire.take(*detach(request.protocol))
        wire.transport.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        self._spawn(self._tunnels.enter(wire, route, read_caller(request.headers), server))

    def _enter_redirected(self, wire: Wire) -> None:
        if route := original_destination(wire.transport.get_extra_info("socket")):
            self._spawn(self._tunnels.enter(wire, route, Caller(), None))
        else:
            wire.transport.close()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)


class _Redirected(Wire):
    def __init__(self, enter: Callable[[Wire], None]) -> None:
        super().__init__()
        self._enter = enter

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._enter(self)
