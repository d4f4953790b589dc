"""Calls that a model has proposed and whose results it has not been told yet."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

from sidecar.core.limits import MAX_SESSIONS
from sidecar.core.observation import Caller
from sidecar.core.ruling import Ruling

OPEN_SECONDS = 10 * 60
GUESS_SECONDS = 60  # for which a lone conversation is taken to cause traffic that names no other
_MAX_NOTICES = 8

Key = tuple[str, str]  # `conversation/call id`, and the model's name for the tool


@dataclass(eq=False, slots=True)
class Proposal:
    key: Key
    caller: Caller
    server: str
    tool: str
    traits: tuple[Any, ...]
    ruling: Ruling | None  # None if it did not wait for one
    revision: object  # of the policies and modes that it met
    at: float = 0.0
    routed: bool = False  # it was judged as a known server's tool
    ran: bool = False  # it has been seen in tool traffic
    tags: set[Hashable] = field(default_factory=set)
    notices: set[str] = field(default_factory=set)  # what we told the agent while the call ran

    @property
    def conversation(self) -> str:
        return self.key[0].partition("/")[0]

    def note(self, ruling: Ruling | None) -> None:
        if ruling and ruling.action != "passed" and len(self.notices) < _MAX_NOTICES:
            self.notices.add(ruling.message)

    def masked(self, result: str, mask: str = "") -> str:
        for notice in self.notices:
            result = result.replace(notice, mask)
        return result


class Proposals:
    """Found by key or by tag."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._open: OrderedDict[Key, Proposal] = OrderedDict()
        self._tagged: dict[Hashable, dict[Proposal, None]] = defaultdict(dict)

    def any_open(self) -> bool:
        """Closes what is too old or too many on the way."""
        while self._open:
            oldest = next(iter(self._open.values()))
            if len(self._open) <= MAX_SESSIONS and self._clock() - oldest.at < OPEN_SECONDS:
                return True
            self.close(oldest.key)
        return False

    def open(self, proposal: Proposal, tags: Iterable[Hashable]) -> None:
        self.close(proposal.key)
        proposal.at = self._clock()
        self._open[proposal.key] = proposal
        for tag in tags:
            self.tag(proposal, tag)
        self.any_open()

    def close(self, key: Key) -> Proposal | None:
        if proposal := self._open.pop(key, None):
            for tag in list(proposal.tags):
                self.untag(proposal, tag)
        return proposal

    def tag(self, proposal: Proposal, tag: Hashable) -> None:
        if self._open.get(proposal.key) is proposal:
            proposal.tags.add(tag)
            self._tagged[tag][proposal] = None

    def untag(self, proposal: Proposal, tag: Hashable) -> None:
        if tag in proposal.tags:
            proposal.tags.remove(tag)
            del self._tagged[tag][proposal]
            if not self._tagged[tag]:
                del self._tagged[tag]

    def first(self, tag: Hashable) -> Proposal | None:
        return next(iter(self._tagged.get(tag, ())), None)

    def pointed_to(self, tags: Iterable[Hashable]) -> list[Proposal]:
        """Of the tags that only one conversation has, the proposals, if all point the same way."""
        found: list[Proposal] = []
        for tag in tags:
            if holders := _of_one_conversation(self._tagged.get(tag, ())):
                found += holders
        return _of_one_conversation(found)

    def lone(self) -> list[Proposal]:
        """The recent proposals, if one conversation made them all."""
        newest_first, since = reversed(self._open.values()), self._clock() - GUESS_SECONDS
        return _of_one_conversation(takewhile(lambda each: each.at > since, newest_first))


def _of_one_conversation(proposals: Iterable[Proposal]) -> list[Proposal]:
    found: list[Proposal] = []
    for proposal in proposals:
        if found and proposal.conversation != found[0].conversation:
            return []
        found.append(proposal)
    return found
