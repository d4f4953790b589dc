"""The arithmetic of int8 weights, both ways.

A few channels of ModernBERT's activations are thousands of times the rest, and rounding to their
scale erases the rest. So a matrix can be *balanced*: each input channel is scaled to share its
size with the weights, and each block of channels is rotated to spread what is left. The graph does
to the input what undoes this, so only the rounding changes.
"""

import functools
from typing import NamedTuple

import numpy as np

from onnx_export.laya.checkpoint import Tensor, Tensors

BLOCK = 64
VALUES, SCALES, GAINS = ":int8", ":scales", ":gains"  # suffixes in the weights file


class Linear(NamedTuple):
    """A layer, or some rows of one that stacks several, such as queries, keys and values."""

    weight: str
    bias: str | None
    rows: range

    @property
    def key(self) -> str:
        return f"{self.weight}@{self.rows.start}"


@functools.cache
def rotation() -> Tensor:
    """An orthonormal Hadamard matrix, with its rows' signs in no pattern of the model's."""
    index = np.arange(BLOCK)
    hadamard = (-1.0) ** np.bitwise_count(index[:, None] & index)
    signs = np.where(np.isin(index, index**2 % 67), 1, -1)
    matrix: Tensor = (signs[:, None] * hadamard / BLOCK**0.5).astype(np.float32)
    return matrix


def pack_linears(tensors: Tensors, linears: tuple[Linear, ...], sizes: Tensor | None) -> Tensors:
    """Layers that share an input, balanced if the usual size of each input channel is given."""
    matrices = [tensors[w][rows.start : rows.stop].astype(np.float32) for w, _, rows in linears]
    packed = {}
    if sizes is not None and len(sizes) % BLOCK == 0:
        gains = _gains(sizes, np.sqrt(sum(np.square(matrix).mean(0) for matrix in matrices)))
        matrices = [_rotate(matrix / gains, rotation()) for matrix in matrices]
        packed = {linear.key + GAINS: gains for linear in linears}
    for linear, matrix in zip(linears, matrices, strict=True):
        values, scales = _round_rows(matrix)
        packed[linear.key + VALUES] = np.ascontiguousarray(values.T)
        packed[linear.key + SCALES] = scales
    return packed


def pack_table(tensors: Tensors, name: str) -> Tensors:
    values, scales = _round_rows(tensors[name].astype(np.float32))
    return {name + VALUES: values, name + SCALES: scales[:, None]}


def unpack(tensors: Tensors) -> Tensors:
    """A checkpoint's tensors: the original where the file has it, and else from its int8."""
    originals = {name: tensor for name, tensor in tensors.items() if ":" not in name}
    parts: dict[str, dict[int, Tensor]] = {}
    for key in (name.removesuffix(VALUES) for name in tensors if name.endswith(VALUES)):
        name, is_linear, start = key.partition("@")
        if name not in originals:
            matrix = tensors[key + VALUES] * tensors[key + SCALES]
            matrix = matrix.T if is_linear else matrix
            if key + GAINS in tensors:
                matrix = _rotate(matrix, rotation().T) * tensors[key + GAINS]
            parts.setdefault(name, {})[int(start or 0)] = matrix
    for name, rows in parts.items():
        originals[name] = np.ascontiguousarray(np.vstack([rows[start] for start in sorted(rows)]))
    return originals


def _gains(input_sizes: Tensor, weight_sizes: Tensor) -> Tensor:
    """Rounding error grows with the product of the two norms, and these gains minimise it.

    A channel that is quiet in the samples may not be in use, so none counts as very small.
    """
    inputs, weights = (np.maximum(s, np.median(s) / 2 + 1e-12) for s in (input_sizes, weight_sizes))
    gains = np.sqrt(weights / inputs)
    return np.asarray(gains / np.median(gains), np.float32)


def _rotate(matrix: Tensor, by: Tensor) -> Tensor:
    return (matrix.reshape(-1, BLOCK) @ by).reshape(matrix.shape)


def _round_rows(matrix: Tensor) -> tuple[Tensor, Tensor]:
    scales = np.maximum(np.abs(matrix).max(1), 1e-12) / np.float32(127)
    return np.rint(matrix / scales[:, None]).astype(np.int8), scales
