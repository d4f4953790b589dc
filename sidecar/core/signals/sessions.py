"""What is remembered of each session, within fixed bounds."""

import hashlib
import secrets
import threading
from collections import OrderedDict

from sidecar.core import limits
from sidecar.core.observation import Turn
from sidecar.core.signals.loops import Loops

_MAX_ID_CHARS = 128
_REMEMBERED_TURNS = 8
_ARGUMENT_CHARS = 1024
_MAX_STREAKS = 256
_OVERHEAD_CHARS = 2048  # a session's other facts, roughly


def clip(text: str, chars: int) -> str:
    """The start and the end of a text that is too long."""
    if len(text) <= chars:
        return text
    return f"{text[: chars - chars // 4 - 1]}…{text[-(chars // 4) :]}"


def bounded_id(name: str) -> str:
    if len(name) <= _MAX_ID_CHARS:
        return name
    return f"{name[: _MAX_ID_CHARS - 17]}…{hashlib.sha256(name.encode()).hexdigest()[:16]}"


class Session:
    """Only one thread at a time may use one."""

    def __init__(self) -> None:
        self.calls = 0
        self.failures: dict[str, int] = {}
        self.loops = Loops()
        self.secrets: dict[bytes, str] = {}
        self.task: int | None = None  # the hash of the goal that the loops were counted under
        self.goal: tuple[int, str] | None = None  # the last redacted goal, and what it was made of
        self.turns: list[Turn] = []  # with results nearly whole, to trace arguments back to
        self.history: list[Turn] = []  # the same turns, as a judge is shown them
        self._unanswered: list[int | None] = []  # their fingerprints, until the result is in
        self.chars = _OVERHEAD_CHARS
        self.chars_counted = 0

    def count_failure(self, streak: str, *, failed: bool) -> None:
        count = self.failures.pop(streak, 0)
        if failed:
            self.failures[streak] = count + 1
            if len(self.failures) > _MAX_STREAKS:
                del self.failures[next(iter(self.failures))]

    def answered(self, fingerprint: int) -> None:
        """Forget a call that waited for its result, which comes with the same arguments."""
        if fingerprint in self._unanswered:
            self._remove(self._unanswered.index(fingerprint))

    def add(self, turn: Turn, fingerprint: int | None) -> None:
        turn = brief(turn, _ARGUMENT_CHARS, limits.MAX_SESSION_CHARS // 2)
        self._unanswered.append(fingerprint)
        self.turns.append(turn)
        self.history.append(brief(turn))
        self.chars += len(turn.arguments) + len(turn.result or "")
        while len(self.turns) > _REMEMBERED_TURNS or self.chars > limits.MAX_SESSION_CHARS:
            self._remove(0)

    def _remove(self, index: int) -> None:
        del self._unanswered[index], self.history[index]
        turn = self.turns.pop(index)
        self.chars -= len(turn.arguments) + len(turn.result or "")


def brief(turn: Turn, argument_chars: int = 300, result_chars: int = 2000) -> Turn:
    if len(turn.arguments) <= argument_chars and len(turn.result or "") <= result_chars:
        return turn
    result = turn.result and clip(turn.result, result_chars)
    return Turn(turn.tool, clip(turn.arguments, argument_chars), result)


class Sessions:
    """The longest idle goes first, when there are too many or they hold too much."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._sessions: OrderedDict[str, Session] = OrderedDict()
        self._chars = 0
        self._own_id = ""
        self._own_seen = float("-inf")

    def own_id(self, now: float) -> str:
        """The session of traffic that names none."""
        with self._lock:
            if now - self._own_seen > limits.SESSION_IDLE_SECONDS:
                self._own_id = f"proxy-{secrets.token_hex(8)}"
            self._own_seen = max(now, self._own_seen)
            return self._own_id

    def get(self, name: str) -> Session:
        with self._lock:
            if session := self._sessions.get(name):
                self._sessions.move_to_end(name)
            else:
                session = self._sessions[name] = Session()
            return session

    def account(self, name: str, session: Session) -> None:
        """Count what a session holds now, and make room."""
        with self._lock:
            if self._sessions.get(name) is session:
                self._chars += session.chars - session.chars_counted
                session.chars_counted = session.chars
            while (
                len(self._sessions) > limits.MAX_SESSIONS
                or self._chars > limits.MAX_REMEMBERED_CHARS
            ):
                self._chars -= self._sessions.popitem(last=False)[1].chars_counted
