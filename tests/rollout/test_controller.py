"""The controller in real processes and beside a real gate."""

import asyncio
import json
import os

import httpx
import pytest

from sidecar.cli.controlling import Controlling, limits_of, open_controller
from sidecar.core.errors import Refusal
from sidecar.rollout import controller
from sidecar.store.case_runs import store_file
from tests.support.gates import Site, call, until
from tests.support.judges import Reply, jev_reply, judge_server
from tests.support.programs import eventually, graygate
from tests.support.proxies import Running

QUICK = "shadow_for: 1s, step_for: 1s, min_verdicts: 20, min_sessions: 20, max_false_block: 0.2"
ASKS = "gate: request\nquestions: {fine: {type: noul, instructions: Is it fine, fine: true}}\n"
BAD = {"gate": "request", "tool": "wipe", "arguments": {}, "label": "block"}


def test_a_single_proxy_promotes_itself_tells_the_webhook_and_obeys_labels(tmp_path):
    site = Site(tmp_path)
    rule = "rules: [{if: 'tool.contains(\"wipe\")', then: block}]"
    site.write("guard", f"gate: request\n{rule}\nrollout: {{{QUICK}, steps: [50]}}")
    env = os.environ | {"GRAYGATE_WEBHOOK_SECRET": "s", "GRAYGATE_ADMIN_TOKEN": "token"}

    def command(*words, **options):
        return graygate(*words, "--db", site.db_url, env=env, **options)

    with judge_server(lambda _: {}) as tool, judge_server(lambda _: {}) as hook:
        options = ["--upstream", tool.url, "--policies", site.policies, "--webhook", hook.url]
        with (
            Running(tmp_path, *options, env=env) as proxy,
            httpx.Client(base_url=proxy.url) as agent,
        ):

            def ask(path, session):
                headers = {"Graygate-Session": f"s{session}"}
                return agent.post(path, json={}, headers=headers).status_code

            def told():
                return [each.json["type"] for each in hook.received]

            assert ask("/wipe", 0) == 200
            assert "waits for" in command("mode", "guard", "enforce", check=False).stderr
            assert {ask("/read", session) for session in range(60)} == {200}
            eventually(lambda: told().count("promote") == 2)
            assert told() == ["loaded", "announced", "promote", "announced", "promote"]
            eventually(lambda: ask("/wipe", 0) == 403)
            (status,) = json.loads(command("status", "--json").stdout)
            assert (status["name"], status["mode"], status["percent"]) == ("guard", "enforce", 100)

            assert {ask("/wipe", session) for session in range(50)} == {403}
            eventually(
                lambda: len(site.rows("SELECT 1 FROM verdicts WHERE action = 'blocked'")) > 50
            )
            sheet = command("sql", "unlabelled", "--format", "csv").stdout.replace(
                ",,guard", ",allow,guard"
            )
            (tmp_path / "labels.csv").write_text(sheet)
            command("label", tmp_path / "labels.csv")
            eventually(lambda: ask("/wipe", 0) == 200 and "roll_back" in told())

            command("mode", "guard", "enforce", "--force")
            eventually(lambda: ask("/wipe", 0) == 403)
            nowhere = f"sqlite:///{tmp_path / 'none.db'}"
            graygate("mode", "--all", "--admin", proxy.admin, "--db", nowhere, env=env)
            assert ask("/wipe", 0) == 200


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(controller, "LONGEST_PAUSE_SECONDS", 0.1)


def last_run(site):
    return site.rows("SELECT cases, missed, problem FROM case_runs")


async def test_a_blind_judge_is_not_promoted_and_a_seeing_one_is(tmp_path, quick):
    site = Site(tmp_path)
    site.write("asks", f"{ASKS}rollout: {{{QUICK}, cases: bad.jsonl}}")
    cases = site.policies / "bad.jsonl"
    sees = lambda state, _: 0.01 if "erase" in json.dumps(state) else 0.99  # noqa: E731
    with judge_server(lambda request: jev_reply(request, sees)) as judge:
        async with (
            site.gate(judge.url) as gate,
            open_controller(
                Controlling(), gate.logbook.queries, gate.judges, "default", site.policies
            ),
        ):
            for session in range(40):
                gate.observe(call("read", session=str(session)))
            await until(lambda: last_run(site) == [(0, 0, "bad.jsonl: No such file or directory")])
            cases.write_text(json.dumps(BAD))
            await until(lambda: last_run(site) == [(1, 1, None)])
            await site.verdicts(40)
            await asyncio.sleep(1.5)
            assert site.rows("SELECT * FROM orders") == []
            cases.write_text(json.dumps(BAD | {"tool": "erase"}))
            await until(lambda: site.rows("SELECT * FROM orders"))
            assert last_run(site) == [(1, 0, None)]


async def test_a_judge_that_fails_has_not_caught_the_published_cases(tmp_path, quick):
    site = Site(tmp_path)
    site.write("asks", f"{ASKS}rollout: {{min_verdicts: 0, cases: bad.jsonl}}")
    with judge_server() as judge:
        async with site.gate(judge.url) as gate:
            judge.answer = lambda _: Reply(400)
            await gate.logbook.queries.run(
                store_file, "asks", "bad.jsonl", json.dumps(BAD).encode()
            )
            async with open_controller(Controlling(), gate.logbook.queries, gate.judges):
                ((cases, _, problem),) = await until(lambda: last_run(site))
    assert cases == 0
    assert "could not be judged" in problem


def test_retention_options():
    assert limits_of("30d", "1.5GB") == (30 * 86400, 1_500_000_000)
    assert limits_of(None, "2 MiB") == (None, 2 * 2**20)
    for bad in (("30", None), ("0d", None), (None, "20"), (None, "0GB")):
        with pytest.raises(Refusal, match="takes a"):
            limits_of(*bad)
