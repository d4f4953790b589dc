"""The log as a running proxy holds it: never on the traffic's path, and never fatal."""

import asyncio
import contextlib
import hashlib
from collections.abc import AsyncIterator
from pathlib import Path

import structlog
from sqlalchemy import Engine
from sqlalchemy.exc import OperationalError, SQLAlchemyError

from sidecar.core.errors import Refusal
from sidecar.store import schema
from sidecar.store.batch import write_batch
from sidecar.store.database import cause_of, connect, create_file
from sidecar.store.lane import Lane
from sidecar.store.outage import Outage
from sidecar.store.spool import open_spool, ship, spool_batch
from sidecar.store.tasks import in_background
from sidecar.store.writer import RETRY_SECONDS, Writer

FLUSH_ON_EXIT_SECONDS = 5.0

log = structlog.get_logger()


class Logbook:
    """`writer` takes rows. `bulk` runs what may have to wait for the large tables, and `queries`
    the rest, so that a mode change or a held call never queues behind that."""

    def __init__(self, database: Engine, spool: Engine | None, migrate: bool = True) -> None:
        self.queries = Lane(database)
        self._spool = spool
        self._prepared = not migrate
        self._writing = Lane(spool or database)
        self.bulk = Lane(database)
        self._spooled = asyncio.Event()
        self._listeners: list[asyncio.Event] = []
        if spool:
            self.writer = Writer(self._writing, spool_batch, self._spooled.set)
        else:
            self.writer = Writer(self._writing, write_batch, self._tell_listeners)

    def listen(self) -> asyncio.Event:
        """An event that is set whenever this proxy's rows reach the database."""
        self._listeners.append(asyncio.Event())
        return self._listeners[-1]

    def _tell_listeners(self) -> None:
        for listener in self._listeners:
            listener.set()

    async def prepare(self) -> None:
        if not self._prepared:
            await self.queries.call(lambda: schema.upgrade(self.queries.engine))
        self._prepared = True

    async def keep_shipping(self) -> None:
        outage = Outage("shipping")
        while self._spool:
            self._spooled.clear()
            with outage:
                await self.prepare()
                await self._ship_all()
            await (asyncio.sleep(RETRY_SECONDS) if outage.ongoing else self._spooled.wait())

    async def _ship_all(self) -> None:
        if spool := self._spool:
            while await self.bulk.call(lambda: ship(spool, self.bulk.engine)):
                self._tell_listeners()

    async def flush(self) -> None:
        if not await self.writer.commit(FLUSH_ON_EXIT_SECONDS):
            log.error("rows were lost: the log could not be written before exit")
        try:
            await asyncio.wait_for(self._ship_all(), FLUSH_ON_EXIT_SECONDS)
        except (TimeoutError, SQLAlchemyError):
            log.warning("rows stay in the spool until the next start")

    def close(self) -> None:
        for lane in (self.queries, self._writing, self.bulk):
            lane.close()
            lane.engine.dispose()


def state_file(state: Path, url: str, scope: str, suffix: str) -> Path:
    """A file of one scope and database. A changed password still names the same file."""
    address = connect(url).url.render_as_string(hide_password=True)
    return state / (hashlib.sha256(f"{address} {scope}".encode()).hexdigest()[:16] + suffix)


@contextlib.asynccontextmanager
async def open_logbook(
    url: str, state: Path, scope: str, *, migrate: bool = True
) -> AsyncIterator[Logbook]:
    database = connect(url)
    local = database.dialect.name == "sqlite"
    spool = None if local else open_spool(state_file(state, url, scope, ".db"))
    logbook = Logbook(database, spool, migrate)
    with contextlib.closing(logbook):
        create_file(database)
        try:
            await logbook.prepare()
        except SQLAlchemyError as error:
            if local or not isinstance(error, OperationalError):
                raise Refusal(f"cannot open the log: {cause_of(error)}") from error
            log.warning("starting without the database", cause=cause_of(error))
        async with in_background(logbook.writer.run, logbook.keep_shipping):
            try:
                yield logbook
            finally:
                await logbook.flush()
