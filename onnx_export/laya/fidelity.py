"""Measuring a graph against the checkpoint in fp32."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors.numpy import save_file

from onnx_export.laya.checkpoint import Checkpoint, Tensor
from onnx_export.laya.graph import Graph
from onnx_export.laya.int8 import Linear
from onnx_export.laya.network import Network
from onnx_export.laya.precision import Probed
from sidecar.core.errors import Refusal
from sidecar.core.questions import Probabilities
from sidecar.judges.base import Ask
from sidecar.judges.laya.networks import inputs
from sidecar.judges.laya.rows import Rows
from sidecar.judges.laya.runtime import softmax
from sidecar.judges.sessions import open_session

_TINY = 1e-30


class Error(NamedTuple):
    """How far answers are from the expected ones.

    A sure answer hides its error: 0.999 against 0.9999 is far, and would show on a harder case. So
    beside the error in probability there is that in the log-odds of the two likeliest options.
    """

    mean: float
    largest: float
    log_odds: float = math.inf

    @classmethod
    def between(cls, found: Sequence[Probabilities], expected: Sequence[Probabilities]) -> "Error":
        errors = np.abs(np.concatenate(found) - np.concatenate(expected))
        drifts = [
            np.ptp((np.log(np.add(ours, _TINY) / np.add(theirs, _TINY)))[np.argsort(theirs)[-2:]])
            for ours, theirs in zip(found, expected, strict=True)
        ]
        return cls(float(errors.mean()), float(errors.max()), float(np.mean(drifts)))

    def within(self, limit: "Error") -> bool:
        return all(found <= allowed for found, allowed in zip(self, limit, strict=True))

    def require(self, limit: "Error", culprit: str, remedy: str) -> None:
        if not self.within(limit):
            raise Refusal(
                f"the probabilities from {culprit} differ from fp32 by {self}, "
                f"and the limit is {limit}; {remedy}"
            )

    def __str__(self) -> str:
        log_odds = f" ({self.log_odds:.2g} in log-odds)" if self.log_odds < math.inf else ""
        return f"{self.mean:.2g} on average{log_odds} and {self.largest:.2g} at most"


class Reference(NamedTuple):
    """What fp32 makes of the samples. Sizes and answers come from different ones."""

    input_sizes: dict[tuple[Linear, ...], Tensor]  # by channel, for layers that share an input
    tables: list[str]
    asks: list[Ask]
    answers: list[Probabilities]


def run_reference(
    checkpoint: Checkpoint, rows: Rows, samples: Sequence[Ask], scratch: Path
) -> Reference:
    probed = Probed(Graph(checkpoint.tensors))
    Network(checkpoint, probed)
    save_file(checkpoint.tensors, scratch / "fp32.safetensors")
    probed.graph.save(scratch / "fp32.onnx", scratch / "fp32.safetensors")
    held_out = [ask for index, ask in enumerate(samples) if index % 4]
    probes, probing, checking = list(probed.groups), rows.build(samples[::4]), rows.build(held_out)
    try:
        session = open_session(scratch / "fp32.onnx", "cpu")
        squares = [session.run(probes, inputs([row])) for row in probing]
        logits = [session.run(["logits"], inputs([row]))[0][0].tolist() for row in checking]
    except Exception as error:  # ONNX Runtime's errors have no narrower base
        raise Refusal(
            f"the weights of {checkpoint.folder} do not fit its config: {error}"
        ) from error
    sizes = [np.sqrt(np.mean(each, axis=0)) for each in zip(*squares, strict=True)]
    temperatures = (checkpoint.settings.temperature(ask.question) for ask in held_out)
    return Reference(
        dict(zip(probed.groups.values(), sizes, strict=True)),
        probed.tables,
        held_out,
        list(map(softmax, logits, temperatures)),
    )
