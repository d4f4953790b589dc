"""A bounded queue of batches on local disk, so that rows outlast an outage of PostgreSQL."""

from pathlib import Path

import msgspec
import structlog
from sqlalchemy import Column, Connection, Engine, Integer, LargeBinary, MetaData, Table, select
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.schema import CreateTable

from sidecar.core.errors import Refusal
from sidecar.store.batch import Batch, write_batch
from sidecar.store.database import cause_of, connect, create_file
from sidecar.store.salvage import commit_batch
from sidecar.store.schema import use_write_ahead_log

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
    try:
        with spool.begin() as connection:
            use_write_ahead_log(connection)
            connection.execute(CreateTable(_batches, if_not_exists=True))
    except SQLAlchemyError as error:
        problem = f"cannot open the spool {path}: {cause_of(error)}"
        raise Refusal(f"{problem}; move it away, or name another --state") from error
    return spool


def spool_batch(connection: Connection, batch: Batch) -> None:
    """A full spool fails like a full disk, and the writer keeps the batch for later."""
    connection.exec_driver_sql(f"PRAGMA max_page_count = {MAX_SPOOL_BYTES // _PAGE_BYTES}")
    connection.execute(_batches.insert().values(batch=msgspec.msgpack.encode(batch)))


def ship(spool: Engine, database: Engine) -> bool:
    """Move the oldest batches to the database. Gives whether there were any."""
    shipment, size, last = Batch(), 0, None
    with spool.connect() as connection:
        for last, packed in connection.execute(select(_batches).order_by(_batches.c.id)):
            try:
                shipment.extend(msgspec.msgpack.decode(packed, type=Batch))
            except msgspec.DecodeError:
                log.error("dropping a damaged batch from the spool", batch=last)
            size += len(packed)
            if size > _SHIPMENT_BYTES:
                break
    if last is None:
        return False
    commit_batch(database, write_batch, shipment)
    with spool.begin() as connection:
        connection.execute(_batches.delete().where(_batches.c.id <= last))
    return True
