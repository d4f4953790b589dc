"""Judges pending verdicts of any scope, so that a Pod's backlog outlives the Pod."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from pathlib import Path

import structlog
from sqlalchemy import Connection, select

from sidecar.core.errors import Refusal
from sidecar.core.limits import MAX_BACKLOG
from sidecar.core.version import Version
from sidecar.gate import metrics
from sidecar.gate.backlog import STALE_SECONDS, Backlog
from sidecar.gate.judges import Judges
from sidecar.store.backlog import shed
from sidecar.store.catalogue import read_digests, read_sets
from sidecar.store.logbook import Logbook, open_logbook
from sidecar.store.outage import Outage
from sidecar.store.tables import IS_PENDING, verdict_log
from sidecar.store.tasks import in_background

_POLL_SECONDS = 2.0
_SWEEP_SECONDS = 30.0
_LAST_JUDGING_SECONDS = 2.0

log = structlog.get_logger()


class PublishedJudges(Judges):
    """A sidecar writes a version's judges, so only those that the operator named are opened.

    One that differs only in its settings after `#` is answered by the operator's.
    """

    async def can_serve(self, version: Version) -> bool:
        named = self.named_for(version.policy)
        for ref in version.judges:
            place = ref.name.partition("#")[0]
            alike = [name for name in named if name.partition("#")[0] == place]
            if not alike:
                return False
            try:
                judge = await self.start(ref.name if ref.name in alike else alike[0])
            except Refusal:
                return False
            if judge.model != ref.model:
                return False
            self.started[ref.name] = judge
        return True


@contextlib.asynccontextmanager
async def open_worker(judges: PublishedJudges, db: str, state: Path) -> AsyncIterator[None]:
    async with judges, open_logbook(db, state, "*", migrate=False) as logbook:
        backlog = Backlog(None, judges, logbook)
        try:
            async with in_background(
                backlog.run, lambda: _start_judges(judges, logbook), lambda: _sweep(logbook)
            ):
                yield
        finally:
            await backlog.finish(_LAST_JUDGING_SECONDS)


async def _start_judges(judges: Judges, logbook: Logbook) -> None:
    """The backlog serves the models that are started: those of every published set."""
    outage, seen = Outage("following policies"), dict[str, str]()
    while True:
        with outage:
            for name, digest in (await logbook.queries.run(read_digests)).items() - seen.items():
                try:
                    await judges.ready((await logbook.queries.run(read_sets, [name]))[name])
                except Refusal as refusal:
                    log.error("cannot judge for a policy set", set=name, problem=str(refusal))
                seen[name] = digest
        await asyncio.sleep(_POLL_SECONDS)


async def _sweep(logbook: Logbook) -> None:
    """A scope whose Pods are all gone has nobody else to bound its backlog."""
    outage = Outage("bounding the backlog")
    while True:
        with outage:
            pending = 0
            for scope in await logbook.queries.run(_scopes_with_backlog):
                stale_before = time.time() - STALE_SECONDS
                left, skipped = await logbook.queries.run(shed, scope, MAX_BACKLOG, stale_before)
                pending += left
                metrics.SKIPPED.inc(skipped)
            metrics.BACKLOG.set(pending)
        await asyncio.sleep(_SWEEP_SECONDS)


def _scopes_with_backlog(connection: Connection) -> list[str]:
    return list(connection.scalars(select(verdict_log.c.scope).where(IS_PENDING).distinct()))
