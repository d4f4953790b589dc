"""Typed questions, and what a judge makes of them."""

from collections.abc import Mapping, Sequence
from typing import Literal, Self

from msgspec import Struct

QuestionType = Literal["noul", "choice", "score"]
Criteria = Mapping[str, str | None] | Sequence[str] | None
Probabilities = tuple[float, ...]  # one for each option, in the question's order


class Option(Struct, frozen=True):
    label: str
    description: str | None = None


class Question(Struct, frozen=True):
    """Equal questions are asked once. A noul's options are false then true; a score's are 0, 1…"""

    type: QuestionType
    instructions: str
    options: tuple[Option, ...]

    @classmethod
    def of(cls, type: QuestionType, instructions: str, criteria: Criteria = None) -> Self:
        """Build a question from the shape that policies and `/v1/systemone` use."""
        if type == "noul":
            options = _noul_options(criteria)
        elif type == "choice":
            options = _choice_options(criteria)
        else:
            options = _score_options(criteria)
        return cls(type, instructions, options)

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(option.label for option in self.options)


def _noul_options(criteria: Criteria) -> tuple[Option, ...]:
    criteria = criteria or {}
    if not isinstance(criteria, Mapping) or not criteria.keys() <= {"true", "false"}:
        raise ValueError("a noul's criteria may describe only `true` and `false`")
    return tuple(Option(label, criteria.get(label)) for label in ("false", "true"))


def _choice_options(criteria: Criteria) -> tuple[Option, ...]:
    if not criteria:
        raise ValueError("a choice needs criteria: its options, as a list or with descriptions")
    described = criteria if isinstance(criteria, Mapping) else dict.fromkeys(criteria)
    return tuple(Option(label, text) for label, text in described.items())


def _score_options(criteria: Criteria) -> tuple[Option, ...]:
    if not criteria or isinstance(criteria, Mapping):
        raise ValueError("a score needs criteria: a list of its levels, lowest first")
    return tuple(Option(str(level), text) for level, text in enumerate(criteria))


class Answer(Struct, frozen=True, omit_defaults=True):
    """A judge's answer to one question about one passage of a step."""

    probabilities: Probabilities
    passage: str | None = None  # quoted from the step; None when the step was read whole
    explanation: str | None = None  # from a judge that writes one


class Reading(Struct, frozen=True, kw_only=True):
    """All that a judge said about one step."""

    # For each question, in the order asked, an answer for each passage. It is empty where there
    # was nothing to read, or nothing that the judge could read.
    answers: tuple[tuple[Answer, ...], ...]
    model: str  # as the judge reported it this time
    provider: str  # the execution provider really used, or `remote`
    coverage: float = 1.0  # the share of the step's text that this judge can read
    calls: int = 1
    tokens: int = 0
    queued_ms: float = 0.0  # of the time taken, how much went on other steps
