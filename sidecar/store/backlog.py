"""The log is the backlog: pending verdicts are claimed from it, a few at a time, under a lease."""

import itertools
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, func, or_, select, update

from sidecar.core.step import Step
from sidecar.store.rows import VerdictRow, step_from
from sidecar.store.tables import IS_PENDING, stamp, step_log, verdict_log

LEASE_SECONDS = 15.0
DAMAGED = "its rows are damaged"  # they must not hold up a worker that other scopes share
_CLAIM_VERDICTS = 64
_CLAIM_BYTES = 4 * 2**20

_log = verdict_log.c


class Claim(NamedTuple):
    step: Step
    verdicts: list[VerdictRow]


def claim(connection: Connection, scope: str | None, model: str, now: float) -> list[Claim]:
    """The oldest unclaimed verdicts that wait for a model, in one scope or in any."""
    unclaimed = or_(_log.claimed_until.is_(None), _log.claimed_until < now)
    offered = connection.execute(
        select(_log.id, _log.step_id, step_log.c.size)
        .join_from(verdict_log, step_log, step_log.c.id == _log.step_id)
        .where(step_log.c.scope == _log.scope)  # or a reason could quote another namespace's step
        .where(*_pending_in(scope), _log.model == model, unclaimed)
        .order_by(_log.id)
        .limit(_CLAIM_VERDICTS)
        .with_for_update(of=verdict_log, skip_locked=True)
    ).all()
    steps = [list(rows) for _, rows in itertools.groupby(offered, key=lambda row: row.step_id)]
    if len(offered) == _CLAIM_VERDICTS and len(steps) > 1:
        steps.pop()  # the limit may have cut its verdicts in two
    before = itertools.accumulate((rows[0].size for rows in steps), initial=0)
    fitting = (rows for rows, size in zip(steps, before, strict=False) if size < _CLAIM_BYTES)
    ids = [row.id for rows in fitting for row in rows]
    if not ids:
        return []

    # SQLite has no row locks, so the update checks again that nobody else was quicker.
    take = update(verdict_log).where(_log.id.in_(ids), IS_PENDING, unclaimed)
    won = connection.execute(take.values(claimed_until=now + LEASE_SECONDS).returning(verdict_log))
    verdicts: dict[str, list[VerdictRow]] = {}
    for row in won:
        fields: dict[str, Any] = row._asdict() | {"created_at": stamp(row.created_at)}
        verdicts.setdefault(row.step_id, []).append(VerdictRow(**fields))
    claims = []
    for row in connection.execute(select(step_log).where(step_log.c.id.in_(verdicts))).all():
        try:
            claims.append(Claim(step_from(row), verdicts[row.id]))
        except (ValueError, RecursionError):
            _skip(connection, DAMAGED, IS_PENDING, _log.step_id == row.id)
    return claims


def lease(connection: Connection, ids: list[str], until: float | None) -> None:
    """Extend claims, or give them up."""
    statement = update(verdict_log).where(_log.id.in_(ids), IS_PENDING)
    connection.execute(statement.values(claimed_until=until))


def shed(connection: Connection, scope: str, keep: int, stale_before: float) -> tuple[int, int]:
    """Skip the oldest verdicts past the bound, and the stale. Gives (still pending, skipped)."""
    pending = _pending_in(scope)
    count, oldest = connection.execute(
        select(func.count(), func.min(_log.id)).where(*pending)
    ).one()
    skipped = 0
    if count > keep:
        excess = select(_log.id).where(*pending).order_by(_log.id).limit(count - keep)
        skipped += _skip(connection, "the backlog was full", IS_PENDING, _log.id.in_(excess))
    if count and oldest < id_floor(stale_before):
        stale = _log.id < id_floor(stale_before)
        skipped += _skip(connection, "no judge took it in time", *pending, stale)
    return count - skipped, skipped


def id_floor(at: float) -> str:
    """Step and verdict ids begin with their time, so those from `at` on sort at or after this."""
    return f"{int(at * 1000):011x}"


def _pending_in(scope: str | None) -> list[ColumnElement[bool]]:
    return [IS_PENDING] if scope is None else [IS_PENDING, _log.scope == scope]


def _skip(connection: Connection, reason: str, *which: ColumnElement[bool]) -> int:
    statement = update(verdict_log).where(*which).values(verdict="skipped", reason=reason)
    return connection.execute(statement).rowcount
