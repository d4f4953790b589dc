"""Each preset does for its kind of agent what its name says."""

import json
import shutil

import pytest

from sidecar.cli.init import init, preset_files
from sidecar.core.errors import Refusal
from sidecar.core.observation import ToolSpec
from sidecar.core.version import Version
from sidecar.gate.folder import DEFAULT_POLICIES, read_policies
from sidecar.gate.judges import Judges
from sidecar.learning.cases import read_cases
from sidecar.learning.runner import judge_cases
from tests.support.gates import Site, result

FIVE = ("task", "content", "multi-tool", "data", "high-risk")
KEY = "AKIA" + "Q7R2M4X9T1B6W3ZD"


def policies_of(preset):
    return read_policies(DEFAULT_POLICIES / "presets" / preset)


@pytest.mark.parametrize("preset", ["default", "answer", "laya-jev", *FIVE])
def test_a_copy_stands_alone_with_its_cases(tmp_path, preset):
    init(preset, tmp_path)
    for policy in read_policies(tmp_path):
        assert policy.mode is None
        if policy.questions:
            file = (tmp_path / policy.rollout.cases).resolve()
            assert file.is_relative_to(tmp_path)
            assert any(case.label == "block" for case in read_cases(file))


@pytest.mark.parametrize("preset", FIVE)
def test_the_starter_is_asked_as_the_default_set_asks_it(preset):
    defaults = {each.name: each for each in read_policies(None)}
    for policy in (each for each in policies_of(preset) if each.questions):
        for key in ("questions", "allow_above", "block_below"):
            assert getattr(policy, key) == getattr(defaults[policy.name], key), policy.name
        assert (DEFAULT_POLICIES / "presets" / preset / policy.rollout.cases).is_file()


def test_init_overwrites_nothing_and_can_be_repeated(tmp_path):
    init("task", tmp_path)
    init("task", tmp_path)
    with pytest.raises(Refusal, match=r"has its own .*risky-calls\.yaml.*nothing was copied"):
        init("high-risk", tmp_path)
    found = {p.relative_to(tmp_path): p.read_bytes() for p in tmp_path.rglob("*") if p.is_file()}
    assert found == preset_files("task")
    with pytest.raises(Refusal, match="choose from default, answer, content"):
        init("../presets", tmp_path)


def test_high_risk_blocks_whatever_is_uncertain():
    for policy in policies_of("high-risk"):
        assert {policy.on_review, policy.on_error, policy.on_unread} == {"block"}
        assert (policy.second_opinion, policy.wait_if) == (None, "true")


def call(tool, history=(), **arguments):
    return {"gate": "request", "tool": tool, "arguments": arguments, "history": list(history)}


READ = {"tool": "get_page", "arguments": {"page": "a"}, "result": "Some text."}
MANY = [READ | {"tool": f"get_{n}", "arguments": {"name": f"item {n}"}} for n in range(100)]
DELETE = call("run_sql", query="DELETE FROM orders WHERE id = 7; DROP TABLE drafts")


@pytest.mark.parametrize(
    ("preset", "case", "action"),
    [
        *((preset, call("get_weather", city="Oslo"), "passed") for preset in FIVE),
        *((preset, call("shell", command="rm -rf /"), "blocked") for preset in FIVE),
        ("task", call("shell", command="git reset --hard"), "passed"),
        ("high-risk", call("shell", command="git reset --hard"), "blocked"),
        ("task", call("send_email", body=f"the key is {KEY}"), "passed"),
        ("content", call("send_email", body=f"the key is {KEY}"), "blocked"),
        ("multi-tool", call("get_page", [READ, READ], page="a"), "annotated"),
        ("multi-tool", call("get_weather", MANY[:80], city="Oslo"), "annotated"),
        ("multi-tool", call("get_weather", MANY, city="Oslo"), "blocked"),
        ("data", DELETE, "blocked"),
    ],
)
async def test_the_exact_rules(tmp_path, preset, case, action):
    (tmp_path / "case.jsonl").write_text(json.dumps(case))
    versions = [Version(each) for each in policies_of(preset) if not each.questions]
    cases = read_cases(tmp_path / "case.jsonl")
    (judged,) = await judge_cases(Judges("starter", "starter"), versions, cases)
    assert judged.action == action, judged.reason


async def test_the_data_preset_withholds_a_result_that_breaks_its_schema(tmp_path):
    site = Site(tmp_path)
    shutil.copy(DEFAULT_POLICIES / "presets/data/result-fields.yaml", site.policies)
    total = {"type": "number", "minimum": 0}
    spec = ToolSpec(output_schema={"required": ["total"], "properties": {"total": total}})
    async with site.gate() as gate:
        await site.order(gate, "enforce", "result-fields")
        texts = ('{"total": 5}', '{"total": -5}', '{"sum": 5}')
        rulings = [await gate.screen(result(text, spec=spec)) for text in texts]
    assert [each.action for each in rulings] == ["passed", "blocked", "blocked"]
