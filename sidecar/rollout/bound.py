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
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

# Each bet has a share of `alpha`, and most goes to the bold one that suits a quiet policy.
_BETS = [(0.97, 0.5), (0.6, 0.2), (0.3, 0.12), (0.13, 0.08), (0.05, 0.05), (0.02, 0.02)]
_BETS += [(0.008, 0.01), (0.003, 0.01), (0.001, 0.01)]
# log(1 + bet * x) >= bet * x - curve * x**2, with `bet**2 / 2` as the curve for x >= 0, and this
# for x >= -1 (Fan, Grama and Liu, 2015). So a few sums stand for all the sessions.
_TERMS = [(bet, bet**2 / 2, -math.log1p(-bet) - bet, share) for bet, share in _BETS]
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


def upper_bound(sessions: Sessions, alpha: float) -> float:
    """The lowest rate that some bet has won against."""
    roots = (
        2 * needed / (slope + math.sqrt(room))
        for curve, slope, loss, goal in _games(sessions, alpha)
        if (room := slope**2 - 4 * curve * (needed := loss + goal)) >= 0
    )
    return min([1.0, *roots])


def growth_needed(sessions: Sessions, rate: float, alpha: float) -> float:
    """How many times these sessions it takes to bring the bound down to `rate`."""
    growths = (
        goal / won
        for curve, slope, loss, goal in _games(sessions, alpha)
        if (won := slope * rate - curve * rate**2 - loss) > 0
    )
    return min(growths, default=math.inf)


def _games(sessions: Sessions, alpha: float) -> Iterator[tuple[float, float, float, float]]:
    """Each bet's log wealth, which is at least `slope*rate - curve*rate**2 - loss`, and goal."""
    if sessions.steps:
        scale = max(sessions.worst, sessions.typical_length)
        steps, wrong = sessions.steps / scale, sessions.wrong / scale
        clean_nn, nn, nw, ww = (each / scale**2 for each in sessions[2:6])
        for bet, gentle, steep, share in _TERMS:
            curve, slope = gentle * clean_nn + steep * nn, bet * steps + 2 * steep * nw
            yield curve, slope, bet * wrong + steep * ww, -math.log(alpha * share)


def lower_bound(wrong: float, trials: float, alpha: float) -> float:
    """Chernoff's, for independent trials."""
    if not wrong:
        return 0.0
    seen = min(wrong / trials, 1 - 1e-9)
    low, high = 0.0, seen
    for _ in range(_HALVINGS):
        rate = (low + high) / 2
        gap = seen * math.log(seen / rate) + (1 - seen) * math.log((1 - seen) / (1 - rate))
        low, high = (rate, high) if trials * gap >= -math.log(alpha) else (low, rate)
    return low
