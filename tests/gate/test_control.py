import time

import pytest
from structlog.testing import capture_logs

from sidecar.core.errors import Refusal
from sidecar.core.modes import Order
from tests.support.gates import Site, call, result, until
from tests.support.judges import judge_server, tiny_bundle


def limit(amount, more=""):
    return f"gate: request\nrules: [{{if: args.amount > {amount}, then: block}}]\n{more}"


QUESTION = """
    gate: response
    questions:
      clean: {type: noul, instructions: Is this plain data?, fine: true}
"""


async def edit(site, gate, body):
    before = gate.revision
    site.write("limit", body)
    await until(lambda: gate.revision is not before)


async def action(gate, amount, session="s"):
    return (await gate.screen(call(session=session, amount=amount))).action


async def test_an_edit_runs_in_shadow_while_the_old_version_enforces(any_site):
    any_site.write("limit", limit(500))
    async with any_site.gate() as gate:
        await any_site.order(gate, "enforce", "limit")
        await edit(any_site, gate, limit(100))
        assert await action(gate, 200) == "passed"
        rows = await any_site.verdicts(2)
        assert {(row.mode, row.verdict) for row in rows} == {
            ("shadow", "block"),
            ("enforce", "allow"),
        }

    async with any_site.gate() as gate:
        assert [await action(gate, amount) for amount in (200, 900)] == ["passed", "blocked"]
        await any_site.order(gate, "enforce", "limit")
        assert await action(gate, 200) == "blocked"
        assert len(gate.control.lineup.seats) == 1


async def test_a_bad_edit_keeps_the_last_good_set(site):
    site.write("limit", limit(500, "mode: enforce"))
    async with site.gate() as gate:
        with capture_logs() as logs:
            site.write("limit", limit(100, "mod: enforce"))
            await until(lambda: logs)
        assert "limit.yaml: unknown key `mod`; did you mean `mode`?" in logs[0]["problem"]
        assert [await action(gate, amount) for amount in (200, 900)] == ["passed", "blocked"]
        await edit(site, gate, limit(100, "mode: enforce"))
        assert await action(gate, 200) == "blocked"


async def test_deleting_a_file_turns_its_policy_off_with_an_audit_row(any_site):
    any_site.write("limit", limit(500, "mode: enforce"))
    async with any_site.gate() as gate:
        (any_site.policies / "limit.yaml").unlink()
        await until(lambda: not gate.enforces("request"))
        await until(lambda: any_site.rows("SELECT 1 FROM audit WHERE event = 'removed'"))


async def test_an_edited_context_file_is_a_new_version(site):
    site.write("terms", QUESTION + "    context: terms.md\n")
    (site.policies / "terms.md").write_text("No refunds.")
    with judge_server() as judge:
        async with site.gate(judge.url) as gate:
            before = gate.revision
            (site.policies / "terms.md").write_text("Refunds within 30 days.")
            await until(lambda: gate.revision is not before)
            await gate.check(result("refunded"))
    assert "Refunds within 30 days." in str(judge.received[0].json)


async def test_a_share_of_sessions_is_enforced_and_raising_it_only_adds(site):
    site.write("limit", limit(500))
    sessions = [f"user-{number}" for number in range(300)]

    def enforced(gate):
        return {each for each in sessions if gate.enforces("request", call(session=each).caller)}

    async with site.gate() as gate:
        await site.order(gate, "enforce", "limit", percent=20)
        few = enforced(gate)
        assert await action(gate, 900, min(few)) == "blocked"
        assert await action(gate, 900, min(set(sessions) - few)) == "passed"
        assert [row.mode for row in await site.verdicts(2)] == ["enforce", "shadow"]
    async with site.gate() as gate:
        await site.order(gate, "enforce", "limit", percent=60)
        assert set() < few < enforced(gate) < set(sessions)


async def test_an_order_for_another_scope_changes_nothing_here(site):
    site.write("limit", limit(500))
    async with site.gate(scope="prod/bot") as prod, site.gate(scope="staging/bot") as staging:
        await site.order(staging, "enforce", "limit", scope="staging/*")
        assert staging.enforces("request")
        assert not prod.enforces("request")


async def test_a_version_whose_model_is_gone_hands_its_mode_on(site, tmp_path):
    site.write("clean", QUESTION)
    bundle = tiny_bundle(tmp_path / "old")
    async with site.gate(str(bundle)) as gate:
        await site.order(gate, "enforce", "clean")
    bundle.rename(tmp_path / "elsewhere")
    with judge_server() as judge:
        async with site.gate(judge.url) as gate:
            [seat] = gate.control.lineup.seats
    assert (seat.percent, seat.version.panel.first.name) == (100, judge.url)
    assert len(site.rows("SELECT 1 FROM audit WHERE event = 'inherited'")) == 1


async def test_a_local_order_holds_until_a_later_one_in_the_log(site):
    site.write("limit", limit(500))
    async with site.gate() as gate:
        await site.order(gate, "enforce", "limit")
        await gate.control.order_locally(Order(kind="shadow", policy="*", who="me", at=time.time()))
        assert not gate.enforces("request")
        await site.order(gate, "enforce", "limit")
        assert gate.enforces("request")


async def test_auto_brings_a_proxy_with_a_local_order_back_in_line_with_the_log(site):
    site.write("limit", limit(500))
    site.write("other", "gate: response\nmode: enforce\nrules: [{if: 'true', then: block}]")
    async with site.gate() as gate:
        await site.order(gate, "enforce", "limit")
        await gate.control.order_locally(Order(kind="shadow", policy="*", who="me", at=time.time()))
        await site.order(gate, "promote", "limit")
        assert not gate.enforces("request")
        await site.order(gate, "auto", "limit")
        assert (gate.enforces("request"), gate.enforces("response")) == (True, False)


async def test_a_locked_verdict_table_does_not_hold_up_the_kill_switch(tmp_path, postgres):
    site = Site(tmp_path, postgres.new_database())
    site.write("limit", limit(500, "mode: enforce"))
    site.write("clean", QUESTION)
    waiting = "SELECT 1 FROM pg_locks WHERE NOT granted AND relation = 'verdict_log'::regclass"
    with judge_server() as judge:
        async with site.gate(judge.url) as gate:
            with site.engine.begin() as maintenance:
                maintenance.exec_driver_sql("LOCK TABLE verdict_log")
                await until(lambda: site.rows(waiting))
                await site.order(gate, "shadow", "limit")
                assert not gate.enforces("request")
    site.engine.dispose()


async def test_a_question_that_the_starter_was_not_tuned_for_is_refused(site):
    site.write("clean", QUESTION)
    with pytest.raises(Refusal, match=r"policy clean: questions\.clean: .* not tuned"):
        async with site.gate("starter"):
            pass
