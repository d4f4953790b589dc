"""Committing a batch so that a row which the database will never take costs no other."""

from collections import defaultdict
from collections.abc import Callable, Iterable

import structlog
from prometheus_client import Counter
from sqlalchemy import Connection, Engine
from sqlalchemy.exc import DataError, IntegrityError, SQLAlchemyError

from sidecar.store.batch import Batch
from sidecar.store.database import cause_of
from sidecar.store.rows import StepRow, VerdictRow

Write = Callable[[Connection, Batch], None]

LOST_STEPS = Counter("graygate_lost_steps", "Steps dropped because they could not be stored.")
_OVER_A_LIMIT = "54"  # PostgreSQL's class of errors such as a key too long for its index

log = structlog.get_logger()


def commit_batch(engine: Engine, write: Write, batch: Batch) -> None:
    """Raises only for a fault of the database, after which the whole batch may be tried again."""
    if not _refusal(engine, write, batch):
        return
    for piece in _pieces(batch):
        if cause := _refusal(engine, write, piece):
            LOST_STEPS.inc(len(piece.steps))
            log.error("the database refused a row", cause=cause)


def _refusal(engine: Engine, write: Write, batch: Batch) -> str | None:
    try:
        with engine.begin() as connection:
            write(connection, batch)
    except SQLAlchemyError as error:
        code = getattr(getattr(error, "orig", None), "sqlstate", None) or ""
        if not (isinstance(error, DataError | IntegrityError) or code.startswith(_OVER_A_LIMIT)):
            raise
        return cause_of(error)
    except Exception as error:  # such as a value that the driver cannot encode
        return type(error).__name__
    return None


def _pieces(batch: Batch) -> Iterable[Batch]:
    """Each step with its verdicts, and every other row alone."""
    pieces: dict[object, Batch] = defaultdict(Batch)
    for name in Batch.__struct_fields__:
        for row in getattr(batch, name):
            getattr(pieces[_step_of(row) or id(row)], name).append(row)
    return pieces.values()


def _step_of(row: object) -> str | None:
    if isinstance(row, VerdictRow):
        return row.step_id
    return row.id if isinstance(row, StepRow) else None
