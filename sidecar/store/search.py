"""Finding verdicts in a log of any size.

Few filters have an index, since each would slow every write. So a search reads backwards in growing
stretches until it has enough or its time is up, and says where to go on from.
"""

import re
import time
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

from msgspec import Struct
from sqlalchemy import ColumnElement, Connection, Row, Select, Subquery, func, or_, select

from sidecar.store.tables import WOULD_ACT, deployments, labels, step_log, verdict_log

SEARCH_SECONDS = 0.3
FIRST_STRETCH = 500
LONGEST_STRETCH = 20_000
STOPPING = ("held", "blocked")

_END = "g"  # sorts after every id
_AN_ID = re.compile(r"([0-9a-f]{24})(-\w+)?")
_FILTERED = "id step_id scope policy policy_version mode verdict action would_action reason"

_log, _step = verdict_log.c, step_log.c


class Wanted(Struct, frozen=True, kw_only=True):
    """An empty field means any."""

    scope: str = ""
    policy: str = ""
    version: str = ""
    session: str = ""
    text: str = ""  # part of a tool's name or of a reason, or an id
    outcome: Literal["", "flagged", "would-stop", "stopped"] = ""
    verdict: Literal["", "allow", "review", "block", "error", "pending", "skipped"] = ""
    mode: Literal["", "shadow", "enforce"] = ""
    label: Literal["", "none", "any", "allow", "block"] = ""
    before: str = ""  # an id


class Found(NamedTuple):
    rows: list[Row[Any]]  # newest first
    more_before: str | None  # None once the whole log has been searched


def search(
    connection: Connection, wanted: Wanted, count: int, columns: Sequence[str] = ()
) -> Found:
    """The newest verdicts that match, each as its id, its label and the named columns."""
    deadline = time.monotonic() + SEARCH_SECONDS
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql("SET LOCAL jit = off")  # compiling would outlast the search
    read = select(*_log[tuple(dict.fromkeys((*_FILTERED.split(), *columns)))])
    flagged = wanted.outcome or wanted.verdict == "block"
    policies = ([wanted.policy] if wanted.policy else _policies(connection)) if flagged else []
    rows: list[Row[Any]] = []
    before, stretch = wanted.before or _END, max(FIRST_STRETCH, count)
    while True:
        began = time.monotonic()
        sources = _sources(read, wanted, policies, before)
        length = max(stretch // len(sources), 1)
        ends = (each.with_only_columns(_log.id).offset(length - 1).limit(1) for each in sources)
        floor: str = max(connection.scalar(end) or "" for end in ends)
        for source in sources:
            some = source.limit(length).subquery()
            query = select(some.c.id, _label_of(some).label("label"), *some.c[tuple(columns)])
            query = query.where(some.c.id >= floor, *_conditions(some, wanted))
            rows += connection.execute(query.order_by(some.c.id.desc()).limit(count))
        rows.sort(key=lambda row: row.id, reverse=True)
        if len(rows) >= count:
            return Found(rows[:count], rows[count - 1].id)
        now = time.monotonic()
        if not floor or now >= deadline:
            return Found(rows, floor or None)
        in_time = int(stretch * (deadline - now) / (now - began + 1e-6))
        before, stretch = floor, max(min(4 * stretch, in_time, LONGEST_STRETCH), FIRST_STRETCH)


def time_of(id: str) -> float:
    return int(id[:11], 16) / 1000


def _policies(connection: Connection) -> list[str]:
    return list(connection.scalars(select(deployments.c.policy).distinct()))


def _sources(
    read: Select[Any], wanted: Wanted, policies: Sequence[str], before: str
) -> list[Select[Any]]:
    """The narrowest ways that an index offers through the log, each newest first."""
    read = read.where(_log.id < before)
    newest = _log.id.desc()
    if named := _AN_ID.fullmatch(wanted.text):
        return [read.where(_log.step_id == named[1]).order_by(newest)]
    if wanted.session:
        steps = read.join_from(step_log, verdict_log, _log.step_id == _step.id)
        steps = steps.where(_step.session == wanted.session, _step.id < before)
        return [steps.order_by(_step.id.desc(), newest)]
    if wanted.label not in ("", "none"):
        labelled = read.join_from(labels, verdict_log, _log.id == labels.c.verdict_id)
        return [labelled.where(labels.c.verdict_id < before).order_by(labels.c.verdict_id.desc())]
    if policies:
        return [read.where(_log.policy == name, WOULD_ACT).order_by(newest) for name in policies]
    return [read.order_by(newest)]


def _conditions(some: Subquery, wanted: Wanted) -> Iterator[ColumnElement[bool]]:
    own, label = some.c, _label_of(some)
    for column, value in (
        (own.scope, wanted.scope),
        (own.policy, wanted.policy),
        (own.policy_version, wanted.version),
        (own.verdict, wanted.verdict),
        (own.mode, wanted.mode),
    ):
        if value:
            yield column == value
    if wanted.outcome:
        yield {
            "flagged": own.would_action != "passed",
            "would-stop": own.would_action.in_(STOPPING),
            "stopped": own.action.in_(STOPPING),
        }[wanted.outcome]
    if wanted.label:
        others = {"none": label.is_(None), "any": label.is_not(None)}
        yield others.get(wanted.label, label == wanted.label)
    if wanted.text and not _AN_ID.fullmatch(wanted.text):
        tool = select(func.substr(_step.tool, 1, 200)).where(_step.id == own.step_id)
        texts = (own.reason, tool.scalar_subquery())
        yield or_(*(each.icontains(wanted.text, autoescape=True) for each in texts))


def _label_of(some: Subquery) -> ColumnElement[str]:
    return select(labels.c.label).where(labels.c.verdict_id == some.c.id).scalar_subquery()
