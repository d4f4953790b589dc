"""Whether a result is empty, or reports an error whatever its status."""

import re
from collections.abc import Callable
from typing import Any

import msgspec

from sidecar.core.observation import Observation
from sidecar.core.signals.risk import runs_anything
from sidecar.core.signals.words import leaves_of, vocabulary

_PARSE_BELOW_CHARS = 2**15  # errors and empty lists are short
_SHORT_CHARS = 300
_EDGE_CHARS = 400

_NOTHING = re.compile(
    r"(?i)(?:null|none|nil|undefined|n/a|\(empty\)|\(no output\)|\(\)|\"\"|''"
    r"|(?:no|0|zero) (?:\w+ )?(?:results?|matches|data|records?|rows?|items?|entries|hits)"
    r"(?: (?:were |was )?(?:found|returned|available|matched)\b.{0,80})?"
    r"|no (?!errors|problems|warnings)(?:\w+ ){1,3}found\b.{0,80}|nothing found|found (?:0|no) \w+"
    r"|(?:.*\n[-+]+\n)?\(0 rows\)|empty set\b.{0,20}|.{0,80} did not match any \w+"
    r"|(?:暂无|没有|无|未)(?:找到|查到|查询到|搜索到)?(?:任何)?(?:相关|匹配的?|符合条件的)?"
    r"(?:数据|结果|记录|内容|信息)|(?:查询|搜索)?结果为空)[.。]?"
)
_PRINTS = re.compile(
    r"(?i)(?:^|&& |[;|\n] ?)(?:sudo )?"
    r"(?:cat|curl|find|e?grep|rg|head|locate|ls|ps|tail|which|select)\s"
)
_WRITES = re.compile(r"(?<![2&])>(?!&| ?\d)|-delete|-exec (?!grep|ls|cat)|xargs (?!grep)| -[oO] ")
# Fields that stand beside a list of results, and say nothing without it.
_BOOKKEEPING = re.compile(
    r"(?:err)?(?:code|msg)|errors?|(?:total|next|prev|page|max|has|odata|resultsize)\w*|(?:row|result|item|hit)?count"
    r"|columns|cursor|done|elapsed\w*|incompleteresults|islast|kind|limit|links|message|meta(?:data)?"
    r"|object|offset|ok|pagination|perpage|q|query|requestid|responsetime|shards|size|start(?:at)?"
    r"|status|success|timedout|took|url"
)

_OPENS_WITH_ERROR = re.compile(
    r"[\W_]{0,6}(?:"
    r"(?:[\w.]{0,60}(?:Error|Exception)|(?i:(?:\w+ )?error|err|fatal|failed|failure|panic))"
    r"(?: ?[:!\]\n]|$| -?[(\[]?\d{3,5}\b(?! \w+ (?:is|means)))"
    r"|(?i:error (?:executing|calling|while|\w+ing\b[^\n:]{0,80}:)|an? (?:\w+ )?error (?:has )?occ"
    r"|tool_use_error>|upstream connect error|ORA-\d{5}: |\w+\.errors\.\w+: "
    r"|(?:failed|unable) to |cannot connect |error occurred|could ?n[o']t |something went wrong"
    r"|(?:HTTP\S{0,4} )?[45]\d\d[ :-]+(?:bad|unauth|forbid|not |too many|internal|service|gateway"
    r"|client error|server error|request time|conflict|unprocess|method not))"
    r"|(?:错误|异常|失败|出错了?|报错)[:：！!\]】]|[^\n，。]{0,10}(?:失败|出错|异常|超时|错误)[:：，,！!])"
)
_SHORT_ERROR = re.compile(
    r"(?i)[^\n.:]{0,60}\b(?:not found|does not exist|timed out|(?:is|are) (?:\w+ )?unavailable"
    r"|(?:permission|access) denied|(?:limit|quota) (?:exceeded|reached)|too many requests"
    r"|connection (?:refused|reset)|(?:request|login|authentication|operation) failed)"
    r"(?:$|[.:!,;(]| (?:in|for|after|on|while)\b)"
    r"|(?:unauthorized|forbidden|bad (?:request|gateway)|internal server error|gateway time-?out"
    r"|service (?:\w+ )?unavailable|invalid (?:api key|token|credentials|request|\w+[.:])"
    r"|bad credentials|not authenticated|authentication required)"
    r"|(?![^\n。]{0,30}(?:未发现|没有|无)(?:任何)?(?:异常|错误)|[^\n。]{0,30}(?:如何|介绍))"
    r"[^\n。]{0,30}(?:(?:失败|超时|不存在|不可用|错误|异常|无效|已过期)(?:$|[。！!，,：:])"
    r"|权限不足|没有权限|无权|拒绝访问|访问被拒绝|系统繁忙|过于频繁|请稍后[再重]试|余额不足|无法连接)"
)
# A line that a shell, a program or an interpreter writes when it fails.
_FAILED_LINE = re.compile(
    r"(?m)^(?:[\w./-]{1,60}: [^\n]{0,200}?(?:command not found|No such file or directory"
    r"|Permission denied|[Cc]annot \w+|(?:missing|invalid|unrecognized) (?:op|arg)|syntax error"
    r"|not permitted|Could not resolve|Failed to|unexpected EOF|(?:Is|Not) a directory"
    r"|returned error|No space left|unrecognized service|未找到命令|没有那个文件或目录|权限不够)"
    r"|[\w.]{0,60}(?:Error|Exception): |fatal: |[\d :-]{0,20}ERROR \d{3}: "
    r"|npm (?:ERR!|error) |E: |Try '\w+ --help'"
    r"|\W?(?:\w+ ){0,3}(?i:exit(?:ed with)? (?:code|status)):? [1-9])"
)
_LINE_MARKS = re.compile(r": |xit|ERR!|npm |--help")
_ERROR_PAGE = re.compile(
    r"(?i)<(?:title|h1)>\s*(?:[45]\d\d\b|error\b|access denied)|<(?:\w+:)?fault>|<error>\s*<code>"
)
_BAD_STATUS = vocabulary("error err fail failed failure fatal exception denied 失败 错误")
_ENVELOPE = vocabulary(
    "apiversion cod code data detail details documentationurl error info infocode instance kind "
    "message metadata msg object reason requestid result status title traceid type"
)
_NAMES_AN_ERROR = re.compile(r"error|\w+(?:Error|Exception)|(?:INVALID|REQUEST_DENIED|OVER_)\w*")
_WRAPPERS = ("result", "Response")  # MCP's, for what is not an object, and Tencent Cloud's
_PUNCTUATION = str.maketrans("", "", "_- .@")
_NO_ERROR = vocabulary("none null ok success false no 0 无")


def outcome_of(observation: Observation) -> tuple[bool, bool]:
    """Whether the result is empty, and whether it is an error."""
    if observation.failed or (observation.status or 200) >= 400:
        return False, True
    text = (observation.result or "").strip()
    readable = observation.coverage == 1 and not observation.fault
    if observation.gate == "answer":
        return readable and not text, False
    value = observation.structured
    if value is None and text.startswith(("{", "[")) and len(text) < _PARSE_BELOW_CHARS:
        value = _parsed(text)
    if isinstance(value, dict) and len(value) == 1 and next(iter(value)) in _WRAPPERS:
        (value,) = value.values()
        if isinstance(value, str):
            text, value = value.strip(), None
    if value is None:
        empty = not text or (len(text) < _SHORT_CHARS and bool(_NOTHING.fullmatch(text)))
        empty = empty and not (runs_anything(observation.tool) and _is_quiet(observation.arguments))
        return empty and readable, not empty and _reads_as_error(text)
    if _reports_error(value):
        return False, True
    return readable and _is_empty(value), False


def _is_quiet(arguments: Any) -> bool:
    """Whether a command says nothing when it succeeds, as `mkdir` does and `grep` does not."""
    texts = [leaf[-_EDGE_CHARS:] for _, leaf in leaves_of(arguments)[:8] if isinstance(leaf, str)]
    return not any(_PRINTS.search(text) and not _WRITES.search(text) for text in texts)


def _parsed(text: str) -> Any:
    if text.startswith(("{'", "[{'")):  # a Python tool's repr
        text = text.replace("'", '"').replace(": None", ": null")
        text = text.replace(": True", ": true").replace(": False", ": false")
    try:
        return msgspec.json.decode(text)
    except (ValueError, RecursionError):
        return None


def _plain(key: str) -> str:
    return key.lower().translate(_PUNCTUATION)


def _is_empty(value: Any) -> bool:
    if not isinstance(value, dict):
        return value is None or value == [] or value == ""
    holds_nothing = not value or value == {"resultSizeEstimate": 0}  # Gmail leaves the list out
    for key, item in value.items():
        if not (_BOOKKEEPING.fullmatch(_plain(key)) and _is_small(item)):
            if not _is_empty(item):
                return False
            # A null beside a status is how many APIs say that a write went well.
            holds_nothing |= item is not None or len(value) == 1
    return holds_nothing


def _is_small(item: Any) -> bool:
    """Too small to be the data itself, whatever its name."""
    if isinstance(item, list):
        return not any(isinstance(each, dict) for each in item[:1])
    return not isinstance(item, str) or len(item) < _SHORT_CHARS


def _reports_error(value: Any) -> bool:
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], dict):
        return value[0].keys() == {"errorCode", "message"}  # Salesforce's; others are records
    if not isinstance(value, dict) or len(value) > 24:
        return False
    fields = {_plain(key): item for key, item in value.items()}
    for key, item in fields.items():
        if (test := _FIELD_TESTS.get(key)) and test(item):
            return True
    if not fields.keys() <= _ENVELOPE:
        return False  # a record, whose own status may well be "failed"
    status = fields.get("status", fields.get("code", fields.get("cod")))
    said = fields.get("message") or fields.get("msg") or fields.get("detail")
    return (
        str(status).lower() in _BAD_STATUS
        or _is_bad_status(status)
        or any(_NAMES_AN_ERROR.fullmatch(str(fields.get(key))[:80]) for key in ("type", "info"))
        or (isinstance(said, str) and _reads_as_error(said))
    )


def _is_set(item: Any) -> bool:
    if isinstance(item, str):
        return bool(item) and item.lower() not in _NO_ERROR
    if isinstance(item, dict):
        return any(map(_is_set, item.values())) or bool(item.get("code"))
    return item is True or (isinstance(item, list) and bool(item))


def _is_bad_status(item: Any) -> bool:
    return isinstance(item, int | str) and re.fullmatch(r"[45]\d\d", str(item)[:4]) is not None


def _is_nonzero(item: Any) -> bool:
    return item not in (0, "0", None, "", 200)


_FIELD_TESTS: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys(("error", "errors", "exception", "iserror", "错误"), _is_set),
    **dict.fromkeys(("errormessage", "errormessages"), _is_set),
    **dict.fromkeys(("ok", "success"), lambda item: item is False),
    **dict.fromkeys(("statuscode", "httpstatus"), _is_bad_status),
    **dict.fromkeys(("errcode", "errno", "errorcode", "exitcode", "returncode"), _is_nonzero),
    "status": lambda item: item in ("error", "ERROR"),
}


def _reads_as_error(text: str) -> bool:
    head = text[:_EDGE_CHARS]
    if _OPENS_WITH_ERROR.match(head) or head.startswith("Traceback (most recent call last)"):
        return True
    if head.startswith("<"):
        return _ERROR_PAGE.search(head) is not None
    if len(text) < _SHORT_CHARS and _SHORT_ERROR.match(text):
        return True
    # A log or a page may mention failures. A failed command starts or ends with one.
    edges = head.partition("\n")[0] + "\n" + text[-_EDGE_CHARS:].rpartition("\n")[2]
    lines = text if len(text) < _SHORT_CHARS else edges
    return bool(_LINE_MARKS.search(lines) and _FAILED_LINE.search(lines))
