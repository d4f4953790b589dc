"""Small reads that frame the console's pages. None grows with the log."""

from collections import defaultdict
from collections.abc import Collection
from fnmatch import fnmatchcase
from typing import Any

from sqlalchemy import Connection, Row, func, or_, select

from sidecar.core.modes import EVERY
from sidecar.store.backlog import id_floor
from sidecar.store.counts import Period
from sidecar.store.search import STOPPING
from sidecar.store.tables import audit, deployments, verdict_log

NEWEST_VERDICTS = 50_000
_EVENTS_SEARCHED = 100_000
_TICK_DIGITS = 8  # of an id, which then change every four seconds

_log = verdict_log.c


def read_names(connection: Connection, of: str) -> list[str]:
    """Every `scope` or `policy` that was ever loaded."""
    return sorted(connection.scalars(select(deployments.c[of]).distinct()))


def read_minutes(
    connection: Connection, since: float, scope: str | None, versions: Collection[str] | None
) -> tuple[float, dict[float, Period]]:
    """Verdicts by the minute, which no tally holds, and the time from which they are whole."""
    recent = select(_log.id).where(_log.id >= id_floor(since)).order_by(_log.id.desc())
    if cut := connection.scalar(recent.offset(NEWEST_VERDICTS).limit(1)):
        since = (int(cut[:11], 16) // 60_000 + 1) * 60
    tick = func.substr(_log.id, 1, _TICK_DIGITS).label("tick")
    stops = (func.count().filter(each.in_(STOPPING)) for each in (_log.would_action, _log.action))
    query = select(tick, _log.verdict, func.count(), *stops).group_by("tick", _log.verdict)
    query = query.where(_log.id >= id_floor(since), _log.verdict != "pending")
    if scope is not None:
        query = query.where(_log.scope == scope)
    if versions is not None:
        query = query.where(_log.policy_version.in_(versions))
    minutes: dict[float, Period] = defaultdict(Period)
    for start, verdict, number, stopped, acted in connection.execute(query):
        minute = max(int(start.ljust(11, "0"), 16) // 60_000 * 60, since)
        minutes[minute] += Period(stopped=stopped, acted=acted, **{verdict: number})
    return since, minutes


def read_events(
    connection: Connection,
    count: int,
    *,
    before: int = 0,
    scope: str = "",
    policy: str = "",
    events: Collection[str] = (),
) -> tuple[list[Row[Any]], int | None]:
    """The audit trail, newest first, and the id before which there may be more."""
    own = audit.c
    before = before or (connection.scalar(select(func.max(own.id))) or 0) + 1
    floor = max(before - _EVENTS_SEARCHED, 1)
    query = select(audit).where(own.id < before, own.id >= floor)
    if scope:
        globs = (own.scope.contains(wildcard) for wildcard in "*?[")
        query = query.where(or_(own.scope == scope, *globs))
    if policy:
        query = query.where(own.policy.in_([policy, EVERY]))
    if events:
        query = query.where(own.event.in_(events))
    rows = list(connection.execute(query.order_by(own.id.desc()).limit(count + 1)))
    more_before = rows[count - 1].id if len(rows) > count else floor if floor > 1 else None
    applying = (
        row for row in rows[:count] if scope in ("", row.scope) or fnmatchcase(scope, row.scope)
    )
    return list(applying), more_before
