"""Gathers rows on the event loop, and commits them in batches off it."""

import asyncio
from collections.abc import Callable

from prometheus_client import Counter
from sqlalchemy import Connection

from sidecar.store.batch import Batch
from sidecar.store.lane import Lane
from sidecar.store.outage import Outage
from sidecar.store.rows import StepRow, VerdictRow
from sidecar.store.tasks import pause

FLUSH_SECONDS = 0.1
RETRY_SECONDS = 0.5
MAX_UNWRITTEN_BYTES = 128 * 2**20
_ROW_OVERHEAD_BYTES = 400

LOST_STEPS = Counter("graygate_lost_steps", "Steps dropped because they could not be stored.")


class Writer:
    def __init__(
        self, lane: Lane, write: Callable[[Connection, Batch], None], written: Callable[[], None]
    ) -> None:
        self._lane = lane
        self._write = write
        self._written = written
        self.batch = Batch()
        self._unwritten_bytes = 0
        self._waiting: list[asyncio.Future[None]] = []
        self._urgent = asyncio.Event()
        self.outage = Outage("writing")

    def add(self, step: StepRow, verdicts: list[VerdictRow], *, awaited: bool = False) -> bool:
        """False when there is no room. Steps that traffic waits for have more room than others."""
        if self._unwritten_bytes > MAX_UNWRITTEN_BYTES * (2 if awaited else 1):
            LOST_STEPS.inc()
            return False
        self._unwritten_bytes += step.size + _ROW_OVERHEAD_BYTES * (1 + len(verdicts))
        self.batch.steps.append(step)
        self.batch.verdicts += verdicts
        return True

    async def commit(self, seconds: float) -> bool:
        """Write what has been added, now. Gives whether that happened in time."""
        done = asyncio.get_running_loop().create_future()
        self._waiting.append(done)
        self._urgent.set()
        await asyncio.wait([done], timeout=seconds)
        return not done.cancel()

    async def run(self) -> None:
        while True:
            await pause(self._urgent, FLUSH_SECONDS)
            self._urgent.clear()
            await self._flush()

    async def _flush(self) -> None:
        batch, size, waiting = self.batch, self._unwritten_bytes, self._waiting
        self.batch, self._waiting = Batch(), []
        if batch:
            with self.outage:
                await self._lane.run(self._write, batch)
            if self.outage.ongoing:
                batch.extend(self.batch)
                self.batch = batch
                self._waiting += [each for each in waiting if not each.done()]
                await asyncio.sleep(RETRY_SECONDS)
                return
            self._unwritten_bytes -= size
            self._written()
        for each in waiting:
            if not each.done():
                each.set_result(None)
