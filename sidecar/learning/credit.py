"""Replayed verdicts as a new version's evidence, so that an edit need not restart its shadow time.

Only traffic that the version was not fitted on counts. Leaving out just the labelled steps would
flatter it, since those are mostly would-blocks. So once there are labels, only held-back sessions
count, and after a fit on every session, only later traffic does.
"""

import time
from collections.abc import Sequence

from sqlalchemy import Connection, Engine, exists, func, select

from sidecar.core.version import Version
from sidecar.learning.labelled import held_back
from sidecar.learning.replay import Comparison
from sidecar.store import audit, tables
from sidecar.store.batch import Batch, write_batch
from sidecar.store.deployments import store_version
from sidecar.store.rows import VerdictRow

_FITTED_ON_ALL = "fitted_on_all"


def note_fit(connection: Connection, version: Version, who: str, why: str, *, on_all: bool) -> None:
    """Audit a fit. `on_all` says that it used the held-back sessions too."""
    event = audit.Event(
        created_at=time.time(),
        event=_FITTED_ON_ALL if on_all else "fitted",
        scope="*",
        policy=version.policy.name,
        policy_version=version.id,
        who=who,
        why=why,
    )
    audit.record(connection, event)


class Credit:
    def __init__(self, engine: Engine, versions: Sequence[Version]) -> None:
        self._engine = engine
        events = tables.audit.c
        fits = select(events.policy, func.max(events.created_at)).group_by(events.policy)
        with engine.begin() as connection:
            rows = connection.execute(fits.where(events.event == _FITTED_ON_ALL))
            self._fitted_until: dict[str, float] = {row[0]: row[1] for row in rows}
            self._any_labels = connection.scalar(select(exists().select_from(tables.labels)))
            for version in versions:
                store_version(connection, version, time.time())

    def record(self, comparisons: Sequence[Comparison]) -> list[Comparison]:
        """Log those that count. Doing so twice changes nothing."""
        if counted := [each for each in comparisons if self._counts(each)]:
            with self._engine.begin() as connection:
                write_batch(connection, Batch(verdicts=[_row(each) for each in counted]))
        return counted

    def _counts(self, each: Comparison) -> bool:
        if not each.after or (each.before and each.before.version.id == each.version.id):
            return False
        if each.step.at <= self._fitted_until.get(each.version.policy.name, 0):
            return False
        return not self._any_labels or held_back(each.step.session)


def _row(each: Comparison) -> VerdictRow:
    assert each.after
    step, ruled = each.step, each.after.ruled
    row = VerdictRow(
        f"{step.id}-r{each.version.id[:8]}",
        step.id,
        tables.stamp(step.at),
        each.scope,
        step.session,
        each.version.policy.name,
        each.version.id,
        "shadow",
    )
    row.conclude(ruled.verdict, ruled.evidence, ruled.judge_ms, acted=False)
    if not each.after.asked:
        row.judge_calls = row.tokens = 0  # the logged verdict has paid for these
    return row
