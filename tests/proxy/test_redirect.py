"""An agent that knows of no proxy, caught by nftables in network namespaces of the test's own."""

import json
import os
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import pytest

from tests.support.certificates import Ca
from tests.support.programs import GRAYGATE, eventually, graygate, need
from tests.support.proxies import Running

V4, V6 = "192.0.2.2", "[2001:db8::2]"
TOOLS = """
import asyncio, sys
from pathlib import Path
from aiohttp import web
from sidecar.proxy.authority import Authority

async def main():
    async def greet(request):
        return web.Response(text=f"hello {request.host}")

    authority, loop = Authority(*map(Path, sys.argv[1:])), asyncio.get_running_loop()
    contexts = {443: authority.context("shop.test"), 444: authority.context("bank.test")}
    for port in (80, 81, 443, 444):
        await loop.create_server(web.Server(greet), port=port, ssl=contexts.get(port))
    print(flush=True)
    await asyncio.Event().wait()

asyncio.run(main())
"""


def ip(words):
    subprocess.run([need("ip"), *words.split()], check=True)


@pytest.fixture(scope="module")
def namespaces():
    if sys.platform != "linux" or os.geteuid():
        pytest.skip("network namespaces need root on Linux")
    for program in ("nft", "setpriv", "curl"):
        need(program)
    names = pod, tool = [f"graygate-{role}-{uuid.uuid4().hex[:6]}" for role in ("pod", "tool")]
    try:
        for name in names:
            ip(f"netns add {name}")
        ip(f"-n {pod} link add eth0 type veth peer name eth0 netns {tool}")
        for number, name in enumerate(names, 1):
            ip(f"-n {name} address add 192.0.2.{number}/24 dev eth0")
            ip(f"-n {name} address add 2001:db8::{number}/64 dev eth0 nodad")
            ip(f"-n {name} link set lo up")
            ip(f"-n {name} link set eth0 up")
        yield [["ip", "netns", "exec", name] for name in names]
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name])


class Pod:
    def __init__(self, inside, proxy, folder):
        self.inside, self.proxy, self.folder = inside, proxy, folder

    def curl(self, url, *options):
        agent = ["setpriv", "--reuid", "1000", "--regid", "1000", "--clear-groups"]
        command = [*self.inside, *agent, "curl", "-qsgm", "60", "--noproxy", "*", *options, url]
        return subprocess.run(command, capture_output=True, text=True).stdout

    def logged(self, server):
        sql = f"SELECT tool FROM steps WHERE server = '{server}' AND gate = 'request'"
        return {tool for (tool,) in eventually(lambda: self.proxy.rows(sql))}


@pytest.fixture(scope="module")
def pod(namespaces):
    inside, outside = namespaces
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)  # the agent reads the CAs' certificates
        ours, theirs = Ca(folder, "ours"), Ca(folder, "theirs")
        tls = ["--ca-cert", ours.cert, "--ca-key", ours.key, "--upstream-ca", theirs.cert]
        options = ["--redirect-port", "8702", "--open-hosts", "shop.test", *tls]
        serve = [*outside, sys.executable, "-c", TOOLS, theirs.cert, theirs.key]
        with (
            Running(folder, *options, mode="enforce", prefix=inside) as proxy,
            subprocess.Popen(serve, stdout=subprocess.PIPE) as tools,
        ):
            try:
                assert tools.stdout.readline()
                for _ in range(2):  # the second replaces the first
                    rules = ["redirect", "--exempt-uids", "0", "--exclude-ports", "81"]
                    subprocess.run([*inside, *GRAYGATE, *rules], check=True)
                yield Pod(inside, proxy, folder)
            finally:
                tools.kill()


@pytest.mark.parametrize("address", [V4, V6])
def test_http_is_judged(address, pod):
    assert pod.curl(f"http://{address}/orders/1") == f"hello {address}"
    assert json.loads(pod.curl(f"http://{address}/forbidden"))["tool_ran"] is False
    assert pod.logged(address) == {"GET /orders/{id}", "GET /forbidden"}


@pytest.mark.parametrize("address", [V4, V6])
def test_listed_tls_is_opened(address, pod):
    options = ["--resolve", f"shop.test:443:{address}", "--cacert", pod.folder / "ours.crt"]
    assert pod.curl("https://shop.test/orders", *options) == "hello shop.test"
    assert "did not run" in pod.curl("https://shop.test/forbidden", *options)
    assert "GET /forbidden" in pod.logged("shop.test")


def test_other_tls_is_carried_and_a_name_is_not_taken_on_trust(pod):
    options = ["--resolve", f"bank.test:444:{V4}", "--cacert", pod.folder / "theirs.crt"]
    assert pod.curl("https://bank.test:444/forbidden", *options) == "hello bank.test:444"
    assert pod.logged(f"{V4}:444 (as bank.test)") == {"tls"}


def test_an_excluded_port_goes_direct_and_the_redirect_port_is_no_way_in(pod):
    assert pod.curl(f"http://{V4}:81/forbidden") == f"hello {V4}:81"
    assert pod.curl("http://127.0.0.1:8702/") == ""


def test_rules_without_an_exempt_uid_would_loop():
    assert "--exempt-uids" in graygate("redirect", "--print", check=False).stderr
