"""Where a request is to go, by the way that it came in."""

import re
from typing import NamedTuple

from aiohttp import web

from sidecar.proxy.aiohttp_gaps import head_of
from sidecar.proxy.hosts import Route, parse_origin
from sidecar.proxy.names import Names
from sidecar.proxy.reverse import Relocation, Reverse

_ABSOLUTE = re.compile(r"([A-Za-z]+://)(?:[^/?#]*@)?([^/?#]*)/?(.*)", re.DOTALL)


class Misdirected(Exception):
    """Its arguments are the status and the message to answer with."""


class Destination(NamedTuple):
    route: Route
    server: str  # as policies see it
    host: str  # the Host header to send
    target: str
    relocation: Relocation | None = None


class Destinations:
    def __init__(self, reverse: Reverse | None, names: Names) -> None:
        self._reverse, self._names = reverse, names

    async def find(self, tunnel: Route | None, request: web.BaseRequest) -> Destination:
        target, host = head_of(request).path, request.headers.get("Host", "")
        named = None
        if not target.startswith("/") and (absolute := _ABSOLUTE.fullmatch(target)):
            host, target = absolute[2], f"/{absolute[3]}"
            named = parse_origin(absolute[1] + host)
        if tunnel:
            server = await self._names.server(tunnel, host)
            return Destination(tunnel, server, host or tunnel.authority, target)
        if reverse := self._reverse:
            if not reverse.accepts(host):
                raise Misdirected(421, "This Host is not the proxy's. List it in --allow-hosts.")
            upstream, server = reverse.upstream, reverse.upstream.authority
            relocation = Relocation(upstream, host) if host else None
            sent = host if reverse.keep_host and host else server
            return Destination(upstream, server, sent, target, relocation)
        if named is None:
            advice = "Name it in HTTP_PROXY and HTTPS_PROXY, or start it with --upstream."
            raise Misdirected(400, f"This is a forward proxy. {advice}")
        return Destination(named, named.authority, host, target)
