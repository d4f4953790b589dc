"""From what a way in saw to the redacted step, with its signals."""

import functools
from typing import Any

import msgspec

from sidecar.core.observation import Caller, Observation, Turn
from sidecar.core.redaction import Findings, Redactor, personal
from sidecar.core.signals.destructive import damage_of
from sidecar.core.signals.fields import Signals
from sidecar.core.signals.loops import Loops
from sidecar.core.signals.origin import origin_of
from sidecar.core.signals.outcome import outcome_of
from sidecar.core.signals.pace import Pace
from sidecar.core.signals.risk import risk_of
from sidecar.core.signals.schema import schema_signals
from sidecar.core.signals.sessions import Session, Sessions, bounded_id, brief, clip
from sidecar.core.signals.words import leaves_of
from sidecar.core.step import Step

_HISTORY_TURNS = {"request": 6, "response": 2}
_TRACED_TURNS = 8
_ANSWER_TURNS = 64
_ANSWER_CHARS = 2_000, 16_000  # of each call's arguments and result
_MAX_NAME_CHARS = 512
_CACHE_BELOW_CHARS = 4096
_MAX_FAILURES = 3

_canonical = msgspec.json.Encoder(order="sorted").encode


class Traffic:
    """Takes each observation once, in order within its session. Sessions may run in parallel."""

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._cached = functools.lru_cache(maxsize=2048)(redactor.text)
        self._sessions = Sessions()
        self._pace = Pace()

    def session_of(self, caller: Caller, now: float) -> str:
        if caller.session:
            return bounded_id(self._label(caller.session))
        return self._sessions.own_id(now)

    def take(self, observation: Observation, now: float) -> Step:
        caller, spec = observation.caller, observation.spec
        name = self.session_of(caller, now)
        session = self._sessions.get(name)
        signals = Signals(risk=risk_of(observation))
        tool = clip(self._label(observation.tool), _MAX_NAME_CHARS)

        findings = Findings(session.secrets)
        arguments = self._redactor.value(observation.arguments, findings)
        if observation.gate != "request":
            findings = Findings(session.secrets)
        result = observation.result and self._redactor.text(observation.result, findings)
        if findings.types:
            _note_data(findings.types, signals)
        goal = self._goal(caller, session)

        turn = Turn(tool, _canonical(arguments).decode(), result)
        history, origin = self._follow(observation, session, turn, arguments, goal, now, signals)
        signals.calls = session.calls
        signals.high_risk = signals.risk not in ("read", "write")
        self._sessions.account(name, session)
        return Step(
            gate=observation.gate,
            tool=tool,
            server=clip(self._label(observation.server), _MAX_NAME_CHARS),
            kind=observation.kind,
            at=now,
            session=name,
            session_source=caller.session_source if caller.session else "proxy",
            session_calls=session.calls,
            goal=goal,
            goal_source=caller.goal_source,
            tool_description=spec.description and self._label(spec.description) if spec else None,
            arguments=arguments,
            result=result,
            history=history,
            origin=origin,
            signals=msgspec.to_builtins(signals),
            coverage=observation.coverage,
            fault=observation.fault and clip(self._label(observation.fault), _MAX_NAME_CHARS),
        )

    def _label(self, text: str) -> str:
        """Redact a text that comes again and again."""
        return self._cached(text) if len(text) < _CACHE_BELOW_CHARS else self._redactor.text(text)

    def _goal(self, caller: Caller, session: Session) -> str | None:
        if not caller.goal:
            return None
        # A secret learnt since may be in it too.
        key = hash((caller.goal, *session.secrets))
        if session.goal and session.goal[0] == key:
            return session.goal[1]
        goal = self._redactor.text(caller.goal, Findings(session.secrets))
        session.goal = (key, goal) if len(goal) < _CACHE_BELOW_CHARS else None
        if caller.session and session.task not in (None, hash(caller.goal)):
            session.loops = Loops()  # a new task may need the old calls again
        session.task = hash(caller.goal)
        return goal

    def _follow(
        self,
        observation: Observation,
        session: Session,
        turn: Turn,
        arguments: Any,
        goal: str | None,
        now: float,
        signals: Signals,
    ) -> tuple[tuple[Turn, ...], str | None]:
        """Put the step in its session. Returns its history, and its arguments' origin."""
        if observation.kind in ("definition", "unseen", "route"):
            return (), None
        if observation.gate == "answer":
            signals.empty, _ = outcome_of(observation)
            turns = self._traced(observation, session, _ANSWER_TURNS)
            return tuple(brief(each, *_ANSWER_CHARS) for each in turns), None

        fingerprint = hash((observation.server, turn.tool, turn.arguments))
        if observation.gate == "response":
            session.take_call(fingerprint)
        earlier = self._traced(observation, session, _TRACED_TURNS)
        if observation.trace is None:
            history = tuple(session.history[-_HISTORY_TURNS[observation.gate] :])
        else:
            history = tuple(map(brief, earlier[-_HISTORY_TURNS[observation.gate] :]))
        # Traffic with no session may mix many users, who share only the tool's health.
        streak = "" if observation.caller.session else turn.tool
        if observation.gate == "response":
            self._result(observation, signals)
            session.count_failure(streak, failed=signals.error)
            fruitless = signals.empty or signals.error
            session.loops.result(fingerprint, turn.result or "", now, fruitless=fruitless)
            session.add_result(turn.tool, turn.arguments, turn.result or "")
            origin = None
        else:
            leaves = leaves_of(arguments)
            raw = leaves if arguments is observation.arguments else leaves_of(observation.arguments)
            if damage := damage_of(observation.tool, raw):
                signals.destructive, signals.risk = True, "delete"
                signals.severe, signals.destroys = damage
            origin = None
            if earlier and (copied := origin_of(leaves, goal, earlier)):
                signals.copied = True
                origin, signals.copied_address = copied
            if not observation.continues:
                session.calls += 1
                session.add_call(fingerprint, turn.tool, turn.arguments)
                if not observation.fault:
                    session.loops.call(
                        fingerprint, turn.tool, leaves, now, signals,
                        goal=goal, exact_only=not observation.caller.session,
                    )  # fmt: skip
        signals.failures_in_row = session.failures.get(streak, 0)
        signals.failing = signals.failures_in_row > _MAX_FAILURES
        return history, origin

    def _traced(self, observation: Observation, session: Session, count: int) -> list[Turn]:
        if observation.trace is None:
            return session.turns
        findings = Findings(session.secrets)
        return [
            Turn(
                clip(self._label(turn.tool), _MAX_NAME_CHARS),
                self._redactor.text(turn.arguments, findings),
                turn.result and self._redactor.text(turn.result, findings),
            )
            for turn in observation.trace[-count:]
        ]

    def _result(self, observation: Observation, signals: Signals) -> None:
        signals.empty, signals.error = outcome_of(observation)
        if observation.elapsed_ms is not None and not signals.error:
            signals.slowdown = self._pace.slowdown(
                observation.server, observation.tool, observation.elapsed_ms
            )
            signals.slow = signals.slowdown > 0
        spec = observation.spec
        readable = not (signals.error or observation.fault or observation.continues)
        if spec and spec.output_schema and readable and (observation.status or 200) < 300:
            found = schema_signals(spec.output_schema, observation.result, observation.structured)
            for name, value in found.items():
                setattr(signals, name, value)


def _note_data(types: set[str], signals: Signals) -> None:
    signals.data_types = sorted(types)
    signals.secret = not types <= personal.TYPES
    signals.sensitive = not types <= personal.CONTACT_TYPES
