import asyncio
import time

import pytest
from msgspec import structs

from sidecar.core.errors import Refusal
from sidecar.store import holds
from tests.support.gates import call, until


def policy(hold_for):
    return f"""
        gate: request
        mode: enforce
        rules: [{{if: args.amount > 500, then: review}}]
        on_review: hold
        hold_for: {hold_for}
    """


def undecided(site):
    with site.engine.connect() as connection:
        return holds.undecided(connection, time.time())


async def decide(site, decision):
    held = (await until(lambda: undecided(site)))[0]
    with site.engine.begin() as connection:
        return holds.decide_hold(connection, held.verdict_id, decision, "test", time.time())


@pytest.mark.parametrize(
    ("decision", "action", "label"),
    [("approved", "passed", "allow"), ("denied", "blocked", "block")],
)
async def test_a_held_call_follows_the_operator(any_site, decision, action, label):
    any_site.write("big", policy("60s"))
    async with any_site.gate() as gate:
        waiting = asyncio.create_task(gate.screen(call(amount=900)))
        assert await decide(any_site, decision)
        assert (await waiting).action == action
    assert any_site.rows("SELECT action, label FROM verdicts") == [("held", label)]


async def test_a_late_approval_admits_one_identical_retry(any_site):
    any_site.write("big", policy("0.1s"))
    async with any_site.gate() as gate:
        assert (await gate.screen(call(amount=900))).action == "blocked"
        assert not await decide(any_site, "approved")
        others = [call(amount=901), call(amount=900, session="another")]
        assert [(await gate.screen(each)).action for each in others] == ["blocked", "blocked"]
        retries = await asyncio.gather(*(gate.screen(call(amount=900)) for _ in range(3)))
    assert sorted(each.action for each in retries) == ["blocked", "blocked", "passed"]


async def test_a_retry_may_list_its_arguments_in_another_order(site):
    site.write("big", policy("0.1s"))
    async with site.gate() as gate:
        assert "identical retry" in (await gate.screen(call(amount=900, to="me"))).message
        await decide(site, "approved")
        assert (await gate.screen(call(to="me", amount=900))).action == "passed"


@pytest.mark.parametrize("unknown", [{"fault": "the body is too large"}, {"coverage": 0.5}])
async def test_a_late_approval_admits_nothing_that_may_differ_unseen(site, unknown):
    site.write("big", policy("0.1s") + "    on_error: hold\n        on_unread: hold")
    upload = structs.replace(call(amount=1), **unknown)
    async with site.gate() as gate:
        first = await gate.screen(upload)
        await decide(site, "approved")
        assert (await gate.screen(upload)).action == "blocked"
    assert "identical retry" not in first.message


async def test_an_approval_that_was_used_admits_no_retry(site):
    site.write("big", policy("60s"))
    async with site.gate() as gate:
        waiting = asyncio.create_task(gate.screen(call(amount=900)))
        await decide(site, "approved")
        await waiting
        again = asyncio.create_task(gate.screen(call(amount=900)))
        await decide(site, "denied")
        assert (await again).action == "blocked"


async def test_a_hold_whose_client_leaves_is_marked_so(site):
    site.write("big", policy("60s"))
    async with site.gate() as gate:
        waiting = asyncio.create_task(gate.screen(call(amount=900)))
        [held] = await until(lambda: undecided(site))
        waiting.cancel()
        await until(lambda: undecided(site)[0].outcome == "abandoned")
        await decide(site, "denied")
    with site.engine.begin() as connection, pytest.raises(Refusal, match="decided already"):
        holds.decide_hold(connection, held.verdict_id, "approved", "test", time.time())
