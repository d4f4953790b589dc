"""The rollout controller: tallies the log, moves policies on and back, and prunes."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable

import structlog
from sqlalchemy import Connection

from sidecar.rollout.appraisal import Dossier, Status, appraise
from sidecar.rollout.exams import Exams
from sidecar.rollout.moves import carry_out
from sidecar.rollout.status import read_dossiers
from sidecar.rollout.webhook import Webhook
from sidecar.store import retention, tallies
from sidecar.store.counts import Key
from sidecar.store.lane import Lane
from sidecar.store.outage import Outage
from sidecar.store.tasks import in_background

SHORTEST_PAUSE_SECONDS = 1.0
LONGEST_PAUSE_SECONDS = 30.0
PRUNE_SECONDS = 600.0
_CPU_SHARE = 0.01  # beside traffic, looks are spaced so that they take about this much

Appraised = list[tuple[Dossier, Status]]

log = structlog.get_logger()


def appraise_all(connection: Connection, now: float, scope: str | None = None) -> Appraised:
    return [(each, appraise(each, now)) for each in read_dossiers(connection, now, scope)]


def rolling_out(connection: Connection, now: float) -> set[Key]:
    """The versions that still have a promotion ahead, in every scope."""
    statuses = (status for _, status in appraise_all(connection, now))
    return {(s.scope, s.version) for s in statuses if s.next_percent and s.mode != "off"}


class Controller:
    """It moves the policies of one scope, or of all. Tallies and pruning are of the whole log."""

    def __init__(
        self, lane: Lane, scope: str | None, exams: Exams, limits: retention.Limits
    ) -> None:
        self._lane = lane
        self._scope = scope
        self._exams = exams
        self._limits = limits
        self._cost = 0.0  # of the last look, as the pause that it calls for

    async def steer(self) -> None:
        outage, pause = Outage("steering rollouts"), SHORTEST_PAUSE_SECONDS
        while True:
            await asyncio.sleep(min(max(pause, SHORTEST_PAUSE_SECONDS), LONGEST_PAUSE_SECONDS))
            with outage:
                await self._sweep()
                appraised, pause = await self._lane.run(self._look)
                self._exams.consider(appraised)

    async def _sweep(self) -> None:
        more, now = True, await self._lane.run(tallies.clock)
        while more:
            more = await self._lane.run(tallies.sweep, now)
            await asyncio.sleep(tallies.BREATH_SECONDS)

    def _look(self, connection: Connection) -> tuple[Appraised, float]:
        now, cpu = time.time(), time.thread_time()
        appraised = appraise_all(connection, now, self._scope)
        for done in carry_out(connection, appraised, now):
            tell = log.info if done.event in ("announced", "promote") else log.warning
            tell(f"rollout: {done.event}", policy=done.policy, scope=done.scope, why=done.why)
        # PostgreSQL's share of the work shows only in the time that passes.
        cost = max((time.thread_time() - cpu) / _CPU_SHARE, 5 * (time.time() - now))
        # One dear look, such as the first, says little. Nor may a move that is coming be late.
        usual, self._cost = min(cost, self._cost), cost
        coming = (status.promotes_at - now for _, status in appraised if status.promotes_at)
        return appraised, min([usual, *coming])

    async def prune(self) -> None:
        outage = Outage("pruning the log")
        await asyncio.sleep(5 * SHORTEST_PAUSE_SECONDS)
        while any(self._limits):
            with outage:
                if steps := await self._prune_once():
                    log.info("pruned the log", steps=steps)
            await asyncio.sleep(PRUNE_SECONDS)

    async def _prune_once(self) -> int:
        spared, steps = await self._lane.run(rolling_out, time.time()), 0
        rounds = retention.prune(self._lane.engine, self._limits, spared, time.time())
        while (deleted := await self._lane.call(lambda: next(rounds, None))) is not None:
            steps += deleted
            await asyncio.sleep(tallies.BREATH_SECONDS)
        return steps


@contextlib.asynccontextmanager
async def run_controller(
    lane: Lane, scope: str | None, exams: Exams, limits: retention.Limits, webhook: Webhook | None
) -> AsyncIterator[None]:
    controller = Controller(lane, scope, exams, limits)
    loops: list[Callable[[], Awaitable[None]]] = [controller.steer, controller.prune, exams.run]
    async with in_background(*loops, *([webhook.run] if webhook else [])):
        yield
