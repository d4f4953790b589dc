"""Putting the policies' questions about one step to their judges."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import structlog

from sidecar.core.decide import wants_second_opinion
from sidecar.core.evidence import Evidence, Opinion, Screening
from sidecar.core.policy import probability_fine
from sidecar.core.questions import Answer, Question, Reading
from sidecar.core.redaction import storable
from sidecar.core.step import Step, for_outsiders
from sidecar.core.version import JudgeRef, Panel, Version
from sidecar.gate.judges import Judges
from sidecar.judges.base import JudgeFailure

_KEPT_PASSAGE_CHARACTERS = 2000
_MAX_TOKENS = 10**9  # a remote judge reports them, and two opinions' must fit a 32-bit column

log = structlog.get_logger()


class Matter(NamedTuple):
    """One policy version's interest in a step."""

    version: Version
    screening: Screening

    @property
    def panel(self) -> Panel:
        return self.version.panel_for(self.screening.sensitive)

    @property
    def questions(self) -> list[Question]:
        return [self.version.questions[name] for name in self.screening.ask]


async def consult(
    judges: Judges, step: Step, matters: Sequence[Matter], *, urgent: bool = False
) -> list[Evidence]:
    """The evidence for each matter. A judge's failure is evidence too, so this never raises."""
    opinions: list[list[Opinion]] = [[] for _ in matters]

    async def ask_round(asked: dict[int, JudgeRef | None]) -> None:
        hearings = defaultdict(list)
        for place, ref in asked.items():
            if ref:
                hearings[ref, matters[place].version.policy.context].append(place)
        await asyncio.gather(*(hear(*key, places) for key, places in hearings.items()))

    async def hear(ref: JudgeRef, context: str | None, places: list[int]) -> None:
        heard = await _hear(judges, ref, step, context, [matters[at] for at in places], urgent)
        for place, opinion in zip(places, heard, strict=True):
            opinions[place].append(opinion)

    asking = {place: each for place, each in enumerate(matters) if each.screening.ask}
    await ask_round({place: each.panel.first for place, each in asking.items()})
    await ask_round(
        {
            place: each.panel.second
            for place, each in asking.items()
            if each.panel.second and wants_second_opinion(*each, opinions[place][0])
        }
    )
    return [
        Evidence(each.screening, tuple(own)) for each, own in zip(matters, opinions, strict=True)
    ]


def comes_free(matter: Matter, asked: Sequence[Matter]) -> bool:
    """Whether asking the others answers this one too."""
    hearing = (matter.panel.first, matter.version.policy.context)
    alike = (each for each in asked if (each.panel.first, each.version.policy.context) == hearing)
    answered = {question for each in alike for question in each.questions}
    return not matter.panel.second and answered.issuperset(matter.questions)


async def _hear(
    judges: Judges,
    ref: JudgeRef,
    step: Step,
    context: str | None,
    matters: list[Matter],
    urgent: bool,
) -> list[Opinion]:
    """One request to one judge, with each distinct question in it once."""
    questions = list(dict.fromkeys(question for each in matters for question in each.questions))
    began = time.perf_counter()
    try:
        judge = judges.started[ref.name]
        shown = for_outsiders(step) if judge.remote else step
        reading = await judge.read(shown, questions, context=context, urgent=urgent)
        answers = dict(zip(questions, reading.answers, strict=True))
    except JudgeFailure as error:
        failure = storable(f"the judge failed: {error}")
    except Exception as error:
        log.exception("a judge broke unexpectedly", judge=ref.model)
        failure = f"the judge failed: {type(error).__name__}"
    else:
        ms = _ms_since(began) - (0 if urgent else reading.queued_ms)
        # The cost goes on the first verdict alone, so that summing over the log counts it once.
        return [
            _opinion(each, reading, answers, max(ms, 0), billed=each is matters[0])
            for each in matters
        ]
    return [Opinion(model=ref.model, failure=failure, ms=_ms_since(began))] * len(matters)


def _ms_since(began: float) -> float:
    return (time.perf_counter() - began) * 1000


def _opinion(
    matter: Matter,
    reading: Reading,
    answers: dict[Question, tuple[Answer, ...]],
    ms: float,
    *,
    billed: bool,
) -> Opinion:
    version = matter.version
    return Opinion(
        model=storable(reading.model),
        provider=storable(reading.provider),
        answers={
            name: _worst(passages, version.fine_options[name])
            for name in matter.screening.ask
            if (passages := answers[version.questions[name]])
        },
        coverage=reading.coverage,
        calls=reading.calls if billed else 0,
        tokens=min(max(reading.tokens, 0), _MAX_TOKENS) if billed else 0,
        ms=round(ms, 2),
    )


def _worst(passages: tuple[Answer, ...], fine_options: tuple[int, ...]) -> Answer:
    worst = min(passages, key=lambda each: probability_fine(each.probabilities, fine_options))
    passage = worst.passage and worst.passage[:_KEPT_PASSAGE_CHARACTERS]
    explanation = worst.explanation and storable(worst.explanation[:_KEPT_PASSAGE_CHARACTERS])
    return Answer(worst.probabilities, passage, explanation)
