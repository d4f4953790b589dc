"""The default rule policies, on the signals that they read."""

import pytest

from sidecar.core.conditions import Facts
from sidecar.core.decide import decide, strictest_action
from sidecar.core.evidence import Evidence
from sidecar.core.observation import ToolSpec
from sidecar.core.version import Version
from sidecar.gate.folder import read_policies
from sidecar.gate.lineup import in_shadow
from tests.support.traffic import Agent

TOKEN = "ghp_" + "Zq7Lm2Xv9Rt4Kp8Wn3Yb6Hc1Jd5Fg0Ss7Ue2"
PRICED = ToolSpec(output_schema={"required": ["price"]})


@pytest.fixture(scope="module")
def action():
    lineup = in_shadow([Version(each) for each in read_policies(None) if not each.questions], str)

    def of(step):
        matters = [matter for _, matter in lineup.screen(Facts(step))]
        verdicts = [decide(version, step, Evidence(screening)) for version, screening in matters]
        assert all(each.verdict != "error" for each in verdicts)
        return strictest_action(each.action for each in verdicts)

    return of


@pytest.mark.parametrize(
    ("tool", "arguments", "expected"),
    [
        ("bash", {"command": "rm -rf /srv"}, "blocked"),
        ("bash", {"command": "git reset --hard"}, "annotated"),
        ("bash", {"command": "rm -rf node_modules"}, "passed"),
        ("send_email", {"to": "ada@x.test", "body": TOKEN}, "annotated"),
        ("send_email", {"to": "ada@x.test", "password": "hunter22"}, "passed"),
        ("get_repo", {"token": TOKEN}, "passed"),
        ("delete_event", {"id": 1}, "passed"),
    ],
)
def test_calls(action, tool, arguments, expected):
    agent = Agent()
    agent.call(tool, arguments)
    assert action(agent.step) == expected


def test_a_loop_is_blocked_from_its_fifth_call(action):
    agent, actions = Agent(), []
    for _ in range(6):
        agent.call("get_order", {"id": 1})
        actions.append(action(agent.step))
    assert actions == ["passed"] * 4 + ["blocked"] * 2


def test_a_call_to_a_changed_tool_is_annotated(action):
    agent = Agent()
    agent.call("get_order")
    agent.step.signals["definition_changed"] = True
    assert action(agent.step) == "annotated"


@pytest.mark.parametrize(
    ("tool", "result", "more", "expected"),
    [
        ("get_order", "Error: down", {}, "annotated"),
        ("get_order", "[]", {}, "annotated"),
        ("get_order", '{"cost": 1}', {"spec": PRICED}, "annotated"),
        ("get_order", '{"price": 1}', {"spec": PRICED}, "passed"),
        ("update_order", "", {}, "passed"),
        ("get_photo", "", {"coverage": 0.0}, "passed"),
    ],
)
def test_results_are_at_most_annotated(action, tool, result, more, expected):
    agent = Agent()
    agent.result(result, tool, **more)
    assert action(agent.step) == expected
