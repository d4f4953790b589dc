"""Gathers rows on the event loop, and commits them in batches off it."""

import asyncio
from collections import deque
from collections.abc import Callable
from functools import partial

from sidecar.store.batch import Batch
from sidecar.store.lane import Lane
from sidecar.store.outage import Outage
from sidecar.store.rows import StepRow, VerdictRow
from sidecar.store.salvage import LOST_STEPS, Write, commit_batch
from sidecar.store.tasks import pause

FLUSH_SECONDS = 0.1
RETRY_SECONDS = 0.5
MAX_UNWRITTEN_BYTES = 128 * 2**20
_ROW_OVERHEAD_BYTES = 400


class Writer:
    def __init__(self, lane: Lane, write: Write, written: Callable[[], None]) -> None:
        self._lane = lane
        self._commit = partial(commit_batch, lane.engine, write)
        self._written = written
        self.batch = Batch()
        self._batch_bytes = 0
        # In an outage these stay apart, so that a retry costs no more than the first try did.
        self._closed: deque[tuple[Batch, int]] = deque()
        self._unwritten_bytes = 0
        self._waiting: list[asyncio.Future[None]] = []
        self._urgent = asyncio.Event()
        self.outage = Outage("writing")

    def add(self, step: StepRow, verdicts: list[VerdictRow], *, awaited: bool = False) -> bool:
        """False when there is no room. Steps that traffic waits for have more room than others."""
        if self._unwritten_bytes > MAX_UNWRITTEN_BYTES * (2 if awaited else 1):
            LOST_STEPS.inc()
            return False
        size = step.size + _ROW_OVERHEAD_BYTES * (1 + len(verdicts))
        self._batch_bytes += size
        self._unwritten_bytes += size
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
        waiting, self._waiting = self._waiting, []
        if self.batch:
            self._closed.append((self.batch, self._batch_bytes))
            self.batch, self._batch_bytes = Batch(), 0
        while self._closed:
            with self.outage:
                await self._write_oldest()
            if self.outage.ongoing:
                self._waiting += [each for each in waiting if not each.done()]
                await asyncio.sleep(RETRY_SECONDS)
                return
        for each in waiting:
            if not each.done():
                each.set_result(None)

    async def _write_oldest(self) -> None:
        batch, size = self._closed[0]
        await self._lane.call(partial(self._commit, batch))
        self._closed.popleft()
        self._unwritten_bytes -= size
        self._written()
