"""A decoder graph from Optimum or from the onnxruntime-genai builder, and what it remembers."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from sidecar.core.errors import Refusal
from sidecar.judges.sessions import Target, open_session, ort

CHUNK_TOKENS = 512  # bounds the attention scores, and the logits of a graph that returns all

_FLOATS: dict[str, DTypeLike] = {"tensor(float)": np.float32, "tensor(float16)": np.float16}
_INTEGERS = {"tensor(int64)": np.int64, "tensor(int32)": np.int32}
_TOKEN_INPUTS = {"input_ids", "attention_mask", "position_ids"}


class Memory(NamedTuple):
    """Keys, values and recurrent state after some tokens. They stay on the device, unchanged."""

    tensors: dict[str, ort.OrtValue]
    length: int


class Decoder:
    def __init__(self, graph: Path, target: Target, head_size: int | None = None) -> None:
        self.session = open_session(graph, target)
        self._target = target
        inputs = {each.name: each for each in self.session.get_inputs()}
        outputs = {each.name for each in self.session.get_outputs()}
        self._inputs = {name: inputs[name] for name in inputs.keys() & _TOKEN_INPUTS}
        self._successors = {
            name: "present." + name.partition(".")[2] for name in inputs if name not in self._inputs
        }
        for name, successor in self._successors.items():
            if successor not in outputs or inputs[name].type not in _FLOATS:
                raise Refusal(
                    f"cannot feed the graph's input {name} ({inputs[name].type}); build it in "
                    "fp16, fp32 or int8, with `--extra_options exclude_embeds=false`"
                )
        self.blank = Memory({name: _zeros(inputs[name], head_size) for name in self._successors}, 0)

    def read(self, tokens: Sequence[int], memory: Memory) -> tuple[NDArray[np.float64], Memory]:
        """The logits that follow these tokens. `memory` can be continued from again."""
        for start in range(0, len(tokens), CHUNK_TOKENS):
            logits, memory = self._run(tokens[start : start + CHUNK_TOKENS], memory)
        return logits, memory

    def _run(self, tokens: Sequence[int], memory: Memory) -> tuple[NDArray[np.float64], Memory]:
        length = memory.length + len(tokens)
        given = {
            "input_ids": np.array([tokens]),
            "attention_mask": np.ones((1, length)),
            "position_ids": np.arange(memory.length, length)[None],
        }
        binding = self.session.io_binding()
        for name, wanted in self._inputs.items():
            values = given[name] if len(wanted.shape) == 2 else np.stack([given[name]] * 3)
            binding.bind_cpu_input(name, values.astype(_INTEGERS[wanted.type]))
        binding.bind_output("logits", "cpu")
        for name, successor in self._successors.items():
            binding.bind_ortvalue_input(name, memory.tensors[name])
            binding.bind_output(successor, self._target)
        self.session.run_with_iobinding(binding)
        logits, *tensors = binding.get_outputs()
        after = Memory(dict(zip(self._successors, tensors, strict=True)), length)
        return logits.numpy()[0, -1].astype(np.float64), after


def _zeros(wanted: Any, head_size: int | None) -> ort.OrtValue:
    _batch, *sizes = wanted.shape
    shape: list[Any] = [
        size if isinstance(size, int) else 0 if "sequence" in str(size) else head_size
        for size in sizes
    ]
    return ort.OrtValue.ortvalue_from_numpy(np.zeros([1, *shape], _FLOATS[wanted.type]))
