"""What a tool can do, from its name and from what is said about it."""

import functools
import re
from itertools import pairwise

from sidecar.core.observation import Observation, Risk
from sidecar.core.signals.words import named_by, vocabulary, words_of

_ORDER: tuple[Risk, ...] = (
    "read",
    "write",
    "unknown",
    "external",
    "permissions",
    "money",
    "delete",
)
_METHODS: dict[str, Risk] = {
    **dict.fromkeys(("GET", "HEAD", "OPTIONS"), "read"),
    **dict.fromkeys(("POST", "PUT", "PATCH"), "write"),
    "DELETE": "delete",
}
# These count wherever they stand in a name.
_VERBS: dict[Risk, frozenset[str]] = {
    "delete": vocabulary("delete remove destroy purge wipe erase truncate uninstall rm rmdir del"),
    "money": vocabulary("pay buy sell withdraw reimburse donate"),
    "permissions": vocabulary("revoke authorize unlock chmod chown impersonate unban"),
    "external": vocabulary("send publish upload notify retweet"),
    "write": vocabulary(
        "add append cancel create disable edit enable insert install modify rename replace "
        "reschedule save submit write mkdir"
    ),
}
_READS = vocabulary(
    "analyze blame browse calc calculate calculator cat check compare compute convert count "
    "describe detect diff directions distance estimate fetch find forecast geocode get glob grep "
    "inspect list look lookup ls predict preview query read retrieve screenshot search "
    "sequentialthinking show summarize think translate validate verify view whoami"
)
# These are nouns too, as in `get_order`, so they count only where nothing says that it reads.
_NOUNS_OR_VERBS: dict[Risk, frozenset[str]] = {
    "delete": vocabulary("clear drop flush kill prune terminate trash"),
    "money": vocabulary("book charge checkout deposit order purchase refund trade transfer wire"),
    "permissions": vocabulary("ban grant invite share"),
    "external": vocabulary("call email forward mail message post push reply sms tweet webhook"),
    "write": vocabulary(
        "apply approve archive assign attach change close commit copy cp deploy draft fork import "
        "label make manage mark merge move mv patch place put register reserve reset restart "
        "restore rotate schedule set start stop store touch transition update upsert"
    ),
}
_FACTS = vocabulary("balance details history info stats status weather")
# What a tool writes or sends may raise its class.
_OBJECTS: dict[Risk, frozenset[str]] = {
    "money": vocabulary(
        "charge funds money order payment payout purchase refund transaction transfer withdrawal"
    ),
    "permissions": vocabulary(
        "access acl admin apikey collaborator credential member password permission policy "
        "privilege role secret sharing ssh token"
    ),
}
# Two words that mean something else together.
_PHRASES: dict[str, Risk] = {
    **dict.fromkeys(("git log", "kubectl logs", "docker logs", "pods log"), "read"),
    **dict.fromkeys(("directory tree", "browser snapshot", "console messages"), "read"),
    "git checkout": "write",
    "git reset": "delete",
    "make call": "external",
    **dict.fromkeys(("capture payment", "swap tokens", "transfer balance"), "money"),
    "transfer ownership": "permissions",
}
_DATABASES = vocabulary("database db mysql postgres sql sqlite")
_RUNS_ANYTHING = vocabulary(
    "bash cmd command eval exec execute powershell python repl run script sh shell sql terminal"
)
_CHINESE: dict[Risk, re.Pattern[str]] = {
    "delete": re.compile("删除|清空|销毁|移除"),
    "read": re.compile("查询|查看|获取|搜索|读取|列出|检索"),
    "money": re.compile("支付|付款|转账|退款|购买|下单|提现"),
    "permissions": re.compile("授权|权限|密码"),
    "external": re.compile("发送|发布|上传|分享|转发"),
    "write": re.compile("创建|新建|添加|修改|更新|写入|保存|设置|取消"),
}


def risk_of(observation: Observation) -> Risk:
    """The operator's word is final. A method or a server's hint can only raise the name's class."""
    if observation.kind in ("resource", "prompt"):
        return "read"
    risk, by_method = _shown_by(observation.tool[:256])
    if not (spec := observation.spec):
        return risk
    if spec.risk and spec.risk != by_method:
        return spec.risk
    if spec.destructive_hint and not spec.read_only_hint and risk in ("read", "write", "unknown"):
        return "delete"
    return "write" if risk == "read" and spec.read_only_hint is False else risk


def runs_anything(tool: str) -> bool:
    return named_by(tool, _RUNS_ANYTHING)


def is_database(tool: str) -> bool:
    return named_by(tool, _DATABASES)


@functools.lru_cache(maxsize=4096)
def _shown_by(tool: str) -> tuple[Risk, Risk | None]:
    method, _, path = tool.partition(" ")
    if by_method := _METHODS.get(method):
        verb = "get" if by_method == "read" else "create"
        return max(by_method, _of_words((verb, *words_of(path))), key=_ORDER.index), by_method
    for risk, pattern in _CHINESE.items():
        if pattern.search(tool):
            return risk, None
    words = words_of(tool)
    risk = _of_words(words)
    # A database's `query` takes any statement, though its `query_orders` does not.
    takes_sql = words[-1:] == ("query",) and (len(words) == 1 or is_database(tool))
    anything = takes_sql or (runs_anything(tool) and words[0] not in ("get", "list"))
    return "unknown" if anything and risk in ("read", "write") else risk, None


def _of_words(words: tuple[str, ...]) -> Risk:
    # What leads the name, or follows "and", is a verb.
    leading = {word for before, word in pairwise(("and", *words)) if before == "and"}
    found = _classes(_VERBS, set(words))
    if len(words) <= 4 and "and" not in words and (phrase := _PHRASES.get(" ".join(words[-2:]))):
        found.append(phrase if phrase == "read" or _READS.isdisjoint(words) else "read")
        found += _classes(_NOUNS_OR_VERBS, set(words[:-2]))
    elif _READS.isdisjoint(words) and not (words and words[-1] in _FACTS):
        found += _classes(_NOUNS_OR_VERBS, leading) or _classes(_NOUNS_OR_VERBS, set(words))
    elif "and" in words or (words[0] in _NOUNS_OR_VERBS["write"] | {"clear", "drop", "share"}):
        found += _classes(_NOUNS_OR_VERBS, leading) or ["read"]
    else:
        found.append("read")
    if "write" in found or "external" in found:
        joined = map("".join, pairwise(words))
        found += _classes(
            _OBJECTS, {word.removesuffix("s") for word in (*words, *joined)} | {*words}
        )
    return max(found, key=_ORDER.index, default="unknown")


def _classes(table: dict[Risk, frozenset[str]], words: set[str]) -> list[Risk]:
    return [risk for risk, known in table.items() if not known.isdisjoint(words)]
