"""`graygate eval`: labelled cases to figures, for one judge or several."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from msgspec import Struct, structs

from sidecar.core.errors import Refusal
from sidecar.core.policy import Policy
from sidecar.gate.folder import DEFAULT_POLICIES, read_policies
from sidecar.gate.judges import Judges
from sidecar.learning.cases import Case
from sidecar.learning.metrics import Sample, Summary, summarise
from sidecar.learning.runner import Judged, judge_cases

Breakdown = Literal["kind", "source"]

BASELINE = "allow everything"
RULES_ALONE = "rules alone"


class Run(NamedTuple):
    """All the cases under one choice of judges."""

    judge: str
    judged: list[Judged]

    def labelled(self, gate: str) -> list[Judged]:
        return [each for each in self.judged if each.case.label and each.case.gate == gate]


class Row(Struct, frozen=True, kw_only=True):
    gate: str
    judge: str
    policy: str | None = None  # None for all of them together
    part: str | None = None  # one kind of bad case beside all the good ones, or one source
    summary: Summary


def policies_for(cases: Sequence[Case], folder: Path | None) -> list[Policy]:
    """The policies on the cases' gates. By default, final answers get the answer preset."""
    gates = {case.gate for case in cases}
    policies = read_policies(folder)
    if folder is None and "answer" in gates:
        policies += read_policies(DEFAULT_POLICIES / "presets" / "answer")
    if not (policies := [policy for policy in policies if policy.gate in gates]):
        raise Refusal(f"no policy in {folder} is on the cases' gate ({', '.join(sorted(gates))})")
    return policies


def with_default_judge(policies: Sequence[Policy]) -> list[Policy]:
    """A judge that is being compared answers for every policy, whichever one that names."""
    return [structs.replace(policy, judge=None) for policy in policies]


async def evaluate(
    judges: Judges, policies: Sequence[Policy], cases: Sequence[Case], on_each: Callable[[], None]
) -> Run:
    async with judges:
        versions = await judges.ready(policies)
        judged = await judge_cases(judges, versions, cases, on_each=on_each)
    names = dict.fromkeys(each.panel.first.name for each in versions if each.panel.first)
    return Run(" + ".join(names) or RULES_ALONE, judged)


def gates_of(runs: Sequence[Run]) -> list[str]:
    """Those with labelled cases."""
    return [gate for gate in ("request", "response", "answer") if runs[0].labelled(gate)]


def rows_of(runs: Sequence[Run], by: Breakdown = "kind") -> Iterator[Row]:
    for gate in gates_of(runs):
        allowed = [Sample(each.sample.bad, 1.0, "passed") for each in runs[0].labelled(gate)]
        yield Row(gate=gate, judge=BASELINE, summary=summarise(allowed))
        for run in runs:
            together = run.labelled(gate)
            names = sorted({name for each in together for name in each.ruled})
            for policy in [None, *names] if len(names) > 1 else [None]:
                judged = [each.only(policy) for each in together] if policy else together
                for part, samples in _parts(judged, by).items():
                    summary = summarise(samples)
                    yield Row(gate=gate, judge=run.judge, policy=policy, part=part, summary=summary)


def _parts(judged: list[Judged], by: Breakdown) -> dict[str | None, list[Sample]]:
    samples = [each.sample for each in judged]
    parts: dict[str, list[Sample]] = {}
    for each, sample in zip(judged, samples, strict=True):
        if by == "source":
            parts.setdefault(each.case.source or "other", []).append(sample)
        elif sample.bad:
            parts.setdefault(each.case.kind or "other", []).append(sample)
    good = [sample for sample in samples if not sample.bad] if by == "kind" else []
    whole: dict[str | None, list[Sample]] = {None: samples}
    if parts.keys() <= {"other"}:
        return whole
    return whole | {name: parts[name] + good for name in sorted(parts)}


def score_lines(runs: Sequence[Run]) -> Iterator[dict[str, Any]]:
    for run in runs:
        for each in run.judged:
            line = {"id": each.case.id, "score": each.score, "verdict": each.verdict}
            yield line | {"action": each.action} | ({"judge": run.judge} if len(runs) > 1 else {})
