"""Running totals of the verdicts, so that nothing has to read them all.

A cursor sweeps the log by id, a little behind the clock, and adds what it passes. A verdict that
is pending then, or that was written late, is noted as a straggler and added once it is settled.
Readers add what is past the cursor, and the stragglers, so their figures are always whole.
"""

import contextlib
import time
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import structs
from sqlalchemy import Connection, Engine, Table, case, delete, func, select, text, update

from sidecar.store import tables
from sidecar.store.backlog import id_floor
from sidecar.store.counts import Counts, Rows, count, per_session
from sidecar.store.database import insert_into
from sidecar.store.rows import VerdictRow
from sidecar.store.tables import IS_PENDING, cursors, stragglers, verdict_log

LATE_SECONDS = 4.0
# The lag leaves room for a slow commit.
LAG_SECONDS = {"sqlite": 10.0, "postgresql": 45.0}
_SWEEP_VERDICTS = {"sqlite": 10_000, "postgresql": 50_000}  # SQLite's writers wait meanwhile
BREATH_SECONDS = 0.05  # between the transactions of a long job, so that writers get their turn
_MOST_UNSWEPT = 20_000
_IDS_PER_QUERY = 1000
_LOCK = 0x74616C6C

_log = verdict_log.c
_CURSOR = cursors.c.name == "tallies"
_SWEPT = """id > :after AND id <= :upto AND verdict <> 'pending'
            AND NOT EXISTS (SELECT 1 FROM stragglers s WHERE s.id = verdict_log.id)"""
_READY = "id IN (SELECT id FROM stragglers WHERE ready)"
_ADD_SESSIONS = """
    INSERT INTO session_tallies (scope, version, session, judged, stopped, hour)
    SELECT * FROM ({}) f WHERE true ON CONFLICT (scope, version, session) DO UPDATE
    SET judged = session_tallies.judged + excluded.judged,
        stopped = session_tallies.stopped + excluded.stopped,
        hour = CASE WHEN excluded.hour > session_tallies.hour THEN excluded.hour
                    ELSE session_tallies.hour END
"""


def clock(connection: Connection) -> float:
    """The database's time, which writers and sweeps share however their own clocks differ."""
    if connection.dialect.name == "sqlite":
        return time.time()
    now = "SELECT extract(epoch FROM clock_timestamp())"
    return float(connection.exec_driver_sql(now).scalar_one())


def note_late(connection: Connection, verdicts: Sequence[VerdictRow]) -> None:
    """Call this before inserting verdicts, in their transaction."""
    if not verdicts:
        return
    floor = id_floor(clock(connection) - LATE_SECONDS)
    if connection.dialect.name == "sqlite":
        floor = max(floor, position(connection))  # the machine's clock may have been set back
    late = [row for row in verdicts if row.id < floor]
    for start in range(0, len(late), _IDS_PER_QUERY):
        scopes = {row.id: row.scope for row in late[start : start + _IDS_PER_QUERY]}
        for id in connection.scalars(select(_log.id).where(_log.id.in_(scopes))):
            del scopes[id]  # a spool may deliver a batch twice
        if scopes:
            statement = insert_into(connection, stragglers).on_conflict_do_nothing()
            connection.execute(statement, [{"id": id, "scope": scopes[id]} for id in scopes])


def position(connection: Connection) -> str:
    """The id up to which verdicts have been swept."""
    return str(connection.scalar(select(cursors.c.position).where(_CURSOR)))


def untallied(connection: Connection, scope: str | None) -> Rows:
    narrow = "" if scope is None else " AND scope = :scope"
    behind = f"id IN (SELECT id FROM stragglers WHERE id <= :after{narrow})"
    return Rows((f"id > :after{narrow}", behind), {"after": position(connection), "scope": scope})


def catch_up(engine: Engine, now: float) -> None:
    """Sweep, if so much is unswept that no controller can be at work."""
    with engine.connect() as connection:
        ahead = _unswept(connection, id_floor(now - 5 * 60))
        behind = connection.scalar(ahead.offset(_MOST_UNSWEPT).limit(1)) is not None
    if behind:
        sweep_all(engine, now)


def sweep_all(engine: Engine, now: float) -> None:
    more = True
    while more:
        with engine.begin() as connection:
            more = sweep(connection, min(now, clock(connection)))
        time.sleep(BREATH_SECONDS if more else 0)


@contextlib.contextmanager
def steady(connection: Connection) -> Iterator[None]:
    """Reads inside see no sweep half done."""
    if connection.dialect.name == "sqlite":
        with connection.begin_nested():
            yield
    else:
        connection.execute(select(func.pg_advisory_xact_lock_shared(_LOCK), _no_compiling()))
        yield


def sweep(connection: Connection, now: float) -> bool:
    """Add the next stretch of verdicts to the tallies. Gives whether more is waiting."""
    dialect = connection.dialect.name
    limit, upto = _SWEEP_VERDICTS[dialect], id_floor(now - LAG_SECONDS[dialect])
    work = (_unswept(connection, upto), _settled(upto))
    if not any(connection.scalar(each.limit(1)) for each in work):
        return False
    if dialect == "postgresql":
        connection.execute(select(func.pg_advisory_xact_lock(_LOCK), _no_compiling()))
    lock = update(cursors).where(_CURSOR).values(position=cursors.c.position)
    after = connection.execute(lock.returning(cursors.c.position)).scalar_one()
    cut = connection.scalar(_unswept(connection, upto).offset(limit).limit(1))
    upto = cut or max(after, upto)

    pending = select(_log.id, _log.scope).where(IS_PENDING, _log.id > after, _log.id <= upto)
    noting = insert_into(connection, stragglers).from_select(["id", "scope"], pending)
    connection.execute(noting.on_conflict_do_nothing())
    marking = update(stragglers).where(stragglers.c.id.in_(_settled(upto).limit(limit)))
    ready = connection.execute(marking.values(ready=True)).rowcount

    rows = Rows((_SWEPT, _READY), {"after": after, "upto": upto})
    _store(connection, count(connection, rows))
    connection.execute(text(_ADD_SESSIONS.format(per_session(connection, rows))), rows.parameters)
    connection.execute(delete(stragglers).where(stragglers.c.ready))
    connection.execute(update(cursors).where(_CURSOR).values(position=upto))
    return cut is not None or ready == limit


def _no_compiling() -> Any:
    """PostgreSQL would take longer to compile these queries than to run them."""
    return func.set_config("jit", "off", True)


def _settled(upto: str) -> Any:
    noted = stragglers.alias("noted")
    verdict = select(_log.verdict).where(_log.id == noted.c.id).scalar_subquery()
    return select(noted.c.id).where(noted.c.id <= upto, func.coalesce(verdict, "") != "pending")


def _unswept(connection: Connection, upto: str) -> Any:
    return select(_log.id).where(_log.id > position(connection), _log.id <= upto).order_by(_log.id)


def _store(connection: Connection, counts: Counts) -> None:
    for table, parts, names in (
        (tables.cluster_tallies, counts.clusters, ("stopped",)),
        (tables.version_tallies, counts.totals, ("model", "verdict", "wait_ms")),
        (tables.hour_tallies, counts.hours, ("hour",)),
        (tables.day_tallies, counts.days, ("day",)),
    ):
        rows = [
            {"scope": scope, "version": version, **structs.asdict(figures)}
            | dict(zip(names, key if isinstance(key, tuple) else [key], strict=True))
            for (scope, version), part in parts.items()
            for key, figures in part.items()
        ]
        if rows:
            connection.execute(_adding(connection, table), rows)


def _adding(connection: Connection, table: Table) -> Any:
    statement = insert_into(connection, table)
    merged: dict[str, Any] = {}
    for old in table.columns:
        new = statement.excluded[old.name]
        if old.name in ("first_at", "last_at"):
            further = new < old if old.name == "first_at" else new > old
            merged[old.name] = case((further, new), else_=old)
        elif not old.primary_key:
            merged[old.name] = old + new
    return statement.on_conflict_do_update(index_elements=list(table.primary_key), set_=merged)
