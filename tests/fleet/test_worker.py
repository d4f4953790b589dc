"""Shared workers, and the backlog of Pods that are gone."""

import time

from sidecar.core.evidence import Evidence, Screening
from sidecar.core.step import Step
from sidecar.fleet.worker import PublishedJudges, open_worker
from sidecar.gate.judges import Judges
from sidecar.store.backlog import id_floor
from sidecar.store.batch import Batch, write_batch
from sidecar.store.deployments import store_version
from sidecar.store.rows import StepRow, VerdictRow, to_json
from tests.support.fleet import ASKING
from tests.support.gates import until
from tests.support.judges import judge_server

OPEN = "SELECT 1 FROM verdicts WHERE verdict = 'pending'"


def leave_backlog(fleet, judge, scope, count, *, age=0, change=lambda step, verdict: None):
    version = Judges(judge, judge).bind(*fleet.publish(ASKING))
    fleet.run(store_version, version, 0.0)
    batch, at = Batch(), time.time() - age
    for number in range(count):
        id = f"{id_floor(at)}{scope}{number}"
        step = Step(
            id=id,
            at=at,
            session="s",
            server="shop",
            tool="read",
            gate="request",
            kind="tool",
            arguments={"id": id},
        )
        batch.steps.append(row := StepRow.of(step, scope, "gone"))
        verdict = VerdictRow(
            f"{id}-0", id, row.created_at, scope, "s", "asking", version.id, "shadow"
        )
        verdict.model, verdict.evidence = (
            version.panel.first.model,
            to_json(Evidence(Screening(ask=("safe",)))),
        )
        change(row, verdict)
        batch.verdicts.append(verdict)
    fleet.run(write_batch, batch)


def worker(fleet, judge, name="worker"):
    return open_worker(PublishedJudges(judge, judge), fleet.url, fleet.folder / name)


async def test_two_workers_judge_each_verdict_once(fleet):
    with judge_server() as judge:
        for scope in ("red/agent", "blue/agent"):
            leave_backlog(fleet, judge.url, scope, 70)
        async with worker(fleet, judge.url, "one"), worker(fleet, judge.url, "two"):
            await until(lambda: not fleet.rows(OPEN))
    assert fleet.rows("SELECT verdict, count(*) FROM verdicts GROUP BY 1") == [("allow", 140)]
    assert len(judge.received) == 140


async def test_it_calls_no_judge_that_only_a_sidecar_named(fleet):
    with judge_server() as ours, judge_server() as theirs:
        leave_backlog(fleet, f"{theirs.url}#shared-name", "red/agent", 1)
        async with worker(fleet, f"{ours.url}#shared-name"):
            await until(lambda: not fleet.rows(OPEN))
    assert fleet.rows("SELECT verdict FROM verdicts") == [("skipped",)]
    assert not theirs.received


async def test_it_takes_no_settings_from_a_sidecar(fleet, monkeypatch):
    monkeypatch.setenv("GRAYGATE_JUDGE_KEY_OTHER", "meant for another judge")
    with judge_server() as judge:
        leave_backlog(fleet, f"{judge.url}#key_suffix=other", "red/agent", 1)
        async with worker(fleet, judge.url):
            await until(lambda: not fleet.rows(OPEN))
    assert fleet.rows("SELECT verdict FROM verdicts") == [("allow",)]
    assert "Authorization" not in judge.received[0].headers


async def test_what_no_worker_can_judge_is_skipped_once_stale(fleet):
    with judge_server() as judge:
        leave_backlog(fleet, f"{judge.url}#gone", "red/agent", 2, age=25 * 3600)
        async with worker(fleet, judge.url):
            await until(lambda: not fleet.rows(OPEN))
    assert fleet.rows("SELECT DISTINCT reason FROM verdicts") == [("no judge took it in time",)]


async def test_one_namespaces_damaged_rows_do_not_hold_up_the_others(fleet):
    def damage_step(step, verdict):
        step.context = "not JSON"

    def damage_verdict(step, verdict):
        verdict.evidence = "[]"

    with judge_server() as judge:
        leave_backlog(fleet, judge.url, "red/steps", 1, age=60, change=damage_step)
        leave_backlog(fleet, judge.url, "red/verdicts", 1, age=60, change=damage_verdict)
        leave_backlog(fleet, judge.url, "blue/agent", 3)
        async with worker(fleet, judge.url):
            await until(lambda: not fleet.rows(OPEN))
    outcomes = fleet.rows("SELECT DISTINCT namespace, verdict FROM fleet_verdicts ORDER BY 1")
    assert outcomes == [("blue", "allow"), ("red", "skipped")]
