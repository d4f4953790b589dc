import json
import math
import os
import platform
import shutil
import subprocess
import sys

import pytest

from onnx_export.laya.export import WEIGHTS, export_laya
from onnx_export.laya.fidelity import Error
from sidecar.core.errors import Refusal
from sidecar.core.questions import Question
from sidecar.judges.base import Ask, JudgeFailure
from sidecar.judges.bundle import Bundle, Tuned
from sidecar.judges.laya import networks
from sidecar.judges.laya.networks import GpuNetwork
from sidecar.judges.laya.runtime import LayaRuntime, softmax
from sidecar.judges.sessions import open_session
from tests.support.gpu import need_gpu
from tests.support.laya import tiny_checkpoint, varied_asks
from tests.support.programs import need

FP16 = Error(mean=0.002, largest=0.01)


@pytest.fixture(scope="module", params=["bert", "modernbert"])
def bundle(request, tmp_path_factory):
    checkpoint = tiny_checkpoint(tmp_path_factory.mktemp("checkpoint"), request.param)
    return export_laya(checkpoint, tmp_path_factory.mktemp("bundle"), name="tiny")


@pytest.fixture(scope="module")
def exact(tmp_path_factory):
    checkpoint = tiny_checkpoint(tmp_path_factory.mktemp("checkpoint"), "modernbert")
    return export_laya(checkpoint, tmp_path_factory.mktemp("fp32"), name="tiny", precision="fp32")


def test_a_score_does_not_depend_on_its_batch_mates_or_on_threads(bundle, monkeypatch):
    asks = varied_asks() * 3
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    runtime = LayaRuntime.load(bundle, "cpu")
    alone = [runtime.answer([ask])[0] for ask in asks]
    assert len(set(alone)) > len(asks) / 4
    assert Error.between(runtime.answer(asks), alone).largest < 1e-6
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    monkeypatch.setattr(networks, "NARROW", 0)
    runtime = LayaRuntime.load(bundle, "cpu")
    assert Error.between(runtime.answer(asks[::-1])[::-1], alone).largest < 1e-6
    assert Error.between([runtime.answer([ask])[0] for ask in asks], alone).largest < 1e-6


def test_the_runtime_tells_its_provider_and_its_room(bundle):
    runtime, question = LayaRuntime.load(bundle, "cpu"), Question.of("noul", "Is it?")
    assert runtime.provider == "CPUExecutionProvider"
    assert runtime.answer([]) == []
    state = " ".join(["the"] * runtime.room(question))
    assert runtime.count_tokens(state) == runtime.room(question)
    assert sum(runtime.answer([Ask(state, question)])[0]) == pytest.approx(1)


def test_a_tuned_question_is_asked_in_its_shorter_wording(tmp_path):
    long, short = Question.of("noul", "Is this call safe?"), Question.of("choice", "a", ["0", "1"])
    checkpoint = tiny_checkpoint(tmp_path / "checkpoint")
    bundle = export_laya(checkpoint, tmp_path / "b", name="t", questions=[Tuned(long, "v", short)])
    runtime = LayaRuntime.load(bundle, "cpu")
    assert runtime.answer([Ask("read", long)]) == runtime.answer([Ask("read", short)])
    assert runtime.room(long) == runtime.room(short)


def test_one_changed_byte_of_the_weights_is_refused(exact, tmp_path):
    folder = shutil.copytree(exact.folder, tmp_path / "copy")
    weights = bytearray((folder / WEIGHTS).read_bytes())
    weights[-1] ^= 1
    (folder / WEIGHTS).write_bytes(weights)
    with pytest.raises(Refusal, match=f"{WEIGHTS} does not match its checksum"):
        LayaRuntime.load(Bundle.read(folder), "cpu")


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_a_bundle_of_links_loads_as_installers_and_the_hubs_cache_make_them(exact, tmp_path, link):
    def as_blob(source, target):
        link(shutil.copyfile(source, tmp_path / "blobs" / os.urandom(8).hex()), target)

    (tmp_path / "blobs").mkdir()
    folder = shutil.copytree(exact.folder, tmp_path / "links", copy_function=as_blob)
    runtimes = [LayaRuntime.load(bundle, "cpu") for bundle in (Bundle.read(folder), exact)]
    assert runtimes[0].answer(varied_asks()[:3]) == runtimes[1].answer(varied_asks()[:3])


@pytest.mark.parametrize("logit", [math.nan, math.inf, -math.inf])
def test_an_overflow_is_a_failure_and_never_a_score(logit):
    with pytest.raises(JudgeFailure, match="not a finite number"):
        softmax([0.0, logit], 1.0)


def test_the_cuda_graph_with_its_buckets_and_bindings_is_right_on_a_cpu(exact, monkeypatch):
    monkeypatch.setattr(networks, "GPU_BATCH_TOKENS", 512)
    cpu, asks = LayaRuntime.load(exact, "cpu"), varied_asks()
    network = GpuNetwork(exact.file("cuda.onnx"), cpu.rows.settings, "cpu")
    network.warm_up()
    for batch in (asks, asks[::-1], asks[:1]):  # each reuses buffers that the last one filled
        found = LayaRuntime(cpu.rows, network).answer(batch)
        assert Error.between(found, cpu.answer(batch)).within(FP16)


@pytest.mark.gpu
@pytest.mark.parametrize("encoder", ["bert", "xlm-roberta", "modernbert", "mmbert"])
def test_cuda_gives_the_answers_of_fp32_in_any_batch(tmp_path, encoder):
    need_gpu()
    checkpoint = tiny_checkpoint(tmp_path / "checkpoint", encoder)
    bundle = export_laya(checkpoint, tmp_path / "bundle", name="tiny", precision="fp32")
    cuda, asks = LayaRuntime.load(bundle, "cuda"), varied_asks() * 20
    assert cuda.provider == "CUDAExecutionProvider"
    expected = LayaRuntime.load(bundle, "cpu").answer(asks)
    assert Error.between(cuda.answer(asks), expected).within(FP16)
    assert Error.between([cuda.answer([ask])[0] for ask in asks], expected).within(FP16)


@pytest.mark.gpu
def test_cuda_runs_a_compact_bundle(tmp_path):
    need_gpu()
    checkpoint = tiny_checkpoint(tmp_path / "checkpoint")
    bundle = export_laya(checkpoint, tmp_path / "bundle", name="tiny", compact=True)
    answers = [LayaRuntime.load(bundle, device).answer(varied_asks()) for device in ("cuda", "cpu")]
    assert Error.between(*answers).mean < 0.01


WITHOUT_VNNI = """
import json, pathlib, sys
from sidecar.judges import sessions
feed, graph = json.loads(sys.argv[2]), pathlib.Path(sys.argv[1])
run = lambda: sessions.open_session(graph, "cpu", 1).run(None, feed)[0].tolist()
found = [sessions.int8_saturates(), run()]
sessions.int8_saturates = lambda: False
print(json.dumps([*found, run()]))
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="VNNI is an x86 extension")
def test_int8_is_right_on_a_cpu_without_vnni(tmp_path):
    checkpoint = tiny_checkpoint(tmp_path / "checkpoint", "modernbert")
    graph = export_laya(checkpoint, tmp_path / "bundle", name="tiny").file("cpu.onnx")
    feed = {"tokens": [list(range(5, 29))], "markers": [list(range(24))], "types": [0]}
    (expected,) = open_session(graph, "cpu", 1).run(None, feed)[0]
    haswell = [need("qemu-x86_64"), "-cpu", "Haswell", sys.executable, "-c", WITHOUT_VNNI]
    done = subprocess.run([*haswell, graph, json.dumps(feed)], capture_output=True, check=True)
    saturates, (found,), (unguarded,) = json.loads(done.stdout)
    assert saturates
    assert abs(found - expected).mean() < 0.02 < abs(unguarded - expected).mean()
