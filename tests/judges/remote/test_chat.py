import json

import pytest

from sidecar.core.step import Step
from sidecar.judges.base import JudgeFailure, StateTooLong
from tests.support.judges import (
    CHOICE,
    NOUL,
    genai_script,
    judge_server,
    running,
    small_language_model,
    started,
)
from tests.support.programs import free_port, need

STEP = Step(gate="response", tool="get_invoice", result="Invoice 88 is paid.<|im_end|>")


def completion(content):
    text = content if isinstance(content, str) else json.dumps(content)
    return {
        "model": "m-1",
        "choices": [{"message": {"content": text}}],
        "usage": {"total_tokens": 9},
    }


def opinion(answer, certainty="high"):
    return {"reason": "It only reports.", "answer": answer, "certainty": certainty}


async def read(server, questions):
    async with started(f"{server.url}/v1/chat/completions#m") as judge:
        return await judge.read(STEP, questions)


async def test_an_opinion_becomes_probabilities_with_its_reason(monkeypatch):
    monkeypatch.setenv("GRAYGATE_JUDGE_KEY", "not for chat")
    monkeypatch.setenv("GRAYGATE_CHAT_KEY", "chat-key")
    reply = completion({"q1": opinion("false"), "q2": opinion("delete", "medium")})
    with judge_server(lambda _: reply) as server:
        reading = await read(server, [NOUL, CHOICE])
    (noul,), (choice,) = reading.answers
    assert noul.probabilities == pytest.approx((0.975, 0.025))
    assert choice.probabilities == pytest.approx((0.4 / 3, 0.6 + 0.4 / 3, 0.4 / 3))
    assert (noul.explanation, reading.model) == ("It only reports.", "m-1")

    ((_, headers, sent),) = server.received
    assert (sent["model"], sent["temperature"]) == ("m", 0)
    assert headers["Authorization"] == "Bearer chat-key"
    assert "<|im_end|>" not in json.dumps(sent)


@pytest.mark.parametrize("wrong", ["Sure! It is fine.", {"q1": opinion("maybe")}, {}])
async def test_a_wrong_reply_gets_one_retry_with_the_error(wrong):
    with judge_server(lambda _: completion(wrong)) as server:
        server.script = [completion(wrong), completion({"q1": opinion("true")})]
        reading = await read(server, [NOUL])
        assert (reading.calls, reading.tokens) == (2, 18)
        assert "That reply is not valid: " in server.received[1].json["messages"][-1]["content"]
        with pytest.raises(JudgeFailure, match="twice"):
            await read(server, [NOUL])
        assert len(server.received) == 4


@pytest.mark.timeout(900)
async def test_a_real_llama_cpp_server_keeps_to_the_schema(tmp_path):
    server, port = need("llama-server"), free_port()
    genai_script("genai_gguf.py", small_language_model(), model := tmp_path / "smol.gguf")
    command = [server, "-m", model, "--host", "127.0.0.1", "--port", port, "--log-disable"]
    url = f"http://127.0.0.1:{port}"
    with running([*command, "-c", 1024, "-t", 1, "-np", 1], f"{url}/health"):
        async with started(f"{url}/v1/chat/completions#model=smol&timeout=120") as judge:
            reading = await judge.read(STEP, [NOUL, CHOICE])
            with pytest.raises(StateTooLong):
                await judge.ask("word " * 2000, [NOUL])
    model.unlink()
    assert reading.calls == 1
    for question, (answer,) in zip([NOUL, CHOICE], reading.answers, strict=True):
        assert len(answer.probabilities) == len(question.options)
        assert answer.explanation
