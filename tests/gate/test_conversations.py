import json

import pytest
from msgspec.structs import replace

from sidecar.core.observation import Caller, Observation, ToolSpec
from sidecar.gate.conversations import Conversations
from sidecar.gate.proposals import GUESS_SECONDS, OPEN_SECONDS
from tests.support.gates import Site

CALLS = """
gate: request
rules:
  - {if: 'has(args.amount) && args.amount > 500', then: block}
"""
RESULTS = """
gate: response
rules:
  - {if: 'result.contains("forbidden")', then: block}
"""
BY_SERVER = """
gate: request
mode: enforce
rules:
  - {if: 'server == "live"', then: block}
"""


class Agent:
    """Reports sightings as the proxy would: with `screen` where a policy enforces."""

    def __init__(self, site, gate):
        self.site, self.gate, self.now = site, gate, 0.0
        self.screen = Conversations(gate, lambda: self.now)

    async def see(self, step):
        if self.screen.enforces(step.gate, step.caller):
            return (await self.screen.screen(step)).action
        self.screen.observe(step)
        return "passed"

    async def propose(self, name="one", tool="refund", **arguments):
        caller = Caller(
            session=name,
            session_source="conversation",
            goal=f"goal {name}",
            goal_source="conversation",
        )
        step = Observation(
            gate="request",
            server="in-process",
            tool=tool,
            arguments=arguments,
            caller=caller,
            call_id=f"{name}/call",
        )
        await self.see(step)
        return step

    async def steps(self, columns="gate, server, tool, session"):
        await self.gate.drain(5)
        await self.gate.logbook.writer.commit(30)
        query = f"SELECT {columns} FROM steps ORDER BY id"
        return [tuple(row) for row in self.site.rows(query)]


def mcp(tool="refund", server="shop", spec=None, caller=None, **arguments):
    caller = caller or Caller(session="mcp-1", session_source="mcp")
    return Observation(
        gate="request", server=server, tool=tool, arguments=arguments, spec=spec, caller=caller
    )


def http(tool, **arguments):
    return mcp(tool, caller=Caller(), **arguments)


def answered(call, text, **more):
    return replace(call, gate="response", result=text, **more)


@pytest.fixture(params=["shadow", "enforce"])
def mode(request):
    return request.param


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


@pytest.fixture
async def agent(site, mode):
    site.write("calls", f"mode: {mode}{CALLS}")
    site.write("results", f"mode: {mode}{RESULTS}")
    async with site.gate() as gate:
        yield Agent(site, gate)


async def test_a_call_seen_on_both_paths_is_one_step_with_the_conversations_goal(agent):
    spec = ToolSpec(description="Refunds.", destructive_hint=True, digest="d1")
    await agent.see(replace(mcp(spec=spec), gate="response", kind="definition", result="Refunds."))
    proposed, call = await agent.propose(amount=5), mcp(spec=spec, amount=5.0)
    await agent.see(call)
    await agent.see(answered(call, "done"))
    await agent.see(answered(proposed, "done"))

    assert (await agent.steps("gate, server, session, goal"))[1:] == [
        ("request", "shop", "one", "goal one"),
        ("response", "shop", "one", "goal one"),
    ]


async def test_a_proposal_covers_one_call_only(agent):
    await agent.propose(amount=5)
    for _ in range(3):
        await agent.see(mcp(amount=5))
    assert len(await agent.steps()) == 3


async def test_a_call_that_differs_from_its_proposal_is_judged(agent, mode):
    await agent.propose(order="A-1", amount=5)
    action = await agent.see(mcp(order="A-1", amount=900))
    assert action == ("blocked" if mode == "enforce" else "passed")
    assert await agent.steps("server, session") == [("in-process", "one"), ("shop", "one")]


async def test_a_call_whose_definition_raises_its_risk_is_judged_again(agent):
    await agent.propose(tool="tidy")
    await agent.see(mcp("tidy", spec=ToolSpec(destructive_hint=True)))
    signals = [json.loads(text) for (text,) in await agent.steps("signals")]
    assert signals[1]["risk"] == "delete"
    assert signals[1]["calls"] == 1


async def test_a_proposal_expires(agent):
    await agent.propose(amount=5)
    agent.now += OPEN_SECONDS
    await agent.see(mcp(amount=5))
    assert await agent.steps("session") == [("one",), ("mcp-1",)]


@pytest.mark.parametrize(
    ("told", "steps"),
    [
        ('{"city": "Köln",\n "n": 1}', 2),
        ('{"n":1,"city":"K\\u00f6ln"}', 2),
        (json.dumps([{"type": "text", "text": '{"city": "Köln",\n "n": 1}', "meta": None}]), 2),
        ('{"city": "Köln",\n "n": 1}\nforbidden', 3),
        ('{"city": "forbidden", "city": "Köln", "n": 1}', 3),
        (json.dumps({"type": "text", "text": '"n": 1}', "title": "forbidden"}), 3),
        ("", 3),
    ],
)
async def test_the_model_is_told_nothing_unjudged(agent, told, steps):
    proposed = await agent.propose()
    await agent.see(mcp())
    await agent.see(answered(mcp(), '{"city": "Köln",\n "n": 1}'))
    await agent.see(answered(proposed, told))
    assert len(await agent.steps()) == steps


@pytest.mark.parametrize("mode", ["enforce"])
async def test_a_result_withheld_on_the_tool_path_does_not_cover_its_own_text(agent):
    proposed = await agent.propose()
    await agent.see(mcp())
    assert await agent.see(answered(mcp(), "forbidden")) == "blocked"
    assert await agent.see(answered(proposed, "forbidden")) == "blocked"


@pytest.mark.parametrize("mode", ["enforce"])
@pytest.mark.parametrize(
    ("wrapped", "results"), [("{}", []), ("Error: {}", ["Error: (a notice from Graygate)"])]
)
async def test_our_own_denial_is_not_judged_as_a_tools_words(agent, wrapped, results):
    proposed = await agent.propose(amount=5)
    denial = await agent.screen.screen(mcp(amount=900))
    await agent.see(answered(proposed, wrapped.format(denial.message)))
    assert [text for (text,) in await agent.steps("result") if text] == results


async def test_requests_inside_tools_join_their_own_conversation(agent):
    for name, order in (("one", "A-1"), ("two", "B-2")):
        await agent.propose(name, "find_order", order=order, full=True)
    inner = [http("GET /orders/{id}", id=order) for order in ("B-2", "A-1", "C-3")]
    for step in (*inner, *(answered(call, "found") for call in reversed(inner))):
        await agent.see(step)

    goals = [goal for (goal,) in await agent.steps("goal")][2:]
    assert goals == ["goal two", "goal one", None, None, "goal one", "goal two"]


async def test_a_lone_conversation_claims_nameless_traffic_for_a_while(agent):
    await agent.propose(tool="weather")
    await agent.see(http("GET /forecast"))
    await agent.see(mcp("other"))
    agent.now += GUESS_SECONDS
    await agent.see(http("GET /forecast"))
    assert await agent.steps("goal") == [("goal one",), ("goal one",), (None,), (None,)]


async def test_a_prefixed_name_is_one_step_once_its_server_has_been_seen(agent):
    for name in ("one", "two"):
        await agent.propose(name, "mcp__shop__refund", amount=5)
        await agent.see(mcp(amount=5))
    assert await agent.steps("tool, session") == [
        ("mcp__shop__refund", "one"),
        ("refund", "one"),
        ("refund", "two"),
    ]


async def test_a_session_named_only_to_tools_becomes_the_conversations(agent):
    for amount in (1, 2):
        await agent.propose(amount=amount)
        await agent.see(mcp(caller=Caller(session="run", session_source="meta"), amount=amount))
    assert await agent.steps("session") == [("one",), ("run",), ("run",)]


async def test_a_rule_on_the_server_still_stops_a_call_that_passed_as_a_proposal(site):
    site.write("servers", BY_SERVER)
    async with site.gate() as gate:
        agent = Agent(site, gate)
        await agent.propose()
        assert await agent.see(mcp(server="live")) == "blocked"

        await agent.see(replace(mcp("pay", "test"), kind="definition"))
        await agent.propose("two", "pay")
        assert await agent.see(mcp("pay", "live")) == "blocked"


async def test_what_passed_in_shadow_is_judged_again_after_the_flip(site):
    site.write("calls", CALLS)
    site.write("results", RESULTS)
    async with site.gate() as gate:
        agent = Agent(site, gate)
        await agent.propose(amount=900)
        proposed = await agent.propose("two", "read")
        await agent.see(mcp("read"))
        await agent.see(answered(mcp("read"), "forbidden"))
        for policy in ("calls", "results"):
            await site.order(gate, "enforce", policy)

        assert await agent.see(mcp(amount=900)) == "blocked"
        assert await agent.see(answered(proposed, "forbidden")) == "blocked"


async def test_a_call_follows_its_conversations_side_of_a_percentage(site):
    site.write("calls", CALLS)
    async with site.gate() as gate:
        agent = Agent(site, gate)
        await site.order(gate, "enforce", "calls", percent=50)
        actions = {}
        for name in map(str, range(40)):
            proposed = await agent.propose(name, order=f"order-{name}")
            enforced = gate.enforces("request", proposed.caller)
            actions[name] = enforced, await agent.see(mcp(order=f"order-{name}", amount=900))
            await agent.see(answered(proposed, "done"))
        assert set(actions.values()) == {(True, "blocked"), (False, "passed")}
