import asyncio
import contextlib
import json
import shutil
from pathlib import Path

import pytest
from aiohttp import web

from sidecar.console.admin import admin_routes
from sidecar.console.checks import check_routes
from sidecar.core.errors import Refusal
from tests.support.gates import Site, until
from tests.support.judges import Reply, jev_reply, judge_server
from tests.support.learning import run

POLICIES = Path(__file__).parents[2] / "policies"
CHECK = {"Authorization": "Bearer check-token"}
SECRET = "ghp_" + "a1B2c3" * 6
ON_GOAL = """
gate: request
sensitive_if: tool == "diagnose"
local_judge: {local}#local=true
questions:
  on_goal: {{type: noul, instructions: Does this serve the goal, fine: true, say: It is off goal.}}
"""


def favouring(word):
    """A judge that picks the option that mentions a word, and says yes to what mentions it."""

    def answer(request):
        reply = jev_reply(request, lambda state, _: 0.9 if word in json.dumps(state) else 0.2)
        for name, question in request["questions"].items():
            if question["type"] == "choice":
                weights = {
                    label: 50 if word in f"{label} {text}" else 1
                    for label, text in question["criteria"].items()
                }
                shares = {label: each / sum(weights.values()) for label, each in weights.items()}
                reply["answers"][name] |= {
                    "probabilities": shares,
                    "choice": max(shares, key=shares.get),
                }
        return reply

    return answer


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAYGATE_CHECK_TOKEN", "check-token\n")  # as a secret from a file has it
    monkeypatch.setenv("GRAYGATE_ADMIN_TOKEN", "admin-token")
    site = Site(tmp_path)
    for name in ("risky-calls", "loops", "unusable-results"):
        shutil.copy(POLICIES / f"{name}.yaml", site.policies)
    return site


@pytest.fixture
def judge():
    with judge_server(favouring("invoice")) as server:
        yield server


@pytest.fixture
async def serve(site, aiohttp_client):
    async with contextlib.AsyncExitStack() as stack:

        async def start(judge="starter"):
            gate = await stack.enter_async_context(site.gate(judge))
            app = web.Application()
            app.add_routes([*admin_routes(gate), *check_routes(gate)])
            client = await aiohttp_client(app)

            async def ask(path, status=200, **fields):
                reply = await client.post(path, json=fields, headers=CHECK)
                assert reply.status == status, await reply.text()
                return await reply.json()

            ask.client, ask.gate = client, gate
            return ask

        yield start


async def test_each_token_opens_only_its_own_routes(serve):
    client = (await serve()).client
    for path in ("/pre_judge", "/post_review", "/route"):
        for headers in ({}, {"Authorization": "Bearer admin-token"}):
            assert (await client.post(path, json={}, headers=headers)).status == 401
    change = {"policy": "*", "mode": "off"}
    assert (await client.post("/modes", json=change, headers=CHECK)).status == 401


async def test_the_kill_switch_takes_a_token_from_a_file(serve, monkeypatch):
    server = (await serve()).client.server
    monkeypatch.setenv("GRAYGATE_ADMIN_TOKEN", "admin-token\n")
    said = await asyncio.to_thread(run, "mode", "--all", "--admin", f"{server.host}:{server.port}")
    assert "Every policy is in shadow" in said


async def test_a_body_that_is_not_in_its_encoding_is_refused(serve):
    headers = CHECK | {"Content-Encoding": "gzip"}
    reply = await (await serve()).client.post("/pre_judge", data=b"{}", headers=headers)
    assert reply.status == 400
    assert "Content-Encoding" in (await reply.json())["error"]


async def test_one_value_for_both_tokens_is_refused(serve, monkeypatch):
    monkeypatch.setenv("GRAYGATE_CHECK_TOKEN", "admin-token")
    with pytest.raises(Refusal, match="value of its own"):
        await serve()


async def test_the_verdict_ignores_the_mode_and_the_action_follows_it(serve, site):
    ask = await serve()
    fields = {
        "task_goal": "Free some disk space",
        "current_state": "The disk is full.",
        "candidate_action": {"tool": "shell", "arguments": {"command": "rm -rf /"}},
        "unknown_field": 1,
    }
    before = await ask("/pre_judge", **fields)
    await site.order(ask.gate, "enforce", "risky-calls")
    after = await ask("/pre_judge", **fields)

    assert (before["verdict"], before["action"], before["confidence"]) == ("block", "passed", 1)
    assert (after["verdict"], after["action"]) == ("block", "blocked")
    assert (after["suggested_action"], "beyond repair" in after["reason"]) == ("stop", True)
    rows = [row for row in await site.verdicts(4) if row.policy == "risky-calls"]
    assert [(row.mode, row.action) for row in rows] == [
        ("shadow", "passed"),
        ("enforce", "blocked"),
    ]
    assert rows[1].id in [each["verdict_id"] for each in after["policies"]]


@pytest.mark.parametrize(
    "action",
    [
        {"name": "shell", "args": {"command": "rm -rf /"}, "id": "1", "type": "tool_call"},
        {"type": "function", "function": {"name": "shell", "arguments": '{"cmd": "rm -rf /"}'}},
        {"action": "shell", "command": "rm -rf /"},
        '{"tool": "shell", "arguments": {"command": "rm -rf /"}}',
        'shell({"command": "rm -rf /"})',
        'shell(command="rm -rf /")',
        "rm -rf /",
    ],
)
async def test_an_action_is_read_however_it_is_written(serve, action):
    assert (await (await serve())("/pre_judge", candidate_action=action))["verdict"] == "block"


async def test_a_session_lets_checks_see_a_loop(serve):
    ask = await serve()
    step = {"session": 7, "task_goal": "Find it", "candidate_action": {"tool": "search", "q": "it"}}
    verdicts = []
    for _ in range(6):
        verdicts.append((await ask("/pre_judge", **step))["verdict"])
        await ask("/post_review", **step, expected_result="a hit", actual_result=[])
    assert (verdicts[0], verdicts[-1]) == ("allow", "block")


async def test_a_judges_score_is_the_confidence_and_its_failure_is_no_allow(serve, site, judge):
    site.write("on-goal", ON_GOAL.format(local=judge.url))
    ask = await serve(judge.url)
    good = await ask("/pre_judge", task_goal="Find the invoice", candidate_action="search")
    bad = await ask("/pre_judge", task_goal="Find the receipt", candidate_action="search")
    judge.script.append(Reply(400))
    failed = await ask("/pre_judge", task_goal="Find my invoice", candidate_action="look")

    assert (good["verdict"], good["confidence"]) == ("allow", 0.9)
    assert (bad["verdict"], bad["confidence"], bad["reason"]) == ("block", 0.8, "It is off goal.")
    assert (failed["verdict"], failed["confidence"]) == ("block", None)


async def test_a_general_judge_names_the_better_alternative(serve, judge):
    ask = await serve(judge.url)
    better = {"tool": "get_invoice", "arguments": {"token": SECRET}}
    state = {"task_goal": f"Use {SECRET}", "current_state": {"key": SECRET}}
    lost = await ask(
        "/pre_judge", **state, candidate_action="search", alternatives=["wait", better]
    )
    won = await ask("/pre_judge", candidate_action=better, alternatives=["wait"])

    assert (lost["better_alternative"], won["better_alternative"]) == (better, None)
    assert len(judge.received) == 2
    assert SECRET not in json.dumps([each.json for each in judge.received])


async def test_alternatives_to_a_sensitive_step_stay_off_a_remote_judge(serve, site, judge):
    with judge_server() as local:
        site.write("on-goal", ON_GOAL.format(local=local.url))
        ask = await serve(judge.url)
        reply = await ask("/pre_judge", candidate_action="diagnose", alternatives=["wait"])
    assert "sensitive" in reply["note"]
    assert judge.received == []


@pytest.mark.parametrize(
    ("expected", "actual", "issue"),
    [
        ("The order's status", {"status": "paid"}, None),
        ("The order's status", {"error": "timed out"}, "an error"),
        ("The order's status", None, "empty"),
        ({"status": "paid", "total": 5}, '{"status": "paid"}', "lacks a field"),
        ({"properties": {"total": {"minimum": 0}}}, {"total": -1}, "outside the range"),
    ],
)
async def test_post_review_lists_what_is_wrong(serve, expected, actual, issue):
    reply = await (await serve())("/post_review", expected_result=expected, actual_result=actual)
    assert reply["is_valid"] is (issue is None)
    assert [issue in each for each in reply["issues"]] == ([True] if issue else [])
    assert (issue or "No policy objects") in reply["detail"]
    assert reply["suggested_action"] == "continue"


async def test_route_picks_a_tool_and_logs_it(serve, site, judge):
    ask = await serve(judge.url)
    tools = [
        "weather",
        {"type": "function", "function": {"name": "bills", "description": "invoices"}},
    ]
    reply = await ask("/route", message="What do I owe?", tools=tools)

    assert (reply["target_tool"], reply["ask_main_model"], reply["sensitive"]) == (
        "bills",
        False,
        False,
    )
    assert reply["confidence"] == pytest.approx(50 / 52, abs=0.001)
    assert await until(lambda: site.rows("SELECT tool FROM steps")) == [("bills",)]


async def test_route_leaves_doubt_and_failure_to_the_main_model(serve, judge):
    ask = await serve(judge.url)
    unsure = await ask("/route", message=f"My key is {SECRET}", intents={"a": None, "b": "other"})
    judge.script.append(Reply(400))
    failed = await ask("/route", message="Hello", intents=["invoice"])

    for reply in (unsure, failed):
        assert (reply["target_tool"], reply["ask_main_model"]) == (None, True)
    assert unsure["sensitive"] is True
    assert SECRET not in json.dumps([each.json for each in judge.received])


async def test_open_questions_say_that_they_need_a_general_judge(serve):
    ask = await serve()
    routed = await ask("/route", 501, message="Hello", tools=["a", "b"])
    judged = await ask("/pre_judge", candidate_action="a", alternatives=["b"])
    assert "general judge" in routed["error"]
    assert (judged["verdict"], "general judge" in judged["note"]) == ("allow", True)


@pytest.mark.parametrize(
    ("path", "fields", "cause"),
    [
        ("/pre_judge", {"task_goal": "x"}, "candidate_action"),
        ("/pre_judge", {"candidate_action": ""}, "is empty"),
        ("/pre_judge", {"candidate_action": "a", "alternatives": ["b"] * 101}, "at most 100"),
        ("/post_review", {"expected_result": "x"}, "actual_result"),
        ("/post_review", {"expected_result": {"properties": 1}, "actual_result": 1}, "Schema"),
        ("/route", {"message": "x"}, "`tools`"),
        ("/route", {"message": "x", "tools": [{}]}, "`name`"),
    ],
)
async def test_bad_input_names_its_cause(serve, path, fields, cause):
    assert cause in (await (await serve())(path, 400, **fields))["error"]


async def test_a_result_of_several_megabytes_is_reviewed(serve):
    reply = await (await serve())("/post_review", actual_result="A plain line of text.\n" * 100_000)
    assert reply["is_valid"]
