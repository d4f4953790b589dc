"""The processes that the proxy benchmark measures, each on a free port of loopback."""

import contextlib
import shutil
import socket
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import yaml

from tests.support.certificates import Ca
from tests.support.programs import GRAYGATE, eventually, free_port

ROOT = Path(__file__).parent.parent
PEERS = [sys.executable, ROOT / "benchmarks/proxy_peers.py"]


def mitmdump():
    """In an environment of its own. Its current release needs a newer Python than ours."""
    home = ROOT / ".tools/mitmproxy"
    if not home.exists() and shutil.which("micromamba"):
        subprocess.run(
            ["micromamba", "create", "-yq", "-p", home, "-c", "conda-forge", "mitmproxy"],
            check=True,
        )
    elif not home.exists():
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        subprocess.run([home / "bin/pip", "install", "-q", "mitmproxy"], check=True)
    return home / "bin/mitmdump"


@contextlib.contextmanager
def serving(port, *command):
    def listening():
        assert process.poll() is None, Path(log.name).read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(list(map(str, command)), stderr=log) as process,
    ):
        try:
            eventually(listening)
            yield SimpleNamespace(pid=process.pid, port=port, db=None)
        finally:
            process.terminate()


def logged(proxy, rows="steps"):
    with contextlib.closing(sqlite3.connect(proxy.db)) as database:
        return database.execute(f"SELECT count(*) FROM {rows}").fetchone()[0]


class Rig:
    def __init__(self, folder):
        self.folder, self.ca = folder, Ca(folder, "ca")
        self.tool_port, self.tls_port = free_port(), free_port()
        self.upstream = f"http://127.0.0.1:{self.tool_port}"

    @contextlib.contextmanager
    def tools(self):
        with (
            serving(self.tool_port, *PEERS, "tool", self.tool_port),
            serving(self.tls_port, *PEERS, "tls", self.tls_port, self.ca.cert, self.ca.key),
        ):
            yield

    def options(self, mode="shadow", starter=False):
        """The default policies: all of them, or those that need no model."""
        home = Path(tempfile.mkdtemp(dir=self.folder))
        shutil.copytree(ROOT / "policies", home / "policies")
        for file in (home / "policies").glob("*.yaml"):
            policy = yaml.safe_load(file.read_bytes()) | {"mode": mode}
            file.write_text(yaml.safe_dump(policy))
            if "questions" in policy and not starter:
                file.unlink()
        db = home / "log.db"
        return db, ["--policies", home / "policies", "--db", f"sqlite:///{db}", "--state", home]

    @contextlib.contextmanager
    def graygate(self, *arguments, **policies):
        port, (db, options) = free_port(), self.options(**policies)
        ports = ["--listen", f"127.0.0.1:{port}", "--admin", "off"]
        with serving(port, *GRAYGATE, "run", *ports, *options, *arguments) as proxy:
            proxy.db = db
            yield proxy

    def reverse(self, **policies):
        return self.graygate("--upstream", self.upstream, **policies)

    def opening_tls(self):
        files = ["--ca-cert", self.ca.cert, "--ca-key", self.ca.key, "--upstream-ca", self.ca.cert]
        return self.graygate("--open-hosts", "localhost", *files)

    def bare(self):
        return serving(port := free_port(), *PEERS, "bare", port, self.upstream)

    def mitmproxy(self):
        port, quiet = free_port(), ["-q", "--set", f"confdir={self.folder}"]
        mode = f"reverse:{self.upstream}@127.0.0.1:{port}"
        return serving(port, mitmdump(), "--mode", mode, *quiet)
