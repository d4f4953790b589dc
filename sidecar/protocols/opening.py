"""What a connection is, from the first bytes that its client sends."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

MAX_OPENING_BYTES = 2**16 + 1024

# As lenient as a server may be: what is nearly HTTP is opened, and then refused if it is not.
_REQUEST_LINE = re.compile(rb"\s*+[!-~]++[ \t]++(/|https?:|[^\r\n]*[ \t]HTTP/[01])", re.IGNORECASE)
_HOST_NAME = re.compile(rb"[\w.-]{1,253}")
_SERVER_NAME, _ALPN = 0, 16


class Opening(NamedTuple):
    kind: Literal["http", "tls", "tcp"]
    server_name: str | None = None
    offers_http1: bool = True


def read_opening(data: bytes) -> Opening | None:
    """None until there are enough bytes to tell."""
    if len(data) > MAX_OPENING_BYTES:
        return read_opening(data[:MAX_OPENING_BYTES]) or Opening("http" if data[0] != 22 else "tls")
    if data.startswith(b"\x16"):
        return _read_tls(data)
    line, ended, _ = data.lstrip().partition(b"\n")
    if _REQUEST_LINE.match(line[:2048] + line[2048:][-64:]):
        return Opening("http")
    may_become_one = not ended and re.fullmatch(rb"(?:[A-Za-z_-]++(?:[ \t][^\0-\x08]*+)?)?", line)
    return None if may_become_one else Opening("tcp")


def _read_tls(data: bytes) -> Opening | None:
    """A ClientHello may be spread over several records."""
    hello, at = bytearray(), 0
    while len(hello) < 4 + int.from_bytes(hello[1:4]):
        if data[at : at + 2] not in (b"\x16\x03", b"\x16", b""):
            return Opening("tcp")
        end = at + 5 + int.from_bytes(data[at + 3 : at + 5])
        if end > len(data):
            return None
        hello += data[at + 5 : end]
        at = end
    rest = bytes(hello[38:])  # past the header, the version and the random
    for width in (1, 2, 1):  # the session id, the ciphers and the compression methods
        _, rest = _vector(rest, width)
    extensions, rest = {}, _vector(rest, 2)[0]
    while rest:
        kind = int.from_bytes(rest[:2])
        extensions[kind], rest = _vector(rest[2:], 2)
    name = _vector(extensions.get(_SERVER_NAME, b"")[3:], 2)[0]
    protocols = set(_vectors(extensions.get(_ALPN, b"")[2:]))
    return Opening(
        "tls",
        name.decode().lower().rstrip(".") if _HOST_NAME.fullmatch(name) else None,
        not protocols or bool(protocols & {b"http/1.1", b"http/1.0"}),
    )


def _vector(data: bytes, width: int) -> tuple[bytes, bytes]:
    end = width + int.from_bytes(data[:width])
    return data[width:end], data[end:]


def _vectors(data: bytes) -> Iterator[bytes]:
    while data:
        item, data = _vector(data, 1)
        yield item
