import secrets
import threading
import time

import pytest
from msgspec import structs
from sqlalchemy import select, text
from sqlalchemy.exc import DBAPIError, OperationalError

from sidecar.core.errors import Refusal
from sidecar.core.observation import Turn
from sidecar.core.step import Step
from sidecar.store import backlog, spool, writer
from sidecar.store.batch import Batch, write_batch
from sidecar.store.database import connect, open_log
from sidecar.store.definitions import Sighting
from sidecar.store.lane import Lane
from sidecar.store.logbook import open_logbook, state_file
from sidecar.store.readonly import read_only
from sidecar.store.rows import StepRow, VerdictRow, step_from
from sidecar.store.tables import step_log
from sidecar.store.tasks import in_background
from tests.support.gates import until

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


def test_a_row_that_postgresql_refuses_costs_no_other(postgres, tmp_path):
    local = spool.open_spool(tmp_path / "spool.db")
    with local.begin() as connection:
        mixed = pending(1, 2, result="\0")
        mixed.extend(pending(1, 3))
        too_long = Sighting("shop", "s", secrets.token_hex(4000), "d", NOW, "1")
        for batch in (pending(2), mixed, Batch(sightings=[too_long]), pending(1, 4)):
            spool.spool_batch(connection, batch)
        connection.exec_driver_sql("INSERT INTO batches (batch) VALUES (x'c1')")
    with open_log(postgres.new_database(), create=True) as engine:
        assert spool.ship(local, engine)
        assert not spool.ship(local, engine)
        assert tally(engine) == {"pending": 4}


async def test_a_row_that_sqlite_refuses_costs_no_other(tmp_path):
    url = f"sqlite:///{tmp_path}/log.db"
    batch = pending(3)
    batch.verdicts[1].tokens = 2**64
    async with open_logbook(url, tmp_path, "shop") as logbook:
        for step, verdict in zip(batch.steps, batch.verdicts, strict=True):
            logbook.writer.add(step, [verdict])
    with open_log(url) as engine:
        assert tally(engine) == {"pending": 2}


async def test_an_outage_does_not_make_each_retry_larger(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "RETRY_SECONDS", 0)
    tried, outage = [], threading.Event()

    def write(connection, batch):
        tried.append(len(batch.steps))
        if outage.is_set():
            raise OperationalError("", (), Exception("disk full"))

    outage.set()
    lane = Lane(connect(f"sqlite:///{tmp_path}/log.db"))
    rows = writer.Writer(lane, write, lambda: None)
    async with in_background(rows.run):
        for number in range(4):
            rows.add(pending(1, number).steps[0], [])
            assert not await rows.commit(0.05)
            await until(lambda: not rows.batch)
        assert set(tried) == {1}
        outage.clear()
        assert await rows.commit(30)
    lane.close()


async def test_a_damaged_spool_is_refused_by_name(tmp_path):
    url = "postgresql://127.0.0.1:1/log"
    path = state_file(tmp_path, url, "shop", ".db")
    path.write_text("Not a database at all. " * 20)
    with pytest.raises(Refusal, match=path.name):
        async with open_logbook(url, tmp_path, "shop"):
            pass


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
