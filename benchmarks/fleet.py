"""A fleet on one PostgreSQL: admission, a sidecar's start and memory, and the database's load.

A simulated sidecar replays the SQL that a real one was recorded sending, at the same pace, as
its own namespace's role and on two connections of its own. Linux only.
"""

import argparse
import asyncio
import contextlib
import http.client
import json
import multiprocessing
import os
import re
import ssl
import statistics
import subprocess
import tempfile
import threading
import time
from datetime import datetime
from pathlib import Path

import aiohttp
import psycopg
import structlog
import yaml
from aiohttp import web
from sqlalchemy import event

from benchmarks.proxy_load import cpu_seconds
from sidecar.gate.folder import read_policies
from sidecar.gate.judges import Judges
from sidecar.injector import webhook
from sidecar.injector.settings import Settings
from sidecar.store import catalogue, deployments, tables
from sidecar.store.backlog import id_floor
from tests.support.certificates import Ca
from tests.support.fleet import Fleet
from tests.support.gates import call, result
from tests.support.postgres import Postgres
from tests.support.programs import GRAYGATE, eventually, free_port

ROOT = Path(__file__).parent.parent
NAMESPACES, WORKLOADS = 20, 250
LAP_SECONDS = CALL_SECONDS = 5  # a busy agent makes one call in this time
RESULT = (ROOT / "LICENSE").read_text()[500:2500]  # prose, 2 KB
RECORDED = "team-0/recorded"


def scope_of(number):
    return f"team-{number % NAMESPACES}/agent-{number % WORKLOADS}"


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def family(pid):
    tasks = Path(f"/proc/{pid}/task").glob("*/children")
    children = (int(child) for each in tasks for child in each.read_text().split())
    return [pid, *(member for child in children for member in family(child))]


def family_megabytes(pid, field):
    texts = (Path(f"/proc/{each}/smaps_rollup").read_text() for each in family(pid))
    return sum(int(re.search(rf"{field}:\s+(\d+)", text)[1]) for text in texts) / 1000


def family_cpu(*pids):
    return sum(cpu_seconds(member) for pid in pids for member in family(pid))


def fill(fleet):
    """The default policies, and the orders of workloads that have all been through a rollout."""
    policies = read_policies(None)
    fleet.run(catalogue.publish, "default", policies, "benchmark", time.time())
    versions = [Judges("starter", "starter").bind(each) for each in policies]
    for version in versions:
        fleet.run(deployments.store_version, version, time.time())
    common = {"at": time.time(), "who": "controller", "why": "", "kind": "promote"}
    orders = [
        common
        | {"policy": each.policy.name, "version": each.id, "scope": scope_of(n), "percent": percent}
        for n in range(WORKLOADS)
        for each in versions
        for percent in (5, 25, 100)
    ]
    fleet.run(lambda connection: connection.execute(tables.orders.insert(), orders))
    fleet.order("shadow", "*")
    fleet.run(lambda connection: connection.exec_driver_sql("ANALYZE"))
    return versions


def serve_webhook(known, port, tls):
    async def serve():
        app = webhook.application(Settings(), lambda: known)
        async with webhook.serving(app, "127.0.0.1", port, tls):
            await asyncio.Event().wait()

    asyncio.run(serve())


def time_admission(fleet, count):
    port = free_port()
    server = multiprocessing.Process(
        target=serve_webhook, args=[fleet.snapshot(), port, fleet.folder]
    )
    server.daemon = True
    server.start()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE  # it serves the CA itself
    client = http.client.HTTPSConnection("127.0.0.1", port, context=context)
    eventually(lambda: answers(client.connect))
    pod, times = yaml.safe_load((ROOT / "tests/injector/golden/company.yaml").read_text()), []
    for number in range(count):
        namespace, _, pod["metadata"]["name"] = scope_of(number).partition("/")
        request = {"uid": "u", "kind": {"kind": "Pod"}, "operation": "CREATE", "object": pod}
        body = json.dumps({"request": request | {"namespace": namespace}}).encode()
        began = time.perf_counter()
        client.request("POST", "/inject", body)
        answer = client.getresponse().read()
        times.append((time.perf_counter() - began) * 1000)
        assert b"JSONPatch" in answer
    server.kill()
    p99 = statistics.quantiles(times, n=100)[98]
    row("Admission over TLS: p50, p99", f"{statistics.median(times):.1f} ms, {p99:.1f} ms")


def answers(attempt):
    with contextlib.suppress(OSError):
        attempt()
        return True


class Sidecar:
    """`graygate run`, with the options that the injector gives it."""

    def __init__(self, fleet, number, stamp):
        self.port, self.admin, scope = free_port(), free_port(), scope_of(number)
        options = {
            "db": fleet.role_url(scope.partition("/")[0]),
            "scope": scope,
            "instance": f"pod-{number}",
            "policy-set": "default",
            "stamp": stamp,
            "listen": f"127.0.0.1:{self.port}",
            "admin": f"127.0.0.1:{self.admin}",
            "state": fleet.folder / f"state-{number}",
            "open-hosts": "*",
            "ca-cert": fleet.folder / "tls.crt",
            "ca-key": fleet.folder / "tls.key",
        }
        command = [*GRAYGATE, "run", *(f"--{key}={value}" for key, value in options.items())]
        began = time.perf_counter()
        self.log, one_core = fleet.folder / f"log-{number}", os.environ | {"OMP_NUM_THREADS": "1"}
        with self.log.open("w") as log:
            self.process = subprocess.Popen(command, env=one_core, stderr=log)
        while not answers(http.client.HTTPConnection("127.0.0.1", self.admin).connect):
            assert self.process.poll() is None, f"this failed: graygate run --scope {scope}"
            time.sleep(0.01)
        self.ready_seconds = time.perf_counter() - began
        self.starting_cpu = family_cpu(self.process.pid)


async def record(fleet, *, busy):
    """One lap of a real sidecar's transactions: when each began, and its statements."""
    transactions, open_now = [], {}

    def begin(_):
        open_now[threading.get_ident()] = statements = []
        transactions.append((time.monotonic(), statements))

    def execute(_, __, statement, parameters, *rest):
        open_now.get(threading.get_ident(), []).append((statement, parameters))

    async with fleet.sidecar(RECORDED) as gate:
        await asyncio.sleep(1)
        engine, began = gate.logbook.queries.engine, time.monotonic()
        event.listen(engine, "begin", begin)
        event.listen(engine, "before_cursor_execute", execute)
        if busy:
            gate.observe(call("get_order", order=7))
            await asyncio.sleep(0.3)
            gate.observe(result(RESULT, "get_order"))
        await asyncio.sleep(began + LAP_SECONDS - time.monotonic())
        return [(at - began, statements) for at, statements in transactions]


def recast(value, changes):
    if isinstance(value, dict):
        return {key: recast(each, changes) for key, each in value.items()}
    if isinstance(value, tuple | list):
        return type(value)(recast(each, changes) for each in value)
    if not isinstance(value, str):
        return value
    # A step's or a verdict's id is a time, a proxy's mark and a serial number.
    return changes.get(value) or re.sub(
        r"^[0-9a-f]{19}(?=[0-9a-f]{5}(-\d+)?$)", changes["id"], value
    )


async def simulate(number, connections, lap, laps, offset):
    start = time.monotonic() + offset
    for turn in range(laps):
        changes = {RECORDED: scope_of(number), "id": f"{id_floor(time.time())}{number:08x}"}
        for count, (at, statements) in enumerate(lap):
            await asyncio.sleep(start + turn * LAP_SECONDS + at - time.monotonic())
            connection = connections[count % 2]
            await connection.execute(";")  # the pool's check that it is alive
            async with connection.transaction():
                for statement, parameters in statements:
                    await connection.execute(statement, recast(parameters, changes))


async def keep_calling(session, tool, sidecar, offset):
    await asyncio.sleep(offset)
    while True:
        url = f"{tool}/orders/{time.time_ns()}"
        async with session.get(url, proxy=f"http://127.0.0.1:{sidecar.port}") as response:
            await response.read()
        await asyncio.sleep(CALL_SECONDS)


async def time_toggle(fleet, sidecars, version):
    """Seconds until the last real sidecar enforces, by its own log."""

    def followed(sidecar):
        events = map(json.loads, sidecar.log.read_text().split("\n")[:-1])
        enforcing = (each for each in events if "enforce" in each.get("modes", {}).values())
        return next((datetime.fromisoformat(each["timestamp"]) for each in enforcing), None)

    fleet.order("enforce", version.policy.name, "*", version.id)
    given = time.time()
    while not all(moments := list(map(followed, sidecars))):
        assert time.time() < given + 60, "a sidecar never followed the order"
        await asyncio.sleep(0.5)
    return max(moments).timestamp() - given


async def load(fleet, server, sidecars, options, version):
    recordings = [await record(fleet, busy=busy) for busy in (False, True)]
    urls = [fleet.role_url(f"team-{number}") for number in range(NAMESPACES)]
    settings = {"autocommit": True, "prepare_threshold": None}
    pairs = {
        number: [
            await psycopg.AsyncConnection.connect(urls[number % NAMESPACES], **settings)
            for _ in "ab"
        ]
        for number in range(len(sidecars), len(sidecars) + options.simulated)
    }

    def simulated(lap, laps):
        spread = LAP_SECONDS / len(pairs)
        return asyncio.gather(
            *(simulate(n, pair, lap, laps, n * spread % LAP_SECONDS) for n, pair in pairs.items())
        )

    async def phase(name, lap):
        """The database's cores for each sidecar. It holds even if the machine fell behind."""
        pids = [each.process.pid for each in sidecars]
        began, database, real = time.monotonic(), family_cpu(server), family_cpu(*pids)
        await simulated(lap, options.laps)
        took = time.monotonic() - began
        lived = len(pairs) * options.laps * LAP_SECONDS + len(sidecars) * took
        cores = (family_cpu(server) - database) / lived
        own = (family_cpu(*pids) - real) / took / len(sidecars)
        late = took - (options.laps + 1) * LAP_SECONDS
        row(f"{name}: a sidecar's transactions a second", f"{len(lap) / LAP_SECONDS:.1f}")
        row(f"{name}: a sidecar's CPU", f"{own * 1000:.0f} millicores")
        row(f"{name}: PostgreSQL's CPU for each sidecar", f"{cores * 1000:.2f} millicores")
        row(f"{name}: the simulation fell behind by", f"{max(late, 0):.1f} s")
        return cores

    async def shop(request):
        return web.Response(text=RESULT + request.path)

    tool = await asyncio.get_running_loop().create_server(web.Server(shop), "127.0.0.1", 0)
    origin = f"http://127.0.0.1:{tool.sockets[0].getsockname()[1]}"
    await simulated(recordings[0][:8], 1)  # each new connection first reads the catalogues
    idle = await phase("Idle", recordings[0])
    async with aiohttp.ClientSession() as session:
        offsets = (CALL_SECONDS * n / len(sidecars) for n in range(len(sidecars)))
        agents = [
            asyncio.create_task(keep_calling(session, origin, *each))
            for each in zip(sidecars, offsets, strict=True)
        ]
        busy = await phase(f"A call every {CALL_SECONDS} s", recordings[1])
        background = simulated(recordings[1], 1)
        await asyncio.sleep(LAP_SECONDS - 1)
        toggle = await time_toggle(fleet, sidecars, version)
        await background
        for agent in agents:
            agent.cancel()
    row("A toggle reaches every real sidecar, under that load", f"{toggle:.2f} s")
    per_connection = family_megabytes(server, "Pss") / len(family(server))
    row("PostgreSQL's memory for each connection", f"{per_connection:.1f} MB")
    return idle, busy


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--real", type=int, default=10)
    parser.add_argument("--simulated", type=int, default=200)
    parser.add_argument("--laps", type=int, default=2, help=f"of {LAP_SECONDS} s, for each load")
    parser.add_argument("--admissions", type=int, default=3000)
    options = parser.parse_args()
    structlog.configure(logger_factory=structlog.PrintLoggerFactory(Path(os.devnull).open("w")))  # noqa: SIM115

    with contextlib.ExitStack() as stack:
        postgres = Postgres()
        with (postgres.folder / "data/postgresql.conf").open("a") as settings:
            print(f"max_connections = {2 * (options.real + options.simulated) + 20}", file=settings)
        stack.enter_context(postgres)
        server = int((postgres.folder / "data/postmaster.pid").read_text().split()[0])
        fleet = Fleet(
            postgres.new_database(), Path(stack.enter_context(tempfile.TemporaryDirectory()))
        )
        versions = fill(fleet)
        Ca(fleet.folder, "tls")
        row(f"{options.real} real and {options.simulated} simulated sidecars", "Measured")
        row("---", "---")
        time_admission(fleet, options.admissions)

        known, sidecars = fleet.snapshot(), []
        for number in range(options.real):
            sidecars.append(Sidecar(fleet, number, known.stamp("default", scope_of(number))))
            stack.callback(sidecars[-1].process.wait)
            stack.callback(sidecars[-1].process.terminate)
        ready = [each.ready_seconds for each in sidecars]
        row(
            "A sidecar is ready: median, slowest",
            f"{statistics.median(ready):.2f} s, {max(ready):.2f} s",
        )
        row(
            "CPU that a start takes", f"{statistics.median(s.starting_cpu for s in sidecars):.2f} s"
        )
        exact = next(each for each in versions if not each.policy.questions)
        idle, busy = asyncio.run(load(fleet, server, sidecars, options, exact))
        resident, shared_once, private = (
            max(family_megabytes(each.process.pid, field) for each in sidecars)
            for field in ("Rss", "Pss", "Anonymous")
        )
        row(
            "A sidecar's two processes: RSS; PSS; not backed by files",
            f"{resident:.0f}; {shared_once:.0f}; {private:.0f} MB",
        )

        [(calls, size, unjudged)] = fleet.rows(
            "SELECT (SELECT count(*) FROM step_log WHERE gate = 'request'),"
            " pg_total_relation_size('step_log') + pg_total_relation_size('verdict_log'),"
            " (SELECT count(*) FROM verdict_log WHERE verdict IN ('skipped', 'error'))"
        )
        row("Calls logged; verdicts skipped or in error", f"{calls}; {unjudged}")
        row("Disk for each call with its 2 KB result", f"{size / calls / 1000:.1f} KB")
        row(
            "**1,000 Pods:** PostgreSQL's cores, idle and busy",
            f"{idle * 1000:.1f}, {busy * 1000:.1f}",
        )
        daily = 1000 * 86400 / CALL_SECONDS * size / calls / 1e9
        row(
            f"**1,000 Pods:** disk a day at {1000 // CALL_SECONDS} calls a second",
            f"{daily:.0f} GB",
        )


if __name__ == "__main__":
    main()
