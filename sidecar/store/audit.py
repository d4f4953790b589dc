"""The audit trail: what happened to a policy, when, by whom and why."""

from collections.abc import Sequence

from msgspec import Struct, structs
from sqlalchemy import Connection, select

from sidecar.store.database import insert_into
from sidecar.store.tables import audit

_KEYS_PER_QUERY = 1000


class Event(Struct, frozen=True, kw_only=True, omit_defaults=True):
    created_at: float
    event: str
    scope: str
    policy: str | None = None
    policy_version: str | None = None
    who: str
    why: str
    once: str | None = None  # of the events that share this, only the first is kept


def record(connection: Connection, event: Event) -> bool:
    """Whether the event was new."""
    statement = insert_into(connection, audit).values(structs.asdict(event))
    once = statement.inline().on_conflict_do_nothing().execution_options(preserve_rowcount=True)
    return connection.execute(once).rowcount == 1


def times_of(connection: Connection, keys: Sequence[str]) -> dict[str, float]:
    """When the events with these `once` keys happened, if they did."""
    query = select(audit.c.once, audit.c.created_at)
    times: dict[str, float] = {}
    for start in range(0, len(keys), _KEYS_PER_QUERY):
        some = audit.c.once.in_(keys[start : start + _KEYS_PER_QUERY])
        times |= {row.once: row.created_at for row in connection.execute(query.where(some))}
    return times
