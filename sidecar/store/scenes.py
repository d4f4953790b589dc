"""Steps with their verdicts and labels, as a person reads them."""

import itertools
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, func, select

from sidecar.core.decide import STRICTNESS, Action
from sidecar.core.evidence import Evidence
from sidecar.store.rows import evidence_from
from sidecar.store.tables import labels, step_log, verdict_log

MOST_CHARS = 40 * 2**20  # of traffic read at once, which is more than any one message
_NAME_CHARS = 200

_log, _step = verdict_log.c, step_log.c


class Finding(Struct, frozen=True):
    id: str
    step_id: str
    policy: str
    policy_version: str
    mode: str
    verdict: str
    action: str
    would_action: Action | None
    score: float | None
    coverage: float | None
    reason: str | None
    latency_ms: float | None
    label: str | None
    who: str | None
    sampling: str | None
    evidence: Evidence

    @property
    def flagged(self) -> bool:
        return self.verdict != "allow"

    @property
    def passages(self) -> list[str]:
        """What the judge objected to. The reason quotes the start of each, and of no other."""
        opinion = self.evidence.opinion
        answers = opinion.answers.values() if opinion else ()
        quoted = (each.passage for each in answers if each.passage)
        return [each for each in quoted if f"“{each[:100]}" in (self.reason or "")]


class Context(Struct, frozen=True):
    origin: str | None = None
    fault: str | None = None


class Body(NamedTuple):
    goal: str | None
    arguments: str | None  # JSON
    result: str | None
    context: Context


class Scene(Struct):
    id: str
    created_at: float
    scope: str
    instance: str
    session: str
    gate: str
    kind: str
    size: int
    server: str
    tool: str
    signals: dict[str, Any]
    findings: list[Finding] = []  # the strictest first
    body: Body | None = None  # None where it was too large to read with the others


def step_of(id: str) -> str:
    """The step's id, given that or one of its verdicts'."""
    return id.partition("-")[0]


def read_scenes(
    connection: Connection, ids: Collection[str], most_chars: int = MOST_CHARS
) -> dict[str, Scene]:
    names = (func.substr(each, 1, _NAME_CHARS) for each in (_step.server, _step.tool))
    query = select(*_step[Scene.__struct_fields__[:8]], *names, _step.signals)
    scenes = {
        row.id: Scene(*row[:-1], msgspec.json.decode(row.signals))  # type: ignore[call-arg]
        for row in connection.execute(query.where(_step.id.in_(ids)).order_by(_step.id))
    }

    query = select(*_log[Finding.__struct_fields__[:12]], *labels.c["label", "who", "sampling"])
    query = query.add_columns(_log.evidence).where(_log.step_id.in_(scenes))
    query = query.outerjoin_from(verdict_log, labels, labels.c.verdict_id == _log.id)
    findings = map(_finding_of, connection.execute(query))
    for finding in sorted(findings, key=_urgency):
        scenes[finding.step_id].findings.append(finding)

    query = select(_step.id, _step.goal, _step.arguments, _step.result, _step.context)
    fitting = _step.id.in_(_fitting(list(scenes.values()), most_chars))
    for row in connection.execute(query.where(fitting)):
        context = msgspec.json.decode(row.context, type=Context)
        scenes[row.id].body = Body(row.goal, row.arguments, row.result, context)
    return scenes


def _finding_of(row: Any) -> Finding:
    fields: dict[str, Any] = row._asdict() | {"evidence": evidence_from(row.evidence)}
    return Finding(**fields)


def _urgency(finding: Finding) -> tuple[int, bool, str]:
    return -STRICTNESS[finding.would_action or "passed"], not finding.flagged, finding.id


def _fitting(scenes: Sequence[Scene], room: int) -> list[str]:
    smallest_first = sorted(scenes, key=lambda each: each.size)
    totals = itertools.accumulate(each.size for each in smallest_first)
    return [each.id for each, total in zip(smallest_first, totals, strict=True) if total <= room]


def steps_of_session(
    connection: Connection,
    session: str,
    scope: str,
    count: int,
    *,
    before: str = "",
    start: str = "",
) -> list[str]:
    """The ids from `start` on, or else the last ones, before an id or of all. Oldest first."""
    query = select(_step.id).where(_step.session == session).limit(count)
    if scope:
        query = query.where(_step.scope == scope)
    if start:
        return list(connection.scalars(query.where(_step.id >= start).order_by(_step.id)))
    if before:
        query = query.where(_step.id < before)
    return sorted(connection.scalars(query.order_by(_step.id.desc())))
