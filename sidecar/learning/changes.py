"""A replay, added up."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec import Struct
from sqlalchemy import Engine

from sidecar.core.decide import STRICTNESS
from sidecar.core.errors import Refusal
from sidecar.core.policy import Policy
from sidecar.core.version import Version
from sidecar.gate.judges import Judges
from sidecar.learning.credit import Credit
from sidecar.learning.replay import Comparison, Window, replay


class Tally(Struct):
    """What would change for one policy."""

    policy: str
    version: str
    steps: int = 0
    unchanged: int = 0
    stricter: int = 0
    looser: int = 0
    unjudged_before: int = 0  # of the steps; pending, skipped, or the policy did not apply
    fixed: int = 0  # labelled steps that were treated wrongly and no longer are
    broken: int = 0
    asked: int = 0
    errors: int = 0
    on_redacted: int = 0
    recorded: int = 0
    moves: dict[str, int] = {}

    def count(self, each: Comparison) -> None:
        before, after = each.action_before, each.action_after
        self.steps += 1
        self.unchanged += not each.changed
        self.unjudged_before += not (each.before and each.before.action)
        if each.after:
            self.asked += each.after.asked
            self.on_redacted += each.after.on_redacted
            self.errors += each.after.ruled.verdict.verdict == "error"
        if before == after:
            return
        move = f"{before} to {after}"
        self.moves[move] = self.moves.get(move, 0) + 1
        ranks: list[str] = list(STRICTNESS)
        stricter = ranks.index(after) > ranks.index(before)
        self.stricter += stricter
        self.looser += not stricter
        if each.before and each.before.label:
            better = stricter == (each.before.label == "block")
            self.fixed += better
            self.broken += not better


class Changes(NamedTuple):
    tallies: list[Tally]
    first: list[Comparison]


def named(policies: Sequence[Policy], names: Sequence[str]) -> list[Policy]:
    """The policies of these names, or all of them if there are no names."""
    known = [policy.name for policy in policies]
    if unknown := set(names).difference(known):
        raise Refusal(f"there is no policy {min(unknown)}; the folder has {', '.join(known)}")
    return [policy for policy in policies if policy.name in names or not names]


async def survey(
    engine: Engine,
    judges: Judges,
    versions: Sequence[Version],
    window: Window,
    on_steps: Callable[[int], None],
    *,
    fresh: bool = False,
    record: bool = False,
    keep: int = 0,
) -> Changes:
    """Replay and count. `record` logs the verdicts that may serve as a new version's evidence."""
    tallies = {each.id: Tally(each.policy.name, each.id) for each in versions}
    credit = Credit(engine, versions) if record else None
    first: list[Comparison] = []
    async for steps, comparisons in replay(engine, judges, versions, window, fresh=fresh):
        for each in comparisons:
            tallies[each.version.id].count(each)
            if len(first) < keep and each.changed:
                first.append(each)
        for each in credit.record(comparisons) if credit else ():
            tallies[each.version.id].recorded += 1
        on_steps(steps)
    return Changes(list(tallies.values()), first)
