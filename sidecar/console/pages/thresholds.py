"""A version's newest scores, and what other thresholds would have made of those steps."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec import Struct, structs
from sqlalchemy import Row

from sidecar.console.pages.visit import Missing, Page, Visit
from sidecar.core.decide import decide, question_scores
from sidecar.core.errors import Refusal
from sidecar.core.policy import Share
from sidecar.core.step import Step
from sidecar.core.version import Version
from sidecar.store.deployments import read_versions
from sidecar.store.rows import evidence_from
from sidecar.store.scenes import read_scenes, step_of
from sidecar.store.search import STOPPING, Wanted, search, time_of

NEWEST = 5000
BINS = 50
_EXAMPLES = 5


class _Trial(Struct):
    version: str
    block_below: Share | None = None
    allow_above: Share | None = None


class Bin(NamedTuple):
    verdicts: int
    height: float  # on a log scale, or the scores near 1 would flatten all others
    allowed: int  # by labels
    blocked: int


class Change(NamedTuple):
    id: str
    score: float | None
    label: str | None
    before: str
    after: str

    @property
    def mends(self) -> bool | None:
        """Whether its label sides with the change. None if it has no say."""
        stops = self.after in STOPPING
        if not self.label or stops == (self.before in STOPPING):
            return None
        return stops == (self.label == "block")


def thresholds(visit: Visit) -> Page:
    """A part of the policy's page, which its sliders ask for again as they move."""
    trial = visit.read(_Trial)
    version = read_versions(visit.connection, [trial.version]).get(trial.version)
    if version is None:
        raise Missing(f"The log has no version {trial.version}.")
    limits = {name: value for name, value in structs.asdict(trial).items() if type(value) is float}
    try:
        tried = structs.replace(version, policy=structs.replace(version.policy, **limits))
    except ValueError as error:
        raise Refusal(str(error)) from error

    wanted = Wanted(scope=visit.scope or "", version=version.id)
    found = search(
        visit.connection, wanted, NEWEST, ("score", "coverage", "would_action", "evidence")
    )
    rows = [row for row in found.rows if row.would_action]
    changes = changes_of(rows, version, tried)
    labelled_first = sorted(changes, key=lambda each: each.label is None)
    examples = {step_of(each.id): each for each in labelled_first[:_EXAMPLES]}
    scenes = read_scenes(visit.connection, examples, most_chars=0)
    before = Counter(row.would_action for row in rows)
    after = before + Counter(each.after for each in changes)
    after.subtract(each.before for each in changes)
    return Page(
        "thresholds",
        {
            "version": version,
            "tried": tried.policy,
            "judged": len(rows),
            "since": found.more_before and time_of(found.more_before),
            "bins": bins_of(rows),
            "before": before,
            "after": after,
            "changed": len(changes),
            "mended": Counter(each.mends for each in changes),
            "examples": [(each, scenes[id]) for id, each in examples.items() if id in scenes],
        },
    )


def bins_of(rows: Sequence[Row[Any]]) -> list[Bin]:
    labels: list[Counter[str | None]] = [Counter() for _ in range(BINS)]
    for row in rows:
        if row.score is not None:
            labels[min(int(row.score * BINS), BINS - 1)][row.label] += 1
    top = math.log1p(max(each.total() for each in labels)) or 1
    return [
        Bin(each.total(), math.log1p(each.total()) / top, each["allow"], each["block"])
        for each in labels
    ]


def changes_of(rows: Sequence[Row[Any]], version: Version, tried: Version) -> list[Change]:
    """By the function that decided them, from the answers that the judge gave then."""
    old, new = version.policy, tried.policy
    moves = [sorted((old.block_below, new.block_below)), sorted((old.allow_above, new.allow_above))]
    changes = []
    for row in rows if new != old else ():
        evidence = evidence_from(row.evidence)
        if not (opinion := evidence.opinion):
            continue
        scores = question_scores(version, opinion).values()
        if any(low <= score < high for score in scores for low, high in moves):
            coverage = row.coverage / opinion.coverage if opinion.coverage else 1.0
            action = decide(tried, Step(gate=old.gate, tool="", coverage=coverage), evidence).action
            if action != row.would_action:
                changes.append(Change(row.id, row.score, row.label, row.would_action, action))
    return changes
