"""The heads of HTTP messages, copied byte for byte but for what concerns one hop alone."""

from collections.abc import Iterable, Mapping

from sidecar.protocols.caller import GOAL_HEADER, SESSION_HEADER

Fields = Iterable[tuple[bytes, bytes]]

# The headers that `Connection` names stay. Dropping them would let a client make the server see
# other headers than the gate did.
HOP_BY_HOP = frozenset(
    {b"connection", b"keep-alive", b"te", b"trailer", b"transfer-encoding", b"upgrade"}
    | {b"proxy-connection", b"proxy-authorization", b"proxy-authenticate"}
)
NOT_FORWARDED = HOP_BY_HOP | {
    b"host",
    b"expect",
    GOAL_HEADER.lower().encode(),
    SESSION_HEADER.lower().encode(),
}
ABOUT_THE_BYTES = frozenset(
    {b"content-length", b"content-encoding", b"content-md5", b"content-digest", b"digest", b"etag"}
)
CHUNKED = b"Transfer-Encoding: chunked\r\n"
LAST_CHUNK = b"0\r\n\r\n"


def lines(fields: Fields, without: frozenset[bytes] = frozenset()) -> bytes:
    return b"".join([b"%s: %s\r\n" % field for field in fields if field[0].lower() not in without])


def own_lines(headers: Mapping[str, str]) -> bytes:
    return raw("".join(f"{name}: {value}\r\n" for name, value in headers.items()))


def rewritten_lines(fields: Fields, without: frozenset[bytes], body: bytes) -> bytes:
    """A body of ours is uncompressed UTF-8, whatever the original was."""
    fields = [
        (name, value.partition(b";")[0] if name.lower() == b"content-type" else value)
        for name, value in fields
    ]
    return lines(fields, without | ABOUT_THE_BYTES) + b"Content-Length: %d\r\n" % len(body)


def as_chunk(data: bytes) -> bytes:
    return b"%x\r\n%s\r\n" % (len(data), data) if data else b""


def raw(text: str) -> bytes:
    """Back to the bytes that aiohttp decoded."""
    return text.encode(errors="surrogateescape")
