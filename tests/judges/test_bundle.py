import json
import subprocess
import sys

import pytest
from msgspec import Struct

from sidecar.core.errors import Refusal
from sidecar.core.questions import Question
from sidecar.judges.bundle import Bundle, Manifest, Tuned, staged

SAFE = Question.of("noul", "Is this call safe?")


def write(folder, weights=b"weights", **fields):
    with staged(folder) as draft:
        (draft / "parts").mkdir()
        (draft / "parts/weights").write_bytes(weights)
        Bundle.seal(draft, Manifest(kind="laya", name="tiny", **fields))
    return Bundle.read(folder)


def test_a_manifest_is_read_as_it_was_sealed(tmp_path):
    tuned = (Tuned(SAFE, "calls", Question.of("choice", "Safe?", ["no", "yes"])),)
    bundle = write(tmp_path / "new/bundle", questions=tuned, revision="abc")
    bundle.verify()
    assert (bundle.manifest.questions, bundle.manifest.revision) == (tuned, "abc")
    assert bundle.file("parts/weights").read_bytes() == b"weights"


def test_the_model_changes_with_whatever_can_change_an_answer_and_nothing_else(tmp_path):
    model = write(tmp_path / "first").model
    assert model.startswith("tiny@")
    assert write(tmp_path / "measured", fidelity={"cpu_mean_error": 0.1}).model == model
    assert write(tmp_path / "weights", b"other").model != model
    assert write(tmp_path / "settings", settings={"max_len": 64}).model != model
    assert write(tmp_path / "questions", questions=(Tuned(SAFE, "calls"),)).model != model


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("parts/weights", b"weightz", "parts/weights does not match its checksum"),
        ("parts/weights", None, "corrupt: parts/weights: No such file"),
        ("manifest.json", None, "is not a bundle.*graygate export"),
        ("manifest.json", b'{"format": 1, "ki', "corrupt: manifest.json"),
        ("manifest.json", b'{"format": 1, "kind": "laya", "name": "\xff"}', "corrupt"),
        ("manifest.json", b'{"format": 1, "kind": "gguf", "name": "x"}', r"corrupt.*\$\.kind"),
        ("manifest.json", b'{"format": 2, "kind": 7}', "has format 2"),
    ],
)
def test_damage_is_refused_by_name(tmp_path, name, content, cause):
    write(tmp_path)
    (tmp_path / name).unlink() if content is None else (tmp_path / name).write_bytes(content)
    with pytest.raises(Refusal, match=cause):
        Bundle.read(tmp_path).verify()


def test_only_what_the_manifest_vouches_for_is_used(tmp_path):
    class Settings(Struct):
        max_len: int

    bundle = write(tmp_path, settings={"max_len": "long"})
    (tmp_path / "planted.onnx").touch()
    with pytest.raises(Refusal, match=r"does not list planted\.onnx"):
        bundle.file("planted.onnx")
    with pytest.raises(Refusal, match=r"settings.*max_len"):
        bundle.settings(Settings)


def test_a_shorter_wording_keeps_the_number_of_options():
    with pytest.raises(ValueError, match="as many options"):
        Tuned(SAFE, "calls", Question.of("choice", "Safe?", ["no", "maybe", "yes"]))


def test_a_bundle_is_replaced_only_by_a_finished_one(tmp_path):
    folder = tmp_path / "bundle"
    write(folder)
    with pytest.raises(KeyboardInterrupt), staged(folder):
        raise KeyboardInterrupt
    assert (folder / "parts/weights").read_bytes() == b"weights"
    write(folder, b"newer").verify()
    assert (folder / "parts/weights").read_bytes() == b"newer"
    assert list(tmp_path.iterdir()) == [folder]


def test_the_folder_itself_stays_so_that_it_may_be_a_mount_point(tmp_path):
    inode = tmp_path.stat().st_ino
    (tmp_path / "lost+found").mkdir()
    write(tmp_path)
    write(tmp_path, b"newer")
    assert tmp_path.stat().st_ino == inode
    assert {path.name for path in tmp_path.iterdir()} == {"lost+found", "manifest.json", "parts"}


def test_what_a_killed_export_left_is_cleared(tmp_path):
    killed = "import os, sys, pathlib; from sidecar.judges.bundle import staged\n"
    killed += "with staged(pathlib.Path(sys.argv[1])) as draft: (draft / 'a').touch(); os._exit(0)"
    subprocess.run([sys.executable, "-c", killed, tmp_path], check=True)
    write(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {"manifest.json", "parts"}


@pytest.mark.parametrize("beside_a_bundle", [False, True])
def test_the_users_files_are_never_replaced(tmp_path, beside_a_bundle):
    if beside_a_bundle:
        write(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    for folder in (tmp_path, tmp_path / "notes.txt"):
        with pytest.raises(Refusal, match=r"notes\.txt"):
            write(folder)
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_reading_a_manifest_loads_no_numerical_library(tmp_path):
    write(tmp_path)
    script = (
        "import json, pathlib, sys; from sidecar.judges.bundle import Bundle;"
        "Bundle.read(pathlib.Path(sys.argv[1])).model; print(json.dumps(list(sys.modules)))"
    )
    modules = json.loads(subprocess.check_output([sys.executable, "-c", script, tmp_path]))
    assert not {"numpy", "onnxruntime", "tokenizers"} & set(modules)


def test_two_exports_never_write_one_folder(tmp_path):
    with staged(tmp_path) as draft:
        (draft / "weights").touch()
        with pytest.raises(Refusal, match="another export"):
            write(tmp_path)
        Bundle.seal(draft, Manifest(kind="laya", name="first"))
    assert list(Bundle.read(tmp_path).manifest.files) == ["weights"]
