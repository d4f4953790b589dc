"""The policy versions that run in one scope, and the sessions in which each enforces."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from sidecar.core.conditions import Facts
from sidecar.core.modes import bucket_of, enforcing_version
from sidecar.core.observation import GateName
from sidecar.core.screening import Screener
from sidecar.core.version import Version
from sidecar.gate.consulting import Matter


class Seat(NamedTuple):
    version: Version
    screener: Screener
    shares: dict[str, int]  # of all the versions of its policy

    @property
    def percent(self) -> int:
        return self.shares[self.version.id]

    def enforces(self, key: bytes, session: str) -> bool:
        if not self.percent:
            return False
        bucket = bucket_of(key, self.version.policy.name, session)
        return enforcing_version(self.shares, bucket) == self.version.id


class Lineup:
    def __init__(self, seats: Sequence[Seat] = ()) -> None:
        self.seats = seats
        self._at: dict[GateName, list[Seat]] = {"request": [], "response": [], "answer": []}
        for seat in seats:
            self._at[seat.version.policy.gate].append(seat)
        self.enforcing = {
            gate: [seat for seat in seated if seat.percent] for gate, seated in self._at.items()
        }
        self.reads_server = any("server" in seat.screener.reads for seat in self._at["request"])

    def screen(self, facts: Facts) -> list[tuple[Seat, Matter]]:
        """The versions that apply to a step, with what their conditions say of it."""
        return [
            (seat, Matter(seat.version, screening))
            for seat in self._at[facts.step.gate]
            if (screening := seat.screener.screen(facts))
        ]


def in_shadow(versions: Iterable[Version], redact: Callable[[str], str]) -> Lineup:
    """A lineup of exactly these versions, for judging steps away from live traffic."""
    return Lineup([Seat(each, Screener(each.policy, redact), {each.id: 0}) for each in versions])
