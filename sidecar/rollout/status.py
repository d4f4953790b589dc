"""Reading where every policy stands."""

import functools
import glob
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from msgspec import structs
from sqlalchemy import Connection

from sidecar.core.modes import Order, applies
from sidecar.rollout.appraisal import Dossier, Status, appraise, shares_of
from sidecar.store import audit
from sidecar.store.case_runs import read_runs
from sidecar.store.comparisons import Comparison, compare
from sidecar.store.counts import DAY
from sidecar.store.definitions import read_definitions
from sidecar.store.deployments import Deployment, read_deployments, read_versions
from sidecar.store.orders import read_orders
from sidecar.store.records import Record, read_records
from sidecar.store.unseen import count_unseen

IDLE_SECONDS = 7 * DAY


def read_status(connection: Connection, now: float, scope: str | None = None) -> list[Status]:
    """The newest version of each policy in each scope, or in one. It only reads."""
    dossiers = read_dossiers(connection, now, scope)
    statuses = [appraise(each, now) for each in dossiers]
    compared = functools.cache(functools.partial(compare, connection))
    policies = (version.policy for each in dossiers[:1] for version in each.versions.values())
    guards = {each.name for each in policies if "unseen" in each.kinds}
    unseen, idle = count_unseen(connection, now - DAY, guards), idle_scopes(dossiers)
    definitions = read_definitions(connection, scope)
    changed = Counter(each.sighting.scope for each in definitions if not each.trusted)

    def comparison(status: Status) -> Comparison | None:
        if not status.earlier:
            return None
        old = status.earlier[0].version
        return compared(status.name, old, status.version).get(status.scope, Comparison(old))

    return [
        structs.replace(
            each,
            comparison=comparison(each),
            idle=each.scope in idle,
            unseen=unseen[each.scope],
            changed_tools=changed[each.scope],
        )
        for each in statuses
    ]


def read_dossiers(connection: Connection, now: float, scope: str | None = None) -> list[Dossier]:
    orders_of = _index(read_orders(connection, scope))
    policies = [(each, orders_of(each)) for each in read_deployments(connection, scope)]
    running = [{each.version, *shares_of(each, orders)} for each, orders in policies]
    ids = set[str]().union(*running)
    versions, runs = read_versions(connection, ids), read_runs(connection)
    records = read_records(connection, ids, now, scope)
    keys = [turn_key("announced", each, orders) for each, orders in policies]
    keys += [_inherited_key(each, id) for each, orders in policies for id in _older(each, orders)]
    happened = audit.times_of(connection, keys)

    dossiers = []
    for (each, orders), own in zip(policies, running, strict=True):
        if each.version not in versions:
            continue  # its stored text was tampered with, so nothing can be said of it
        mine = {id: records[each.scope, id] for id in own}
        gone = (
            id
            for id in _older(each, orders)
            if (id in own and id not in versions)
            or _still_gone(
                happened.get(_inherited_key(each, id)), records[each.scope, id], mine[each.version]
            )
        )
        dossiers.append(
            Dossier(
                deployment=each,
                orders=orders,
                versions=versions,
                records=mine,
                run=runs.get((each.version, each.rollout.cases or "")),
                announced_at=happened.get(turn_key("announced", each, orders)),
                model_gone=frozenset(gone),
            )
        )
    return dossiers


def idle_scopes(dossiers: Sequence[Dossier]) -> set[str]:
    """Those that loaded and judged nothing in the last week of the log's activity."""
    active: dict[str, float] = defaultdict(float)
    for each in dossiers:
        scope, loaded_at = each.deployment.scope, each.deployment.loaded_at
        active[scope] = max(active[scope], loaded_at, *map(_last_verdict_at, each.records.values()))
    latest = max(active.values(), default=0.0)
    return {scope for scope, at in active.items() if at < latest - IDLE_SECONDS}


def turn_key(what: str, deployment: Deployment, orders: Sequence[Order]) -> str:
    """The same in every process until the next order, so that a thing is done once in each turn."""
    return f"{what} {deployment.scope} {deployment.version} {orders[-1].id if orders else 0}"


def _older(deployment: Deployment, orders: Sequence[Order]) -> set[str]:
    return {each.version for each in orders if each.version} - {deployment.version}


def _inherited_key(successor: Deployment, gone: str) -> str:
    return f"inherited {successor.scope} {gone} {successor.version}"


def _still_gone(inherited_at: float | None, old: Record, successor: Record) -> bool:
    """A model that has come back shows in new verdicts."""
    if inherited_at is None:
        return False
    return _last_verdict_at(old) < max(inherited_at, _last_verdict_at(successor))


def _last_verdict_at(record: Record) -> float:
    return max((each.last_at for each in record.totals.values()), default=0.0)


def _index(orders: list[Order]) -> Callable[[Deployment], list[Order]]:
    """A fleet has many orders, but nearly all of them name one scope."""
    named, wide = defaultdict(list), []
    for order in orders:
        if glob.escape(order.scope) == order.scope:
            named[order.scope].append(order)
        else:
            wide.append(order)

    def orders_of(deployment: Deployment) -> list[Order]:
        policy, scope = deployment.policy, deployment.scope
        here = (each for each in wide + named[scope] if applies(each, policy, scope))
        return sorted(here, key=lambda each: each.id)

    return orders_of
