"""Running a user's SQL without letting it change anything."""

import contextlib
import sqlite3
from collections.abc import Iterator, Mapping
from typing import Any

from sqlalchemy import CursorResult, Engine, text

_READS = {
    sqlite3.SQLITE_SELECT,
    sqlite3.SQLITE_READ,
    sqlite3.SQLITE_FUNCTION,
    sqlite3.SQLITE_RECURSIVE,
}
_DESCRIBING_PRAGMAS = {"table_info", "table_list", "table_xinfo", "index_list"}


@contextlib.contextmanager
def read_only(
    engine: Engine, sql: str, parameters: Mapping[str, str] | None = None
) -> Iterator[CursorResult[Any]]:
    """The rows of one statement, streamed. Without `parameters`, its text goes as it is."""
    with engine.connect() as connection:
        connection.detach()  # it is never handed out again with these restrictions on it
        if connection.dialect.name == "sqlite":
            driver: Any = connection.connection.dbapi_connection
            driver.execute("PRAGMA query_only = ON")
            driver.set_authorizer(_authorize)
            driver.set_progress_handler(lambda: 0, 1_000_000)  # so that Ctrl-C is noticed
        else:
            connection.exec_driver_sql("SET TRANSACTION READ ONLY")
            connection.exec_driver_sql("SET LOCAL TIME ZONE 'UTC'")
            # A cursor takes a single query, so nothing can end the transaction and then write.
            connection.execution_options(stream_results=True)
        if parameters is None:
            yield connection.exec_driver_sql(sql, execution_options={"no_parameters": True})
        else:
            yield connection.execute(text(sql), parameters)


def _authorize(action: int, name: str | None, *_: str | None) -> int:
    describes = action == sqlite3.SQLITE_PRAGMA and name in _DESCRIBING_PRAGMAS
    # Table-valued functions such as `json_each` ask to update the schema table, but do not.
    declares = action == sqlite3.SQLITE_UPDATE and name == "sqlite_master"
    return sqlite3.SQLITE_OK if action in _READS or describes or declares else sqlite3.SQLITE_DENY
