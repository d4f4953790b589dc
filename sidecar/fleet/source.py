"""A sidecar's policies, from the database."""

import math
import time
from pathlib import Path

import msgspec
import structlog
from sqlalchemy import Connection

from sidecar.core.errors import Refusal
from sidecar.core.policy import Policy
from sidecar.gate.known import remember
from sidecar.store.catalogue import read_digests, read_sets
from sidecar.store.logbook import Logbook
from sidecar.store.outage import Outage

POLL_SECONDS = 1.5

log = structlog.get_logger()


class PublishedSet:
    """Without the database it starts from its last run's copy, and failing that from the stamp."""

    def __init__(self, name: str, copy: Path, stamped: list[Policy], logbook: Logbook) -> None:
        self._name = name
        self._copy = copy
        self._stamped = stamped
        self._logbook = logbook
        self._digest: str | None = None
        self._polled = -math.inf
        self._outage = Outage("following policies")

    async def load(self) -> list[Policy]:
        if (policies := await self.changes()) is not None:
            return policies
        try:
            policies = msgspec.json.decode(self._copy.read_bytes(), type=list[Policy])
        except (OSError, msgspec.DecodeError):
            policies = self._stamped
        if not policies:
            log.warning("traffic passes unjudged until this set is published", set=self._name)
        return policies

    async def changes(self) -> list[Policy] | None:
        if time.monotonic() - self._polled >= POLL_SECONDS:
            self._polled = time.monotonic()
            with self._outage:
                return await self._logbook.queries.run(self._read)
        return None

    def _read(self, connection: Connection) -> list[Policy] | None:
        digest = read_digests(connection).get(self._name)
        if digest in (None, self._digest):
            return None
        try:
            policies = read_sets(connection, [self._name])[self._name]
        except Refusal:
            self._digest = digest  # a bad set is reported once
            raise
        self._digest = digest
        remember(self._copy, policies)
        return policies
