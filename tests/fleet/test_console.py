"""The console's controller in a fleet, where a Pod's annotation can name any judge."""

import json
import time

import pytest

from sidecar.gate.judges import Judges
from sidecar.store.case_runs import store_file
from sidecar.store.deployments import Announcement, announce
from tests.support.consoles import Console
from tests.support.fleet import ASKING
from tests.support.judges import judge_server
from tests.support.programs import eventually

BAD = {"gate": "request", "tool": "erase", "arguments": {}, "label": "block"}


@pytest.mark.parametrize("operators_own", [True, False])
def test_known_bad_cases_go_only_to_the_operators_judges(fleet, operators_own):
    [policy] = fleet.publish(f"{ASKING}rollout: {{min_verdicts: 0, cases: bad.jsonl}}")
    fleet.run(store_file, "asking", "bad.jsonl", json.dumps(BAD).encode())
    with judge_server() as ours, judge_server() as theirs:
        named = (ours if operators_own else theirs).url
        version = Judges(named, named).bind(policy)
        fleet.run(announce, Announcement("red/agent", "pod", time.time(), [version]))
        with Console(fleet.url, GRAYGATE_REQUEST_JUDGE=ours.url, GRAYGATE_JUDGE_KEY="the fleet's"):
            [run] = eventually(lambda: fleet.rows("SELECT cases, problem FROM case_runs"))
    assert not theirs.received
    assert run.cases == len(ours.received) == operators_own
    assert operators_own or "not one of the controller's" in run.problem
