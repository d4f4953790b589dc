"""A job becomes asks for the model, and their answers become a reading."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec

from sidecar.core.questions import Answer, Probabilities, Question, Reading
from sidecar.judges.base import Ask, Runtime, StateTooLong, UnfitQuestion
from sidecar.judges.jobs import Job
from sidecar.judges.views.base import Budget, Passage, Shown, View
from sidecar.judges.views.general import general_view, state_text

_HOPELESS_CHARS_A_TOKEN = 64  # tokenising such a state would only hold up other jobs


class Row(NamedTuple):
    ask: Ask
    key: bytes  # equal for equal asks
    cost: int  # grows with the time that the model needs for it


class Plan(NamedTuple):
    groups: list[list[Row]]  # the rows of one state stay together; the longest state is first
    layout: list[list[tuple[bytes, str | None]]]  # by question and passage: its key and quote
    coverage: float
    tokens: int  # of the states, each counted once


class Planner:
    def __init__(self, runtime: Runtime, model: str, views: Mapping[Question, View] | None) -> None:
        """`views` holds all the questions of a tuned model, and is None for a general one."""
        self._runtime = runtime
        self._model = model
        self._views = views

    def plan(self, job: Job) -> Plan:
        groups: dict[bytes, list[Row]] = {}
        layout: dict[Question, list[tuple[bytes, str | None]]] = {}
        coverage = 1.0
        for view, questions in self._by_view(job.questions).items():
            shown = self._show(job, view, questions)
            coverage = min(coverage, shown.coverage)
            states = [_fingerprint(passage.state) for passage in shown.passages]
            for question in questions:
                asked, asked_size = _fingerprint(question)
                layout[question] = []
                for passage, (state, size) in zip(shown.passages, states, strict=True):
                    row = Row(Ask(passage.state, question), state + asked, size + asked_size // 4)
                    groups.setdefault(state, []).append(row)
                    layout[question].append((row.key, passage.quote))
        by_length = sorted(groups.values(), key=lambda rows: -rows[0].cost)
        tokens = sum(self._runtime.count_tokens(state_text(row.ask.state)) for row, *_ in by_length)
        return Plan(by_length, [layout[question] for question in job.questions], coverage, tokens)

    def reading(self, plan: Plan, answers: Mapping[bytes, Probabilities], queued: float) -> Reading:
        return Reading(
            answers=tuple(
                tuple(Answer(answers[key], quote) for key, quote in passages)
                for passages in plan.layout
            ),
            model=self._model,
            provider=self._runtime.provider,
            coverage=plan.coverage,
            tokens=plan.tokens,
            queued_ms=queued * 1000,
        )

    def _by_view(self, questions: Sequence[Question]) -> dict[View, list[Question]]:
        grouped: dict[View, list[Question]] = {}
        for question in dict.fromkeys(questions):
            view = general_view if self._views is None else self._views.get(question)
            if view is None:
                raise UnfitQuestion(
                    f"{self._model} is tuned, and answers only its own questions, word for word"
                )
            grouped.setdefault(view, []).append(question)
        return grouped

    def _show(self, job: Job, view: View, questions: Sequence[Question]) -> Shown:
        # A tuned model's states must not depend on which of its questions are asked together.
        sharing = [each for each, its in (self._views or {}).items() if its is view] or questions
        room = min(map(self._runtime.room, sharing))
        if job.step is None:
            assert job.state is not None
            if len(state_text(job.state)) > room * _HOPELESS_CHARS_A_TOKEN:
                raise StateTooLong(f"the state is far longer than this model's {room} tokens")
            return Shown([Passage(job.state)])
        return view(job.step, job.context, Budget(room, self._runtime.count_tokens))


def _fingerprint(value: object) -> tuple[bytes, int]:
    text = msgspec.json.encode(value)
    return hashlib.blake2b(text, digest_size=16).digest(), len(text)
