"""A real PostgreSQL server in a temporary folder."""

import itertools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.programs import free_port, need

_names = itertools.count()


class Postgres:
    def __init__(self):
        asked = subprocess.run([need("pg_config"), "--bindir"], capture_output=True, text=True)
        self.programs = Path(asked.stdout.strip())
        if not (self.programs / "initdb").exists():
            pytest.skip("the PostgreSQL server is not installed; .ci/run installs it")
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="graygate-postgres-"))
        self.user = "postgres" if os.geteuid() == 0 else None  # the server refuses to run as root
        if self.user:
            shutil.chown(self.folder, self.user)
        self._run("initdb", "-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "-N")

    def _run(self, program, *arguments, check=True):
        command = [self.programs / program, *arguments]
        subprocess.run(command, cwd=self.folder, user=self.user, check=check, capture_output=True)

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k {self.folder} -F"
        self._run("pg_ctl", "-D", "data", "-l", "log", "-w", "-o", options, "start")

    def stop(self):
        self._run("pg_ctl", "-D", "data", "-m", "fast", "stop", check=False)

    def new_database(self):
        """The URL of an empty database."""
        name = f"log{next(_names)}"
        self._run("createdb", "-h", "127.0.0.1", "-p", str(self.port), "-U", "postgres", name)
        return f"postgresql://postgres@127.0.0.1:{self.port}/{name}"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)
