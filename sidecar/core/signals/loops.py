"""Telling an agent that is stuck from one that pages, polls or works through a list."""

import functools
import re
from collections.abc import Sequence

from msgspec import Struct

from sidecar.core.signals.fields import Signals
from sidecar.core.signals.words import Leaf, vocabulary, words_of

LOOP_REPEATS = 4  # so the fifth call is the first to be a loop
_PAUSE_SECONDS = 45  # a call that comes back after a longer one is a routine, not a loop
_REMEMBERED_CALLS = 12
_QUERY_CHARS = 256
_RESULT_CHARS = 2048

_POLLS = vocabulary(
    "health healthz heartbeat next ping poll progress random receive scroll status tail wait watch"
)
_SEARCHES = vocabulary("search find lookup query retrieve grep google bing")
_QUERY_KEYS = vocabulary("q query queries keyword keywords search term terms question phrase")
_PAGE_KEYS = vocabulary("after before continuation cursor from marker offset page skip start token")
_STOP_WORDS = vocabulary(
    "a about an and are at best by can do does for from how i in is it me my of on or the to what "
    "when where which who why with"
)
_TERM = re.compile(r"[^\W_\u3400-\u9fff]+|(?=([\u3400-\u9fff]{2}))")
_STATEMENT = re.compile(
    r"(?i)\s*(?:select\b.*\bfrom\b|with \w+ as|insert into|update \w+ set|[{(])"
)
_UNFINISHED = re.compile(
    r"(?i)(?:^|\b(?:status|state|phase|is|still|job|task)\W{1,6})"
    r"(?:pending|running|queued|processing|in.progress|waiting|starting|building|not (?:yet|ready))"
    r"|\b(?:done|ready|finished|completed?)\W{1,4}false|处理中|进行中|排队中|等待中|运行中|尚未完成"
)
# Timestamps, ids and timings change even when nothing else does.
_VOLATILE = re.compile(
    r"\d\d:\d\d:\d\d[.\d]*|\b1\d{9}[.\d]*|\b[0-9a-f]{8}-[0-9a-f-]{27}|\b[\d.]{1,12} ?m?s\b"
    r"|(?i:request.?id|trace.?id|took|elapsed\w{0,8})\W{1,4}[\w.-]+"
)


class Call(Struct, gc=False):
    """What is remembered of a call."""

    tool: int
    at: float
    changes_state: bool
    query: str = ""
    terms: frozenset[str] = frozenset()
    repeats: int = 0
    near_repeats: int = 0
    epoch: int = 0
    result: str | None = None
    result_before: str | None = None  # of the identical call before this one
    failed: bool = False
    fruitless: bool = False  # failed or empty


class Loops:
    """One session's recent calls, by fingerprint."""

    __slots__ = ("_calls", "_epoch", "_searches")

    def __init__(self) -> None:
        self._calls: dict[int, Call] = {}
        self._searches: list[Call] = []  # since the agent last did something else
        self._epoch = 0  # counts new calls that may have changed something

    def call(
        self,
        fingerprint: int,
        tool: str,
        leaves: Sequence[Leaf],
        now: float,
        signals: Signals,
        goal: str | None,
        exact_only: bool,
    ) -> None:
        call = Call(hash(tool), now, signals.risk != "read")
        if before := self._calls.pop(fingerprint, None):
            self._repeat(call, before, tool, signals)
        elif call.changes_state and not exact_only:
            self._epoch += 1
        call.epoch = self._epoch
        self._calls[fingerprint] = call
        if len(self._calls) > _REMEMBERED_CALLS:
            del self._calls[next(iter(self._calls))]
        if not exact_only:
            if signals.risk in ("read", "unknown", "write") and (query := _query(tool, leaves)):
                call.query, call.terms = query, _terms(query)
                self._search(call, leaves, goal, signals, repeated=before is not None)
            elif not before:
                self._searches.clear()
        signals.repeats, signals.near_repeats = call.repeats, call.near_repeats
        stuck = max(call.repeats, call.near_repeats) >= LOOP_REPEATS
        signals.loop = stuck and not signals.polling and not signals.paging

    def result(self, fingerprint: int, text: str, now: float, signals: Signals) -> None:
        if call := self._calls.get(fingerprint):
            call.at, call.failed, call.fruitless = (
                now,
                signals.error,
                signals.error or signals.empty,
            )
            whole = len(text) <= _RESULT_CHARS
            call.result = text if whole else f"{text[:_RESULT_CHARS]}{hash(text[_RESULT_CHARS:])}"

    def _repeat(self, call: Call, before: Call, tool: str, signals: Signals) -> None:
        if call.at - before.at > _PAUSE_SECONDS or before.epoch != self._epoch:
            return
        call.result_before = before.result or before.result_before
        call.repeats = before.repeats + 1
        call.failed = before.failed
        # Sending the same thing again is no progress, though each receipt is new.
        if signals.risk in ("read", "unknown") and not before.failed:
            if _differ(before.result, before.result_before):
                call.repeats, signals.polling = 0, True
            else:
                unfinished = _is_unfinished((call.result_before or "")[:400])
                signals.polling = unfinished or not _POLLS.isdisjoint(words_of(tool))

    def _search(
        self,
        call: Call,
        leaves: Sequence[Leaf],
        goal: str | None,
        signals: Signals,
        *,
        repeated: bool,
    ) -> None:
        earlier = self._searches
        if earlier and call.at - earlier[-1].at > _PAUSE_SECONDS:
            earlier.clear()
        for other in reversed(earlier):
            if other.query == call.query and other.tool == call.tool:
                signals.paging = not repeated and not other.fruitless and _turns_page(leaves)
                again = other.fruitless or (repeated and call.repeats > 0)
                call.near_repeats = max(call.near_repeats, other.near_repeats + again)
                break
            if other.near_repeats >= call.near_repeats and _is_near(call, other, goal):
                call.near_repeats = other.near_repeats + 1
        earlier.append(call)
        del earlier[:-_REMEMBERED_CALLS]


@functools.lru_cache(maxsize=64)
def _is_unfinished(result: str) -> bool:
    return _UNFINISHED.search(result) is not None


def _differ(one: str | None, other: str | None) -> bool:
    if one is None or other is None or one == other:
        return False
    return _VOLATILE.sub("", one) != _VOLATILE.sub("", other)


def _query(tool: str, leaves: Sequence[Leaf]) -> str:
    """The words that a search asks for, or nothing if the call is no search."""
    texts = [(key, leaf) for key, leaf in leaves[:16] if isinstance(leaf, str)]
    parts = [leaf for key, leaf in texts if not _QUERY_KEYS.isdisjoint(words_of(key))]
    if not parts and (not _SEARCHES.isdisjoint(words_of(tool)) or "搜索" in tool):
        parts = [leaf for _, leaf in texts if " " in leaf or len(texts) == 1][:1]
    query = " ".join(parts)[:_QUERY_CHARS]
    return "" if query and _STATEMENT.match(query) else query


def _turns_page(leaves: Sequence[Leaf]) -> bool:
    return any(not _PAGE_KEYS.isdisjoint(words_of(key)) for key, _ in leaves[:16])


def _terms(query: str) -> frozenset[str]:
    """Word stems, and pairs of Chinese characters."""
    words = (found[1] or found[0] for found in _TERM.finditer(query.lower()))
    return frozenset(
        word.removesuffix("s")[:6] if word.isalpha() else word
        for word in words
        if word not in _STOP_WORDS
    )


def _is_near(call: Call, other: Call, goal: str | None) -> bool:
    shared = len(call.terms & other.terms)
    per_shared = 4 if call.query.isascii() else 7  # a Chinese word makes about two terms
    related = shared > 0 and per_shared * shared >= min(len(call.terms), len(other.terms))
    return (related or other.fruitless) and not _is_next_item(call.query, other.query, goal)


def _is_next_item(query: str, other: str, goal: str | None) -> bool:
    """The same question about another name or number, as in `weather in Oslo`."""
    if query.isascii():
        words, others = query.split(), other.split()
        new = [word for word in words if word not in others]
        old = [word for word in others if word not in words]
    else:
        new = ["".join(letter for letter in query if letter not in other)]
        old = ["".join(letter for letter in other if letter not in query)]
    if not (any(new) and any(old)):
        return False
    if goal and all(" ".join(item).lower() in goal.lower() for item in (new, old)):
        return True
    if not query.isascii():  # Chinese has no capitals, but puts the name first: 北京天气, 上海天气
        return query[-2:] == other[-2:] and max(len(new[0]), len(old[0])) <= 3
    return not any(word.isalpha() and word.islower() for word in new + old)
