"""A real instruction-tuned model, exported by Optimum, against torch and its own chat template."""

import json
import shutil

import pytest

from onnx_export.letters.export import export_letters
from sidecar.core.errors import Refusal
from sidecar.judges.base import Ask
from sidecar.judges.letters.runtime import LetterRuntime
from tests.support.gpu import need_gpu
from tests.support.judges import CHOICE, NOUL, SCORE, small_language_model

pytest.importorskip("optimum")
torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

STATE = {"goal": "Check invoice 88", "tool": "get_invoice", "result": "Invoice 88 is paid."}
ENDINGS = {
    NOUL: "Is this the goal?\nOptions:\n(A) no: it is not\n(B) yes: it is",
    CHOICE: "Tool is?\nOptions:\n(A) read: to read\n(B) delete\n(C) a",
    SCORE: "Level of the tool?\nOptions:\n(A) 0: false\n(B) 1: a level\n(C) 2: true",
}


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("smol")
    yield export_letters(small_language_model(), folder / "bundle", name="smol")
    shutil.rmtree(folder)  # a gigabyte


def torch_answers(system):
    tokenizer = transformers.AutoTokenizer.from_pretrained(small_language_model())
    model = transformers.AutoModelForCausalLM.from_pretrained(small_language_model()).float()
    for question, ending in ENDINGS.items():
        user = f"State:\n{json.dumps(STATE)}\n\nQuestion: {ending}"
        turns = [{"role": "system", "content": system}, {"role": "user", "content": user}]
        text = tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True)
        with torch.no_grad():
            logits = model(**tokenizer(text + "Answer: (", return_tensors="pt")).logits[0, -1]
        letters = tokenizer.convert_tokens_to_ids(list("ABC"[: len(question.options)]))
        yield logits[letters].softmax(0).tolist()


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("device", "tolerance"), [("cpu", 1e-4), pytest.param("cuda", 0.02, marks=pytest.mark.gpu)]
)
def test_answers_from_a_shared_state_are_those_of_torch(request, device, tolerance):
    if device == "cuda":
        need_gpu()
    bundle = request.getfixturevalue("bundle")
    found = LetterRuntime.load(bundle, device).answer([Ask(STATE, each) for each in ENDINGS])
    expected = torch_answers(bundle.manifest.settings["layout"]["system"])
    for ours, theirs in zip(found, expected, strict=True):
        assert ours == pytest.approx(theirs, abs=tolerance)
    assert bundle.manifest.fidelity["letter_share"] > 0.9


def test_an_architecture_that_optimum_lacks_is_sent_to_the_builder(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(small_language_model(), source, ignore=shutil.ignore_patterns("*.safetensors"))
    (source / "config.json").write_text('{"model_type": "qwen3_5"}')
    with pytest.raises(Refusal, match=r"onnxruntime_genai\.models\.builder"):
        export_letters(source, tmp_path / "bundle", name="qwen")
    assert not (tmp_path / "bundle").exists()
