"""Cases through the gate's own intake, judges and `decide`, with no log and no modes."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple, TypeVar

from msgspec import structs

from sidecar.core.decide import Action, Outcome, Verdict, decide, strictest_action
from sidecar.core.evidence import Evidence
from sidecar.core.step import Step
from sidecar.core.version import Version
from sidecar.gate.consulting import Matter, consult
from sidecar.gate.judges import Judges
from sidecar.gate.lineup import in_shadow
from sidecar.learning.cases import REDACTOR, UNUSABLE_KINDS, Case, take_in
from sidecar.learning.metrics import Sample

T = TypeVar("T")
R = TypeVar("R")

_REMOTE_AT_ONCE = 8
_WORST_FIRST: tuple[Outcome, ...] = ("block", "error", "review", "allow")


class Ruled(NamedTuple):
    """One policy version's verdict on a step."""

    version: Version
    evidence: Evidence
    verdict: Verdict

    @property
    def judge_ms(self) -> float:
        return sum(opinion.ms for opinion in self.evidence.opinions)


class Judged(NamedTuple):
    case: Case
    step: Step
    ruled: dict[str, Ruled]  # by policy; only those that match
    intake_ms: float

    def only(self, policy: str) -> "Judged":
        return self._replace(ruled={policy: self.ruled[policy]} if policy in self.ruled else {})

    @property
    def verdict(self) -> Outcome:
        outcomes = (each.verdict.verdict for each in self.ruled.values())
        return min(outcomes, key=_WORST_FIRST.index, default="allow")

    @property
    def action(self) -> Action:
        return strictest_action(each.verdict.action for each in self.ruled.values())

    @property
    def score(self) -> float | None:
        """The lowest score. Short of a block, one policy without a score leaves the step none."""
        scores = [each.verdict.score for each in self.ruled.values()]
        if None in scores and self.verdict != "block":
            return None
        return min((score for score in scores if score is not None), default=1.0)

    @property
    def reason(self) -> str:
        reasons = {name: each.verdict.reason for name, each in self.ruled.items()}
        return "; ".join(f"{name}: {reason}" for name, reason in reasons.items() if reason)

    @property
    def sample(self) -> Sample:
        """For a case that has a label."""
        ms = self.intake_ms + max((each.judge_ms for each in self.ruled.values()), default=0)
        unusable = self.case.kind in UNUSABLE_KINDS
        return Sample(self.case.label == "block", self.score, self.action, unusable, ms)


async def judge_cases(
    judges: Judges,
    versions: Sequence[Version],
    cases: Sequence[Case],
    *,
    on_each: Callable[[], None] = lambda: None,
) -> list[Judged]:
    """What enforcing these versions would do with each case. Their judges must be started."""
    lineup = in_shadow(versions, REDACTOR.text)

    async def judge(case: Case) -> Judged:
        step, seated, ms = take_in(case, lineup)
        matters = [matter for _, matter in seated]
        gathered = await consult(judges, step, [_in_context(each, case) for each in matters])
        ruled = {
            version.policy.name: Ruled(version, evidence, decide(version, step, evidence))
            for (version, _), evidence in zip(matters, gathered, strict=True)
        }
        on_each()
        return Judged(case, step, ruled, ms)

    # A local judge gets one case at a time, so that the time of each is its own.
    remote = any(each.remote for each in judges.started.values())
    return await in_parallel(judge, cases, _REMOTE_AT_ONCE if remote else 1)


def _in_context(matter: Matter, case: Case) -> Matter:
    policy = matter.version.policy
    if not (case.context and policy.questions):
        return matter
    context = "\n\n".join(filter(None, (policy.context, REDACTOR.text(case.context))))
    policy = structs.replace(policy, context=context)
    return matter._replace(version=structs.replace(matter.version, policy=policy))


async def in_parallel(
    work: Callable[[T], Awaitable[R]], items: Sequence[T], at_once: int
) -> list[R]:
    """The results in the items' order."""
    waiting = enumerate(items)
    results: dict[int, R] = {}

    async def worker() -> None:
        for place, item in waiting:
            results[place] = await work(item)

    workers = [asyncio.create_task(worker()) for _ in range(at_once)]
    try:
        await asyncio.gather(*workers)
    finally:
        for each in workers:
            each.cancel()
    return [results[place] for place in range(len(items))]
