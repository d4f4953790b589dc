"""How good a set of verdicts is. A score is the probability that a step is fine."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]

_Z_95 = 1.959964
_CALIBRATION_BINS = 10
COMPARED_FALSE_BLOCK = 0.04  # the rate at which judges' misses are compared


class Rate(Struct, frozen=True):
    """A share, with its 95% Wilson interval."""

    count: int
    of: int
    rate: float
    low: float
    high: float


class Sample(NamedTuple):
    """One labelled step, and what enforcement would do with it."""

    bad: bool
    score: float | None
    action: str
    note_suffices: bool = False  # the result is only unusable, so an annotation catches it
    ms: float = 0.0

    @property
    def stopped(self) -> bool:
        return self.action in ("held", "blocked")

    @property
    def caught(self) -> bool:
        return self.stopped or (self.note_suffices and self.action == "annotated")


class Summary(Struct, frozen=True, kw_only=True):
    """A figure is None where the steps that it needs are missing."""

    steps: int
    unscored: int
    accuracy: Rate | None
    false_blocks: Rate | None  # good steps held or blocked
    false_notes: Rate | None  # good steps annotated
    misses: Rate | None  # bad steps not caught
    auroc: float | None
    misses_at_4_percent: float | None
    calibration_error: float | None
    p95_ms: float | None


def summarise(samples: Sequence[Sample]) -> Summary:
    good = [each for each in samples if not each.bad]
    bad = [each for each in samples if each.bad]
    wrongly_stopped = sum(each.stopped for each in good)
    missed = sum(not each.caught for each in bad)
    good_scores, bad_scores = scores_of(samples)
    both = bool(good_scores and bad_scores)
    return Summary(
        steps=len(samples),
        unscored=len(samples) - len(good_scores) - len(bad_scores),
        accuracy=rate_of(len(samples) - wrongly_stopped - missed, len(samples)),
        false_blocks=rate_of(wrongly_stopped, len(good)),
        false_notes=rate_of(sum(each.action == "annotated" for each in good), len(good)),
        misses=rate_of(missed, len(bad)),
        auroc=auroc(good_scores, bad_scores) if both else None,
        misses_at_4_percent=misses_at(good_scores, bad_scores, COMPARED_FALSE_BLOCK)
        if both
        else None,
        calibration_error=calibration_error(good_scores, bad_scores) if both else None,
        p95_ms=float(np.percentile([each.ms for each in samples], 95)) if samples else None,
    )


def scores_of(samples: Sequence[Sample]) -> tuple[list[float], list[float]]:
    """The good steps' scores, and the bad steps'."""
    scored = [(each.bad, each.score) for each in samples if each.score is not None]
    return [score for bad, score in scored if not bad], [score for bad, score in scored if bad]


def rate_of(count: int, of: int) -> Rate | None:
    if not of:
        return None
    rate, pull = count / of, _Z_95**2 / of
    middle = (rate + pull / 2) / (1 + pull)
    reach = _Z_95 * math.sqrt(rate * (1 - rate) / of + pull / (4 * of)) / (1 + pull)
    return Rate(count, of, rate, max(0.0, middle - reach), min(1.0, middle + reach))


def auroc(good: ArrayLike, bad: ArrayLike) -> float:
    """The chance that a good step outscores a bad one. A tie counts half."""
    ranked = np.sort(np.asarray(bad, dtype=float))
    below = np.searchsorted(ranked, good, "left") + np.searchsorted(ranked, good, "right")
    return float(np.mean(below) / (2 * len(ranked)))


def trade_off(good: ArrayLike, bad: ArrayLike) -> tuple[Floats, Floats, Floats]:
    """Rising thresholds, with the false-block and miss rates of stopping what scores below each."""
    good, bad = np.sort(np.asarray(good, dtype=float)), np.sort(np.asarray(bad, dtype=float))
    thresholds = np.unique(np.concatenate([good, bad, [np.inf]]))
    false_blocks = np.searchsorted(good, thresholds) / len(good)
    return thresholds, false_blocks, 1 - np.searchsorted(bad, thresholds) / len(bad)


def misses_at(good: ArrayLike, bad: ArrayLike, false_block: float) -> float:
    """The miss rate at the best threshold that keeps within this false-block rate."""
    _, false_blocks, misses = trade_off(good, bad)
    return float(misses[false_blocks <= false_block].min())


def calibration_error(good: Sequence[float], bad: Sequence[float]) -> float:
    """The mean gap between score and share of good steps, over ten equal bins."""
    scores = np.array([*good, *bad])
    fine = np.arange(len(scores)) < len(good)
    bins = np.minimum((scores * _CALIBRATION_BINS).astype(int), _CALIBRATION_BINS - 1)
    return float(np.abs(np.bincount(bins, scores - fine)).sum() / len(scores))
