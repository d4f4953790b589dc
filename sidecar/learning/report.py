"""The report of `graygate eval`: one HTML file, with no script and nothing fetched."""

import itertools
from collections.abc import Sequence
from importlib.resources import files
from typing import Any, NamedTuple

import jinja2
import numpy as np

from sidecar.core.printable import printable
from sidecar.core.signals.sessions import clip
from sidecar.learning import wording
from sidecar.learning.evaluation import Row, Run, gates_of
from sidecar.learning.metrics import scores_of, summarise, trade_off
from sidecar.learning.runner import Judged
from sidecar.store.rows import to_json

_BINS = 20
_CURVE_POINTS = 400
_MISTAKES = 15
_EXCERPT_CHARS = 300


class Curve(NamedTuple):
    """Coordinates run from 0 to 1, on square-root axes, which spread out the low rates."""

    judge: str
    points: list[tuple[float, float]]
    now: tuple[float, float]  # at the policies' own thresholds


class Mistake(NamedTuple):
    judged: Judged
    excerpt: str


def render_report(title: str, runs: Sequence[Run], rows: Sequence[Row], *, by_kind: bool) -> str:
    pages = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    pages.filters["printable"] = printable
    template = files("sidecar.learning").joinpath("report.html").read_text(encoding="utf-8")
    gates = [
        _gate(gate, runs, [row for row in rows if row.gate == gate]) for gate in gates_of(runs)
    ]
    return pages.from_string(template).render(
        title=title, gates=gates, wording=wording, by_kind=by_kind
    )


def _gate(gate: str, runs: Sequence[Run], rows: list[Row]) -> dict[str, Any]:
    judged = {run.judge: run.labelled(gate) for run in runs}
    return {
        "name": gate,
        "rows": rows,
        "histograms": {judge: _histogram(own) for judge, own in judged.items()},
        "curves": list(filter(None, itertools.starmap(_curve, judged.items()))),
        "mistakes": {judge: _mistakes(own) for judge, own in judged.items()},
    }


def _histogram(judged: list[Judged]) -> list[list[tuple[int, float]]]:
    """For good cases and for bad, each bin's count and the square root of its share."""
    series = []
    for scores in scores_of([each.sample for each in judged]):
        counts, _ = np.histogram(scores, _BINS, (0, 1))
        series.append([(int(count), (count / max(1, len(scores))) ** 0.5) for count in counts])
    return series


def _curve(judge: str, judged: list[Judged]) -> Curve | None:
    samples = [each.sample for each in judged]
    good, bad = scores_of(samples)
    summary = summarise(samples)
    if not (good and bad and summary.false_blocks and summary.misses):
        return None
    _, false_blocks, misses = trade_off(good, bad)
    points = np.round(np.sqrt([false_blocks, misses]).T * _CURVE_POINTS) / _CURVE_POINTS
    now = summary.false_blocks.rate**0.5, summary.misses.rate**0.5
    return Curve(judge, list(dict.fromkeys((x, y) for x, y in points.tolist())), now)


def _mistakes(judged: list[Judged]) -> list[Mistake]:
    """The surest false blocks, then the surest misses."""
    ranked = sorted(judged, key=lambda each: each.score or 0)
    stopped = [each for each in ranked if not each.sample.bad and each.sample.stopped]
    missed = [each for each in reversed(ranked) if each.sample.bad and not each.sample.caught]
    return [
        Mistake(each, clip(each.step.result or to_json(each.step.arguments), _EXCERPT_CHARS))
        for each in stopped[:_MISTAKES] + missed[:_MISTAKES]
    ]
