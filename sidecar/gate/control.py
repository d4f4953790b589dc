"""Keeps a proxy's lineup in step with its policy files and with the orders in the log."""

import asyncio
import glob
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import structlog
from msgspec import structs
from sqlalchemy import Connection

from sidecar.core.errors import Refusal
from sidecar.core.modes import Order
from sidecar.core.screening import Screener
from sidecar.core.version import Version
from sidecar.gate import metrics
from sidecar.gate.folder import PolicySource
from sidecar.gate.judges import Judges
from sidecar.gate.known import Known, remember
from sidecar.gate.lineup import Lineup, Seat
from sidecar.store.audit import Event
from sidecar.store.deployments import Announcement, read_versions
from sidecar.store.logbook import Logbook
from sidecar.store.orders import audit_event, count_orders, read_orders
from sidecar.store.outage import Outage

POLL_SECONDS = 0.4

log = structlog.get_logger()


class Place(NamedTuple):
    """Where a proxy runs."""

    scope: str
    instance: str


class Control:
    def __init__(
        self,
        place: Place,
        source: PolicySource,
        judges: Judges,
        logbook: Logbook,
        redact: Callable[[str], str],
        known: Known,
        known_file: Path | None = None,
    ) -> None:
        self._place = place
        self._source = source
        self._judges = judges
        self._logbook = logbook
        self._redact = redact
        self._known = known
        self._known_file = known_file
        self._newest: list[Version] = []
        self._orders_seen = -1
        self._arranging = asyncio.Lock()
        self.outage = Outage("following modes")
        self.lineup = Lineup()

    async def start(self) -> None:
        self._adopt(await self._judges.ready(await self._source.load()))
        if not await self._follow_orders():
            await self._arrange()

    async def order_locally(self, order: Order) -> None:
        """Change a mode in this proxy alone, which works while the database is down."""
        await self._learn(local_orders=[*self._known.local_orders, order])
        event = audit_event(order)
        why = f"on {self._place.instance} only: {event.why}"
        self._record(structs.replace(event, why=why, once=f"{self._place.instance} {order.at}"))

    async def watch_policies(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            try:
                if (policies := await self._source.changes()) is None:
                    continue
                versions = await self._judges.ready(policies)
            except Refusal as refusal:
                log.error("keeping the last good policies", problem=str(refusal))
                metrics.POLICIES_VALID.set(0)
                continue
            metrics.POLICIES_VALID.set(1)
            if versions != self._newest:
                self._adopt(versions)
                await self._arrange()

    async def watch_orders(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            await self._follow_orders()

    def _adopt(self, versions: list[Version]) -> None:
        self._newest = versions
        news = Announcement(*self._place, time.time(), versions)
        self._logbook.writer.batch.announcements.append(news)

    async def _follow_orders(self) -> bool:
        """Whether there was news."""
        with self.outage:
            if news := await self._logbook.queries.run(self._read_news):
                self._orders_seen, orders, versions = news
                await self._learn(orders=orders, versions=versions)
                return True
        return False

    def _read_news(self, connection: Connection) -> tuple[int, list[Order], list[Version]] | None:
        count = count_orders(connection)
        if count == self._orders_seen:
            return None
        orders = read_orders(connection, self._place.scope)
        if self._orders_seen >= 0 and orders == self._known.orders:
            self._orders_seen = count  # they were for other scopes
            return None
        named = {order.version for order in orders if order.version}
        return count, orders, list(read_versions(connection, named).values())

    async def _learn(self, **news: object) -> None:
        self._known = structs.replace(self._known, **news)
        await self._arrange()
        if self._known_file:
            remember(self._known_file, self._known)

    async def _arrange(self) -> None:
        async with self._arranging:
            seats = [seat for each in self._newest for seat in await self._seats_of(each)]
            self.lineup = Lineup(seats)
        metrics.show_lineup(self.lineup)
        modes = {
            f"{seat.version.policy.name}@{seat.version.id[:8]}": _mode(seat.percent)
            for seat in self.lineup.seats
        }
        log.info("policies in force", modes=modes)

    async def _seats_of(self, newest: Version) -> list[Seat]:
        """The newest version, and the older ones that still enforce."""
        running: dict[str, Version] = {}
        percents: dict[str, int] = {}
        for id, percent in self._known.shares_of(newest, self._place.scope).items():
            version = newest if id == newest.id else await self._earlier_or_heir(id, newest)
            running[version.id] = version
            percents[version.id] = max(percent, percents.get(version.id, 0))
        return [Seat(one, Screener(one.policy, self._redact), percents) for one in running.values()]

    async def _earlier_or_heir(self, id: str, newest: Version) -> Version:
        earlier = next((each for each in self._known.versions if each.id == id), None)
        if earlier and not self._is_foreign(earlier) and await self._judges.can_serve(earlier):
            return earlier
        self._alert_inheritance(id, newest)
        return newest

    def _is_foreign(self, version: Version) -> bool:
        """In a fleet, a wide order may name a version whose judge another Pod chose."""
        here = (version.id, glob.escape(self._place.scope))
        ordered_here = any((each.version, each.scope) == here for each in self._known.orders)
        if ordered_here or "/" not in self._place.scope:
            return False
        allowed = {"starter", *self._judges.named_for(version.policy)}
        return any(ref.name not in allowed for ref in version.judges)

    def _alert_inheritance(self, gone: str, successor: Version) -> None:
        why = f"the model of version {gone} is gone, so this version enforces in its place"
        log.warning(why, policy=successor.policy.name, version=successor.id)
        self._record(
            Event(
                created_at=time.time(),
                event="inherited",
                scope=self._place.scope,
                policy=successor.policy.name,
                policy_version=successor.id,
                who=self._place.instance,
                why=why,
                once=f"inherited {self._place.scope} {gone} {successor.id}",
            )
        )

    def _record(self, event: Event) -> None:
        self._logbook.writer.batch.events.append(event)


def _mode(percent: int) -> str:
    return {0: "shadow", 100: "enforce"}.get(percent, f"enforce {percent}%")
