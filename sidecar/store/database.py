"""Opening the log, on SQLite or PostgreSQL."""

import contextlib
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sqlalchemy import URL, Connection, Engine, Table, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError, SQLAlchemyError

from sidecar.core.errors import Refusal
from sidecar.store import schema

if TYPE_CHECKING:
    from sqlalchemy.dialects import postgresql, sqlite

_POSTGRESQL_ARGUMENTS = {
    "connect_timeout": 3,
    "tcp_user_timeout": 10_000,
    "keepalives_idle": 10,
    "application_name": "graygate",
}


def connect(url: str, *, connections: int = 2) -> Engine:
    """An engine that has not yet touched the database."""
    address = _parse(url)
    # Statements' parameters are traffic, so they stay out of error messages.
    if address.get_backend_name() == "sqlite":
        file = os.path.expanduser(address.database or "")  # noqa: PTH111 - no shell has done it
        address = address.set(drivername="sqlite", database=file)
        engine = create_engine(address, hide_parameters=True, connect_args={"timeout": 5})
        event.listen(engine, "connect", _tune_sqlite)
        return engine
    defaults = {k: v for k, v in _POSTGRESQL_ARGUMENTS.items() if k not in address.query}
    return create_engine(
        address.set(drivername="postgresql+psycopg"),
        hide_parameters=True,
        pool_size=connections,
        max_overflow=0,
        pool_timeout=10,
        pool_pre_ping=True,
        connect_args=defaults | {"prepare_threshold": None},  # PgBouncer shares connections
    )


def _parse(url: str) -> URL:
    remedy = "--db takes sqlite:///FILE or postgresql://USER@HOST/DATABASE"
    try:
        address = make_url(url.strip())  # a Secret made from a file ends in a newline
    except (ArgumentError, ValueError) as error:
        raise Refusal(remedy) from error
    on_disk = address.database not in (None, "", ":memory:")
    backend = address.get_backend_name()
    if backend not in ("postgresql", "postgres") and not (backend == "sqlite" and on_disk):
        raise Refusal(remedy)
    return address


def _tune_sqlite(connection: sqlite3.Connection, _: Any) -> None:
    # With a write-ahead log, a commit survives `kill -9` without waiting for the disk.
    connection.execute("PRAGMA synchronous = NORMAL")


def create_file(engine: Engine) -> None:
    """Make a SQLite file that only its owner can read, if there is none."""
    if engine.dialect.name == "sqlite" and not _file_of(engine).exists():
        try:
            _file_of(engine).parent.mkdir(parents=True, exist_ok=True)
            os.close(os.open(_file_of(engine), os.O_CREAT, 0o600))
        except OSError as error:
            raise Refusal(f"cannot create {_file_of(engine)}: {error.strerror}") from error


def _file_of(engine: Engine) -> Path:
    return Path(engine.url.database or "")


@contextlib.contextmanager
def open_log(url: str, *, create: bool = False, connections: int = 2) -> Iterator[Engine]:
    """The log for the length of a command. A fault of the database becomes a refusal."""
    engine = connect(url, connections=connections)
    try:
        if create:
            create_file(engine)
            schema.upgrade(engine)
        elif engine.dialect.name == "sqlite" and not _file_of(engine).exists():
            raise Refusal(f"there is no log at {_file_of(engine)}; name one with --db")
        else:
            schema.require_current(engine)
        yield engine
    except SQLAlchemyError as error:
        raise Refusal(f"{engine.url.set(query={})}: {cause_of(error)}") from error
    finally:
        engine.dispose()


def cause_of(error: BaseException) -> str:
    """The driver's own first line, without the statement."""
    cause = error.orig if isinstance(error, DBAPIError) else error
    return str(cause).partition("\n")[0] or type(cause).__name__


def insert_into(connection: Connection, table: Table) -> "sqlite.Insert | postgresql.Insert":
    """An insert that offers `on_conflict_do_nothing` and `on_conflict_do_update`."""
    if connection.dialect.name == "sqlite":
        from sqlalchemy.dialects import sqlite

        return sqlite.insert(table)
    from sqlalchemy.dialects import postgresql

    return postgresql.insert(table)
