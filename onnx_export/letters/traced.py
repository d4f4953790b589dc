"""A causal language model in torch, and its export by Optimum. It needs the `optimum` extra."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray
from optimum.exporters.onnx import export, model_configs  # noqa: F401 (registers architectures)
from optimum.exporters.tasks import TasksManager
from transformers import AutoConfig, AutoModelForCausalLM

from sidecar.core.errors import Refusal

_BUILDER = (
    "build it with `python -m onnxruntime_genai.models.builder -i CHECKPOINT -o BUILT -p fp16 "
    "-e cuda --extra_options prune_lm_head=true exclude_mtp=true exclude_embeds=false`, "
    "and export BUILT"
)


class Traceable:
    def __init__(self, source: Path, precision: str) -> None:
        try:
            config = AutoConfig.from_pretrained(source, trust_remote_code=False)
            self._describe = TasksManager.get_exporter_config_constructor(
                "onnx",
                model_type=config.model_type,
                task="text-generation-with-past",
                library_name="transformers",
            )
        except (KeyError, ValueError) as error:
            raise Refusal(
                f"Optimum cannot export {source} as a causal language model "
                f"({str(error).splitlines()[0][:160]}). If it is one, {_BUILDER}"
            ) from None
        self._precision = precision
        dtype = torch.float16 if precision == "fp16" else torch.float32
        self._model = AutoModelForCausalLM.from_pretrained(source, dtype=dtype).eval()
        # Only the last position's logits are read, and the others would be much of the work.
        head = self._model.get_output_embeddings()
        head.register_forward_pre_hook(lambda _, inputs: (inputs[0][:, -1:],))

    def logits(self, tokens: Sequence[int]) -> NDArray[Any]:
        with torch.no_grad():
            found: NDArray[Any] = self._model(torch.tensor([tokens])).logits[0, -1].float().numpy()
        return found

    def export(self, graph: Path) -> None:
        graph.parent.mkdir()
        config = self._describe(
            self._model.config, use_past_in_inputs=True, float_dtype=self._precision
        )
        with warnings.catch_warnings(action="ignore"):
            export(
                self._model,
                config,
                graph,
                opset=18,
                dtype=self._precision,
                disable_dynamic_axes_fix=True,
            )
