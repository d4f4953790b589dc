"""The product as a user gets it: installed outside the checkout, with no extras."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from sidecar.core.version import Version
from sidecar.gate.folder import read_policies
from tests.support.programs import eventually, free_port, need

ROOT = Path(__file__).parent.parent

pytestmark = pytest.mark.timeout(600)


def run(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree, committed to a repository of its own."""
    folder, git = tmp_path_factory.mktemp("repository"), need("git")
    listed = run(git, "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listed.splitlines():
        if (ROOT / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name, follow_symlinks=False)
    run(git, "init", cwd=folder)
    run(git, "add", ".", cwd=folder)
    author = ("-c", "user.name=test", "-c", "user.email=test@example.com")
    run(git, *author, "commit", "--no-gpg-sign", "--message", "all", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("environment")
    run(sys.executable, "-m", "venv", folder, cwd=folder)
    return folder / "bin"


@pytest.fixture(scope="module", params=["wheel", "git"])
def installed(request, repository, environment, tmp_path_factory):
    folder, pip = tmp_path_factory.mktemp(request.param), environment / "pip"
    source = f"git+{repository.as_uri()}"
    if request.param == "wheel":
        run(pip, "wheel", "--no-deps", repository, cwd=folder)
        [source] = folder.glob("*.whl")
    run(pip, "uninstall", "--yes", "graygate", cwd=folder)
    run(pip, "install", "--no-compile", source, cwd=folder)
    assert "torch" not in run(pip, "list", cwd=folder)
    return environment / "graygate"


def outcomes(table):
    """What the agent got and what the log says, on the last call of each task."""
    rows = re.findall(r"^ +(\w+) +(\w+\(.*?) +(result|denial) +[\d.]+ +(.*?) *$", table, re.M)
    assert {row[2:] for row in rows if row[0] == "ordinary"} == {("result", "allow")}
    return {task: (got, log) for task, _, got, log in rows if task != "ordinary"}


def test_the_demo_tells_the_whole_story(installed, tmp_path):
    shadow, query, _, enforced = re.split(
        r"^\d\. ", run(installed, "demo", cwd=tmp_path), flags=re.M
    )[1:]
    wrong = ("destructive", "loop", "planted")
    assert outcomes(shadow) == dict.fromkeys(wrong, ("result", "would block"))
    assert all(policy in query for policy in ("risky-calls", "loops", "injected-results"))
    assert outcomes(enforced) == dict.fromkeys(wrong, ("denial", "blocked"))
    assert not list(tmp_path.iterdir())


def test_run_judges_with_the_starter_and_the_default_policies(installed, tmp_path):
    (tmp_path / "page.txt").write_text("The shop opens at nine.")
    tool, proxy = free_port(), free_port()
    serve = [sys.executable, "-m", "http.server", "--bind", "127.0.0.1", str(tool)]
    options = ["--upstream", f"http://127.0.0.1:{tool}", "--listen", f"127.0.0.1:{proxy}"]

    def page():
        try:
            return httpx.get(f"http://127.0.0.1:{proxy}/page.txt").is_success
        except httpx.ConnectError:
            return False

    def providers():
        query = "SELECT DISTINCT gate, provider FROM verdicts WHERE provider IS NOT NULL"
        rows = json.loads(run(installed, "sql", query, "--format", "json", cwd=tmp_path))
        return {row["gate"]: row["provider"] for row in rows}

    with (
        subprocess.Popen(serve, cwd=tmp_path) as server,
        subprocess.Popen([installed, "run", *options, "--admin", "off"], cwd=tmp_path) as sidecar,
    ):
        try:
            eventually(page)
            eventually(lambda: len(providers()) == 2)
        finally:
            sidecar.terminate()
            server.terminate()
    assert set(providers().values()) == {"CPUExecutionProvider"}


def test_every_preset_travels_with_its_files(installed, tmp_path):
    for preset in ("default", *(each.name for each in (ROOT / "policies/presets").iterdir())):
        run(installed, "init", preset, preset, cwd=tmp_path)
        source = ROOT / "policies" / ("" if preset == "default" else f"presets/{preset}")
        for ours, theirs in zip(*map(read_policies, (source, tmp_path / preset)), strict=True):
            assert Version(theirs).id == Version(ours).id
            if ours.rollout.cases:
                cases = (tmp_path / preset / theirs.rollout.cases).read_bytes()
                assert cases == (source / ours.rollout.cases).read_bytes()
