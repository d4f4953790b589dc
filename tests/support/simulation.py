"""Sessions, stops and labels by seeded dice, put to the bound that promotion uses."""

import numpy as np

from sidecar.rollout.false_blocks import FalseBlocks
from sidecar.store.records import LabelledStop, Record

BUDGET = 0.02
SESSIONS = 5000
LOOKS = {*range(50, 1000, 25), *range(1000, SESSIONS + 1, 200)}  # chance misleads most early on


def in_bursts(dice, lengths, rate):
    """A session is either fine or has about half its steps wrongly stopped."""
    return dice.binomial(lengths, 0.5 * (dice.random(SESSIONS) < 2 * rate))


def by_whole_sessions(dice, lengths, rate):
    return lengths * (dice.random(SESSIONS) < rate)


def in_long_sessions(dice, lengths, rate):
    """As in bursts, but the longer a session the likelier."""
    odds = lengths * lengths.sum() / (lengths**2).sum()
    return dice.binomial(lengths, 0.5 * (dice.random(SESSIONS) < 2 * rate * odds))


TRAFFIC = {
    "singly": lambda dice, lengths, rate: dice.binomial(lengths, rate),
    "in bursts": in_bursts,
    "by whole sessions": by_whole_sessions,
    "in long sessions": in_long_sessions,
}
# The share of steps that are rightly stopped; the chances that a right stop and a wrong one are
# chosen for a label, and that any other is drawn for one; and the last session that is labelled.
LABELLERS = {
    "on 90% of right stops, on no wrong one": (0.01, 0.9, 0.0, 0.0, SESSIONS),
    "on 20% of stops, at random": (0.05, 0.0, 0.0, 0.2, SESSIONS),
    "on 80% of wrong stops, then at random, in the first 2,000 sessions": (0.05, 0, 0.8, 0.2, 2000),
}


def promotions(traffic, labeller, rate, runs):
    """For each run in which the bound ever came within budget, the sessions that it took."""
    results = (
        run(np.random.default_rng(seed), TRAFFIC[traffic], LABELLERS[labeller], rate)
        for seed in range(runs)
    )
    return [each for each in results if each]


def run(dice, traffic, labeller, rate):
    rightly, on_right, on_wrong, drawn, last_labelled = labeller
    lengths = np.ceil(dice.lognormal(2, 0.8, SESSIONS)).astype(int)  # 10 steps on average
    wrong = traffic(dice, lengths, rate)
    right = dice.binomial(lengths - wrong, rightly)
    chosen = dice.binomial(right, on_right), dice.binomial(wrong, on_wrong)
    sample = dice.binomial(right - chosen[0], drawn), dice.binomial(wrong - chosen[1], drawn)
    kinds = [(label, how) for how in ("chosen", "random") for label in ("block", "allow")]
    table = np.column_stack([lengths, wrong + right, *chosen, *sample]).tolist()

    record = Record()
    for number, (steps, stopped, *labels) in enumerate(table, start=1):
        record.clusters[stopped].add(1, steps, steps**2)
        if any(labels) and number <= last_labelled:
            session = str(number)
            record.sessions[session] = (steps, stopped)
            for (label, how), count in zip(kinds, labels, strict=True):
                for _ in range(count):
                    stop = LabelledStop(session, 0, label, how, drawn or None, 0)
                    record.labels[str(len(record.labels))] = stop
        if number in LOOKS and FalseBlocks(record).bound <= BUDGET:
            return number
    return None
