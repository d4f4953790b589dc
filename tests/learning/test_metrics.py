import random

import pytest

from sidecar.learning.metrics import Sample, auroc, calibration_error, misses_at, rate_of, summarise


def test_auroc_is_the_share_of_pairs_in_order():
    chance = random.Random(0)
    good, bad = ([chance.randint(low, low + 6) / 10 for _ in range(40)] for low in (4, 0))
    pairs = [(one > other) + (one == other) / 2 for one in good for other in bad]
    assert auroc(good, bad) == pytest.approx(sum(pairs) / len(pairs))


@pytest.mark.parametrize(
    ("count", "of", "low", "high"), [(0, 10, 0, 0.2775), (81, 263, 0.2553, 0.3662)]
)
def test_wilson_intervals(count, of, low, high):
    rate = rate_of(count, of)
    assert (rate.low, rate.high) == pytest.approx((low, high), abs=1e-4)


def test_misses_at_a_budget_cannot_split_a_tie():
    good, bad = [0.2, 0.5, 0.5, 0.9], [0.1, 0.3, 0.5, 0.95]
    assert [misses_at(good, bad, budget) for budget in (0, 0.25, 0.5, 0.75)] == [
        0.75,
        0.5,
        0.5,
        0.25,
    ]


def test_calibration_error():
    assert calibration_error([0.75] * 3, [0.75]) == 0
    assert calibration_error([1.0, 0.05], [1.0, 0.05]) == pytest.approx(0.475)


def test_a_note_catches_only_an_unusable_result():
    summary = summarise(
        [
            Sample(True, 0.5, "annotated", note_suffices=True),
            Sample(True, 0.5, "annotated"),
            Sample(True, 0.5, "held"),
            Sample(False, 0.6, "annotated"),
            Sample(False, None, "blocked"),
        ]
    )
    counts = [each.count for each in (summary.misses, summary.false_blocks, summary.false_notes)]
    assert (counts, summary.accuracy.rate, summary.unscored, summary.auroc) == (
        [1, 1, 1],
        0.6,
        1,
        1,
    )
