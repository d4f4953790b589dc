import sqlite3
import stat
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import inspect

from sidecar.core.errors import Refusal
from sidecar.store import tables
from sidecar.store.database import connect, open_log
from sidecar.store.rows import StepRow, VerdictRow
from sidecar.store.schema import use_write_ahead_log
from tests.support.programs import graygate

STEPS = "id created_at scope session server tool gate goal arguments result signals"
VERDICTS = (
    "id step_id created_at scope session server tool gate policy policy_version mode verdict "
    "action would_action score coverage reason model provider latency_ms label"
)


def test_the_migrations_make_the_tables_that_the_code_expects(db_url):
    def ours(_, name, kind, reflected, counterpart):
        return not (kind == "table" and reflected and counterpart is None)

    with open_log(db_url, create=True) as engine, engine.connect() as connection:
        context = MigrationContext.configure(connection, opts={"include_object": ours})
        assert compare_metadata(context, tables.metadata) == []


def test_the_views_have_the_promised_columns(db_url):
    with open_log(db_url, create=True) as engine:
        for view, promised in {"steps": STEPS, "verdicts": VERDICTS}.items():
            columns = [each["name"] for each in inspect(engine).get_columns(view)]
            assert columns[: len(promised.split())] == promised.split()


def test_rows_are_in_the_order_of_their_columns():
    assert list(StepRow.__struct_fields__) == tables.step_log.columns.keys()
    assert list(VerdictRow.__struct_fields__) == tables.verdict_log.columns.keys()


def test_processes_may_upgrade_at_the_same_moment(db_url):
    with ThreadPoolExecutor() as pool:
        done = list(pool.map(lambda _: graygate("db", "upgrade", "--db", db_url), range(3)))
    assert all("at revision" in each.stdout for each in done)


def test_a_new_sqlite_log_is_private(tmp_path):
    with open_log(f"sqlite:///{tmp_path}/new/log.db", create=True):
        modes = {stat.S_IMODE(each.stat().st_mode) for each in (tmp_path / "new").iterdir()}
    assert modes == {0o600}


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("log.db", "--db takes sqlite:///FILE"),
        ("sqlite://", "--db takes sqlite:///FILE"),
        ("mysql://host/log", "--db takes sqlite:///FILE"),
        ("sqlite:///{folder}/absent.db", "there is no log at"),
        ("sqlite:///{folder}/empty.db", "graygate db upgrade"),
        ("sqlite:///{folder}/notes.txt", "not a database"),
        ("postgresql://me:hunter2@127.0.0.1:1/log", "connection failed"),
    ],
)
def test_a_log_that_cannot_be_opened_is_refused_with_the_cause(tmp_path, url, message):
    (tmp_path / "empty.db").touch()
    (tmp_path / "notes.txt").write_text("Not a database at all. " * 20)
    with pytest.raises(Refusal, match=message) as refused, open_log(url.format(folder=tmp_path)):
        pass
    assert "hunter2" not in str(refused.value)


def test_switching_to_the_write_ahead_log_waits_for_another_process(tmp_path):
    other = sqlite3.connect(tmp_path / "log.db", check_same_thread=False)
    other.execute("BEGIN IMMEDIATE")
    threading.Timer(0.5, other.close).start()
    with connect(f"sqlite:///{tmp_path}/log.db").connect() as connection:
        connection.exec_driver_sql("PRAGMA busy_timeout = 0")  # as when SQLite fears a deadlock
        use_write_ahead_log(connection)
        assert connection.exec_driver_sql("PRAGMA journal_mode").scalar() == "wal"
