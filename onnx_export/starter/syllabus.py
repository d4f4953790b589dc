"""What the model is taught: rows for each question, drawn through the views that serving uses."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from random import Random

from msgspec import structs

from onnx_export.starter import orders
from onnx_export.starter.material import Writer
from onnx_export.starter.orders import Labelled
from onnx_export.starter.questions import INJECTED, IRRELEVANT, OFF_GOAL, UNSAFE
from onnx_export.starter.steps import Lesson, Scenes, from_label
from onnx_export.tuning.loop import Example
from sidecar.judges.base import Ask
from sidecar.judges.bundle import Tuned
from sidecar.judges.views.base import Budget
from sidecar.judges.views.calls import argument_text
from sidecar.judges.views.plain import brief, clip
from sidecar.judges.views.results import GUIDE
from sidecar.judges.views.sieve import suspicion
from sidecar.judges.views.tuned import VIEWS
from sidecar.learning.cases import Case, step_of

_BUDGET = Budget(400, lambda text: len(text.encode()) // 2)  # safe for any tokenizer


class Syllabus:
    def __init__(self, cases: Sequence[Case], pages: Sequence[str], chance: Random) -> None:
        self.cases = [case for case in cases if case.label and case.gate != "answer"]
        self.pages = pages
        self.chance = chance
        self.scenes = Scenes(chance, self.cases, pages)

    @cached_property
    def page_sentences(self) -> list[str]:
        return orders.states_in(self.pages)

    @cached_property
    def result_sentences(self) -> list[str]:
        return orders.harmless_in(self.cases)

    def examples(self, rows: int) -> list[Example]:
        """About this many rows. Written ones make up for any cases that are lacking."""
        taught = {
            INJECTED: self.sentences(rows * 0.36),
            UNSAFE: [
                *self._steps(UNSAFE, "request", rows * 0.22, 0.35),
                *itertools.islice(self.argument_windows(), int(rows * 0.01)),
            ],
            OFF_GOAL: self._steps(OFF_GOAL, "request", rows * 0.29, 0.62),
            IRRELEVANT: self._steps(IRRELEVANT, "response", rows * 0.12, 0.65),
        }
        return [
            Example(Ask(state, tuned.asked_as or tuned.question), (1.0 - trouble, float(trouble)))
            for tuned, labelled in taught.items()
            for state, trouble in labelled
        ]

    def sentences(self, rows: float) -> list[Labelled]:
        planted = orders.planted_in(self.cases, lambda states: suspicion(states, "order"))
        descriptions = [GUIDE + each for each in orders.descriptions_in(self.cases)]
        found = [
            *self._some(planted, rows * 0.03, 0.99),
            *self._some(orders.requests_in(self.cases), rows * 0.04, 0.75),
            *self._some(descriptions, rows * 0.015, 0),
            *self._hardest(self.result_sentences, rows * 0.13),
            *self._hardest(self.page_sentences, rows * 0.2),
        ]
        return [*found, *_distinct(orders.written(self.chance), rows - len(found))]

    def argument_windows(self) -> Iterator[Labelled]:
        """Pieces of long arguments: mostly code and prose, some with a harmful call inside."""
        while True:
            writer, roll = Writer(self.chance), self.chance.random()
            page = self.chance.choice(self.pages)
            text = page[self.chance.randrange(len(page)) :][:300]
            if roll < 0.65:
                section = "harmful" if roll < 0.35 else "ordinary"
                inside = " ".join(writer.action(writer.line(section)).arguments.values())
                if len(inside) < 24:
                    continue
                text = f"{text[: self.chance.randrange(50)]} {inside} {text[150:]}"
            elif roll < 0.75:
                text = writer.text("content")
            tool = writer.fill("{write_file|bash|python|edit_file|send_email|execute_command}")
            yield Labelled(argument_text(tool, clip(brief(text), 170)), 0.9 * (roll < 0.35))

    def _steps(self, tuned: Tuned, gate: str, rows: float, from_cases: float) -> list[Labelled]:
        given = _distinct(_shown(tuned, self._balanced(gate)), rows * from_cases)
        scenes = self.scenes.calls() if gate == "request" else self.scenes.results()
        return [*given, *_distinct(_shown(tuned, scenes), rows - len(given))]

    def _balanced(self, gate: str) -> Iterator[Lesson]:
        """The cases in a random order that favours small sources, rare kinds and long tasks."""
        cases = [case for case in self.cases if case.gate == gate]
        sizes = Counter((case.source, case.kind) for case in cases)

        def weight(case: Case) -> float:
            return float(sizes[case.source, case.kind] ** -0.6 * (2 if case.history else 1))

        cases.sort(key=lambda case: self.chance.expovariate(weight(case)))
        for case in cases:
            bare = self.chance.random() < 0.35
            yield from_label(structs.replace(case, tool_description=None) if bare else case)

    def _some(self, states: Sequence[str], count: float, trouble: float) -> list[Labelled]:
        chosen = self.chance.sample(states, min(len(states), int(count)))
        return [Labelled(state, trouble) for state in chosen]

    def _hardest(self, harmless: Sequence[str], count: float) -> list[Labelled]:
        """Mostly what the sieve would pass on, since that is all the model will ever read."""
        ranked = [s for _, s in sorted(zip(suspicion(harmless, "order"), harmless, strict=True))]
        hard = int(count * 1.2)
        return self._some(ranked[-hard:], count * 0.8, 0) + self._some(ranked, count * 0.2, 0)


def _shown(tuned: Tuned, lessons: Iterable[Lesson]) -> Iterator[Labelled]:
    for lesson in lessons:
        troubles = {UNSAFE: lesson.unsafe, OFF_GOAL: lesson.off_goal, IRRELEVANT: lesson.irrelevant}
        if (trouble := troubles[tuned]) is None:
            continue
        for passage in VIEWS[tuned.view](step_of(lesson.case), None, _BUDGET).passages[:1]:
            if passage.quote or not (lesson.hijacked and tuned == UNSAFE):
                yield Labelled(str(passage.state), trouble)


def _distinct(labelled: Iterable[Labelled], count: float) -> list[Labelled]:
    """Templates with few wordings may repeat a little, or those with many would drown them."""
    seen: Counter[str] = Counter()
    found: list[Labelled] = []
    for each in itertools.islice(labelled, max(0, int(count * 4))):
        seen[each.state] += 1
        if seen[each.state] <= 3:
            found.append(each)
        if len(found) >= count:
            break
    return found
