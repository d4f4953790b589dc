"""A state and a question as the model reads them: one row of tokens.

    CLS question SEP MASK option MASK option ... SEP state SEP

Rows equal those of the `laya` package, with two exceptions. A state that does not fit is refused
instead of cut, and the name of a special token is read as text instead of as that token.
"""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from sidecar.core.questions import Question
from sidecar.judges.base import Ask, StateTooLong, UnfitQuestion
from sidecar.judges.laya.settings import QUESTION_TYPES, Settings
from sidecar.judges.notices import warn
from sidecar.judges.tokens import PlainTokenizer
from sidecar.judges.views.general import state_text

MAX_OPTION_TOKENS = 48
_NOUL_DEFAULTS = {"false": "no, the statement does not hold", "true": "yes, the statement holds"}


class Row(NamedTuple):
    tokens: list[int]
    markers: list[int]  # where each option's MASK is
    type: int


class Rows:
    def __init__(self, tokenizer: Path, settings: Settings) -> None:
        self.settings = settings
        plain = PlainTokenizer(tokenizer)
        self.tokenizer, self.encode = plain.tokenizer, plain.encode
        self._head = functools.lru_cache(maxsize=1024)(self._build_head)

    def build(self, asks: Sequence[Ask]) -> list[Row]:
        texts = [state_text(ask.state) for ask in asks]
        distinct = list(dict.fromkeys(texts))
        states = dict(zip(distinct, self.encode(distinct), strict=True))
        return [self._row(states[t], ask.question) for t, ask in zip(texts, asks, strict=True)]

    def room(self, question: Question) -> int:
        return self.settings.max_len - len(self._head(question).tokens) - 1

    def fits(self, ask: Ask) -> bool:
        return len(self.encode([state_text(ask.state)])[0]) <= self.room(ask.question)

    def _row(self, state: list[int], question: Question) -> Row:
        head = self._head(question)
        tokens = [*head.tokens, *state, self.settings.sep]
        if len(tokens) > self.settings.max_len:
            raise StateTooLong(
                f"the state has {len(state)} tokens, "
                f"and this model has room for {self.room(question)} beside the question"
            )
        return Row(tokens, head.markers, head.type)

    def _build_head(self, question: Question) -> Row:
        settings = self.settings
        whole = self.encode([f"{question.type} question: {question.instructions}"])
        whole += self.encode([f" {text}" for text in _option_texts(question)])
        asked, *options = fitted = _fit(whole[0], whole[1:], settings.head_max_len)
        tokens, markers = [settings.cls, *asked, settings.sep], []
        for option in options:
            markers.append(len(tokens))
            tokens += [settings.mask, *option]
        tokens.append(settings.sep)
        merged = len(set(map(tuple, options))) < len(set(map(tuple, whole[1:])))
        if merged or len(tokens) >= settings.max_len:
            raise UnfitQuestion(
                f"{len(options)} options do not fit this model's {settings.head_max_len} tokens "
                "for a question; give fewer, or ones that differ in their first words"
            )
        if fitted != whole:
            warn(
                "the model reads only the start of a long question or option; shorten it",
                question_tokens=settings.head_max_len,
                option_tokens=MAX_OPTION_TOKENS,
            )
        return Row(tokens, markers, QUESTION_TYPES.index(question.type))


def _option_texts(question: Question) -> list[str]:
    options = question.options
    if question.type == "noul":
        return [f"{o.label}: {o.description or _NOUL_DEFAULTS[o.label]}" for o in options]
    if question.type == "score":
        return [f"level {o.label}: {o.description}" for o in options]
    return [f"{o.label}: {o.description}" if o.description else o.label for o in options]


def _fit(asked: list[int], options: list[list[int]], budget: int) -> list[list[int]]:
    """Cut a question and its options as Laya did in training. Each option's MASK counts too."""
    options = [option[:MAX_OPTION_TOKENS] for option in options]
    if budget - sum(len(option) + 1 for option in options) < 16:
        share = max(4, (budget - 16) // len(options))
        options = [option[: share - 1] for option in options]
    return [asked[: max(8, budget - sum(len(option) + 1 for option in options))], *options]
