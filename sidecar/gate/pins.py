"""Notices when a tool's definition is not the one that was pinned."""

import asyncio
from collections import deque

from sidecar.core.step import Step
from sidecar.store.definitions import Sighting, count_definitions, read_definitions
from sidecar.store.logbook import Logbook
from sidecar.store.outage import Outage

POLL_SECONDS = 1.0
MAX_DEFINITIONS = 50_000


class Pins:
    def __init__(self, scope: str, logbook: Logbook) -> None:
        self._scope = scope
        self._logbook = logbook
        self._trusted: dict[tuple[str, str], set[str]] = {}
        self._seen: set[tuple[str, str, str]] = set()
        self._unsaved: deque[Sighting] = deque()  # intake threads add to it too
        self._changes_seen = 0
        self._outage = Outage("following tool definitions")

    def has_changed(self, step: Step, digest: str) -> bool:
        tool = (step.server, step.tool)
        if (*tool, digest) not in self._seen and len(self._seen) < MAX_DEFINITIONS:
            self._seen.add((*tool, digest))
            self._trusted.setdefault(tool, {digest})
            self._unsaved.append(Sighting(self._scope, *tool, digest, step.at, step.id))
        return digest not in self._trusted.get(tool, ())

    def save(self) -> None:
        while self._unsaved:
            self._logbook.writer.batch.sightings.append(self._unsaved.popleft())

    async def refresh(self) -> None:
        with self._outage:
            changes = await self._logbook.queries.run(count_definitions, self._scope)
            if changes != self._changes_seen:
                trusted: dict[tuple[str, str], set[str]] = {}
                for each in await self._logbook.queries.run(read_definitions, self._scope):
                    if each.trusted:
                        seen = each.sighting
                        trusted.setdefault((seen.server, seen.tool), set()).add(seen.digest)
                self._trusted |= trusted
                self._changes_seen = changes

    async def run(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            await self.refresh()
