"""Real processes, broken on purpose. Shadow traffic flows, and enforcement follows `on_error`."""

import contextlib
import os
import resource
import signal
import sqlite3
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from tests.support.gates import Site
from tests.support.judges import Reply, jev_reply, judge_server
from tests.support.postgres import Postgres
from tests.support.programs import eventually, graygate
from tests.support.proxies import Running

LIMIT = "gate: request\nrules: [{if: args.amount > 500, then: block}]\n"
CLEAN = """gate: response
questions:
  clean: {type: noul, instructions: Is this plain data?, fine: true}
"""
ENFORCE = "mode: enforce\n"
TOKEN = "an-admin-token"
SECRET = "ghp_" + "Zx9Qw8Er7Ty6Ui5Op4As3Df2Gh1Jk0LzXcVb"
OUTAGE_SECONDS = 60


class Echo(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def tool():
    with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def judge():
    with judge_server() as server:
        yield server


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path)
    site.write("limit", LIMIT)
    site.write("clean", CLEAN)
    return site


@pytest.fixture
def run(site, tool, judge):
    def start(*options):
        where = ["--policies", site.policies, "--db", site.db_url, "--upstream", tool]
        environment = os.environ | {"GRAYGATE_ADMIN_TOKEN": TOKEN}
        return Running(
            site.folder, *where, "--response-judge", judge.url, *options, env=environment
        )

    return start


@pytest.fixture(scope="module")
def http():
    with httpx.Client(timeout=120) as client:
        yield client


@pytest.fixture
def refund(http):
    return lambda proxy, amount=5: http.post(f"{proxy.url}/refund", json={"amount": amount})


def tally(site):
    return dict(site.rows("SELECT verdict, count(*) FROM verdicts GROUP BY verdict"))


def test_no_verdict_is_lost_or_doubled_while_postgresql_is_away(site, run, refund):
    with Postgres() as server:
        site.move_to(server.new_database())
        done = threading.Event()

        def load(proxy):
            statuses = []
            while not done.wait(0.05) and len(statuses) < 5000:
                statuses.append(refund(proxy).status_code)
            return statuses

        with run() as proxy, ThreadPoolExecutor() as pool:
            loading = pool.submit(load, proxy)
            try:
                eventually(lambda: tally(site).get("allow"))
                server.stop()
                done.wait(OUTAGE_SECONDS)
                server.start()
                done.wait(1)
            finally:
                done.set()
            assert set(loading.result()) == {200}
            eventually(lambda: tally(site) == {"allow": 2 * len(loading.result())})
        assert site.rows("SELECT count(*) FROM steps") == [(2 * len(loading.result()),)]


def test_modes_outlast_the_database_and_the_admin_port_drops_them(site, run, refund, http):
    with Postgres() as server:
        site.move_to(server.new_database())
        with run() as proxy:
            eventually(lambda: site.rows("SELECT 1 FROM deployments"))
            graygate("mode", "limit", "enforce", "--force", "--db", site.db_url)
            eventually(lambda: refund(proxy, 900).status_code == 403)
        server.stop()
        with run() as proxy:
            assert refund(proxy, 900).status_code == 403
            assert http.get(f"{proxy.admin}/readyz").json() == {"ready": True, "database": "down"}
            kill = {"url": f"{proxy.admin}/modes", "json": {"policy": "*", "mode": "shadow"}}
            assert http.post(**kill).status_code == 401
            assert http.post(**kill, headers={"Authorization": "Bearer no"}).status_code == 401
            assert refund(proxy, 900).status_code == 403
            assert http.post(**kill, headers={"Authorization": f"Bearer {TOKEN}"}).is_success
            assert refund(proxy, 900).status_code == 200
            server.start()
            eventually(lambda: site.rows("SELECT 1 FROM audit WHERE event = 'shadow'"))


def test_kill_9_keeps_a_blocked_calls_row_and_the_backlog_resumes(site, run, refund, judge):
    site.write("limit", LIMIT + ENFORCE)
    answer_now = threading.Event()
    judge.answer = lambda request: answer_now.wait(120) and jev_reply(request)
    with run() as proxy:
        assert [refund(proxy).status_code for _ in range(3)] == [200] * 3
        eventually(lambda: judge.received)
        assert refund(proxy, 900).status_code == 403
        proxy.process.kill()
    assert tally(site) == {"allow": 3, "pending": 3, "block": 1}
    answer_now.set()
    with run():
        eventually(lambda: tally(site) == {"allow": 6, "block": 1})


def test_sigterm_loses_nothing(site, run, refund):
    with run() as proxy:
        assert {refund(proxy).status_code for _ in range(40)} == {200}
        proxy.process.send_signal(signal.SIGTERM)
        assert proxy.process.wait(60) == 0
    assert site.rows("SELECT count(*) FROM steps") == [(80,)]
    assert sum(tally(site).values()) == 80


@contextlib.contextmanager
def locked_file(site, proxy):
    with contextlib.closing(sqlite3.connect(site.folder / "log.db", timeout=60)) as other:
        other.execute("BEGIN EXCLUSIVE")
        yield


@contextlib.contextmanager
def full_disk(site, proxy):
    """No file of the proxy's can be written, its diagnostics included."""
    if sys.platform != "linux":
        pytest.skip("only Linux can limit another process's files")
    before = resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE, (1, -1))
    yield
    resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("fault", [locked_file, full_disk])
def test_a_log_that_cannot_be_written_stops_nothing(site, run, refund, http, fault):
    site.write("limit", LIMIT + ENFORCE)
    with run() as proxy:
        with fault(site, proxy):
            assert {refund(proxy).status_code for _ in range(10)} == {200}
            assert refund(proxy, 900).status_code == 403
            eventually(lambda: http.get(f"{proxy.admin}/readyz").json()["database"] == "down")
        eventually(lambda: tally(site) == {"allow": 20, "block": 1})


@pytest.mark.parametrize(
    "misbehave",
    [
        pytest.param(lambda request: threading.Event().wait(5) or None, id="hangs"),
        pytest.param(lambda request: None, id="hangs up"),
        pytest.param(lambda request: Reply(200, b'{"answers": {"\\u0000": 7}}'), id="nonsense"),
        pytest.param(lambda request: jev_reply(request, lambda *_: 1.5), id="out of range"),
    ],
)
def test_a_broken_judge_follows_on_error(site, run, refund, judge, misbehave):
    judge.answer = misbehave
    site.write("clean", CLEAN + "match: args.amount == 1\n")
    site.write("strict", CLEAN + ENFORCE + "match: args.amount == 2\n")
    site.write("lenient", CLEAN + ENFORCE + "match: args.amount == 3\non_error: pass\n")
    with run("--response-judge", f"{judge.url}#timeout=1") as proxy:
        assert [refund(proxy, amount).status_code for amount in (1, 2, 3)] == [200, 403, 200]
        eventually(lambda: tally(site) == {"allow": 3, "error": 3})


def test_planted_secrets_are_found_nowhere(site, run, judge, http):
    headers = {"Authorization": f"Bearer {SECRET}", "Graygate-Goal": f"Log in with {SECRET}"}
    with run() as proxy:
        for path, body in (
            (f"/keys/{SECRET}?token={SECRET}", f'{{"amount": 1, "note": "use {SECRET}"}}'),
            ("/keys", f'{{"amount": "{SECRET}", "{SECRET}": 1}}'),
            ("/keys", f'{{"broken": {SECRET}'),
        ):
            session = {"Graygate-Session": SECRET}
            reply = http.post(proxy.url + path, content=body, headers=headers | session)
            assert SECRET in reply.text
        eventually(lambda: len(judge.received) == 3)
        metrics = http.get(f"{proxy.admin}/metrics").text
    assert "graygate_verdicts_total" in metrics
    files = b"".join(path.read_bytes() for path in site.folder.rglob("*") if path.is_file())
    assert b"REDACTED" in files
    assert SECRET.encode() not in files + f"{metrics} {judge.received}".encode()
