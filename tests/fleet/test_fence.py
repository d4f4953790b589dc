"""What a sidecar's role can do to a real PostgreSQL, and all that it cannot."""

import asyncio
import time
from types import SimpleNamespace

import pytest
from sqlalchemy import inspect, make_url, text
from sqlalchemy.exc import DBAPIError

from sidecar.core.modes import Order
from sidecar.core.policy_text import parse_policy
from sidecar.core.version import Version
from sidecar.store import backlog, deployments, holds, tenants
from sidecar.store.batch import Batch, write_batch
from sidecar.store.database import connect
from sidecar.store.orders import read_orders
from sidecar.store.rows import VerdictRow, to_json
from sidecar.store.tables import stamp
from tests.support.fleet import NO_REFUNDS, Fleet
from tests.support.gates import call, until

HELD = """
name: held
gate: request
mode: enforce
rules: [{if: 'tool == "wire"', then: review}]
on_review: hold
"""


async def live_a_day(fleet, scope):
    """Every kind of row that a sidecar writes."""
    async with fleet.sidecar(scope) as gate:
        gate.observe(call("refund", secret_of=scope))
        waiting = asyncio.create_task(gate.screen(call("wire")))
        query = f"SELECT id FROM verdicts JOIN holds h ON verdict_id = id WHERE h.scope = '{scope}'"
        [(held,)] = await until(lambda: fleet.rows(query))
        fleet.run(holds.decide_hold, held, "approved", "alice", time.time())
        assert (await waiting).action == "passed"
        gate.pins.has_changed(
            SimpleNamespace(server="shop", tool="wire", at=1.0, id="listed"), "digest"
        )
        gate.pins.save()
        order = Order(kind="shadow", policy="held", scope=scope, who="bob", at=time.time())
        await gate.control.order_locally(order)


@pytest.fixture(scope="module")
def busy(postgres, tmp_path_factory):
    """Its owner is no superuser, as on a managed server."""
    url = make_url(postgres.new_database())
    with connect(url.render_as_string()).begin() as connection:
        connection.exec_driver_sql(f"CREATE ROLE owner_of_{url.database} LOGIN CREATEROLE")
        connection.exec_driver_sql(
            f"ALTER DATABASE {url.database} OWNER TO owner_of_{url.database}"
        )
    owner = url.set(username=f"owner_of_{url.database}").render_as_string()
    fleet = Fleet(owner, tmp_path_factory.mktemp("fleet"))
    fleet.publish(NO_REFUNDS, HELD)
    for scope in ("red/agent", "red-team/agent"):
        asyncio.run(live_a_day(fleet, scope))
    for scope in ("*", "red/agent", "r*/agent", "red/*", "red-team/*", "red-*", "blue/agent"):
        fleet.order("auto", "no-refunds", scope)
    return fleet


@pytest.fixture
def red(busy):
    engine = connect(busy.role_url("red"))
    with engine.connect() as connection:
        yield connection
    engine.dispose()


def test_a_sidecar_writes_all_that_it_has_to(busy):
    events = busy.rows("SELECT event FROM audit WHERE scope = 'red/agent'")
    assert {"loaded", "held", "shadow"} <= {row.event for row in events}
    assert busy.rows("SELECT outcome FROM holds") == [("forwarded",)] * 2
    assert len(busy.rows("SELECT * FROM definitions")) == 2
    assert len(busy.rows("SELECT * FROM deployments WHERE retired_at IS NULL")) == 4
    places = busy.rows("SELECT DISTINCT namespace, workload, pod FROM fleet_verdicts ORDER BY 1")
    assert places == [("red", "agent", "pod"), ("red-team", "agent", "pod")]


def test_it_delivers_verdicts_late(red):
    late = VerdictRow("00-0", "00", stamp(0), "red/agent", "s", "p", "v", "shadow")
    write_batch(red, Batch(verdicts=[late]))
    assert red.scalar(text("SELECT count(*) FROM verdict_log WHERE id = '00-0'")) == 1


def test_no_table_or_view_shows_another_namespace(busy, red):
    inspector = inspect(busy.engine)
    readable, telling = set(), set()
    for name in inspector.get_table_names() + inspector.get_view_names():
        query = f"SELECT each::text FROM {name} each"
        if "red-team" in str(busy.rows(query)):
            telling.add(name)
        try:
            with red.begin():
                assert "red-team" not in str(red.execute(text(query)).all()), name
            readable.add(name)
        except DBAPIError as error:
            assert "permission denied" in str(error)  # noqa: PT017
    assert {"step_log", "verdict_log", "orders", "holds"} <= readable & telling
    assert {"steps", "verdicts", "fleet_verdicts", "audit", "tenants"} <= telling - readable
    assert not readable & {"labels", *inspector.get_view_names()}


def test_it_sees_the_orders_that_may_apply_to_it(red):
    assert [each.scope for each in read_orders(red)] == ["*", "red/agent", "r*/agent", "red/*"]


@pytest.mark.parametrize(
    "statement",
    [
        "INSERT INTO orders (at, kind, policy, scope, percent, who, why)"
        " VALUES (now(), 'off', '*', 'red/agent', 0, '', '')",
        "UPDATE orders SET kind = 'off'",
        "DELETE FROM orders",
        "UPDATE policy_sets SET document = '[]'",
        "INSERT INTO policy_sets VALUES ('mine', '', now(), '[]')",
        "INSERT INTO published_policies VALUES ('', '', NULL, '', '', '')",
        "UPDATE versions SET document = '{}'",
        "INSERT INTO labels VALUES ('v', 'allow', now(), 'me', 'random')",
        "UPDATE labels SET label = 'allow'",
        "UPDATE holds SET decision = 'approved'",
        "INSERT INTO holds VALUES ('v', 'red/agent', '', now(), now(), NULL, 'approved')",
        "UPDATE definitions SET accepted_at = now()",
        "INSERT INTO definitions VALUES ('red/agent', '', '', '', now(), '', now())",
        "UPDATE tenants SET namespace = 'red-team'",
        "UPDATE verdict_log SET scope = 'red-team/agent'",
        "UPDATE step_log SET result = ''",
        "DELETE FROM verdict_log",
        "DELETE FROM audit",
        "INSERT INTO case_runs VALUES ('v', 'f', now(), '', 10, 0)",
        "CREATE TABLE mine (a int)",
    ],
)
def test_it_has_no_right_to(red, statement):
    with pytest.raises(DBAPIError, match="permission denied"):
        red.exec_driver_sql(statement)


def audit(event, scope, once="NULL"):
    return (
        "INSERT INTO audit (created_at, event, scope, who, why, once)"
        f" VALUES (now(), '{event}', '{scope}', 'alice', '', {once})"
    )


@pytest.mark.parametrize(
    "statement",
    [
        audit("enforce", "red/agent"),
        audit("loaded", "red-team/agent"),
        audit("loaded", "red/agent", "'paused red-team/agent'"),
        "INSERT INTO holds VALUES ('v', 'red-team/agent', '', now(), now())",
        "INSERT INTO stragglers VALUES ('v', 'red-team/agent')",
        "UPDATE deployments SET pinned = 'off'",
        """UPDATE deployments SET rollout = '{"shadow_for":"0s"}'""",
    ],
)
def test_it_cannot_forge(red, statement):
    with pytest.raises(DBAPIError, match=r"row-level security|no sidecar may write"):
        red.exec_driver_sql(statement)


@pytest.mark.parametrize(
    "change",
    [
        "deployments SET loaded_at = 'infinity'",
        "verdict_log SET verdict = 'neither'",
        "verdict_log SET latency_ms = 'NaN'",
        "verdict_log SET model = repeat('m', 3000)",
    ],
)
def test_it_cannot_write_what_would_stop_the_fleets_status_or_kill_switch(red, change):
    with pytest.raises(DBAPIError, match="no sidecar may write"):
        red.exec_driver_sql(f"UPDATE {change}")


def test_a_spoilt_history_can_still_be_read(red):
    spoil = "UPDATE deployments SET retired_at = now(), rollout = '' WHERE policy = 'held'"
    assert red.exec_driver_sql(spoil).rowcount == 1
    assert [each.policy for each in deployments.read_deployments(red, retired=True)] == [
        "no-refunds"
    ]


def test_it_cannot_write_or_settle_another_namespaces_verdicts(busy, red):
    [theirs, *_] = busy.rows("SELECT id FROM verdict_log WHERE scope = 'red-team/agent'")
    assert (
        red.execute(text(f"UPDATE verdict_log SET reason = '' WHERE id = '{theirs.id}'")).rowcount
        == 0
    )
    row = VerdictRow("ff-0", "ff", stamp(0), "red-team/agent", "s", "p", "v", "shadow")
    with pytest.raises(DBAPIError, match="row-level security"):
        write_batch(red, Batch(verdicts=[row]))


def test_it_cannot_announce_a_policy_that_was_not_published(red):
    lax = Version(parse_policy(NO_REFUNDS.replace("block", "review")))
    with pytest.raises(DBAPIError, match="no sidecar may write"):
        deployments.announce(red, deployments.Announcement("red/agent", "pod", time.time(), [lax]))


def test_it_cannot_take_the_id_of_another_version(red):
    genuine = to_json(Version(parse_policy(NO_REFUNDS)))
    with pytest.raises(DBAPIError, match="no sidecar may write"):
        red.execute(
            text(
                "INSERT INTO versions VALUES ('0123456789abcdef', 'no-refunds', now(), :document)"
            ),
            {"document": genuine},
        )


def test_a_shared_worker_does_not_read_it_another_namespaces_step(busy, red):
    [step, *_] = busy.rows("SELECT id FROM step_log WHERE scope = 'red-team/agent'")
    bait = VerdictRow("ff-1", step.id, stamp(0), "red/agent", "s", "p", "v", "shadow", model="m")
    write_batch(red, Batch(verdicts=[bait]))
    red.commit()
    assert busy.run(backlog.claim, None, "m", time.time()) == []


def test_a_dismissed_namespace_loses_its_role_and_keeps_its_rows(busy):
    engine = connect(busy.role_url("red-team"))
    with engine.connect() as still_open:
        count = text("SELECT count(*) FROM step_log")
        assert still_open.scalar(count) == 2
        still_open.rollback()
        busy.run(tenants.dismiss, "red-team")
        with pytest.raises(DBAPIError):
            still_open.scalar(count)
    assert len(busy.rows("SELECT * FROM steps WHERE scope = 'red-team/agent'")) == 2


def test_roles_of_long_and_similar_namespaces_differ():
    roles = {tenants.role_of(db, "n" * 62 + end) for db in ("a", "b") for end in "xy"}
    assert len(roles) == 4
    assert max(map(len, roles)) <= 63
