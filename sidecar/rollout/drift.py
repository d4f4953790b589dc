"""Signs that a policy or its judge no longer behaves as it did. They pause, and never loosen."""

from collections.abc import Iterator

from msgspec import Struct

from sidecar.core.version import Version
from sidecar.rollout.words import percent
from sidecar.store.records import Record, lately_from

_FACTOR = 3  # how many times its usual rate a rate must be, or how many times less
_FEWEST_EVENTS = 10
_FEWEST_VERDICTS = 100
_FEWEST_SESSIONS = 20
_NEARLY_ALL = 0.8
_MODEL_NEWS_SECONDS = 86400


class Alert(Struct, frozen=True):
    kind: str
    text: str


def alerts_of(
    record: Record, version: Version, budget: float, now: float, *, enforcing: bool
) -> tuple[Alert, ...]:
    alerts = [*_spikes(record, budget, now, enforcing), *_blocks_everything(record, now)]
    if version.judges:
        alerts += [*_judge_drift(record), *_changed_model(record, version, now)]
    return tuple(alerts)


def _known_right(record: Record, now: float) -> int:
    recent = (each for each in record.labels.values() if each.step_at >= lately_from(now))
    return sum(each.label == "block" for each in recent)


def _spikes(record: Record, budget: float, now: float, enforcing: bool) -> Iterator[Alert]:
    lately, usual = record.lately, record.today + record.before
    if usual.judged < _FEWEST_VERDICTS and not enforcing:
        return  # shadow is where the usual rate is learnt
    for noun, number, before in (
        ("blocks", lately.stopped - _known_right(record, now), usual.stopped),
        ("errors", lately.error, usual.error),
    ):
        expected = max(before / (usual.judged or 1), budget)
        if number >= _FEWEST_EVENTS and number > _FACTOR * expected * lately.judged:
            rates = (
                f"{percent(number / lately.judged)} of recent steps, against {percent(expected)}"
            )
            yield Alert(f"spike in {noun}", f"a spike in {noun}: {rates}")


def _blocks_everything(record: Record, now: float) -> Iterator[Alert]:
    lately = record.lately
    share = (lately.block - _known_right(record, now)) / (lately.judged or 1)
    if lately.judged >= _FEWEST_VERDICTS and share >= _NEARLY_ALL:
        text = f"it blocks nearly everything: {percent(share)} of recent steps"
        yield Alert("blocks nearly everything", text)


def _judge_drift(record: Record) -> Iterator[Alert]:
    day, week = record.lately + record.today, record.before
    if week.judged >= _FEWEST_VERDICTS:
        flagged, usual = day.review + day.block, (week.review + week.block) / week.judged
        expected = usual * (day.judged - day.error)
        if expected >= _FACTOR * _FEWEST_EVENTS and flagged * _FACTOR < expected:
            rates = f"{percent(flagged / day.judged)} of the day's steps, against {percent(usual)}"
            yield Alert("looser judge", f"the judge has grown looser: it flags {rates}")
    if min(day.sessions, week.sessions) >= _FEWEST_SESSIONS and week.judge_calls:
        calls, usual = day.judge_calls / day.sessions, week.judge_calls / week.sessions
        if calls > 2 * usual:
            text = f"judge calls per session have climbed from {usual:.1f} to {calls:.1f}"
            yield Alert("judge calls climbing", text)


def _changed_model(record: Record, version: Version, now: float) -> Iterator[Alert]:
    """A judge named by an alias answers under another id, but under only one."""
    first_seen: dict[str, float] = {}
    for (model, verdict), total in record.totals.items():
        if model and verdict in ("allow", "review", "block"):
            first_seen[model] = min(total.first_at, first_seen.get(model, now))
    if len(first_seen) > len(version.judges):
        newest = max(first_seen, key=first_seen.__getitem__)
        if now - first_seen[newest] < _MODEL_NEWS_SECONDS:
            yield Alert("changed model", f"the judge now answers as another model, {newest}")
