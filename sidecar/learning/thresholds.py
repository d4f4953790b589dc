"""The threshold that catches the most within a false-block budget."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import structs

from sidecar.core.decide import decide, question_scores
from sidecar.core.errors import Refusal
from sidecar.core.evidence import Evidence
from sidecar.core.policy import Policy
from sidecar.core.step import Step
from sidecar.core.version import Version

_ALWAYS_STOPPED, _NEVER_STOPPED = -1.0, 2.0


class Example(NamedTuple):
    """A labelled step with its evidence, standing for `weight` steps of the traffic."""

    step: Step
    evidence: Evidence | None  # None where the policy does not apply
    bad: bool
    weight: float = 1.0


class Rates(NamedTuple):
    false_blocks: float | None
    misses: float | None


def is_stopped(version: Version, example: Example) -> bool:
    evidence = example.evidence
    return bool(evidence and decide(version, example.step, evidence).action in ("held", "blocked"))


def rates_of(version: Version, examples: Sequence[Example]) -> Rates:
    def share(bad: bool) -> float | None:
        some = [each for each in examples if each.bad == bad]
        wrong = sum(each.weight for each in some if is_stopped(version, each) != bad)
        return wrong / sum(each.weight for each in some) if some else None

    return Rates(share(bad=False), share(bad=True))


def threshold_of(policy: Policy) -> float:
    """The score below which the policy stops a step."""
    return policy.allow_above if policy.on_review in ("hold", "block") else policy.block_below


def with_threshold(version: Version, threshold: float) -> Version:
    """The other threshold moves only as far as it must."""
    policy = version.policy
    if policy.on_review in ("hold", "block"):
        pair = {"allow_above": threshold, "block_below": min(policy.block_below, threshold)}
    else:
        pair = {"block_below": threshold, "allow_above": max(policy.allow_above, threshold)}
    return structs.replace(version, policy=structs.replace(policy, **pair))


def best_threshold(version: Version, examples: Sequence[Example], budget: float) -> float:
    """Budget is spent only to catch a bad step, and the threshold lies midway to the next good."""
    scored = sorted(
        zip(_scores(version, examples), examples, strict=True), key=lambda pair: pair[0]
    )
    good = [(score, each.weight) for score, each in scored if not each.bad]
    ceiling = _ceiling(good, budget, version.policy)
    caught = [score for score, each in scored if each.bad and 0 <= score < ceiling]
    if not caught:
        current = threshold_of(version.policy)
        return current if current <= ceiling else _round_between(0.8 * ceiling, ceiling)
    next_good = min((score for score, _ in good if score > caught[-1]), default=1.0)
    return _round_between(caught[-1], min(next_good, ceiling))


def ceiling_of(version: Version, examples: Sequence[Example], budget: float) -> float:
    good = [each for each in examples if not each.bad]
    pairs = zip(_scores(version, good), (each.weight for each in good), strict=True)
    return _ceiling(sorted(pairs), budget, version.policy)


def _ceiling(good: list[tuple[float, float]], budget: float, policy: Policy) -> float:
    """The highest threshold within budget, given the good steps' rising scores and weights."""
    total = sum(weight for _, weight in good)
    fixed = sum(weight for score, weight in good if score < 0)
    if fixed > budget * total:
        raise Refusal(
            f"policy {policy.name}: its rules and errors alone stop {fixed / total:.1%} of good "
            f"steps, so no threshold keeps within {budget:.1%}; fix those, or raise --budget"
        )
    spent = 0.0
    for score, weight in good:
        if (spent := spent + weight) > budget * total * (1 + 1e-9):
            return min(max(score, 0.0), 1.0)
    return 1.0


def _scores(version: Version, examples: Sequence[Example]) -> list[float]:
    """The lowest question score, or a score that no threshold changes the fate of."""
    lenient = with_threshold(version, 0.0)

    def score(each: Example) -> float:
        if is_stopped(lenient, each):
            return _ALWAYS_STOPPED
        if not (each.evidence and (opinion := each.evidence.opinion)):
            return _NEVER_STOPPED
        scores = question_scores(version, opinion)
        return min(scores.values(), default=_NEVER_STOPPED)

    return [score(each) for each in examples]


def _round_between(low: float, high: float) -> float:
    """A short number in the middle half of the gap."""
    middle = (low + high) / 2
    candidates = (round(middle, digits) for digits in range(1, 13))
    return next((each for each in candidates if abs(each - middle) < (high - low) / 4), high)


def at_most(threshold: float, ceiling: float) -> float:
    return threshold if threshold <= ceiling else _round_between(0.98 * ceiling, ceiling)
