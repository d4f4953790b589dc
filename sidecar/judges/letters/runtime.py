"""A loaded letter bundle. A state is read once, however many questions follow it."""

import contextlib
import json
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sidecar.core.questions import Probabilities, Question
from sidecar.judges.base import Ask, Device, State, StateTooLong
from sidecar.judges.bundle import Bundle
from sidecar.judges.laya.runtime import softmax
from sidecar.judges.letters.decoder import Decoder, Memory
from sidecar.judges.letters.prompts import Prompts
from sidecar.judges.letters.settings import TOKENIZER, Settings
from sidecar.judges.sessions import Target, on_device

NextLogits = Callable[[list[int]], NDArray[Any]]  # after the state and one ending


class LetterRuntime:
    def __init__(self, prompts: Prompts, decoder: Decoder) -> None:
        self._prompts = prompts
        self._decoder = decoder
        self._empty_start = len(prompts.start(""))

    @classmethod
    def load(cls, bundle: Bundle, device: Device) -> Self:
        bundle.verify()
        settings = bundle.settings(Settings)

        def load_decoder(target: Target) -> Decoder:
            decoder = Decoder(bundle.file(settings.graphs[target]), target, settings.head_size)
            if target == "cuda":
                decoder.read([0] * settings.layout.max_tokens, decoder.blank)
            return decoder

        return cls(Prompts(bundle.file(TOKENIZER), settings), on_device(device, load_decoder))

    @property
    def provider(self) -> str:
        return str(self._decoder.session.get_providers()[0])

    def answer(self, asks: Sequence[Ask]) -> list[Probabilities]:
        by_start: dict[tuple[int, ...], list[int]] = {}
        for index, (state, question) in enumerate(asks):
            start = tuple(self._prompts.start(state))
            if len(start) > (room := self._longest_start(question)):
                raise StateTooLong(f"the state has {len(start)} tokens, with room for {room}")
            by_start.setdefault(start, []).append(index)
        answers: dict[int, Probabilities] = {}
        for start, indexes in by_start.items():
            after = partial(self._after, self._decoder.read(start, self._decoder.blank)[1])
            answers |= {at: read_out(self._prompts, asks[at].question, after) for at in indexes}
        return [answers[index] for index in range(len(asks))]

    def room(self, question: Question) -> int:
        return self._longest_start(question) - self._empty_start

    def count_tokens(self, text: str) -> int:
        """As the layout writes it, which can be far longer than its JSON: it may number arrays."""
        state: State = text
        if text.startswith("{"):
            with contextlib.suppress(ValueError, RecursionError):
                state = json.loads(text)
        return len(self._prompts.start(state)) - self._empty_start

    def _longest_start(self, question: Question) -> int:
        longest = max(len(ending.tokens) for ending in self._prompts.endings(question))
        return self._prompts.layout.max_tokens - longest

    def _after(self, memory: Memory, ending: list[int]) -> NDArray[Any]:
        return self._decoder.read(ending, memory)[0]


def read_out(prompts: Prompts, question: Question, after: NextLogits) -> Probabilities:
    found = [
        softmax(after(tokens)[letters].tolist(), prompts.layout.temperature(question, len(letters)))
        for tokens, letters in prompts.endings(question)
    ]
    if not prompts.by_level(question):
        return found[0]
    fits = np.array([yes for _, yes in found]) + 1e-12
    return tuple((fits / fits.sum()).tolist())
