"""Schemas and results that would keep the validator busy for ever."""

import functools

import pytest

from sidecar.core.conditions import Facts
from sidecar.core.observation import ToolSpec
from sidecar.core.policy_text import parse_policy
from sidecar.core.screening import Screener
from sidecar.core.signals.schema import check_schema, schema_signals
from tests.support.traffic import Agent

ITSELF = {"$ref": "#"}
DOUBLING = {"allOf": [{"items": ITSELF}] * 2}
DEEP = functools.reduce(lambda inner, _: [inner], range(60), 1)


@pytest.mark.parametrize(
    "schema",
    [
        ITSELF,
        DOUBLING,
        {"anyOf": [{"type": "array", "items": ITSELF}] * 2},
        {"$anchor": "a", "allOf": [{"items": {"$ref": "#a"}}] * 2},
        {"prefixItems": [{"allOf": [{"items": {"$ref": "#/prefix%49tems/0"}}] * 2}]},
        {"items": {"$id": "urn:inner", "allOf": [{"items": {"$ref": "#/$defs/a"}}] * 2,
                   "$defs": {"a": ITSELF}}, "$defs": {"a": True}},
        functools.reduce(lambda s, _: {"allOf": [s], "unevaluatedItems": False}, range(25), {}),
    ],
)  # fmt: skip
def test_a_server_s_schema_that_multiplies_is_never_run(schema):
    with pytest.raises(ValueError, match="references"):
        schema_signals(schema, "", DEEP)
    assert not Agent().result(DEEP, spec=ToolSpec(output_schema=schema)).schema_invalid


def test_a_result_that_a_policy_s_schema_cannot_check_is_an_error():
    text = f"name: a\ngate: response\nschema: {DOUBLING}\n"
    policy = parse_policy(text + "rules: [{if: signals.schema_invalid, then: block}]")
    agent = Agent()
    agent.result(DEEP)
    assert "multiply" in Screener(policy, str).screen(Facts(agent.step)).failure


def test_a_tree_is_checked_to_its_leaves():
    kids = {"anyOf": [{"type": "array", "items": ITSELF}, {"type": "null"}]}
    schema = {"required": ["kids"], "properties": {"kids": kids}}
    tree = functools.reduce(lambda inner, _: {"kids": [inner]}, range(20), {})
    assert schema_signals(schema, "", tree)["missing_field"]


def test_a_million_failed_branches_are_not_listed():
    schema = {"anyOf": [{"items": {"anyOf": [{"type": "string"}] * 60}}]}
    assert schema_signals(schema, "", [1] * 20_000)["schema_invalid"]


def test_a_pattern_that_backtracks_is_refused_from_a_policy_and_passed_over_from_a_server():
    schema = {"required": ["id"], "properties": {"mail": {"pattern": "(?=.*x)y"}}}
    with pytest.raises(ValueError, match="looks around"):
        check_schema(schema)
    assert schema_signals(schema, "", {"mail": "a" * 10**6})["missing_field"]
