"""What a proxy last knew of the modes, kept on disk for a start while the database is down."""

import os
from pathlib import Path

import msgspec
import structlog
from msgspec import Struct

from sidecar.core.modes import EVERY, Order, applies, shares, standing_of
from sidecar.core.policy import Policy
from sidecar.core.version import Version

log = structlog.get_logger()


class Known(Struct, frozen=True):
    orders: list[Order] = []
    versions: list[Version] = []  # those that the orders name
    local_orders: list[Order] = []  # given through this proxy's admin port

    def shares_of(self, newest: Version, scope: str) -> dict[str, int]:
        """A local order holds until an operator gives a later one on that policy in the log."""
        name = newest.policy.name
        logged = [each for each in self.orders if applies(each, name, scope)]
        overruled_at = max((each.at for each in logged if _overrules(each)), default=0.0)
        local = [each for each in self.local_orders if each.at > overruled_at]
        return shares(standing_of(name, scope, logged + local), newest.id, newest.policy.mode)


def _overrules(order: Order) -> bool:
    kill_switch = order.kind == "shadow" and order.policy == EVERY
    return order.kind not in ("promote", "roll_back") and not kill_switch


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
