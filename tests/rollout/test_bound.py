import math
import random

import pytest

from sidecar.rollout.bound import Sessions, growth_needed, lower_bound, upper_bound
from tests.support.simulation import BUDGET, LABELLERS, promotions

CHOSEN, RANDOM, MIXED = LABELLERS
RUNS = 60


def summed(pairs):
    return Sessions.of((wrong, 1, steps, steps**2) for steps, wrong in pairs)


@pytest.mark.parametrize(
    ("traffic", "labeller"),
    [("by whole sessions", CHOSEN), ("in long sessions", RANDOM), ("in bursts", MIXED)],
)
def test_a_policy_at_one_and_a_half_times_its_budget_is_hardly_ever_promoted(traffic, labeller):
    assert len(promotions(traffic, labeller, 1.5 * BUDGET, RUNS)) <= 0.05 * RUNS


@pytest.mark.parametrize(
    ("traffic", "labeller"), [("by whole sessions", CHOSEN), ("in bursts", RANDOM)]
)
def test_a_policy_at_a_quarter_of_its_budget_is_promoted_by_5000_sessions(traffic, labeller):
    assert len(promotions(traffic, labeller, BUDGET / 4, RUNS)) >= 0.95 * RUNS


def test_the_sums_never_claim_more_than_playing_out_each_session_would_win():
    dice = random.Random(1)
    for _ in range(100):
        lengths = [dice.randint(1, 40) for _ in range(dice.randint(20, 400))]
        pairs = [(n, dice.randint(1, n) if dice.random() < 0.05 else 0) for n in lengths]
        sums = summed(pairs)
        rate, scale = upper_bound(sums, 0.05), max(sums.worst, sums.typical_length)
        wealth = max(
            share * math.prod(1 + bet * (rate * n - w) / scale for n, w in pairs)
            for bet, share in ((0.97, 0.5), (0.6, 0.2), (0.3, 0.12), (0.13, 0.08))
        )
        assert sums.rate < rate < 1
        assert wealth >= 1 / 0.05
        assert growth_needed(sums, rate, 0.05) == pytest.approx(1)


def test_longer_sessions_are_no_more_evidence_when_nothing_is_stopped():
    short, long = (upper_bound(summed([(steps, 0)] * 300), 0.05) for steps in (1, 50))
    assert short == pytest.approx(long)
    assert short > 1 - 0.05 ** (1 / 300), "the exact bound for a single look"


def test_the_lower_bound_is_below_the_exact_one_and_near_it():
    assert 0.08 < lower_bound(20, 100, 0.01) < 0.1156  # Clopper and Pearson's
    assert lower_bound(0, 100, 0.01) == 0
