"""Running a policy's conditions on a step."""

from collections.abc import Callable
from typing import Any

from msgspec import msgpack, structs

from sidecar.core.conditions import CONTENT, Condition, ConditionFailure, Facts
from sidecar.core.evidence import Screening
from sidecar.core.policy import Policy
from sidecar.core.signals.schema import schema_signals

_REMEMBERED_OUTCOMES = 1024
_SIGNAL = "signals."
_pack = msgpack.Encoder().encode


class Screener:
    """A policy's compiled conditions. `redact` is a second guard on their error messages."""

    def __init__(self, policy: Policy, redact: Callable[[str], str]) -> None:
        self._policy = policy
        self._redact = redact
        self._conditions = {key: Condition(text) for key, text in policy.conditions.items()}
        self.reads = tuple({fact for c in self._conditions.values() for fact in c.reads.values()})
        # Most policies read only a few signals, whose values recur from step to step.
        self._recurring = CONTENT.isdisjoint(self.reads)
        self._signals = [name.removeprefix(_SIGNAL) for name in self.reads if _SIGNAL in name]
        self._others = [name for name in self.reads if _SIGNAL not in name]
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
            try:
                facts = _against_schema(facts, policy.schema)
            except ValueError as error:
                return Screening(failure=f"schema could not be evaluated: {error}")
        if not self._recurring:
            return self._evaluate(facts)
        read = (*map(facts.step.signals.get, self._signals), *map(facts.__getitem__, self._others))
        key = _pack((not step.goal, not step.tool, step.coverage < 1, read))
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
        wait, escalate = holds("wait_if", True), holds("second_opinion_if", True)
        unread = facts.step.coverage < 1 and self._policy.on_unread != "pass"
        return Screening(
            rule=rule,
            ask=ask,
            # `wait_if` excuses a step from the judge, but not from what is already known of it.
            wait=wait or rule is not None or unread or bool(failures),
            sensitive=sensitive,
            escalate=escalate,
            failure=next(iter(failures), None),
        )


def _against_schema(facts: Facts, schema: dict[str, Any]) -> Facts:
    step, raw = facts.step, facts.raw
    if step.signals.get("error"):
        return facts  # a report of failure is held to no schema
    found = schema_signals(schema, (raw or step).result, raw and raw.structured)
    return Facts(structs.replace(step, signals=step.signals | found), raw)
