"""The audit trail as the webhook's outbox. A lease keeps each event with one sender."""

from sqlalchemy import Connection, or_, select, update

from sidecar.store.audit import Event
from sidecar.store.database import insert_into
from sidecar.store.tables import audit, cursors

_BACKFILL_SECONDS = 3600


def subscribe(connection: Connection, now: float) -> float:
    """The time from which events are sent: shortly before this log first had a webhook."""
    first = {"name": "webhook", "position": str(now - _BACKFILL_SECONDS)}
    connection.execute(insert_into(connection, cursors).values(first).on_conflict_do_nothing())
    query = select(cursors.c.position).where(cursors.c.name == "webhook")
    return float(connection.execute(query).scalar_one())


def claim(
    connection: Connection, since: float, now: float, until: float
) -> tuple[int, Event] | None:
    """The oldest event that is unsent and with nobody, and its id."""
    unclaimed = or_(audit.c.claimed_until.is_(None), audit.c.claimed_until < now)
    free = (audit.c.sent_at.is_(None), unclaimed, audit.c.created_at >= since)
    oldest = select(audit.c.id).where(*free).order_by(audit.c.id).limit(1)
    while (id := connection.scalar(oldest)) is not None:
        take = update(audit).where(audit.c.id == id, *free).values(claimed_until=until)
        if row := connection.execute(take.returning(*audit.c[Event.__struct_fields__])).first():
            return id, Event(**row._asdict())
    return None


def mark_sent(connection: Connection, id: int, now: float) -> None:
    connection.execute(update(audit).where(audit.c.id == id).values(sent_at=now))


def put_off(connection: Connection, id: int, until: float) -> None:
    connection.execute(update(audit).where(audit.c.id == id).values(claimed_until=until))
