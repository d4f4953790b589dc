"""Which version of a policy enforces, for whom: a fold over the orders given so far."""

import hashlib
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Literal

from msgspec import Struct

from sidecar.core.policy import Mode

# The first four are an operator's. `promote` and `roll_back` are the rollout controller's.
OrderKind = Literal["off", "shadow", "enforce", "auto", "promote", "roll_back"]

EVERY = "*"


class Order(Struct, frozen=True, kw_only=True, omit_defaults=True):
    kind: OrderKind
    policy: str  # a name, or EVERY
    scope: str = EVERY  # a glob
    version: str | None = None
    percent: int = 100
    who: str
    why: str = ""
    at: float  # Unix time
    id: int = 0  # its place in the log, once stored


class Standing(Struct, frozen=True):
    """Where a policy stands in one scope."""

    hold: Literal["off", "shadow"] | None = None  # an operator's, until `auto` or `enforce`
    enforcing: tuple[Order, ...] = ()  # the order behind each enforced version, widest first


def follow(standing: Standing, order: Order) -> Standing:
    """The transition table."""
    others = tuple(each for each in standing.enforcing if each.version != order.version)
    match order.kind:
        case "off":
            return Standing("off")
        case "shadow":
            # The kill switch must not wake a policy that was turned off.
            return standing if order.policy == EVERY and standing.hold else Standing("shadow")
        case "auto":
            return Standing(None, standing.enforcing)
        case "promote" if standing.hold:
            return standing
        case "enforce" | "promote":
            wider = (each for each in others if each.percent > order.percent)
            return Standing(None, (*wider, order))
        case "roll_back":
            return Standing(standing.hold, others)


def applies(order: Order, policy: str, scope: str) -> bool:
    return order.policy in (policy, EVERY) and fnmatchcase(scope, order.scope)


def standing_of(policy: str, scope: str, orders: Iterable[Order]) -> Standing:
    standing = Standing()
    for order in orders:
        if applies(order, policy, scope):
            standing = follow(standing, order)
    return standing


def shares(standing: Standing, newest: str, pinned: Mode | None) -> dict[str, int]:
    """The versions that run, each with the percentage of sessions in which it enforces.

    It is empty for a policy that is off, and 0 means shadow.
    """
    if "off" in (standing.hold, pinned):
        return {}
    if standing.hold or pinned == "shadow":
        return {newest: 0}
    if pinned == "enforce":
        return {newest: 100}
    enforced = {order.version: order.percent for order in standing.enforcing if order.version}
    return {newest: 0} | enforced


def enforcing_version(shares: dict[str, int], bucket: int) -> str | None:
    """The one version that enforces in a session: the narrowest that covers it."""
    covering = (version for version, percent in shares.items() if bucket < percent)
    return min(covering, key=shares.__getitem__, default=None)


def bucket_of(key: bytes, policy: str, session: str) -> int:
    """0 to 99. A session keeps its bucket, so raising a percentage only adds sessions."""
    digest = hashlib.blake2b(f"{policy}\0{session}".encode(), key=key, digest_size=8).digest()
    return int.from_bytes(digest) % 100
