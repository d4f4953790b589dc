"""A PostgreSQL role for each namespace of a fleet."""

import hashlib
import re

import psycopg
from sqlalchemy import Connection, func, select, text

from sidecar.store.database import insert_into
from sidecar.store.fence import fence
from sidecar.store.tables import tenants

_ROLES_LOCK = 0x726F6C65


def role_of(database: str, namespace: str) -> str:
    """Roles belong to the whole server and have 63 characters, hence the hash."""
    digest = hashlib.sha256(f"{database}/{namespace}".encode()).hexdigest()[:12]
    return f"graygate_{re.sub('[^a-z0-9]', '_', namespace[:40])}_{digest}"  # needs no quotes


def read_tenants(connection: Connection) -> dict[str, str]:
    """Each namespace that has a role, with the fingerprint of its password."""
    return dict(connection.execute(select(tenants.c.namespace, tenants.c.fingerprint)).all())


def fingerprint_of(password: str) -> str:
    return hashlib.sha256(password.encode()).hexdigest()[:16]


def raise_fence(connection: Connection) -> None:
    """It locks the log's tables, so it is done only when the rules have changed."""
    _take_turn(connection)
    group = _role(connection, "_sidecars")
    schema = connection.execute(select(func.quote_ident(func.current_schema()))).scalar_one()
    statements = fence(group, schema)
    mark = "fence " + hashlib.sha256("".join(statements).encode()).hexdigest()[:16]
    marked = connection.scalar(text("SELECT obj_description('tenants'::regclass, 'pg_class')"))
    if _create(connection, group) or marked != mark:
        for statement in (
            "SET LOCAL lock_timeout = '2s'",
            *statements,
            f"COMMENT ON TABLE tenants IS '{mark}'",
        ):
            connection.exec_driver_sql(statement)


def admit(connection: Connection, namespace: str, password: str) -> None:
    _take_turn(connection)
    role = _role(connection, namespace)
    driver = connection.connection.driver_connection
    assert isinstance(driver, psycopg.Connection)
    # Hashed here, so that the password shows in none of the server's logs.
    verifier = driver.pgconn.encrypt_password(password.encode(), role.encode(), b"scram-sha-256")
    _create(connection, role)
    connection.exec_driver_sql(f"ALTER ROLE {role} LOGIN PASSWORD '{verifier.decode()}'")
    connection.exec_driver_sql(f"GRANT {_role(connection, '_sidecars')} TO {role}")
    state = {"role": role, "fingerprint": fingerprint_of(password)}
    statement = insert_into(connection, tenants).values(namespace=namespace, **state)
    connection.execute(statement.on_conflict_do_update(index_elements=["namespace"], set_=state))


def dismiss(connection: Connection, namespace: str) -> None:
    """Its rows stay. A session that is still open sees none of them any more."""
    _take_turn(connection)
    connection.execute(tenants.delete().where(tenants.c.namespace == namespace))
    connection.exec_driver_sql(f"DROP ROLE IF EXISTS {_role(connection, namespace)}")


def _role(connection: Connection, namespace: str) -> str:
    return role_of(connection.engine.url.database or "", namespace)


def _create(connection: Connection, role: str) -> bool:
    missing = connection.scalar(select(func.to_regrole(role))) is None
    if missing:
        connection.exec_driver_sql(f"CREATE ROLE {role}")
    return missing


def _take_turn(connection: Connection) -> None:
    connection.execute(select(func.pg_advisory_xact_lock(_ROLES_LOCK)))
