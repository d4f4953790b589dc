"""Secrets that show what they are: vendors' tokens, private keys, and passwords in URLs."""

import re
from collections.abc import Iterator

from sidecar.core.redaction.search import WORD_START, Finder, Span, run_start

# Not a name such as sk-learn-compatible-estimator.
_MIXED = rb"(?=(?:proj|ant|live|test|or)-|[a-z]{20}|[\w-]{0,80}[0-9A-Z])"

# Under a name as plain as `key`, only this is taken for a secret.
RANDOM_KEY = re.compile(r"(?=[A-Za-z]{0,64}[0-9])(?=[0-9]{0,64}[A-Za-z])[A-Za-z0-9]{20,64}")

# By type: the needles, and the pattern from the needle on.
_TOKENS: dict[str, tuple[str, bytes]] = {
    "aws_key": ("akia asia abia", rb"A[KSB]IA[A-Z0-9]{16}\b"),
    "github_token": (
        "ghp_ gho_ ghu_ ghs_ ghr_ github_pat_",
        rb"(?:gh[pousr]|github_pat)_\w{20,}+",
    ),
    "gitlab_token": ("glpat- gldt- glrt- glptt-", rb"gl[a-z]+-[\w-]{16,}+"),
    "slack_token": ("xoxa- xoxb- xoxe- xoxp- xoxr- xoxs- xapp-", rb"x[a-z]+-[\w-]{10,}+"),
    "stripe_key": (
        "sk_live_ sk_test_ rk_live_ rk_test_ whsec_",
        rb"(?:[sr]k_[a-z]+|whsec)_\w{10,}+",
    ),
    "google_key": ("aiza ya29. gocspx- 1//0", rb"(?:AIza|ya29\.|GOCSPX-|1//0)[\w-]{20,}+"),
    "api_key": (
        "sk- hf_ npm_ gsk_ xai- pplx- dop_v1_ shpat_ shpss_ lin_api_ ntn_ tvly- ltai akid sg. "
        "hvs. pypi-age dckr_pat_ glsa_ atatt age-secret-key- sbp_ lsv2_ r8_ sb_secret_ sntrys_ "
        "pmak- figd_ nvapi- tskey- dp.pt. dp.st. pat-na1- pat-eu1- pcsk_ fc- "
        # A bare `dapi` would take the start of the name in `RapidAPI-Key`.
        "dapi0 dapia dapib dapic dapid dapie dapif",
        rb"(?:sk|xai|pplx|tvly)-" + _MIXED + rb"[\w-]{16,}+"
        rb"|(?:hf|npm|gsk|shpat|shpss|ntn|sbp|dop_v1|lin_api|r8)_[A-Za-z0-9]{30,}+"
        rb"|(?:hvs\.|pypi-AgE|dckr_pat_|glsa_|ATATT|AGE-SECRET-KEY-|lsv2_|sb_secret_|sntrys_|PMAK-"
        rb"|figd_|nvapi-|tskey-|dp\.[ps]t\.|pat-[a-z]{2}1-|pcsk_)[\w=-]{24,}+|fc-[0-9a-f]{32}\b"
        rb"|dapi[0-9a-f]{32}|(?:LTAI|AKID)[A-Za-z0-9]{12,}+|SG\.[\w-]{16,64}+\.[\w-]{16,}+",
    ),
    "private_key": (
        "ls0tls1crudjti",
        rb"LS0tLS1CRUdJTiB(?:QUklW|SU0EgUF|FQyBQ|PUEVO)[\w+/=]{40,}+",
    ),
    "jwt": ("eyj", rb"eyJ[\w-]{8,}+\.[\w-]*+(?:\.[\w-]*+){1,3}(?<!\.)"),
}
_TOKEN_PATTERNS = {kind: re.compile(pattern) for kind, (_, pattern) in _TOKENS.items()}
_WORD = rb"[^\s\"'`\\;|&]"
_ARGUMENT = rb"(?:\\?[\"'])?(?![$<-])(" + _WORD + rb"++)"
_SAME_COMMAND = rb"[^\n;|&]{0,160}? "

# (type, needles, the pattern from the needle on, with the secret as its group)
_SETTINGS = [
    ("credential", ["bearer ", "bearer%20"], rb"(?i:bearer)(?: +|%20)"
        rb"(?!YOUR|[A-Za-z][a-z]{0,19}(?![\w~+/=-]|\.\w))((?:[\w~+/=-]|\.(?=\w)|\\/){6,}+)"),
    ("credential", ["hooks.slack.com/"], rb"[\w.]+/(?:services|workflows|triggers)/([\w/]{16,}+)"),
    ("credential", ["/services/t"], rb"/services/(T[A-Z0-9]{6,12}/B[A-Z0-9]{6,12}/\w{16,}+)"),
    ("credential", ["/api/webhooks/0"], rb"/api/webhooks/\d{15,20}/([\w-]{30,}+)"),
    ("credential", ["/bot0"], rb"/bot(\d{6,12}(?::|%3A)[\w-]{30,}+)"),
    ("credential", ["0:aa"], rb"\d:(AA[\w-]{33})(?![\w-])"),  # Telegram's
    ("credential", ["/v2/hook/"], rb"/v2/hook/([\w-]{24,}+)"),  # Feishu's
    ("credential", [f"{mark}{name}=" for mark in "?&" for name in ("key", "code", "appid")],
        rb".[a-z]+=([\w%.~-]{16,}+)"),
    ("credential", ["_key=", "_pat="],
        rb"(?<!PUBLIC)(?<!CACHE)(?<!GPG)_[A-Z]{3}=[\"']?(" + RANDOM_KEY.pattern.encode() + rb")\b"),
    ("cookie", [" -b "], rb" -b (?:\\?[\"'])?[\w.-]{1,64}=(" + _WORD + rb"{16,}+)"),
    ("password", ["$0$", "$0a$", "$0b$", "$0y$", "$y$"], rb"\$\w{1,2}\$([\w./$=]{30,}+)"),  # crypt
    ("password", [":thin:"], rb":thin:\w{1,64}/([^\s@\"']{1,128})@"),
    ("credential", ['"key":'], rb'"key": ?"(' + RANDOM_KEY.pattern.encode() + b')"'),
    ("password", ["identified by "], rb"(?i:identified by) \\?[\"']([^\"'\\\n]{1,256})"),
    ("password", ["sshpass "], rb"sshpass +-p *" + _ARGUMENT),
    ("password", ["docker login "], rb"docker login" + _SAME_COMMAND + rb"-p +" + _ARGUMENT),
    ("password", ["redis-cli "], rb"redis-cli" + _SAME_COMMAND + rb"-a +" + _ARGUMENT),
    ("password", ["mysql ", "mysqldump ", "mysqladmin ", "mariadb "],
        rb"[a-z]+" + _SAME_COMMAND + rb"-p" + _ARGUMENT),
    ("password", [" -u ", " --user ", " --proxy-user "],
        rb" [a-z-]+ (?:\\?[\"'])?[\w.@-]{1,64}:(?!\d{1,5}\b|//)" + _ARGUMENT),
]  # fmt: skip

# The last @ ends the password, which people leave unescaped.
_USERINFO = re.compile(
    rb":(?:\\?/){2}(?:[^\s:/?#\"'\\]{0,128}+:(?!\d{1,5}[/?#\\]|[$<{*])([^\s\"'\\,<>]{1,256})"
    rb"|([\w-]{20,256}+))@[\w\[]"
)
_BEFORE_TCP = re.compile(rb"\w:(?![$%{])([^\s:\"']++)\Z")
_BREAK = rb"(?:\s|\\+[nr])"
_PEM_BODY = re.compile(
    rb"(?: BLOCK)?-----" + _BREAK + rb"*+"
    rb"(?:(?:Proc-Type|DEK-Info|Version|Comment): [^\n\\\"]{0,80}+" + _BREAK + rb"++){0,3}"
    # Lines of base64, perhaps numbered as in an editor, and then a short last one.
    rb"((?:(?:\d{1,4}[:|]?" + _BREAK + rb"++)?(?:[A-Za-z0-9+/=]|\\/){20,}+" + _BREAK + rb"*+)++"
    rb"(?:(?:[A-Za-z0-9+/=]{1,19}" + _BREAK + rb"*+){1,4}+(?=-----END))?)"
)
_TRAILING_BREAKS = re.compile(_BREAK + rb"+\Z")


def shape_of(value: bytes) -> str | None:
    """The type of a value that is one whole token, whatever name it came under."""
    return next((kind for kind, shape in _TOKEN_PATTERNS.items() if shape.fullmatch(value)), None)


def _finder(kind: str, pattern: bytes) -> Finder:
    match = re.compile(pattern).match

    def find(data: bytes, start: int, end: int) -> Iterator[Span]:
        if found := match(data, start):
            yield *found.span(1), kind

    return find


def _url_password(data: bytes, start: int, end: int) -> Iterator[Span]:
    if found := _USERINFO.match(data, start):
        yield (*found.span(1), "password") if found[1] else (*found.span(2), "credential")


def _go_dsn_password(data: bytes, start: int, end: int) -> Iterator[Span]:
    if found := _BEFORE_TCP.search(data, max(0, start - 128), start):
        yield *found.span(1), "password"


def _private_key(data: bytes, start: int, end: int) -> Iterator[Span]:
    label = run_start(data, start, b"ABCDEFGHIJKLMNOPQRSTUVWXYZ2 ", 24)
    if b"BEGIN" in data[label:start] and (found := _PEM_BODY.match(data, start + 11)):
        first, last = found.span(1)
        breaks = _TRAILING_BREAKS.search(data, max(first, last - 64), last)
        yield first, breaks.start() if breaks else last, "private_key"


FINDERS: dict[str, Finder] = {
    "://": _url_password,
    r":\/\/": _url_password,
    "@tcp(": _go_dsn_password,
    "private key--": _private_key,
    "private key block--": _private_key,
}
for _kind, (_prefixes, _pattern) in _TOKENS.items():
    FINDERS |= dict.fromkeys(_prefixes.split(), _finder(_kind, WORD_START + b"(" + _pattern + b")"))
for _kind, _needles, _pattern in _SETTINGS:
    FINDERS |= dict.fromkeys(_needles, _finder(_kind, _pattern))
