"""Secrets known only by their name: `password=…`, `"api_key": "…"`, `Authorization: …`."""

import functools
import re
from collections.abc import Iterator

from sidecar.core.redaction.prose import is_common_word, is_prose
from sidecar.core.redaction.search import WORD_BYTES, Finder, Span, run_start

_KEYS = "api access secret private client app auth signing encryption master license account "
_KEYS += "subscription session consumer shared ssh admin service functions"
_LONG_NAMES = (
    "passw passphrase passcode secret token authorization cookie credential signature sessionid "
    "phpsessid 密码 口令 密钥 秘钥 令牌 "
    r"\u5bc6\u7801 \u5bc6\u94a5"  # two of those as JSON escapes
)
_SHORT_NAMES = "pass pwd pw pin cvv cvc otp auth"

_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|[\W_]+")
_NAME = re.compile(
    r"(?:(?P<password>pass(?:word|wd|phrase|code)s?|密码|u5bc6 u7801|口令"
    r"|\b(?:pass|pwd?|pin|cvv|cvc|otp))"
    r"|(?P<cookie>cookies?)"
    rf"|secrets?|token|(?:access|api|auth) tokens|(?:{'|'.join(_KEYS.split())}) ?keys?"
    r"|authorization|credentials?|(?:amz|goog|hub) signature|\bj?sessionid|phpsessid|\bauth|^sig"
    r"|密钥|u5bc6 u94a5|秘钥|令牌)"
    r"(?: ?\d+| (?:value|hash|data|base|base64|b64|confirm|confirmation|string|old|new|prod))?$"
)
_NO_SECRET = re.compile(
    r"\b(?:next|prev|previous|page|paging|pagination|continuation|continue|cursor|sync|resume|"
    r"scroll|delta|start|starting|forward|backward|progress|idempotency|cancellation|max|min|num|"
    r"total|eos|bos|pad|unk|sep|cls|mask|stop|unexpected|invalid) ?token$"
    r"|^(?:is|has|use|show|requires?|needs?|allow) |(?:boarding|first|second|day|gpio|map) p"
)

_PASSWORD_BOX = re.compile(r"(?i)passw(?:or)?d|密码")

_QUOTE = rb"\\{0,7}[\"']"
_REST_OF_NAME = re.compile(rb"[\w-]{0,24}+")
_NUMBERING = re.compile(rb"\d{1,2}(?!\w)")  # Chinese puts no space before the value
_SEPARATOR = re.compile(
    rb"(?P<closed>" + _QUOTE + rb"\]?|\*\*|`)?(?:"
    # {"name": "DB_PASSWORD", "value": …} and {"password": {"value": …}}, also in YAML
    rb"(?:,|: ?\{)?(?:\s|\\n){0,40}+(?:" + _QUOTE + rb")?[Vv]alue(?:" + _QUOTE + rb")? ?[:=]"
    rb"|: (?i:str|string|SecretStr) =|: [|>]-?(?:\s|\\n){1,40}+|%3D"
    rb"|[ \t]{0,24}+(?:=>|:=|[:=](?![=:])|" + "：|是|为".encode() + rb")(?:\*\*)?"
    # setPassword("…") and define("DB_PASSWORD", "…")
    rb"|(?P<argument>[,(] ?(?=" + _QUOTE + rb"))"
    rb"|(?P<tag>>)|(?P<loose> (?:is:?|to|as|\|) | |(?<=[\x80-\xff])(?=\w))"
    rb")[ \t]{0,24}+"
)
_OPENING = re.compile(rb"(?:[\[(]\s{0,40}+|[bru])?(" + _QUOTE + rb"|`)")
_NEXT_IN_LIST = re.compile(rb",\s{0,40}+(" + _QUOTE + rb")")
_QUOTED = {
    b'"': re.compile(rb'(?:[^"\\\n]++|\\.)*+(?=")'),
    b'\\"': re.compile(rb'(?:[^"\\\n]++|\\\\\\"|\\[^"])*+(?=\\")'),
    b"'": re.compile(rb"""(?:[^'"\\\n]++|\\.|"(?!\s{0,40}[,:}\]]))*+(?=')"""),
}
_OTHERWISE_QUOTED = re.compile(rb"""[^'"`\\\n]*+(?=[\\'"`])""")
_END_OF_STRING = re.compile(rb"\s{0,40}[,:}\])+]")
_BARE = re.compile(
    rb"(?:[^\x00-\x20\"'`\\<;|&,$\xc0-\xc2\xd4-\xff]|\$(?![({])|\\[\\/]"
    rb"|[&,](?![\s&\"'\\]|[\w.\[\]-]{1,40}[=:]))++"
)
_COOKIE = re.compile(rb"""[\w.-]{1,64}=(?:[^\s"'\\;]|; ?(?=[\w.-]{1,64}=))++""")
_NUMBER = re.compile(rb"\d{3,64}+(?![\w.])")
_SCHEME = re.compile(rb"(?i:bearer|basic|token|bot|api-?key|negotiate|ntlm|ssws) +")
_STAND_IN = re.compile(
    rb"\[REDACTED|\$[{(]|\$[A-Z_]+\b|\{\{|%[s(]|<[\w -]{1,40}>|\{\w{1,40}\}|\*\*\*|\.\.\.|(?i:"
    rb"(?:true|false|null|none|nil|undefined|required|optional|string|redacted|x{3,40}|yes|no|"
    rb"include|omit|same-origin)(?![^\s\"'\\,;.)\]}])|your[_ -]|/(?:home|root|run|etc|work|tmp)\b)"
    rb"|[\^~]\d{1,3}\.\d{1,3}\.\d"
)
_CODE = re.compile(
    rb"[A-Za-z_][A-Za-z_.]{0,60}+(?:64\w{0,6}|256)?[(\[]|[A-Za-z_.]{1,60}+(?: [|=]|\) ?[-:])"
    rb"|[a-z_]{1,30}(?:\.[a-z_]{1,30}){0,3}\.(?:value|text|type)\b"
    rb"|(?:self|this|os|args|config|settings|process|request|req)\."
    rb"|(?:str|int|bool|bytes|Any|await|new|lambda)\b|[\[{(|>~-]|:[a-z_]{1,30}\b"
    rb"|(?i:[a-z_.]{0,30}(?:passw\w{1,3}|pwd|token|secret|key|auth|credentials?))(?![^\s,;)])"
)
_LIKE_A_SECRET = re.compile(rb"(?!.*(?:\]\(|://))(?=.*\d.*[A-Za-z]|.*[A-Za-z].*\d|.*\d{4}).*")
_LONG_AND_MIXED = re.compile(rb"(?=\D*\d)(?=[^A-Z]*[A-Z]|.{20})\S{8,256}")
_WORDLIKE = re.compile(rb"[A-Za-z][a-z]{0,14}(?:[_.-][a-z]{1,14})?")


@functools.lru_cache(maxsize=4096)
def _type_of_ending(name: str) -> str | None:
    words = _WORD_BREAK.sub(" ", name).lower().strip()
    if not (found := _NAME.search(words)) or _NO_SECRET.search(words):
        return None
    return found.lastgroup or "credential"


def type_of_name(name: str) -> str | None:
    """The type of secret that a field of this name holds, if any."""
    return _type_of_ending(name[-64:])


def is_password_box(name: str) -> bool:
    """Whether a browser tool's name or selector for an element is that of a password's input."""
    return _PASSWORD_BOX.search(name[:200]) is not None


def secret_part(data: bytes, start: int, end: int, kind: str) -> Iterator[Span]:
    """The secret in a named value, without a scheme such as `Bearer`."""
    if scheme := _SCHEME.match(data, start, end):
        start = scheme.end()
    shortest = 3 if kind == "password" else 6
    common = end - start < 16 and is_common_word(data[start:end])
    if end - start >= shortest and not common and not _STAND_IN.match(data, start, end):
        yield start, end, kind


def _named(data: bytes, start: int, end: int) -> Iterator[Span]:
    if data[end - 1] in b"\"'\\=: ":
        end -= 1
    elif rest := (_REST_OF_NAME if data[end - 1] < 0x80 else _NUMBERING).match(data, end):
        end = rest.end()
    if not (separator := _SEPARATOR.match(data, end)):
        return
    name = data[run_start(data, start, WORD_BYTES + b"-", 40) : end].decode()
    if not (kind := type_of_name(name)) or data.endswith(b"[REDACTED:", 0, end - len(name)):
        return
    if data.endswith((b"/etc/passwd:", b"PASS: "), 0, separator.end()) and "_" not in name:
        return  # grep's file name, and a test's verdict
    yield from _value_after(data, separator, name, kind)


def _value_after(data: bytes, separator: re.Match[bytes], name: str, kind: str) -> Iterator[Span]:
    end = separator.start()
    if separator["loose"] and kind != "password" and data.startswith(b"`", separator.end()):
        return  # Markdown's code, or a shell's "unexpected token `x'"
    if opening := _OPENING.match(data, separator.end()):
        if separator["argument"]:  # or the next name in a list of columns
            spans = _quoted(data, opening, kind)
            yield from (span for span in spans if _LONG_AND_MIXED.fullmatch(data, *span[:2]))
        elif separator["closed"] or not _END_OF_STRING.match(data, opening.end()):
            yield from _quoted(data, opening, kind)
    elif separator["closed"] == b'"' and b":" in separator[0]:
        if number := _NUMBER.match(data, separator.end()):
            yield from secret_part(data, *number.span(), kind)
    else:
        certain = name.startswith("--") or not (separator["loose"] or separator["tag"])
        certain |= bool(separator["tag"]) and b"<" + name.encode() in data[max(0, end - 70) : end]
        yield from _bare(data, separator.end(), kind, certain=certain)


def _quoted(data: bytes, opening: re.Match[bytes], kind: str) -> Iterator[Span]:
    in_list = opening[0].startswith((b"[", b"("))
    quote: re.Match[bytes] | None = opening
    while quote and (value := _QUOTED.get(quote[1], _OTHERWISE_QUOTED).match(data, quote.end())):
        yield from secret_part(data, *value.span(), kind)
        quote = _NEXT_IN_LIST.match(data, value.end() + len(quote[1])) if in_list else None


def _bare(data: bytes, start: int, kind: str, *, certain: bool) -> Iterator[Span]:
    """A value without quotes, which may as well be code or the next word of a sentence."""
    if scheme := _SCHEME.match(data, start):
        start = scheme.end()
    if _CODE.match(data, start) or _STAND_IN.match(data, start):
        return
    if not (found := (_COOKIE if kind == "cookie" else _BARE).match(data, start)):
        return
    value = found[0].rstrip(b".,:)]}>?&")
    if not (certain or _LIKE_A_SECRET.fullmatch(value[:64])):
        return
    if len(value) < 64:
        opens_sentence = value.istitle() and is_prose(data[start : start + 80].partition(b"\n")[0])
        if _WORDLIKE.fullmatch(value) and (opens_sentence or kind != "password"):
            return
    yield from secret_part(data, start, start + len(value), kind)


FINDERS: dict[str, Finder] = dict.fromkeys(
    [
        *_LONG_NAMES.split(),
        *("sig=", 'sig"'),
        *(f"{word}{gap}key" for word in _KEYS.split() for gap in ("", "_", "-", " ")),
        *(name + mark for name in _SHORT_NAMES.split() for mark in [*"\"'\\=:", " ="]),
    ],
    _named,
)
