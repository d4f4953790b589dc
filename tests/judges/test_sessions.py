import importlib.metadata
import os
import subprocess
import sys

import onnx.parser
import pytest
from structlog.testing import capture_logs

from sidecar.core.errors import Refusal
from sidecar.judges import sessions
from sidecar.judges.sessions import PROVIDERS, cpu_threads, on_device, open_session
from tests.support.gpu import need_gpu

# As ONNX Runtime words them.
OUT_OF_MEMORY = [
    "AllocateRawInternal Failed to allocate memory for requested buffer of size 2147483648",
    "CUDA failure 2: out of memory ; GPU=0 ; expr=cudaMalloc((void**)&p, size);",
    "CUBLAS failure 3: CUBLAS_STATUS_ALLOC_FAILED ; GPU=0",
]


@pytest.fixture
def installed(monkeypatch):
    def pretend(*names):
        monkeypatch.setattr(importlib.metadata, "distributions", lambda name: [name in names])
        monkeypatch.setattr(sessions.ort, "preload_dlls", lambda: print("preloaded"))
        monkeypatch.setattr(sessions, "open_session", lambda *_: None)

    return pretend


@pytest.fixture
def graph(tmp_path):
    text = '<ir_version: 9, opset_import: ["": 18]> g (float[1] x) => (float[1] y) { y = Neg(x) }'
    onnx.save(onnx.parser.parse_model(text), tmp_path / "graph.onnx")
    return tmp_path / "graph.onnx"


def failing_on_cuda(message):
    def load(target):
        if target == "cuda":
            raise RuntimeError(message)
        return target

    return load


def test_the_plain_install_takes_the_cpu_in_silence_and_refuses_cuda(installed):
    installed("onnxruntime")
    with capture_logs() as logs:
        assert on_device("auto", str) == "cpu"
    assert not logs
    with pytest.raises(Refusal, match="--device cuda: onnxruntime-gpu is not installed"):
        on_device("cuda", str)


def test_the_gpu_install_preloads_its_libraries_and_keeps_stdout_clean(installed, capsys):
    installed("onnxruntime-gpu")
    assert [on_device(device, str) for device in ("cpu", "auto")] == ["cpu", "cuda"]
    assert capsys.readouterr() == ("", "preloaded\n")


def test_both_packages_at_once_are_named_with_the_remedy(installed):
    installed("onnxruntime", "onnxruntime-gpu")
    with pytest.raises(Refusal, match=r"overwrite each other.*pip uninstall"):
        on_device("cuda", str)
    with capture_logs() as logs:
        assert on_device("auto", str) == "cpu"
    assert "overwrite each other" in logs[0]["reason"]


@pytest.mark.parametrize("message", OUT_OF_MEMORY)
def test_a_judge_that_does_not_fit_the_gpu_moves_to_the_cpu_and_says_so(installed, message):
    installed("onnxruntime-gpu")
    with capture_logs() as logs:
        assert on_device("auto", failing_on_cuda(message)) == "cpu"
    assert logs[0]["log_level"] == "warning"
    assert logs[0]["reason"].startswith("GPU memory is short")
    with pytest.raises(Refusal, match="--device cuda: GPU memory is short"):
        on_device("cuda", failing_on_cuda(message))


def test_a_session_never_lands_on_the_cpu_unnoticed(graph):
    script = "import sys; from sidecar.judges.sessions import *; open_session(sys.argv[1], 'cuda')"
    no_gpu = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run([sys.executable, "-c", script, graph], env=no_gpu, capture_output=True)
    assert done.returncode
    assert b"CUDA" in done.stderr.strip().splitlines()[-1]


@pytest.mark.gpu
def test_cuda_is_really_used(graph):
    need_gpu()
    session = on_device("cuda", lambda target: open_session(graph, target))
    assert session.get_providers()[0] == PROVIDERS["cuda"]


@pytest.mark.parametrize(
    ("files", "threads"),
    [
        ({}, 12),
        ({"cpu.max": "max 100000\n"}, 12),
        ({"cpu.max": "250000 100000\n"}, 2),
        ({"cpu.max": "10000 100000\n"}, 1),
        ({"cpu.max": "6400000 100000\n"}, 12),
        ({"cpu/cpu.cfs_quota_us": "300000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 12),
    ],
)
def test_threads_stay_within_the_containers_quota(tmp_path, monkeypatch, files, threads):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(12), raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 12)
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert cpu_threads(tmp_path) == threads
    monkeypatch.setenv("OMP_NUM_THREADS", "5")
    assert cpu_threads(tmp_path) == 5


def test_telemetry_is_off_before_onnxruntime_is_imported():
    script = (
        "import os, sys\n"
        "def watch(event, arguments):\n"
        "    if event == 'import' and arguments[0] == 'onnxruntime':\n"
        "        print(os.environ['ORT_DISABLE_TELEMETRY'])\n"
        "sys.addaudithook(watch)\n"
        "import sidecar.judges.laya.runtime"
    )
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "0"}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment).strip() == b"1"


def test_no_session_keeps_a_memory_plan_for_every_shape(graph):
    assert not open_session(graph, "cpu").get_session_options().enable_mem_pattern
