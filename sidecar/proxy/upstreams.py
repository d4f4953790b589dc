"""Connections to tools: direct or through a company proxy, verified, and never to ourselves."""

import asyncio
import base64
import ipaddress
import socket
import ssl
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import aiohappyeyeballs
from yarl import URL

from sidecar.core.errors import Refusal
from sidecar.proxy.aiohttp_gaps import ResponseHandler
from sidecar.proxy.hosts import Hosts, Route, as_ip

P = TypeVar("P", bound=asyncio.BaseProtocol)

CONNECT_SECONDS = 30
IDLE_SECONDS = 4  # uvicorn and Node close idle connections after 5, and we never send twice
_MAX_PROXY_REPLY_BYTES = 2**14


class OwnPort(OSError):
    def __init__(self) -> None:
        super().__init__("Graygate does not forward to its own ports")


class CompanyProxy(NamedTuple):
    route: Route
    authorization: bytes  # a whole header line, or nothing
    bypass: Hosts

    @classmethod
    def parse(cls, url: str, bypass: Iterable[str] = ()) -> "CompanyProxy":
        try:
            parsed = URL(url if "://" in url else f"http://{url}")
        except ValueError:
            parsed = URL()
        if parsed.scheme != "http" or not parsed.raw_host:
            raise Refusal("--via takes an HTTP proxy, such as http://user:password@proxy:3128")
        token = base64.b64encode(f"{parsed.user}:{parsed.password or ''}".encode())
        authorization = b"Proxy-Authorization: Basic %s\r\n" % token if parsed.user else b""
        direct = Hosts(["localhost", "127.0.0.0/8", "::1", *bypass], with_subdomains=True)
        return cls(Route(parsed.raw_host, parsed.port or 80), authorization, direct)


class Upstreams:
    def __init__(self, via: CompanyProxy | None = None, extra_roots: Path | None = None) -> None:
        self.own_ports: list[tuple[str, int]] = []
        self._via = via
        self._loop = asyncio.get_running_loop()
        self._idle: dict[Route, list[tuple[ResponseHandler, float]]] = {}
        self._sweeper: asyncio.TimerHandle | None = None
        if extra_roots:
            try:
                self._tls.load_verify_locations(extra_roots)
            except OSError as error:
                raise Refusal(f"{extra_roots} holds no PEM certificates: {error}") from None

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        context = ssl.create_default_context()
        context.set_alpn_protocols(["http/1.1"])
        return context

    def via(self, route: Route) -> CompanyProxy | None:
        if (
            self._via
            and not route.redirected
            and (route.address or route.host) not in self._via.bypass
        ):
            return self._via
        return None

    async def acquire(self, route: Route) -> ResponseHandler:
        idle = self._idle.get(route)
        while idle:
            connection, since = idle.pop()
            fresh = self._loop.time() - since < IDLE_SECONDS
            if fresh and connection.is_connected() and not connection.should_close:
                return connection
            connection.close()
        via = None if route.tls else self.via(route)
        return await self.connect(via.route if via else route, partial(ResponseHandler, self._loop))

    def release(self, route: Route, connection: ResponseHandler) -> None:
        if connection.should_close or not connection.is_connected():
            connection.abort()
            return
        self._idle.setdefault(route, []).append((connection, self._loop.time()))
        self._sweeper = self._sweeper or self._loop.call_later(IDLE_SECONDS, self.close_idle)

    def close_idle(self, seconds: float = IDLE_SECONDS) -> None:
        for route, idle in list(self._idle.items()):
            while idle and self._loop.time() - idle[0][1] >= seconds:
                idle.pop(0)[0].close()
            if not idle:
                del self._idle[route]
        self._sweeper = self._loop.call_later(IDLE_SECONDS, self.close_idle) if self._idle else None

    async def connect(self, route: Route, protocol: Callable[[], P]) -> P:
        via = None if self._via and route == self._via.route else self.via(route)
        async with asyncio.timeout(CONNECT_SECONDS):
            first_hop = via.route if via else route
            link = await aiohappyeyeballs.start_connection(
                await self.resolve(first_hop.address or first_hop.host, first_hop.port),
                happy_eyeballs_delay=0.25,
            )
            try:
                link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
                if via:
                    await self._tunnel(link, via, route)
            except BaseException:
                link.close()
                raise
            _, connected = await self._loop.create_connection(
                protocol,
                sock=link,
                ssl=self._tls if route.tls else None,
                server_hostname=route.host if route.tls else None,
            )
        return connected

    async def resolve(self, host: str, port: int) -> list[aiohappyeyeballs.AddrInfoType]:
        """Checks the addresses that will be dialled, so that no name or spelling gets around it."""
        try:
            found = await self._loop.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        except UnicodeError:
            raise OSError("the host name is not valid") from None
        for own_host, own_port in self.own_ports:
            if port == own_port and any(_reaches(str(each[4][0]), own_host) for each in found):
                raise OwnPort
        return list(found)

    async def _tunnel(self, link: socket.socket, via: CompanyProxy, route: Route) -> None:
        target = Route(route.address or route.host, route.port).host_and_port.encode()
        head = b"CONNECT %s HTTP/1.1\r\nHost: %s\r\n%s\r\n" % (target, target, via.authorization)
        await self._loop.sock_sendall(link, head)
        reply = b""
        while not reply.endswith(b"\r\n\r\n"):  # a byte at a time: what follows is the tool's
            byte = await self._loop.sock_recv(link, 1)
            if not byte or len(reply) > _MAX_PROXY_REPLY_BYTES:
                raise OSError("the company proxy gave no answer")
            reply += byte
        if reply[9:10] != b"2":
            raise OSError(f"the company proxy answered {reply[9:12].decode('latin-1')}")


def _reaches(dialled: str, bound: str) -> bool:
    target, listener = as_ip(dialled), ipaddress.ip_address(bound)
    if target is None or target == listener or target.is_unspecified:
        return True
    if not listener.is_unspecified:
        return False
    try:  # only an address of this machine can be bound
        with socket.socket(socket.AF_INET if target.version == 4 else socket.AF_INET6) as probe:
            probe.bind((str(target), 0))
    except OSError:
        return False
    return True
