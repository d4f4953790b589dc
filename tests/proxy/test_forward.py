"""The forward proxy: plain requests, tunnels, opened TLS, WebSockets and a company proxy."""

import asyncio
import ssl
from contextlib import asynccontextmanager

import aiohttp
import httpx
import pytest
from aiohttp import web

from sidecar.core.errors import Refusal
from sidecar.proxy.authority import Authority
from sidecar.proxy.hosts import Hosts
from sidecar.proxy.tunnels import Interception
from sidecar.proxy.upstreams import CompanyProxy, Upstreams
from tests.support.certificates import Ca
from tests.support.programs import free_port
from tests.support.proxies import Recorder, Tool, dial, proxy_for, raw_server


@pytest.fixture
def ours(tmp_path):
    return Ca(tmp_path, "ours")


@pytest.fixture
def theirs(tmp_path):
    return Ca(tmp_path, "theirs")


@pytest.fixture
async def secure(theirs):
    async with Tool().serving(theirs.server()) as serving:
        yield serving


def opening(gate, ours, roots, listed=("localhost",), passed=()):
    interception = Interception(Authority(ours.cert, ours.key), Hosts(listed), Hosts(passed))
    return proxy_for(gate, upstreams=Upstreams(extra_roots=roots), interception=interception)


@asynccontextmanager
async def tunnel(proxy, target, early=b""):
    async with dial(proxy) as (reader, writer):
        writer.write(b"CONNECT %s HTTP/1.0\r\n\r\n%s" % (target.partition("//")[2].encode(), early))
        yield int((await reader.readuntil(b"\r\n\r\n")).split()[1]), reader, writer


def summary(gate):
    return [(step.kind, step.server, step.tool) for step in gate.seen if step.gate == "request"]


async def test_plain_requests_are_judged_by_their_url(gate, tool):
    async with proxy_for(gate) as url, httpx.AsyncClient(proxy=url) as agent:
        assert (await agent.get(f"{tool.url}/orders/7?a=%2F")).json() == {"ok": True}
        assert (await agent.get(f"{tool.url}/forbidden")).status_code == 403
        async with aiohttp.request("GET", url) as misdirected:
            assert "HTTP_PROXY" in await misdirected.text()
    assert [each.raw_path for each in tool.requests] == ["/orders/7?a=%2F"]
    assert summary(gate)[0] == ("tool", f"127.0.0.1:{tool.port}", "GET /orders/{id}")


@pytest.mark.parametrize("line", [b"GET /forbidden HTTP/1.1", b"\r\nget  /forbidden\thttp/1.1"])
async def test_http_inside_a_tunnel_is_opened(line, gate, tool):
    request = line + b"\r\nHost: 127.0.0.1\r\n\r\n"
    async with proxy_for(gate) as url, tunnel(url, tool.url, request[:2]) as (_, reader, writer):
        await asyncio.sleep(0.4)  # long enough to be taken for another protocol
        writer.write(request[2:])
        assert (await reader.readline()).split()[1] in (b"403", b"400")
    assert not tool.requests


async def test_listed_hosts_are_opened_and_judged(gate, ours, theirs, secure):
    secure.replies(b"x" * 3_000_000, "text/plain")
    async with (
        opening(gate, ours, theirs.cert) as url,
        httpx.AsyncClient(proxy=url, verify=ours.client(), timeout=60) as agent,
    ):
        assert len((await agent.get(f"{secure.url}/page")).content) == 3_000_000
        assert (await agent.get(f"{secure.url}/forbidden")).status_code == 403
        await agent.get(f"{secure.url}/page", headers={"Host": "other.test"})
    server = f"localhost:{secure.port}"
    assert [each.host for each in secure.requests] == [server, "other.test"]
    assert [name for _, name, _ in summary(gate)] == [server, server, f"{server} (as other.test)"]


@pytest.mark.parametrize(("name", "trusted"), [("localhost", False), ("other.test", True)])
async def test_the_upstreams_certificate_is_always_verified(name, trusted, gate, ours, theirs):
    async with (
        Tool().serving(theirs.server(name)) as secure,
        opening(gate, ours, theirs.cert if trusted else None) as url,
        httpx.AsyncClient(proxy=url, verify=ours.client(), timeout=60) as agent,
    ):
        response = await agent.get(secure.url)
    assert (response.status_code, secure.requests) == (502, [])
    assert "certificate was refused" in response.text


@pytest.mark.usefixtures("either")
@pytest.mark.parametrize("lists", [(["*.test"], []), (["*"], ["localhost"])])
async def test_other_hosts_pass_untouched_as_unseen(lists, gate, ours, theirs, secure):
    async with (
        opening(gate, ours, None, *lists) as url,
        httpx.AsyncClient(proxy=url, verify=theirs.client(), timeout=60) as agent,
    ):
        assert (await agent.get(f"{secure.url}/forbidden")).status_code == 200
    assert summary(gate) == [("unseen", f"localhost:{secure.port}", "tls")]


async def test_a_policy_can_refuse_a_tunnel(gate, theirs, secure):
    gate.decide = lambda step: "blocked"
    async with proxy_for(gate) as url, tunnel(url, secure.url) as (_, _, writer):
        with pytest.raises(ssl.SSLError, match="ACCESS_DENIED"):
            await writer.start_tls(theirs.client(), server_hostname="localhost")


async def test_offering_only_http_2_does_not_get_a_listed_host_past(gate, ours, theirs, secure):
    context = theirs.client()
    context.set_alpn_protocols(["h2"])
    async with opening(gate, ours, None) as url, tunnel(url, secure.url) as (_, _, writer):
        with pytest.raises(ssl.SSLError):
            await writer.start_tls(context, server_hostname="localhost")
    assert "HTTP/1.1" in gate.seen[0].fault


async def test_a_rotated_ca_is_followed_and_a_bad_one_refused(gate, ours, theirs, secure, tmp_path):
    async with opening(gate, ours, theirs.cert) as url:
        for _ in range(2):
            async with httpx.AsyncClient(proxy=url, verify=ours.client(), timeout=60) as agent:
                assert (await agent.get(secure.url)).status_code == 200
            ours = Ca(tmp_path, "ours")
    with pytest.raises(Refusal, match="is not the key"):
        Authority(ours.cert, theirs.key)


@pytest.mark.usefixtures("either")
@pytest.mark.parametrize("greeting", [b"", b"220 hello\r\n"])
async def test_other_protocols_are_carried_both_ways(greeting, gate):
    async def talk(reader, writer):
        writer.write(greeting)
        writer.write((await reader.read())[::-1])

    data = bytes(range(256)) * 8000
    async with (
        raw_server(talk) as server,
        proxy_for(gate) as url,
        tunnel(url, server) as (_, reader, writer),
    ):
        assert await reader.readexactly(len(greeting)) == greeting
        writer.write(data)
        writer.write_eof()
        assert await reader.read() == data[::-1]
    assert [tool for *_, tool in summary(gate)] == ["tcp"]


@pytest.mark.usefixtures("either")
async def test_a_word_that_could_begin_a_request_still_gets_its_answer(gate):
    async def echo(reader, writer):
        while data := await reader.read(99):
            writer.write(data)

    async with (
        raw_server(echo) as server,
        proxy_for(gate) as url,
        tunnel(url, server) as (_, reader, writer),
    ):
        for word in (b"ping", b"pong"):
            writer.write(word)
            assert await reader.readexactly(4) == word
    assert [tool for *_, tool in summary(gate)] == ["tcp"]


async def test_a_tunnel_to_nowhere_fails_at_once():
    nowhere = f"//127.0.0.1:{free_port()}"
    async with proxy_for(Recorder()) as url, tunnel(url, nowhere) as (status, *_):
        assert status == 502


@pytest.mark.parametrize("encrypted", [False, True])
async def test_websockets_pass_as_unseen_and_can_be_refused(encrypted, gate, ours, theirs):
    async def echo(request, body):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        await socket.send_str("hello")
        await socket.send_str(await socket.receive_str())
        return socket

    async with (
        Tool().serving(theirs.server() if encrypted else None) as tool,
        opening(gate, ours, theirs.cert) as url,
        aiohttp.ClientSession(proxy=url) as agent,
    ):
        tool.answer = echo
        async with agent.ws_connect(tool.url, ssl=ours.client()) as socket:
            await socket.send_str("POISON")
            assert [await socket.receive_str() for _ in range(2)] == ["hello", "POISON"]
        assert summary(gate)[0][::2] == ("unseen", "websocket")
        gate.decide = lambda step: "blocked" if step.kind == "unseen" else "passed"
        with pytest.raises(aiohttp.WSServerHandshakeError, match="403"):
            await agent.ws_connect(tool.url, ssl=ours.client())


async def test_a_refused_upgrade_opens_no_tunnel(tool, url):
    async with dial(url) as (reader, writer):
        writer.write(
            b"GET / HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
        )
        await reader.readuntil(b"}")
        writer.write(b"GET /forbidden HTTP/1.1\r\nHost: a\r\n\r\n")
        assert b" 403 " in await reader.readline()
    assert len(tool.requests) == 1


@pytest.mark.usefixtures("either")
@pytest.mark.parametrize(
    "host", ["127.0.0.1", "localhost", "0.0.0.0", "[::ffff:127.0.0.1]", "127.1"]
)
async def test_the_proxy_never_forwards_to_its_own_ports(host, gate, tool):
    upstreams = Upstreams()
    upstreams.own_ports.append(("0.0.0.0", tool.port))  # stands for the admin port
    async with proxy_for(gate, upstreams=upstreams) as url:
        for port in (tool.port, int(url.rpartition(":")[2])):
            async with dial(url) as (reader, writer):
                writer.write(f"GET http://{host}:{port}/ HTTP/1.1\r\nHost: a\r\n\r\n".encode())
                assert b"own ports" in await reader.readuntil(b"}")
            async with tunnel(url, f"//{host}:{port}") as (status, *_):
                assert status == 403
    assert not tool.requests


async def test_a_company_proxy_carries_requests_tunnels_and_opened_tls(gate, ours, theirs, tool):
    """The names resolve nowhere, so only the company proxy can have reached the tools."""
    heads = []

    async def pump(reader, writer):
        while data := await reader.read(2**16):
            writer.write(data)

    async def company(reader, writer):
        heads.append(head := await reader.readuntil(b"\r\n\r\n"))
        if b"Proxy-Authorization: Basic dTpwQHNz\r\n" not in head:
            return writer.write(b"HTTP/1.1 407 No\r\n\r\n")
        tunnels = head.startswith(b"CONNECT")
        async with dial(secure.url if tunnels else tool.url) as onward:
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n") if tunnels else onward[1].write(head)
            return await asyncio.gather(pump(reader, onward[1]), pump(onward[0], writer))

    both = ours.client()
    both.load_verify_locations(theirs.cert)
    interception = Interception(Authority(ours.cert, ours.key), Hosts(["a.shop.invalid"]), Hosts())
    async with (
        Tool().serving(theirs.server("*.shop.invalid")) as secure,
        raw_server(company) as via,
    ):
        chain = CompanyProxy.parse(via.replace("//", "//u:p%40ss@"))
        upstreams = Upstreams(chain, theirs.cert)
        async with (
            proxy_for(gate, upstreams=upstreams, interception=interception) as url,
            httpx.AsyncClient(proxy=url, verify=both, timeout=60) as agent,
        ):
            for origin in (
                "http://shop.invalid",
                "https://a.shop.invalid",
                "https://b.shop.invalid",
                tool.url,
            ):
                assert (await agent.get(f"{origin}/x")).json() == {"ok": True}
    assert [head.split()[1] for head in heads] == [
        b"http://shop.invalid/x",
        b"a.shop.invalid:443",
        b"b.shop.invalid:443",
    ]
    assert [kind for kind, *_ in summary(gate)] == ["tool", "tool", "unseen", "tool"]
    assert not any("Proxy-Authorization" in each.headers for each in secure.requests)
