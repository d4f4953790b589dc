import asyncio
import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from msgspec.structs import replace
from structlog.testing import capture_logs

from sidecar.core.errors import Refusal
from sidecar.core.questions import Question
from sidecar.core.step import Step
from sidecar.judges.base import Ask, JudgeFailure, StateTooLong
from sidecar.judges.bundle import Bundle
from sidecar.judges.laya.runtime import LayaRuntime
from sidecar.judges.local import judge as local
from sidecar.judges.registry import open_judge
from tests.support.judges import NOUL, QUESTIONS, started, tiny_bundle
from tests.support.programs import eventually

CALL = Step(gate="request", tool="delete", goal="read the tool", arguments={"a": 1})


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return tiny_bundle(tmp_path_factory.mktemp("local"))


async def until(probe):
    await asyncio.to_thread(eventually, probe)


async def test_concurrent_reads_get_the_models_own_answers(bundle):
    states = [f"the tool {n} is {'a ' * n}goal" for n in range(40)]
    runtime = LayaRuntime.load(Bundle.read(bundle), "cpu")
    async with started(bundle) as judge:
        readings = await asyncio.gather(*(judge.ask(state, QUESTIONS) for state in states))
        assert os.getpriority(os.PRIO_PROCESS, judge.pid) >= min(19, os.nice(0) + 1)

        with pytest.raises(StateTooLong):
            await judge.ask("a " * 600, [NOUL])
        with pytest.raises(JudgeFailure, match="not valid JSON"):
            await judge.ask("\ud800", [NOUL])

        result = " ".join(f"this is the question {n}" for n in range(1500))
        long = await judge.read(Step(gate="response", tool="read", result=result), [NOUL])
        assert long.answers[0][-1].passage.endswith("question 1499")

    for state, reading in zip(states, readings, strict=True):
        expected = runtime.answer([Ask(state, question) for question in QUESTIONS])
        for (answer,), alone in zip(reading.answers, expected, strict=True):
            assert answer.probabilities == pytest.approx(alone, abs=1e-5)
        assert (reading.model, reading.provider) == (judge.model, "CPUExecutionProvider")
    with pytest.raises(JudgeFailure, match="not running"):
        await judge.read(CALL, [NOUL])


async def test_a_worker_that_dies_is_replaced_and_backlog_is_asked_again(bundle):
    async with started(bundle) as judge:
        before = await judge.read(CALL, [NOUL])
        os.kill(judge.pid, signal.SIGSTOP)
        urgent = asyncio.create_task(judge.read(CALL, [NOUL], urgent=True))
        backlog = asyncio.create_task(judge.read(CALL, [NOUL]))
        await asyncio.sleep(0.01)
        os.kill(judge.pid, signal.SIGKILL)
        with pytest.raises(JudgeFailure, match="died"):
            await urgent
        assert (await backlog).answers == before.answers


async def test_a_stuck_worker_is_replaced_even_if_its_callers_left(bundle, monkeypatch):
    monkeypatch.setattr(local, "PATIENCE_SECONDS", 0.2)
    async with started(bundle) as judge:
        os.kill(stuck := judge.pid, signal.SIGSTOP)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(judge.read(CALL, [NOUL], urgent=True), 0.01)
        await until(lambda: judge.restarts and judge.ready)
        monkeypatch.undo()
        assert judge.pid != stuck
        assert (await judge.read(CALL, [NOUL], urgent=True)).answers[0]


async def test_steady_traffic_does_not_excuse_a_stuck_worker(bundle, monkeypatch):
    monkeypatch.setattr(local, "PATIENCE_SECONDS", 0.2)
    step = Step(gate="response", tool="read", result="a " * 10_000)
    async with started(bundle) as judge:
        os.kill(judge.pid, signal.SIGSTOP)
        for _ in range(100):
            with suppress(TimeoutError, JudgeFailure):
                await asyncio.wait_for(judge.read(step, [NOUL], urgent=True), 0.05)
            if judge.restarts:
                break
        assert judge.restarts


async def test_a_signal_to_the_whole_group_leaves_the_worker_for_the_drain(bundle):
    async with started(bundle) as judge:
        for number in signal.SIGINT, signal.SIGTERM:
            os.kill(judge.pid, number)
        assert (await judge.read(CALL, [NOUL], urgent=True)).answers[0]
        assert not judge.restarts


async def test_a_workers_warning_and_a_replaced_bundle_reach_the_log(bundle, tmp_path):
    folder = shutil.copytree(bundle, tmp_path / "copy")
    judge = open_judge(str(folder), "cpu")
    Bundle.seal(folder, replace(Bundle.read(folder).manifest, name="other"))
    with capture_logs() as logs:
        await judge.start()
        reading = await judge.ask("a", [Question.of("noul", "is it " * 400)])
        await judge.close()
    replaced, warned = logs
    assert (replaced["model"], replaced["now"]) == (judge.model, reading.model)
    assert "long question" in warned["event"]


async def test_a_corrupt_bundle_is_refused_at_start(bundle, tmp_path):
    broken = shutil.copytree(bundle, tmp_path / "broken")
    (broken / "weights.safetensors").write_bytes(b"half a download")
    judge = open_judge(str(broken), "cpu")
    with pytest.raises(Refusal, match=r"corrupt: weights\.safetensors"):
        await judge.start()
    await judge.close()


PARENT = """
import asyncio, sys
from sidecar.core.questions import Question
from sidecar.judges.registry import open_judge

async def main():
    judge = open_judge(sys.argv[1], "cpu")
    await judge.start()
    await judge.ask("a", [Question.of("noul", "a?")])
    print(judge.pid, *{"numpy", "onnxruntime", "tokenizers"} & sys.modules.keys(), flush=True)
    await asyncio.Event().wait()

asyncio.run(main())
"""


def test_the_worker_does_not_pay_for_the_proxys_libraries():
    script = (
        "import sys, sidecar.judges.local.worker, sidecar.judges.laya.runtime;"
        "print(*{'structlog', 'asyncio', 'rich', 'aiohttp'} & sys.modules.keys(), end='')"
    )
    assert subprocess.check_output([sys.executable, "-c", script]) == b""


def test_the_parent_imports_no_model_code_and_takes_its_worker_with_it(bundle):
    with subprocess.Popen([sys.executable, "-c", PARENT, bundle], stdout=subprocess.PIPE) as parent:
        try:
            pid, *imported = parent.stdout.readline().split()
        finally:
            parent.kill()
    assert imported == []

    def gone():
        try:
            return "zombie" in Path(f"/proc/{int(pid)}/status").read_text()
        except OSError:
            return True

    eventually(gone)
