"""A loaded Laya bundle."""

import math
from collections.abc import Sequence
from typing import Self

from sidecar.core.questions import Probabilities, Question
from sidecar.judges.base import Ask, Device, JudgeFailure
from sidecar.judges.bundle import Bundle, Tuned
from sidecar.judges.laya.networks import CpuNetwork, GpuNetwork, Logits
from sidecar.judges.laya.rows import Rows
from sidecar.judges.laya.settings import GRAPHS, TOKENIZER, Settings
from sidecar.judges.sessions import Target, on_device


class LayaRuntime:
    def __init__(
        self, rows: Rows, network: CpuNetwork | GpuNetwork, tuned: Sequence[Tuned] = ()
    ) -> None:
        self.rows = rows
        self._network = network
        self._wordings = {each.question: each.asked_as for each in tuned if each.asked_as}

    @classmethod
    def load(cls, bundle: Bundle, device: Device) -> Self:
        bundle.verify()
        settings = bundle.settings(Settings)

        def load_network(target: Target) -> CpuNetwork | GpuNetwork:
            if target == "cpu":
                return CpuNetwork(bundle.file(GRAPHS["cpu"]), settings)
            network = GpuNetwork(bundle.file(GRAPHS["cuda"]), settings)
            network.warm_up()
            return network

        rows = Rows(bundle.file(TOKENIZER), settings)
        return cls(rows, on_device(device, load_network), bundle.manifest.questions or ())

    @property
    def provider(self) -> str:
        return str(self._network.session.get_providers()[0])

    def answer(self, asks: Sequence[Ask]) -> list[Probabilities]:
        asks = [Ask(state, self._worded(question)) for state, question in asks]
        logits = self._network.logits(self.rows.build(asks))
        temperatures = (self.rows.settings.temperature(ask.question) for ask in asks)
        return list(map(softmax, logits, temperatures))

    def room(self, question: Question) -> int:
        return self.rows.room(self._worded(question))

    def count_tokens(self, text: str) -> int:
        return len(self.rows.encode([text])[0])

    def _worded(self, question: Question) -> Question:
        return self._wordings.get(question, question)


def softmax(logits: Logits, temperature: float) -> Probabilities:
    if not math.isfinite(sum(logits)):
        raise JudgeFailure("the model gave a logit that is not a finite number")
    top = max(logits)
    weights = [math.exp((logit - top) / temperature) for logit in logits]
    total = sum(weights)
    return tuple(weight / total for weight in weights)
