"""Downloads, by the real hub client, from a hub on loopback."""

import hashlib
import json
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

from onnx_export.source import PINS, find_source
from sidecar.core.errors import Refusal
from sidecar.judges.bundle import Bundle
from tests.support.laya import tiny_checkpoint
from tests.support.programs import graygate

TAGGED = "a" * 40
COMMITS = {
    ("convaiinnovations/laya", PINS["convaiinnovations/laya"]): PINS["convaiinnovations/laya"],
    ("someone/tuned", "v2"): TAGGED,
    ("someone/tuned", TAGGED): TAGGED,
}


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        path = urlsplit(self.path).path.removeprefix("/api/models")
        _, owner, name, verb, revision, *rest = f"{path}////".split("/")
        file = "/".join(filter(None, rest))
        commit, files = COMMITS.get((f"{owner}/{name}", revision)), self.server.files
        if not commit:
            return self.send_error(404)
        if verb == "resolve":
            self.server.fetched.add(file)
            body = files[file]
        elif verb == "tree":
            tree = [{"type": "file", "path": n, "size": len(files[n]), "oid": n} for n in files]
            body = json.dumps(tree).encode()
        else:
            siblings = [{"rfilename": name} for name in files]
            body = json.dumps({"id": name, "sha": commit, "siblings": siblings}).encode()
        self.send_response(200)
        self.send_header("X-Repo-Commit", commit)
        self.send_header("ETag", hashlib.sha1(body).hexdigest())
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET  # noqa: N815


@pytest.fixture
def hub(tmp_path, monkeypatch):
    folder = tiny_checkpoint(tmp_path / "published")
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.fetched = set()
        server.files = {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*.*")}
        server.files["multilingual/model.safetensors"] = b"another model"
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        for name in ("HF_HOME", "HF_HUB_CACHE", "XDG_CACHE_HOME"):
            monkeypatch.setenv(name, str(tmp_path / "cache"))
        for name in ("HF_TOKEN", "HF_HUB_OFFLINE"):
            monkeypatch.delenv(name, raising=False)
        yield server
        server.shutdown()


def test_laya_by_name_comes_at_its_pin_and_becomes_the_judge_laya(hub, tmp_path):
    done = graygate("export", "laya")
    bundle = Bundle.read(tmp_path / "cache/graygate/laya")
    assert bundle.manifest.name == "convaiinnovations/laya"
    assert bundle.manifest.revision == PINS["convaiinnovations/laya"]
    assert bundle.model in done.stdout
    assert "cpu mean error" in done.stdout
    assert "multilingual/model.safetensors" not in hub.fetched


FIRST_USE = """
import sys
from sidecar.cli.judge import export_laya_on_first_use

export_laya_on_first_use("starter", "laya")
print(*{"numpy", "onnxruntime"} & sys.modules.keys(), end="")
"""


def test_first_use_finishes_a_killed_export_and_keeps_the_proxy_small(hub, tmp_path, monkeypatch):
    (folder := tmp_path / "cache/graygate/laya").joinpath(".scratch").mkdir(parents=True)
    monkeypatch.setenv("GRAYGATE_NAME", "meant for wrap")
    assert subprocess.check_output([sys.executable, "-c", FIRST_USE]) == b""
    assert Bundle.read(folder).manifest.name == "convaiinnovations/laya"


def test_a_tag_is_recorded_as_its_commit(hub, tmp_path):
    graygate("export", "someone/tuned", tmp_path / "bundle", "--revision", "v2", "--compact")
    assert Bundle.read(tmp_path / "bundle").manifest.revision == TAGGED


def test_a_failed_download_is_one_clear_message(hub, tmp_path):
    done = graygate("export", "someone/missing", tmp_path / "bundle", check=False)
    assert done.returncode == 1
    assert re.search("downloading it from the hub failed: .*404", done.stderr)
    assert "Traceback" not in done.stderr
    assert not (tmp_path / "bundle").exists()


def test_a_folder_is_named_after_itself_and_has_no_revision(tmp_path):
    folder = tiny_checkpoint(tmp_path / "my-judge")
    assert find_source(str(folder)) == (folder, "my-judge", None)
    with pytest.raises(Refusal, match="--revision is for a hub id"):
        find_source(str(folder), "main")
    with pytest.raises(Refusal, match="is not a checkpoint"):
        find_source(str(tmp_path))


@pytest.mark.parametrize("typed", ["layer", "./missing", "/no/such/folder"])
def test_what_is_no_folder_and_no_hub_id_is_not_sent_to_the_hub(typed):
    with pytest.raises(Refusal, match="one of laya, laya-multilingual, laya-typed-decisions"):
        find_source(typed)
