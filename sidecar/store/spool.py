"""A bounded queue of batches on local disk, so that rows outlast an outage of PostgreSQL."""

from pathlib import Path

import msgspec
import structlog
from sqlalchemy import Column, Connection, Engine, Integer, LargeBinary, MetaData, Table, select
from sqlalchemy.exc import DataError, IntegrityError
from sqlalchemy.schema import CreateTable

from sidecar.store.batch import Batch, write_batch
from sidecar.store.database import cause_of, connect, create_file
from sidecar.store.schema import use_write_ahead_log
from sidecar.store.writer import LOST_STEPS

MAX_SPOOL_BYTES = 512 * 2**20
_PAGE_BYTES = 4096
_SHIPMENT_BYTES = 2**20

log = structlog.get_logger()

_batches = Table(
    "batches",
    MetaData(),
    Column("id", Integer, primary_key=True),
    Column("batch", LargeBinary, nullable=False),
    sqlite_autoincrement=True,
)


def open_spool(path: Path) -> Engine:
    spool = connect(f"sqlite:///{path}")
    create_file(spool)
    with spool.begin() as connection:
        use_write_ahead_log(connection)
        connection.execute(CreateTable(_batches, if_not_exists=True))
    return spool


def spool_batch(connection: Connection, batch: Batch) -> None:
    """A full spool fails like a full disk, and the writer keeps the batch for later."""
    connection.exec_driver_sql(f"PRAGMA max_page_count = {MAX_SPOOL_BYTES // _PAGE_BYTES}")
    connection.execute(_batches.insert().values(batch=msgspec.msgpack.encode(batch)))


def ship(spool: Engine, database: Engine) -> bool:
    """Move the oldest batches to the database. Gives whether there were any."""
    shipment, size = {}, 0
    with spool.connect() as connection:
        for id, packed in connection.execute(select(_batches).order_by(_batches.c.id)):
            shipment[id] = msgspec.msgpack.decode(packed, type=Batch)
            size += len(packed)
            if size > _SHIPMENT_BYTES:
                break
    if not shipment:
        return False
    _deliver(database, list(shipment.values()))
    with spool.begin() as connection:
        connection.execute(_batches.delete().where(_batches.c.id <= max(shipment)))
    return True


def _deliver(database: Engine, batches: list[Batch]) -> None:
    together = Batch()
    for batch in batches:
        together.extend(batch)
    try:
        with database.begin() as connection:
            write_batch(connection, together)
    except (DataError, IntegrityError) as error:
        # A fault in the rows themselves would block the spool for ever.
        if len(batches) == 1:
            LOST_STEPS.inc(len(together.steps))
            log.error("the database refused a batch", cause=cause_of(error))
            return
        for batch in batches:
            _deliver(database, [batch])
