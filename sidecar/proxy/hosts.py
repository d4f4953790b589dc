"""Where a connection goes, and lists of hosts."""

import ipaddress
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NamedTuple

from yarl import URL


class Route(NamedTuple):
    host: str  # under TLS, the name that the certificate must have
    port: int
    tls: bool = False
    address: str | None = None  # where to connect, if not to `host`
    redirected: bool = False  # the client dialled `address` itself

    @property
    def host_and_port(self) -> str:
        return f"{self._bracketed}:{self.port}"

    @property
    def authority(self) -> str:
        """As in a Host header, and as policies see it in `server`."""
        return self._bracketed if self.port == (443 if self.tls else 80) else self.host_and_port

    @property
    def origin(self) -> str:
        return f"{'https' if self.tls else 'http'}://{self.authority}"

    @property
    def _bracketed(self) -> str:
        return f"[{self.host}]" if ":" in self.host else self.host


@lru_cache(maxsize=1024)
def parse_origin(origin: str) -> Route | None:
    try:
        url = URL(origin)
        host, port = url.raw_host, url.port
    except ValueError:
        return None
    if not (host and port and url.scheme in ("http", "https", "ws", "wss")):
        return None
    if url.raw_path_qs != "/" or url.raw_user or url.raw_password:
        return None
    return Route(host.rstrip("."), port, url.scheme in ("https", "wss"))


def as_ip(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


class Hosts:
    """Names, patterns such as `*.example.com`, addresses and networks."""

    def __init__(self, entries: Iterable[str] = (), *, with_subdomains: bool = False) -> None:
        self._networks = []
        self._patterns = []
        for entry in (entry.strip().lower() for entry in entries):
            if entry.count(":") == 1:
                entry = entry.partition(":")[0]
            try:
                self._networks.append(ipaddress.ip_network(entry.strip("[]"), strict=False))
            except ValueError:
                name = entry.strip(".")
                self._patterns.append(name)
                if with_subdomains or entry.startswith("."):
                    self._patterns.append(f"*.{name}")

    def __contains__(self, host: str) -> bool:
        if any(fnmatchcase(host, pattern) for pattern in self._patterns):
            return True
        address = as_ip(host)
        return address is not None and any(address in network for network in self._networks)
