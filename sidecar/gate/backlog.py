"""Judges what traffic did not wait for, straight from the log."""

import asyncio
import contextlib
import time

import structlog
from sqlalchemy.exc import SQLAlchemyError

from sidecar.core.decide import Verdict, decide
from sidecar.core.limits import MAX_BACKLOG
from sidecar.core.version import Version
from sidecar.gate import metrics
from sidecar.gate.consulting import Matter, consult
from sidecar.gate.judges import Judges
from sidecar.store import backlog
from sidecar.store.audit import Event
from sidecar.store.deployments import read_versions
from sidecar.store.logbook import Logbook
from sidecar.store.outage import Outage
from sidecar.store.rows import VerdictRow, evidence_from
from sidecar.store.tasks import pause

IDLE_SECONDS = 2.0  # between looks for work that another proxy left
STALE_SECONDS = 24 * 3600


class Backlog:
    """A worker for each model, so that a slow judge delays no other. No scope means any."""

    def __init__(self, scope: str | None, judges: Judges, logbook: Logbook) -> None:
        self._scope = scope
        self._judges = judges
        self._logbook = logbook
        self._versions: dict[str, Version] = {}
        self._claimed: set[str] = set()
        self._outage = Outage("judging the backlog")

    async def run(self) -> None:
        served: set[str] = set()
        async with asyncio.TaskGroup() as workers:
            while True:
                for model in self._models() - served:
                    served.add(model)
                    workers.create_task(self._serve(model))
                await asyncio.sleep(IDLE_SECONDS)
                with self._outage:
                    await self._keep_house()

    async def finish(self, seconds: float) -> None:
        """After `run` is cancelled: judge for a last while, and leave the rest free to claim."""
        with contextlib.suppress(TimeoutError, SQLAlchemyError):
            async with asyncio.timeout(seconds):
                await self._lease(None)
                for model in self._models():
                    while await self._work_once(model):
                        pass
        with contextlib.suppress(TimeoutError, SQLAlchemyError):
            await asyncio.wait_for(self._lease(None), seconds)

    def _models(self) -> set[str]:
        return {judge.model for judge in self._judges.started.values()}

    async def _serve(self, model: str) -> None:
        rows_written = self._logbook.listen()
        while True:
            rows_written.clear()
            with self._outage:
                while await self._work_once(model):
                    pass
            await pause(rows_written, IDLE_SECONDS)

    async def _keep_house(self) -> None:
        await self._lease(time.time() + backlog.LEASE_SECONDS)
        if self._scope is not None:
            stale_before = time.time() - STALE_SECONDS
            pending, skipped = await self._logbook.bulk.run(
                backlog.shed, self._scope, MAX_BACKLOG, stale_before
            )
            metrics.BACKLOG.set(pending)
            metrics.SKIPPED.inc(skipped)

    async def _lease(self, until: float | None) -> None:
        if self._claimed:
            await self._logbook.bulk.run(backlog.lease, list(self._claimed), until)

    async def _work_once(self, model: str) -> bool:
        claims = await self._logbook.bulk.run(backlog.claim, self._scope, model, time.time())
        rows = [row for claim in claims for row in claim.verdicts]
        await self._fetch_versions({row.policy_version for row in rows} - self._versions.keys())
        self._claimed.update(row.id for row in rows)
        await asyncio.gather(*map(self._settle, claims))
        return bool(claims)

    async def _fetch_versions(self, ids: set[str]) -> None:
        """One that cannot be had is asked for again, since its judge may start the next time."""
        if ids:
            for id, version in (await self._logbook.bulk.run(read_versions, ids)).items():
                if await self._judges.can_serve(version):
                    self._versions[id] = version

    async def _settle(self, claim: backlog.Claim) -> None:
        try:
            await self._judge(claim)
        except Exception:
            structlog.get_logger().exception("cannot judge a step", step=claim.step.id)
            for row in claim.verdicts:
                if row.verdict == "pending":
                    row.verdict, row.reason = "skipped", backlog.DAMAGED
                    metrics.SKIPPED.inc()
        self._logbook.writer.batch.settled += claim.verdicts
        self._claimed.difference_update(row.id for row in claim.verdicts)

    async def _judge(self, claim: backlog.Claim) -> None:
        rows, matters = [], []
        for row in claim.verdicts:
            if version := self._versions.get(row.policy_version):
                rows.append(row)
                matters.append(Matter(version, evidence_from(row.evidence).screening))
            else:
                row.verdict, row.reason = "skipped", "its policy version or model is gone"
                metrics.SKIPPED.inc()
        gathered = await consult(self._judges, claim.step, matters)
        for row, matter, evidence in zip(rows, matters, gathered, strict=True):
            verdict = decide(matter.version, claim.step, evidence)
            row.conclude(verdict, evidence, sum(each.ms for each in evidence.opinions), acted=False)
            metrics.count_verdict(row)
            went_on = row.mode == "enforce" and not matter.screening.wait
            if went_on and verdict.action in ("held", "blocked"):
                self._logbook.writer.batch.events.append(_late_block(row, verdict))


def _late_block(row: VerdictRow, verdict: Verdict) -> Event:
    return Event(
        created_at=time.time(),
        event="late_block",
        scope=row.scope,
        policy=row.policy,
        policy_version=row.policy_version,
        who="graygate",
        why=f"verdict {row.id} would have {verdict.action} a step that did not wait for it",
        once=f"late_block {row.id}",
    )
