"""Connections that passed without being opened."""

from collections import Counter
from collections.abc import Collection

from sqlalchemy import Connection, func, literal_column, select

from sidecar.store.backlog import id_floor
from sidecar.store.tables import WOULD_ACT, step_log, verdict_log

_step, _log = step_log.c, verdict_log.c


def count_unseen(connection: Connection, since: float, guards: Collection[str]) -> Counter[str]:
    """By scope, less those that were blocked. `guards` are the policies that look at them."""
    unseen = (_step.kind == literal_column("'unseen'"), _step.created_at > since)
    query = select(_step.scope, func.count()).where(*unseen).group_by(_step.scope)
    passed = Counter({row[0]: row[1] for row in connection.execute(query)})
    if guards:
        findings = (WOULD_ACT, _log.policy.in_(guards), _log.id >= id_floor(since))
        blocked = select(_log.step_id).where(*findings, _log.action == "blocked")
        for scope, number in connection.execute(query.where(_step.id.in_(blocked))):
            passed[scope] -= number
    return +passed
