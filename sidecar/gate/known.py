"""What a proxy last knew of the modes, kept on disk for a start while the database is down."""

import os
from pathlib import Path

import msgspec
import structlog
from msgspec import Struct

from sidecar.core.modes import Order
from sidecar.core.policy import Policy
from sidecar.core.version import Version

log = structlog.get_logger()


class Known(Struct, frozen=True):
    orders: list[Order] = []
    versions: list[Version] = []  # those that the orders name
    local_orders: list[Order] = []  # given through this proxy's admin port

    @property
    def all_orders(self) -> list[Order]:
        """Each local order in its place by time, so that a later one in the log overrules it."""
        merged = list(self.orders)
        for local in self.local_orders:
            later = (place for place, order in enumerate(merged) if order.at > local.at)
            merged.insert(next(later, len(merged)), local)
        return merged


def recall(path: Path) -> Known | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Known)
    except (OSError, msgspec.DecodeError):
        return None


def remember(path: Path, known: Known | list[Policy]) -> None:
    draft = path.with_suffix(f".{os.getpid()}.draft")  # proxies may share a state folder
    try:
        draft.write_bytes(msgspec.json.encode(known))
        draft.replace(path)
    except OSError as error:
        log.warning("cannot keep policies and modes on disk", cause=error.strerror)
