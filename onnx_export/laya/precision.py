"""How a graph multiplies by its weights: in floats, or in int8 with a scale for each token.

Inputs are matrices of one token a row. Norms and the residual stream are fp32 in every graph.
"""

import numpy as np
from numpy.typing import DTypeLike

from onnx_export.laya.graph import Graph
from onnx_export.laya.int8 import BLOCK, GAINS, SCALES, VALUES, Linear, rotation


class Floats:
    """Uses the original weights where the file has them, and else widens their int8."""

    def __init__(self, graph: Graph, dtype: DTypeLike = np.float32) -> None:
        self.graph = graph
        self.dtype = dtype

    def project(self, x: str, *linears: Linear) -> list[str]:
        graph = self.graph
        if linears[0].weight in graph.tensors:
            weights = [graph.floats(each.weight, each.rows, self.dtype) for each in linears]
        else:
            x = self._balanced(x, linears[0])
            weights = [self._widened(linear) for linear in linears]
        x = graph.cast(x, self.dtype)
        return [
            graph.op("Gemm", x, weight, *self._bias(linear), transB=1)
            for linear, weight in zip(linears, weights, strict=True)
        ]

    def look_up(self, table: str, indexes: str) -> str:
        graph = self.graph

        def rows(name: str) -> str:
            return graph.cast(graph.op("Gather", graph.stored(name), indexes), np.float32)

        if table + VALUES not in graph.tensors:
            return rows(table)
        return graph.op("Mul", rows(table + VALUES), rows(table + SCALES))

    def _bias(self, linear: Linear) -> list[str]:
        return [self.graph.floats(linear.bias, linear.rows, self.dtype)] if linear.bias else []

    def _widened(self, linear: Linear) -> str:
        graph = self.graph
        matrix = graph.op("Mul", *(graph.floats(linear.key + part) for part in (VALUES, SCALES)))
        return graph.cast(graph.op("Transpose", matrix), self.dtype)

    def _balanced(self, x: str, linear: Linear) -> str:
        graph, gains = self.graph, linear.key + GAINS
        if gains not in graph.tensors:
            return x
        x = graph.op("Mul", graph.cast(x, np.float32), graph.stored(gains))
        blocks = graph.op("Reshape", x, graph.constant([-1, BLOCK]))
        rotated = graph.op("MatMul", blocks, graph.constant(rotation(), np.float32))
        return graph.op("Reshape", rotated, graph.constant([-1, len(graph.tensors[gains])]))


class Probed(Floats):
    """fp32, with one more output for each group of layers: its input's mean square by channel."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.groups: dict[str, tuple[Linear, ...]] = {}
        self.tables: list[str] = []

    def project(self, x: str, *linears: Linear) -> list[str]:
        graph = self.graph
        unit = graph.op("LpNormalization", x, axis=1)  # or a few huge tokens would decide it all
        squares = graph.op("Mul", unit, unit)
        graph.output(
            linears[0].key, graph.op("ReduceMean", squares, graph.constant([0]), keepdims=0)
        )
        self.groups[linears[0].key] = linears
        return super().project(x, *linears)

    def look_up(self, table: str, indexes: str) -> str:
        self.tables.append(table)
        return super().look_up(table, indexes)


class Int8(Floats):
    """Each token is rounded on its own scale, so it depends on no other token in the batch."""

    def project(self, x: str, *linears: Linear) -> list[str]:
        graph = self.graph
        x = self._balanced(x, linears[0])
        peaks = graph.op("ReduceMax", graph.op("Abs", x), graph.constant([1]))
        peaks = graph.op("Max", peaks, graph.constant(1e-6, np.float32))
        step, zero = graph.constant(1 / 127, np.float32), graph.constant(128, np.uint8)
        rounded = graph.op("QuantizeLinear", graph.op("Div", x, peaks), step, zero)
        outputs = []
        for linear in linears:
            weight, scales = (graph.stored(linear.key + part) for part in (VALUES, SCALES))
            y = graph.op("com.microsoft.MatMulIntegerToFloat", rounded, weight, step, scales, zero)
            y = graph.op("Mul", y, peaks)
            outputs.append(graph.op("Add", y, *self._bias(linear)) if linear.bias else y)
        return outputs
