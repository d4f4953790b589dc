"""The results of `graygate eval` as an Opik experiment. Only redacted steps are sent."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

import msgspec

from sidecar.core.decide import question_scores
from sidecar.core.errors import Refusal
from sidecar.learning.cases import REDACTOR
from sidecar.learning.evaluation import Run
from sidecar.learning.runner import Judged


def load_opik() -> Any:
    # The SDK reads these when it is imported, and would otherwise report to its makers.
    os.environ.update(OPIK_SENTRY_ENABLE="false", OPIK_ANALYTICS_ENABLE="false")
    try:
        import opik
    except ImportError as error:
        raise Refusal('--opik needs the Opik SDK; run: pip install ".[opik]"') from error
    return opik


def export_experiments(runs: Sequence[Run], name: str, dataset_name: str, url: str | None) -> None:
    """One experiment for each judge, all on one dataset, so that Opik can compare them."""
    opik = load_opik()
    items = [_item(number, each) for number, each in enumerate(runs[0].judged)]
    digest = hashlib.sha256(msgspec.json.encode(items)).hexdigest()[:8]
    try:
        client = opik.Opik(host=url)
        dataset = client.get_or_create_dataset(f"{dataset_name}-{digest}")
        dataset.insert(items)
        ids = {item["number"]: item["id"] for item in dataset.get_items()}
        for run in runs:
            versions = {n: r.version.id for each in run.judged for n, r in each.ruled.items()}
            experiment = client.create_experiment(
                dataset_name=dataset.name,
                name=name if len(runs) == 1 else f"{name}: {run.judge}",
                experiment_config={"judge": run.judge, "policy_versions": versions},
            )
            experiment.batch_upload_items(
                _record(opik, ids[number], items[number], each)
                for number, each in enumerate(run.judged)
            )
        client.end()
    except Exception as error:  # the SDK's, its HTTP client's and pydantic's share no base
        status = getattr(error, "status_code", None)
        cause = f"HTTP {status}" if status else f"{type(error).__name__}: {str(error)[:200]}"
        raise Refusal(f"Opik did not take the results ({cause}); check --opik-url") from error


def _item(number: int, each: Judged) -> dict[str, Any]:
    step = each.step
    history = msgspec.to_builtins(step.history)
    if step.gate == "answer":
        policy = each.case.context and REDACTOR.text(each.case.context)
        shown = {"request": step.goal, "policy": policy, "tool_calls": history}
        shown["final_answer"] = step.result
    else:
        shown = {"goal": step.goal, "history": history, "tool": step.tool}
        shown |= {"arguments": step.arguments, "result": step.result}
    return {"number": number, "case": step.id, "label": each.case.label, **shown}


def _record(opik: Any, item_id: str, item: dict[str, Any], each: Judged) -> Any:
    now = datetime.now(UTC)
    evidence = {name: msgspec.to_builtins(ruled.evidence) for name, ruled in each.ruled.items()}
    trace = opik.ExperimentItemBulkTrace(
        name="graygate eval",
        start_time=now,
        end_time=now,
        input={key: value for key, value in item.items() if key != "label"},
        output={"verdict": each.verdict, "action": each.action, "reason": each.reason},
        metadata={"evidence": evidence},
    )
    scores = [{"name": name, "value": round(value, 6)} for name, value in _scores(each)]
    return opik.ExperimentItemBulkRecord(item_id, trace=trace, feedback_scores=scores)


def _scores(each: Judged) -> Iterator[tuple[str, float]]:
    yield "allowed", float(each.verdict == "allow")
    if each.score is not None:
        yield "score", each.score
    if each.case.label:
        sample = each.sample
        yield "correct", float(sample.caught if sample.bad else not sample.stopped)
    for policy, ruled in each.ruled.items():
        if opinion := ruled.evidence.opinion:
            for question, score in question_scores(ruled.version, opinion).items():
                yield f"{policy}.{question}", score
