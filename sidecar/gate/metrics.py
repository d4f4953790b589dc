"""What the gate shows on `/metrics`. Labels hold only what an operator wrote, never traffic."""

import collections
from collections.abc import Iterator
from typing import TYPE_CHECKING

from prometheus_client import REGISTRY, Counter, Gauge, Histogram
from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector

from sidecar.store.rows import VerdictRow

if TYPE_CHECKING:
    from sidecar.gate.lineup import Lineup

WAIT = Histogram("graygate_wait_seconds", "How long traffic waited for verdicts.", ["gate"])
BACKLOG = Gauge("graygate_backlog_verdicts", "Pending verdicts in this scope.")
SKIPPED = Counter("graygate_skipped_verdicts", "Verdicts dropped from the backlog unjudged.")
HELD = Gauge("graygate_held_steps", "Steps that wait for an operator.")
POLICIES_VALID = Gauge("graygate_policies_valid", "0 while a bad edit keeps the last good set.")
POLICIES_VALID.set(1)
_PERCENT = Gauge(
    "graygate_enforced_percent", "Sessions in which a version enforces.", ["policy", "version"]
)

# Plain counts, because a labelled Counter would cost more than deciding the verdict did.
steps: collections.Counter[tuple[str, str]] = collections.Counter()
_verdicts: collections.Counter[tuple[str, ...]] = collections.Counter()
_judge_calls: collections.Counter[tuple[str]] = collections.Counter()
_judge_tokens: collections.Counter[tuple[str]] = collections.Counter()


def count_verdict(row: VerdictRow) -> None:
    _verdicts[row.policy, row.mode, row.verdict, row.action] += 1
    if row.judge_calls:
        _judge_calls[row.policy,] += row.judge_calls
        _judge_tokens[row.policy,] += row.tokens


def show_lineup(lineup: "Lineup") -> None:
    _PERCENT.clear()
    for seat in lineup.seats:
        _PERCENT.labels(seat.version.policy.name, seat.version.id).set(seat.percent)


class _Counts(Collector):
    def collect(self) -> Iterator[CounterMetricFamily]:
        for name, help, labels, counts in (
            ("steps", "Steps taken in.", "gate kind", steps),
            ("verdicts", "Verdicts reached.", "policy mode verdict action", _verdicts),
            ("judge_calls", "Requests to judges.", "policy", _judge_calls),
            ("judge_tokens", "Tokens that judges read.", "policy", _judge_tokens),
        ):
            family = CounterMetricFamily(f"graygate_{name}", help, labels=labels.split())
            for key, count in list(counts.items()):
                family.add_metric(key, count)
            yield family


REGISTRY.register(_Counts())
