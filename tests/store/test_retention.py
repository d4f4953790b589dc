import pytest

from sidecar.rollout.controller import rolling_out
from sidecar.store import retention
from sidecar.store.retention import Limits
from sidecar.store.tables import holds
from tests.support.logs import DAY, Log, version_of

ROLLING, DONE = version_of("rolling"), version_of("done")


@pytest.fixture
def log(db_url, monkeypatch):
    monkeypatch.setattr(retention, "_STEPS_PER_ROUND", 20)
    log = Log(db_url)
    log.load(ROLLING, DONE)
    log.mode("done", "enforce", force=True)
    yield log
    log.engine.dispose()


def prune(log, **limits):
    rolling = log.run(rolling_out, log.now)
    return sum(retention.prune(log.engine, Limits(**limits), rolling, log.now))


def kept(log):
    assert log.rows("SELECT count(*) FROM steps") == log.rows("SELECT count(*) FROM verdicts")
    return [row.id for row in log.rows("SELECT id FROM verdicts ORDER BY id")]


def test_age_spares_labels_and_the_evidence_of_a_running_rollout(log):
    labelled = log.add(ROLLING, "allow", 50)[:1]
    log.label(labelled, "allow")
    stops = log.add(ROLLING, "block", 25)
    log.add(DONE, "block", 5)
    pending = log.add(DONE, "pending", 2)
    log.now += 31 * DAY
    recent = log.add(DONE, "allow", 3)
    assert prune(log, seconds=30 * DAY) == 0, "nothing is tallied yet"
    log.sweep()
    before = log.statuses()

    assert prune(log, seconds=30 * DAY) == 54
    assert kept(log) == labelled + stops + pending + recent
    assert log.statuses() == before
    assert log.rows("SELECT count(*) FROM session_tallies") == [(25 + 5 + 3,)]
    log.label(stops, "block")
    assert log.status("rolling").evidence.false_block_bound < before[1].evidence.false_block_bound


def test_size_deletes_the_oldest_and_no_more_than_it_must(log):
    ids = log.add(DONE, "allow", 200, step={"result": "x" * 50_000})
    log.now += 60
    log.sweep()
    assert prune(log, size=20_000_000) == 0
    prune(log, size=5_000_000)
    left = kept(log)
    assert 70 <= len(left) <= 100
    assert left == ids[-len(left) :]
    assert prune(log, size=5_000_000) == 0


def test_a_sqlite_file_shrinks(tmp_path):
    log = Log(f"sqlite:///{tmp_path / 'log.db'}")
    log.add(DONE, "allow", 100, step={"result": "x" * 50_000})
    log.now += DAY
    log.sweep()
    prune(log, seconds=60)
    log.engine.dispose()
    assert (tmp_path / "log.db").stat().st_size < 1_000_000


def test_a_held_call_stays_while_an_operator_can_approve_it(log):
    held = log.add(DONE, "review", action="held", would_action="held")
    hold = {"verdict_id": held[0], "scope": "default", "fingerprint": "f", "created_at": log.now}
    log.run(lambda c: c.execute(holds.insert().values(**hold, expires_at=log.now + 45)))
    log.now += 300
    log.sweep()
    assert prune(log, size=1) == 0
    log.now += 3600
    assert prune(log, size=1) == 1
