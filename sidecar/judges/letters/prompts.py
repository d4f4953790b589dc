"""A state becomes the start of a prompt, and each question an ending for it."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import StrictUndefined
from jinja2.sandbox import ImmutableSandboxedEnvironment

from sidecar.core.errors import Refusal
from sidecar.core.questions import Question
from sidecar.judges.base import State, UnfitQuestion
from sidecar.judges.letters.settings import Settings
from sidecar.judges.tokens import PlainTokenizer
from sidecar.judges.views.general import state_text


class Ending(NamedTuple):
    tokens: list[int]
    letters: list[int]  # each option's token, in the question's order


class Prompts:
    def __init__(self, tokenizer: Path, settings: Settings) -> None:
        self.layout = layout = settings.layout
        self.tokenizer = PlainTokenizer(tokenizer, tags_control=True)
        self._templates = ImmutableSandboxedEnvironment(undefined=StrictUndefined)
        self._templates.filters |= {"text": state_text, "numbered": _numbered}
        self._template = functools.cache(self._templates.from_string)
        self._opening = self.tokenizer.encode_markup(settings.opening)
        cue = settings.closing + layout.cue
        self._closing = self.tokenizer.encode_markup(cue) if layout.chat else []
        self._letters = [self._letter(cue, letter) for letter in layout.letters]
        self.endings = functools.lru_cache(maxsize=1024)(self._endings)

    def start(self, state: State) -> list[int]:
        return self._opening + self.encode(self._render(self.layout.state, state=state))

    def encode(self, text: str) -> list[int]:
        return self.tokenizer.encode([text])[0]

    def by_level(self, question: Question) -> bool:
        return question.type == "score" and self.layout.level is not None

    def _endings(self, question: Question) -> list[Ending]:
        if not self.by_level(question):
            return [self._ending(question)]
        assert self.layout.level
        wordings = (
            self._render(self.layout.level, instructions=question.instructions, level=level)
            for level in (option.description or "" for option in question.options)
        )
        return [self._ending(Question.of("noul", wording)) for wording in wordings]

    def _ending(self, question: Question) -> Ending:
        count = len(question.options)
        if count > len(self._letters):
            raise UnfitQuestion(f"this model takes {len(self._letters)} options, and not {count}")
        order = -1 if question.type == "noul" and self.layout.true_first else 1
        options = [
            {"letter": letter.strip(), "label": option.label, "description": option.description}
            for letter, option in zip(self.layout.letters, question.options[::order], strict=False)
        ]
        fields = {"type": question.type, "instructions": question.instructions, "options": options}
        text = self._render(self.layout.question, **fields)
        tokens = self.encode(text if self.layout.chat else text + self.layout.cue)
        return Ending(tokens + self._closing, self._letters[:count][::order])

    def _render(self, template: str, **fields: Any) -> str:
        return self._template(template).render(**self.layout.variables, **fields)

    def _letter(self, cue: str, letter: str) -> int:
        *before, token = self.tokenizer.encode_markup(cue + letter)
        if before != self.tokenizer.encode_markup(cue):
            raise Refusal(
                f"after the cue {self.layout.cue!r}, this model does not read the letter "
                f"{letter!r} as one token; change `cue` or `letters` in the layout"
            )
        return token


def _numbered(value: Any, shortest: int) -> Any:
    """Give each item of a long array its `_index`."""
    if isinstance(value, dict):
        return {key: _numbered(each, shortest) for key, each in value.items()}
    if not isinstance(value, list):
        return value
    items: Sequence[Any] = [_numbered(each, shortest) for each in value]
    if len(items) < shortest:
        return items
    return [
        {"_index": index} | (each if isinstance(each, dict) else {"value": each})
        for index, each in enumerate(items)
    ]
