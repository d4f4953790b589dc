"""Parks a step until an operator decides on it. Anything but an approval keeps it from going on."""

import asyncio
import contextlib
import time
from typing import Literal

from sqlalchemy.exc import SQLAlchemyError

from sidecar.core.limits import MAX_HOLDS
from sidecar.gate import metrics
from sidecar.store import holds
from sidecar.store.audit import Event
from sidecar.store.holds import Decision, Hold, HoldOutcome
from sidecar.store.logbook import Logbook
from sidecar.store.outage import Outage
from sidecar.store.rows import VerdictRow

POLL_SECONDS = 0.2
_DATABASE_SECONDS = 5.0

# `lapsed` is `expired` for a step that a late approval would be no use to.
Ending = Literal["approved", "denied", "expired", "lapsed", "unavailable"]


class Holds:
    def __init__(self, logbook: Logbook) -> None:
        self._logbook = logbook
        self._waiting: dict[str, asyncio.Future[Decision]] = {}
        self._abandoned: list[str] = []
        self._outage = Outage("following holds")

    async def wait(self, row: VerdictRow, fingerprint: str | None, seconds: float) -> Ending:
        """Without a fingerprint, no other step counts as a retry of this one."""
        if len(self._waiting) >= MAX_HOLDS:
            return "unavailable"
        now = time.time()
        hold = Hold(
            verdict_id=row.id,
            scope=row.scope,
            fingerprint=fingerprint or row.id,
            created_at=now,
            expires_at=now + seconds,
        )
        self._waiting[row.id] = asyncio.get_running_loop().create_future()
        try:
            with metrics.HELD.track_inprogress():
                ending = await self._park(hold, row)
            return "lapsed" if ending == "expired" and not fingerprint else ending
        except (SQLAlchemyError, TimeoutError):
            return "unavailable"
        except asyncio.CancelledError:
            self._abandoned.append(row.id)
            raise
        finally:
            del self._waiting[row.id]

    async def _park(self, hold: Hold, row: VerdictRow) -> Ending:
        async with asyncio.timeout(_DATABASE_SECONDS):
            if earlier := await self._logbook.queries.run(holds.spend_late_approval, hold):
                self._audit("admitted", row, f"{row.id} repeats {earlier}, which was approved")
                return "approved"
            await self._logbook.queries.run(holds.open_hold, hold)
        self._audit("held", row, f"{row.id} waits for review")
        decided = self._waiting[row.id]
        await asyncio.wait([decided], timeout=hold.expires_at - time.time())
        if not decided.done():
            await self._close(row.id, "expired")
            return "expired"
        if decided.result() == "approved" and await self._close(row.id, "forwarded"):
            return "approved"
        await self._close(row.id, "denied")
        return "denied"

    async def _close(self, verdict_id: str, outcome: HoldOutcome) -> bool:
        async with asyncio.timeout(_DATABASE_SECONDS):
            return await self._logbook.queries.run(holds.close_hold, verdict_id, outcome)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            if self._waiting or self._abandoned:
                with self._outage, contextlib.suppress(TimeoutError):
                    await self._follow()

    async def _follow(self) -> None:
        while self._abandoned:
            await self._close(self._abandoned.pop(), "abandoned")
        decisions = await self._logbook.queries.run(holds.read_decisions, list(self._waiting))
        for id, decision in decisions.items():
            if (waiting := self._waiting.get(id)) and not waiting.done():
                waiting.set_result(decision)

    def _audit(self, event: str, row: VerdictRow, why: str) -> None:
        self._logbook.writer.batch.events.append(
            Event(
                created_at=time.time(),
                event=event,
                scope=row.scope,
                policy=row.policy,
                policy_version=row.policy_version,
                who="graygate",
                why=why,
                once=f"{event} {row.id}",
            )
        )
