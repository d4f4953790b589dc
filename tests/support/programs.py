"""Finding and starting the real programs that tests talk to."""

import shutil
import socket
import subprocess
import sys
import time

import pytest

GRAYGATE = [sys.executable, "-m", "sidecar"]


def need(program):
    """The program's path. Without it the test is skipped."""
    return shutil.which(program) or pytest.skip(f"{program} is not installed; .ci/run installs it")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def graygate(*arguments, check=True, **options):
    command = [*GRAYGATE, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert not check or done.returncode == 0, done.stderr
    return done


def eventually(probe, seconds=60):
    """The probe's first true result. The deadline only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (found := probe()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found
