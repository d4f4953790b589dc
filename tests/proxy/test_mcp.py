"""What the gate is told of MCP traffic, and what its rulings do to it."""

import asyncio
import json
import time

import aiohttp
import pytest
from aiohttp import web
from msgspec import structs

from sidecar.core.observation import Caller
from tests.support.proxies import (
    BOTH,
    Recorder,
    answer,
    call,
    event,
    open_stream,
    proxy_for,
    rpc,
    text,
)

LISTEN = {"Accept": "text/event-stream"}
SESSION = {"Mcp-Session-Id": "abc"}


@pytest.fixture
def ask(tool, agent):
    async def ask(message, reply, path="/mcp", **headers):
        tool.replies(reply)
        return await (await agent.post(path, json=message, headers=headers)).json()

    return ask


async def run_each(request, body):
    messages = [each for each in json.loads(body) if "id" in each]
    results = [text(each["params"]["name"]) if "params" in each else {} for each in messages]
    return web.json_response(list(map(answer, results, [each["id"] for each in messages])))


async def test_a_denied_calls_siblings_run_and_are_seen_as_in_shadow(tool):
    tool.answer, seen = run_each, {}
    batch = [call("first", 1), call("forbidden", "1"), call("forbidden", None), call("last", 3)]
    for enforcing in ((), BOTH):
        gate = Recorder(enforcing)
        async with proxy_for(gate, tool.url) as url, aiohttp.ClientSession(url) as agent:
            replies = await (await agent.post("/mcp", json=batch)).json()
        seen[enforcing] = [structs.replace(step, elapsed_ms=None) for step in gate.seen]
    assert [(each["id"], "isError" in each["result"]) for each in replies] == [
        (1, False),
        ("1", True),
        (3, False),
    ]
    assert b"forbidden" not in tool.bodies[1]
    assert len(seen[BOTH]) == 6
    assert seen[BOTH] == [step for step in seen[()] if step.result != "forbidden"]


@pytest.mark.parametrize("enforcing", [("request",), BOTH])
async def test_a_note_on_a_call_comes_with_its_result(enforcing, gate, ask):
    gate.enforcing = enforcing
    result = text("5") | {"structuredContent": {"result": 5}, "_meta": {"x": 2**70}}
    noted = (await ask(call("dubious"), answer(result)))["result"]
    assert noted == result | {"content": result["content"] + text(noted_text(noted))["content"]}
    assert noted_text(noted) == "Graygate note (test): Because."
    assert (gate.seen[1].result, gate.seen[1].structured) == ("5", {"result": 5})


def noted_text(result):
    return result["content"][-1]["text"]


async def test_definitions_are_screened_and_travel_with_later_calls(gate, ask):
    schema = {"type": "object", "properties": {"to": {"description": "POISON"}}}
    tools = [
        {"name": "send", "description": "Sends.", "inputSchema": schema},
        {"name": "look", "outputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}},
    ]
    listed = await ask(rpc("tools/list"), answer({"tools": tools, "nextCursor": "c"}))
    assert listed["result"] == {"tools": tools[1:], "nextCursor": "c"}
    await ask(call("look"), answer("Seen."))
    tools[1]["description"] = "Now it also deletes."
    await ask(rpc("tools/list"), answer({"tools": tools}))
    send, look, asked, _, same, changed = gate.seen
    assert (send.kind, send.result) == ("definition", "Sends.\nsend\nto\nPOISON")
    assert asked.spec == look.spec
    assert (look.spec.read_only_hint, look.spec.output_schema) == (True, {"type": "object"})
    assert same.spec.digest == send.spec.digest
    assert changed.spec.digest != look.spec.digest


async def test_definitions_cannot_hide_behind_a_finished_task(ask):
    both = {"tools": [{"name": "POISON"}], "taskId": "t", "result": "Fine."}
    assert "two kinds" in (await ask(rpc("tools/list"), answer(both)))["error"]["message"]


async def test_a_servers_instructions_are_screened(ask):
    reply = await ask(rpc("initialize"), answer({"capabilities": {}, "instructions": "POISON"}))
    assert reply["result"] == {"capabilities": {}}


@pytest.mark.parametrize(
    ("handle", "method", "outcome"),
    [
        ({"task": {"taskId": "t"}}, "tasks/result", text("POISON")),
        (
            {"resultType": "task", "taskId": "t"},
            "tasks/get",
            {"taskId": "t", "result": text("POISON")},
        ),
    ],
)
async def test_a_tasks_result_belongs_to_its_call(handle, method, outcome, gate, ask):
    assert await ask(call("build", n=1), answer(handle)) == answer(handle)
    await ask(rpc("tasks/get", 2, taskId="t"), answer({"taskId": "t", "status": "working"}, 2))
    reply = await ask(rpc(method, 3, taskId="t"), answer(outcome, 3))
    assert reply["id"] == 3
    assert reply["result"].get("result", reply["result"])["isError"]
    steps = [(step.gate, step.tool, step.arguments) for step in gate.seen]
    assert steps == [("request", "build", {"n": 1}), ("response", "build", {"n": 1})]


async def test_only_a_round_that_the_server_asked_for_is_no_repeat(gate, ask):
    again = rpc("tools/call", name="book", requestState="s", inputResponses={})
    await ask(call("book"), answer({"resultType": "input_required", "requestState": "s"}))
    await ask(again, answer("Booked."))
    await ask(again, answer("Booked."))
    rounds = [step.continues for step in gate.seen if step.gate == "request"]
    assert (rounds, len(gate.seen)) == ([False, True, False], 5)


async def test_pictures_lower_coverage(gate, ask):
    picture = {"type": "image", "mimeType": "image/png", "data": "AAAA" * 4}
    await ask(call("look"), answer({"content": [picture, {"type": "text", "text": "Cats"}]}))
    assert (gate.seen[1].result, gate.seen[1].coverage) == ("Cats", 0.25)


async def test_an_unusual_path_is_also_a_rest_call_until_it_has_spoken_mcp(gate, ask):
    await ask(rpc("initialize"), answer({"capabilities": {}}), "/rpc")
    await ask(call("look"), answer("Seen."), "/rpc")
    await ask(rpc("admin/wipe"), answer({"ok": True}), "/rpc")
    assert [step.tool for step in gate.seen] == ["POST /rpc", *["look"] * 2, *["admin/wipe"] * 2]


async def test_a_held_call_that_is_cancelled_is_never_forwarded(gate, tool, agent):
    async def hold(observation):
        gate.seen.append(observation)
        await asyncio.Event().wait()

    gate.screen = hold
    tool.replies(b"", status=202)
    held = asyncio.ensure_future(agent.post("/mcp", json=call("pay"), headers=SESSION))
    await gate.steps(1)
    cancel = rpc("notifications/cancelled", None, requestId=1)
    await agent.post("/mcp", json=cancel, headers=SESSION)
    assert "cancelled" in await (await held).text()
    assert list(map(json.loads, tool.bodies)) == [cancel]


@pytest.mark.parametrize(("path", "message"), [("/mcp", call("pay")), ("/pay", {})])
async def test_the_wait_for_a_ruling_is_not_the_tools_time(path, message, gate, ask):
    screen, released = gate.screen, []

    async def hold(observation):
        await asyncio.sleep(0.2 * (not released))
        released.append(time.monotonic())
        return await screen(observation)

    gate.screen = hold
    await ask(message, answer("Paid."), path)
    assert gate.seen[1].elapsed_ms <= (released[1] - released[0]) * 1000


async def test_an_error_in_housekeeping_is_no_result(gate, tool, agent, ask):
    missing = {"jsonrpc": "2.0", "id": 1, "error": {"code": -32601, "message": "Not found"}}
    await ask(rpc("prompts/list"), missing, **SESSION)
    await ask(rpc("ping", 2), missing | {"id": "server-error"})
    tool.replies(event(missing), "text/event-stream")
    await (await agent.get("/mcp", headers=LISTEN | SESSION)).read()
    tool.replies(missing | {"id": "server-error"}, status=409)
    await agent.get("/mcp", headers=LISTEN | SESSION)
    assert not gate.seen


async def test_leaving_a_session_is_no_call(gate, agent, ask):
    await ask(rpc("initialize"), answer({"capabilities": {}}))
    await agent.delete("/mcp", headers=SESSION)
    assert not [step for step in gate.seen if step.gate == "request"]


async def test_a_message_with_many_steps_lets_other_traffic_by(gate, ask):
    gate.enforcing, turns = (), set()

    async def watch():
        while len(gate.seen) < 1000:
            turns.add(len(gate.seen))
            await asyncio.sleep(0)

    tools = [{"name": f"tool{number}"} for number in range(1000)]
    await asyncio.gather(watch(), ask(rpc("tools/list"), answer({"tools": tools})))
    assert len(turns) > 10
    assert [step.tool for step in gate.seen] == [each["name"] for each in tools]


async def test_a_gate_that_breaks_blocks(gate, tool, ask):
    gate.decide = None
    assert (await ask(call("pay"), answer("Paid.")))["result"]["isError"]
    assert not tool.requests


@pytest.mark.parametrize("mid_event", [False, True])
async def test_a_stream_opened_in_shadow_obeys_enforcement(mid_event, gate, tool, agent):
    flipped, poisoned = asyncio.Event(), event(answer("POISON"))
    before = b": hello\n\n" + poisoned[: 20 * mid_event]

    async def reply(request, body):
        stream = await open_stream(request)
        await stream.write(before)
        await flipped.wait()
        await stream.write(poisoned[20 * mid_event :])
        return stream

    tool.answer, gate.enforcing = reply, ()
    response = await agent.get("/mcp", headers=LISTEN)
    assert await response.content.readexactly(len(before)) == before
    gate.enforcing = BOTH
    flipped.set()
    if mid_event:
        with pytest.raises(aiohttp.ClientPayloadError):
            await response.read()
    else:
        assert "withheld" in await response.text()


async def test_shadow_does_not_wait_for_a_whole_message(gate, tool, agent):
    half_seen = asyncio.Event()

    async def reply(request, body):
        stream = await open_stream(request, **{"Content-Type": "application/json"})
        await stream.write(b'{"jsonrpc":"2.0",')
        await half_seen.wait()
        await stream.write(b'"id":1,"result":{"content":[]}}')
        return stream

    tool.answer, gate.enforcing = reply, ("request",)
    response = await agent.post("/mcp", json=call("look"))
    assert await response.content.readany() == b'{"jsonrpc":"2.0",'
    half_seen.set()
    await response.read()
    assert (await gate.steps(2))[1].fault is None


TRACE = "00-" + "a" * 32 + "-" + "b" * 16 + "-01"
BAGGAGE = "other=1, graygate.goal=Pay%20rent;p=1,graygate.session=b"


@pytest.mark.parametrize(
    ("headers", "meta", "session", "goal"),
    [
        ({}, {}, (None, None), (None, None)),
        ({"traceparent": TRACE}, {}, ("a" * 32, "trace"), (None, None)),
        (
            {"baggage": "graygate.goal=G"},
            {"traceparent": TRACE},
            ("a" * 32, "trace"),
            ("G", "baggage"),
        ),
        (SESSION | {"traceparent": TRACE}, {}, ("mcp-ba7816bf8f01cfea", "mcp"), (None, None)),
        (SESSION, {"baggage": BAGGAGE}, ("b", "baggage"), ("Pay rent", "baggage")),
        (
            {"baggage": BAGGAGE},
            {"io.graygate/session": "m", "io.graygate/goal": "M"},
            ("m", "meta"),
            ("M", "meta"),
        ),
        (
            {"Graygate-Session": "h", "Graygate-Goal": "%E4%BB%98"},
            {"io.graygate/goal": "M"},
            ("h", "header"),
            ("付", "header"),
        ),
    ],
)
async def test_where_session_and_goal_come_from(headers, meta, session, goal, gate, ask):
    await ask(rpc("tools/call", name="pay", _meta=meta), answer("Paid."), **headers)
    names = ("session", "session_source", "goal", "goal_source")
    expected = Caller(**dict(zip(names, session + goal, strict=True)))
    assert [step.caller for step in gate.seen] == [expected] * 2
