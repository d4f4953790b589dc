"""Harmless traffic is the same with the proxy as without it, in shadow and under enforcement."""

import asyncio
import gzip
import json
import random
import zlib

import aiohttp
import brotli
import pytest
from aiohttp import web

from sidecar.protocols.compression import zstd
from sidecar.proxy.hosts import parse_origin
from sidecar.proxy.reverse import Reverse
from tests.support.programs import free_port
from tests.support.proxies import (
    answer,
    call,
    dial,
    event,
    open_stream,
    proxy_for,
    raw_server,
    rpc,
)

pytestmark = pytest.mark.usefixtures("either")

SSE = "text/event-stream"
CODINGS = {
    "gzip": gzip.compress,
    "deflate": zlib.compress,
    "br": brotli.compress,
    "zstd": zstd.compress,
    "gzip, br": lambda data: brotli.compress(gzip.compress(data)),
}


async def test_heads_are_the_same_bytes_on_both_sides(gate):
    target = b"//a/../b%2Fc?q=a+b%20c%2F&&x"
    fields = b"x-odd: caf\xe9\r\nX-ODD: two\r\nCookie: a=1\r\nContent-Length: 2\r\n"
    reply = (
        b"HTTP/1.1 307 Over There\r\nlocation: /next\r\nSet-Cookie: a=1\r\nSet-Cookie: b=\xe9\r\n"
        b"Content-Length: 2\r\n\r\nok"
    )
    received = []

    async def talk(reader, writer):
        while True:
            received.append(await reader.readuntil(b"\r\n\r\nhi"))
            writer.write(reply)

    async with (
        raw_server(talk) as tool,
        proxy_for(gate, tool) as url,
        dial(url) as (reader, writer),
    ):
        for _ in range(2):
            ours = b"Graygate-Goal: secret\r\nGraygate-Session: s\r\n"
            writer.write(
                b"PUT %s HTTP/1.1\r\nHost: localhost\r\n%s%s\r\nhi" % (target, ours, fields)
            )
            assert await reader.readexactly(len(reply)) == reply
    host = tool.removeprefix("http://").encode()
    assert received == [b"PUT %s HTTP/1.1\r\nHost: %s\r\n%s\r\nhi" % (target, host, fields)] * 2


@pytest.mark.parametrize(
    ("start", "fields", "arguments"),
    [
        (b"LIST /secrets", b"", {}),
        ("GET /search?q=北京".encode(), b"", {"q": "北京"}),  # as curl sends it
        (b"GET /search", b"User-Agent: a\r\nuser-agent: b\r\n", {}),
    ],
)
async def test_unusual_heads_that_servers_take_are_carried(start, fields, arguments, gate):
    reply, received = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok", []

    async def talk(reader, writer):
        while True:
            received.append(await reader.readuntil(b"\r\n\r\nhi"))
            writer.write(reply)

    async with (
        raw_server(talk) as tool,
        proxy_for(gate, tool) as url,
        dial(url) as (reader, writer),
    ):
        rest = b" HTTP/1.1\r\nHost: %s\r\n%%sContent-Length: 2\r\n\r\nhi" % tool[7:].encode()
        sent = [b"PUT /usual" + rest % b"", *[start + rest % fields] * 2]
        for request in sent:
            for part in (request[:2], request[2:]):
                writer.write(part)
                await asyncio.sleep(0.01)
            assert await reader.readexactly(len(reply)) == reply
    assert received == sent
    assert (gate.seen[2].arguments, gate.seen[2].fault) == (arguments | {"body": "hi"}, None)


@pytest.mark.parametrize(
    "fields",
    [
        b"Content-Length: 0\r\nContent-Length: 5",
        b"Content-Length: 5\r\nTransfer-Encoding: chunked",
        b"Content-Type: a/b\r\nContent-Type: c/d",
        b"Host: other",
    ],
)
async def test_a_head_that_could_smuggle_a_request_is_refused(fields, tool, url):
    async with dial(url) as (reader, writer):
        writer.write(b"POST /a HTTP/1.1\r\nHost: localhost\r\n%s\r\n\r\n0\r\n\r\n" % fields)
        assert b" 400 " in await reader.readline()
    assert not tool.requests


async def test_tls_to_the_plain_port_fails_at_once(url):
    async with dial(url) as (reader, writer):
        writer.write(b"\x16\x03\x01\x02\x00\x01")
        assert b" 400 " in await reader.readline()


def pieces(data, chance):
    cuts = sorted(chance.sample(range(1, len(data)), chance.randint(0, 12)))
    return [data[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]


async def test_streams_cut_anywhere_arrive_the_same_and_are_read_the_same(gate, tool, agent):
    async def in_pieces(data):
        for piece in pieces(data, chance):
            yield piece
            await asyncio.sleep(0.001)

    async def reply(request, body):
        stream = await open_stream(request, **{"Content-Type": content_type})
        async for piece in in_pieces(sent):
            await stream.write(piece)
        return stream

    tool.answer, chance = reply, random.Random(5)
    for number in range(40):
        words, end = f"营业时间 {number}", chance.choice(["\n", "\r", "\r\n"])
        result = json.dumps(answer(words) | {"x": 2**70}, ensure_ascii=False)
        lines = [": hi", "", "id: 1", "data:", "", "retry: 5", f"data:{result}", "", ": bye", ""]
        content_type = chance.choice([SSE, SSE, "application/json"])
        sent = (end.join(lines) if content_type == SSE else result).encode()
        asked = json.dumps(call("hours", where=words), ensure_ascii=False, indent=1).encode()
        async with agent.post("/mcp", data=in_pieces(asked)) as response:
            assert await response.read() == sent
        assert tool.bodies[-1] == asked
        request, seen = (await gate.steps(2 * number + 2))[2 * number :]
        assert (request.arguments, seen.tool, seen.result) == ({"where": words}, "hours", words)


@pytest.mark.parametrize("end", ["\n", "\r", "\r\n"])
async def test_each_event_arrives_before_the_next_is_sent(end, tool, agent):
    events = [
        event(rpc("notifications/progress", None), end),
        event(rpc("elicitation/create"), end),
    ]
    events += [events[0][:-1], events[0][-1:]] if end == "\r\n" else []
    events += [event(answer("done"), end)]
    arrived = asyncio.Semaphore(0)

    async def reply(request, body):
        stream = await open_stream(request)
        for each in events:
            await arrived.acquire()
            await stream.write(each)
        return stream

    tool.answer = reply
    async with agent.post("/mcp", json=call("slow")) as response:
        for each in events:
            arrived.release()
            assert await response.content.readexactly(len(each)) == each


@pytest.mark.parametrize("content_type", ["application/json", SSE])
async def test_large_messages_are_delivered_and_judged(content_type, gate, tool, agent):
    result = answer("y" * 10_000_000)
    sent = event(result) if content_type == SSE else json.dumps(result).encode()
    tool.replies(sent, content_type)
    async with agent.post("/mcp", json=call("copy", text="x" * 2_000_000)) as response:
        assert await response.read() == sent
    request, seen = await gate.steps(2)
    assert (len(request.arguments["text"]), len(seen.result)) == (2_000_000, 10_000_000)


@pytest.mark.parametrize("coding", CODINGS)
async def test_a_compressed_result_stays_compressed_and_is_judged(coding, gate, tool, agent):
    sent = CODINGS[coding](json.dumps(answer("Nine to five.")).encode())
    tool.replies(sent, Content_Encoding=coding)
    async with agent.post("/mcp", json=call("hours"), auto_decompress=False) as response:
        assert (response.headers["Content-Encoding"], await response.read()) == (coding, sent)
    assert (await gate.steps(2))[1].result == "Nine to five."


async def test_a_compressed_stream_matches_its_headers(gate, tool, agent):
    tool.replies(gzip.compress(event(answer("Nine."))), SSE, Content_Encoding="gzip")
    async with agent.post("/mcp", json=call("hours")) as response:
        assert await response.read() == event(answer("Nine."))
    assert (await gate.steps(2))[1].result == "Nine."


@pytest.mark.parametrize(("status", "body"), [(401, b"Sign in"), (404, b"{}"), (202, b"")])
async def test_statuses_and_challenges_are_relayed(status, body, tool, agent):
    tool.replies(body, "text/plain", status, WWW_Authenticate='Bearer scope="x"')
    async with agent.post("/mcp", json=call("hours")) as response:
        assert (response.status, await response.read()) == (status, body)
        assert response.headers["WWW-Authenticate"] == 'Bearer scope="x"'


@pytest.mark.parametrize(("method", "status"), [("HEAD", 200), ("GET", 204), ("GET", 304)])
async def test_replies_without_a_body_leave_the_connection_usable(method, status, tool, agent):
    tool.replies(b"{}" if status == 200 else b"", status=status)
    for _ in range(2):
        async with agent.request(method, "/orders") as response:
            assert (response.status, await response.read()) == (status, b"")


async def test_an_offer_of_http_2_is_declined_as_javas_client_expects(tool, agent):
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": ""}
    for _ in range(2):
        assert (await agent.post("/notes", data=b"hello", headers=offer)).status == 200
    assert tool.bodies == [b"hello"] * 2
    assert "Upgrade" not in tool.requests[0].headers


async def test_expect_continue_and_http_1_0(tool, agent, url):
    async with agent.post("/notes", data=b"hello", expect100=True) as response:
        assert (await response.json(), tool.bodies) == ({"ok": True}, [b"hello"])

    async def unsized(request, body):
        stream = await open_stream(request, **{"Content-Type": "text/plain"})
        await stream.write(b"all")
        return stream

    tool.answer = unsized
    async with dial(url) as (reader, writer):
        writer.write(b"GET /notes HTTP/1.0\r\n\r\n")
        assert (await reader.read()).endswith(b"\r\n\r\nall")


@pytest.mark.parametrize("begun", [False, True])
async def test_a_client_that_leaves_closes_the_upstream_connection(begun, gate):
    asked, closed = asyncio.Event(), asyncio.Event()

    async def talk(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n" * begun)
        asked.set()
        await reader.read()
        closed.set()

    async with raw_server(talk) as tool, proxy_for(gate, tool) as url:
        async with dial(url) as (_, writer):
            writer.write(b"GET /slow HTTP/1.1\r\nHost: localhost\r\n\r\n")
            await asked.wait()
        await closed.wait()


async def test_a_cut_is_visible_nothing_is_sent_twice_and_the_proxy_lives_on(gate):
    progress = event(rpc("notifications/progress", None))
    replies = [
        b"Content-Type: application/json\r\nContent-Length: 99\r\n\r\n" + b'{"result":',
        b"Content-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n"
        % (len(progress), progress),
        None,
        b"Content-Length: 2\r\n\r\nok",
    ]

    async def talk(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        if reply := replies.pop(0):
            writer.write(b"HTTP/1.1 200 OK\r\n" + reply)

    async with (
        raw_server(talk) as tool,
        proxy_for(gate, tool) as url,
        aiohttp.ClientSession(url) as agent,
    ):
        async with agent.get("/orders") as response:
            if gate.enforcing:
                assert "cut the reply short" in (await response.json())["message"]
            else:
                with pytest.raises(aiohttp.ClientPayloadError):
                    await response.read()
        async with dial(url) as (reader, writer):
            writer.write(
                b"GET /mcp HTTP/1.1\r\nHost: localhost\r\nAccept: text/event-stream\r\n\r\n"
            )
            assert (await reader.read()).endswith(progress + b"\r\n")
        assert (await agent.get("/orders")).status == 502
        assert await (await agent.get("/orders")).text() == "ok"
    assert gate.seen[1].fault == "the upstream cut the reply short"


@pytest.mark.parametrize("chunked", [False, True])
async def test_a_tool_that_hangs_up_before_a_slow_client_has_read_loses_nothing(chunked, gate):
    data = random.Random(1).randbytes(1000)
    part = b"3e8\r\n%s\r\n" % data if chunked else data

    async def talk(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        framing = b"Transfer-Encoding: chunked\r\n" * chunked
        writer.write(
            b"HTTP/1.1 200 OK\r\n%s\r\n%s%s" % (framing, part * 12_000, b"0\r\n\r\n" * chunked)
        )

    async with (
        raw_server(talk) as tool,
        proxy_for(gate, tool) as url,
        aiohttp.request("GET", url) as response,
    ):
        await asyncio.sleep(0.1)
        assert await response.read() == data * 12_000


async def test_an_unreachable_tool_is_a_502_and_a_failed_result(gate):
    nowhere = f"http://127.0.0.1:{free_port()}"
    async with proxy_for(gate, nowhere) as url, aiohttp.ClientSession(url) as agent:
        assert (await agent.post("/mcp", json=call("hours"))).status == 502
    assert [(step.tool, step.failed) for step in gate.seen] == [("hours", False), ("hours", True)]


async def test_a_client_that_does_not_read_holds_up_only_its_own_tool(tool, agent, url):
    written, stalled = 0, asyncio.Event()

    async def reply(request, body):
        nonlocal written
        if request.path != "/video":
            return web.Response(text="quick")
        stream = await open_stream(request, **{"Content-Type": "video/mp4"})
        while written < 2**28:
            try:
                await asyncio.wait_for(stream.write(bytes(2**16)), 0.3)
            except TimeoutError:
                break
            written += 2**16
        stalled.set()
        return await asyncio.Event().wait()

    tool.answer = reply
    async with dial(url) as (_, writer):
        writer.write(b"GET /video HTTP/1.1\r\nHost: localhost\r\n\r\n")
        await stalled.wait()
        assert await (await agent.get("/other")).text() == "quick"
    assert written < 2**26  # what the kernel's buffers take


@pytest.mark.parametrize(
    ("host", "status"), [("localhost:1", 200), ("[::1]", 200), ("proxy", 200), ("evil.test", 421)]
)
async def test_a_rebound_host_is_refused_and_origin_is_kept(host, status, tool, agent):
    response = await agent.get("/x", headers={"Host": host, "Origin": "http://page.test"})
    assert response.status == status
    seen = [(each.host, each.headers["Origin"]) for each in tool.requests]
    assert seen == [(f"127.0.0.1:{tool.port}", "http://page.test")] * (status == 200)


async def test_host_can_be_kept(gate, tool):
    keeping = Reverse(parse_origin(tool.url), keep_host=True)
    async with proxy_for(gate, keeping) as url, aiohttp.ClientSession(url) as agent:
        await agent.get("/", headers={"Host": "tools.test"})
    assert tool.requests[0].host == "tools.test"


async def test_the_tools_own_address_does_not_lead_around_the_proxy(tool, agent, url):
    tool.replies(b"", status=307, Location=f"{tool.url}/mcp/?a=1")
    response = await agent.get("/x", allow_redirects=False)
    assert response.headers["Location"] == f"{url}/mcp/?a=1"

    async def reply(request, body):
        stream = await open_stream(request)
        for byte in f"event: endpoint\r\ndata: {tool.url}/messages?s=1\r\n\r\n".encode():
            await stream.write(bytes([byte]))
            await asyncio.sleep(0.001)
        return stream

    tool.answer = reply
    response = await agent.get("/sse", headers={"Accept": SSE})
    assert await response.text() == f"event: endpoint\r\ndata: {url}/messages?s=1\r\n\r\n"
