"""Catching an agent's connections with nftables, and learning where they were going."""

import socket
import subprocess
from collections.abc import Collection

from sidecar.core.errors import Refusal
from sidecar.proxy.hosts import Route

_SO_ORIGINAL_DST = 80

# Adding first makes the deletion safe, and nft applies a whole file or none of it.
REMOVAL = "add table inet graygate\ndelete table inet graygate\n"


def rules(port: int, exempt_uids: Collection[int], excluded_ports: Collection[int] = ()) -> str:
    """The priority puts us ahead of a service mesh, whose own uid must then be exempt too."""
    exceptions = [f"meta skuid {uid} return" for uid in exempt_uids]
    exceptions += [f"tcp dport {excluded} return" for excluded in excluded_ports]
    steps = [
        "type nat hook output priority -110;",
        *exceptions,
        'oifname "lo" return',
        f"meta l4proto tcp redirect to :{port}",
    ]
    chain = "".join(f"    {step}\n" for step in steps)
    return f"{REMOVAL}table inet graygate {{\n  chain output {{\n{chain}  }}\n}}\n"


def apply(script: str) -> None:
    try:
        done = subprocess.run(["nft", "-f", "-"], input=script, capture_output=True, text=True)
    except FileNotFoundError:
        raise Refusal("nft is not on the PATH; install nftables") from None
    if done.returncode:
        raise Refusal(f"nft refused the rules, which need NET_ADMIN:\n{done.stderr.strip()}")


def original_destination(link: socket.socket) -> Route | None:
    """None for a connection that was made to the redirect port itself."""
    try:
        if link.family == socket.AF_INET:
            found = link.getsockopt(socket.IPPROTO_IP, _SO_ORIGINAL_DST, 16)
            address = socket.inet_ntop(socket.AF_INET, found[4:8])
        else:
            found = link.getsockopt(socket.IPPROTO_IPV6, _SO_ORIGINAL_DST, 28)
            address = socket.inet_ntop(socket.AF_INET6, found[8:24])
        port = int.from_bytes(found[2:4])
        if (address, port) == link.getsockname()[:2]:
            return None
    except OSError:
        return None
    return Route(address, port, address=address, redirected=True)
