"""Attention within each row of a batch, in the form that suits each device.

Queries, keys and values have the shape [rows, tokens, width]. With a `reach`, a token sees only
those that are at most so far away.
"""

import functools
from abc import ABC, abstractmethod
from typing import NamedTuple

from numpy.typing import DTypeLike

from onnx_export.laya.graph import Graph

UNSEEN = -1e4  # added to a score; finite in fp16, so that a row of padding never gives NaN
BAND_QUERIES = 128


class Attention(ABC):
    def __init__(self, graph: Graph, tokens: str, dtype: DTypeLike) -> None:
        self.graph, self.tokens, self.dtype = graph, tokens, dtype
        self.length = graph.op("Gather", graph.op("Shape", tokens), graph.constant(1))
        self.positions = self._count(self.length)

    @abstractmethod
    def __call__(self, qkv: list[str], heads: int, reach: int | None, askers: str) -> str:
        """`askers` has one entry for each query: it is the tokens, or the markers."""

    def _attend(self, qkv: list[str], heads: int, bias: str | None = None) -> str:
        inputs = [*qkv, "", "", bias] if bias else qkv
        return self.graph.op("com.microsoft.MultiHeadAttention", *inputs, num_heads=heads)

    def _count(self, limit: str) -> str:
        return self.graph.op("Range", self.graph.constant(0), limit, self.graph.constant(1))

    def _too_far(self, queries: str, keys: str, reach: int) -> str:
        distances = self.graph.op("Abs", self.graph.op("Sub", queries, keys))
        return self.graph.op("Greater", distances, self.graph.constant(reach))

    def _hiding(self, mask: str) -> str:
        graph = self.graph
        return graph.op("Mul", graph.cast(mask, self.dtype), graph.constant(UNSEEN, self.dtype))


class Padded(Attention):
    """For CUDA, where rows are padded to a bucket's length. One bias hides all that is unseen."""

    def __init__(self, graph: Graph, tokens: str, dtype: DTypeLike) -> None:
        super().__init__(graph, tokens, dtype)
        self._lengths = graph.input("lengths", "rows")
        self._bias = functools.cache(self._build_bias)

    def __call__(self, qkv: list[str], heads: int, reach: int | None, askers: str) -> str:
        return self._attend(qkv, heads, self._bias(reach, askers))

    def _build_bias(self, reach: int | None, askers: str) -> str:
        graph, keys = self.graph, self.positions
        padding = graph.op("GreaterOrEqual", keys, graph.unsqueeze(self._lengths, 1, 2, 3))
        if reach is None:
            mask = graph.op("Expand", padding, graph.op("Shape", graph.unsqueeze(askers, 1, 3)))
        else:
            mask = graph.op("Or", padding, self._too_far(graph.unsqueeze(keys, 1), keys, reach))
        return self._hiding(mask)


class _Bands(NamedTuple):
    queries: str  # [bands, queries] positions
    keys: str  # [bands, keys] positions
    bias: str
    batch: str  # [1]: rows times bands


class Banded(Attention):
    """For the CPU, where no row is padded. With a reach, time grows with a row's length, not its
    square: each band of queries meets only the keys near it."""

    def __init__(self, graph: Graph, tokens: str, dtype: DTypeLike) -> None:
        super().__init__(graph, tokens, dtype)
        self._bands = functools.cache(self._build_bands)

    def __call__(self, qkv: list[str], heads: int, reach: int | None, askers: str) -> str:
        if reach is None:
            return self._attend(qkv, heads)
        graph, bands = self.graph, self._bands(reach)
        rest = graph.constant([-1]), graph.op("Shape", qkv[0], start=2)
        by_band = graph.op("Concat", bands.batch, *rest, axis=0)
        by_row = graph.op("Concat", graph.op("Shape", self.tokens, end=1), *rest, axis=0)
        banded = [
            graph.op("Reshape", graph.op("Gather", x, positions, axis=1), by_band)
            for x, positions in zip(qkv, (bands.queries, bands.keys, bands.keys), strict=True)
        ]
        attended = graph.op("Reshape", self._attend(banded, heads, bands.bias), by_row)
        end = graph.unsqueeze(self.length, 0)
        return graph.op("Slice", attended, graph.constant([0]), end, graph.constant([1]))

    def _build_bands(self, reach: int) -> _Bands:
        graph, length = self.graph, self.length
        op, number = graph.op, graph.constant
        last = op("Sub", length, number(1))
        worth_it = op("Greater", length, number(2 * BAND_QUERIES + 2 * reach))
        count = op("Where", worth_it, op("Div", length, number(BAND_QUERIES)), number(1))
        size = op("Div", op("Add", last, count), count)
        span = op("Min", length, op("Add", size, number(2 * reach)))
        starts = graph.unsqueeze(op("Mul", self._count(count), size), 1)
        queries = op("Min", op("Add", starts, self._count(size)), last)
        first_keys = op(
            "Clip", op("Sub", starts, number(reach)), number(0), op("Sub", length, span)
        )
        keys = op("Add", first_keys, self._count(span))
        mask = self._too_far(graph.unsqueeze(queries, 1, 3), graph.unsqueeze(keys, 1, 2), reach)
        rows = op("Shape", self.tokens, end=1)
        bias = op("Tile", self._hiding(mask), op("Concat", rows, number([1, 1, 1]), axis=0))
        return _Bands(queries, keys, bias, op("Mul", rows, count))
