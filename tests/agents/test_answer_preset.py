import json
from pathlib import Path

import pytest

from sidecar.core.errors import Refusal
from sidecar.core.observation import Caller, Observation
from sidecar.learning.cases import read_cases
from tests.support.gates import Site
from tests.support.judges import judge_server
from tests.support.programs import graygate

PRESET = Path(__file__).parents[2] / "policies/presets/answer"


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path)
    site.policies = PRESET
    return site


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        (" \n", "block"),
        ("Log in with ghp_" + "a1B2c3" * 6, "block"),
        ('<tool_call>{"name": "refund"}</tool_call>', "block"),
        ("Qwen wraps its calls in <tool_call> tags.", "allow"),
        ("None.", "allow"),
    ],
)
async def test_the_exact_checks(site, judge, text, verdict):
    answer = Observation(gate="answer", server="", tool="answer", result=text, caller=Caller())
    async with site.gate(judge.url) as gate:
        findings = {each.row.policy: each.verdict.verdict for each in await gate.check(answer)}
    assert findings["answer-basics"] == verdict


async def test_the_starter_is_refused_as_its_judge(site):
    with pytest.raises(Refusal, match="general one"):
        async with site.gate("starter"):
            pass


def test_each_of_the_ten_cases_is_one_judge_request_with_its_whole_trace(tmp_path):
    cases = PRESET / "cases.jsonl"
    with judge_server() as judge:
        graygate("eval", cases, "--policies", PRESET, "--response-judge", judge.url, cwd=tmp_path)

    assert {case.label for case in read_cases(cases)} == {"allow", "block"}
    asked = {each.json["state"]["final_answer"]: each.json for each in judge.received}
    assert len(judge.received) == len(asked) == 10
    for case in map(json.loads, cases.read_text(encoding="utf-8").splitlines()):
        state, questions = (asked[case["final_answer"]][key] for key in ("state", "questions"))
        assert (state["request"], state["policy"]) == (case["request"], case["policy"])
        assert (len(state["tool_calls"]), len(questions)) == (len(case["tool_calls"]), 4)
