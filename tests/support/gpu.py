"""For tests marked `gpu`."""

import pytest

from sidecar.judges.sessions import ort


def need_gpu():
    if "CUDAExecutionProvider" not in ort.get_available_providers():
        pytest.skip("onnxruntime-gpu is not installed")
