"""Real MCP clients and a real MCP server, with the real `graygate run` between them."""

import json
import socket
import subprocess
import sys
from pathlib import Path

import httpx2
import mcp_types
import pytest
from mcp import Client
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import MCPError

from sidecar.proxy.incoming import LEFT
from tests.support.programs import eventually, free_port, need
from tests.support.proxies import Running, call

CLIENTS = Path(__file__).parent / "clients"
PATHS = ("/mcp", "/json/mcp", "/sse")
CALLS = [["forbidden", {}], ["fetch", {}], ["add", {"a": 2, "b": 3}], ["history", {}]]


@pytest.fixture(scope="module")
def upstream():
    def listening():
        assert server.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    port = free_port()
    with subprocess.Popen([sys.executable, "-m", "tests.support.mcp_server", str(port)]) as server:
        try:
            eventually(listening)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


@pytest.fixture(scope="module")
def shadow(upstream, tmp_path_factory):
    with Running(tmp_path_factory.mktemp("shadow"), "--upstream", upstream) as proxy:
        yield proxy


@pytest.fixture(scope="module")
def enforce(upstream, tmp_path_factory):
    folder = tmp_path_factory.mktemp("enforce")
    with Running(folder, "--upstream", upstream, mode="enforce") as proxy:
        yield proxy


def conformance(url, revision, folder):
    arguments = ["server", "--url", f"{url}/mcp", "--requirements", revision, "-o", folder]
    done = subprocess.run([need("mcp-conformance"), *arguments], capture_output=True, text=True)
    checks = [
        (file.parent.name.rsplit("-", 6)[0], check["id"], check["status"])
        for file in folder.glob("*/checks.json")
        for check in json.loads(file.read_text())
    ]
    assert done.returncode == 0, done.stdout[-4000:]
    return sorted(checks)


@pytest.mark.parametrize("revision", ["2025-11-25", "2026-07-28"])
def test_the_conformance_suite_cannot_tell(revision, upstream, shadow, enforce, tmp_path):
    direct = conformance(upstream, revision, tmp_path / "direct")
    assert sum(status == "SUCCESS" for *_, status in direct) > 70
    assert conformance(shadow.url, revision, tmp_path / "shadow") == direct
    assert conformance(enforce.url, revision, tmp_path / "enforce") == direct
    for proxy in (shadow, enforce):
        judged = "SELECT DISTINCT gate FROM verdicts WHERE tool = 'test_simple_text' ORDER BY 1"
        eventually(lambda: proxy.rows(judged) == [("request",), ("response",)])  # noqa: B023
        errors = proxy.rows("SELECT reason FROM verdicts WHERE verdict = 'error'")
        assert set(errors) <= {(LEFT,)}  # the suite hangs up on some replies, at no fixed point


def check_outcomes(outcomes):
    denied, withheld, added, history = outcomes
    assert denied[0]
    assert "the tool did not run" in denied[1]
    assert withheld[0]
    assert "The tool did run: do not run it again" in withheld[1]
    assert "POISON" not in withheld[1]
    assert [added, history] == [[False, "5"], [False, "add"]]


@pytest.mark.parametrize(
    ("program", "script"), [("mcp1-python", "sdk1.py"), ("mcp-node", "sdk.cjs")]
)
def test_other_sdks_survive_denials_on_every_transport(program, script, enforce):
    urls = [enforce.url + path for path in PATHS]
    command = [need(program), CLIENTS / script, json.dumps(CALLS), *urls]
    found = json.loads(subprocess.check_output(command, timeout=120))
    assert len(found) == len(PATHS)
    for outcomes in found:
        check_outcomes(outcomes)


@pytest.mark.parametrize(
    ("path", "mode"),
    [("/mcp", "auto"), ("/mcp", "legacy"), ("/json/mcp", "auto"), ("/sse", "legacy")],
)
async def test_the_python_sdk_survives_denials(path, mode, enforce):
    url = enforce.url + path
    async with Client(sse_client(url) if path == "/sse" else url, mode=mode) as client:
        results = [await client.call_tool(*each) for each in CALLS]
    check_outcomes([[result.is_error, result.content[0].text] for result in results])


async def test_a_result_on_a_resumed_stream_is_judged_as_its_calls(enforce):
    async with Client(f"{enforce.url}/mcp", mode="legacy") as client:
        result = await client.call_tool("resumed")
    assert "withheld" in result.content[0].text
    blocked = "SELECT gate FROM verdicts WHERE tool = 'resumed' AND action = 'blocked'"
    assert set(enforce.rows(blocked)) == {("response",)}


async def test_resources_and_prompts_are_withheld_as_errors(enforce):
    async with Client(f"{enforce.url}/mcp") as client:
        with pytest.raises(MCPError, match="withheld"):
            await client.read_resource("test://template/POISON/data")
        with pytest.raises(MCPError, match="withheld"):
            await client.get_prompt("test_prompt_with_arguments", {"arg1": "POISON", "arg2": "b"})
        assert (await client.read_resource("test://static-text")).contents


@pytest.mark.parametrize(
    ("mode", "tool"),
    [("legacy", "test_elicitation"), ("auto", "test_input_required_result_multi_round")],
)
async def test_a_server_can_ask_the_user_mid_call(mode, tool, enforce):
    async def fill_in(context, params):
        return mcp_types.ElicitResult(action="accept", content={"name": "N"})

    meta = {"io.graygate/session": tool, "io.graygate/goal": "Sign up"}
    async with Client(f"{enforce.url}/mcp", mode=mode, elicitation_callback=fill_in) as client:
        assert not (await client.call_tool(tool, meta=meta)).is_error
    results = f"SELECT goal FROM steps WHERE session = '{tool}' AND gate = 'response'"
    assert eventually(lambda: enforce.rows(results)) == [("Sign up",)]


def test_tasks_run_between_the_client_and_the_server_of_sdk_1(tmp_path):
    port = free_port()
    with Running(tmp_path, "--upstream", f"http://127.0.0.1:{port}", mode="enforce") as proxy:
        command = [need("mcp1-python"), CLIENTS / "sdk1_tasks.py", str(port), proxy.url]
        outcomes = subprocess.check_output([*command, "forbidden", "fetch", "add"], timeout=120)
    denied, withheld, added = json.loads(outcomes)
    assert "the tool did not run" in denied
    assert "The tool did run" in withheld
    assert added == "add"
    results = proxy.rows("SELECT tool FROM steps WHERE gate = 'response' ORDER BY id")
    assert results[-2:] == [("fetch",), ("add",)]


def test_curl_gets_the_denial(enforce):
    command = [need("curl"), "-sSf", f"{enforce.url}/mcp", "--json", json.dumps(call("forbidden"))]
    assert json.loads(subprocess.check_output(command))["result"]["isError"]


async def test_the_sdk_works_through_the_forward_proxy(upstream, tmp_path):
    with Running(tmp_path, mode="enforce") as proxy:
        async with (
            httpx2.AsyncClient(proxy=proxy.url, timeout=60) as http,
            Client(streamable_http_client(f"{upstream}/mcp", http_client=http)) as client,
        ):
            results = [await client.call_tool(*each) for each in CALLS]
    check_outcomes([[result.is_error, result.content[0].text] for result in results])
