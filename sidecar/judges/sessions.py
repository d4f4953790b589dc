"""ONNX Runtime sessions for every local model: which device, and how many threads.

Take `ort` from here, so that it is never imported with its telemetry on.
"""

import contextlib
import functools
import importlib.metadata
import math
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Literal, TypeVar

import numpy as np

from sidecar.core.errors import Refusal
from sidecar.judges.base import Device
from sidecar.judges.notices import warn

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime as ort

__all__ = ["PROVIDERS", "Target", "cpu_threads", "on_device", "open_session", "ort"]

Target = Literal["cuda", "cpu"]
Model = TypeVar("Model")

PROVIDERS: dict[Target, str] = {"cuda": "CUDAExecutionProvider", "cpu": "CPUExecutionProvider"}
MAX_THREADS = 16  # a sidecar with no CPU limit must not take a whole node

_CUDA_OPTIONS = {
    "arena_extend_strategy": "kSameAsRequested",  # leaves the rest of the GPU to the other judge
    "use_tf32": "0",
}
_OUT_OF_MEMORY = ("out of memory", "failed to allocate", "alloc_failed", "available memory of")
_GPU_PACKAGE = '"onnxruntime-gpu[cuda,cudnn]"'
_GPU_INSTALL = f"run `pip uninstall -y onnxruntime onnxruntime-gpu; pip install {_GPU_PACKAGE}`"
# A model of one node: y = MatMulInteger(a, b), for square matrices of uint8 and int8.
_INT8_PRODUCT = bytes.fromhex(
    "08093a640a1a0a01610a0162120179220d4d61744d756c496e74656765723a001201675a150a016112100a0e"
    "0802120a0a0312016e0a0312016e5a150a016212100a0e0803120a0a0312016e0a0312016e62150a01791210"
    "0a0e0806120a0a0312016e0a0312016e42040a001012"
)


def on_device(device: Device, load: Callable[[Target], Model]) -> Model:
    """Load a model on the GPU where it works, and else on the CPU unless `cuda` was demanded.

    On CUDA, `load` also runs its largest batch. That claims all the memory it will need, so of two
    judges that do not fit together, the one started first keeps the GPU.
    """
    if device == "cpu" or (device == "auto" and not _installed("onnxruntime-gpu")):
        return load("cpu")
    try:
        _prepare_cuda()
        return load("cuda")
    except Exception as error:  # ONNX Runtime's errors have no narrower base
        reason = str(error)
    if any(sign in reason.lower() for sign in _OUT_OF_MEMORY):
        reason = f"GPU memory is short ({reason})"
    if device == "cuda":
        raise Refusal(f"--device cuda: {reason}")
    warn("this judge runs on the CPU, not on CUDA", reason=reason)
    return load("cpu")


def open_session(
    graph: Path | bytes, target: Target, threads: int | None = None
) -> ort.InferenceSession:
    """A session that runs on the target and nowhere else."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads or cpu_threads()
    # It would keep a plan for every shape ever seen, and claim more memory than a warm-up did.
    options.enable_mem_pattern = False
    options.log_severity_level = 3
    # A spinning thread burns the CPU that the proxy needs. It may only bridge two operators of one
    # run, where going to sleep would cost more.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.add_session_config_entry("session.intra_op.spin_duration_us", "1000")
    if target == "cpu" and int8_saturates():
        options.add_session_config_entry("session.x64quantprecision", "1")
    provider = (PROVIDERS[target], _CUDA_OPTIONS if target == "cuda" else {})
    session = ort.InferenceSession(graph, options, [provider], enable_fallback=False)
    if session.get_providers()[0] != PROVIDERS[target]:
        raise Refusal(
            "ONNX Runtime could not start CUDA; check that `nvidia-smi` works, "
            f"and that {_GPU_PACKAGE} is installed with its extras"
        )
    return session


@functools.cache
def int8_saturates() -> bool:
    """Whether the fast int8 kernel gives wrong products here, as it does on x86 without VNNI.

    The exact kernel is much slower on any CPU, so it is chosen only where this trial fails.
    """
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(_INT8_PRODUCT, options, [PROVIDERS["cpu"]])
    feed = {"a": np.full((16, 16), 255, np.uint8), "b": np.full((16, 16), 127, np.int8)}
    return bool((session.run(None, feed)[0] != 16 * 255 * 127).any())


def cpu_threads(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """`OMP_NUM_THREADS`, or else the cores that the container's CPU quota pays for."""
    if (asked := os.environ.get("OMP_NUM_THREADS", "")).isdecimal() and int(asked):
        return int(asked)
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return max(1, math.floor(min(cores, _cpu_quota(cgroup), MAX_THREADS)))


def _cpu_quota(cgroup: Path) -> float:
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):  # v2, v1
        with contextlib.suppress(OSError):
            quota, period = " ".join((cgroup / name).read_text() for name in names).split()
            if quota.isdecimal():
                return int(quota) / int(period)
    return math.inf


def _prepare_cuda() -> None:
    if not _installed("onnxruntime-gpu"):
        raise Refusal(f"onnxruntime-gpu is not installed; {_GPU_INSTALL}")
    if _installed("onnxruntime"):
        raise Refusal(f"onnxruntime and onnxruntime-gpu overwrite each other; {_GPU_INSTALL}")
    with contextlib.redirect_stdout(sys.stderr):  # it prints, and stdout may carry a protocol
        ort.preload_dlls()
    open_session(_INT8_PRODUCT, "cuda")  # finding out with a large model takes gigabytes


def _installed(distribution: str) -> bool:
    return any(importlib.metadata.distributions(name=distribution))
