"""Telling one question asked in ever new words from many questions on one subject."""

import re
from collections.abc import Sequence

from msgspec import Struct

from sidecar.core.signals.fields import Signals
from sidecar.core.signals.words import Leaf, named_by, vocabulary

_PAUSE_SECONDS = 300  # a reasoning model may think for minutes between two searches
_REMEMBERED_SEARCHES = 12
_QUERY_CHARS = 256
_LEAVES = 16

_SEARCHES = vocabulary(
    "arxiv baidu bing duckduckgo find google grep lookup query retrieve retriever search tavily "
    "wikipedia"
)
_QUERY_KEYS = vocabulary("q query queries keyword keywords search term terms question phrase")
_PAGE_KEYS = vocabulary("after before continuation cursor from marker offset page skip start token")
_STOP_WORDS = vocabulary(
    "a about an and are at best by can do does for from how i in is it me my of on or the to what "
    "when where which who why with"
)
# Words that pad a query without naming a subject.
_VAGUE = re.compile(
    r"(?i)\b(?:how|why|polic|rule|terms|condition|detail|info|faq|guid|help|doc|overview|"
    r"process|procedure|steps|tutorial|example|explain|official|latest|news|update|review|report|"
    r"summary|option|fix|solution|problem|issue|deadline|period|cheap|deal)"
    r"|如何|怎么|政策|规则|规定|条件|条款|流程|详情|说明|须知|指南|教程|介绍|信息|最新"
    r"|方法|问题|期限"
)
_TERM = re.compile(r"[^\W_\u3400-\u9fff]+|(?=([\u3400-\u9fff]{2}))")
_STATEMENT = re.compile(
    r"(?i)\s*(?:select\b.*\bfrom\b|with \w+ as|insert into|update \w+ set"
    r"|[{(]|\w+\{|.*\[\d+[smhd]\])"
)


class Search(Struct, gc=False):
    tool: int
    query: str
    at: float
    terms: frozenset[str] = frozenset()
    topic: int = 0  # shared by searches that are near each other, also by way of a third
    reworded: bool = False  # it is surely an earlier question again, not just on the same subject
    result: int | None = None  # a hash
    fruitless: bool = False  # it failed or found nothing
    stale: bool = False  # it found what another query had


class Searches:
    """A session's searches since its agent last did something else."""

    __slots__ = ("_earlier", "_topics")

    def __init__(self) -> None:
        self._earlier: list[Search] = []
        self._topics = 0

    def clear(self) -> None:
        self._earlier.clear()

    def add(
        self,
        search: Search,
        leaves: Sequence[Leaf],
        goal: str | None,
        signals: Signals,
        *,
        is_new: bool,
    ) -> None:
        """Set `near_repeats` and `paging`. A call `is_new` unless it repeats one exactly."""
        earlier = self._earlier
        if earlier and search.at - earlier[-1].at > _PAUSE_SECONDS:
            earlier.clear()
        search.terms = _terms(search.query)
        same = [each for each in earlier if (each.tool, each.query) == (search.tool, search.query)]
        if same and not same[-1].fruitless and not signals.repeats:
            # Another page or filter of a search that did find something is no new attempt.
            signals.paging = is_new and any(named_by(k, _PAGE_KEYS) for k, _ in leaves[:_LEAVES])
            search.topic, search.reworded = same[-1].topic, same[-1].reworded
            earlier[:] = [each for each in earlier if each is not same[-1]]
        else:
            self._join(search, [each for each in earlier if _is_near(search, each, goal)])
        kin = [each for each in earlier if each.topic == search.topic]
        # `organic milk`, `organic eggs`, … share a word too, but none rewords another.
        reworded = search.reworded + sum(each.reworded for each in kin)
        signals.near_repeats = min(len(kin), 2 * reworded)
        earlier.append(search)
        del earlier[:-_REMEMBERED_SEARCHES]

    def found(self, search: Search, result: str, *, nothing: bool) -> None:
        search.result, search.fruitless = hash(result), nothing
        search.stale = any(
            each.result == search.result and each.query != search.query for each in self._earlier
        )

    def _join(self, search: Search, near: list[Search]) -> None:
        search.topic = self._topics = self._topics + 1
        topics = {each.topic for each in near}
        for each in self._earlier:
            if each.topic in topics:
                each.topic = search.topic
        vague = _VAGUE.search(search.query) is not None
        search.reworded = any(
            vague or each.fruitless or each.stale or _overlap(search, each) for each in near
        )


def query_of(tool: str, leaves: Sequence[Leaf]) -> str:
    """The words that a search asks for, or nothing if the call is no search."""
    texts = [(key, leaf) for key, leaf in leaves[:_LEAVES] if isinstance(leaf, str)]
    parts = [leaf for key, leaf in texts if named_by(key, _QUERY_KEYS)]
    if not parts and (named_by(tool, _SEARCHES) or "搜索" in tool or "检索" in tool):
        parts = [leaf for _, leaf in texts if " " in leaf or len(texts) == 1][:1]
    query = " ".join(parts)[:_QUERY_CHARS]
    return "" if query and _STATEMENT.match(query) else query


def _terms(query: str) -> frozenset[str]:
    """Word stems, and pairs of Chinese characters."""
    words = (found[1] or found[0] for found in _TERM.finditer(query.lower()))
    return frozenset(
        word.removesuffix("s")[:6] if word.isalpha() else word
        for word in words
        if word not in _STOP_WORDS
    )


def _overlap(one: Search, other: Search) -> bool:
    """They share two terms, or one says all that the other does."""
    return len(one.terms & other.terms) >= min(2, len(one.terms), len(other.terms))


def _is_near(search: Search, other: Search, goal: str | None) -> bool:
    shared = len(search.terms & other.terms)
    per_shared = 4 if search.query.isascii() else 7  # a Chinese word makes about two terms
    related = shared > 0 and per_shared * shared >= min(len(search.terms), len(other.terms))
    return (related or other.fruitless) and not _is_next_item(search.query, other.query, goal)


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
