"""The one interface of every judge, and of the models behind the local ones."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Protocol

from sidecar.core.questions import Probabilities, Question, Reading
from sidecar.core.step import Step

Device = Literal["auto", "cuda", "cpu"]
State = str | dict[str, Any] | list[Any]


class JudgeFailure(Exception):
    """The judge gave no usable answer. The message is logged, so it never quotes the state."""


class StateTooLong(JudgeFailure):
    """The state does not fit the model, and cutting it would hide text from the judge."""


class UnfitQuestion(JudgeFailure):
    """The question has too many options for the model, or is not one that it was tuned on."""


class JudgeBusy(JudgeFailure):
    """The judge cannot take the job now, and may later."""


class Judge(Protocol):
    """Building one is cheap and loads nothing; `start` does the work."""

    @property
    def model(self) -> str:
        """The model's true name and revision. It is part of every policy version that uses it."""

    @property
    def remote(self) -> bool:
        """Whether states leave this machine."""

    @property
    def questions(self) -> frozenset[Question] | None:
        """All that a tuned model can answer, or None for a general judge."""

    async def start(self) -> None:
        """Get ready to answer, or raise `Refusal`."""

    async def close(self) -> None: ...

    async def read(
        self,
        step: Step,
        questions: Sequence[Question],
        *,
        context: str | None = None,
        urgent: bool = False,
    ) -> Reading:
        """Answer for every passage of a step, within a deadline, or raise `JudgeFailure`.

        `context` is the operator's own rules. Urgent reads go ahead of the others.
        """

    async def ask(self, state: State, questions: Sequence[Question]) -> Reading:
        """Answer about one state as it stands, or raise `JudgeFailure`."""


class Ask(NamedTuple):
    state: State
    question: Question


class Runtime(Protocol):
    """A loaded ONNX model. Its calls block."""

    @property
    def provider(self) -> str:
        """The execution provider that really runs it."""

    def answer(self, asks: Sequence[Ask]) -> list[Probabilities]:
        """Answer each ask as if it came alone, or raise `StateTooLong`."""

    def room(self, question: Question) -> int:
        """How many tokens of state fit beside this question."""

    def count_tokens(self, text: str) -> int: ...
