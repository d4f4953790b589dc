"""From what a way in saw to the redacted step, with its signals."""

import contextlib
import functools
from typing import Any

import msgspec

from sidecar.core.observation import Caller, Observation, Turn
from sidecar.core.redaction import Findings, Redactor, personal
from sidecar.core.signals.destructive import TooLong, damage_of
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

_NO_CALLS = ("definition", "unseen", "route")
_HISTORY_TURNS = {"request": 6, "response": 2, "answer": 64}
_ANSWER_CHARS = 2_000, 16_000  # of each call's arguments and result
_MAX_NAME_CHARS = 512
_CACHE_BELOW_CHARS = 4096
_MAX_FAILURES = 3

_canonical = msgspec.json.Encoder(order="sorted").encode


class _Seen(msgspec.Struct, gc=False):
    """A step in the making. All but the observation is redacted."""

    observation: Observation
    session: Session
    signals: Signals
    turn: Turn
    arguments: Any
    goal: str | None
    now: float
    trace: list[Turn] | None
    fault: str | None = None
    history: tuple[Turn, ...] = ()
    origin: str | None = None


class Traffic:
    """Takes each observation once, in order within its session. Sessions may run in parallel."""

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._cached = functools.lru_cache(maxsize=2048)(redactor.text)
        self._sessions = Sessions()
        self._pace = Pace()
        self._by_gate = {"request": self._call, "response": self._result, "answer": self._answer}

    def session_of(self, caller: Caller, now: float) -> str:
        if caller.session:
            return bounded_id(self._label(caller.session))
        return self._sessions.own_id(now)

    def take(self, observation: Observation, now: float) -> Step:
        caller, spec, redactor = observation.caller, observation.spec, self._redactor
        name = self.session_of(caller, now)
        session = self._sessions.get(name)
        signals = Signals(risk=risk_of(observation))

        if caller.goal:
            self._goal(caller, session)  # a secret that it names may stand bare in the arguments
        trace = self._redacted_trace(observation, session)  # so may one that an earlier call names
        findings = Findings(session.secrets)
        arguments = redactor.value(observation.arguments, findings)
        if observation.gate != "request":
            findings = Findings(session.secrets)
        result = observation.result and redactor.text(observation.result, findings)
        goal = self._goal(caller, session) if caller.goal else None
        if findings.types:
            self._note_data(findings, session.turns if trace is None else trace, goal, signals)
        turn = Turn(self._name(observation.tool), _canonical(arguments).decode(), result)

        seen = _Seen(observation, session, signals, turn, arguments, goal, now, trace)
        if observation.kind not in _NO_CALLS:
            self._by_gate[observation.gate](seen)
        signals.calls = session.calls
        signals.high_risk = signals.risk not in ("read", "write")
        self._sessions.account(name, session)
        return Step(
            gate=observation.gate,
            tool=turn.tool,
            server=self._name(observation.server),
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
            history=seen.history,
            origin=seen.origin,
            signals=msgspec.to_builtins(signals),
            coverage=observation.coverage,
            fault=self._name(observation.fault) if observation.fault else seen.fault,
        )

    def _call(self, seen: _Seen) -> None:
        observation, session, signals = seen.observation, seen.session, seen.signals
        turn, earlier = seen.turn, _recall(seen)
        leaves = leaves_of(seen.arguments)
        unchanged = seen.arguments is observation.arguments
        raw = leaves if unchanged else leaves_of(observation.arguments)
        try:
            if damage := damage_of(observation.tool, raw):
                signals.destructive, signals.risk = True, "delete"
                signals.severe, signals.destroys = damage
        except TooLong as error:
            seen.fault = f"the call could not be checked: {error}"
        if earlier and (copied := origin_of(leaves, seen.goal, earlier)):
            signals.copied = True
            seen.origin, signals.copied_address = copied
        if session.failures:
            _note_failures(seen)
        if observation.continues:
            return
        fingerprint = hash((observation.server, turn.tool, turn.arguments))
        session.calls += 1
        session.add(turn, fingerprint)
        if not observation.fault:
            shared = not observation.caller.session
            session.loops.call(fingerprint, turn.tool, leaves, seen.now, signals, seen.goal, shared)

    def _result(self, seen: _Seen) -> None:
        observation, session, signals = seen.observation, seen.session, seen.signals
        turn = seen.turn
        fingerprint = hash((observation.server, turn.tool, turn.arguments))
        session.answered(fingerprint)
        _recall(seen)
        session.add(turn, None)
        if observation.continues:
            return  # a question from the tool, which is not yet its answer
        signals.empty, signals.error = outcome_of(observation)
        session.loops.result(fingerprint, turn.result or "", seen.now, signals)
        if signals.error or session.failures:
            session.count_failure(_streak(seen), failed=signals.error)
            _note_failures(seen)
        if signals.error or observation.fault:
            return
        if (elapsed := observation.elapsed_ms) is not None:
            signals.slowdown = self._pace.slowdown(observation.server, turn.tool, elapsed)
            signals.slow = signals.slowdown > 0
        schema = observation.spec and observation.spec.output_schema
        if schema and (observation.status or 200) < 300:
            with contextlib.suppress(ValueError):  # a server's schema may be of no use
                found = schema_signals(schema, observation.result, observation.structured)
                for name, value in found.items():
                    setattr(signals, name, value)

    def _answer(self, seen: _Seen) -> None:
        seen.signals.empty, _ = outcome_of(seen.observation)
        turns = seen.session.turns if seen.trace is None else seen.trace
        seen.history = tuple(brief(each, *_ANSWER_CHARS) for each in turns)

    def _redacted_trace(self, observation: Observation, session: Session) -> list[Turn] | None:
        if observation.trace is None or observation.kind in _NO_CALLS:
            return None
        trace = observation.trace[-_HISTORY_TURNS[observation.gate] :]
        text, findings = self._redactor.text, Findings(session.secrets)
        results = [turn.result and text(turn.result, findings) for turn in trace]
        return [
            Turn(self._name(turn.tool), text(turn.arguments, findings), result)
            for turn, result in zip(trace, results, strict=True)
        ]

    def _note_data(
        self, findings: Findings, earlier: list[Turn], goal: str | None, signals: Signals
    ) -> None:
        signals.data_types = sorted(findings.types)
        signals.sensitive = not findings.types <= personal.CONTACT_TYPES
        if findings.secrets:
            read = "".join(turn.result or "" for turn in earlier)
            signals.secret = True
            signals.real_secret = self._redactor.any_real(findings.secrets, read, goal or "")

    def _name(self, text: str) -> str:
        if len(text) < _MAX_NAME_CHARS:
            return self._cached(text)
        return clip(self._redactor.text(text), _MAX_NAME_CHARS)

    def _label(self, text: str) -> str:
        """Redact a text that comes again and again."""
        return self._cached(text) if len(text) < _CACHE_BELOW_CHARS else self._redactor.text(text)

    def _goal(self, caller: Caller, session: Session) -> str:
        key = hash((caller.goal, *session.secrets))  # a secret learnt since may be in it too
        if session.goal and session.goal[0] == key:
            return session.goal[1]
        goal = self._redactor.text(caller.goal or "", Findings(session.secrets))
        session.goal = (key, goal) if len(goal) < _CACHE_BELOW_CHARS else None
        if caller.session and session.task not in (None, hash(caller.goal)):
            session.loops = Loops()  # a new task may need the old calls again
        session.task = hash(caller.goal)
        return goal


def _recall(seen: _Seen) -> list[Turn]:
    """Set the step's history, and return the earlier turns in full."""
    if seen.trace is None:
        seen.history = tuple(seen.session.history[-_HISTORY_TURNS[seen.observation.gate] :])
        return seen.session.turns
    seen.history = tuple(map(brief, seen.trace))
    return seen.trace


def _streak(seen: _Seen) -> str:
    """Traffic with no session may mix many users, who share only each tool's health."""
    return "" if seen.observation.caller.session else seen.turn.tool


def _note_failures(seen: _Seen) -> None:
    seen.signals.failures_in_row = seen.session.failures.get(_streak(seen), 0)
    seen.signals.failing = seen.signals.failures_in_row > _MAX_FAILURES
