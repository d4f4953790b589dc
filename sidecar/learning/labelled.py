"""The log's labels, each weighted by how many verdicts it stands for."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from sqlalchemy import ColumnElement, Connection, Select, case, func, literal_column, select

from sidecar.core.step import Step
from sidecar.store.rows import step_from
from sidecar.store.tables import labels, step_log, verdict_log

# Labels are drawn at random within each band of a policy version's verdicts.
Band = Literal["stopped", "annotated", "doubtful", "clear"]
Stratum = tuple[str, Band]  # the version, and the band

_HELD_BACK_PERCENT = 30

_log = verdict_log.c
BAND = case(
    (_log.would_action.in_(["held", "blocked"]), "stopped"),
    (_log.would_action == "annotated", "annotated"),
    (_log.score < 0.9, "doubtful"),
    else_="clear",
).label("band")
IS_JUDGED = _log.would_action.is_not(None)


class Labelled(NamedTuple):
    verdict_id: str
    step: Step
    policy: str
    version: str
    label: Literal["allow", "block"]
    sampling: str
    band: Band
    weight: float

    @property
    def stratum(self) -> Stratum:
        return self.version, self.band


def held_back(session: str) -> bool:
    """Whether a session is kept out of all fitting, so that it can test what was fitted."""
    digest = hashlib.sha256(f"held back {session}".encode()).digest()
    return int.from_bytes(digest[:4]) % 100 < _HELD_BACK_PERCENT


def among(policies: Sequence[str] = (), scope: str | None = None) -> list[ColumnElement[bool]]:
    """Conditions on the verdict log. No policies and no scope mean any."""
    conditions = [_log.policy.in_(policies)] if policies else []
    return [*conditions, *([_log.scope == scope] if scope else [])]


def with_steps(*columns: Any) -> Select[Any]:
    """Verdicts beside their steps' columns, which `step_from` reads."""
    own = (_log.id.label("verdict_id"), _log.policy, _log.policy_version, BAND)
    return select(step_log, *own, *columns).join_from(
        verdict_log, step_log, step_log.c.id == _log.step_id
    )


def count_strata(connection: Connection, *conditions: ColumnElement[bool]) -> dict[Stratum, int]:
    query = select(_log.policy_version, BAND, func.count()).where(IS_JUDGED, *conditions)
    rows = connection.execute(query.group_by(_log.policy_version, literal_column("band")))
    return {(version, band): count for version, band, count in rows}


def read_labelled(
    connection: Connection, policies: Sequence[str] = (), scope: str | None = None
) -> list[Labelled]:
    """People's labels with their steps, oldest first."""
    query = with_steps(labels.c.label, labels.c.sampling)
    query = query.join(labels, labels.c.verdict_id == _log.id)
    found = [
        Labelled(
            row.verdict_id,
            step_from(row),
            row.policy,
            row.policy_version,
            row.label,
            row.sampling,
            row.band,
            weight=1.0,
        )
        for row in connection.execute(query.where(*among(policies, scope)).order_by(_log.id))
    ]
    versions = _log.policy_version.in_({each.version for each in found})
    return _weighted(found, count_strata(connection, versions, *among((), scope)))


def _weighted(found: list[Labelled], sizes: dict[Stratum, int]) -> list[Labelled]:
    """Random labels stand for the rest of their band. Picked ones do only where none is random."""
    total = Counter(each.stratum for each in found)
    drawn = Counter(each.stratum for each in found if each.sampling == "random")

    def weight(each: Labelled) -> float:
        unlabelled = max(0, sizes.get(each.stratum, 0) - total[each.stratum])
        if drawn[each.stratum] and each.sampling != "random":
            return 1.0
        return 1 + unlabelled / (drawn[each.stratum] or total[each.stratum])

    return [each._replace(weight=weight(each)) for each in found]
