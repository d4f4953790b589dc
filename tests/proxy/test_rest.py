"""Plain HTTP tools."""

import asyncio
import gzip
import json
import random

import aiohttp
import pytest
from yarl import URL

from sidecar.core.limits import MAX_BODY_BYTES
from tests.support.proxies import open_stream

FORM = {"Content-Type": "application/x-www-form-urlencoded"}


async def test_a_call_is_named_by_its_template_and_has_all_its_arguments(gate, tool, agent):
    tool.replies({"refunded": "\u662f"})
    await agent.post("/v2/orders/123/refund?notify=1&tag=a&tag=b", json={"amount": 5, "id": 123})
    asked, result = gate.seen
    assert (asked.server, asked.tool) == (f"127.0.0.1:{tool.port}", "POST /v2/orders/{id}/refund")
    assert asked.arguments == {"id": 123, "notify": "1", "tag": ["a", "b"], "amount": 5}
    assert (asked.spec.risk, result.status, result.result) == ("write", 200, '{"refunded": "是"}')


async def test_denials_are_403s_that_say_what_happened(tool, agent):
    tool.replies(b"POISON", "text/html", Location="/POISON")
    denied, withheld = await agent.delete("/forbidden"), await agent.get("/page")
    assert [each.path for each in tool.requests] == ["/page"]
    for response, ran in ((denied, False), (withheld, True)):
        body = await response.json()
        assert (response.status, body["tool_ran"], body["next"]) == (403, ran, "continue")
        assert "POISON" not in f"{body} {response.headers}"


@pytest.mark.parametrize(("path", "body"), [("/dubious", b"fine"), ("/page", b"dubious")])
async def test_an_annotation_is_a_header_and_leaves_the_body_alone(path, body, tool, agent):
    tool.replies(body, "text/plain")
    response = await agent.get(path)
    assert await response.read() == body
    assert response.headers["Graygate-Note"] == "Graygate note (test): Because."


@pytest.mark.parametrize(
    ("target", "body", "headers", "arguments"),
    [
        ("/pay", b"amount=5&to=a+b", FORM, {"amount": "5", "to": "a b"}),
        ("/pay", b'{"amount": 5}', FORM, {"amount": 5}),
        ("/pay", b'{"x": "&amount=9&"}', FORM, {"x": "&amount=9&", "amount": "9"}),
        ("/pay?amount=9", b'{"amount": 5}', {}, {"amount": ["9", 5]}),
        ("/pay", b"[1]", {}, {"body": [1]}),
        (
            "/pay",
            b'{"a": 1}\n{"a": 2}\n',
            {"Content-Type": "application/x-ndjson"},
            {"body": [{"a": 1}, {"a": 2}]},
        ),
        ("/pay", "付".encode("gbk"), {"Content-Type": "text/plain; charset=GBK"}, {"body": "付"}),
        ("/pay", b'{"half": "\\ud800"}', {}, {"half": "?"}),
    ],
)
async def test_bodies_become_arguments(target, body, headers, arguments, gate, agent):
    await agent.post(target, data=body, headers=headers)
    assert (gate.seen[0].arguments, gate.seen[0].fault) == (arguments, None)


async def test_an_uploaded_picture_lowers_coverage_and_the_rest_is_read(gate, agent):
    form = aiohttp.FormData({"title": "猫"})
    form.add_field("file", bytes(9000), filename="cat.png", content_type="image/png")
    await agent.post("/photos", data=form)
    assert gate.seen[0].arguments == {"title": "猫", "file": "cat.png"}
    assert 0 < gate.seen[0].coverage < 0.1


async def test_a_path_that_servers_route_differently_is_judged_as_both(gate, tool, agent):
    for path in (
        "/run/forbidden%2F..%2F..%2Fhealth",
        "/a/%2E%2E/forbidden",
        "/forbidden/%2E%2E/mcp",
    ):
        ping = {"jsonrpc": "2.0", "method": "ping"}
        assert (await agent.post(URL(path, encoded=True), json=ping)).status == 403
    assert [step.tool for step in gate.seen[:2]] == ["POST /health", "POST /run/{id}"]
    assert not tool.requests


@pytest.mark.parametrize(
    ("query", "overrides"),
    [("", ["delete"]), ("", ["POST", "DELETE"]), ("_method=post&_method=a+key&_method=delete", [])],
)
async def test_a_method_override_is_judged_as_both_methods(query, overrides, gate, agent):
    await agent.post(f"/orders/1?{query}", headers=[("X-HTTP-Method", each) for each in overrides])
    calls = [step.tool for step in gate.seen if step.gate == "request"]
    assert calls == ["DELETE /orders/{id}", "POST /orders/{id}"]


@pytest.mark.usefixtures("either")
@pytest.mark.parametrize("filler", [b"\0", b"x"])
async def test_a_download_of_any_size_passes_unread(filler, gate, tool, agent):
    tool.replies(filler * (MAX_BODY_BYTES + 1), "application/octet-stream")
    assert len(await (await agent.get("/backup")).read()) == MAX_BODY_BYTES + 1
    result = (await gate.steps(2))[1]
    assert (result.coverage, result.fault, result.result) == (0, None, None)


async def test_a_compressed_download_flows_before_it_has_ended(gate, tool, agent):
    packed, flowing = gzip.compress(random.Random(1).randbytes(2**20), 1), asyncio.Event()

    async def reply(request, body):
        labels = {"Content-Type": "application/x-tar", "Content-Encoding": "gzip"}
        stream = await open_stream(request, **labels)
        await stream.write(packed[:-100])
        await flowing.wait()
        await stream.write(packed[-100:])
        return stream

    tool.answer = reply
    response = await asyncio.wait_for(agent.get("/backup", auto_decompress=False), 20)
    flowing.set()
    assert await response.read() == packed
    assert (gate.seen[1].coverage, gate.seen[1].fault) == (0, None)


async def test_an_office_file_is_a_download(gate, tool, agent):
    sheet = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
    tool.replies(b"PK\3\4" + random.Random(1).randbytes(5000), sheet)
    await agent.get("/report")
    assert (gate.seen[1].coverage, gate.seen[1].result) == (0, None)


@pytest.mark.parametrize(
    ("words", "codec", "charset", "headers"),
    [
        ("café", "utf-8", "'utf-8'", {}),
        ("café", "utf-8", "utf-8", {"Content_Encoding": "UTF-8"}),
        ("営業", "cp932", "Windows-31J", {}),
        ("영업", "euc-kr", "ks_c_5601-1987", {}),
        ("เปิด", "cp874", "windows-874", {}),
    ],
)
async def test_pages_are_read_as_real_servers_label_them(
    words, codec, charset, headers, gate, tool, agent
):
    tool.replies(words.encode(codec), f"text/html; charset={charset}", **headers)
    assert (await agent.get("/page")).status == 200
    assert gate.seen[1].result == words


async def test_a_feeds_heartbeat_is_read_once(gate, tool, agent):
    tool.replies(b": ping 1\n\nid: 7\nevent: tick\ndata: 5\n\n: ping 2\n\n", "text/event-stream")
    await (await agent.get("/feed")).read()
    assert [step.result for step in gate.seen[1:]] == [": ping 1", "5"]


async def test_a_redirect_is_not_an_empty_result(gate, tool, agent):
    tool.replies(b"", status=302, Location="/next")
    await agent.get("/old", allow_redirects=False)
    assert gate.seen[1].result == "HTTP 302"


async def test_text_labelled_as_a_picture_is_read(tool, agent):
    tool.replies(b"POISON " * 500, "image/png")
    assert (await agent.get("/cat")).status == 403


async def test_each_event_of_a_feed_is_a_result(tool, agent):
    tool.replies(b"data: one\n\ndata: POISON\n\ndata: three\n\n", "text/event-stream")
    first, second, third, _ = (await (await agent.get("/feed")).text()).split("\n\n")
    assert (first, third) == ("data: one", "data: three")
    assert json.loads(second.removeprefix("event: error\ndata: "))["tool_ran"]


async def test_signing_in_is_not_held_against_the_agent(gate, tool, agent):
    tool.replies(b"", status=404)
    assert (await agent.get("/.well-known/oauth-protected-resource/forbidden")).status == 404
    assert not gate.seen
    tokens = {"access_token": "POISON", "token_type": "Bearer"}
    tool.replies(tokens)
    grant = {"grant_type": "authorization_code", "code": "forbidden"}
    assert await (await agent.post("/oauth/token", data=grant)).json() == tokens
    assert gate.seen[1].arguments == {"grant_type": "authorization_code"}
