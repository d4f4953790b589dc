"""`graygate console`, and the same pages on a proxy's admin port."""

import asyncio
import os
import re
import signal
import subprocess
import sys
from urllib.parse import parse_qsl, urlsplit

import aiohttp
import pytest

from tests.support.consoles import BEARER, TOKEN, Console, RecentLog
from tests.support.logs import version_of
from tests.support.programs import GRAYGATE, eventually, free_port
from tests.support.proxies import Running, Tool, call


async def signs_in(link):
    fields = dict(parse_qsl(urlsplit(link).fragment))
    async with aiohttp.request("POST", link, data=fields, allow_redirects=False) as reply:
        return reply.status == 303


@pytest.fixture
def opened(tmp_path, monkeypatch):
    """The addresses that a browser was asked to open."""
    browser, addresses = tmp_path / "browser", tmp_path / "opened"
    addresses.touch()
    browser.write_text(f'#!/bin/sh\necho "$1" >> {addresses}\n')
    browser.chmod(0o700)
    monkeypatch.setenv("BROWSER", str(browser))
    return lambda: addresses.read_text().split()


async def test_with_no_token_and_no_database_it_serves_and_prints_a_link(opened):
    url = f"postgresql://someone@127.0.0.1:{free_port()}/log"
    with Console(url, "--open", token=None) as console:
        assert console.get("healthz") == "ok\n"
        assert [await signs_in(console.link) for _ in range(2)] == [True, True]
        [once] = eventually(opened)
        assert [await signs_in(once) for _ in range(2)] == [True, False]
    assert console.process.returncode == 0


def test_it_promotes_policies_in_every_scope_and_prints_no_token(tmp_path):
    log = RecentLog(f"sqlite:///{tmp_path / 'log.db'}")
    version = version_of(rollout="{shadow_for: 1s, max_false_block: 0.2}")
    for scope in ("a", "b"):
        log.load(version, scope=scope)
        log.add(version, steps=500, scope=scope)
    with Console(log.url) as console:
        assert TOKEN not in console.link
        eventually(lambda: len(log.events("promote")) == 2)
        assert "enforce 5%" in console.get("")


async def test_a_call_held_by_a_proxy_is_released_on_its_admin_port(tmp_path):
    (tmp_path / "big.yaml").write_text(
        "{name: big, gate: request, mode: enforce, on_review: hold, hold_for: 2m,"
        " rules: [{if: args.amount > 500, then: review}]}"
    )
    environment = os.environ | {"GRAYGATE_ADMIN_TOKEN": TOKEN}
    async with Tool().serving() as tool, aiohttp.ClientSession() as client:
        arguments = ("--upstream", tool.url, "--policies", tmp_path)
        with Running(tmp_path / "proxy", *arguments, env=environment) as proxy:

            async def held():
                reply = await client.get(f"{proxy.admin}/holds", headers=BEARER)
                return re.findall('id="hold-(.*?)"', await reply.text())

            calling = asyncio.ensure_future(client.post(proxy.url, json=call("pay", amount=900)))
            while not (ids := await held()):
                await asyncio.sleep(0.05)
            approval = {"id": ids[0], "decision": "approved"}
            assert (await client.post(f"{proxy.admin}/holds", data=approval)).status == 401
            assert not tool.requests
            await client.post(f"{proxy.admin}/holds", data=approval, headers=BEARER)
            await (await calling).read()
            assert b"900" in tool.bodies[0]
            assert (await client.get(f"{proxy.admin}/healthz")).status == 200


def test_mounting_loads_none_of_the_pages():
    code = (
        "import sys, aiohttp.web, sidecar.cli.main, sidecar.console.mount as m;"
        "m.Mount(aiohttp.web.Application(), 'sqlite:///x', 't');"
        "sys.exit('jinja2' in sys.modules or 'sidecar.console.pages' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


async def test_the_demo_opens_it_on_its_traffic_and_ends_cleanly(opened, tmp_path):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    environment = os.environ | {"TMPDIR": str(scratch)}
    with subprocess.Popen([*GRAYGATE, "demo", "--console"], env=environment, **pipes) as demo:
        try:
            link = next(line for line in demo.stdout if "console is at" in line).split()[-1]
            bearer = {"Authorization": f"Bearer {re.search('token=([^&]*)', link)[1]}"}
            log = link.partition("login")[0] + "log?outcome=stopped"
            async with aiohttp.request("GET", log, headers=bearer) as reply:
                assert "DROP TABLE customers" in await reply.text()
            eventually(opened)
        finally:
            demo.send_signal(signal.SIGINT)
        assert "Traceback" not in demo.communicate()[1]
    assert demo.returncode == 0
    assert not list(scratch.glob("graygate-demo-*"))
