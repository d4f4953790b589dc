"""The last known policies and modes, for a sidecar that starts while the database is down."""

import base64
import binascii
import zlib
from collections import defaultdict
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Self, TypeVar

import msgspec
from msgspec import Struct, structs
from sqlalchemy import Connection

from sidecar.core.errors import Refusal
from sidecar.core.modes import Order, standing_of
from sidecar.core.policy import Policy
from sidecar.core.version import Version
from sidecar.gate.known import Known
from sidecar.store.catalogue import read_digests, read_sets
from sidecar.store.deployments import read_versions
from sidecar.store.orders import count_orders, read_orders

Shape = TypeVar("Shape")


class Stamp(Struct, frozen=True):
    policies: list[Policy] = []
    known: Known = Known()


def pack(value: object) -> str:
    return base64.b64encode(zlib.compress(msgspec.json.encode(value))).decode()


def unpack(text: str, shape: type[Shape]) -> Shape:
    try:
        return msgspec.json.decode(zlib.decompress(base64.b64decode(text)), type=shape)
    except (binascii.Error, zlib.error, ValueError) as error:
        raise Refusal(f"the stamp of policies and modes cannot be read: {error}") from error


class Snapshot(Struct, frozen=True, dict=True):
    """A whole fleet's policies and modes, from which each Pod's stamp is cut."""

    digests: dict[str, str] = {}
    sets: dict[str, list[Policy]] = {}
    orders: list[Order] = []
    versions: dict[str, Version] = {}

    def refreshed(self, connection: Connection) -> Self:
        """This very object, if nothing has changed."""
        digests = read_digests(connection)
        if digests == self.digests and count_orders(connection) == len(self.orders):
            return self
        # Who gave an order, and why, is not for everyone who can read a Pod.
        orders = [structs.replace(each, who="", why="") for each in read_orders(connection)]
        versions = read_versions(connection, {each.version for each in orders if each.version})
        return type(self)(digests, read_sets(connection, digests), orders, versions)

    def stamp(self, policy_set: str, scope: str) -> str:
        """Packed. Scopes under the same orders share the work."""
        globbed = (each for glob, each in self._by_glob.items() if fnmatchcase(scope, glob))
        orders = _merged([self._by_scope.get(scope, []), *globbed])
        key = (policy_set, tuple(each.id for each in orders))
        if key not in self._stamps:
            self._stamps[key] = pack(self._cut(self.sets[policy_set], orders, scope))
        return self._stamps[key]

    def _cut(self, policies: list[Policy], orders: list[Order], scope: str) -> Stamp:
        standings = (standing_of(each.name, scope, orders) for each in policies)
        enforced = {order.version for each in standings for order in each.enforcing}
        versions = [version for id, version in self.versions.items() if id in enforced]
        return Stamp(policies, Known(orders, versions))

    @cached_property
    def _stamps(self) -> dict[tuple[str, tuple[int, ...]], str]:
        return {}

    @cached_property
    def _by_scope(self) -> dict[str, list[Order]]:
        by_scope = defaultdict(list)
        for order in self.orders:
            by_scope[order.scope].append(order)
        return by_scope

    @cached_property
    def _by_glob(self) -> dict[str, list[Order]]:
        return {scope: each for scope, each in self._by_scope.items() if set(scope) & set("*?[")}


def _merged(groups: Iterable[list[Order]]) -> list[Order]:
    return sorted((order for group in groups for order in group), key=lambda each: each.id)
