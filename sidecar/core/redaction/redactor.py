"""Replacing what the finders found with typed, keyed-hash placeholders."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from sidecar.core.redaction import names, personal, shapes
from sidecar.core.redaction.examples import is_made_up, looks_issued
from sidecar.core.redaction.prose import is_prose
from sidecar.core.redaction.search import Needles, Search, Span

_FINDERS = personal.FINDERS | names.FINDERS | shapes.FINDERS
_SEARCH = Search(_FINDERS)
_WORTH_A_WALK = Needles([*_FINDERS, r"\u0000"])
_PLACEHOLDER = re.compile(r"\[REDACTED:[a-z_]+:([0-9a-f]{8})\]")
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
# Only what could not be a word is followed into other texts, or naming words would hide them.
_DISTINCTIVE = re.compile(rb"(?=.*[A-Za-z])(?=.*\d)[^\s\"\\]{7,256}")
_OPENS_JSON = re.compile(rb"\s*+[{\[]")
_WHOLE_NUMBER = re.compile(rb"\d++[\s,}\]]")
_MAX_KNOWN_SECRETS = 16
_ELEMENT_KEYS = ("element", "selector", "locator")  # where a browser tool types
_NAMED_TYPES = ("password", "credential", "cookie")


def has_placeholder(text: str) -> bool:
    return _PLACEHOLDER.search(text) is not None


def candidates_in(data: bytes) -> int:
    """How many places redaction would look at more closely, which is what its time goes on."""
    return len(list(_SEARCH.hits(data)))


def storable(text: str) -> str:
    """The text without what PostgreSQL refuses: NUL and lone surrogates."""
    return _UNSTORABLE.sub("\ufffd", text)


class Findings:
    """What was seen while redacting.

    Secrets in `known` are replaced wherever they turn up again, named or not. New ones join it.
    """

    __slots__ = ("known", "secrets", "types")

    def __init__(self, known: dict[bytes, str] | None = None) -> None:
        self.known = {} if known is None else known
        self.types: set[str] = set()
        self.secrets: set[bytes] = set()

    def note(self, value: bytes, kind: str) -> None:
        self.types.add(kind)
        if kind not in personal.TYPES:
            self.secrets.add(value)
        if kind in _NAMED_TYPES and value not in self.known and _DISTINCTIVE.fullmatch(value):
            self.known[value] = kind
            if len(self.known) > _MAX_KNOWN_SECRETS:
                del self.known[next(iter(self.known))]

    def echoes(self, data: bytes) -> Iterator[Span]:
        for value, kind in self.known.items():
            end = 0
            while (start := data.find(value, end)) >= 0:
                end = start + len(value)
                if data[start - 1 : start] != b"\\":
                    self.types.add(kind)
                    self.secrets.add(value)
                    yield start, end, kind


class Redactor:
    """Replaces secrets always, and personal data if asked. Equal values stay equal."""

    def __init__(self, key: bytes, personal: bool = False) -> None:
        self._hash = hashlib.blake2s(key=hashlib.sha256(key).digest(), digest_size=4)
        self._personal = personal

    def text(self, text: str, findings: Findings | None = None) -> str:
        return self._text(text, findings or Findings(), None)

    def value(self, value: Any, findings: Findings | None = None) -> Any:
        """A JSON value with its strings, keys and named secrets redacted. It is never mutated."""
        findings = findings or Findings()
        try:
            data = msgspec.json.encode(value)
        except UnicodeEncodeError:
            return self._walk(value, findings, None)
        if not _WORTH_A_WALK.occur_in(data) and not any(map(data.__contains__, findings.known)):
            return value
        known = findings.known.copy()
        redacted = self._walk(value, findings, None)
        # A secret may come before the place that names it.
        return redacted if findings.known == known else self._walk(value, findings, None)

    def any_real(self, secrets: Iterable[bytes], read: str, told: str) -> bool:
        """Whether one is no example. `read` is redacted results, and `told` the redacted goal."""
        from_tools = set(_PLACEHOLDER.findall(read)) - set(_PLACEHOLDER.findall(told))
        return any(
            looks_issued(each)
            or (self._digest(each) in from_tools and _DISTINCTIVE.fullmatch(each))
            for each in secrets
            if not is_made_up(each)
        )

    def _digest(self, value: bytes) -> str:
        digest = self._hash.copy()
        digest.update(value)
        return digest.hexdigest()

    def _walk(self, value: Any, findings: Findings, named: str | None) -> Any:
        if isinstance(value, str):
            return self._text(value, findings, named)
        if isinstance(value, dict):
            return self._object(value, findings, named)
        if isinstance(value, list | tuple):
            return [
                self._walk(item, findings, named or _type_after(before))
                for before, item in zip([None, *value], value, strict=False)
            ]
        if type(value) is int and (value > 10**10 or (named and value > 0)):
            redacted = self._text(str(value), findings, named)
            return value if redacted.isdigit() else redacted
        return value

    def _object(self, value: dict[Any, Any], findings: Findings, named: str | None) -> Any:
        label = value.get("name") or value.get("key") or value.get("Name") or value.get("Key")
        if isinstance(label, str):
            named = names.type_of_name(label) or named
        target = next((value[key] for key in _ELEMENT_KEYS if key in value), None)
        in_password_box = isinstance(target, str) and names.is_password_box(target)
        redacted = {}
        for key, item in value.items():
            name = str(key)
            inherits = named == "cookie" or name in ("value", "Value")
            kind = names.type_of_name(name) or (named if inherits else None)
            if name == "key" and isinstance(item, str) and shapes.RANDOM_KEY.fullmatch(item):
                kind = "credential"
            elif in_password_box and name in ("text", "value"):
                kind = "password"
            redacted[self._text(name, findings, None)] = self._walk(item, findings, kind)
        return redacted

    def _text(self, text: str, findings: Findings, named: str | None) -> str:
        try:
            data = text.encode()
        except UnicodeEncodeError:
            return self._text(storable(text), findings, named)
        if "\0" in text:
            return self._text(text.replace("\0", "\ufffd"), findings, named)
        spans = _SEARCH.spans(data, _is_opaque)
        if named and not any(kind == "private_key" for _, _, kind in spans):
            whole = names.secret_part(data, 0, len(data), named)
            spans += [span for span in whole if _is_opaque(data[span[0] : span[1]])]
        if spans:
            spans = [self._typed(data, span, findings) for span in spans]
            if not self._personal:
                spans = [span for span in spans if span[2] not in personal.TYPES]
        if findings.known:
            spans += findings.echoes(data)
        return self._replace(data, spans).decode(errors="replace") if spans else text

    @staticmethod
    def _typed(data: bytes, span: Span, findings: Findings) -> Span:
        start, end, kind = span
        if kind in _NAMED_TYPES and end - start >= 18:
            kind = shapes.shape_of(data[start:end]) or kind
        findings.note(data[start:end], kind)
        return start, end, kind

    def _replace(self, data: bytes, spans: list[Span]) -> bytes:
        spans.sort(key=lambda span: (span[0], -span[1]))
        pieces: list[bytes] = []
        done = 0
        for start, end, kind, quote in _fitted_to_json(data, spans):
            if start >= done:
                placeholder = f"{quote}[REDACTED:{kind}:{self._digest(data[start:end])}]{quote}"
                pieces += data[done:start], placeholder.encode()
            done = max(done, end)
        return b"".join([*pieces, data[done:]])


def _fitted_to_json(data: bytes, spans: list[Span]) -> Iterator[tuple[int, int, str, str]]:
    """In JSON, a span keeps within one string, or is a whole number that gets quotes."""
    if not _is_json(data):
        yield from ((*span, "") for span in spans)
        return
    # Escapes are blanked at their own length, so that every quote left opens or closes a string.
    plain = data.replace(b"\\\\", b"__").replace(b'\\"', b"__")
    quotes = counted = 0
    for start, end, kind in spans:
        quotes, counted = quotes + plain.count(b'"', counted, start), start
        if quotes % 2:
            closing = plain.find(b'"', start, end)
            yield start, end if closing < 0 else closing, kind, ""
        elif data[start - 1] in b":,[ \t\r\n" and _WHOLE_NUMBER.fullmatch(data, start, end + 1):
            yield start, end, kind, '"'


def _is_json(data: bytes) -> bool:
    if not _OPENS_JSON.match(data):
        return False
    try:  # with no surrogate escapes, since most parsers take a lone one and this one does not
        msgspec.json.decode(data.replace(b"\\ud", b"\\u0"), type=msgspec.Raw)
    except (ValueError, RecursionError):
        return False
    return True


def _is_opaque(value: bytes) -> bool:
    return not is_prose(value)


def _type_after(item: Any) -> str | None:
    """In a command line or a header pair, the item before a secret names it."""
    if isinstance(item, str) and "-" in item and " " not in item:
        return names.type_of_name(item)
    return "credential" if item in ("Authorization", "authorization") else None
