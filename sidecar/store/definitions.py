"""Tool definitions. The first one seen is trusted, and a later one once an operator accepts it."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from msgspec import Struct, structs
from sqlalchemy import Connection, func, select, update

from sidecar.store import audit
from sidecar.store.database import insert_into
from sidecar.store.tables import definitions


class Sighting(Struct, frozen=True):
    scope: str
    server: str
    tool: str
    digest: str
    created_at: float
    step_id: str


class Definition(Struct, frozen=True):
    sighting: Sighting
    trusted: bool


def record_sightings(connection: Connection, sightings: Sequence[Sighting]) -> None:
    if sightings:
        statement = insert_into(connection, definitions).on_conflict_do_nothing()
        connection.execute(statement, [structs.asdict(each) for each in sightings])


def read_definitions(connection: Connection, scope: str | None = None) -> list[Definition]:
    query = select(definitions).order_by(definitions.c.created_at, definitions.c.digest)
    if scope is not None:
        query = query.where(definitions.c.scope == scope)
    found, tools = [], set()
    for row in connection.execute(query):
        tool = (row.scope, row.server, row.tool)
        sighting = Sighting(*tool, row.digest, row.created_at, row.step_id)
        found.append(Definition(sighting, tool not in tools or row.accepted_at is not None))
        tools.add(tool)
    return found


def count_definitions(connection: Connection, scope: str) -> int:
    """Changes whenever a definition is seen or accepted."""
    changes = func.count() + func.count(definitions.c.accepted_at)
    return connection.execute(select(changes).where(definitions.c.scope == scope)).scalar_one()


def accept(connection: Connection, tool: str, scope: str, who: str, now: float) -> list[Sighting]:
    """Trust the changed definitions of a tool, in the scopes that a glob matches."""
    changed = [
        each.sighting
        for each in read_definitions(connection)
        if not each.trusted and each.sighting.tool == tool
        if fnmatchcase(each.sighting.scope, scope)
    ]
    for each in changed:
        key = (column == getattr(each, column.name) for column in definitions.primary_key)
        connection.execute(update(definitions).where(*key).values(accepted_at=now, accepted_by=who))
        why = f"{each.tool} on {each.server}, as listed in step {each.step_id}"
        event = audit.Event(created_at=now, event="accepted", scope=each.scope, who=who, why=why)
        audit.record(connection, event)
    return changed
