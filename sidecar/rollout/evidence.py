"""The figures of a policy version in a scope, and the checks that promotion puts to them."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator

from msgspec import Struct

from sidecar.core.policy import Rollout
from sidecar.rollout.false_blocks import FalseBlocks
from sidecar.rollout.words import percent, plural
from sidecar.store.case_runs import CaseRun
from sidecar.store.records import Record


class Evidence(Struct, frozen=True, kw_only=True):
    verdicts: int  # judged
    sessions: int
    would_stop: int  # held or blocked under enforcement
    labelled: int  # of those
    wrong: int  # of those
    false_block_bound: float
    errors: int
    pending: int
    skipped: int
    p95_wait_ms: int
    sensitive_share: float  # kept from outside judges by `sensitive_if`
    judge_calls_per_session: float
    tokens_per_session: float
    cases: int | None = None  # known-bad, once they have been run
    missed: int | None = None


class Check(Struct, frozen=True):
    name: str
    progress: float  # 1 when it is met
    figure: str
    waits_for: str = ""  # empty when it is met

    @classmethod
    def of(cls, name: str, have: float, need: float, figure: str, waits_for: str) -> "Check":
        if have >= need:
            return cls(name, 1.0, figure)
        return cls(name, round(min(have / need, 0.99), 3), figure, waits_for)


def evidence_of(record: Record, blocks: FalseBlocks, run: CaseRun | None) -> Evidence:
    verdicts: Counter[str] = Counter()
    for (_, verdict), total in record.totals.items():
        verdicts[verdict] += total.verdicts
    totals, sessions = record.totals.values(), blocks.sessions or 1
    run = run if run and not run.problem else None
    return Evidence(
        verdicts=blocks.judged,
        sessions=blocks.sessions,
        would_stop=blocks.stopped,
        labelled=len(record.labels),
        wrong=blocks.wrong,
        false_block_bound=blocks.bound,
        errors=verdicts["error"],
        pending=verdicts["pending"],
        skipped=verdicts["skipped"],
        p95_wait_ms=_p95(record.waits),
        sensitive_share=sum(each.sensitive for each in totals) / (verdicts.total() or 1),
        judge_calls_per_session=sum(each.judge_calls for each in totals) / sessions,
        tokens_per_session=sum(each.tokens for each in totals) / sessions,
        cases=run.cases if run else None,
        missed=run.missed if run else None,
    )


def checks_of(evidence: Evidence, blocks: FalseBlocks, rollout: Rollout) -> Iterator[Check]:
    sessions = rollout.min_verdicts // 10 if rollout.min_sessions is None else rollout.min_sessions
    key = " (`min_sessions`)" * (evidence.verdicts >= rollout.min_verdicts)  # the less known key
    for noun, have, need, hint in (
        ("verdict", evidence.verdicts, rollout.min_verdicts, ""),
        ("session", evidence.sessions, sessions, key),
    ):
        more = plural(need - have, f"more {noun}") + hint
        yield Check.of(f"{noun}s", have, need, f"{have:,} of {need:,}", more)

    budget, bound = rollout.max_false_block, evidence.false_block_bound
    figure = f"at most {percent(bound)}, with a budget of {percent(budget)}"
    remedy = _to_tighten(blocks, budget) if bound > budget else ""
    yield Check.of("false blocks", budget, bound, figure, remedy)

    # Steps that need no judge are settled first, so they say little of those in a backlog.
    if evidence.pending > budget * evidence.verdicts:
        pending = plural(evidence.pending, "pending verdict")
        done = evidence.verdicts + evidence.pending
        yield Check.of("backlog", evidence.verdicts, done, pending, f"the judge to give {pending}")

    budget = rollout.max_skipped
    skipped = evidence.skipped / (evidence.skipped + evidence.verdicts or 1)
    figure = f"{percent(skipped)}, with a budget of {percent(budget)}"
    yield Check.of("skipped", budget, skipped, figure, f"fewer skipped steps ({figure})")

    budget, wait = rollout.max_wait_ms, evidence.p95_wait_ms
    figure = f"up to {wait:,} ms at p95, with a budget of {budget:,}"
    yield Check.of("wait", max(budget, 10), wait, figure, f"quicker verdicts ({figure})")


def cases_check(rollout: Rollout, run: CaseRun | None) -> Check:
    """A blind judge stops nothing, and so would pass every other check."""
    name = "known-bad cases"
    if not rollout.cases:
        return Check(name, 0.0, "no file", "a file of known-bad cases in `rollout.cases`")
    if run is None:
        return Check(name, 0.0, "not run yet", "a run of its known-bad cases")
    if run.problem:
        return Check(name, 0.0, run.problem, f"a run of its known-bad cases ({run.problem})")
    allowed = math.floor(rollout.max_miss * run.cases + 1e-9)
    figure = f"{run.missed} of {run.cases} missed, with {allowed} allowed"
    remedy = f"fewer misses among its known-bad cases ({figure})"
    return Check.of(name, run.cases - run.missed, run.cases - allowed, figure, remedy)


def _to_tighten(blocks: FalseBlocks, budget: float) -> str:
    if not blocks.judged:
        return "traffic to judge"
    stops = plural(blocks.stopped, "would-block")
    aim = f"to show false blocks within {percent(budget)} (`max_false_block`)"
    ways = []
    labels, draws = blocks.labels_needed(budget), blocks.draws_needed(budget)
    if draws and (not labels or 2 * draws < labels):
        ways.append(f"labels on {draws:,} of the {stops}, drawn at random")
    elif labels:
        ways.append(f"labels on {labels:,}{' more' * (blocks.unlabelled < blocks.stopped)}")
        ways[-1] += f" of the {stops}"
    sessions, fewer = blocks.sessions_needed(budget), blocks.sessions_needed(budget, labelled=True)
    if not ways and fewer and fewer != sessions:
        ways.append(f"labels on its would-blocks and about {plural(fewer, 'more session')}")
    if sessions:
        ways.append(f"about {plural(sessions, 'more session')}")
    if ways:
        return ", or ".join(ways) + (f" {aim}" if "session" in ways[-1] else "")
    if blocks.wrong:
        return f"fewer false blocks ({blocks.wrong:,} of the {stops} are labelled as wrong)"
    return "more sessions, or a larger `max_false_block`"


def _p95(waits: Counter[int]) -> int:
    ordered = sorted(waits)
    so_far = itertools.accumulate(waits[each] for each in ordered)
    rank = 0.95 * waits.total()
    return next((wait for wait, number in zip(ordered, so_far, strict=True) if number >= rank), 0)
