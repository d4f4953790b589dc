"""An operator's changes of mode, checked and turned into orders."""

import glob
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Literal

from msgspec import Struct, structs
from sqlalchemy import Connection

from sidecar.core.errors import Refusal
from sidecar.core.modes import EVERY, Order
from sidecar.rollout.appraisal import Dossier, appraise
from sidecar.rollout.status import idle_scopes, read_dossiers
from sidecar.rollout.words import listed
from sidecar.store.deployments import Deployment, read_deployments
from sidecar.store.orders import give, read_orders

_LISTED = 10


class Unproven(Refusal):
    """The change would be made if it were forced."""


class Toggle(Struct, frozen=True, kw_only=True):
    policy: str  # a name, or EVERY
    mode: Literal["off", "shadow", "enforce", "auto"]
    percent: int = 100
    scope: str = EVERY  # a glob
    force: bool = False
    who: str
    why: str = ""


def toggle(connection: Connection, wish: Toggle, now: float) -> list[Deployment]:
    """Change a mode in all the matching scopes or in none, and give what it applied to.

    Only an idle scope without the evidence is left as it is, since that may never come.
    """
    if not 1 <= wish.percent <= 100:
        raise Refusal("the percentage must be from 1 to 100; `shadow` enforces in no session")
    if wish.percent != 100 and wish.mode != "enforce":
        raise Refusal(f"a percentage goes with `enforce`, not with `{wish.mode}`")
    order = Order(
        kind=wish.mode,
        policy=wish.policy,
        scope=wish.scope,
        percent=wish.percent,
        who=wish.who,
        why=wish.why,
        at=now,
    )
    matched = matching(read_deployments(connection), wish.policy, wish.scope)
    if wish.mode != "enforce":
        give(connection, order)  # going back reads no evidence, so nothing can slow it down
        return matched

    _refuse_pinned(matched, "enforce" if wish.percent == 100 else None)
    if not wish.force:
        matched = _proven(read_dossiers(connection, now), matched, wish.percent, now)
    why = ": ".join(filter(None, ("forced" if wish.force else "", wish.why)))
    for policy in dict.fromkeys(each.policy for each in matched):
        own = [each for each in matched if each.policy == policy]
        # Evidence is of one scope, but a forced order also covers the scopes that appear later.
        as_one = wish.force and len({each.version for each in own}) == 1
        for each in own[:1] if as_one else own:
            scope = wish.scope if as_one else glob.escape(each.scope)
            fields = {"policy": policy, "scope": scope, "version": each.version, "why": why}
            give(connection, structs.replace(order, **fields))
    return matched


def history_of(connection: Connection, policy: str, scope: str, version: str) -> list[Deployment]:
    """Where a policy's versions were loaded: all of them, or the one whose id starts as given."""
    history = matching(read_deployments(connection, retired=True), policy, scope)
    chosen = [each for each in history if each.version.startswith(version)]
    if version and len({each.version for each in chosen}) != 1:
        known = _some(history, "version")
        raise Refusal(f"{version!r} does not name one version of {policy}; it has {known}")
    return chosen


def restore(connection: Connection, wish: Toggle, version: str, now: float) -> list[Deployment]:
    """Enforce an earlier version, in the matching scopes that once had it."""
    if not version or wish.policy == EVERY:
        raise Refusal("name one policy and one of its versions")
    chosen = history_of(connection, wish.policy, wish.scope, version)
    newest = {e.scope: e for e in read_deployments(connection) if e.policy == wish.policy}
    chosen = [each for each in chosen if each.scope in newest]
    if not chosen:
        raise Refusal(f"the file of {wish.policy} is gone; put it back first")
    _refuse_pinned([newest[each.scope] for each in chosen], None)

    id, orders = chosen[0].version, read_orders(connection)
    enforced = [each for each in orders if each.version == id and each.percent >= wish.percent]
    for each in chosen:
        past = [order for order in enforced if fnmatchcase(each.scope, order.scope)]
        if not wish.force and (not past or past[-1].kind == "roll_back"):
            fate = "was rolled back" if past else "has never enforced so widely"
            raise Unproven(f"version {id} {fate} in {each.scope}; add --force to enforce it anyway")
    why = ": ".join(filter(None, ("restored", wish.why)))
    order = Order(kind="enforce", policy=wish.policy, version=id, who=wish.who, why=why, at=now)
    for each in chosen:
        scope = glob.escape(each.scope)
        give(connection, structs.replace(order, scope=scope, percent=wish.percent))
    return chosen


def matching(known: Sequence[Deployment], policy: str, scope: str) -> list[Deployment]:
    named = [each for each in known if policy in (each.policy, EVERY)]
    if not known and policy != EVERY:
        raise Refusal("no proxy has loaded a policy into this log yet; start `graygate run` first")
    if known and not named:
        raise Refusal(f"no policy is named {policy!r}; the log knows {_some(known, 'policy')}")
    matched = [each for each in named if fnmatchcase(each.scope, scope)]
    if named and not matched:
        raise Refusal(f"no scope matches {scope!r}; the log knows {_some(named, 'scope')}")
    return matched


def _some(deployments: Sequence[Deployment], field: str) -> str:
    names = sorted({getattr(each, field) for each in deployments})
    more = f" and {len(names) - 5 * _LISTED} more" if len(names) > 5 * _LISTED else ""
    return ", ".join(names[: 5 * _LISTED]) + more


def _refuse_pinned(deployments: Sequence[Deployment], harmless: str | None) -> None:
    for each in deployments:
        if each.pinned not in (None, harmless):
            raise Refusal(
                f"the file of {each.policy} pins it to {each.pinned} in {each.scope}; "
                "take `mode:` out of the file, or change it there"
            )


def _proven(
    dossiers: Sequence[Dossier], matched: list[Deployment], percent: int, now: float
) -> list[Deployment]:
    wanted = {(each.policy, each.scope) for each in matched}
    mine = (d for d in dossiers if (d.deployment.policy, d.deployment.scope) in wanted)
    statuses = (appraise(each, now) for each in mine)
    unproven = [s for s in statuses if s.percent < percent and not s.pinned and s.unmet]
    idle = idle_scopes(dossiers)
    if all(each.scope in idle for each in matched):
        idle = set()
    lacking = [
        f"{each.name} in {each.scope} still waits for {listed(each.unmet)}"
        for each in unproven
        if each.scope not in idle
    ]
    if len(lacking) > _LISTED:
        lacking[_LISTED:] = [f"and so do {len(lacking) - _LISTED} more"]
    if lacking:
        raise Unproven("\n".join([*lacking, "Add --force to enforce without that evidence."]))
    left = {(each.name, each.scope) for each in unproven}
    return [each for each in matched if (each.policy, each.scope) not in left]
