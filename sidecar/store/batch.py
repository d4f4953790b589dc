"""What a proxy writes. Writing a batch twice leaves the log as writing it once does."""

import functools
import itertools
from collections.abc import Sequence

from msgspec import Struct, structs
from sqlalchemy import Connection, Table

from sidecar.store import audit, definitions, deployments, tallies
from sidecar.store.rows import StepRow, VerdictRow
from sidecar.store.tables import step_log, verdict_log

# Few statements mean few hand-overs of the GIL, and a fixed size keeps them in the driver's cache.
_ROWS_PER_STATEMENT = (256, 16, 1)
_OUTCOME = VerdictRow.__struct_fields__[VerdictRow.__struct_fields__.index("verdict") :]
_SETTLE = (
    f"DO UPDATE SET {', '.join(f'{name} = excluded.{name}' for name in _OUTCOME)} "
    "WHERE verdict_log.verdict = 'pending'"
)


class Batch(Struct, omit_defaults=True):
    announcements: list[deployments.Announcement] = []
    steps: list[StepRow] = []
    verdicts: list[VerdictRow] = []
    settled: list[VerdictRow] = []  # outcomes of verdicts that were logged as pending
    sightings: list[definitions.Sighting] = []
    events: list[audit.Event] = []

    def __bool__(self) -> bool:
        return any(structs.astuple(self))

    def extend(self, later: "Batch") -> None:
        for own, more in zip(structs.astuple(self), structs.astuple(later), strict=True):
            own.extend(more)


def write_batch(connection: Connection, batch: Batch) -> None:
    for announcement in batch.announcements:
        deployments.announce(connection, announcement)
    _insert(connection, step_log, batch.steps, "DO NOTHING")
    tallies.note_late(connection, batch.verdicts)
    _insert(connection, verdict_log, batch.verdicts, "DO NOTHING")
    # A verdict whose claim ran out may be judged twice, and a statement may touch a row only once.
    settled = {row.id: row for row in reversed(batch.settled)}
    _insert(connection, verdict_log, [settled[id] for id in sorted(settled)], _SETTLE)
    definitions.record_sightings(connection, batch.sightings)
    for event in batch.events:
        audit.record(connection, event)


def _insert(connection: Connection, table: Table, rows: Sequence[Struct], conflict: str) -> None:
    """Straight to the driver: SQLAlchemy's work for each parameter would cost more than the SQL."""
    start = 0
    for count in _ROWS_PER_STATEMENT:
        while len(rows) - start >= count:
            values = itertools.chain.from_iterable(
                map(structs.astuple, rows[start : start + count])
            )
            statement = _statement(connection.dialect.name, table, count, conflict)
            connection.exec_driver_sql(statement, tuple(values))
            start += count


@functools.cache
def _statement(dialect: str, table: Table, count: int, conflict: str) -> str:
    row = f"({', '.join(['?' if dialect == 'sqlite' else '%s'] * len(table.columns))})"
    return (
        f"INSERT INTO {table.name} ({', '.join(table.columns.keys())}) "
        f"VALUES {', '.join([row] * count)} ON CONFLICT (id) {conflict}"
    )
