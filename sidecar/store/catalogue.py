"""The sets of policies that a fleet's sidecars run. Only the database's owner can write them."""

import hashlib
from collections.abc import Collection, Sequence

import msgspec
from sqlalchemy import Connection, select

from sidecar.core.errors import Refusal
from sidecar.core.policy import Policy
from sidecar.core.version import deciding_part
from sidecar.store import audit
from sidecar.store.database import insert_into
from sidecar.store.rows import to_json
from sidecar.store.tables import policy_sets, published_policies


def digest_of(document: str) -> str:
    return hashlib.sha256(document.encode()).hexdigest()[:32]


def publish(
    connection: Connection, name: str, policies: Sequence[Policy], who: str, now: float
) -> bool:
    """Whether the set was new or has changed."""
    document = to_json(policies)
    if read_digests(connection).get(name) == digest_of(document):
        return False
    for policy in policies:
        _vouch_for(connection, policy)
    state = {"digest": digest_of(document), "published_at": now, "document": document}
    statement = insert_into(connection, policy_sets).values(name=name, **state)
    connection.execute(statement.on_conflict_do_update(index_elements=["name"], set_=state))
    why = f"policy set {name}: {', '.join(each.name for each in policies) or 'empty'}"
    audit.record(
        connection, audit.Event(created_at=now, event="published", scope="*", who=who, why=why)
    )
    return True


def _vouch_for(connection: Connection, policy: Policy) -> None:
    """Sidecars may announce only policies that were published at some time; see `fence`."""
    whole = to_json(policy)
    statement = insert_into(connection, published_policies).values(
        digest=digest_of(whole),
        policy=policy.name,
        pinned=policy.mode,
        rollout=to_json(policy.rollout),
        whole=whole,
        deciding=to_json(deciding_part(policy)),
    )
    connection.execute(statement.on_conflict_do_nothing())


def read_digests(connection: Connection) -> dict[str, str]:
    return dict(connection.execute(select(policy_sets.c.name, policy_sets.c.digest)).all())


def read_sets(connection: Connection, names: Collection[str]) -> dict[str, list[Policy]]:
    sets = {}
    for row in connection.execute(select(policy_sets).where(policy_sets.c.name.in_(names))):
        try:
            sets[row.name] = msgspec.json.decode(row.document, type=list[Policy])
        except msgspec.DecodeError as error:
            raise Refusal(f"policy set {row.name} needs a later release: {error}") from error
    return sets
