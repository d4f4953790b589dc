import time

import pytest
from msgspec import structs
from sqlalchemy import select, text
from sqlalchemy.exc import DBAPIError

from sidecar.core.observation import Turn
from sidecar.core.step import Step
from sidecar.store import backlog, spool
from sidecar.store.batch import Batch, write_batch
from sidecar.store.database import open_log
from sidecar.store.readonly import read_only
from sidecar.store.rows import StepRow, VerdictRow, step_from
from sidecar.store.tables import step_log

NOW = float(int(time.time()))


@pytest.fixture
def engine(db_url):
    with open_log(db_url, create=True) as engine:
        yield engine


def pending(count, start=0, at=NOW, **fields):
    batch = Batch()
    for number in range(start, start + count):
        id = f"{backlog.id_floor(at)}{number:08}"
        row = StepRow.of(Step(gate="response", tool="t", id=id, at=at, **fields), "shop", "pod")
        batch.steps.append(row)
        verdict = VerdictRow(f"{id}-0", id, row.created_at, "shop", "s", "p", "v", "shadow")
        batch.verdicts.append(structs.replace(verdict, model="m"))
    return batch


def write(engine, *batches):
    with engine.begin() as connection:
        for batch in batches:
            write_batch(connection, batch)


def tally(engine):
    with engine.connect() as connection:
        return dict(
            connection.execute(text("SELECT verdict, count(*) FROM verdicts GROUP BY 1")).all()
        )


def claim(engine, now=NOW):
    with engine.begin() as connection:
        return backlog.claim(connection, "shop", "m", now)


def test_a_step_comes_back_as_it_went_in(engine):
    step = Step(
        gate="request",
        tool="退款",
        id="1",
        at=NOW + 0.25,
        goal="100% ':name' %s ?",
        arguments={"b": [1, 2**70], "a": None},
        history=(Turn("t", "{}", "r"),),
        signals={"loop": True},
        coverage=0.5,
    )
    write(engine, Batch(steps=[StepRow.of(step, "shop", "pod")]))
    with engine.connect() as connection:
        stored = step_from(connection.execute(select(step_log)).one())
    assert stored == step
    assert list(stored.arguments) == ["b", "a"]


def test_writing_again_changes_nothing(engine):
    batch = pending(300)
    allowed, blocked = (
        [structs.replace(row, verdict=verdict) for row in batch.verdicts[:20]]
        for verdict in ("allow", "block")
    )
    write(engine, batch, Batch(settled=allowed + blocked), batch, Batch(settled=blocked))
    assert tally(engine) == {"allow": 20, "pending": 280}


def test_a_claim_is_exclusive_until_its_lease_ends(engine):
    write(engine, pending(3))
    assert len(claim(engine)) == 3
    assert claim(engine) == []
    assert len(claim(engine, NOW + backlog.LEASE_SECONDS + 1)) == 3


def test_a_claim_is_bounded_in_bytes(engine):
    write(engine, pending(3, result="x" * 3_000_000))
    assert [len(claim(engine)), len(claim(engine))] == [2, 1]


def test_workers_pass_over_each_others_open_claims(postgres):
    with open_log(postgres.new_database(), create=True) as engine:
        write(engine, pending(100))
        with engine.begin() as slow:
            first = backlog.claim(slow, None, "m", NOW)
            second = claim(engine)
    assert second
    assert not {each.step.id for each in first} & {each.step.id for each in second}


def test_a_backlog_past_its_bound_loses_its_oldest_as_skipped(engine):
    write(engine, pending(2, at=NOW - 500), pending(4, at=NOW - 5), pending(6))
    with engine.begin() as connection:
        assert backlog.shed(connection, "shop", 100, NOW - 60) == (10, 2)
        assert backlog.shed(connection, "shop", 6, NOW - 60) == (6, 4)
    assert tally(engine) == {"pending": 6, "skipped": 6}
    assert {each.step.at for each in claim(engine)} == {NOW}


def test_a_batch_that_postgresql_refuses_does_not_block_the_spool(postgres, tmp_path):
    local = spool.open_spool(tmp_path / "spool.db")
    with local.begin() as connection:
        for batch in (pending(2), pending(1, 2, result="\0"), pending(2, 3)):
            spool.spool_batch(connection, batch)
    with open_log(postgres.new_database(), create=True) as engine:
        assert spool.ship(local, engine)
        assert not spool.ship(local, engine)
        assert tally(engine) == {"pending": 4}


def test_the_spool_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "MAX_SPOOL_BYTES", 2**20)
    local = spool.open_spool(tmp_path / "spool.db")
    with pytest.raises(DBAPIError, match="full"), local.begin() as connection:
        spool.spool_batch(connection, pending(1, result="x" * 2**21))


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM verdict_log",
        "WITH gone AS (DELETE FROM verdict_log RETURNING id) SELECT * FROM gone",
        "SELECT 1; COMMIT; DELETE FROM verdict_log",
        "PRAGMA query_only = OFF",
        "ATTACH '{folder}/copy.db' AS copy",
        "VACUUM INTO '{folder}/copy.db'",
    ],
)
def test_a_users_query_changes_nothing(engine, tmp_path, sql):
    write(engine, pending(1))
    with pytest.raises(DBAPIError), read_only(engine, sql.format(folder=tmp_path)) as rows:
        rows.all()
    assert tally(engine) == {"pending": 1}
    assert not (tmp_path / "copy.db").exists()
