"""The audit trail: what happened to a policy, when, by whom and why."""

from msgspec import Struct, structs
from sqlalchemy import Connection

from sidecar.store.database import insert_into
from sidecar.store.tables import audit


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
