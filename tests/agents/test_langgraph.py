import asyncio
import contextlib
import json
import os
import socket
import subprocess
import sys
import threading
import uuid
from pathlib import Path

import httpx
import httpx2
import pytest
from langchain_core.tools import StructuredTool, tool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.support.programs import eventually, free_port
from tests.support.providers import Says, calls
from tests.support.proxies import Running, Tool

ROOT = Path(__file__).parents[2]
CONVERSATIONS = 4


@pytest.fixture(scope="module")
def mcp_port():
    port = free_port()

    def listens():
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    with subprocess.Popen(
        [sys.executable, ROOT / "tests/support/mcp_server.py", str(port)]
    ) as server:
        try:
            eventually(listens)
            yield port
        finally:
            server.kill()


@pytest.fixture(
    scope="module", params=[(), ("request", "response", "answer")], ids=["shadow", "enforce"]
)
def proxy(request, new_proxy):
    with new_proxy(request.param) as started:
        yield started


def react(model, tools):
    async def think(state):
        return {"messages": [await model.bind_tools(tools).ainvoke(state["messages"])]}

    graph = StateGraph(MessagesState).add_node(think).add_node("tools", ToolNode(tools))
    graph.add_edge(START, "think").add_edge("tools", "think")
    return graph.add_conditional_edges("think", tools_condition).compile()


def mcp_tool(client, listed):
    async def call(**arguments):
        return (await client.call_tool(listed.name, arguments)).content[0].text

    return StructuredTool(
        name=listed.name,
        description=listed.description,
        args_schema=listed.input_schema,
        coroutine=call,
    )


def lockstep_model():
    """No conversation gets a reply until all have asked, so that their calls are open at once."""
    barrier, turns = threading.Barrier(CONVERSATIONS, timeout=60), {}

    def think(request):
        messages = request.get("messages") or request["input"]
        number = int(json.dumps(messages[0]).partition("number ")[2][:3])
        turn = turns[number] = turns.get(number, -1) + 1
        barrier.wait()
        return [
            calls(("add", {"a": number, "b": 1}), ("double", {"n": number})),
            calls(("find_order", {"order": number})),
            Says(f"Finished with {number}."),
        ][turn]

    return think


@pytest.mark.parametrize(
    ("era", "options"),
    [("legacy", {"streaming": True}), ("auto", {"use_responses_api": True})],
    ids=["one MCP session, streamed chat", "no MCP session, responses"],
)
async def test_concurrent_conversations_stay_apart_and_each_call_is_one_step(
    proxy, provider, mcp_port, era, options
):
    async with (
        Tool().serving() as orders,
        httpx.AsyncClient(proxy=proxy.url, timeout=90) as http,
        httpx2.AsyncClient(proxy=proxy.url, timeout=90) as mcp_http,
        Client(
            streamable_http_client(f"http://127.0.0.1:{mcp_port}/mcp", http_client=mcp_http),
            mode=era,
        ) as client,
    ):

        @tool
        def double(n: int) -> str:
            """Never leaves the process."""
            return str(2 * n)

        @tool
        async def find_order(order: int) -> str:
            """Calls a REST API."""
            return (await http.get(f"{orders.url}/orders/{order}")).text

        listed = next(each for each in (await client.list_tools()).tools if each.name == "add")
        model = ChatOpenAI(
            model=provider.script(lockstep_model()),
            base_url=f"{provider.url}/v1",
            api_key="key",
            http_async_client=http,
            **options,
        )
        graph = react(model, [mcp_tool(client, listed), double, find_order])
        run = uuid.uuid4().hex[:6]
        goals = {n: f"Run {run}: work on number {n}." for n in range(101, 101 + CONVERSATIONS)}
        await asyncio.gather(*(graph.ainvoke({"messages": [goal]}) for goal in goals.values()))

    mcp, rest, sessions = f"127.0.0.1:{mcp_port}", f"127.0.0.1:{orders.port}", set()
    for number, goal in goals.items():
        steps = proxy.steps(goal, "gate, server, tool, arguments, session")
        assert sorted(step[:3] for step in steps[:-1]) == sorted(
            (gate, *called)
            for gate in ("request", "response")
            for called in [
                (mcp, "add"),
                ("in-process", "double"),
                ("in-process", "find_order"),
                (rest, "GET /orders/{id}"),
            ]
        )
        assert all(str(number) in step[3] for step in steps[:-1])
        (session,) = {step[4] for step in steps}
        sessions.add(session)
    assert len(sessions) == CONVERSATIONS
    assert (
        proxy.rows("SELECT id FROM steps WHERE tool = 'add' AND gate = 'request' AND goal IS NULL")
        == []
    )


@pytest.mark.parametrize(
    "proxy", [("request", "response", "answer")], indirect=True, ids=["enforce"]
)
@pytest.mark.parametrize("responses", [False, True], ids=["chat", "responses"])
async def test_a_blocked_call_never_reaches_the_tool_node(proxy, provider, responses):
    refunded = []

    @tool
    def refund(amount: int) -> str:
        """Pays out."""
        refunded.append(amount)
        return "issued"

    script = (
        calls(("refund", {"amount": 900}), ("refund", {"amount": 5})),
        calls(("refund", {"amount": 800})),
    )
    async with httpx.AsyncClient(proxy=proxy.url, timeout=90) as http:
        model = ChatOpenAI(
            model=provider.script(*script),
            base_url=f"{provider.url}/v1",
            api_key="key",
            http_async_client=http,
            streaming=True,
            use_responses_api=responses,
        )
        state = await react(model, [refund]).ainvoke({"messages": ["Refund me."]})

    assert refunded == [5]
    assert "Too much." in state["messages"][-1].text


def test_the_example_declines_the_destructive_call(tmp_path):
    environment = os.environ | {"GRAYGATE_CHECK_TOKEN": "check-token"}
    with Running(tmp_path, env=environment) as proxy:
        example = [sys.executable, ROOT / "examples/langgraph_checks.py", "--admin", proxy.admin]
        lines = subprocess.check_output(example, env=environment, text=True).splitlines()

    assert [line.partition(".")[0] for line in lines[:-1]] == [
        "disk_usage: allow",
        "  ran; valid: True",
        "list_archives: allow",
        "  ran; valid: False",
        "shell: block",
    ]
