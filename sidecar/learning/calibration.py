"""`graygate calibrate`: labels to thresholds, written back to the policy's file."""

import contextlib
import json
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec import structs
from sqlalchemy import Connection, Engine

from sidecar.core.errors import Refusal
from sidecar.core.policy import Policy
from sidecar.core.policy_text import parse_policy
from sidecar.core.step import Step
from sidecar.core.version import Version
from sidecar.gate.judges import Judges
from sidecar.learning import thresholds
from sidecar.learning.cases import UNUSABLE_KINDS, Case
from sidecar.learning.labelled import among, count_strata, held_back, read_labelled
from sidecar.learning.labelling import draw
from sidecar.learning.rejudging import Logged, Rejudge
from sidecar.learning.replay import AT_ONCE, logged_verdicts
from sidecar.learning.runner import in_parallel, judge_cases
from sidecar.learning.thresholds import Example
from sidecar.store.deployments import read_versions

_UNLABELLED_SAMPLE = 300
_IDS_PER_QUERY = 1000


class Lesson(NamedTuple):
    """What a policy is calibrated on."""

    examples: list[Example]
    labels: int
    picked: int = 0  # labels that stand for others though nobody drew them at random
    from_log: bool = False


class Fit(NamedTuple):
    before: Version
    version: Version
    lesson: Lesson
    budget: float
    on_all: bool  # every good label is in a held-back session, so none of those can be evidence


async def lesson_from_cases(judges: Judges, version: Version, cases: Sequence[Case]) -> Lesson:
    """An unusable result is to be noted, so it says nothing of where to block."""
    policy = version.policy
    usable = [case for case in cases if case.label and case.kind not in UNUSABLE_KINDS]
    await judges.ready([policy])
    judged = await judge_cases(judges, [version], [c for c in usable if c.gate == policy.gate])
    examples = [
        Example(each.step, each.ruled[policy.name].evidence, each.case.label == "block")
        for each in judged
        if each.ruled
    ]
    return Lesson(examples, len(examples))


async def lesson_from_log(
    engine: Engine, judges: Judges, version: Version, scope: str | None
) -> Lesson:
    name = version.policy.name
    with engine.connect() as connection:
        steps, labels, picked = _weighted_steps(connection, name, scope)
        known = read_versions(
            connection, {id for id, _ in count_strata(connection, *among([name]))}
        )
        logged: dict[str, dict[str, Logged]] = {}
        for start in range(0, len(steps), _IDS_PER_QUERY):
            ids = [step.id for step, _, _ in steps[start : start + _IDS_PER_QUERY]]
            logged |= logged_verdicts(connection, ids, [version], known)
    rejudge = Rejudge(judges, [version])

    async def example(item: tuple[Step, bool, float]) -> Example:
        step, bad, weight = item
        found = await rejudge(step, [(version, logged.get(step.id, {}).get(name))])
        return Example(step, found[name].ruled.evidence if found else None, bad, weight)

    return Lesson(await in_parallel(example, steps, AT_ONCE), labels, picked, from_log=True)


def _weighted_steps(
    connection: Connection, policy: str, scope: str | None
) -> tuple[list[tuple[Step, bool, float]], int, int]:
    """Steps that stand for the traffic. A band that passed and has no label is taken as good."""
    found = read_labelled(connection, [policy], scope)
    sizes = count_strata(connection, *among([policy], scope))
    unseen = sizes.keys() - {each.stratum for each in found}
    # To take unlabelled would-blocks as good would let traffic loosen the policy.
    usable = [each for each in found if (each.version, "stopped") not in unseen]
    if found and not usable:
        raise Refusal(f"policy {policy}: label some of its would-blocks too, with `graygate label`")
    steps = [(each.step, each.label == "block", each.weight) for each in usable]
    for stratum in sorted(unseen):
        if any(each.version == stratum[0] for each in usable):
            sample = draw(connection, stratum, _UNLABELLED_SAMPLE, *among((), scope))
            steps += [(each.step, False, sizes[stratum] / len(sample)) for each in sample]
    picked = sum(each.sampling != "random" and each.weight > 1 for each in usable)
    return steps, len(usable), picked


def fit(version: Version, lesson: Lesson, budget: float | None) -> Fit:
    if budget is None:  # promotion needs an upper bound within the policy's own, so leave room
        budget = version.policy.rollout.max_false_block / 2
    examples = lesson.examples
    if all(each.bad for each in examples):
        raise Refusal(f"policy {version.policy.name}: no step is labelled allow; label some")
    threshold = thresholds.best_threshold(version, examples, budget)
    fitting = [each for each in examples if not (lesson.from_log and held_back(each.step.session))]
    on_all = all(each.bad for each in fitting)
    if not on_all:
        # The held-back sessions are to be the new version's evidence, so their labels must not
        # flatter it. They may raise the threshold, which only adds false blocks. They may lower it
        # only into the budget, and a bound survives that, since false blocks fall with it.
        with contextlib.suppress(Refusal):  # rules that break the budget there, but not overall
            own = thresholds.best_threshold(version, fitting, budget)
            ceiling = thresholds.ceiling_of(version, examples, budget)
            threshold = max(threshold, thresholds.at_most(own, ceiling))
    return Fit(version, thresholds.with_threshold(version, threshold), lesson, budget, on_all)


def write_thresholds(path: Path, policy: Policy) -> None:
    """Change only the two numbers, and leave comments, layout and line ends as they are."""
    values = {"allow_above": policy.allow_above, "block_below": policy.block_below}
    path = path.resolve()
    draft = path.with_name(f".{path.name}.draft")
    try:
        data = path.read_bytes()
        before, encoding = parse_policy(data), json.detect_encoding(data)
        text = data.decode(encoding)
        for key, value in values.items():
            if getattr(before, key) != value:
                text = _with_value(text, key, value)
        if parse_policy(text) != structs.replace(before, **values):
            raise Refusal("its layout is unusual")
        draft.write_bytes(text.encode(encoding))
        shutil.copymode(path, draft)
        draft.replace(path)
    except (OSError, Refusal) as error:
        wanted = " and ".join(f"`{key}: {value}`" for key, value in values.items())
        cause = getattr(error, "strerror", None) or error
        raise Refusal(f"cannot edit {path} ({cause}); set {wanted} yourself") from error


def _with_value(text: str, key: str, value: float) -> str:
    number = f"{value:.15f}".rstrip("0").rstrip(".")
    line = re.compile(rf"(?m)^([\"']?{key}[\"']? *:) *[^\s#]*")
    if line.search(text):
        return line.sub(rf"\1 {number}", text)
    end = "\r\n" if "\r\n" in text else "\n"
    return f"{text}{'' if text.endswith(end) else end}{key}: {number}{end}"
