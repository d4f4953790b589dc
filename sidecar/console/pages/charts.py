"""Verdicts over time, as bars. Places and sizes are percentages of the plot."""

import math
from collections.abc import Collection, Mapping
from typing import Literal, NamedTuple

from msgspec import Struct

from sidecar.console.pages.rendering import utc
from sidecar.console.pages.visit import Visit
from sidecar.store.counts import HOUR, Period
from sidecar.store.overview import read_minutes
from sidecar.store.records import read_hours

FLAGGED = ("block", "error", "review", "skipped")
_FEWEST_BARS = 20


class Range(NamedTuple):
    bars: int
    seconds: int  # in each
    tick_seconds: int
    tick_format: str


RANGES = {
    "1h": Range(60, 60, 300, "%H:%M"),
    "24h": Range(24, HOUR, 3 * HOUR, "%H:%M"),
    "7d": Range(56, 3 * HOUR, 24 * HOUR, "%b %d"),
    "30d": Range(60, 12 * HOUR, 120 * HOUR, "%b %d"),
}


class _Choice(Struct):
    range: Literal["1h", "24h", "7d", "30d"] | None = None


class Bar(NamedTuple):
    start: float
    end: float
    period: Period
    tick: str


class Chart(NamedTuple):
    range: str
    bars: list[Bar]
    total: Period
    most_allowed: int
    most_flagged: int
    cut_at: float | None  # where traffic is too heavy to count the whole hour by the minute


def chart_for(visit: Visit, versions: Collection[str] | None = None) -> Chart:
    chosen = visit.read(_Choice).range
    if chosen != "1h":
        name = chosen or "24h"
        hours = read_hours(visit.connection, _start(name, visit.now), visit.scope, versions)
        # A log that has only just begun would be a single bar.
        if chosen or not hours or min(hours) < visit.now - HOUR:
            return chart_of(name, hours, visit.now)
    start = _start("1h", visit.now)
    since, minutes = read_minutes(visit.connection, start, visit.scope, versions)
    chart = chart_of("1h", minutes, visit.now, since if since > start else None)
    if not chosen:
        before_traffic = int(min(minutes, default=start) - start) // 60
        del chart.bars[: min(before_traffic, len(chart.bars) - _FEWEST_BARS)]
    return chart


def chart_of(
    name: str, periods: Mapping[float, Period], now: float, cut_at: float | None = None
) -> Chart:
    span, first = RANGES[name], _start(name, now)
    sums = [Period()] * span.bars
    for at, period in periods.items():
        sums[min(int(at - first) // span.seconds, span.bars - 1)] += period
    bars = []
    for place, period in enumerate(sums):
        start = first + place * span.seconds
        tick = "" if start % span.tick_seconds else utc(start, span.tick_format)
        bars.append(Bar(start, start + span.seconds, period, tick))
    allowed = max(each.allow for each in sums)
    flagged = max(sum(getattr(each, verdict) for verdict in FLAGGED) for each in sums)
    return Chart(name, bars, sum(sums, Period()), _roomy(allowed), _roomy(flagged), cut_at)


def _start(name: str, now: float) -> float:
    span = RANGES[name]
    return (now // span.seconds - span.bars + 1) * span.seconds


def _roomy(most: int) -> int:
    """The top of an axis: a round number whose half is whole."""
    power = 10 ** int(math.log10(max(most, 1)))
    return next(int(step * power) for step in (2, 4, 6, 8, 10) if step * power >= most)
