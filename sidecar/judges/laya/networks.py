"""Running rows through a graph, batched in the way that suits each device.

Both graphs take `tokens`, `markers` and `types`, and give `logits`, one for each marker.
"""

import bisect
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sidecar.judges.laya.rows import Row
from sidecar.judges.laya.settings import Settings
from sidecar.judges.sessions import Target, cpu_threads, open_session, ort

Feed = dict[str, NDArray[np.int64]]
Logits = list[float]
Shape = tuple[int, int]  # tokens and markers in each row of a batch

CPU_BATCH_TOKENS = 128  # a larger batch is no faster for each token
GPU_BATCH_TOKENS = 8192
NARROW = 512  # up to this width, an operator is too brief to be worth sharing among threads
SHARING_EXPONENT = 0.65  # n threads that share each operator are about n to this power as fast


class CpuNetwork:
    """Batches only rows of one shape. Nothing is padded, so no row can move another's score.

    Batches run side by side, a thread each, which wastes nothing. A wide model has a second
    session, whose threads share each operator, for when there are too few batches for that.
    """

    def __init__(self, graph: Path, settings: Settings) -> None:
        self._threads = cpu_threads()
        self._pool = ThreadPoolExecutor(self._threads)
        self.session = open_session(graph, "cpu", 1)
        wide = self._threads > 1 and settings.width > NARROW
        self._shared = open_session(graph, "cpu", self._threads) if wide else None

    def logits(self, rows: Sequence[Row]) -> list[Logits]:
        batches = list(_batches(rows, _exact_shape, CPU_BATCH_TOKENS))
        feeds = [inputs([rows[index] for index in batch]) for batch in batches]
        sizes = [feed["tokens"].size for feed in feeds]
        shared_time = sum(sizes) / (self._threads**SHARING_EXPONENT)
        if self._shared and shared_time < max(sizes, default=0):
            return _in_order(batches, map(functools.partial(_run, self._shared), feeds))
        spread = self._pool.map if min(self._threads, len(feeds)) > 1 else map
        return _in_order(batches, spread(functools.partial(_run, self.session), feeds))


def _run(session: ort.InferenceSession, feed: Feed) -> list[Logits]:
    logits: list[Logits] = session.run(["logits"], feed)[0].tolist()
    return logits


class GpuNetwork:
    """Pads batches to a few shapes, each with its own buffers on the device. One caller at a time.

    The target can be the CPU, which is how an export checks this graph with no GPU.
    """

    def __init__(self, graph: Path, settings: Settings, target: Target = "cuda") -> None:
        self.session = open_session(graph, target)
        self._target = target
        steps = (size * 2**power for power in range(16) for size in (32, 48))
        self._lengths = [*(step for step in steps if step < settings.max_len), settings.max_len]
        self._bound: dict[tuple[int, Shape], tuple[ort.IOBinding, dict[str, ort.OrtValue]]] = {}

    def warm_up(self) -> None:
        """Claim the most memory that a batch can need, and load the kernels for every shape."""
        for length in reversed(self._lengths):
            for power in reversed(range(_capacity(length, GPU_BATCH_TOKENS).bit_length())):
                self._run([Row([0] * length, [0], 0)] * 2**power)

    def logits(self, rows: Sequence[Row]) -> list[Logits]:
        batches = list(_batches(rows, self._bucket, GPU_BATCH_TOKENS))
        return _in_order(batches, (self._run([rows[i] for i in batch]) for batch in batches))

    def _bucket(self, row: Row) -> Shape:
        length = self._lengths[bisect.bisect_left(self._lengths, len(row.tokens))]
        # CUDA picks its fused attention if the queries come in eights, but needs the keys to.
        return length, max(8, _power_of_two(len(row.markers))) + length % 8

    def _run(self, rows: list[Row]) -> list[Logits]:
        length, markers = shape = self._bucket(rows[0])
        filled = rows + rows[:1] * (_power_of_two(len(rows)) - len(rows))
        feed = inputs([Row(_pad(t, length), _pad(m, markers), kind) for t, m, kind in filled])
        feed["lengths"] = np.array([len(row.tokens) for row in filled], np.int64)
        if (len(filled), shape) not in self._bound:
            buffers = {n: ort.OrtValue.ortvalue_from_numpy(feed[n], self._target) for n in feed}
            self._bound[len(filled), shape] = self.session.io_binding(), buffers
        binding, buffers = self._bound[len(filled), shape]
        for name, buffer in buffers.items():
            buffer.update_inplace(feed[name])
            binding.bind_ortvalue_input(name, buffer)
        binding.bind_output("logits", "cpu")
        self.session.run_with_iobinding(binding)
        logits = binding.copy_outputs_to_cpu()[0]
        return [logits[i, : len(row.markers)].tolist() for i, row in enumerate(rows)]


def inputs(rows: Sequence[Row]) -> Feed:
    columns = zip(("tokens", "markers", "types"), zip(*rows, strict=True), strict=True)
    return {name: np.array(column, np.int64) for name, column in columns}


def _batches(
    rows: Sequence[Row], shape_of: Callable[[Row], Shape], tokens: int
) -> Iterator[list[int]]:
    """Indexes of rows that share a shape, longest first."""
    shapes = [shape_of(row) for row in rows]
    order = sorted(range(len(rows)), key=shapes.__getitem__, reverse=True)
    for (length, _), alike in itertools.groupby(order, shapes.__getitem__):
        while batch := list(itertools.islice(alike, _capacity(length, tokens))):
            yield batch


def _in_order(batches: list[list[int]], results: Iterator[list[Any]]) -> list[Logits]:
    placed = zip(itertools.chain(*batches), itertools.chain(*results), strict=True)
    return [logits for _, logits in sorted(placed)]


def _exact_shape(row: Row) -> Shape:
    return len(row.tokens), len(row.markers)


def _capacity(length: int, tokens: int) -> int:
    """Rows in a full batch: a power of two, so that filling one up never exceeds it."""
    return _power_of_two(tokens // length + 1) // 2 or 1


def _power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()


def _pad(values: list[int], size: int) -> list[int]:
    return values + [0] * (size - len(values))
