"""`graygate wrap`."""

import json
import os
import signal
import subprocess
import sys

import pytest
from mcp import Client, StdioServerParameters

from sidecar.core.limits import MAX_BODY_BYTES
from sidecar.proxy.stdio import server_name
from tests.support.programs import GRAYGATE
from tests.support.proxies import answer, call, query, rpc, sidecar_options

ECHO = "import shutil, sys; shutil.copyfileobj(sys.stdin.buffer, sys.stdout.buffer); sys.exit(3)"
REPLYING = """
import json, sys
for line in sys.stdin:
    asked = json.loads(line)
    print("[info] working")
    size = asked["params"]["arguments"]["size"]
    result = {"content": [{"type": "text", "text": "x" * size}]}
    print(json.dumps({"result": result, "jsonrpc": "2.0", "id": asked["id"]}), flush=True)
"""


def wrapping(folder, mode, *server):
    options = map(str, sidecar_options(folder, mode))
    return [*GRAYGATE, "wrap", *options, "--", sys.executable, *server]


def lines(*messages):
    return b"".join(json.dumps(message).encode() + b"\n" for message in messages)


async def test_the_sdk_talks_through_it_and_survives_denials(tmp_path):
    program, *arguments = wrapping(tmp_path, "enforce", "-m", "tests.support.mcp_server")
    async with Client(StdioServerParameters(command=program, args=arguments)) as client:
        calls = [("forbidden", {}), ("fetch", {}), ("add", {"a": 1, "b": 2}), ("history", {})]
        texts = [(await client.call_tool(*each)).content[0].text for each in calls]
    assert "the tool did not run" in texts[0]
    assert "The tool did run" in texts[1]
    assert texts[2:] == ["3", "add"]
    blocked = query(tmp_path, "SELECT server, tool FROM verdicts WHERE action = 'blocked'")
    assert sorted(blocked) == [
        ("tests.support.mcp_server", name) for name in ("fetch", "forbidden")
    ]


def test_shadow_passes_every_byte_and_the_exit_status(tmp_path):
    sent = lines(call("forbidden"), answer("POISON")) + b"\xff junk\r\n\n"
    sent += b"x" * (MAX_BODY_BYTES + 2**20) + b"\nno line end"
    (tmp_path / "input").write_bytes(sent)
    with (tmp_path / "input").open() as file:
        done = subprocess.run(
            wrapping(tmp_path, "shadow", "-c", ECHO), stdin=file, capture_output=True
        )
    assert (done.returncode, done.stdout == sent) == (3, True)
    would = "SELECT gate, tool FROM verdicts WHERE verdict = 'block' ORDER BY gate"
    assert query(tmp_path, would) == [("request", "forbidden"), ("response", "forbidden")]


def test_no_spelling_of_a_forbidden_call_reaches_the_server(tmp_path):
    forbidden = lines(call("forbidden")).strip()
    spellings = [
        b'{"hidden":\r%s\r}' % forbidden,
        forbidden.replace(b", ", b",\n"),
        b"\xef\xbb\xbf" + forbidden,
        lines([call("forbidden", 2), rpc("ping", 3)]).strip(),
        forbidden + b" " * MAX_BODY_BYTES + forbidden,
        forbidden,
    ]
    keep = f"import sys; open({str(tmp_path / 'got')!r}, 'wb').write(sys.stdin.buffer.read())"
    command = wrapping(tmp_path, "enforce", "-c", keep)
    done = subprocess.run(command, input=b"\n".join(spellings), capture_output=True, check=True)
    assert [each["method"] for each in json.loads((tmp_path / "got").read_text())] == ["ping"] * 2
    assert json.loads(done.stdout.splitlines()[-1])["result"]["isError"]


def test_a_result_over_the_limit_is_refused_to_the_call_that_waits(tmp_path):
    command = wrapping(tmp_path, "enforce", "-c", REPLYING)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as wrapped:
        for id, size in enumerate([MAX_BODY_BYTES + 2**20, 1], 1):
            wrapped.stdin.write(lines(call("dump", id, size=size)))
            wrapped.stdin.flush()
            assert wrapped.stdout.readline() == b"[info] working\n"
            reply = json.loads(wrapped.stdout.readline())
            assert (reply["id"], "isError" in reply["result"]) == (id, size > 1)


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_sigterm_reaches_the_server_which_never_saw_our_secrets(tmp_path):
    server = "import os, time; print(os.getenv('GRAYGATE_ADMIN_TOKEN'), flush=True); time.sleep(99)"
    command = wrapping(tmp_path, "shadow", "-c", server)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        command, env=os.environ | {"GRAYGATE_ADMIN_TOKEN": "s"}, **pipes
    ) as wrapped:
        assert wrapped.stdout.readline() == b"None\n"
        wrapped.terminate()
        assert wrapped.wait() == 128 + signal.SIGTERM


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("/usr/bin/npx -y @scope/files /home", "files"),
        ("python3.11 -m shop", "shop"),
        ("uv run server.py --key hunter2", "server.py"),
        ("uvx --index-url https://me:hunter2@packages.test shop", "uvx"),
    ],
)
def test_a_server_is_named_by_its_program_and_never_by_an_options_value(command, name):
    assert server_name(command.split()) == name
