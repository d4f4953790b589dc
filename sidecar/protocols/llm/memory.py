"""Judging each step once, although a conversation's whole history is sent again every turn."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from sidecar.core.limits import MAX_SESSIONS
from sidecar.core.observation import GateName, Observation
from sidecar.core.recent import Recent
from sidecar.core.ruling import PASSED, Ruling
from sidecar.protocols.llm.threads import Threads

_LOGGED = Ruling(action="passed")  # seen, but not by an enforcing gate


@dataclass
class Memory:
    """What outlives an exchange. Forgetting costs a second judgement, never a missed one."""

    threads: Threads = field(default_factory=Threads)
    rulings: Recent[bytes, Ruling] = field(default_factory=lambda: Recent(5 * MAX_SESSIONS))
    models: Recent[tuple[str, str], bool] = field(default_factory=lambda: Recent(1_000))


class Docket:
    """One message's steps. Those that have been judged before keep their ruling."""

    def __init__(self, known: Recent[bytes, Ruling], enforcing: Sequence[GateName]) -> None:
        self.observations: list[Observation] = []
        self._known, self._enforcing = known, enforcing
        self._rulings: list[Ruling] = []
        self._open: list[tuple[int, bytes | None, bool]] = []

    def add(self, gate: GateName, key: bytes | None, observe: Callable[[], Observation]) -> None:
        ruling, enforced = key and self._known.get(key), gate in self._enforcing
        if not ruling or (ruling is _LOGGED and enforced):
            self._open.append((len(self._rulings), key, enforced))
            self.observations.append(observe())
            if key:
                self._known.put(key, _LOGGED)
        self._rulings.append(ruling if ruling and enforced else PASSED)

    def close(self, rulings: Sequence[Ruling]) -> list[Ruling]:
        """Take a ruling for each observation, and give one for each step."""
        for (at, key, enforced), ruling in zip(self._open, rulings, strict=True):
            if enforced:
                self._rulings[at] = ruling
            if enforced and key:
                self._known.put(key, PASSED if ruling.action == "passed" else ruling)
        return self._rulings
