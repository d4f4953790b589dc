"""Our answers against the official `laya` package's, on the same checkpoints."""

import numpy as np
import pytest

from onnx_export.laya import network
from onnx_export.laya.export import SAME, export_laya
from onnx_export.laya.fidelity import Error
from onnx_export.laya.restore import restore_checkpoint
from onnx_export.laya.samples import sample_asks
from sidecar.core.errors import Refusal
from sidecar.judges.laya.runtime import LayaRuntime
from tests.support import modernbert
from tests.support.gpu import need_gpu
from tests.support.laya import tiny_checkpoint, varied_asks

official = pytest.importorskip("onnx_export.laya.official")
pytestmark = pytest.mark.filterwarnings("ignore:laya.*temperatures")


def official_answers(checkpoint, asks):
    return official.official_answers(official.laya.load(str(checkpoint), device="cpu"), asks)


@pytest.mark.parametrize(
    ("encoder", "head_layers"),
    [("bert", 0), ("bert", 1), ("xlm-roberta", 2), ("modernbert", 2), ("mmbert", 0)],
)
def test_every_architecture_answers_every_type_of_question_alike(tmp_path, encoder, head_layers):
    checkpoint = tiny_checkpoint(tmp_path / "checkpoint", encoder, head_layers=head_layers)
    asks = varied_asks()
    expected = official_answers(checkpoint, asks)
    assert np.std([answer[0] for answer in expected if len(answer) == 2]) > 0.03
    for precision, limit in {"fp32": SAME, "int8": Error(0.01, 0.1)}.items():
        bundle = export_laya(checkpoint, tmp_path / precision, name="t", precision=precision)
        assert Error.between(LayaRuntime.load(bundle, "cpu").answer(asks), expected).within(limit)


def test_the_official_package_loads_what_a_compact_bundle_restores(tmp_path):
    checkpoint = tiny_checkpoint(tmp_path / "checkpoint", "xlm-roberta", head_layers=0)
    bundle = export_laya(checkpoint, tmp_path / "bundle", name="t", compact=True)
    restore_checkpoint(bundle, tmp_path / "back")
    found = official_answers(tmp_path / "back", asks := varied_asks())
    assert Error.between(found, LayaRuntime.load(bundle, "cpu").answer(asks)).mean < 0.01


def test_optimum_catches_a_fault_that_all_our_graphs_share(tmp_path, monkeypatch):
    checkpoint = tiny_checkpoint(tmp_path / "checkpoint", "mmbert")
    bundle = export_laya(checkpoint, tmp_path / "bundle", name="t", verify=True)
    assert bundle.manifest.fidelity["optimum_largest_error"] < 1e-4
    turn = network.Network._turn
    monkeypatch.setattr(network.Network, "_turn", lambda self, x, _: turn(self, x, 10_000))
    with pytest.raises(Refusal, match="from Optimum's export differ"):
        export_laya(checkpoint, tmp_path / "bundle", name="t", verify=True)


@pytest.fixture(scope="module")
def tuned_modernbert(tmp_path_factory):
    """ModernBERT-base has the outliers that break stock int8, and random weights do not."""
    checkpoint = modernbert.untuned(tmp_path_factory.mktemp("checkpoint"))
    modernbert.tune(checkpoint, modernbert.verb_choices, steps=16, layers=3)
    asks = [ask for ask, _ in modernbert.verb_choices(12, seed=-1000)]
    asks += [ask for ask, _ in modernbert.tool_calls(6, seed=-1000)] + sample_asks()[-1:]
    folder = tmp_path_factory.mktemp("bundle")
    bundle = export_laya(checkpoint, folder, name="t", samples=sample_asks()[:24])
    return bundle, asks, official_answers(checkpoint, asks)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_modernbert_base_stays_within_a_hundredth(request, device):
    if device == "cuda":
        need_gpu()
    bundle, asks, expected = request.getfixturevalue("tuned_modernbert")
    assert {ask.question.type for ask in asks} == {"noul", "choice", "score"}
    assert np.std([answer[0] for answer in expected[:12]]) > 0.1
    runtime = LayaRuntime.load(bundle, device)
    found = runtime.answer(asks)
    assert Error.between(found, expected).within(Error(mean=0.01, largest=0.1))
    alone = [runtime.answer([ask])[0] for ask in asks]
    assert Error.between(found, alone).largest < {"cpu": 1e-6, "cuda": 0.01}[device]
