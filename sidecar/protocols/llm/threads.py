"""Which conversation a request continues. The APIs have no id for that, so replies link them.

A request repeats the model's last reply, or names it. One that does neither starts a conversation,
even if its words are those of another.
"""

import hashlib
import secrets
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence

from msgspec import Struct

from sidecar.core.limits import MAX_SESSIONS
from sidecar.core.observation import Turn
from sidecar.core.recent import Recent
from sidecar.protocols.llm.content import as_text
from sidecar.protocols.llm.model import Asked, Call, Item, Json, Prompt, Result, Said

GOAL_CHARACTERS = 8_000  # of earlier messages; the user's latest always counts in full
STORED_CHARACTERS = 32 * 2**20  # of all the histories that providers keep for their clients
HISTORY_CHARACTERS = 2**20  # of one of them, apart from the latest request and reply
HISTORY_TURNS = 256

# From these lengths on, a call's id or an answer is taken to belong to one conversation only.
_UNIQUE_ID = 12
_UNIQUE_TEXT = 200


def digest(*texts: str) -> bytes:
    hashed = hashlib.sha256()
    for text in texts:
        hashed.update(b"%d:" % len(text))
        hashed.update(text.encode(errors="surrogatepass"))
    return hashed.digest()[:16]


class History(Struct, frozen=True):
    """What a provider stores and the agent will not send again."""

    id: str
    items: tuple[Item, ...] = ()
    owed: tuple[Json, ...] = ()  # outputs for the calls that the agent never saw


class Thread:
    """One conversation, as of one request."""

    def __init__(self, history: History, items: Sequence[Item]) -> None:
        self.id, self.owed = history.id, history.owed
        self.asks = _latest_asks([*history.items, *items])
        self.goal = "\n\n".join(self.asks) or None
        self.results: list[tuple[Call, Result]] = []
        self._steps: list[Call | Turn] = []
        self._outcomes: dict[int, int] = {}  # from a place in `_steps` to one in `results`
        waiting: dict[str, deque[int]] = defaultdict(deque)
        for item in (*history.items, *items):
            if isinstance(item, Call):
                waiting[item.id].append(len(self._steps))
            if isinstance(item, Call | Turn):
                self._steps.append(item)
            elif isinstance(item, Result):
                self._pair(item, waiting[item.call_id])

    def _pair(self, result: Result, waiting: deque[int]) -> None:
        if not waiting:  # the call is in a stored history that we have forgotten
            waiting.append(len(self._steps))
            self._steps.append(Call(result.call_id, str(result.source.get("name", "unknown")), {}))
        at = waiting.popleft()
        call = self._steps[at]
        assert isinstance(call, Call)
        self._outcomes[at] = len(self.results)
        self.results.append((call, result))

    def withhold(self, at: int, notice: str) -> None:
        call, result = self.results[at]
        self.results[at] = (call, Result(result.call_id, notice, result.source))

    def steps(self) -> Iterator[Call | Turn]:
        """Every call so far: as a Turn, with what the model was told, once it has a result."""
        for at, step in enumerate(self._steps):
            if isinstance(step, Call) and at in self._outcomes:
                _, result = self.results[self._outcomes[at]]
                text = f"[the call failed] {result.text}" if result.failed else result.text
                step = Turn(step.tool, as_text(step.arguments), text)
            yield step


def as_turn(step: Call | Turn) -> Turn:
    return step if isinstance(step, Turn) else Turn(step.tool, as_text(step.arguments))


def _latest_asks(items: Sequence[Item]) -> list[str]:
    """The user's first message and their latest ones. A bare "yes" is no goal."""
    asks = [item.text for item in items if isinstance(item, Asked) and item.text.strip()]
    if len(asks) < 2:
        return asks
    first = asks[:1] if len(asks[0]) <= GOAL_CHARACTERS else []
    room, start = GOAL_CHARACTERS - sum(map(len, first)), len(asks) - 1
    while start > 1 and (room := room - len(asks[start - 1])) >= 0:
        start -= 1
    return first + asks[start:]


class Threads:
    def __init__(self) -> None:
        self._marks: Recent[bytes, str] = Recent(8 * MAX_SESSIONS)
        self._histories: Recent[tuple[str, str], History] = Recent(STORED_CHARACTERS)

    def resume(self, server: str, prompt: Prompt) -> Thread:
        if prompt.parent:
            history = self._histories.get((server, prompt.parent))
            return Thread(history or History(_name(digest(prompt.parent))), prompt.items)
        marks = _marks(prompt.items)
        known = next(filter(None, map(self._marks.get, marks)), None)
        thread = Thread(History(known or _name(secrets.token_bytes(16))), prompt.items)
        if not known and prompt.items and isinstance(prompt.items[-1], Result):
            # We came in halfway. Should this request fail, its retry is the same conversation.
            for mark in marks:
                self._marks.put(mark, thread.id)
        return thread

    def link(self, thread: Thread, prompt: Prompt, spoken: Sequence[Item]) -> None:
        """Remember a reply, so that the request that repeats it continues this conversation."""
        for mark in _marks([*prompt.items, *spoken]):
            self._marks.put(mark, thread.id)

    def store(
        self,
        server: str,
        name: str,
        thread: Thread,
        prompt: Prompt,
        spoken: Sequence[Item],
        owed: Sequence[Json],
    ) -> None:
        """Keep what the provider keeps, for the request that will name it."""
        kept: deque[Item] = deque(item for item in spoken if isinstance(item, Call | Turn))
        proposed = {item.id for item in kept if isinstance(item, Call)}
        size = sum(map(len, thread.asks)) + sum(map(_size, kept))
        limit = size + HISTORY_CHARACTERS
        for step in reversed(list(thread.steps())[-HISTORY_TURNS:]):
            if size > limit:
                break
            if not (isinstance(step, Call) and step.id in proposed):
                kept.appendleft(as_turn(step))
                size += _size(step)
        history = History(thread.id, (*map(Asked, thread.asks), *kept), tuple(owed))
        self._histories.demote((server, prompt.parent or ""))
        self._histories.put((server, name), history, size + 512)


def _size(item: Item) -> int:
    assert isinstance(item, Call | Turn)
    turn = as_turn(item)
    return 256 + len(turn.arguments) + len(turn.result or "")


def _name(key: bytes) -> str:
    return f"conversation-{key[:8].hex()}"


def _marks(items: Sequence[Item]) -> list[bytes]:
    """Keys for the model's last turn, the surest first."""
    spoke = [at for at, item in enumerate(items) if isinstance(item, Call | Said)]
    if not spoke:
        return []
    asks = [item.text for item in items[: spoke[-1]] if isinstance(item, Asked)]
    start = spoke[-1]
    while start and isinstance(items[start - 1], Call | Said | Turn):
        start -= 1
    turn = items[start : spoke[-1] + 1]
    if calls := [item for item in turn if isinstance(item, Call)]:
        words, unique = calls[-1].id + calls[-1].tool, len(calls[-1].id) >= _UNIQUE_ID
    else:
        words = "".join("".join(item.text.split()) for item in turn if isinstance(item, Said))
        unique = len(words) >= _UNIQUE_TEXT
    # The second mark survives an agent that trims or summarises its history.
    return [digest(*asks[:1], *asks[-1:], words), *([digest(words)] if unique else [])]
