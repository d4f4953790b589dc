"""Confidence bounds on a share of steps, when the steps come in sessions.

The upper bound tests by betting (Waudby-Smith and Ramdas, 2024). To test "the share is `rate` or
more", stake on each session and multiply the wealth by `1 + bet * (rate * steps - wrong) / scale`.
If the claim is true that is no winning game, so by Ville's inequality the wealth ever reaches
`1 / alpha` with probability `alpha` at most, however often anyone looks. The game is played per
session, so the steps within one may be correlated in any way.

It needs a `scale` that no session's wrong steps exceed. We take the worst session so far, or the
length of the session that a typical step is in if that is more.
"""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple, Self

# The wealth is spread over bets, with most of it on the bold ones that suit a quiet policy.
_BETS = [(0.97, 0.4), (0.7, 0.2), (0.45, 0.15), (0.25, 0.1), (0.12, 0.06), (0.06, 0.04)]
_BETS += [(0.06 / 2.5**place, 0.01) for place in range(1, 6)]
# log(1 + bet * x) >= bet * x - curve * x**2, with `bet**2 / 2` as the curve for x >= 0, and this
# for x >= -1 (Fan, Grama and Liu, 2015). So a few sums stand for all the sessions.
_TERMS = [(bet, bet**2 / 2, -math.log1p(-bet) - bet, weight) for bet, weight in _BETS]
_HALVINGS = 20


class Sessions(NamedTuple):
    """Sums over sessions of `n` steps, `w` of them wrong."""

    steps: float = 0.0
    wrong: float = 0.0
    clean_nn: float = 0.0  # over the sessions with nothing wrong
    nn: float = 0.0  # over the others
    nw: float = 0.0
    ww: float = 0.0
    worst: float = 0.0

    @classmethod
    def of(cls, groups: Iterable[tuple[float, float, float, float]]) -> Self:
        """From groups of (wrong steps in each, sessions, their steps, their lengths squared)."""
        total = wrong = clean_nn = nn = nw = ww = worst = 0.0
        for w, sessions, steps, squares in groups:
            total += steps
            if not w:
                clean_nn += squares
            elif sessions:
                wrong += w * sessions
                nn += squares
                nw += w * steps
                ww += w * w * sessions
                worst = max(worst, w)
        return cls(total, wrong, clean_nn, nn, nw, ww, worst)

    @property
    def rate(self) -> float:
        return self.wrong / self.steps if self.steps else 0.0

    @property
    def typical_length(self) -> float:
        return (self.clean_nn + self.nn) / self.steps


def rules_out(sessions: Sessions, rate: float, alpha: float) -> bool:
    """Whether the sessions show that the true share of wrong steps is below `rate`."""
    if not sessions.steps:
        return False
    scale = max(sessions.worst, sessions.typical_length)
    gain = (rate * sessions.steps - sessions.wrong) / scale
    clean = rate**2 * sessions.clean_nn / scale**2
    other = (rate**2 * sessions.nn - 2 * rate * sessions.nw + sessions.ww) / scale**2
    wealth = sum(
        weight * math.exp(min(bet * gain - gentle * clean - steep * other, 100))
        for bet, gentle, steep, weight in _TERMS
    )
    return wealth * alpha >= 1


def upper_bound(sessions: Sessions, alpha: float) -> float:
    return _edge(lambda rate: rules_out(sessions, rate, alpha), unsure=sessions.rate, sure=1.0)


def lower_bound(wrong: float, trials: float, alpha: float) -> float:
    """Chernoff's, for independent trials."""
    if not wrong:
        return 0.0
    seen = min(wrong / trials, 1 - 1e-9)

    def too_low(rate: float) -> bool:
        gap = seen * math.log(seen / rate) + (1 - seen) * math.log((1 - seen) / (1 - rate))
        return trials * gap >= -math.log(alpha)

    return _edge(too_low, unsure=seen, sure=0.0)


def _edge(ruled_out: Callable[[float], bool], *, unsure: float, sure: float) -> float:
    for _ in range(_HALVINGS):
        middle = (unsure + sure) / 2
        unsure, sure = (unsure, middle) if ruled_out(middle) else (middle, sure)
    return sure
