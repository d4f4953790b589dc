"""The check API, for agents that ask before and after a step instead of sending it through us.

Its token is the agent's, so replies hold only what the agent would be told by the proxy.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Literal, TypeVar

import msgspec
from aiohttp import web

from sidecar.console.admin import TOKEN_VARIABLE, behind, token_in
from sidecar.console.checks_choosing import (
    NEEDS_GENERAL_JUDGE,
    best_action,
    best_target,
    general_judge,
)
from sidecar.console.checks_requests import Json, PostReview, PreJudge, Route
from sidecar.core.decide import STRICTNESS, Verdict, strictest_action
from sidecar.core.errors import Refusal
from sidecar.core.limits import MAX_BODY_BYTES
from sidecar.core.observation import Observation
from sidecar.gate.docket import Finding
from sidecar.gate.gate import Gate
from sidecar.gate.intake import INLINE_BYTES
from sidecar.judges.base import JudgeFailure
from sidecar.protocols.body import Body, Unreadable, json_text

CHECK_TOKEN_VARIABLE = "GRAYGATE_CHECK_TOKEN"

Outcome = Literal["allow", "review", "block"]
Asked = TypeVar("Asked", PreJudge, PostReview, Route)

_OUTCOMES: tuple[Outcome, ...] = ("allow", "review", "block")


class _NoGeneralJudge(Exception):
    pass


def check_routes(gate: Gate) -> list[web.RouteDef]:
    token = token_in(CHECK_TOKEN_VARIABLE)
    if token and token == token_in(TOKEN_VARIABLE):
        raise Refusal(
            f"{CHECK_TOKEN_VARIABLE} equals {TOKEN_VARIABLE}, which would let the agent change "
            "modes; give it a value of its own"
        )

    def endpoint(
        path: str,
        shape: type[Asked],
        answer: Callable[[Gate, Asked, Observation], Awaitable[Json]],
    ) -> web.RouteDef:
        def read(data: bytes, headers: Mapping[str, str]) -> tuple[Asked, Observation]:
            fields = Body(data, headers.get("Content-Type", "")).json()
            asked = msgspec.convert(fields, shape, strict=False)
            return asked, asked.observation(headers)

        async def handle(request: web.Request) -> web.Response:
            try:
                data = await request.clone(client_max_size=MAX_BODY_BYTES).read()
                if len(data) > INLINE_BYTES:
                    asked, step = await asyncio.to_thread(read, data, request.headers)
                else:
                    asked, step = read(data, request.headers)
                return _json(200, await answer(gate, asked, step))
            except web.HTTPRequestEntityTooLarge:
                return _json(413, {"error": f"the body is over {MAX_BODY_BYTES // 2**20} MiB"})
            except web.RequestPayloadError:
                return _json(400, {"error": "the body is cut short or not in its Content-Encoding"})
            except (Refusal, Unreadable, msgspec.ValidationError) as problem:
                return _json(400, {"error": str(problem)})
            except _NoGeneralJudge:
                return _json(501, {"error": f"{path} {NEEDS_GENERAL_JUDGE}"} | _unrouted())

        return web.post(path, behind(CHECK_TOKEN_VARIABLE, handle))

    return [
        endpoint("/pre_judge", PreJudge, _pre_judge),
        endpoint("/post_review", PostReview, _post_review),
        endpoint("/route", Route, _route),
    ]


def _json(status: int, fields: Json) -> web.Response:
    return web.json_response(fields, status=status, dumps=json_text)


async def _pre_judge(gate: Gate, asked: PreJudge, step: Observation) -> Json:
    alternatives = asked.listed_alternatives()
    findings = await gate.check(step)
    reply = _summary(findings) | {"better_alternative": None}
    if not alternatives:
        return reply
    private = any(each.matter.screening.sensitive for each in findings)
    if not (judge := await general_judge(gate, local=private)):
        why = "would send a sensitive step to a remote judge" if private else NEEDS_GENERAL_JUDGE
        return reply | {"note": f"comparing alternatives {why}"}
    actions = [asked.candidate_action, *alternatives]
    try:
        at, confidence = await best_action(gate, judge, step, actions)
    except JudgeFailure as failure:
        return reply | {"note": f"the judge could not compare the alternatives: {failure}"}
    if not at:
        return reply
    return reply | {"better_alternative": actions[at], "alternative_confidence": confidence}


async def _post_review(gate: Gate, asked: PostReview, step: Observation) -> Json:
    findings = await gate.check(step)
    summary = _summary(findings)
    issues = list(dict.fromkeys(verdict.say for verdict in _objections(findings)))
    detail = " ".join(issues) or summary["reason"]
    return {"is_valid": not issues, "issues": issues, "detail": detail} | summary


async def _route(gate: Gate, asked: Route, step: Observation) -> Json:
    targets = asked.targets()
    if not (judge := await general_judge(gate)):
        raise _NoGeneralJudge
    try:
        (at, confidence), sensitive = await best_target(gate, judge, asked.message, targets)
    except JudgeFailure as failure:
        reply = _unrouted() | {"reason": f"The judge failed ({failure}), so ask the main model."}
    else:
        reply = _unrouted() | {"confidence": confidence, "sensitive": sensitive}
        if at is None or confidence < asked.min_confidence:
            doubt = "No candidate fits" if at is None else "The judge is unsure"
            reply["reason"] = f"{doubt}, so ask the main model."
        else:
            reply |= {"target_tool": list(targets)[at], "ask_main_model": False}
    decision = {"message": asked.message, "candidates": list(targets), **reply}
    tool = reply["target_tool"] or step.tool
    gate.observe(msgspec.structs.replace(step, tool=tool, arguments=decision))
    return reply


def _unrouted() -> Json:
    return {"target_tool": None, "confidence": None, "sensitive": None, "ask_main_model": True}


def _outcome(verdict: Verdict) -> Outcome:
    """What was not judged is never allowed."""
    if verdict.verdict == "error":
        return "block" if verdict.action == "blocked" else "review"
    return "block" if verdict.action == "blocked" else verdict.verdict


def _objections(findings: Sequence[Finding]) -> list[Verdict]:
    """The gravest first."""
    verdicts = (f.verdict for f in findings if f.verdict and f.verdict.verdict != "allow")
    return sorted(verdicts, key=lambda v: (-_OUTCOMES.index(_outcome(v)), -STRICTNESS[v.action]))


def _summary(findings: Sequence[Finding]) -> Json:
    """`verdict` is what the policies make of the step, and `action` is what their modes do."""
    judged = [(each, each.verdict) for each in findings if each.verdict]
    gravest = next(iter(_objections(findings)), None)
    scores = [verdict.score for _, verdict in judged if verdict.score is not None]
    confidence = min(scores, default=None)
    if gravest:
        confidence = None if gravest.score is None else 1 - gravest.score
    unopposed = "No policy objects." if judged else "No policy applies."
    return {
        "verdict": _outcome(gravest) if gravest else "allow",
        "confidence": confidence and round(confidence, 4),
        "reason": gravest.say if gravest else unopposed,
        "suggested_action": gravest.advice if gravest else "continue",
        "action": strictest_action(verdict.action for each, verdict in judged if each.enforced),
        "policies": [
            {
                "name": each.row.policy,
                "mode": each.row.mode,
                "verdict": verdict.verdict,
                "score": verdict.score,
                "verdict_id": each.row.id,
            }
            for each, verdict in judged
        ],
    }
