"""What a letter bundle's manifest holds."""

from typing import Annotated

from msgspec import Meta, Struct

from sidecar.core.questions import Question, QuestionType

TOKENIZER = "tokenizer.json"

Temperature = Annotated[float, Meta(gt=0)]


class Layout(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How a checkpoint wants to be asked. `state`, `question` and `level` are Jinja templates."""

    chat: bool  # the state and the question are a user's turn in the model's chat template
    system: str | None = None
    state: str
    question: str
    level: str | None = None  # makes each level of a score a noul of its own, with this wording
    cue: str  # the text just before the letter
    letters: Annotated[tuple[str, ...], Meta(min_length=2)]
    true_first: bool = False
    variables: dict[str, bool | int | str] = {}  # for the templates
    temperatures: dict[QuestionType, Temperature] = {}
    temperatures_by_count: dict[str, Temperature] = {}  # by number of options; these win
    max_tokens: Annotated[int, Meta(ge=256)] = 8192

    def temperature(self, question: Question, options: int) -> float:
        usual = self.temperatures.get(question.type, 1.0)
        return self.temperatures_by_count.get(str(options), usual)


class Settings(Struct, frozen=True, kw_only=True):
    layout: Layout
    opening: str = ""  # the chat template before and after the user's words
    closing: str = ""
    graphs: dict[str, str] = {}  # by device
    head_size: int | None = None  # where the graph leaves it open
