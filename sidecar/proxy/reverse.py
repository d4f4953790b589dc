"""What a reverse proxy must change, because the agent knows the tool by our address."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from aiohttp.http import RawResponseMessage

from sidecar.protocols.sse import EVENT_END
from sidecar.proxy import heads
from sidecar.proxy.hosts import Hosts, Route, as_ip, parse_origin
from sidecar.proxy.incoming import Chunks

_MAX_FIRST_EVENT_BYTES = 8192


class Reverse:
    def __init__(
        self, upstream: Route, *, keep_host: bool = False, allowed_hosts: Iterable[str] = ()
    ) -> None:
        self.upstream = upstream
        self.keep_host = keep_host
        self._allowed = Hosts(["*.localhost", "*.svc", "*.local", upstream.host, *allowed_hosts])
        self.accepts = lru_cache(maxsize=64)(self._accepts)

    def _accepts(self, host: str) -> bool:
        """We replace Host, so the tool's own guard against DNS rebinding is ours to keep.

        Rebinding needs a name in public DNS, which an address or a single label is not.
        """
        route = parse_origin(f"http://{host}")
        if self.keep_host or route is None:
            return self.keep_host or not host
        return "." not in route.host or bool(as_ip(route.host)) or route.host in self._allowed


class Relocation(NamedTuple):
    """Turns the tool's own address into ours, where it would lead the agent around the gate."""

    upstream: Route
    host: str  # as the agent wrote it

    def _relocate(self, prefix: bytes, text: bytes) -> bytes:
        spellings = (self.upstream.host_and_port, self.upstream.authority)
        theirs = "|".join(map(re.escape, spellings)).encode()
        ours = b"http://" + heads.raw(self.host)
        scheme = b"https?" if self.upstream.tls else b"http"  # a move to HTTPS would else loop
        pattern = rb"(?im)^(%s)(?:%s:)?//(?:%s)(?=[/?\r\n]|$)" % (prefix, scheme, theirs)
        return re.sub(pattern, lambda found: found[1] + ours, text, count=1)

    def fields(self, message: RawResponseMessage) -> heads.Fields:
        if "Location" not in message.headers:
            return message.raw_headers
        return [
            (name, self._relocate(b"", value) if name.lower() == b"location" else value)
            for name, value in message.raw_headers
        ]

    def relocating(self, chunks: Chunks) -> Chunks:
        """The same stream, with our address in a legacy MCP server's `endpoint` event."""
        looking = True

        async def relocated() -> bytes:
            nonlocal looking
            data = await chunks()
            while looking and _is_unfinished_endpoint(data) and (more := await chunks()):
                data += more
            if looking and b"data:" in data:
                looking = False
                if re.search(rb"(?m)^event: ?endpoint\s", data):
                    return self._relocate(b"data: ?", data)
            return data

        return relocated


def _is_unfinished_endpoint(data: bytes) -> bool:
    last = EVENT_END.split(data)[-1].lstrip().replace(b": ", b":", 1)
    opening = b"event:endpoint"
    return 0 < len(last) < _MAX_FIRST_EVENT_BYTES and opening.startswith(last[: len(opening)])
