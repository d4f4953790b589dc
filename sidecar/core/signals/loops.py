"""Telling an agent that is stuck from one that pages, polls or works through a list."""

import functools
import re
from collections.abc import Callable, Sequence

from msgspec import Struct

from sidecar.core.signals.fields import Signals
from sidecar.core.signals.searches import Search, Searches, query_of
from sidecar.core.signals.words import Leaf, named_by, vocabulary

LOOP_REPEATS = 4  # so the fifth call is the first to be a loop
_PAUSE_SECONDS = 45  # a call that comes back after a longer one is a routine, not a loop
_REMEMBERED_CALLS = 12
_RESULT_CHARS = 2048
_STATUS_CHARS = 400

_WAITS = vocabulary("delay sleep wait")
_POLLS = _WAITS | vocabulary(
    "clock health healthz heartbeat logs next now ping poll progress random receive scroll status "
    "tail time updates uuid watch"
)
_ASIDES = vocabulary("sequentialthinking think thinking todo")
_SLEEPS = re.compile(r"\b[Ss]leep[ (]")
_MOVES_ON = re.compile(r"(?i)(?:arrow|page|scroll)?_?(?:up|down|left|right)|scroll|tab|backspace")
_UNFINISHED = re.compile(
    r"(?i)(?:^|\t|  |\d |\b(?:status|state|phase|is|still|job|task)\W{1,6})"
    r"(?:pending|running|queued|processing|in.progress|waiting|starting|building|\w{0,9}creating"
    r"|provisioning|deploying|not (?:yet|ready))"
    r"|\b(?:done|ready|finished|completed?)\W{1,4}false|处理中|进行中|排队中|等待中|运行中|尚未完成"
)
_ESCAPE = re.compile(r"\\u([0-9a-f]{4})")
# Timestamps, ids and timings change even when nothing else does.
_VOLATILE = re.compile(
    r"\d\d:\d\d:\d\d[.\d]*|\b1\d{9}[.\d]*|\b[0-9a-f]{8}-[0-9a-f-]{27}|\b[\d.]{1,12} ?m?s\b"
    r"|(?i:request.?id|trace.?id|took|elapsed\w{0,8})\W{1,4}[\w.-]+"
)


class Call(Struct, gc=False):
    """What is remembered of a call."""

    at: float
    changes: int = 0  # the session's counts, as this call left them
    waits: int = 0
    repeats: int = 0
    result: str | None = None
    result_before: str | None = None  # of the identical call before this one
    failed: bool = False
    search: Search | None = None


class Loops:
    """One session's recent calls, by fingerprint."""

    __slots__ = ("_calls", "_changes", "_searches", "_waits")

    def __init__(self) -> None:
        self._calls: dict[int, Call] = {}
        self._searches = Searches()
        self._changes = 0  # new calls that may have changed something
        self._waits = 0  # calls that let time pass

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
        before = self._calls.pop(fingerprint, None)
        self._changes += not before and signals.risk != "read"
        self._waits += named_by(tool, _WAITS) or _any_text(leaves, _SLEEPS.search)
        call = self._calls[fingerprint] = Call(now, self._changes, self._waits)
        if len(self._calls) > _REMEMBERED_CALLS:
            del self._calls[next(iter(self._calls))]
        if before and now - before.at <= _PAUSE_SECONDS and before.changes == call.changes:
            _repeat(call, before, tool, signals)
            signals.paging = not before.failed and _any_text(leaves, _MOVES_ON.fullmatch)
        if not exact_only:
            if signals.risk in ("read", "unknown", "write") and (query := query_of(tool, leaves)):
                call.search = Search(hash(tool), query, now)
                self._searches.add(call.search, leaves, goal, signals, is_new=not before)
            elif not before and not named_by(tool, _ASIDES):
                self._searches.clear()
        stuck = max(signals.repeats, signals.near_repeats) >= LOOP_REPEATS
        signals.loop = stuck and not signals.polling and not signals.paging

    def result(self, fingerprint: int, text: str, now: float, signals: Signals) -> None:
        if call := self._calls.get(fingerprint):
            whole = len(text) <= _RESULT_CHARS
            call.result = text if whole else f"{text[:_RESULT_CHARS]}{hash(text[_RESULT_CHARS:])}"
            call.at, call.failed = now, signals.error
            if call.search:
                self._searches.found(call.search, text, nothing=signals.error or signals.empty)


def _repeat(call: Call, before: Call, tool: str, signals: Signals) -> None:
    call.result_before = before.result or before.result_before
    call.repeats, call.failed = before.repeats + 1, before.failed
    # Sending the same thing again is no progress, though each receipt is new.
    if signals.risk in ("read", "unknown") and not before.failed:
        if _differ(before.result, before.result_before):
            call.repeats, signals.polling = 0, True
        else:
            signals.polling = (
                call.waits > before.waits
                or named_by(tool, _POLLS)
                or _is_unfinished((call.result_before or "")[:_STATUS_CHARS])
            )
    signals.repeats = call.repeats


def _any_text(leaves: Sequence[Leaf], test: Callable[[str], object]) -> bool:
    return any(test(leaf[:_STATUS_CHARS]) for _, leaf in leaves[:4] if isinstance(leaf, str))


@functools.lru_cache(maxsize=64)
def _is_unfinished(result: str) -> bool:
    plain = _ESCAPE.sub(lambda found: chr(int(found[1], 16)), result)  # Chinese, in ASCII JSON
    return _UNFINISHED.search(plain) is not None


def _differ(one: str | None, other: str | None) -> bool:
    if one is None or other is None or one == other:
        return False
    steady = _VOLATILE.sub("", one)
    # Where a result is nothing but a time or an id, that is what was asked for.
    return steady != _VOLATILE.sub("", other) or not re.search(r"[^\W\d]{2}", steady)
