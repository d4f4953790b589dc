"""Counting the verdicts that the tallies do not hold yet."""

import operator
from collections import defaultdict
from typing import Any, NamedTuple, Self

from msgspec import Struct, structs
from sqlalchemy import Connection, text

from sidecar.store.tables import Moment

Key = tuple[str, str]  # a scope and a policy version

HOUR, DAY = 3600, 86400
STOPS = "IN ('held', 'blocked')"

_COLUMNS = """scope, policy_version AS version, session, created_at, verdict, action, would_action,
              model, latency_ms, judge_calls, tokens, evidence"""
_HOUR = {
    "sqlite": "substr({}, 1, 13) || ':00:00.000000+00:00'",
    "postgresql": "date_trunc('hour', {}, 'UTC')",
}
_PER_SESSION = f"""
    SELECT scope, version, session, count(*) AS judged,
           count(*) FILTER (WHERE would_action {STOPS}) AS stopped, {{last_hour}} AS hour
    FROM ({{rows}}) v WHERE would_action IS NOT NULL GROUP BY scope, version, session
"""
# Sessions with a stop keep a row of their own, since a label may yet speak of them.
_MOVES = """
    SELECT scope, version, hour, was_stopped, stopped, CASE WHEN stopped > 0 THEN session END,
           count(*), count(*) FILTER (WHERE was_judged > 0),
           CAST(sum(was_judged) AS bigint), CAST(sum(was_judged * was_judged) AS bigint),
           CAST(sum(judged) AS bigint), CAST(sum(judged * judged) AS bigint)
    FROM (
        SELECT f.scope, f.version, f.session, f.hour,
               coalesce(t.judged, 0) AS was_judged, coalesce(t.judged, 0) + f.judged AS judged,
               coalesce(t.stopped, 0) AS was_stopped, coalesce(t.stopped, 0) + f.stopped AS stopped
        FROM ({per_session}) f LEFT JOIN session_tallies t USING (scope, version, session)
    ) s GROUP BY 1, 2, 3, 4, 5, 6
"""
# A wait is rounded up to one significant digit, and to 10 ms at least.
_OUTCOMES = f"""
    SELECT scope, version, {{hour}} AS hour, coalesce(model, ''), verdict,
           CAST(CASE WHEN latency_ms > 1000 THEN round(latency_ms / 1000 + 0.49999) * 1000
                     WHEN latency_ms > 100 THEN round(latency_ms / 100 + 0.49999) * 100
                     WHEN latency_ms > 10 THEN round(latency_ms / 10 + 0.49999) * 10
                     ELSE 10 END AS bigint),
           count(*), count(*) FILTER (WHERE would_action {STOPS}),
           count(*) FILTER (WHERE action {STOPS}),
           count(*) FILTER (WHERE evidence LIKE :sensitive), sum(judge_calls), sum(tokens),
           min(created_at) AS first_at, max(created_at) AS last_at
    FROM ({{rows}}) v GROUP BY 1, 2, 3, 4, 5, 6
"""


class Cluster(Struct):
    """The sessions that have the same number of stopped steps."""

    sessions: int = 0
    steps: int = 0
    squares: int = 0  # the sum of their lengths squared

    def add(self, sessions: int, steps: int, squares: int) -> None:
        self.sessions += sessions
        self.steps += steps
        self.squares += squares


class Total(Struct):
    """Sums over some of a version's verdicts."""

    verdicts: int = 0
    sensitive: int = 0
    judge_calls: int = 0
    tokens: int = 0
    first_at: float = float("inf")
    last_at: float = 0.0

    def add(self, other: Self) -> None:
        self.verdicts += other.verdicts
        self.sensitive += other.sensitive
        self.judge_calls += other.judge_calls
        self.tokens += other.tokens
        self.first_at = min(self.first_at, other.first_at)
        self.last_at = max(self.last_at, other.last_at)


class Period(Struct):
    """The verdicts of an hour, or of several."""

    allow: int = 0
    review: int = 0
    block: int = 0
    error: int = 0
    skipped: int = 0
    stopped: int = 0  # that enforcement would hold or block
    acted: int = 0  # that it did
    sessions: int = 0  # seen for the first time
    judge_calls: int = 0
    tokens: int = 0

    @property
    def judged(self) -> int:
        return self.allow + self.review + self.block + self.error

    def __add__(self, other: "Period") -> "Period":
        return Period(*map(operator.add, structs.astuple(self), structs.astuple(other)))


class Outcome(NamedTuple):
    model: str
    verdict: str
    wait_ms: int


class Counts:
    """What some verdicts add to the tallies. Clusters can shrink, as sessions move on from them."""

    def __init__(self) -> None:
        self.clusters: dict[Key, dict[int, Cluster]] = defaultdict(lambda: defaultdict(Cluster))
        self.totals: dict[Key, dict[Outcome, Total]] = defaultdict(lambda: defaultdict(Total))
        self.hours: dict[Key, dict[float, Period]] = defaultdict(lambda: defaultdict(Period))
        self.sessions: dict[tuple[str, str, str], tuple[int, int]] = {}  # judged and stopped

    @property
    def days(self) -> dict[Key, dict[float, Period]]:
        days: dict[Key, dict[float, Period]] = defaultdict(lambda: defaultdict(Period))
        for key, periods in self.hours.items():
            for hour, period in periods.items():
                days[key][hour // DAY * DAY] += period
        return days


class Rows(NamedTuple):
    """Some of `verdict_log`: the union of what each condition selects."""

    conditions: tuple[str, ...]
    parameters: dict[str, Any]

    @property
    def sql(self) -> str:
        selects = (f"SELECT {_COLUMNS} FROM verdict_log WHERE {each}" for each in self.conditions)
        return " UNION ALL ".join(selects)


def per_session(connection: Connection, rows: Rows) -> str:
    last_hour = _HOUR[connection.dialect.name].format("max(created_at)")
    return _PER_SESSION.format(rows=rows.sql, last_hour=last_hour)


def count(connection: Connection, rows: Rows) -> Counts:
    counts = Counts()
    _count_outcomes(connection, rows, counts)
    if counts.totals:
        _count_sessions(connection, rows, counts)
    return counts


def _count_outcomes(connection: Connection, rows: Rows, counts: Counts) -> None:
    hour_of_row = _HOUR[connection.dialect.name].format("created_at")
    query = text(_OUTCOMES.format(rows=rows.sql, hour=hour_of_row))
    # Inside a JSON string the quotes would be escaped, so traffic cannot look like this.
    parameters = rows.parameters | {"sensitive": '%"sensitive":true%'}
    typed = query.columns(hour=Moment, first_at=Moment, last_at=Moment)
    for row in connection.execute(typed, parameters).all():
        scope, version, hour, model, verdict, wait_ms, number, stopped, acted, *rest = row
        total = Total(number, *rest)
        counts.totals[scope, version][Outcome(model, verdict, wait_ms)].add(total)
        if verdict != "pending":
            costs = {"judge_calls": total.judge_calls, "tokens": total.tokens}
            period = Period(stopped=stopped, acted=acted, **costs, **{verdict: number})
            counts.hours[scope, version][hour] += period


def _count_sessions(connection: Connection, rows: Rows, counts: Counts) -> None:
    query = text(_MOVES.format(per_session=per_session(connection, rows))).columns(hour=Moment)
    for row in connection.execute(query, rows.parameters).all():
        scope, version, hour, was_stopped, stopped, session, sessions, known, *lengths = row
        old_steps, old_squares, steps, squares = lengths
        clusters = counts.clusters[scope, version]
        clusters[was_stopped].add(-known, -old_steps, -old_squares)
        clusters[stopped].add(sessions, steps, squares)
        counts.hours[scope, version][hour].sessions += sessions - known
        if session is not None:
            counts.sessions[scope, version, session] = (steps, stopped)
