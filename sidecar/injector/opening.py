"""Starting the webhook with all that runs behind it."""

import contextlib
import os
import re
from collections.abc import AsyncIterator
from pathlib import Path

import certifi
from sqlalchemy import Engine

from sidecar.core.errors import Refusal
from sidecar.injector import webhook
from sidecar.injector.cluster import open_cluster
from sidecar.injector.controller import Controller
from sidecar.injector.memory import Memory
from sidecar.injector.provisions import Provider
from sidecar.injector.settings import Settings
from sidecar.store.database import connect
from sidecar.store.lane import Lane
from sidecar.store.tasks import in_background

_JUDGE_KEY = re.compile(r"TYPESAFE_API_KEY|GRAYGATE_(JUDGE|CHAT)_KEY(_\w+)?")
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")
_SHORTEST_KEY = 32


def _provider(database: Engine, sidecar_db: str | None, settings: Settings) -> Provider:
    key = os.environ.get("GRAYGATE_FLEET_KEY", "").strip()
    if len(key) < _SHORTEST_KEY:
        raise Refusal(f"set GRAYGATE_FLEET_KEY to {_SHORTEST_KEY} or more random characters")
    if database.dialect.name != "postgresql" or not database.url.database:
        raise Refusal("a fleet needs --db postgresql://USER@HOST/DATABASE")
    url = (connect(sidecar_db) if sidecar_db else database).url.set(drivername="postgresql")
    owners = [name for name in url.query if name.endswith(("user", "password", "passfile"))]
    roots = _CERTIFICATE.findall(settings.extra_roots + certifi.contents())
    return Provider(
        key,
        database.url.database,
        url.difference_update_query(owners),
        "".join(f"{each}\n" for each in roots),
        {name: value for name, value in os.environ.items() if _JUDGE_KEY.fullmatch(name)},
    )


@contextlib.asynccontextmanager
async def open_injector(
    settings: Settings, listen: tuple[str, int], tls: Path, db: str, sidecar_db: str | None
) -> AsyncIterator[None]:
    database = connect(db)
    provider = _provider(database, sidecar_db, settings)
    async with open_cluster() as cluster:
        memory = Memory(cluster, settings.own_namespace, Lane(database))
        controller = Controller(cluster, Lane(database), provider)
        await memory.start()
        async with (
            in_background(memory.follow, memory.keep_copy),
            in_background(controller.run, controller.watch_namespaces, controller.watch_pods),
            webhook.serving(webhook.application(settings, lambda: memory.known), *listen, tls),
        ):
            yield
