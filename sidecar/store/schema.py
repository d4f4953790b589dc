"""Bringing a database up to this release's schema."""

import time
from importlib.resources import files

from sqlalchemy import Connection, Engine, inspect
from sqlalchemy.exc import OperationalError

from sidecar.core.errors import Refusal

_MIGRATIONS = files("sidecar.migrations")
_UPGRADE_LOCK = 0x67726179
_SWITCH_SECONDS = 10


def newest_revision() -> str:
    """Read from the file names, because importing Alembic costs more than most commands do."""
    names = (each.name for each in (_MIGRATIONS / "versions").iterdir())
    return max(name.partition("_")[0] for name in names if name[0].isdigit())


def revision_of(connection: Connection) -> str:
    if not inspect(connection).has_table("alembic_version"):
        return ""
    return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar() or ""


def is_current(engine: Engine) -> bool:
    """A later schema counts, so that proxies keep running while a fleet is upgraded."""
    with engine.connect() as connection:
        return revision_of(connection) >= newest_revision()


def require_current(engine: Engine) -> None:
    if not is_current(engine):
        raise Refusal("the log's tables are missing or out of date; run `graygate db upgrade`")


def upgrade(engine: Engine) -> None:
    """Migrate in one transaction. Processes that start together take turns."""
    if is_current(engine):
        return
    from alembic import command
    from alembic.config import Config

    with engine.connect() as connection:
        if connection.dialect.name == "sqlite":
            use_write_ahead_log(connection)
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        else:
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_UPGRADE_LOCK})")
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
        command.upgrade(config, "head")
        connection.commit()


def use_write_ahead_log(connection: Connection) -> None:
    """So that readers never stall the writer. SQLite remembers both settings in the file."""
    deadline = time.monotonic() + _SWITCH_SECONDS
    while True:
        try:
            connection.exec_driver_sql("PRAGMA auto_vacuum = INCREMENTAL")
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")
            return
        except OperationalError as error:
            # When two processes switch at once, SQLite fails one without waiting for the lock.
            if "locked" not in str(error.orig) or time.monotonic() > deadline:
                raise
            time.sleep(0.05)
