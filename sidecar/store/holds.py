"""Calls parked for an operator. The proxy writes how each ended, and the operator the decision."""

from collections.abc import Collection
from typing import Literal

from msgspec import Struct, structs
from sqlalchemy import ColumnElement, Connection, and_, case, func, or_, select, update

from sidecar.core.errors import Refusal
from sidecar.store import audit
from sidecar.store.labels import Label, record_labels
from sidecar.store.tables import holds

Decision = Literal["approved", "denied"]
HoldOutcome = Literal["forwarded", "denied", "expired", "abandoned"]

RETRY_SECONDS = 10 * 60  # how long a late approval admits one identical retry
_LISTED_SECONDS = 3600  # how long an undecided hold stays listed after it has ended

_hold = holds.c


class Hold(Struct, frozen=True, kw_only=True):
    verdict_id: str
    scope: str
    fingerprint: str  # a keyed hash of the exact call
    created_at: float
    expires_at: float


class HeldCall(Struct, frozen=True):
    """An undecided hold. `scenes.read_scenes` gives its step."""

    verdict_id: str
    scope: str
    created_at: float
    expires_at: float
    outcome: HoldOutcome | None
    waiting: bool


def open_hold(connection: Connection, hold: Hold) -> None:
    connection.execute(holds.insert().values(structs.asdict(hold)))


def read_decisions(connection: Connection, ids: Collection[str]) -> dict[str, Decision]:
    query = select(_hold.verdict_id, _hold.decision).where(_hold.verdict_id.in_(ids))
    return {id: decision for id, decision in connection.execute(query) if decision}


def close_hold(connection: Connection, verdict_id: str, outcome: HoldOutcome) -> bool:
    """False if its approval was already spent, so that one approval forwards one call."""
    unspent = or_(_hold.outcome.is_(None), _hold.outcome != "forwarded")
    statement = update(holds).where(_hold.verdict_id == verdict_id, unspent)
    return connection.execute(statement.values(outcome=outcome)).rowcount == 1


def spend_late_approval(connection: Connection, retry: Hold) -> str | None:
    """The id of an earlier hold on the same call whose approval came too late, now spent."""
    approved = select(_hold.verdict_id).where(
        _hold.scope == retry.scope,
        _hold.fingerprint == retry.fingerprint,
        _hold.decision == "approved",
        _hold.decided_at > retry.created_at - RETRY_SECONDS,
        or_(_hold.outcome.is_not(None), _hold.expires_at < retry.created_at),
    )
    ids: list[str] = list(connection.scalars(approved))
    return next((id for id in ids if close_hold(connection, id, "forwarded")), None)


def undecided(
    connection: Connection, now: float, scope: str | None = None, most: int | None = None
) -> list[HeldCall]:
    """Holds that wait, oldest first, then those that ended lately, newest first."""
    waiting = _waiting(now)
    query = select(*_hold[HeldCall.__struct_fields__[:-1]], waiting.label("waiting"))
    query = query.where(_hold.decision.is_(None), _hold.expires_at > now - _LISTED_SECONDS)
    if scope is not None:
        query = query.where(_hold.scope == scope)
    order = (waiting.desc(), case((waiting, _hold.created_at)), _hold.created_at.desc())
    rows = connection.execute(query.order_by(*order).limit(most))
    return [HeldCall(**row._asdict()) for row in rows]


def count_waiting(connection: Connection, now: float) -> int:
    query = select(func.count()).where(_hold.decision.is_(None), _waiting(now))
    return connection.execute(query).scalar_one()


def _waiting(now: float) -> ColumnElement[bool]:
    return and_(_hold.outcome.is_(None), _hold.expires_at > now)


def decide_hold(
    connection: Connection, verdict_id: str, decision: Decision, who: str, now: float
) -> bool:
    """Record an operator's decision, as a label too. Gives whether the call is still waiting."""
    statement = update(holds).where(_hold.verdict_id == verdict_id, _hold.decision.is_(None))
    statement = statement.values(decision=decision, decided_at=now, decided_by=who)
    hold = connection.execute(statement.returning(holds)).first()
    if hold is None:
        raise Refusal(f"no call is held as {verdict_id}, or it has been decided already")
    label: Literal["allow", "block"] = "allow" if decision == "approved" else "block"
    record_labels(
        connection,
        [Label(verdict_id=verdict_id, label=label, created_at=now, who=who, sampling="hold")],
    )
    why = f"the call held as {verdict_id}"
    audit.record(
        connection, audit.Event(created_at=now, event=decision, scope=hold.scope, who=who, why=why)
    )
    return hold.outcome is None and hold.expires_at > now


def outcome_of(decision: Decision, in_time: bool) -> str:
    """What to tell the operator who decided."""
    if decision == "denied":
        return "Denied."
    if in_time:
        return "Approved."
    return f"Approved late: one identical retry passes within {RETRY_SECONDS // 60} minutes."
