import json
import sys

import numpy as np
import pytest
from ml_dtypes import bfloat16
from safetensors.numpy import load_file, save_file

from onnx_export.laya import int8
from onnx_export.laya.export import WEIGHTS, export_laya
from onnx_export.laya.fidelity import Error
from onnx_export.laya.restore import restore_checkpoint
from sidecar.core.errors import Refusal
from sidecar.judges.laya.runtime import LayaRuntime
from tests.support.laya import tiny_checkpoint, varied_asks


@pytest.fixture
def checkpoint(tmp_path):
    return tiny_checkpoint(tmp_path / "checkpoint")


@pytest.fixture
def export(checkpoint, tmp_path):
    return lambda to="bundle", **options: export_laya(
        checkpoint, tmp_path / to, name="t", **options
    )


def answers(bundle):
    return LayaRuntime.load(bundle, "cpu").answer(varied_asks())


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def rewrite_weights(checkpoint, change):
    save_file(change(load_file(checkpoint / "model.safetensors")), checkpoint / "model.safetensors")


def test_the_same_checkpoint_is_always_the_same_model(export):
    assert export("first").model == export("second").model


@pytest.mark.parametrize("encoder", ["bert", "modernbert"])
def test_a_compact_bundle_is_a_byte_a_weight_and_goes_back_to_a_checkpoint(tmp_path, encoder):
    source = tiny_checkpoint(tmp_path / "checkpoint", encoder)
    bundle = export_laya(source, tmp_path / "bundle", name="t", compact=True)
    restore_checkpoint(bundle, tmp_path / "back")
    before, after = (load_file(each / "model.safetensors") for each in (source, tmp_path / "back"))
    weights = sum(tensor.size for tensor in before.values())
    assert bundle.file(WEIGHTS).stat().st_size < 1.4 * weights
    assert before.keys() == after.keys()
    for name, tensor in before.items():
        assert np.linalg.norm(after[name] - tensor) < 0.02 * np.linalg.norm(tensor.astype(float))
    again = export_laya(tmp_path / "back", tmp_path / "again", name="t", precision="fp32")
    assert Error.between(answers(again), answers(bundle)).mean < 0.01


def test_a_full_bundle_goes_back_to_the_very_same_weights(checkpoint, export, tmp_path):
    restore_checkpoint(export(), tmp_path / "back")
    for name in ("model.safetensors", "rl_agent_config.json", "encoder/config.json"):
        assert (tmp_path / "back" / name).read_bytes() == (checkpoint / name).read_bytes()


def with_outliers(weights):
    """The same function, through channels that are hundreds of times the rest."""
    weights["head.layers.0.norm2.weight"][::40] *= 256
    weights["head.layers.0.norm2.bias"][::40] *= 256
    weights["head.layers.0.linear1.weight"][:, ::40] /= 256
    return weights


def test_outliers_are_balanced(checkpoint, export):
    rewrite_weights(checkpoint, with_outliers)
    assert Error.between(answers(export()), answers(export("fp32", precision="fp32"))).mean < 0.01


def test_a_bad_result_is_refused_and_the_old_bundle_stays(checkpoint, export, monkeypatch):
    old = export()
    rewrite_weights(checkpoint, with_outliers)
    monkeypatch.setattr(int8, "_gains", lambda inputs, _: np.ones_like(inputs))
    with pytest.raises(Refusal, match=r"from int8 differ from fp32 by 0\.\d+.*--precision fp32"):
        export()
    old.verify()


def test_an_error_is_seen_behind_answers_that_are_sure():
    error = Error.between([(0.001, 0.999)], [(0.00001, 0.99999)])
    assert error.largest < 0.001
    assert error.log_odds == pytest.approx(np.log(100), abs=0.01)


@pytest.mark.parametrize("dtype", [bfloat16, np.float32])
def test_weights_of_any_float_type_are_read(checkpoint, export, dtype):
    expected = answers(export("fp16", precision="fp32"))
    rewrite_weights(checkpoint, lambda weights: {n: w.astype(dtype) for n, w in weights.items()})
    assert Error.between(answers(export()), expected).mean < 0.01


def test_a_configuration_saved_on_windows_is_read(checkpoint, export):
    expected, config = answers(export("clean")), checkpoint / "rl_agent_config.json"
    config.write_text(
        json.dumps(json.loads(config.read_text()), indent=2), "utf-8-sig", None, "\r\n"
    )
    assert answers(export()) == expected


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("model.safetensors", None, r"lacks model\.safetensors"),
        ("model.safetensors", "version https://git-lfs", "not a whole safetensors file"),
        ("rl_agent_config.json", "{", r"rl_agent_config\.json: Expecting"),
        ("rl_agent_config.json", {"head_layers": "two"}, r"\$\.head_layers"),
        ("rl_agent_config.json", {"head_layers": 2}, r"lack head\.layers\.1"),
        ("rl_agent_config.json", {"head_layers": 0}, r"hold head\.layers\.0"),
        ("rl_agent_config.json", {"option_layout": "parallel"}, "only the sequential"),
        ("rl_agent_config.json", {"max_len": 24}, "cannot answer the sample questions"),
        ("encoder/config.json", {"model_type": "deberta-v2"}, "cannot export a deberta-v2"),
        ("encoder/config.json", {"hidden_act": "swish"}, r"'swish' - at `\$\.hidden_act`"),
        ("encoder/config.json", {"hidden_size": 64}, "do not fit its config"),
        ("encoder/config.json", {"num_hidden_layers": 2}, r"hold encoder\.encoder\.layer\.2"),
        ("tokenizer/tokenizer.json", "{}", r"tokenizer\.json: Model missing"),
        ("tokenizer/tokenizer_config.json", {"mask_token": "<m>"}, "lacks the token <m>"),
    ],
)
def test_a_broken_checkpoint_is_refused_with_its_cause(checkpoint, export, name, change, cause):
    if isinstance(change, dict):
        edit(checkpoint / name, **change)
    else:
        (checkpoint / name).write_text(change) if change else (checkpoint / name).unlink()
    with pytest.raises(Refusal, match=cause):
        export()
    assert list(checkpoint.parent.iterdir()) == [checkpoint]


def test_verifying_without_optimum_names_the_extra(export, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx_export.laya.official", None)
    with pytest.raises(Refusal, match="`optimum` extra"):
        export(verify=True)
