"""Gives each namespace that has sidecars its Secrets, its trust bundle and its database role."""

import asyncio
import time
from collections.abc import Callable

import structlog
from prometheus_client import Gauge
from sqlalchemy import Connection

from sidecar.injector import names
from sidecar.injector.cluster import Cluster, ClusterFault
from sidecar.injector.names import Json
from sidecar.injector.pods import section
from sidecar.injector.provisions import Provider
from sidecar.store import tenants
from sidecar.store.lane import Lane
from sidecar.store.outage import Outage
from sidecar.store.tasks import pause

_OPTED_IN = f"{names.INJECT}=enabled"
_RETRY_SECONDS = 2.0
_CHECK_SECONDS = 30.0
_REPAIR_SECONDS = 300.0  # between rewrites of objects that someone may have deleted

UNPROVIDED = Gauge("graygate_unprovided_namespaces", "Namespaces whose Secrets cannot be written.")

log = structlog.get_logger()


class Controller:
    """A namespace keeps them until it is deleted, since its Pods outlive a removed label."""

    def __init__(self, cluster: Cluster, database: Lane, provider: Provider) -> None:
        self._cluster = cluster
        self._database = database
        self._provider = provider
        self._wanted: set[str] = set()
        self._written: dict[str, tuple[str, str]] = {}  # each namespace's uid and password
        self._news = asyncio.Event()
        self._outage = Outage("keeping roles")

    async def watch_namespaces(self) -> None:
        await self._watch("namespaces", "", lambda _: self._news.set())

    async def watch_pods(self) -> None:
        def want(pod: Json) -> None:
            if pod["namespace"] not in self._wanted:
                self._wanted.add(pod["namespace"])
                self._news.set()

        await self._watch("pods", _OPTED_IN, want)

    async def _watch(self, resource: str, selector: str, notice: Callable[[Json], None]) -> None:
        while True:
            try:
                async for metadata in self._cluster.watch(resource, selector):
                    notice(metadata)
            except ClusterFault as fault:
                log.warning("cannot watch the cluster", cause=str(fault))
            await asyncio.sleep(_RETRY_SECONDS)

    async def run(self) -> None:
        repaired = time.monotonic()
        while True:
            self._news.clear()
            if time.monotonic() - repaired > _REPAIR_SECONDS:
                repaired, self._written = time.monotonic(), {}
            try:
                done = await self._reconcile()
            except ClusterFault as fault:
                log.warning("cannot list namespaces", cause=str(fault))
                done = False
            await pause(self._news, _CHECK_SECONDS if done else _RETRY_SECONDS)

    async def _reconcile(self) -> bool:
        # Both are read before the list, so that a name missing from the list is really gone.
        earlier, roles = set(self._wanted), dict[str, str]()
        with self._outage:
            roles = await self._database.run(_fenced_tenants)
        namespaces = {each["name"]: each for each in await self._cluster.list("namespaces")}
        self._wanted -= earlier - namespaces.keys()
        self._wanted |= {
            name
            for name, each in namespaces.items()
            if name in roles or section(each, "labels").get(names.INJECT) == "enabled"
        }
        living = [
            each
            for name, each in namespaces.items()
            if name in self._wanted and not each.get("deletionTimestamp")
        ]
        # The role comes first where it can, but Pods must start while the database is down.
        if not self._outage.ongoing:
            with self._outage:
                await self._keep_roles(living, roles, roles.keys() - namespaces.keys())
        failures = [await self._write(each) for each in living].count(False)
        UNPROVIDED.set(failures)
        return not (failures or self._outage.ongoing)

    async def _keep_roles(self, living: list[Json], roles: dict[str, str], gone: set[str]) -> None:
        for namespace in living:
            name, password = namespace["name"], self._provider.password(namespace)
            if roles.get(name) != tenants.fingerprint_of(password):
                await self._database.run(tenants.admit, name, password)
                log.info("role ready", namespace=name)
        for name in gone:
            await self._database.run(tenants.dismiss, name)
            log.info("role dropped", namespace=name)

    async def _write(self, namespace: Json) -> bool:
        name, state = namespace["name"], (namespace["uid"], self._provider.password(namespace))
        if self._written.get(name) != state:
            try:
                for each in self._provider.objects(namespace):
                    await self._cluster.apply(name, each)
            except ClusterFault as fault:
                log.error("cannot write a namespace's Secrets", namespace=name, cause=str(fault))
                return False
            self._written[name] = state
        return True


def _fenced_tenants(connection: Connection) -> dict[str, str]:
    tenants.raise_fence(connection)
    return tenants.read_tenants(connection)
