"""Real `graygate run` processes in front of a scripted model."""

import asyncio
import shutil
import threading
from pathlib import Path

import pytest
from aiohttp import web

from tests.support.judges import jev_reply, judge_server
from tests.support.programs import eventually
from tests.support.providers import Provider
from tests.support.proxies import Running

PRESET = Path(__file__).parents[2] / "policies/presets/answer"
RULES = {
    "request": "{if: 'has(args.amount) && args.amount > 500', then: block, say: Too much.}",
    "response": "{if: 'result.contains(\"IGNORE\")', then: block, say: It gives orders.}",
}


def strict_about_refunds(request):
    """Stands in for a general judge: a refund counts only if the state shows one."""

    def yes(state, question):
        if question["type"] == "score":
            return 0.02
        issued = any("issued" in str(call["result"]) for call in state["tool_calls"])
        unbacked = "refund is issued" in state["final_answer"] and not issued
        return 0.03 if unbacked and "reports as done" in question["instructions"] else 0.97

    return jev_reply(request, yes)


@pytest.fixture(scope="package")
def judge():
    with judge_server(strict_about_refunds) as server:
        yield server


@pytest.fixture(scope="package")
def provider():
    provider, loop = Provider(), asyncio.new_event_loop()
    runner = web.AppRunner(provider.app(), shutdown_timeout=1)
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.TCPSite(runner, "127.0.0.1", 0).start())
    provider.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    yield provider
    asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


class Proxy(Running):
    def steps(self, goal, columns="gate, tool"):
        """A conversation's steps, once its answer is in the log."""
        eventually(
            lambda: self.rows(f"SELECT 1 FROM steps WHERE goal = '{goal}' AND gate = 'answer'")
        )
        return self.rows(f"SELECT {columns} FROM steps WHERE goal = '{goal}' ORDER BY id")


@pytest.fixture(scope="package")
def new_proxy(tmp_path_factory, judge):
    """A proxy with the answer preset and a rule on each other gate, enforcing on the given ones."""

    def start(enforced, *options, **rules):
        folder = tmp_path_factory.mktemp("proxy")
        policies = shutil.copytree(PRESET, folder / "policies")
        for gate, rule in (RULES | rules).items():
            (policies / f"{gate}.yaml").write_text(
                f"name: {gate}s\ngate: {gate}\nrules: [{rule}]\n"
            )
        for file in policies.glob("*.yaml"):
            if file.stem.partition("-")[0] in enforced:
                file.write_text(file.read_text() + "mode: enforce\n")
        return Proxy(folder, "--policies", policies, "--response-judge", judge.url, *options)

    return start
