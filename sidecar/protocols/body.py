"""A message's decoded copy, read as leniently as any server would read it.

Where two servers could read the same bytes differently, the body is `Unreadable`.
"""

import json
import re
import time
from typing import Any

from sidecar.core.limits import MAX_JSON_DEPTH

MAX_JSON_VALUES = 1_000_000  # each costs about 100 bytes once parsed, however short its text

_CHARSET = re.compile(r'charset\s*=\s*"?([^\s";]+)', re.IGNORECASE)
_UNICODE = re.compile(r"utf-?(8|16|32).*|(us-)?ascii|binary")
# These keep ASCII as it is. UTF-7 and EBCDIC do not, and so could hide a call.
_LEGACY = re.compile(r"iso.?8859.*|latin.*|(windows-|cp)125\d|gb.*|big5|shift.jis|euc.*|koi8.*")
_STRING = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?', re.DOTALL)
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_UNPARSED: Any = object()


class Unreadable(Exception):
    """Why a message cannot be judged. The text never quotes the message."""


class NotJson(Unreadable):
    """The body is text of some other kind."""


class Body:
    """`data` is decompressed. With a `fault`, or when `binary`, it may be only the first bytes."""

    __slots__ = ("_json", "at", "binary", "content_type", "data", "fault")

    def __init__(
        self,
        data: bytes,
        content_type: str = "",
        *,
        at: float | None = None,
        fault: str | None = None,
        binary: bool = False,
    ) -> None:
        self.data = data
        self.content_type = content_type
        self.at = time.monotonic() if at is None else at  # when its last byte arrived
        self.fault = fault
        self.binary = binary  # an image or a download
        self._json = _UNPARSED

    def text(self) -> str:
        if self.fault:
            raise Unreadable(self.fault)
        if self.binary:
            raise NotJson("the body is not text")
        encoding: str = json.detect_encoding(self.data)
        declared = _CHARSET.search(self.content_type)
        if declared and not _UNICODE.fullmatch(charset := declared[1].lower()):
            if not _LEGACY.fullmatch(charset):
                raise Unreadable("the body's charset is not supported")
            encoding = charset if encoding == "utf-8" else encoding
        try:
            return self.data.decode(encoding, "replace")
        except (LookupError, ValueError):
            raise Unreadable("the body's charset is not supported") from None

    def json(self) -> Any:
        """Parsed once, however many protocols ask."""
        if self._json is _UNPARSED:
            self._json = parse_json(self.text())
        return self._json


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) != len(pairs):
        raise Unreadable("a JSON key is repeated, and readers differ on which one counts")
    return fields


_decode = json.JSONDecoder(object_pairs_hook=_without_repeats, strict=False).decode
_TOO_DEEP = f"the JSON is nested more than {MAX_JSON_DEPTH} deep"


def parse_json(text: str) -> Any:
    """Accepts NaN, integers of any size and raw control characters, as some servers do."""
    if len(text) > MAX_JSON_VALUES and text.lstrip().startswith(("{", "[")):
        _check_size(text)
    try:
        value = _decode(text)
    except RecursionError:
        raise Unreadable(_TOO_DEEP) from None
    except ValueError:
        raise NotJson("the body is not valid JSON") from None
    if text.count("{") + text.count("[") > MAX_JSON_DEPTH:
        _check_depth(value)
    if _SURROGATE.search(text):  # half a pair could be neither stored nor tokenized
        return json.loads(json_text(value).encode(errors="replace"))
    return value


def _check_size(text: str) -> None:
    def too_many(part: str) -> bool:
        return sum(map(part.count, ",[{")) > MAX_JSON_VALUES

    if too_many(text) and too_many(_STRING.sub("", text, count=2 * MAX_JSON_VALUES)):
        raise Unreadable(f"the JSON holds more than {MAX_JSON_VALUES:,} values")


def _check_depth(value: Any) -> None:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_JSON_DEPTH):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, (dict, list))
        ]
        if not level:
            return
    raise Unreadable(_TOO_DEEP)


json_text = json.JSONEncoder(ensure_ascii=False).encode


def json_bytes(value: Any) -> bytes:
    return json_text(value).encode(errors="replace")
