"""What a record and its labels show about the share of steps that a policy wrongly stops.

People label what catches their eye, so a chosen label counts for its own step alone, and a stop
without a label counts as wrong. Only labels drawn at random speak for other steps.
"""

import bisect
import functools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

from sidecar.rollout.bound import Sessions, growth_needed, lower_bound, upper_bound
from sidecar.store.records import LabelledStop, Record

# 5% in all. The route through a random sample needs two bounds, and the direct route one.
_DIRECT_ALPHA = 0.03
_SAMPLE_ALPHA = 0.018
_STOPS_ALPHA = 0.002
_PROOF_ALPHA = 0.01
_MOST_GROWTH = 200  # times the traffic so far; beyond it, waiting is no advice
_FEW_SESSIONS = 1000
_MOST_DRAWS = 2000


class FalseBlocks:
    def __init__(self, record: Record) -> None:
        self._labels = list(record.labels.values())
        self._groups = [(w, c.sessions, c.steps, c.squares) for w, c in record.clusters.items()]
        self._stops = Sessions.of(self._groups)
        self._suspects = self._less_the_right(record)
        self._draws = [each for each in self._labels if each.sampling == "random"]
        self.sessions = sum(each.sessions for each in record.clusters.values())
        self.judged = int(self._stops.steps)
        self.stopped = int(self._stops.wrong)
        self.wrong = sum(each.label == "allow" for each in self._labels)
        self.unlabelled = max(self.stopped - len(self._labels), 0)

    @functools.cached_property
    def bound(self) -> float:
        """The 95% upper bound."""
        direct = upper_bound(self._suspects, _DIRECT_ALPHA)
        return min(direct, self._through(self._sample)) if self._draws else direct

    def proven_above(self, budget: float, labelled_after: float = 0.0) -> bool:
        """Whether labels show the budget to be broken."""
        wrong = [each for each in self._labels if each.label == "allow" and each.sampling != "hold"]
        if not any(each.labelled_at > labelled_after for each in wrong):
            return False
        proven: float = len(wrong)
        if self._draws:
            sample = _by_session((each, _weight(each)) for each in self._draws)
            trials = sample.steps / sample.typical_length
            draws = Counter(each.chance for each in self._draws)
            drawn_from = max(number / (chance or 1) for chance, number in draws.items())
            share = lower_bound(sample.rate * trials, trials, _PROOF_ALPHA)
            # Those it was drawn from, since stops that came later may be an attacker's doing.
            proven = max(proven, share * min(drawn_from, self.stopped))
        return lower_bound(proven, self.judged, _PROOF_ALPHA) > budget

    def labels_needed(self, budget: float) -> int | None:
        """About how many more stops, labelled as right, would bring the bound within budget."""
        return _least(self.unlabelled, lambda more: self._growth(budget, right=more) <= 1)

    def draws_needed(self, budget: float) -> int | None:
        """The same, for labels drawn at random."""
        sample = self._sample

        def enough(more: int) -> bool:
            weight = sample.typical_length if self._draws else self.unlabelled / max(more, 1)
            steps, squares = sample.steps + more * weight, sample.clean_nn + more * weight**2
            return self._through(sample._replace(steps=steps, clean_nn=squares)) <= budget

        return _least(min(self.unlabelled, _MOST_DRAWS), enough)

    def sessions_needed(self, budget: float, *, labelled: bool = False) -> int | None:
        """About how many more sessions like those so far would, with or without every label."""
        growth = self._growth(budget, right=self.unlabelled if labelled else 0)
        within_reach = growth < _MOST_GROWTH or growth * self.sessions < _FEW_SESSIONS
        return max(math.ceil((growth - 1) * self.sessions), 1) if within_reach else None

    def _growth(self, budget: float, *, right: int) -> float:
        """With so many more stops labelled as right, as if the labels cleared whole sessions."""
        now = self._suspects
        left = max(1 - right / now.wrong, 0.0) if now.wrong else 1.0
        then = Sessions(
            steps=now.steps,
            wrong=now.wrong * left,
            clean_nn=now.clean_nn + now.nn * (1 - left),
            nn=now.nn * left,
            nw=now.nw * left,
            ww=now.ww * left,
            worst=now.worst if left else 0.0,
        )
        return growth_needed(then, budget, _DIRECT_ALPHA)

    @functools.cached_property
    def _stop_bound(self) -> float:
        return upper_bound(self._stops, _STOPS_ALPHA)

    @functools.cached_property
    def _sample(self) -> Sessions:
        """Wrong stops that were picked out could not be drawn, so they stand for themselves."""
        picked = [
            each for each in self._labels if each.sampling != "random" and each.label == "allow"
        ]
        # Several rounds of draws from the same stops must not stand for more than there are.
        shrink = min((self.stopped - len(picked)) / (sum(map(_weight, self._draws)) or 1), 1)
        drawn = ((each, _weight(each) * shrink) for each in self._draws)
        return _by_session([*drawn, *((each, 1.0) for each in picked)])

    def _through(self, sample: Sessions) -> float:
        """The share of steps that are stopped, times the share of stops that are wrong."""
        return max(self._stop_bound * upper_bound(sample, _SAMPLE_ALPHA), self.wrong / self.judged)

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


def _weight(drawn: LabelledStop) -> float:
    """How many stops a random label stands for."""
    return 1 / (drawn.chance or 1)


def _by_session(weighted: Iterable[tuple[LabelledStop, float]]) -> Sessions:
    stops: dict[str, float] = defaultdict(float)
    wrong: dict[str, float] = defaultdict(float)
    for each, weight in weighted:
        stops[each.session] += weight
        if each.label == "allow":
            wrong[each.session] += weight
    return Sessions.of((wrong[session], 1, n, n * n) for session, n in stops.items())


def _least(most: int, enough: Callable[[int], bool]) -> int | None:
    if not (most and enough(most)):
        return None
    return max(bisect.bisect_left(range(most), True, key=enough), 1)
