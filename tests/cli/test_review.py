import json
import os
import pty
import subprocess
import termios

import pytest
from typer.testing import CliRunner

from sidecar.cli.main import app
from sidecar.core.errors import Refusal
from tests.support.consoles import RecentLog
from tests.support.logs import version_of
from tests.support.programs import GRAYGATE, eventually

GUARD = version_of()
DECISIONS = "SELECT decision FROM holds ORDER BY verdict_id"


@pytest.fixture
def log(tmp_path):
    return RecentLog(f"sqlite:///{tmp_path / 'log.db'}")


def review(log, *arguments):
    command = ["review", *arguments, "--db", log.url]
    return CliRunner().invoke(app, command, catch_exceptions=False).stdout


def test_held_calls_are_listed_and_decided(db_url):
    log = RecentLog(db_url)
    assert (review(log), review(log, "--json")) == ("No call is held.\n", "[]\n")
    late, waiting = log.hold(GUARD, -5), log.hold(GUARD, tool="pay", arguments={"amount": 900})
    listed = json.loads(review(log, "list", "--json"))
    assert [(row["id"], row["state"]) for row in listed] == [
        (waiting, "waiting"),
        (late, "expired"),
    ]
    assert '{"amount":900}' in review(log)
    assert review(log, "deny", waiting) == f"{waiting}: Denied.\n"
    assert "one identical retry" in review(log, "approve", late)
    assert log.rows(DECISIONS) == [("approved",), ("denied",)]


def test_one_wrong_id_decides_nothing(log):
    id = log.hold(GUARD)
    with pytest.raises(Refusal, match="no call is held as typo"):
        review(log, "approve", id, "typo")
    with pytest.raises(Refusal, match="needs the id"):
        review(log, "approve")
    assert log.rows(DECISIONS) == [(None,)]


def test_traffic_can_neither_steer_the_terminal_nor_hide(log):
    id = log.hold(GUARD, tool="pay\x1b[2J", goal="Pay.\nTool      read", arguments="a\u200bb")
    for shown in (review(log, "list"), review(log, "show", id)):
        assert "pay⟨U+001B⟩[2J" in shown
        assert "a⟨U+200B⟩b" in shown
        assert "\nTool      read" not in shown


def test_the_walk_takes_calls_as_they_arrive_and_ignores_keys_typed_ahead(log):
    keyboard, terminal = pty.openpty()

    def read_until(text):
        shown = b""
        while text.encode() not in shown:
            shown += os.read(keyboard, 4096)
        return shown.decode()

    def press(key):
        eventually(lambda: not termios.tcgetattr(terminal)[3] & termios.ICANON)
        os.write(keyboard, key.encode())

    command = [*GRAYGATE, "review", "--db", log.url]
    with subprocess.Popen(command, stdin=terminal, stdout=terminal) as walk:
        try:
            read_until("Waiting for held calls")
            os.write(keyboard, b"aaa")
            read_until("aaa")
            for key in "dsaq":
                log.hold(GUARD, arguments="x" * 5000)
                assert "3,002 more characters" in read_until("q: quit")
                press(key)
            assert walk.wait(60) == 0
        finally:
            walk.kill()
    assert log.rows(DECISIONS) == [("denied",), (None,), ("approved",), (None,)]
