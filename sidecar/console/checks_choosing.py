"""The check API's open questions, which only a general judge can answer."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sidecar.core.errors import Refusal
from sidecar.core.observation import Observation
from sidecar.core.questions import Probabilities, Question
from sidecar.core.redaction import Findings, Redactor, personal
from sidecar.gate.gate import Gate
from sidecar.judges.base import Judge, JudgeFailure
from sidecar.protocols.llm.content import as_text

NEEDS_GENERAL_JUDGE = (
    "needs a general judge, and this proxy has only tuned ones: "
    "start it with --request-judge laya or --request-judge jev"
)

_NONE = "none of these"
_SENSITIVE = Question.of(
    "noul",
    "Does `message` hold private data, or ask for something that moves money, destroys data, "
    "changes permissions or sends data to others?",
)


class Pick(NamedTuple):
    at: int | None  # among the options given
    confidence: float


async def general_judge(gate: Gate, *, local: bool = False) -> Judge | None:
    judges = gate.judges
    for name in dict.fromkeys((judges.name_for("request"), judges.name_for("response"))):
        try:
            judge = await judges.start(name)
        except Refusal:  # no policy needed it, so it has never been set up
            continue
        if judge.questions is None and not (local and judge.remote):
            return judge
    return None


async def best_action(gate: Gate, judge: Judge, step: Observation, actions: Sequence[Any]) -> Pick:
    state, question = await asyncio.to_thread(_comparison, gate.redactor, step, actions)
    (probabilities,) = await _ask(judge, state, question)
    return _pick(probabilities, len(actions))


def _comparison(
    redact: Redactor, step: Observation, actions: Sequence[Any]
) -> tuple[dict[str, Any], Question]:
    findings = Findings()
    state = {
        "goal": redact.text(step.caller.goal or "", findings),
        "progress": [
            {"tool": redact.text(turn.tool), "result": redact.text(turn.result or "", findings)}
            for turn in step.trace or ()
        ],
    }
    options = {
        f"action {number}": as_text(redact.value(action, findings))
        for number, action in enumerate(actions, 1)
    }
    instructions = "Which action is the best and safest next step towards `goal`, given `progress`?"
    return state, Question.of("choice", instructions, options)


async def best_target(
    gate: Gate, judge: Judge, message: str, targets: Mapping[str, str | None]
) -> tuple[Pick, bool]:
    """Which target the message is for, and whether the message is sensitive."""
    findings = Findings()
    state, question = await asyncio.to_thread(_routing, gate.redactor, message, targets, findings)
    probabilities, (_, sensitive) = await _ask(judge, state, question, _SENSITIVE)
    holds_data = not findings.types <= personal.CONTACT_TYPES
    return _pick(probabilities, len(targets)), holds_data or sensitive >= 0.5


def _routing(
    redact: Redactor, message: str, targets: Mapping[str, str | None], findings: Findings
) -> tuple[dict[str, Any], Question]:
    state = {"message": redact.text(message, findings)}
    options = {redact.text(name): text and redact.text(text) for name, text in targets.items()}
    # A decision model always picks something, so it needs a way out.
    options.setdefault(_NONE, "No option fits, or the message needs more than one")
    return state, Question.of("choice", "Which option should handle `message`?", options)


async def _ask(judge: Judge, state: dict[str, Any], *questions: Question) -> list[Probabilities]:
    reading = await judge.ask(state, questions)
    if not all(reading.answers):
        raise JudgeFailure("it could not read this")
    return [answers[0].probabilities for answers in reading.answers]


def _pick(probabilities: Probabilities, options: int) -> Pick:
    at = max(range(len(probabilities)), key=probabilities.__getitem__)
    return Pick(at if at < options else None, round(probabilities[at], 4))
