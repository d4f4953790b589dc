"""A logged step under another policy version, using as much of its logged evidence as holds."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec import structs

from sidecar.core.conditions import CONTENT, Facts
from sidecar.core.decide import decide, wants_second_opinion
from sidecar.core.evidence import Evidence, Opinion, Screening
from sidecar.core.policy import Policy
from sidecar.core.redaction import has_placeholder
from sidecar.core.screening import Screener
from sidecar.core.step import Step
from sidecar.core.version import Version
from sidecar.gate.consulting import Matter, consult
from sidecar.gate.judges import Judges
from sidecar.learning.runner import Ruled
from sidecar.store.rows import to_json


class Logged(NamedTuple):
    """A verdict as the log has it."""

    id: str
    version: Version
    evidence: Evidence
    verdict: str
    action: str | None  # what enforcement would do; None while pending or when skipped
    score: float | None
    label: str | None


class Rejudged(NamedTuple):
    ruled: Ruled
    asked: bool  # a judge was asked anew
    on_redacted: bool  # conditions that read the traffic's text had to read placeholders


class Rejudge:
    """Starts a judge only when a step needs one. With `fresh`, no logged answer is used."""

    def __init__(self, judges: Judges, versions: Sequence[Version], *, fresh: bool = False) -> None:
        self._judges = judges
        self._fresh = fresh
        self._screeners = {each.id: Screener(each.policy, str) for each in versions}
        self._alike: dict[tuple[str, str], bool] = {}
        self._ready: set[str] = set()

    async def __call__(
        self, step: Step, pairs: Sequence[tuple[Version, Logged | None]]
    ) -> dict[str, Rejudged]:
        """By policy, for each version that applies to the step."""
        facts = Facts(step)
        found: dict[str, Rejudged] = {}
        unanswered: list[tuple[Matter, bool]] = []
        for version, logged in pairs:
            screening, on_redacted = self._screen(facts, version, logged)
            if screening is None:
                continue
            matter = Matter(version, screening)
            opinions = _logged_opinions(matter, None if self._fresh else logged)
            if opinions is None:
                unanswered.append((matter, on_redacted))
            else:
                ruled = _ruled(version, step, Evidence(screening, opinions))
                found[version.policy.name] = Rejudged(ruled, False, on_redacted)
        if unanswered:
            gathered = await self._consult(step, [matter for matter, _ in unanswered])
            for ((version, _), on_redacted), evidence in zip(unanswered, gathered, strict=True):
                ruled = _ruled(version, step, evidence)
                found[version.policy.name] = Rejudged(ruled, True, on_redacted)
        return found

    def _screen(
        self, facts: Facts, version: Version, logged: Logged | None
    ) -> tuple[Screening | None, bool]:
        """Conditions that have not changed keep what they said of the raw step."""
        if logged and self._screens_alike(version, logged.version):
            return logged.evidence.screening, False
        screener, step = self._screeners[version.id], facts.step
        reads = CONTENT.intersection(screener.reads) | (
            {"result"} if version.policy.schema else set()
        )
        texts = {"args": step.arguments, "goal": step.goal}
        on_redacted = any(has_placeholder(to_json(texts.get(name, step.result))) for name in reads)
        return screener.screen(facts), on_redacted

    def _screens_alike(self, one: Version, other: Version) -> bool:
        if (key := (one.id, other.id)) not in self._alike:
            self._alike[key] = _screened_by(one.policy) == _screened_by(other.policy)
        return self._alike[key]

    async def _consult(self, step: Step, matters: list[Matter]) -> list[Evidence]:
        for version, _ in matters:
            if version.id not in self._ready:
                await self._judges.ready([version.policy])
                self._ready.add(version.id)
        return await consult(self._judges, step, matters)


def _ruled(version: Version, step: Step, evidence: Evidence) -> Ruled:
    return Ruled(version, evidence, decide(version, step, evidence))


def _screened_by(policy: Policy) -> Any:
    return (
        (policy.gate, policy.kinds, policy.schema, policy.conditions),
        [rule.then for rule in policy.rules],
        [(name, question.needs_goal) for name, question in policy.questions.items()],
    )


def _logged_opinions(matter: Matter, logged: Logged | None) -> tuple[Opinion, ...] | None:
    """What the same judges said to the same questions, or None if they must be asked."""
    version, screening = matter
    if not screening.ask:
        return ()
    if not (logged and logged.evidence.opinions):
        return None
    if logged.version.id == version.id:
        return logged.evidence.opinions
    before = Matter(logged.version, logged.evidence.screening)
    same = before.version.policy.context == version.policy.context and all(
        name in before.screening.ask
        and before.version.questions[name] == version.questions[name]
        and before.version.fine_options[name] == version.fine_options[name]
        for name in screening.ask
    )
    if not same or before.panel.first != matter.panel.first:
        return None
    first, *second = (
        structs.replace(each, answers={n: a for n, a in each.answers.items() if n in screening.ask})
        for each in logged.evidence.opinions
    )
    if not (matter.panel.second and wants_second_opinion(version, screening, first)):
        return (first,)
    return (first, *second) if second and before.panel.second == matter.panel.second else None
