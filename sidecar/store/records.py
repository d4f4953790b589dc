"""Each policy version's record in each scope, read from the tallies and the labels."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from typing import Any, Literal

from msgspec import Struct, field
from sqlalchemy import BigInteger, Connection, Table, cast, func, select, text

from sidecar.store import tables
from sidecar.store.counts import (
    DAY,
    HOUR,
    STOPS,
    Cluster,
    Counts,
    Key,
    Period,
    Total,
    count,
)
from sidecar.store.labels import Sampling
from sidecar.store.tables import Moment
from sidecar.store.tallies import steady, untallied

_UNJUDGED = ("pending", "skipped")
_hours = tables.hour_tallies.c

# A label says what a step deserved, so it speaks for every version of its policy.
_JUDGEMENTS = f"""
    SELECT v.scope, v.policy_version, v.id, v.id = l.verdict_id AS own, v.session,
           v.created_at AS step_at, l.label, l.sampling, l.chance, l.created_at AS labelled_at,
           t.judged, t.stopped
    FROM labels l CROSS JOIN verdict_log o CROSS JOIN verdict_log v
    LEFT JOIN session_tallies t
           ON t.scope = v.scope AND t.version = v.policy_version AND t.session = v.session
    WHERE o.id = l.verdict_id AND v.step_id = o.step_id AND v.policy || '' = o.policy
      AND v.would_action {STOPS} {{narrow}}
    ORDER BY own, l.created_at
"""


class LabelledStop(Struct, frozen=True):
    """A step that enforcement would stop, and what an operator made of that."""

    session: str
    step_at: float
    label: Literal["allow", "block"]
    sampling: Sampling
    chance: float | None
    labelled_at: float


class Record(Struct):
    clusters: dict[int, Cluster] = field(default_factory=lambda: defaultdict(Cluster))
    # By model and verdict.
    totals: dict[tuple[str, str], Total] = field(default_factory=lambda: defaultdict(Total))
    waits: Counter[int] = field(default_factory=Counter)  # judged verdicts, by milliseconds
    labels: dict[str, LabelledStop] = {}  # by verdict
    sessions: dict[str, tuple[int, int]] = {}  # the labelled ones: steps judged, and stopped
    lately: Period = field(default_factory=Period)  # this hour and the last
    today: Period = field(default_factory=Period)  # the rest of the last 24 hours
    before: Period = field(default_factory=Period)  # the seven whole days before those


def lately_from(now: float) -> float:
    return now // HOUR * HOUR - HOUR


def read_records(
    connection: Connection, versions: Collection[str], now: float, scope: str | None = None
) -> dict[Key, Record]:
    records: dict[Key, Record] = defaultdict(Record)

    def narrowed(table: Table) -> Any:
        query = select(table).where(table.c.version.in_(versions))
        return query if scope is None else query.where(table.c.scope == scope)

    with steady(connection):
        fresh = count(connection, untallied(connection, scope))
        for row in connection.execute(narrowed(tables.cluster_tallies)).all():
            records[row[0], row[1]].clusters[row[2]].add(*row[3:])
        _add_totals(connection, records, narrowed(tables.version_tallies), fresh)
        _add_periods(connection, records, narrowed, fresh, now)
        _add_labels(connection, records, fresh, scope)
    for key, clusters in fresh.clusters.items():
        for stopped, each in clusters.items():
            records[key].clusters[stopped].add(each.sessions, each.steps, each.squares)
    return records


def read_hours(
    connection: Connection,
    since: float,
    scope: str | None = None,
    versions: Collection[str] | None = None,
) -> dict[float, Period]:
    """Verdicts by the hour in which they began, summed over scopes and versions."""
    query = (
        select(_hours.hour, *_sums(tables.hour_tallies))
        .where(_hours.hour >= since)
        .group_by(_hours.hour)
    )
    if scope is not None:
        query = query.where(_hours.scope == scope)
    if versions is not None:
        query = query.where(_hours.version.in_(versions))
    with steady(connection):
        hours = {row[0]: Period(*row[1:]) for row in connection.execute(query)}
        fresh = count(connection, untallied(connection, scope))
    for (_, version), periods in fresh.hours.items():
        for hour, period in periods.items():
            if hour >= since and (versions is None or version in versions):
                hours[hour] = hours.get(hour, Period()) + period
    return dict(sorted(hours.items()))


def _sums(table: Table) -> list[Any]:
    return [cast(func.sum(table.c[name]), BigInteger) for name in Period.__struct_fields__]


def _add_totals(
    connection: Connection, records: dict[Key, Record], rows: Any, fresh: Counts
) -> None:
    table = tables.version_tallies.c
    counted = (table.verdicts, table.sensitive, table.judge_calls, table.tokens)
    sums = [cast(func.sum(each), BigInteger) for each in counted]
    key = (table.scope, table.version, table.model, table.verdict)
    query = rows.with_only_columns(*key, *sums, func.min(table.first_at), func.max(table.last_at))
    for scope, version, model, verdict, *total in connection.execute(query.group_by(*key)).all():
        records[scope, version].totals[model, verdict] = Total(*total)

    by_wait = (table.scope, table.version, table.wait_ms)
    query = rows.with_only_columns(*by_wait, sums[0]).where(table.verdict.not_in(_UNJUDGED))
    for scope, version, wait_ms, verdicts in connection.execute(query.group_by(*by_wait)).all():
        records[scope, version].waits[wait_ms] = verdicts

    for where, totals in fresh.totals.items():
        for (model, verdict, wait_ms), more in totals.items():
            records[where].totals[model, verdict].add(more)
            if verdict not in _UNJUDGED:
                records[where].waits[wait_ms] += more.verdicts


def _add_periods(
    connection: Connection,
    records: dict[Key, Record],
    narrowed: Callable[[Table], Any],
    fresh: Counts,
    now: float,
) -> None:
    lately = lately_from(now)
    today = lately - 22 * HOUR
    midnight = today // DAY * DAY
    for name, start, end, column in (
        ("lately", lately, now + DAY, _hours.hour),
        ("today", today, lately, _hours.hour),
        ("before", midnight - 7 * DAY, midnight, tables.day_tallies.c.day),
    ):
        key = (column.table.c.scope, column.table.c.version)
        query = narrowed(column.table).with_only_columns(*key, *_sums(column.table))
        for row in connection.execute(
            query.where(column >= start, column < end).group_by(*key)
        ).all():
            setattr(records[row[0], row[1]], name, Period(*row[2:]))
        for where, periods in fresh.hours.items():
            within = (period for hour, period in periods.items() if start <= hour < end)
            setattr(records[where], name, sum(within, getattr(records[where], name)))


def _add_labels(
    connection: Connection, records: dict[Key, Record], fresh: Counts, scope: str | None
) -> None:
    query = text(_JUDGEMENTS.format(narrow="" if scope is None else "AND v.scope = :scope"))
    rows = connection.execute(query.columns(step_at=Moment, labelled_at=Moment), {"scope": scope})
    for row in rows.all():
        in_scope, version, id, own, session, step_at, label, sampling, chance, at, *swept = row
        judged, stopped = fresh.sessions.get((in_scope, version, session), swept)
        if not stopped:
            continue  # it was settled after the count above
        if sampling == "random" and not own:
            sampling = "chosen"  # it was drawn from another version's stops
        record = records[in_scope, version]
        record.labels[id] = LabelledStop(session, step_at, label, sampling, chance, at)
        record.sessions[session] = (judged, stopped)
