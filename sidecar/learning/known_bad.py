"""How many of its known-bad cases a policy version misses."""

import asyncio
from pathlib import Path

from sidecar.core.errors import Refusal
from sidecar.core.policy import Policy
from sidecar.core.version import Version
from sidecar.gate.judges import Judges
from sidecar.learning.cases import read_cases
from sidecar.learning.runner import judge_cases


async def count_misses(judges: Judges, version: Version, file: Path) -> tuple[int, int]:
    """The bad cases for the policy's gate, and those missed. A case without a label is bad."""
    policy = version.policy
    cases = await asyncio.to_thread(read_cases, file)
    bad = [each for each in cases if each.label != "allow" and each.gate == policy.gate]
    if not bad:
        raise Refusal(f"{file} holds no bad case for the {policy.gate} gate")
    if not await judges.can_serve(version):
        raise Refusal("this version's judge is not one of the controller's, or cannot start")
    judged = await judge_cases(judges, [version], bad)
    # An error is stopped too, and must not pass for a judge that sees.
    if failed := next((each for each in judged if each.verdict == "error"), None):
        raise Refusal(f"case {failed.case.id} could not be judged: {failed.reason}")
    notes = _only_annotates(policy)
    caught = sum(each.sample.caught or (notes and each.action == "annotated") for each in judged)
    return len(bad), len(bad) - caught


def _only_annotates(policy: Policy) -> bool:
    blocks = bool(policy.questions) and policy.block_below > 0
    return not blocks and policy.on_review == "annotate"
