"""One step on its way to its verdicts, and the ruling that they add up to."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct, structs

from sidecar.core.decide import STRICTNESS, Verdict, decide
from sidecar.core.evidence import Evidence
from sidecar.core.ruling import PASSED, Ruling
from sidecar.core.step import Step
from sidecar.gate import metrics
from sidecar.gate.consulting import Matter, comes_free
from sidecar.gate.holds import Ending
from sidecar.store.rows import StepRow, VerdictRow

_HOLD_ENDINGS = {
    "denied": ("An operator reviewed it and said no.", "stop"),
    "expired": ("No operator approved it in time; an identical retry passes if one does.", "retry"),
    "lapsed": ("No operator approved it in time.", "continue"),
    "unavailable": ("It needs an operator's approval, which cannot be asked for now.", "retry"),
}


class Finding(Struct):
    """One policy version's part in a step. It has no verdict while the judge is still to answer."""

    matter: Matter
    row: VerdictRow
    enforced: bool
    verdict: Verdict | None = None

    @property
    def strictness(self) -> int:
        """Of what this does to the traffic."""
        return STRICTNESS[self.verdict.action] if self.verdict and self.enforced else 0

    def conclude(self, step: Step, evidence: Evidence, ms: float) -> None:
        self.verdict = decide(self.matter.version, step, evidence)
        self.row.conclude(self.verdict, evidence, ms, acted=self.enforced)
        metrics.count_verdict(self.row)


class Docket(NamedTuple):
    step: StepRow
    findings: list[Finding]


def to_wait_for(findings: Sequence[Finding]) -> list[Finding]:
    """The open findings that enforcement needs, and those that their answers settle as well."""
    if any(each.strictness == STRICTNESS["blocked"] for each in findings):
        return []
    open = [each for each in findings if each.verdict is None]
    needed = [each.matter for each in open if each.enforced and each.matter.screening.wait]
    return [each for each in open if each.matter in needed or comes_free(each.matter, needed)]


def strictest(findings: Sequence[Finding]) -> Finding | None:
    return max(findings, key=lambda each: each.strictness, default=None)


def ruling_of(findings: Sequence[Finding], hold: Ending | None = None) -> Ruling:
    """What to do with the traffic. A hold that was not approved blocks it."""
    if hold == "approved":
        findings = [each for each in findings if each.strictness != STRICTNESS["held"]]
    lead = strictest(findings)
    if not (lead and lead.verdict and lead.strictness):
        return PASSED
    policy = lead.matter.version.policy
    ruling = Ruling(
        action="blocked",
        gate=policy.gate,
        policy=policy.name,
        verdict_id=lead.row.id,
        reason=lead.verdict.say,
        advice=lead.verdict.advice,
    )
    if lead.verdict.action == "annotated":
        notes = (each.verdict.say for each in findings if each.verdict and each.strictness)
        return structs.replace(ruling, action="annotated", reason=" ".join(dict.fromkeys(notes)))
    if hold and policy.gate != "answer":
        ending, advice = _HOLD_ENDINGS[hold]
        return structs.replace(ruling, reason=f"{ruling.reason} {ending}", advice=advice)
    return ruling
