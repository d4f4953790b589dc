"""An independent reference: the `laya` package's own model, exported by Optimum.

It shares no code with our graphs or our rows. It needs the `optimum` extra.
"""

import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import laya
import msgspec
import torch
from laya.onnx_agent import ONNXAgent
from optimum.exporters.onnx import OnnxConfig, export
from optimum.utils import NormalizedTextConfig
from transformers import PreTrainedModel

from onnx_export.laya.checkpoint import WEIGHTS, copy_descriptions
from sidecar.core.questions import Probabilities
from sidecar.judges.base import Ask
from sidecar.judges.wire import WireQuestion

_TOKENS, _OPTIONS = {0: "rows", 1: "tokens"}, {0: "rows", 1: "options"}


class _Model(PreTrainedModel):  # type: ignore[misc]
    _supports_sdpa = True

    def __init__(self, model: Any) -> None:
        super().__init__(model.encoder.config)
        self.model = model

    def forward(
        self, input_ids: Any, attention_mask: Any, marker_pos: Any, marker_mask: Any, qtype: Any
    ) -> dict[str, Any]:
        logits, act_logits = self.model(input_ids, attention_mask, marker_pos, marker_mask, qtype)
        return {"logits": logits, "act_logits": act_logits}


class _Config(OnnxConfig):  # type: ignore[misc]
    NORMALIZED_CONFIG_CLASS = NormalizedTextConfig
    inputs: ClassVar = {
        "input_ids": _TOKENS,
        "attention_mask": _TOKENS,
        "marker_pos": _OPTIONS,
        "marker_mask": _OPTIONS,
        "qtype": {0: "rows"},
    }
    outputs: ClassVar = {"logits": _OPTIONS, "act_logits": {0: "rows"}}

    def generate_dummy_inputs(self, *_: Any, **__: Any) -> dict[str, Any]:
        """Two rows, one of them padded, so that the trace takes no short cut."""
        return {
            "input_ids": torch.full((2, 16), 5),
            "attention_mask": (torch.arange(16) < torch.tensor([[16], [12]])).long(),
            "marker_pos": torch.tensor([[3, 5, 7], [3, 5, 0]]),
            "marker_mask": torch.tensor([[True, True, True], [True, True, False]]),
            "qtype": torch.tensor([0, 2]),
        }


def export_official(checkpoint: Path, graph: Path) -> None:
    model = laya.load(str(checkpoint), device="cpu").model.float().eval()
    torch.backends.mha.set_fastpath_enabled(False)  # its fused layer has no ONNX form
    with warnings.catch_warnings(action="ignore"):
        export(_Model(model), _Config(model.encoder.config), graph, opset=18)


def optimum_answers(checkpoint: Path, asks: Sequence[Ask]) -> list[Probabilities]:
    with tempfile.TemporaryDirectory() as scratch:
        # The package may rewrite the tokenizer's configuration in place, so it gets a copy.
        copy = Path(scratch)
        copy_descriptions(checkpoint, copy)
        (copy / WEIGHTS).symlink_to((checkpoint / WEIGHTS).resolve())
        export_official(copy, copy / "official.onnx")
        return official_answers(ONNXAgent(scratch, str(copy / "official.onnx")), asks)


def official_answers(agent: Any, asks: Sequence[Ask]) -> list[Probabilities]:
    """Probabilities from an agent of the `laya` package, which rounds them to four places."""
    answers: list[Probabilities] = []
    for state, question in asks:
        asked = msgspec.to_builtins(WireQuestion.of(question))
        answer = agent.predict(state, {"q": asked})["answers"]["q"]
        if question.type == "noul":
            answers.append((1 - answer["noul"], answer["noul"]))
        else:
            answers.append(tuple(answer["probabilities"][label] for label in question.labels))
    return answers
