"""Carrying on while the database cannot be used."""

from types import TracebackType

import structlog
from prometheus_client import Counter
from sqlalchemy.exc import SQLAlchemyError

from sidecar.store.database import cause_of

log = structlog.get_logger()
FAULTS = Counter("graygate_database_faults", "Database operations that failed.", ["task"])


class Outage:
    """Swallows a task's database faults, and reports when they begin and when they end."""

    def __init__(self, task: str) -> None:
        self._task = task
        self.ongoing = False

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> bool:
        if isinstance(error, SQLAlchemyError):
            FAULTS.labels(self._task).inc()
            if not self.ongoing:
                log.warning("database unavailable", task=self._task, cause=cause_of(error))
            self.ongoing = True
            return True
        if error is None and self.ongoing:
            log.info("database available again", task=self._task)
            self.ongoing = False
        return False
