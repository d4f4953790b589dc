"""The fleet's last known policies and modes.

A copy lives in a Secret, for an injector that itself starts while the database is down.
"""

import asyncio
import base64

import structlog

from sidecar.core.errors import Refusal
from sidecar.fleet.stamp import Snapshot, pack, unpack
from sidecar.injector.cluster import Cluster, ClusterFault
from sidecar.injector.provisions import secret
from sidecar.store.lane import Lane
from sidecar.store.outage import Outage

_COPY = "graygate-last-known"
_POLL_SECONDS = 0.5

log = structlog.get_logger()


class Memory:
    def __init__(self, cluster: Cluster, namespace: str, database: Lane) -> None:
        self._cluster = cluster
        self._namespace = namespace
        self._database = database
        self._outage = Outage("following policies and modes")
        self.known = self._saved = Snapshot()

    async def start(self) -> None:
        await self._refresh()
        if self._outage.ongoing:
            try:
                copy = await self._cluster.get(self._namespace, "secrets", _COPY)
            except ClusterFault as fault:
                raise Refusal(f"neither the database nor the cluster answers: {fault}") from fault
            if copy:
                packed = base64.b64decode(copy["data"]["snapshot"]).decode()
                self.known = self._saved = unpack(packed, Snapshot)

    async def follow(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            await self._refresh()

    async def keep_copy(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            if (known := self.known) is not self._saved:
                packed = await asyncio.to_thread(pack, known)
                try:
                    await self._cluster.apply(self._namespace, secret(_COPY, {"snapshot": packed}))
                    self._saved = known
                except ClusterFault as fault:
                    log.warning("cannot save the last known modes", cause=str(fault))
                    await asyncio.sleep(10 * _POLL_SECONDS)

    async def _refresh(self) -> None:
        with self._outage:
            self.known = await self._database.run(self.known.refreshed)
