"""Two versions of a policy, on the steps that both have judged."""

from msgspec import Struct
from sqlalchemy import Connection, text

from sidecar.store.counts import STOPS

NEWEST_FINDINGS = 5_000

_STOPS_OF_EITHER = f"""
    SELECT v.scope, v.policy_version, other.would_action {STOPS}, count(*)
    FROM (
        SELECT scope, step_id, policy_version, would_action FROM verdict_log
        WHERE policy = :policy AND would_action <> 'passed'
        ORDER BY id DESC LIMIT {NEWEST_FINDINGS}
    ) v CROSS JOIN verdict_log other
    WHERE v.policy_version IN (:old, :new) AND v.would_action {STOPS}
      AND other.step_id = v.step_id AND other.would_action IS NOT NULL
      AND other.policy_version IN (:old, :new) AND other.policy_version <> v.policy_version
    GROUP BY 1, 2, 3
"""


class Comparison(Struct):
    against: str
    both_stop: int = 0
    newly_stopped: int = 0
    newly_passed: int = 0


def compare(connection: Connection, policy: str, old: str, new: str) -> dict[str, Comparison]:
    """By scope, over the policy's newest findings."""
    found: dict[str, Comparison] = {}
    values = {"policy": policy, "old": old, "new": new}
    for scope, version, other_stops, number in connection.execute(text(_STOPS_OF_EITHER), values):
        comparison = found.setdefault(scope, Comparison(old))
        if other_stops:
            comparison.both_stop = number
        elif version == new:
            comparison.newly_stopped = number
        else:
            comparison.newly_passed = number
    return found
