"""Orders that change modes. They are only ever added, so the table is its own history."""

from msgspec import structs
from sqlalchemy import Connection, func, or_, select

from sidecar.core.modes import Order
from sidecar.store import audit
from sidecar.store.database import insert_into
from sidecar.store.tables import orders


def give(connection: Connection, order: Order, *, once: str | None = None) -> bool:
    """Store an order with its audit row, unless one with the same `once` is there already."""
    values = structs.asdict(order) | {"once": once}
    del values["id"]
    statement = insert_into(connection, orders).values(values).on_conflict_do_nothing()
    if connection.execute(statement.returning(orders.c.id)).first() is None:
        return False
    audit.record(connection, audit_event(order))
    return True


def audit_event(order: Order) -> audit.Event:
    share = f"{order.percent}% of sessions" if order.kind in ("enforce", "promote") else ""
    return audit.Event(
        created_at=order.at,
        event=order.kind,
        scope=order.scope,
        policy=order.policy,
        policy_version=order.version,
        who=order.who,
        why=": ".join(filter(None, (share, order.why))),
    )


def read_orders(connection: Connection, scope: str | None = None) -> list[Order]:
    """Oldest first: all of them, or those that could apply in one scope."""
    query = select(*orders.c[Order.__struct_fields__]).order_by(orders.c.id)
    if scope is not None:
        globs = (orders.c.scope.contains(wildcard) for wildcard in "*?[")
        query = query.where(or_(orders.c.scope == scope, *globs))
    return [Order(**row._asdict()) for row in connection.execute(query)]


def count_orders(connection: Connection) -> int:
    """Changes whenever the orders do. The highest id would miss one that commits out of turn."""
    return connection.execute(select(func.count()).select_from(orders)).scalar_one()
