import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from msgspec import structs

from sidecar.store import backlog, tallies
from sidecar.store.batch import Batch, write_batch
from sidecar.store.records import read_hours, read_records
from tests.support.logs import HOUR, WOULD, Log, version_of

GUARD = version_of()


@pytest.fixture
def log(db_url, monkeypatch):
    monkeypatch.setattr(tallies, "_SWEEP_VERDICTS", {"sqlite": 7, "postgresql": 7})
    log = Log(db_url)
    log.load(GUARD)
    yield log
    log.engine.dispose()


def assert_whole(log):
    """The tallies and what is added to them equal a count of the verdicts themselves."""
    rows = log.rows("SELECT session, verdict, would_action FROM verdicts")
    record = log.run(read_records, [GUARD.id], log.now)["default", GUARD.id]
    verdicts = Counter()
    for (_, verdict), total in record.totals.items():
        verdicts[verdict] += total.verdicts
    assert verdicts == Counter(row.verdict for row in rows)

    judged = Counter(row.session for row in rows if row.would_action)
    stopped = Counter(row.session for row in rows if row.would_action == "blocked")
    assert record.waits.total() == judged.total()
    lengths = {n: [judged[s] for s in judged if stopped[s] == n] for n in {0, *stopped.values()}}
    expected = {n: (len(v), sum(v), sum(x * x for x in v)) for n, v in lengths.items() if v}
    assert {n: structs.astuple(c) for n, c in record.clusters.items() if c.sessions} == expected

    viewed = log.rows("SELECT judged, would_stop FROM hourly")
    assert [sum(row[n] for row in viewed) for n in (0, 1)] == [judged.total(), stopped.total()]
    hours = log.run(read_hours, 0).values()
    assert sum(each.judged for each in hours) == judged.total()
    assert sum(each.sessions for each in hours) == len(judged)


def test_every_verdict_counts_once_however_late_or_often_it_arrives(log):
    dice = random.Random(6)
    spool, pending = [], []
    for _ in range(40):
        log.now += dice.choice([1, 30, HOUR])
        verdict = dice.choice(["allow", "allow", "block", "error", "pending", "pending"])
        spool.append(
            log.batch([(GUARD, verdict)], dice.randint(1, 9), session=dice.choice("abcde"))
        )
        while spool and dice.random() < 0.6:
            batch = spool.pop(dice.randrange(len(spool)))
            log.run(write_batch, batch)
            pending += [row for row in batch.verdicts if row.verdict == "pending"]
            if dice.random() < 0.2:
                spool.append(batch)
        if pending and dice.random() < 0.4:
            outcome = dice.choice(["allow", "block"])
            fields = {"verdict": outcome, "would_action": WOULD[outcome]}
            log.run(write_batch, Batch(settled=[structs.replace(r, **fields) for r in pending[:9]]))
            del pending[:9]
        if dice.random() < 0.1:
            log.run(backlog.shed, "default", 3, 0)
        if dice.random() < 0.6:
            log.run(tallies.sweep, log.now)
        assert_whole(log)
    log.run(backlog.shed, "default", 0, 0)
    log.sweep()
    assert_whole(log)
    assert log.rows("SELECT * FROM stragglers") == []


def test_a_verdict_written_on_time_costs_no_straggler_unless_it_stays_pending(log):
    log.now = time.time() + HOUR
    log.add(GUARD, "allow", 20)
    waiting = log.add(GUARD, "pending", 2)
    assert log.rows("SELECT id FROM stragglers") == []
    log.sweep()
    assert [row.id for row in log.rows("SELECT id FROM stragglers ORDER BY id")] == waiting
    assert_whole(log)


def test_sweeps_side_by_side_count_nothing_twice(log):
    log.add(GUARD, "block", 60, session="a")
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda _: log.sweep(), range(2)))
    assert log.rows("SELECT judged, would_stop FROM hourly") == [(60, 60)]
    assert_whole(log)


def test_sensitive_steps_and_judge_costs_are_counted(log):
    sensitive = '{"screening":{"sensitive":true}}'
    quoted = '{"opinions":[{"model":"m","failure":"\\"sensitive\\":true"}]}'
    log.add(GUARD, "allow", 1, session="a", evidence=sensitive, judge_calls=1, tokens=100)
    log.sweep()
    log.add(GUARD, "allow", 3, session="b", evidence=quoted, judge_calls=1, tokens=100)
    evidence = log.status().evidence
    assert evidence.sensitive_share == 0.25
    assert (evidence.judge_calls_per_session, evidence.tokens_per_session) == (2, 200)


def test_a_writer_whose_clock_is_behind_is_tallied(log, monkeypatch):
    log.now = time.time() - 100
    log.add(GUARD, "allow")
    log.run(tallies.sweep, time.time())
    monkeypatch.setattr(tallies, "time", SimpleNamespace(time=lambda: log.now))
    log.add(GUARD, "block", 3)
    assert_whole(log)
    log.sweep()
    assert_whole(log)
