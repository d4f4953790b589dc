"""Steps and verdicts as the rows that hold them. Fields are in the order of the columns."""

import json
from typing import Any, Self

import msgspec
from msgspec import Struct, structs

from sidecar.core.decide import Verdict
from sidecar.core.evidence import Evidence
from sidecar.core.observation import GateName, Kind, Turn
from sidecar.core.step import Step
from sidecar.store.tables import stamp

_encode = msgspec.json.Encoder().encode


def to_json(value: Any) -> str:
    return _encode(value).decode()


class _Context(Struct, omit_defaults=True):
    """The parts of a step that have no column."""

    session_source: str | None = None
    session_calls: int = 0
    purpose: str | None = None
    tool_description: str | None = None
    history: tuple[Turn, ...] = ()
    origin: str | None = None
    private_tools: tuple[str, ...] = ()
    coverage: float = 1.0
    fault: str | None = None


class StepRow(Struct, array_like=True, gc=False):
    id: str
    created_at: str
    scope: str
    instance: str
    session: str
    server: str
    tool: str
    gate: GateName
    kind: Kind
    size: int
    goal: str | None
    goal_source: str | None
    signals: str
    arguments: str | None
    context: str
    result: str | None

    @classmethod
    def of(cls, step: Step, scope: str, instance: str) -> Self:
        arguments = None if step.arguments is None else to_json(step.arguments)
        context = to_json(
            _Context(
                step.session_source,
                step.session_calls,
                step.purpose,
                step.tool_description,
                step.history,
                step.origin,
                step.private_tools,
                step.coverage,
                step.fault,
            )
        )
        return cls(
            step.id,
            stamp(step.at),
            scope,
            instance,
            step.session,
            step.server,
            step.tool,
            step.gate,
            step.kind,
            len(arguments or "") + len(context) + len(step.goal or "") + len(step.result or ""),
            step.goal,
            step.goal_source,
            to_json(step.signals),
            arguments,
            context,
            step.result,
        )


def step_from(row: Any) -> Step:
    """The step in a `StepRow`, or in a row of `step_log`."""
    return Step(
        id=row.id,
        at=row.created_at if isinstance(row.created_at, float) else 0.0,
        session=row.session,
        server=row.server,
        tool=row.tool,
        gate=row.gate,
        kind=row.kind,
        goal=row.goal,
        goal_source=row.goal_source,
        signals=msgspec.json.decode(row.signals),
        # msgspec writes the longest negative integers, but would not read them back.
        arguments=row.arguments and json.loads(row.arguments),
        result=row.result,
        **structs.asdict(msgspec.json.decode(row.context, type=_Context)),
    )


class VerdictRow(Struct, array_like=True, gc=False):
    id: str
    step_id: str
    created_at: str
    scope: str
    session: str
    policy: str
    policy_version: str
    mode: str
    verdict: str = "pending"
    action: str = "passed"
    would_action: str | None = None
    score: float | None = None
    coverage: float | None = None
    reason: str | None = None
    model: str | None = None
    provider: str | None = None
    latency_ms: float | None = None
    judge_calls: int = 0
    tokens: int = 0
    evidence: str = "{}"
    claimed_until: float | None = None

    def conclude(self, verdict: Verdict, evidence: Evidence, ms: float, *, acted: bool) -> None:
        """Fill in the outcome. `acted` says whether traffic was treated as the verdict says."""
        self.verdict = verdict.verdict
        self.would_action = verdict.action
        if acted:
            self.action = verdict.action
        self.score = verdict.score
        self.coverage = verdict.coverage
        self.reason = verdict.reason or None
        self.latency_ms = ms
        self.evidence = to_json(evidence)
        self.claimed_until = None
        for opinion in evidence.opinions:
            self.model, self.provider = opinion.model, opinion.provider
            self.judge_calls += opinion.calls
            self.tokens += opinion.tokens


def evidence_from(text: str) -> Evidence:
    return msgspec.json.decode(text, type=Evidence)
