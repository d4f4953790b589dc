"""Writing a small ONNX file whose weights stay where they are, in a safetensors file beside it."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import TensorProto, helper, numpy_helper

from onnx_export.laya.checkpoint import Tensor, Tensors
from sidecar.core.errors import Refusal

OPSETS = {"": 18, "com.microsoft": 1}
IR_VERSION = 9


class Graph:
    """Values are named by strings. Whatever depends on weights alone is computed once, at load."""

    def __init__(self, tensors: Tensors) -> None:
        self.tensors = tensors
        self._nodes: list[onnx.NodeProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []
        self._constants: dict[bytes, TensorProto] = {}
        self._stored: dict[str, tuple[str, range]] = {}

    def input(self, name: str, *shape: str) -> str:
        self._inputs.append(helper.make_tensor_value_info(name, TensorProto.INT64, shape))
        return name

    def output(self, name: str, value: str) -> None:
        self._nodes.append(helper.make_node("Identity", [value], [name]))
        self._outputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, None))

    def op(self, operator: str, *inputs: str, **attributes: Any) -> str:
        domain, _, name = operator.rpartition(".")
        value = f"{name}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(name, inputs, [value], domain=domain, **attributes))
        return value

    def cast(self, value: str, dtype: DTypeLike) -> str:
        return self.op("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def unsqueeze(self, value: str, *axes: int) -> str:
        return self.op("Unsqueeze", value, self.constant(axes))

    def constant(self, value: Any, dtype: DTypeLike = np.int64) -> str:
        tensor = numpy_helper.from_array(np.asarray(value, dtype))
        key = tensor.SerializeToString()
        tensor.name = f"constant_{len(self._constants)}"
        return self._constants.setdefault(key, tensor).name

    def tensor(self, name: str) -> Tensor:
        if name not in self.tensors:
            raise Refusal(
                f"the checkpoint's weights lack {name}, which its configuration calls for"
            )
        return self.tensors[name]

    def stored(self, name: str, rows: range | None = None) -> str:
        """A tensor of the weights file, or some of its rows."""
        rows = rows or range(len(self.tensor(name)))
        value = f"{name}[{rows.start}:{rows.stop}]"
        self._stored[value] = name, rows
        return value

    def floats(self, name: str, rows: range | None = None, dtype: DTypeLike = np.float32) -> str:
        value = self.stored(name, rows)
        return value if self.tensors[name].dtype == dtype else self.cast(value, dtype)

    def save(self, path: Path, weights: Path) -> None:
        starts = _starts(weights)
        initializers = list(self._constants.values())
        for value, (name, rows) in self._stored.items():
            tensor = self.tensors[name]
            row_bytes = tensor.itemsize * math.prod(tensor.shape[1:])
            place = {
                "location": weights.name,
                "offset": starts[name] + rows.start * row_bytes,
                "length": len(rows) * row_bytes,
            }
            initializers.append(
                TensorProto(
                    name=value,
                    data_type=helper.np_dtype_to_tensor_dtype(tensor.dtype),
                    dims=(len(rows), *tensor.shape[1:]),
                    data_location=TensorProto.EXTERNAL,
                    external_data=[
                        onnx.StringStringEntryProto(key=k, value=str(v)) for k, v in place.items()
                    ],
                )
            )
        graph = helper.make_graph(self._nodes, "laya", self._inputs, self._outputs, initializers)
        opsets = [helper.make_opsetid(domain, version) for domain, version in OPSETS.items()]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
        path.write_bytes(model.SerializeToString())


def _starts(weights: Path) -> dict[str, int]:
    """Where each tensor begins. The file is a header's length, the header, and then the data."""
    with weights.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        return {name: file.tell() + entry["data_offsets"][0] for name, entry in header.items()}
