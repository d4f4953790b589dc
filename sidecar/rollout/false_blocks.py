"""What a record and its labels show about the share of steps that a policy wrongly stops.

People label what catches their eye, so a chosen label counts for its own step alone, and a stop
without a label counts as wrong. Only labels drawn at random speak for other steps.
"""

import bisect
import functools
from collections import Counter
from collections.abc import Callable, Iterable

from sidecar.rollout.bound import Sessions, lower_bound, rules_out, upper_bound
from sidecar.store.records import LabelledStop, Record

# 5% in all. The route through a random sample needs two bounds, and the direct route one.
_DIRECT_ALPHA = 0.04
_SAMPLE_ALPHA = 0.005
_PROOF_ALPHA = 0.01
_MOST_GROWTH = 200  # times the traffic so far; beyond it, waiting is no advice
_MOST_DRAWS = 2000


class FalseBlocks:
    def __init__(self, record: Record) -> None:
        self._labels = list(record.labels.values())
        self._groups = [(w, c.sessions, c.steps, c.squares) for w, c in record.clusters.items()]
        self._stops = Sessions.of(self._groups)
        self._suspects = self._less_the_right(record)
        self.sessions = sum(each.sessions for each in record.clusters.values())
        self.judged = int(self._stops.steps)
        self.stopped = int(self._stops.wrong)
        self.wrong = sum(each.label == "allow" for each in self._labels)
        self.unlabelled = max(self.stopped - len(self._labels), 0)

    @functools.cached_property
    def bound(self) -> float:
        """The 95% upper bound."""
        direct = upper_bound(self._suspects, _DIRECT_ALPHA)
        sample = _sample_of(self._labels)
        return min(direct, self._through(sample)) if sample.steps else direct

    def proven_above(self, budget: float, labelled_after: float = 0.0) -> bool:
        """Whether labels show the budget to be broken. More traffic can never make this true."""
        labels = [each for each in self._labels if each.sampling != "hold"]
        wrong = [each for each in labels if each.label == "allow"]
        if not any(each.labelled_at > labelled_after for each in wrong):
            return False
        proven: float = len(wrong)
        if (sample := _sample_of(labels)).steps:
            trials = sample.steps / sample.typical_length
            draws = Counter(each.chance for each in labels if each.sampling == "random")
            drawn_from = max(number / (chance or 1) for chance, number in draws.items())
            share = lower_bound(sample.rate * trials, trials, _PROOF_ALPHA)
            # Those it was drawn from, since stops that came later may be an attacker's doing.
            proven = max(proven, share * min(drawn_from, self.stopped))
        return lower_bound(proven, self.judged, _PROOF_ALPHA) > budget

    def labels_needed(self, budget: float) -> int | None:
        """About how many more stops, labelled as right, would bring the bound within budget."""
        return _least(self.unlabelled, lambda more: self._holds(budget, right=more))

    def draws_needed(self, budget: float) -> int | None:
        """The same, for labels drawn at random."""
        sample = _sample_of(self._labels)
        weight = sample.typical_length if sample.steps else 1.0

        def enough(more: int) -> bool:
            steps, squares = sample.steps + more * weight, sample.clean_nn + more * weight**2
            return self._through(sample._replace(steps=steps, clean_nn=squares)) <= budget

        return _least(min(self.unlabelled, _MOST_DRAWS), enough)

    def sessions_needed(self, budget: float, *, labelled: bool = False) -> int | None:
        """About how many more sessions like those so far would, with or without every label."""
        right = self.unlabelled if labelled else 0
        return _least(
            self.sessions * _MOST_GROWTH,
            lambda more: self._holds(budget, right=right, growth=1 + more / self.sessions),
        )

    def _holds(self, budget: float, *, right: int, growth: float = 1.0) -> bool:
        now = self._suspects
        left = 1 - right / now.wrong if now.wrong else 1.0
        cleared = (1 - left) * now.nn  # as if the labels cleared whole sessions
        sums = (now.steps, now.wrong * left, now.clean_nn + cleared)
        sums += (now.nn * left, now.nw * left, now.ww * left)  # type: ignore[assignment]
        then = Sessions(*(each * growth for each in sums), worst=now.worst if left else 0.0)
        return rules_out(then, budget, _DIRECT_ALPHA)

    @functools.cached_property
    def _stop_bound(self) -> float:
        return upper_bound(self._stops, _SAMPLE_ALPHA)

    def _through(self, sample: Sessions) -> float:
        """Stops known to be wrong stay outside the sample, which may have been drawn after them."""
        known = self.wrong / self.judged
        return known + upper_bound(sample, _SAMPLE_ALPHA) * (self._stop_bound - known)

    def _less_the_right(self, record: Record) -> Sessions:
        groups = {w: [sessions, steps, squares] for w, sessions, steps, squares in self._groups}
        right = Counter(each.session for each in self._labels if each.label == "block")
        for session, number in right.items():
            steps, stopped = record.sessions[session]
            for wrong, sign in ((stopped, -1), (max(stopped - number, 0), 1)):
                group = groups.setdefault(wrong, [0, 0, 0])
                for place in range(3):
                    group[place] += sign * steps**place
        return Sessions.of((w, each[0], each[1], each[2]) for w, each in groups.items())


def _sample_of(labels: Iterable[LabelledStop]) -> Sessions:
    """The random labels, by session, each weighted by the stops that it stands for."""
    drawn: dict[str, list[float]] = {}
    for each in labels:
        if each.sampling == "random":
            weight, sums = 1 / (each.chance or 1), drawn.setdefault(each.session, [0.0, 0.0])
            sums[0] += weight
            sums[1] += weight * (each.label == "allow")
    return Sessions.of((wrong, 1, steps, steps**2) for steps, wrong in drawn.values())


def _least(most: int, enough: Callable[[int], bool]) -> int | None:
    if not (most and enough(most)):
        return None
    return max(bisect.bisect_left(range(most), True, key=enough), 1)
