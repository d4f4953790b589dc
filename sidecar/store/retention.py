"""Deleting old steps with their verdicts. The tallies stay, so no rollout's figures change.

A step is spared while it is labelled, unjudged, untallied or open to approval, while it shows a
pinned definition, and while a version that is still rolling out would stop it, since that may yet
need a label.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from sqlalchemy import Connection, Engine, Table, delete, func, select, tablesample, tuple_

from sidecar.store import tables, tallies
from sidecar.store.backlog import id_floor
from sidecar.store.counts import HOUR, Key
from sidecar.store.tables import step_log, verdict_log

_STEPS_PER_ROUND = 1000
_SESSIONS_PER_ROUND = 10_000
_HOLD_SECONDS = HOUR  # for so long after it ends, a hold is offered for a late approval
# What PostgreSQL takes for a row and its index entries, beside a step's own text.
_STEP_BYTES = 450
_VERDICT_BYTES = 550
_SAMPLED_BYTES = 16 * 2**20

_step, _log = step_log.c, verdict_log.c


class Limits(NamedTuple):
    seconds: float | None = None
    size: int | None = None


class _Round(NamedTuple):
    last_id: str
    steps: int
    size: int


def prune(engine: Engine, limits: Limits, rolling: Collection[Key], now: float) -> Iterator[int]:
    """Oldest first. Each turn is one short transaction, and gives how many steps it deleted."""
    too_old = id_floor(max(now - limits.seconds, 0)) if limits.seconds is not None else ""
    with engine.connect() as connection:
        swept = tallies.position(connection)[: len(id_floor(now))]
        used = _bytes_used(connection) if limits.size else 0
    after = ""
    while True:
        with engine.begin() as connection:
            too_large = limits.size is not None and used > limits.size
            before = swept if too_large else min(swept, too_old)
            done = _delete(connection, after, before, rolling, now)
            if done is None:
                break
            after, used = done.last_id, used - done.size
            if connection.dialect.name == "sqlite":
                used = _bytes_used(connection)
        _shrink_file(engine)
        yield done.steps
    reached = max(after[: len(swept)], min(swept, too_old))
    while reached and _forget_sessions(engine, int(reached, 16) / 1000):
        yield 0


def _delete(
    connection: Connection, after: str, before: str, rolling: Collection[Key], now: float
) -> _Round | None:
    oldest = select(_step.id, _step.size).where(_step.id > after, _step.id < before)
    steps = connection.execute(oldest.order_by(_step.id).limit(_STEPS_PER_ROUND)).all()
    if not steps:
        return None
    first, last = steps[0].id, steps[-1].id
    sizes = {id: size + _STEP_BYTES for id, size in steps}
    for id in _spared(connection, first, last, rolling, now):
        sizes.pop(id, None)
    verdicts = select(_log.id).where(_log.step_id.in_(sizes))
    connection.execute(delete(tables.holds).where(tables.holds.c.verdict_id.in_(verdicts)))
    count = connection.execute(delete(verdict_log).where(_log.step_id.in_(sizes))).rowcount
    connection.execute(delete(step_log).where(_step.id.in_(sizes)))
    return _Round(last, len(sizes), sum(sizes.values()) + count * _VERDICT_BYTES)


def _spared(
    connection: Connection, first: str, last: str, rolling: Collection[Key], now: float
) -> set[str]:
    within = select(_log.step_id).where(_log.step_id.between(first, last))
    pinned = tables.definitions.c.step_id
    spared = set(connection.scalars(select(pinned).where(pinned.between(first, last))))
    for noted in (tables.labels.c.verdict_id, tables.stragglers.c.id):
        spared.update(
            connection.scalars(within.where(select(noted).where(noted == _log.id).exists()))
        )
    hold = tables.holds.c
    open_holds = select(hold.verdict_id).where(hold.expires_at > now - _HOLD_SECONDS)
    open_holds = open_holds.where(hold.verdict_id == _log.id)
    spared.update(connection.scalars(within.where(open_holds.exists())))
    stops = within.add_columns(_log.scope, _log.policy_version)
    stops = stops.where(_log.would_action.in_(("held", "blocked")))
    return spared | {id for id, *key in connection.execute(stops) if tuple(key) in rolling}


def _forget_sessions(engine: Engine, before: float) -> bool:
    """Those with a stop stay, since a label changes what their session counts for."""
    session = tables.session_tallies.c
    key = (session.scope, session.version, session.session)
    idle = select(*key).where(session.hour < before - 2 * HOUR, session.stopped == 0)
    statement = delete(tables.session_tallies)
    statement = statement.where(tuple_(*key).in_(idle.limit(_SESSIONS_PER_ROUND)))
    with engine.begin() as connection:
        return connection.execute(statement).rowcount == _SESSIONS_PER_ROUND


def _bytes_used(connection: Connection) -> int:
    """PostgreSQL's files keep their size and reuse it, so there the live rows are estimated."""
    if connection.dialect.name == "sqlite":
        pragmas = "pragma_page_count, pragma_freelist_count, pragma_page_size"
        query = f"SELECT (page_count - freelist_count) * page_size FROM {pragmas}"
        return int(connection.exec_driver_sql(query).scalar_one())
    return _estimate(connection, step_log, _STEP_BYTES) + _estimate(
        connection, verdict_log, _VERDICT_BYTES
    )


def _estimate(connection: Connection, table: Table, row_bytes: int) -> int:
    on_disk = connection.scalar(select(func.pg_relation_size(table.name)))
    share = min(_SAMPLED_BYTES / (on_disk or 1), 1.0)
    sample = tablesample(table, func.system(100 * share))
    own = func.coalesce(func.sum(sample.c.size), 0) if "size" in sample.c else 0
    query = select(func.count() * row_bytes + own).select_from(sample)
    return int(connection.execute(query).scalar_one() / share)


def _shrink_file(engine: Engine) -> None:
    if engine.dialect.name == "sqlite":
        with engine.connect() as connection:
            # Only a script runs the pragma to its end; a statement would free one page.
            driver = connection.connection.driver_connection
            driver.executescript("PRAGMA incremental_vacuum(10000)")  # type: ignore[union-attr]
