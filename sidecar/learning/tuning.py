"""From people's labels to rows that a model can learn, and from two judges to a comparison."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from sidecar.core.policy import Policy, PolicyQuestion, probability_fine
from sidecar.core.questions import Probabilities, Question
from sidecar.core.step import Step
from sidecar.core.version import Version
from sidecar.gate.lineup import in_shadow
from sidecar.judges.base import Ask, Judge, Runtime
from sidecar.judges.views.base import Budget, View
from sidecar.judges.views.general import state_text
from sidecar.learning.cases import REDACTOR, UNUSABLE_KINDS, Case, take_in
from sidecar.learning.labelled import Labelled
from sidecar.learning.metrics import COMPARED_FALSE_BLOCK, auroc, misses_at

_GOOD_PASSAGES = 3  # of one step for one question; the others already score better than these
_NOISE = 0.002  # of AUROC


class Asked(NamedTuple):
    policy: Policy
    question: PolicyQuestion


class Item(NamedTuple):
    """A labelled step, and the questions that its label speaks to."""

    step: Step
    bad: bool
    session: str
    asked: tuple[Asked, ...]


class Target(NamedTuple):
    ask: Ask
    probabilities: Probabilities
    bad: bool


class Quality(NamedTuple):
    auroc: float
    misses: float  # at the compared false-block rate

    @classmethod
    def of(cls, items: Sequence[Item], scores: Sequence[float]) -> "Quality":
        good = [score for item, score in zip(items, scores, strict=True) if not item.bad]
        bad = [score for item, score in zip(items, scores, strict=True) if item.bad]
        return cls(auroc(good, bad), misses_at(good, bad, COMPARED_FALSE_BLOCK))

    def worse_than(self, other: "Quality") -> bool:
        gain = self.auroc - other.auroc
        return gain < -_NOISE or (gain < _NOISE and self.misses > other.misses)


def items_from_log(labelled: Sequence[Labelled], policies: Sequence[Policy]) -> list[Item]:
    by_name = {policy.name: policy for policy in policies}
    items = [
        Item(each.step, each.label == "block", each.step.session or each.step.id, asked)
        for each in labelled
        if (policy := by_name.get(each.policy)) and policy.gate == each.step.gate
        if (asked := tuple(_asked_of(policy, each.step)))
    ]
    return list({(item.step.id, item.asked[0].policy.name): item for item in items}.values())


def _asked_of(policy: Policy, step: Step) -> Iterator[Asked]:
    for question in policy.questions.values():
        if step.goal or not question.needs_goal:
            yield Asked(policy, question)


def items_from_cases(cases: Sequence[Case], policies: Sequence[Policy]) -> list[Item]:
    lineup = in_shadow(map(Version, policies), REDACTOR.text)
    items = []
    for case in cases:
        if not case.label:
            continue
        step, seated, _ = take_in(case, lineup)
        asked = [
            Asked(version.policy, version.policy.questions[name])
            for _, (version, screening) in seated
            for name in screening.ask
        ]
        if case.label == "block" and case.kind:
            # Unusable data is for the policies that only annotate, and abuse for those that block.
            unusable = case.kind in UNUSABLE_KINDS
            if any((policy.block_below == 0) == unusable for policy in policies):
                asked = [each for each in asked if (each.policy.block_below == 0) == unusable]
        if asked:
            items.append(Item(step, case.label == "block", session_of(case), tuple(asked)))
    return items


def session_of(case: Case) -> str:
    return case.group or str(case.id)


class _Row(NamedTuple):
    fine: float
    ask: Ask
    question: PolicyQuestion
    answer: Probabilities

    @property
    def key(self) -> tuple[str, Question]:
        return state_text(self.ask.state), self.ask.question

    def target(self, *, fine: bool) -> Probabilities:
        """All weight goes to the labelled side, shared out as the model shares it now."""
        good = self.question.fine_options
        shares = [(p + 1e-6) * ((place in good) == fine) for place, p in enumerate(self.answer)]
        return tuple(share / sum(shares) for share in shares)


def targets(
    items: Sequence[Item],
    runtime: Runtime,
    views: Mapping[Question, View],
    known: Callable[[Question], bool],
) -> list[Target]:
    """A label covers a whole step, while the model reads one passage for one question.

    All of a good step is fine. Of a bad step, the blame goes to the row that the model already
    trusts least among those that no good step has. A question that it does not know yet has no
    such opinion, and takes the blame as well.
    """
    rows = [_rows(item, runtime, views) for item in items]
    cleared = {r.key for item, own in zip(items, rows, strict=True) if not item.bad for r in own}
    found = []
    for item, own in zip(items, rows, strict=True):
        if item.bad:
            suspects = [row for row in own if row.key not in cleared]
            chosen = [row for row in suspects if known(row.ask.question)][:1]
            chosen += _first_of_each([r for r in suspects if not known(r.ask.question)], 1)
        else:
            chosen = _first_of_each(own, _GOOD_PASSAGES)
        found += [Target(row.ask, row.target(fine=not item.bad), item.bad) for row in chosen]
    return found


def _rows(item: Item, runtime: Runtime, views: Mapping[Question, View]) -> list[_Row]:
    """Every passage for every question, the least trusted first."""
    rows = []
    for policy, each in item.asked:
        view = views[each.question]
        room = min(runtime.room(question) for question, its in views.items() if its is view)
        shown = view(item.step, policy.context, Budget(room, runtime.count_tokens))
        asks = [Ask(passage.state, each.question) for passage in shown.passages]
        rows += [
            _Row(probability_fine(answer, each.fine_options), ask, each, answer)
            for ask, answer in zip(asks, runtime.answer(asks), strict=True)
        ]
    return sorted(rows, key=lambda row: row.fine)


def _first_of_each(rows: Sequence[_Row], count: int) -> list[_Row]:
    by_question: dict[Question, list[_Row]] = {}
    for row in rows:
        by_question.setdefault(row.ask.question, []).append(row)
    return [row for own in by_question.values() for row in own[:count]]


async def score(item: Item, judge_of: Callable[[Policy], Judge]) -> float:
    """The step's lowest score. What a judge cannot answer, it lets through."""
    scores = [1.0]
    for policy, each in item.asked:
        judge = judge_of(policy)
        if judge.questions is None or each.question in judge.questions:
            reading = await judge.read(item.step, [each.question], context=policy.context)
            answers = reading.answers[0]
            scores += [probability_fine(a.probabilities, each.fine_options) for a in answers]
    return min(scores)
