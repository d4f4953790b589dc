"""The parts that every encoder and Laya's head are made of."""

import numpy as np

from onnx_export.laya.attention import Banded, Padded
from onnx_export.laya.int8 import Linear
from onnx_export.laya.precision import Floats

_ACTIVATIONS = {"gelu": "com.microsoft.Gelu", "relu": "Relu"}


class Blocks:
    """Hidden states are one matrix for the whole batch, with a token in each row."""

    def __init__(self, precision: Floats, width: int, *, padded: bool) -> None:
        self.graph = graph = precision.graph
        self.precision = precision
        self.width = width
        self.tokens = graph.input("tokens", "rows", "length")
        self.markers = graph.input("markers", "rows", "options")
        self.types = graph.input("types", "rows")
        self.attention = (Padded if padded else Banded)(graph, self.tokens, precision.dtype)
        self._by_row = graph.op(
            "Concat", graph.op("Shape", self.tokens, end=1), graph.constant([-1, width]), axis=0
        )

    def by_row(self, x: str) -> str:
        return self.graph.op("Reshape", x, self._by_row)

    def flat(self, x: str) -> str:
        return self.graph.op("Reshape", x, self.graph.constant([-1, self.width]))

    def at_markers(self, x: str) -> str:
        indexes = self.graph.unsqueeze(self.markers, 2)
        return self.flat(self.graph.op("GatherND", self.by_row(x), indexes, batch_dims=1))

    def dense(self, x: str, linear: Linear) -> str:
        return self.precision.project(x, linear)[0]

    def activate(self, x: str, name: str) -> str:
        return self.graph.op(_ACTIVATIONS[name], x)

    def add(self, residual: str, x: str) -> str:
        return self.graph.op("Add", residual, self.graph.cast(x, np.float32))

    def norm(self, x: str, name: str, epsilon: float = 1e-5) -> str:
        graph = self.graph
        bias = [graph.floats(f"{name}.bias")] if f"{name}.bias" in graph.tensors else []
        weight = graph.floats(f"{name}.weight")
        return graph.op("LayerNormalization", x, weight, *bias, epsilon=epsilon)

    def queries_keys_values(self, x: str, linears: list[Linear], *, last: bool) -> list[str]:
        """Only the markers are read after the last layer, so only they need queries there."""
        if not last:
            return self.precision.project(x, *linears)
        return [
            self.dense(self.at_markers(x), linears[0]),
            *self.precision.project(x, *linears[1:]),
        ]

    def attend(
        self, qkv: list[str], heads: int, *, last: bool = False, reach: int | None = None
    ) -> str:
        askers = self.markers if last else self.tokens
        return self.flat(self.attention([self.by_row(x) for x in qkv], heads, reach, askers))
