"""Running a policy's conditions on a step."""

from collections.abc import Callable
from typing import Any

from msgspec import msgpack, structs

from sidecar.core.conditions import CONTENT, Condition, ConditionFailure, Facts
from sidecar.core.evidence import Screening
from sidecar.core.policy import Policy
from sidecar.core.signals.schema import schema_signals

_REMEMBERED_OUTCOMES = 1024
_pack = msgpack.Encoder().encode


class Screener:
    """A policy's compiled conditions. `redact` cleans error messages, which can quote traffic."""

    def __init__(self, policy: Policy, redact: Callable[[str], str]) -> None:
        self._policy = policy
        self._redact = redact
        self._conditions = {key: Condition(text) for key, text in policy.conditions.items()}
        self.reads = tuple({fact for c in self._conditions.values() for fact in c.reads.values()})
        # Most policies read only a few signals, whose values recur from step to step.
        self._recurring = CONTENT.isdisjoint(self.reads)
        self._outcomes: dict[bytes, Screening | None] = {}

    def screen(self, facts: Facts) -> Screening | None:
        """None when the policy does not apply to the step."""
        policy, step = self._policy, facts.step
        if step.gate != policy.gate:
            return None
        if step.fault:
            # An unreadable message could be anything, so neither `kinds` nor `match` excuses it.
            return Screening(failure=step.fault)
        if step.kind not in policy.kinds:
            return None
        if policy.schema is not None:
            facts = _against_schema(facts, policy.schema)
        if not self._recurring:
            return self._evaluate(facts)
        key = _pack([bool(step.goal), bool(step.tool), [facts[name] for name in self.reads]])
        try:
            return self._outcomes[key]
        except KeyError:
            if len(self._outcomes) >= _REMEMBERED_OUTCOMES:
                self._outcomes.clear()
            outcome = self._outcomes[key] = self._evaluate(facts)
            return outcome

    def _evaluate(self, facts: Facts) -> Screening | None:
        failures: list[str] = []

        def holds(key: str, if_unknown: bool) -> bool:
            try:
                return self._conditions[key].holds(facts)
            except ConditionFailure as failure:
                failures.append(f"{key} could not be evaluated: {self._redact(str(failure))[:200]}")
                return if_unknown

        # A result whose call we never saw has no tool's name to be excused by.
        if facts.step.tool and not holds("match", if_unknown=False):
            return Screening(failure=failures[0]) if failures else None
        rules = self._policy.rules
        fired = [place for place in range(len(rules)) if holds(f"rules[{place}].if", False)]
        rule = min(fired, key=lambda place: rules[place].then != "block", default=None)
        ask = tuple(
            name
            for name, question in self._policy.questions.items()
            if facts.step.goal or not question.needs_goal
        )
        blocked = rule is not None and rules[rule].then == "block"
        sensitive = holds("sensitive_if", True)
        if blocked or not ask or not holds("ask_if", True):
            return Screening(rule=rule, sensitive=sensitive, failure=next(iter(failures), None))
        return Screening(
            rule=rule,
            ask=ask,
            wait=holds("wait_if", True),
            sensitive=sensitive,
            escalate=holds("second_opinion_if", True),
            failure=next(iter(failures), None),
        )


def _against_schema(facts: Facts, schema: dict[str, Any]) -> Facts:
    step, raw = facts.step, facts.raw
    if step.signals.get("error"):
        return facts  # a report of failure is held to no schema
    found = schema_signals(schema, (raw or step).result, raw and raw.structured)
    return Facts(structs.replace(step, signals=step.signals | found), raw)
