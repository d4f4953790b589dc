"""A sidecar that takes its policies and modes from the database, or from its stamp."""

import asyncio
import contextlib
import subprocess

import pytest
from sqlalchemy import make_url

from sidecar.core.errors import Refusal
from sidecar.core.version import Version
from sidecar.fleet.stamp import Stamp, unpack
from sidecar.gate.judges import Judges
from sidecar.store.deployments import store_version
from tests.support.fleet import ASKING, NO_REFUNDS, PASSWORD
from tests.support.gates import call, until
from tests.support.judges import judge_server
from tests.support.programs import eventually, free_port, graygate, need

HELD = NO_REFUNDS.replace("block", "review") + "on_review: hold\n"


def enforce(fleet, document, scope="*"):
    version = Version(*fleet.publish(document))
    fleet.run(store_version, version, 0.0)
    fleet.order("enforce", version.policy.name, scope, version.id)
    return version


def stamp_of(fleet, scope):
    return unpack(fleet.snapshot().stamp("default", scope), Stamp)


def names_in(gate):
    return [seat.version.policy.name for seat in gate.control.lineup.seats]


async def test_it_follows_publications_and_orders(fleet):
    async with fleet.sidecar("red/agent") as gate:
        assert (await gate.screen(call("refund"))).action == "passed"  # nothing is published yet
        enforce(fleet, NO_REFUNDS, "red/*")
        await until(lambda: gate.enforces("request"))
        assert (await gate.screen(call("refund"))).action == "blocked"
        fleet.publish(NO_REFUNDS.replace("no-refunds", "renamed"), name="other")
        fleet.publish()
        await until(lambda: not names_in(gate))
    assert fleet.rows("SELECT action, namespace FROM fleet_verdicts") == [("blocked", "red")]


@pytest.mark.parametrize(("scope", "once_its_own"), [("*", False), ("red/agent", True)])
async def test_a_wide_order_sends_no_traffic_to_another_pods_judge(fleet, scope, once_its_own):
    with judge_server() as ours, judge_server() as other:
        version = Judges(other.url, other.url).bind(*fleet.publish(ASKING))
        fleet.run(store_version, version, 0.0)
        fleet.order("enforce", "asking", scope, version.id)
        async with fleet.sidecar("red/agent", judge=ours.url) as gate:
            assert gate.enforces("request")
            await gate.screen(call("read"))
    assert bool(other.received) == once_its_own


async def test_a_set_from_a_later_release_keeps_the_last_good_one(fleet, capsys):
    fleet.publish(NO_REFUNDS)
    async with fleet.sidecar("red/agent") as gate:
        edit = """UPDATE policy_sets SET digest = 'x', document = '[{"new": 1}]' RETURNING 1"""
        fleet.rows(edit)
        await until(lambda: "needs a later release" in "".join(capsys.readouterr()))
        assert names_in(gate) == ["no-refunds"]


async def test_without_its_database_it_enforces_what_was_stamped(fleet):
    old = enforce(fleet, NO_REFUNDS, "red/agent")
    fleet.publish(NO_REFUNDS.replace("refund", "wire").replace("no-wires", "no-refunds"))
    down = fleet.role_url("red", port=free_port())
    async with fleet.sidecar("red/agent", url=down, stamp=stamp_of(fleet, "red/agent")) as gate:
        # The edit is in shadow, and the version before it still enforces.
        assert {seat.version.id: seat.percent for seat in gate.control.lineup.seats}[old.id] == 100
        assert (await gate.screen(call("refund"))).action == "blocked"
        assert (await gate.screen(call("wire"))).action == "passed"
    async with fleet.sidecar("red/other", url=down, stamp=stamp_of(fleet, "red/other")) as gate:
        assert names_in(gate) == ["no-refunds"]
        assert not gate.enforces("request")


async def test_without_its_database_a_hold_denies(fleet):
    enforce(fleet, HELD)
    down = fleet.role_url("red", port=free_port())
    async with fleet.sidecar("red/agent", url=down, stamp=stamp_of(fleet, "red/agent")) as gate:
        assert (await gate.screen(call("refund"))).action == "blocked"


async def test_after_a_restart_its_own_memory_beats_an_older_stamp(fleet):
    fleet.publish(NO_REFUNDS.replace("no-refunds", "stale"))
    stamp, url = stamp_of(fleet, "red/agent"), fleet.role_url("red")
    enforce(fleet, NO_REFUNDS)
    async with fleet.sidecar("red/agent", url=url, stamp=stamp):
        pass
    fleet.run(lambda db: db.exec_driver_sql(f"ALTER ROLE {make_url(url).username} NOLOGIN"))
    async with fleet.sidecar("red/agent", url=url, stamp=stamp) as gate:
        assert gate.control.outage.ongoing
        assert (await gate.screen(call("refund"))).action == "blocked"


def test_a_stamp_holds_only_its_own_scope_and_no_names(fleet):
    enforce(fleet, NO_REFUNDS, "red/*")
    fleet.order("shadow", "no-refunds", "blue/agent")
    fleet.order("shadow", "no-refunds", "red/agent")
    fleet.order("auto", "no-refunds", "*")
    orders = stamp_of(fleet, "red/agent").known.orders
    assert [each.scope for each in orders] == ["red/*", "red/agent", "*"]
    assert {(each.who, each.why) for each in orders} == {("", "")}


def test_a_damaged_stamp_is_refused():
    with pytest.raises(Refusal, match="stamp"):
        unpack("bm90IGEgc3RhbXA=", Stamp)


def test_a_policy_set_needs_postgresql():
    done = graygate("run", "--policy-set", "default", "--db", "sqlite:///x.db", check=False)
    assert "needs a PostgreSQL --db" in done.stderr


@contextlib.contextmanager
def pgbouncer(postgres, role):
    """In transaction mode, with one connection to the server for all of its clients."""
    port, folder = free_port(), postgres.folder / f"bouncer-{role}"
    folder.mkdir()
    (folder / "users").write_text(f'"{role}" "{PASSWORD}"\n')
    (folder / "settings").write_text(
        f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n[pgbouncer]\n"
        f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        f"auth_type = scram-sha-256\nauth_file = {folder / 'users'}\n"
        "pool_mode = transaction\ndefault_pool_size = 1\n"
    )
    command = [need("pgbouncer"), "--quiet", folder / "settings"]
    with subprocess.Popen(command, user=postgres.user) as process:
        try:
            ready = [postgres.programs / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(port)]
            eventually(lambda: subprocess.run(ready).returncode == 0)
            yield port
        finally:
            process.terminate()


async def test_sidecars_share_one_connection_behind_pgbouncer(fleet, postgres):
    fleet.publish(NO_REFUNDS)
    with pgbouncer(postgres, make_url(fleet.role_url("red")).username) as port:
        url = fleet.role_url("red", port=port)
        async with (
            fleet.sidecar("red/agent", url=url, pod="one") as one,
            fleet.sidecar("red/agent", url=url, pod="two") as two,
        ):
            enforce(fleet, NO_REFUNDS)
            await until(lambda: one.enforces("request") and two.enforces("request"))
            for _ in range(10):  # past the count at which a driver prepares a statement
                await asyncio.gather(one.screen(call("refund")), two.screen(call("refund")))
    counts = fleet.rows("SELECT pod, count(*) FROM fleet_verdicts GROUP BY 1 ORDER BY 1")
    assert counts == [("one", 10), ("two", 10)]


async def test_a_sidecar_opens_two_connections_at_most(fleet):
    enforce(fleet, NO_REFUNDS)
    url = fleet.role_url("red")
    sessions = f"SELECT pid FROM pg_stat_activity WHERE usename = '{make_url(url).username}'"
    seen = set()
    async with fleet.sidecar("red/agent", url=url) as gate:
        for _ in range(20):
            await asyncio.gather(*(gate.screen(call("refund", n=n)) for n in range(10)))
            seen.update(fleet.rows(sessions))
    assert 1 <= len(seen) <= 2
