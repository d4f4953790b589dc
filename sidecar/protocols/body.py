"""A message's decoded copy, read as leniently as any server would read it.

Where two servers could read the same bytes differently, the body is `Unreadable`.
"""

import json
import re
import time
from functools import lru_cache
from typing import Any

from sidecar.core.limits import MAX_JSON_DEPTH

MAX_JSON_VALUES = 1_000_000  # each costs about 100 bytes once parsed, however short its text

_CHARSET = re.compile(r"""charset\s*=\s*["']?([^\s"';,]+)""", re.IGNORECASE)
_UTF8 = re.compile(r"utf-?8.*|(us-)?ascii|binary")
_WIDE = re.compile(r"utf-?(16|32)-?(le|be)?")
# These keep ASCII as it is. UTF-7 and EBCDIC do not, and so could hide a call.
_LEGACY = re.compile(
    r"iso.?8859.*|latin.*|(windows-|cp)125\d|cp(437|85\d|866|874|932|936|949|950)|tis.?620"
    r"|gb.*|big5.*|shift.jis|euc.*|ks_c_5601.*|koi8.*"
)
_ALIASES = {"windows-874": "cp874", "windows-31j": "cp932", "x-sjis": "cp932"}
_UNSUPPORTED = "the body's charset is not supported"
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

    def texts(self) -> list[str]:
        """Some readers go by the first bytes and others by the label, so there may be two."""
        if self.fault:
            raise Unreadable(self.fault)
        if self.binary:
            raise NotJson("the body is not text")
        found, declared = json.detect_encoding(self.data), _declared_codec(self.content_type)
        if found == "utf-8-sig" and declared == "utf-8":
            declared = found
        plain = found == "utf-8" and not declared.startswith(("utf-16", "utf-32"))
        try:
            codecs = [declared] if plain else [found, declared]
            texts = [self.data.decode(codec, "replace") for codec in codecs]
        except (LookupError, ValueError):
            raise Unreadable(_UNSUPPORTED) from None
        return texts[:1] if texts[0] == texts[-1] else texts

    def text(self) -> str:
        return "\n".join(self.texts())

    def json(self) -> Any:
        """Parsed once, however many protocols ask."""
        if self._json is _UNPARSED:
            text = self.texts()[0]
            value = parse_json(text)
            # In GBK and Shift JIS, a backslash can be half of another character.
            legacy = not _declared_codec(self.content_type).startswith("utf")
            if legacy and text.count("\\") != self.data.count(b"\\"):
                raise Unreadable("the JSON has other escapes in its charset than in UTF-8")
            self._json = value
        return self._json


@lru_cache(maxsize=64)
def _declared_codec(content_type: str) -> str:
    declared = _CHARSET.search(content_type)
    name = declared[1].lower() if declared else "utf-8"
    name = _ALIASES.get(name, name)
    if _UTF8.fullmatch(name):
        return "utf-8"
    if wide := _WIDE.fullmatch(name):
        return "-".join(["utf", *filter(None, wide.groups())])
    if not _LEGACY.fullmatch(name):
        raise Unreadable(_UNSUPPORTED)
    return name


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
