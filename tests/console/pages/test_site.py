"""Signing in, CSRF, headers, and a database that cannot be used."""

import asyncio
import io
import threading

import pytest

from sidecar.console.pages import site
from sidecar.console.pages.access import SIGNED_IN_SECONDS, Access
from sidecar.store import schema
from sidecar.store.database import connect
from tests.support.consoles import BEARER, TOKEN, RecentLog
from tests.support.logs import version_of
from tests.support.programs import free_port

KILL = {"policy": "*", "mode": "shadow"}
FORM = "application/x-www-form-urlencoded"


@pytest.fixture
def log(tmp_path):
    log = RecentLog(f"sqlite:///{tmp_path / 'log.db'}")
    log.load(version_of())
    return log


@pytest.fixture
async def stranger(log, client_of):
    return await client_of(log.url)


async def sign_in(client, **fields):
    reply = await client.post("/login", data={"token": TOKEN, **fields}, allow_redirects=False)
    return {"X-CSRF-Token": reply.headers["Location"].partition("#csrf=")[2]}


async def test_nothing_is_shown_or_done_without_the_token(stranger):
    for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": "Bearer "}):
        for path in site.PAGES:
            assert (await stranger.get(f"/{path}", headers=headers)).status == 401
        for path in site.ACTIONS:
            assert (await stranger.post(f"/{path}", data=KILL, headers=headers)).status == 401
    for token in ("", "wrong", "é"):
        assert (await stranger.post("/login", data={"token": token})).status == 401
    assert not stranger.session.cookie_jar


async def test_an_action_needs_the_csrf_token_of_its_own_cookie(log, stranger):
    earlier = await sign_in(stranger)
    own = await sign_in(stranger, name="Ada")
    for headers in ({}, earlier):
        assert (await stranger.post("/mode", data=KILL, headers=headers)).status == 403
    assert (await stranger.get("/mode", params=KILL)).status == 404
    assert log.rows("SELECT who FROM orders") == []
    assert (await stranger.post("/mode", data=KILL, headers=own)).status == 200
    assert log.rows("SELECT who FROM orders") == [("Ada (console)",)]
    await stranger.post("/logout", headers=own)
    assert (await stranger.get("/")).status == 401


async def test_a_cookie_that_another_port_was_sent_cannot_fetch_its_csrf_token(stranger):
    csrf = (await sign_in(stranger))["X-CSRF-Token"]
    assert len(csrf) == 64
    for path in ("", "log", "holds", "label", "audit", "login"):
        reply = await stranger.get(f"/{path}")
        assert reply.status == 200
        assert csrf not in f"{reply.headers} {await reply.text()}"


async def test_the_cookie_is_out_of_scripts_reach_and_holds_no_token(stranger):
    behind_tls = {"X-Forwarded-Proto": "https"}
    options = {"data": {"token": TOKEN}, "headers": behind_tls, "allow_redirects": False}
    cookie = (await stranger.post("/login", **options)).headers["Set-Cookie"]
    assert {"HttpOnly", "SameSite=Lax", "Secure"} <= set(cookie.split("; "))
    assert TOKEN not in cookie


@pytest.mark.parametrize(
    ("asked", "place"),
    [
        ("log?verdict=block", "./log?verdict=block"),
        ("//elsewhere.example", "./"),
        ("https://elsewhere.example", "./"),
        ("log?\r\nSet-Cookie: a=b", "./"),
    ],
)
async def test_signing_in_leads_only_to_our_own_pages(stranger, asked, place):
    fields = {"token": TOKEN, "next": asked}
    reply = await stranger.post("/login", data=fields, allow_redirects=False)
    assert reply.headers["Location"].partition("#csrf=")[0] == place


def test_cookies_end_and_cannot_be_altered_or_moved():
    access = Access("one")
    cookie = access.cookie_for("A: é", now=0)
    assert access.name_in(cookie, SIGNED_IN_SECONDS - 1) == "A: é"
    assert access.name_in(cookie, SIGNED_IN_SECONDS) is None
    assert access.name_in("9" + cookie, 0) is None
    assert Access("another").name_in(cookie, 0) is None


def test_a_ticket_signs_in_once_and_soon():
    access = Access("one")
    ticket, stale = access.ticket(now=0), access.ticket(now=0)
    assert [access.admits(ticket, 1), access.admits(ticket, 1)] == [True, False]
    assert not access.admits(stale, 3600)


async def test_every_answer_carries_the_strict_policy(stranger):
    for path in ("/", "/login", "/nowhere", "/static/console.js", "/static/..%2fsite.py"):
        reply = await stranger.get(path, headers=BEARER)
        assert reply.status == (404 if path.endswith(("nowhere", ".py")) else 200)
        policy = reply.headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy
        assert "unsafe" not in policy


async def test_a_database_that_is_down_is_explained_without_its_password(client_of):
    url = f"postgresql://someone:hunter2@127.0.0.1:{free_port()}/log"
    reply = await (await client_of(url, headers=BEARER)).get("/")
    assert reply.status == 503
    assert "Connection refused" in await reply.text()
    assert "hunter2" not in await reply.text()


async def test_pages_appear_once_the_tables_do(db_url, client_of):
    client = await client_of(db_url, headers=BEARER)
    assert "graygate db upgrade" in await (await client.get("/")).text()
    schema.upgrade(connect(db_url))
    for path in ("", "log?outcome=flagged", "label", "holds", "audit"):
        assert (await client.get(f"/{path}")).status == 200
    assert "No policy has been loaded" in await (await client.get("/")).text()


async def test_a_stuck_page_delays_neither_holds_nor_the_kill_switch(operator, monkeypatch):
    entered, release, real = threading.Event(), threading.Event(), site.PAGES["log"]

    def stuck(visit):
        entered.set()
        release.wait(60)
        return real(visit)

    monkeypatch.setitem(site.PAGES, "log", stuck)
    slow = asyncio.create_task(operator.sees("log"))
    await asyncio.to_thread(entered.wait, 60)
    await operator.sees("holds")
    await operator.does("mode", **KILL)
    assert not slow.done()
    release.set()
    await slow


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("log?verdict=maybe", 400),
        ("log?until=soon", 400),
        ("log?until=0001-01-01T00:00", 200),
        ("log?until=2031-01-01T10:30&text=%00%ff&before=%27", 200),
        ("?range=1y", 400),
        ("audit?before=99999999999999999999", 400),
        ("policy", 400),
        ("policy?name=nothing", 404),
        ("session?id=nothing", 404),
        ("step?id=nothing", 404),
        ("thresholds?version=nothing", 404),
        ("label?sample=gone", 404),
    ],
)
async def test_an_odd_address_gets_a_plain_answer(operator, path, status):
    await operator.sees(path, status)


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (b"token=\xff", {"Content-Type": FORM}),
        (b"token=a", {"Content-Type": f"{FORM}; charset=unheard-of"}),
        (b"token=a", {"Content-Type": "multipart/form-data"}),
        (b"--a\r\n\r\ncut short", {"Content-Type": "multipart/form-data; boundary=a"}),
        (b"token=" + b"a" * 2**21, {"Content-Type": FORM}),
    ],
    ids=["bytes", "charset", "no boundary", "cut", "large"],
)
async def test_a_form_that_cannot_be_read_is_refused(stranger, body, headers):
    for path, own in (("/login", {}), ("/mode", BEARER)):
        reply = await stranger.post(path, data=io.BytesIO(body), headers=headers | own)
        assert reply.status == 400
        assert "form" in (await reply.json())["error"]
