"""TypeSafe's `/v1/systemone` shapes, for the client and for the service."""

import json
from typing import Annotated, Any

from msgspec import Meta, Struct

from sidecar.core.questions import Probabilities, Question, QuestionType
from sidecar.judges.base import JudgeFailure, State

SYSTEM_ONE_PATH = "/v1/systemone"
MODELS_PATH = "/v1/models"
TOO_LONG = "max_tokens_exceeded"

# Our own service also takes whole jobs, and says so in a header of every reply.
JOBS_PATH = "/v1/jobs"
SERVICE_HEADER = "Graygate-Judge"

_Probability = Annotated[float, Meta(ge=0, le=1)]
_ROUNDING = 0.005  # TypeSafe rounds each probability to two decimals


class WireQuestion(Struct, omit_defaults=True):
    type: QuestionType
    instructions: State | None = None
    criteria: dict[str, Any] | list[Any] | None = None

    @classmethod
    def of(cls, question: Question) -> "WireQuestion":
        described = {option.label: option.description for option in question.options}
        if question.type == "score":
            return cls("score", question.instructions, list(described.values()))
        if question.type == "choice":
            return cls("choice", question.instructions, described)
        # Some servers take both of a noul's criteria or neither.
        both = {label: text or "Anything else" for label, text in described.items()}
        return cls("noul", question.instructions, both if any(described.values()) else None)

    def question(self) -> Question:
        """Raises `ValueError` if it is not one that can be asked."""
        criteria: dict[str, str | None] | list[str]
        if isinstance(self.criteria, dict):
            criteria = {label: _text(each) or None for label, each in self.criteria.items()}
        else:
            criteria = [_text(each) for each in self.criteria or ()]
        question = Question.of(self.type, _text(self.instructions), criteria)
        if self.type == "noul" and not (self.instructions or criteria):
            raise ValueError("a noul needs instructions or criteria")
        return question


class Request(Struct, omit_defaults=True):
    state: State
    questions: Annotated[dict[str, WireQuestion], Meta(min_length=1)]
    model: str | None = None


class WireAnswer(Struct):
    type: str
    noul: _Probability | None = None
    probabilities: dict[str, _Probability] | None = None


class Usage(Struct):
    input_tokens: int | None = None
    # laya-serve cuts a long state and answers all the same; only these tell.
    truncated: bool = False
    state_tokens: int = 0
    state_tokens_dropped: int = 0


class Reply(Struct):
    answers: dict[str, WireAnswer]
    model: str | None = None
    usage: Usage | None = None

    def probabilities(self, id: str, question: Question) -> Probabilities:
        answer = self.answers.get(id)
        if answer is None or answer.type != question.type:
            raise JudgeFailure(f"the judge left a {question.type} question unanswered")
        if question.type == "noul":
            if answer.noul is None:
                raise JudgeFailure("the judge's answer to a noul has no probability")
            return (1 - answer.noul, answer.noul)
        found = answer.probabilities or {}
        if found.keys() != set(question.labels):
            raise JudgeFailure("the judge's answer has other options than the question")
        total = sum(found.values())
        if not total or abs(total - 1) > _ROUNDING * (len(found) + 2):
            raise JudgeFailure("the judge's probabilities do not add up to 1")
        return tuple(found[label] / total for label in question.labels)


class ModelCard(Struct):
    name: str
    description: str = ""
    release_date: str = ""
    questions: tuple[Question, ...] | None = None  # ours: all that a tuned model can answer


class Models(Struct):
    models: Annotated[list[ModelCard], Meta(min_length=1)]


class Detail(Struct):
    error_type: str
    message: str


class Error(Struct):
    detail: Detail


def written_answer(asked: WireQuestion, question: Question, found: Probabilities) -> dict[str, Any]:
    """An answer as TypeSafe writes it, with its formulas for `confidence`."""
    if question.type == "noul":
        return {"type": "noul", "noul": found[1]}
    count = len(found)
    best = max(range(count), key=found.__getitem__)
    answer: dict[str, Any] = {
        "type": question.type,
        "probabilities": dict(zip(question.labels, found, strict=True)),
    }
    if question.type == "choice":
        confidence = (count * found[best] - 1) / (count - 1) if count > 1 else 1.0
        return answer | {"choice": question.labels[best], "confidence": max(0.0, confidence)}
    spread = sum(p * abs(level - best) for level, p in enumerate(found))
    uniform = sum(abs(level - (count - 1) / 2) for level in range(count)) / count
    return answer | {
        "score": sum(level * p for level, p in enumerate(found)),
        "confidence": max(0.0, 1 - spread / uniform) if uniform else 1.0,
        "legend": dict(zip(question.labels, asked.criteria or (), strict=True)),
    }


def _text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)
