"""Policy versions, and which of them each scope's proxies have loaded."""

from collections.abc import Collection
from typing import Any

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, func, select, update

from sidecar.core.policy import Mode, Rollout
from sidecar.core.version import Version
from sidecar.store import audit
from sidecar.store.database import insert_into
from sidecar.store.rows import to_json
from sidecar.store.tables import deployments, versions


class Announcement(Struct, frozen=True):
    """All the policies that a proxy has from this moment on."""

    scope: str
    instance: str
    at: float
    versions: list[Version]


class Deployment(Struct, frozen=True):
    scope: str
    policy: str
    version: str
    first_loaded_at: float
    loaded_at: float
    retired_at: float | None  # when it was edited or its file deleted
    pinned: Mode | None
    rollout: Rollout


def read_deployments(
    connection: Connection, scope: str | None = None, *, retired: bool = False
) -> list[Deployment]:
    """The newest version of each policy in each scope, and with `retired` the earlier ones too."""
    table = deployments.c
    query = select(deployments).order_by(table.policy, table.scope, table.loaded_at)
    if scope is not None:
        query = query.where(table.scope == scope)
    if not retired:
        query = query.where(table.retired_at.is_(None))
    found = []
    for row in connection.execute(query).all():
        fields: dict[str, Any] = row._asdict()
        try:
            fields["rollout"] = msgspec.json.decode(row.rollout, type=Rollout)
        except msgspec.DecodeError:
            continue  # a fleet's sidecar can write anything into a row that it retires
        found.append(Deployment(**fields))
    return found


def read_versions(connection: Connection, ids: Collection[str]) -> dict[str, Version]:
    """Stored versions by id, less any that was tampered with and so has another hash."""
    found = {}
    for row in connection.execute(select(versions).where(versions.c.id.in_(ids))):
        try:
            version = msgspec.json.decode(row.document, type=Version)
        except msgspec.DecodeError:
            continue
        if version.id == row.id:
            found[row.id] = version
    return found


def store_version(connection: Connection, version: Version, at: float) -> None:
    values = {"id": version.id, "policy": version.policy.name, "document": to_json(version)}
    statement = insert_into(connection, versions).values(created_at=at, **values)
    connection.execute(statement.on_conflict_do_nothing())


def announce(connection: Connection, news: Announcement) -> None:
    for version in sorted(news.versions, key=lambda each: each.id):
        store_version(connection, version, news.at)
    in_scope = deployments.c.scope == news.scope
    if connection.dialect.name == "postgresql":
        # Replicas that start together would each retire what they could not see the others load.
        connection.execute(select(func.pg_advisory_xact_lock(func.hashtext(news.scope))))
    before = {each.policy: each for each in read_deployments(connection, news.scope)}
    if any(each.loaded_at > news.at for each in before.values()):
        return  # a spool delivered this late, and there is newer news

    retire = update(deployments).where(in_scope, deployments.c.retired_at.is_(None))
    connection.execute(retire.values(retired_at=news.at))
    for version in news.versions:
        _load(connection, news, version)
        policy, earlier = version.policy, before.pop(version.policy.name, None)
        if not earlier or (earlier.version, earlier.pinned) != (version.id, policy.mode):
            change = "edited" if earlier else "added"
            pin = f", pinned to {policy.mode}" if policy.mode else ""
            _audit(connection, news, "loaded", policy.name, version.id, change + pin)
    for gone in before.values():
        _audit(connection, news, "removed", gone.policy, gone.version, "its file is gone")


def _load(connection: Connection, news: Announcement, version: Version) -> None:
    policy = version.policy
    key = {"scope": news.scope, "version": version.id}
    state = {
        "loaded_at": news.at,
        "retired_at": None,
        "pinned": policy.mode,
        "rollout": to_json(policy.rollout),
    }
    statement = insert_into(connection, deployments).values(
        policy=policy.name, first_loaded_at=news.at, **key, **state
    )
    connection.execute(statement.on_conflict_do_update(index_elements=list(key), set_=state))


def _audit(
    connection: Connection, news: Announcement, event: str, policy: str, version: str, why: str
) -> None:
    audit.record(
        connection,
        audit.Event(
            created_at=news.at,
            event=event,
            scope=news.scope,
            policy=policy,
            policy_version=version,
            who=news.instance,
            why=why,
        ),
    )
