"""The policy versions that run in one scope, and the sessions in which each enforces."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from sidecar.core.conditions import Facts
from sidecar.core.modes import Order, bucket_of, enforcing_version, shares, standing_of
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


def line_up(
    newest: Iterable[Version],
    earlier: Mapping[str, Version],
    orders: Sequence[Order],
    scope: str,
    redact: Callable[[str], str],
) -> Lineup:
    """An enforced version missing from `earlier` cannot run, so the newest takes its share."""
    seats = []
    for version in newest:
        running = {**earlier, version.id: version}
        percents: dict[str, int] = {}
        for id, percent in _shares(version, orders, scope).items():
            heir = id if id in running else version.id
            percents[heir] = max(percent, percents.get(heir, 0))
        seats += [
            Seat(running[id], Screener(running[id].policy, redact), percents) for id in percents
        ]
    return Lineup(seats)


def earlier_enforced(
    newest: Iterable[Version], orders: Sequence[Order], scope: str
) -> Iterator[tuple[Version, str]]:
    """The ids of older versions that still enforce, each with its successor."""
    for version in newest:
        yield from ((version, id) for id in _shares(version, orders, scope) if id != version.id)


def _shares(version: Version, orders: Sequence[Order], scope: str) -> dict[str, int]:
    policy = version.policy
    return shares(standing_of(policy.name, scope, orders), version.id, policy.mode)
