"""The parts that every encoder and Laya's head are made of."""

import functools

import numpy as np

from onnx_export.laya.int8 import Linear
from onnx_export.laya.precision import Floats

UNSEEN = -1e4  # added to an attention score; finite in fp16, so that padding never gives NaN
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
        self._lengths = graph.input("lengths", "rows") if padded else None
        self._by_row = graph.op(
            "Concat", graph.op("Shape", self.tokens, end=1), graph.constant([-1, width]), axis=0
        )
        length = graph.op("Gather", graph.op("Shape", self.tokens), graph.constant(1))
        self.positions = graph.op("Range", graph.constant(0), length, graph.constant(1))
        self._bias = functools.cache(self._build_bias)

    def by_row(self, x: str) -> str:
        return self.graph.op("Reshape", x, self._by_row)

    def flat(self, x: str) -> str:
        return self.graph.op("Reshape", x, self.graph.constant([-1, self.width]))

    def at_markers(self, x: str) -> str:
        indexes = self.graph.op("Unsqueeze", self.markers, self.graph.constant([2]))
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
        """Each query sees its own row's tokens, and with a `reach` only those that near."""
        bias = self._bias(self.markers if last else self.tokens, reach)
        inputs = [*map(self.by_row, qkv), *(["", "", bias] if bias else [])]
        return self.flat(
            self.graph.op("com.microsoft.MultiHeadAttention", *inputs, num_heads=heads)
        )

    def _build_bias(self, queries: str, reach: int | None) -> str | None:
        graph = self.graph

        def shaped(x: str, *shape: int) -> str:
            return graph.op("Reshape", x, graph.constant(shape))

        hidden = []
        keys = shaped(self.positions, 1, 1, 1, -1)
        if reach is not None:
            distances = graph.op("Abs", graph.op("Sub", shaped(self.positions, 1, 1, -1, 1), keys))
            hidden.append(graph.op("Greater", distances, graph.constant(reach)))
        if self._lengths:
            padding = graph.op("GreaterOrEqual", keys, shaped(self._lengths, -1, 1, 1, 1))
            each_query = graph.op("Shape", graph.op("Unsqueeze", queries, graph.constant([1, 3])))
            hidden.append(graph.op("Expand", padding, each_query))
        if not hidden:
            return None
        mask = graph.op("Or", *hidden) if len(hidden) > 1 else hidden[0]
        dtype = self.precision.dtype
        return graph.op("Mul", graph.cast(mask, dtype), graph.constant(UNSEEN, dtype))
