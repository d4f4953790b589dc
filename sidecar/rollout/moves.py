"""What the controller does about a status. Any number of processes may do it at once."""

import glob
from collections.abc import Iterator, Sequence

from msgspec import structs
from sqlalchemy import Connection

from sidecar.core.modes import Order, standing_of
from sidecar.rollout.appraisal import Dossier, Status
from sidecar.rollout.status import turn_key
from sidecar.rollout.words import listed, percent, plural, span
from sidecar.store import audit
from sidecar.store.orders import audit_event, give

WHO = "graygate"


def orders_for(dossier: Dossier, status: Status, now: float) -> list[Order]:
    order = Order(
        kind="roll_back", policy=status.name, scope=glob.escape(status.scope), who=WHO, at=now
    )
    if broken := next((s for s in (status, *status.earlier) if s.due == "roll_back"), None):
        return list(_roll_back(dossier, broken, order))
    if status.inherits:
        # Until an order names the heir, every later edit would inherit too, and skip its shadow.
        why = f"in place of {', '.join(status.inherits)}, whose model is gone"
        fields = {"version": status.version, "percent": status.percent, "why": why}
        return [structs.replace(order, kind="promote", **fields)]
    if status.due != "promote":
        return []
    fields = {"version": status.version, "percent": status.next_percent, "why": _grounds(status)}
    return [structs.replace(order, kind="promote", **fields)]


def events_for(dossier: Dossier, status: Status, now: float) -> Iterator[audit.Event]:
    def event(of: Status, name: str, why: str, once: str | None = None) -> audit.Event:
        return audit.Event(
            created_at=now,
            event=name,
            scope=of.scope,
            policy=of.name,
            policy_version=of.version,
            who=WHO,
            why=why,
            once=once or turn_key(name, dossier.deployment, dossier.orders),
        )

    for each in (status, *status.earlier):
        for alert in each.alerts:
            daily = f"alert {each.scope} {each.version} {alert.kind} {now // 86400:.0f}"
            yield event(each, "alert", alert.text, daily)
    if status.due == "announce" and status.promotes_at is not None:
        plan = f"it goes to {status.next_percent}% of sessions in {span(status.promotes_at - now)}"
        veto = f"`graygate mode {status.name} shadow` stops that"
        yield event(status, "announced", f"{plan}: {_grounds(status)}; {veto}")
    if status.paused:
        causes = [alert.text for alert in status.alerts] or [f"it needs {listed(status.unmet)}"]
        yield event(status, "paused", f"it stays at {status.percent}%: {'; '.join(causes)}")


def carry_out(
    connection: Connection, appraised: Sequence[tuple[Dossier, Status]], now: float
) -> list[audit.Event]:
    """Gives what this process did, and no other had done before it."""
    done: list[audit.Event] = []
    for dossier, status in appraised:
        orders = orders_for(dossier, status, now)
        turn = turn_key("moved", dossier.deployment, dossier.orders)
        if orders and give(connection, orders[0], once=turn):
            for order in orders[1:]:
                give(connection, order)
            done += map(audit_event, orders)
    events = [event for each in appraised for event in events_for(*each, now)]
    known = audit.times_of(connection, [event.once or "" for event in events])
    return done + [e for e in events if e.once not in known and audit.record(connection, e)]


def _roll_back(dossier: Dossier, status: Status, order: Order) -> Iterator[Order]:
    """A version that this one had replaced comes back, so the policy is not left unenforced."""
    evidence, budget = status.evidence, dossier.deployment.rollout.max_false_block
    why = (
        f"labels prove its budget of {percent(budget)} broken: {evidence.wrong:,} of "
        f"{plural(evidence.labelled, 'labelled stop')} were wrong, in {evidence.verdicts:,} steps"
    )
    ids = (status.version, *status.inherits)
    yield from (structs.replace(order, version=id, why=why) for id in ids)
    if status.version == dossier.deployment.version:
        left_out = {each.version for each in status.earlier} | dossier.model_gone
        without = (each for each in dossier.orders if each.version not in ids)
        for earlier in standing_of(status.name, status.scope, without).enforcing:
            if earlier.version not in left_out:
                fields = {"version": earlier.version, "percent": earlier.percent}
                why = f"it takes over again from {status.version}"
                yield structs.replace(order, kind="promote", why=why, **fields)


def _grounds(status: Status) -> str:
    evidence = status.evidence
    traffic = f"{plural(evidence.verdicts, 'verdict')} from {plural(evidence.sessions, 'session')}"
    return f"{traffic} put false blocks at {percent(evidence.false_block_bound)} at most"
