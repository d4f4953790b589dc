"""Undoing Content-Encoding, with a cap on what one step may produce."""

import sys
import zlib
from collections.abc import Callable, Mapping
from typing import Any

import brotli  # type: ignore[import-untyped]

from sidecar.core.limits import MAX_BODY_BYTES
from sidecar.protocols.base import header_items
from sidecar.protocols.body import Unreadable

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_NO_CODINGS = ("", "identity", "none", "binary", "utf-8")  # as careless servers say it
_ERRORS = (zlib.error, brotli.error, zstd.ZstdError)
_MAX_LAYERS = 3
_MAX_MEMBERS = 100  # in one step; each costs a copy of all that follows it


class _Brotli:
    """Gives brotli's decompressor the face of the standard library's."""

    unused_data = b""

    def __init__(self) -> None:
        self._inner = brotli.Decompressor()

    @property
    def eof(self) -> bool:
        return bool(self._inner.is_finished())

    def decompress(self, data: bytes, limit: int) -> bytes:
        return bytes(self._inner.process(data, output_buffer_limit=limit))


def _zlib(first: int) -> Any:
    has_header = first == 0x1F or first & 0x0F == 8  # many servers send "deflate" without one
    return zlib.decompressobj(zlib.MAX_WBITS | 32 if has_header else -zlib.MAX_WBITS)


_CODECS: dict[str, Callable[[int], Any]] = {
    "gzip": _zlib,
    "x-gzip": _zlib,
    "deflate": _zlib,
    "br": lambda first: _Brotli(),
    "zstd": lambda first: zstd.ZstdDecompressor(),
}


class TooLarge(Unreadable):
    def __init__(self) -> None:
        super().__init__(f"the message is over the limit of {MAX_BODY_BYTES // 2**20} MiB")


def codings(headers: Mapping[str, str]) -> list[str]:
    """In the order in which they are undone."""
    names = map(str.lower, reversed(header_items(headers, "Content-Encoding")))
    return [name for name in names if name not in _NO_CODINGS]


def inflate_start(names: list[str], data: bytes, size: int) -> bytes:
    """The first bytes of a body that has not ended, or none if they cannot be had cheaply."""
    if names[1:] or names[0] not in _CODECS:
        return b""
    try:
        return bytes(_CODECS[names[0]](data[0]).decompress(data, size))
    except _ERRORS:
        return b""


class Inflater:
    """Takes a body in pieces of any size."""

    def __init__(self, names: list[str]) -> None:
        self._names = names
        self._members: list[Any] = [None] * len(self._names)

    @property
    def finished(self) -> bool:
        return not any(self._members)

    def feed(self, data: bytes) -> bytes:
        if len(self._names) > _MAX_LAYERS or not _CODECS.keys() >= set(self._names):
            raise Unreadable("the Content-Encoding is not supported")
        try:
            for layer in range(len(self._names)):
                data = self._inflate(layer, data)
        except _ERRORS:
            raise Unreadable("the body does not match its Content-Encoding") from None
        return data

    def _inflate(self, layer: int, data: bytes) -> bytes:
        """Members may follow one another, and a server reads them all."""
        parts: list[bytes] = []
        room = MAX_BODY_BYTES
        while data:
            if len(parts) == _MAX_MEMBERS:
                raise Unreadable(f"the body is compressed in more than {_MAX_MEMBERS} parts")
            member = self._members[layer] or _CODECS[self._names[layer]](data[0])
            parts.append(member.decompress(data, room + 1))
            room -= len(parts[-1])
            if room < 0:
                raise TooLarge
            self._members[layer], data = (None, member.unused_data) if member.eof else (member, b"")
        return b"".join(parts)
