"""Fixes a step's evidence: signals, redaction and conditions, once and in each session's order."""

import asyncio
import itertools
import secrets
import time
from collections.abc import Callable
from typing import NamedTuple

import msgspec
import structlog
from msgspec import structs

from sidecar.core.conditions import Facts
from sidecar.core.limits import MAX_SESSIONS
from sidecar.core.observation import Observation
from sidecar.core.recent import Recent
from sidecar.core.signals import Traffic, is_quick
from sidecar.core.step import Step
from sidecar.gate.consulting import Matter
from sidecar.gate.lineup import Lineup, Seat
from sidecar.store.backlog import id_floor

INLINE_BYTES = 32 * 2**10  # a larger step would hold up the event loop
MAX_QUEUED_BYTES = 256 * 2**20
_MAX_PRIVATE_TOOLS = 256

log = structlog.get_logger()
_encode = msgspec.msgpack.Encoder().encode


class Taken(NamedTuple):
    step: Step
    matters: list[tuple[Seat, Matter]]
    ms: float


class Intake:
    """`has_changed` says whether the digest of a step's tool differs from the pinned one."""

    def __init__(
        self,
        traffic: Traffic,
        purpose: str | None = None,
        has_changed: Callable[[Step, str], bool] = lambda step, digest: False,
    ) -> None:
        self._traffic = traffic
        self._purpose = purpose
        self._has_changed = has_changed
        self._node = secrets.token_hex(4)
        self._serial = itertools.count()
        self._last_queued: dict[str, asyncio.Task[Taken]] = {}
        self._queued_bytes = 0
        self._private_tools: Recent[str, tuple[str, ...]] = Recent(MAX_SESSIONS)

    def submit(self, observation: Observation, lineup: Lineup) -> Taken | asyncio.Task[Taken]:
        """A quick step is taken at once, unless its session still has a slow one under way."""
        now, size = time.time(), _size(observation)
        quick = size <= INLINE_BYTES and is_quick(observation)
        if quick and not self._last_queued:
            return self.take(observation, lineup, now)
        session = self._traffic.session_of(observation.caller, now)
        before = self._last_queued.get(session)
        if quick and not before:
            return self.take(observation, lineup, now)
        if self._queued_bytes + size > MAX_QUEUED_BYTES:
            return self.take(_unread(observation, "too much is waiting to be read"), lineup, now)

        async def in_turn() -> Taken:
            try:
                if before:
                    await asyncio.wait([before])
                return await asyncio.to_thread(self.take, observation, lineup, now)
            finally:
                self._queued_bytes -= size
                if self._last_queued[session] is asyncio.current_task():
                    del self._last_queued[session]

        self._queued_bytes += size
        self._last_queued[session] = asyncio.create_task(in_turn())
        return self._last_queued[session]

    async def drain(self) -> None:
        while self._last_queued:
            await asyncio.wait(self._last_queued.values())

    def take(self, observation: Observation, lineup: Lineup, now: float) -> Taken:
        try:
            return self._take(observation, lineup, now)
        except Exception as error:
            # Its message could quote the traffic.
            log.error("a step could not be taken in", error=type(error).__name__)
            return self._take(_unread(observation, "the message could not be read"), lineup, now)

    def _take(self, observation: Observation, lineup: Lineup, now: float) -> Taken:
        began = time.perf_counter()
        step = self._traffic.take(observation, now)
        id = f"{id_floor(now)}{self._node}{next(self._serial) % 2**20:05x}"
        private = self._private_tools.get(step.session) or ()
        step = structs.replace(step, id=id, purpose=self._purpose, private_tools=private)
        if self._purpose and not step.goal:
            step = structs.replace(step, goal=self._purpose, goal_source="purpose")
        digest = observation.spec and observation.spec.digest
        if digest and self._has_changed(step, digest):
            step.signals["definition_changed"] = True
        matters = lineup.screen(Facts(step, observation))
        if step.tool not in private and any(each.screening.sensitive for _, each in matters):
            self._private_tools.put(step.session, (*private[-_MAX_PRIVATE_TOOLS:], step.tool))
        return Taken(step, matters, round((time.perf_counter() - began) * 1000, 2))


def _size(observation: Observation) -> int:
    spec, goal = observation.spec, observation.caller.goal
    texts = len(observation.result or "") + len(goal or "") + len(observation.tool)
    if spec and spec.description:
        texts += len(spec.description)
    try:
        return texts + len(_encode((observation.arguments, observation.trace))) + 512
    except (UnicodeEncodeError, OverflowError, RecursionError):
        return texts + INLINE_BYTES + 1  # rare enough to be treated as large


def _unread(observation: Observation, fault: str) -> Observation:
    caller = structs.replace(observation.caller, goal=None)
    nothing = dict.fromkeys(("arguments", "result", "structured", "trace", "spec"))
    return structs.replace(observation, caller=caller, fault=fault, **nothing)
