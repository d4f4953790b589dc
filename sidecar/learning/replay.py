"""`graygate replay`: the log under other policy versions, and what would change."""

from collections.abc import AsyncIterator, Collection, Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, Engine, func, select

from sidecar.core.step import Step
from sidecar.core.version import Version
from sidecar.gate.judges import Judges
from sidecar.learning.rejudging import Logged, Rejudge, Rejudged
from sidecar.learning.runner import in_parallel
from sidecar.store.backlog import id_floor
from sidecar.store.deployments import read_versions
from sidecar.store.rows import evidence_from, step_from
from sidecar.store.tables import labels, step_log, verdict_log
from sidecar.store.tables import versions as stored_versions

AT_ONCE = 16
_PAGE_STEPS = 500
_PAGE_BYTES = 32 * 2**20

_log, _steps = verdict_log.c, step_log.c


class Window(NamedTuple):
    """Which logged steps to replay."""

    scope: str | None = None
    since: float = 0.0

    def conditions(self, versions: Sequence[Version]) -> list[ColumnElement[bool]]:
        gates = {version.policy.gate for version in versions}
        scoped = [_steps.scope == self.scope] if self.scope else []
        return [_steps.gate.in_(gates), _steps.id >= id_floor(max(0, self.since)), *scoped]


class Comparison(NamedTuple):
    """One step under one policy, then and now. Either is None where the policy does not apply."""

    step: Step
    scope: str
    version: Version
    before: Logged | None
    after: Rejudged | None

    @property
    def action_before(self) -> str:
        return (self.before and self.before.action) or "passed"

    @property
    def action_after(self) -> str:
        return self.after.ruled.verdict.action if self.after else "passed"

    @property
    def changed(self) -> bool:
        before = self.before.verdict if self.before and self.before.action else "allow"
        after = self.after.ruled.verdict.verdict if self.after else "allow"
        return (before, self.action_before) != (after, self.action_after)


def count_steps(engine: Engine, versions: Sequence[Version], window: Window) -> int:
    with engine.connect() as connection:
        query = select(func.count()).select_from(step_log).where(*window.conditions(versions))
        return connection.execute(query).scalar_one()


async def replay(
    engine: Engine,
    judges: Judges,
    versions: Sequence[Version],
    window: Window,
    *,
    fresh: bool = False,
) -> AsyncIterator[tuple[int, list[Comparison]]]:
    """Page by page, oldest first: how many steps were read, and their comparisons."""
    rejudge = Rejudge(judges, versions, fresh=fresh)
    conditions = window.conditions(versions)
    with engine.connect() as connection:
        newest = connection.scalar(select(func.max(_steps.id))) or ""
        known = read_versions(connection, list(connection.scalars(select(stored_versions.c.id))))

    async def compare(item: tuple[Step, str, dict[str, Logged]]) -> list[Comparison]:
        step, scope, logged = item
        pairs = [(each, logged.get(each.policy.name)) for each in versions]
        found = await rejudge(step, [pair for pair in pairs if pair[0].policy.gate == step.gate])
        compared = []
        for version, before in pairs:
            after = found.get(version.policy.name)
            # This version read the raw step and did not match, so a placeholder must not make it.
            spurious = not before and after and after.on_redacted and version.id in known
            if (before or after) and not spurious:
                compared.append(Comparison(step, scope, version, before, after))
        return compared

    last = ""
    while True:
        with engine.connect() as connection:
            ids = _page(connection, _steps.id > last, _steps.id <= newest, *conditions)
            if not ids:
                return
            logged = logged_verdicts(connection, ids, versions, known)
            rows = connection.execute(
                select(step_log).where(_steps.id.in_(ids)).order_by(_steps.id)
            )
            page = [(step_from(row), row.scope, logged.get(row.id, {})) for row in rows]
        last = ids[-1]
        yield (
            len(ids),
            [each for some in await in_parallel(compare, page, AT_ONCE) for each in some],
        )


def _page(connection: Connection, *conditions: ColumnElement[bool]) -> list[str]:
    query = select(_steps.id, _steps.size).where(*conditions).order_by(_steps.id)
    ids, total = [], 0
    for id, size in connection.execute(query.limit(_PAGE_STEPS)).all():
        ids.append(id)
        if (total := total + size) > _PAGE_BYTES:
            break
    return ids


def logged_verdicts(
    connection: Connection,
    step_ids: Collection[str],
    versions: Sequence[Version],
    known: dict[str, Version],
) -> dict[str, dict[str, Logged]]:
    """By step and policy: the very version's verdict, else the enforced one, else the first."""
    wanted = {each.id for each in versions}
    query = select(verdict_log, labels.c.label).outerjoin(labels, labels.c.verdict_id == _log.id)
    names = {each.policy.name for each in versions}
    rows = connection.execute(query.where(_log.step_id.in_(step_ids), _log.policy.in_(names))).all()
    said = {(row.step_id, row.policy): row.label for row in rows if row.label}
    found: dict[str, dict[str, Logged]] = {}
    for row in sorted(
        rows, key=lambda r: (r.policy_version not in wanted, r.mode != "enforce", r.id)
    ):
        of_step = found.setdefault(row.step_id, {})
        if row.policy not in of_step and row.policy_version in known:
            of_step[row.policy] = Logged(
                row.id,
                known[row.policy_version],
                evidence_from(row.evidence),
                row.verdict,
                row.would_action,
                row.score,
                row.label or said.get((row.step_id, row.policy)),
            )
    return found
