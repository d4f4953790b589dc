"""Whatever a server would run, or a client would read, is judged or refused."""

import base64
import gzip
import json

import brotli
import pytest

from sidecar.core.limits import MAX_BODY_BYTES
from tests.support.proxies import answer, call, event, rpc, text

CALL = json.dumps(call("forbidden"))
PLAIN = CALL.encode()
JSON = {"Content-Type": "application/json"}
GZIP = JSON | {"Content-Encoding": "gzip"}

SPELLINGS = {
    "plain": (PLAIN, JSON),
    "batch": (json.dumps([rpc("ping", 2), call("forbidden")]).encode(), JSON),
    "nested batch": (b"[[%s]]" % PLAIN, JSON),
    "notification": (json.dumps(call("forbidden", None)).encode(), JSON),
    "gzip": (gzip.compress(PLAIN), GZIP),
    "two gzip members": (gzip.compress(b" ") + gzip.compress(PLAIN), GZIP),
    "brotli": (brotli.compress(PLAIN), JSON | {"Content-Encoding": "BR"}),
    "falsely gzip": (PLAIN, GZIP),
    "unknown coding": (PLAIN, JSON | {"Content-Encoding": "lzma"}),
    "bom": (CALL.encode("utf-8-sig"), JSON),
    "utf-16": (CALL.encode("utf-16"), JSON),
    "utf-16-be": (CALL.encode("utf-16-be"), {"Content-Type": "image/png"}),
    "utf-32": (CALL.encode("utf-32-le"), JSON),
    "utf-7": (PLAIN.replace(b"forb", b"+AGY-orb"), {"Content-Type": "text/json; charset=utf-7"}),
    "false charset": (PLAIN, {"Content-Type": "application/json; charset=utf-16"}),
    "nan": (PLAIN.replace(b"{}", b'{"x": NaN}'), JSON),
    "escapes": (PLAIN.replace(b"forb", b"\\u0066orb").replace(b"/", b"\\/"), JSON),
    "first name wins": (PLAIN.replace(b'"arguments"', b'"name": "add", "arguments"'), JSON),
    "last name wins": (PLAIN.replace(b'"name"', b'"name": "add", "name"'), JSON),
    "name in capitals": (PLAIN.replace(b'"name"', b'"name": "add", "NAME"'), JSON),
    "method in capitals": (PLAIN.replace(b'"method"', b'"method": "ping", "Method"'), JSON),
    "method in a list": (PLAIN.replace(b'"tools/call"', b'["tools/call"]'), JSON),
    "no version": (PLAIN.replace(b'"jsonrpc": "2.0", ', b""), JSON),
    "positional": (json.dumps(rpc("tools/call") | {"params": ["forbidden"]}).encode(), JSON),
    "trailing text": (PLAIN + b" x", {"Content-Type": "text/plain"}),
    "two values": (json.dumps(rpc("ping")).encode() + b"\n" + PLAIN, JSON),
    "bad utf-8": (PLAIN.replace(b"{}", b'{"x": "%s"}' % (b"\xff" * 2000)), {"Content-Type": "a/b"}),
    "misleading name": (PLAIN, JSON | {"Mcp-Method": "ping", "Mcp-Name": "add"}),
    "as a form": (PLAIN, {"Content-Type": "application/x-www-form-urlencoded"}),
    "as a picture": (PLAIN, {"Content-Type": "image/png"}),
    "as an upgrade": (PLAIN, JSON | {"Connection": "Upgrade", "Upgrade": "h2c"}),
    "as a websocket": (PLAIN, JSON | {"Connection": "Upgrade", "Upgrade": "websocket"}),
    "too deep": (PLAIN.replace(b"{}", b'{"x": %s%s}' % (b"[" * 200, b"]" * 200)), JSON),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
async def test_a_forbidden_call_is_stopped_however_it_is_written(spelling, gate, tool, agent):
    body, headers = SPELLINGS[spelling]
    tool.replies([answer({}, 1), answer({}, 2)])
    gate.enforcing = ("request",)
    for path in ("/mcp", "/unusual", "/v1/messages"):
        for chunked in (None, True):
            response = await agent.post(path, data=body, headers=headers, chunked=chunked)
            assert "Graygate" in await response.text()
    methods = {message["method"] for body in tool.bodies for message in json.loads(body)}
    assert methods <= {"ping"}


async def test_a_repeated_key_is_refused_to_the_request_that_waits(agent):
    response = await agent.post("/mcp", data=SPELLINGS["last name wins"][0])
    denial = await response.json()
    assert (response.status, denial["id"], denial["result"]["isError"]) == (200, 1, True)


@pytest.mark.parametrize(
    ("method", "body", "headers"),
    [
        ("POST", rpc("ping"), {}),
        ("POST", call("harmless"), {}),
        ("DELETE", None, {"Mcp-Session-Id": "1"}),
        ("GET", None, {"Accept": "text/event-stream"}),
        ("GET", None, {"Connection": "Upgrade", "Upgrade": "websocket"}),
    ],
)
async def test_a_rest_call_cannot_dress_up_as_mcp(method, body, headers, tool, agent):
    response = await agent.request(method, "/forbidden", json=body, headers=headers)
    assert "the tool did not run" in await response.text()
    assert not tool.requests


@pytest.mark.parametrize(
    ("method", "target", "body", "headers"),
    [
        ("DELETE", "/repos/forbidden/mcp", None, {"Mcp-Session-Id": "1"}),
        ("POST", "/repos/forbidden/mcp", rpc("ping"), {"X-HTTP-Method-Override": "DELETE"}),
        ("POST", "/admin.php/mcp?do=forbidden", rpc("ping"), {}),
        ("GET", "/admin.php/sse?do=forbidden", None, {"Accept": "text/event-stream"}),
    ],
)
async def test_a_path_that_ends_like_mcps_is_no_disguise(
    method, target, body, headers, tool, agent
):
    response = await agent.request(method, target, json=body, headers=headers)
    assert "the tool did not run" in await response.text()
    assert not tool.requests


def form_part(head, value=b"forbidden"):
    return b'--b\r\nContent-Disposition: form-data; name="do"%s%s\r\n--b--' % (head, value)


FORM = {"Content-Type": "application/x-www-form-urlencoded"}
PARTS = {"Content-Type": "multipart/form-data; boundary=b"}
QUOTED = b"\r\nContent-Transfer-Encoding: quoted-printable\r\n\r\n"
PLAIN_CALLS = {
    "form that opens like utf-16": ("/run", b"a\0=1&do=forbidden", FORM),
    "text that opens like utf-16": ("/run", b"\xff\xfe\nforbidden", {}),
    "declared utf-16": (
        "/run",
        "付付 forbidden".encode("utf-16-le"),
        {"Content-Type": "text/plain; charset=utf-16le"},
    ),
    "second coding": (
        "/run",
        gzip.compress(b"forbidden " * 9),
        [("Content-Encoding", "identity"), ("Content-Encoding", "gzip")],
    ),
    "quoted part": ("/run", form_part(QUOTED, b"=66orbidden"), PARTS),
    "renamed part": ("/run", form_part(b"; name*=UTF-8''forbidden\r\n\r\n", b"1"), PARTS),
    "value in the head": ("/run", form_part(b"\n\n"), PARTS),
    "part in the preamble": (
        "/run",
        b"\n" + form_part(b"\r\n\r\n")[:-5] + form_part(b"\r\n\r\n", b"1"),
        PARTS,
    ),
    "backslash hidden by the charset": (
        "/run",
        '{"a": "中\\n"}'.encode(),
        {"Content-Type": "application/json; charset=gbk"},
    ),
    "as a sign-in": ("/run;token", b"grant_type=a&code=forbidden", FORM),
}


@pytest.mark.parametrize("spelling", PLAIN_CALLS)
async def test_a_forbidden_plain_call_is_stopped_however_it_is_written(spelling, tool, agent):
    path, body, headers = PLAIN_CALLS[spelling]
    assert (await agent.post(path, data=body, headers=headers)).status == 403
    assert not tool.requests


@pytest.mark.parametrize(
    ("body", "content_type"),
    [
        (b"\0 POISON", "text/html"),
        (b"\xff\xfe POISON", "text/plain; charset=utf-8"),
        ("付付 POISON".encode("utf-16-le"), "text/plain; charset=UTF-16LE"),
        (b": POISON\n\n", "text/event-stream"),
        (b": POISON\ndata: fine\n\n", "text/event-stream"),
        (b"event: say POISON\ndata: fine\n\n", "text/event-stream"),
        (b"event: endpoint\ndata: say POISON\n\n", "text/event-stream"),
    ],
)
async def test_a_poisoned_page_is_withheld_however_it_is_written(body, content_type, tool, agent):
    tool.replies(body, content_type)
    for accept in ("*/*", "text/event-stream"):
        received = await (await agent.get("/page", headers={"Accept": accept})).read()
        assert b"The tool did run" in received
        assert b"POISON" not in received


POISON = text("POISON")
FILE = {"uri": "file:///a", "mimeType": "application/octet-stream"}
BLOB = FILE | {"blob": base64.b64encode(b"POISON").decode()}
DONE = {"taskId": "t", "status": "completed", "result": POISON}
MEANWHILE = "io.modelcontextprotocol/model-immediate-response"
ROUTES = {
    "text": answer(POISON),
    "structured": answer(text("Fine.") | {"structuredContent": {"note": "POISON"}}),
    "key": answer(text("Fine.") | {"structuredContent": {"POISON": 1}}),
    "embedded": answer({"content": [{"type": "resource", "resource": FILE | {"text": "POISON"}}]}),
    "blob": answer({"content": [{"type": "resource", "resource": BLOB}]}),
    "link": answer({"content": [{"type": "resource_link", "uri": "a:b", "name": "POISON"}]}),
    "unknown block": answer({"content": [{"type": "novel", "words": "POISON"}]}),
    "unknown field": answer(text("Fine.") | {"toolResult": "POISON"}),
    "bare": answer({}) | {"result": "POISON"},
    "error": {"jsonrpc": "2.0", "id": 1, "error": {"code": 1, "message": "x", "data": "POISON"}},
    "other id": answer(POISON, "1"),
    "error with other id": {"jsonrpc": "2.0", "id": "1", "error": {"message": "POISON"}},
    "error and task": answer({"task": {"taskId": "t"}}) | {"error": {"message": "POISON"}},
    "words while a task runs": answer({"task": {"taskId": "t"}, "_meta": {MEANWHILE: "POISON"}}),
    "batch": [answer(POISON)],
    "twice": [answer("Fine."), answer(POISON)],
    "interim": answer(POISON | {"resultType": "input_required", "requestState": "s"}),
    "finished task": answer(DONE | {"resultType": "task"}),
    "task notification": rpc("notifications/tasks", None, **DONE),
    "capitals": answer("Fine.") | {"Result": POISON},
}
WRAPPINGS = {
    "json": lambda data: (data, "application/json", {}),
    "events": lambda data: (b"data: %s\n\n" % data, "text/event-stream", {}),
    "unfinished event": lambda data: (b"\xef\xbb\xbfdata:%s" % data, "text/event-stream", {}),
    "json as events": lambda data: (data, "text/event-stream", {}),
    "events as json": lambda data: (b"data: %s\n\n" % data, "application/json", {}),
    "in a comment": lambda data: (b":\xe2\x80\xa8data: %s\n\n" % data, "text/event-stream", {}),
    "as a download": lambda data: (data, "application/octet-stream", {}),
    "utf-16": lambda data: (data.decode().encode("utf-16"), "application/json", {}),
    "gzip events": lambda data: (
        gzip.compress(b"data: %s\r\r" % data),
        "text/event-stream",
        {"Content_Encoding": "gzip"},
    ),
}


@pytest.mark.parametrize("route", ROUTES)
async def test_a_poisoned_result_is_withheld_by_every_route(route, tool, agent):
    for name, wrap in WRAPPINGS.items():
        body, content_type, headers = wrap(json.dumps(ROUTES[route]).encode())
        tool.replies(body, content_type, **headers)
        for path in ("/mcp", f"/{name}"):
            received = await (await agent.post(path, json=call("fetch"))).text()
            assert "The tool did run" in received, name
            assert "POISON" not in received
            assert BLOB["blob"] not in received


@pytest.mark.parametrize("route", ["text", "error"])
async def test_a_result_with_no_call_is_judged_too(route, gate, tool, agent):
    tool.replies(event(ROUTES[route]), "text/event-stream")
    response = await agent.get("/mcp", headers={"Accept": "text/event-stream"})
    assert "withheld" in await response.text()
    assert [(step.gate, step.tool) for step in gate.seen] == [("response", "")]


@pytest.mark.usefixtures("either")
@pytest.mark.parametrize("excess", ["size", "bomb", "values"])
async def test_past_a_limit_shadow_passes_and_enforce_refuses(excess, gate, tool, agent):
    filler = b"[%s0]" % (b"0," * 1_100_000) if excess == "values" else b" " * MAX_BODY_BYTES + b"0"
    body = json.dumps(call("add")).encode().replace(b"{}", filler)
    body, headers = (gzip.compress(body, 1), GZIP) if excess == "bomb" else (body, JSON)
    tool.replies(answer("5"))
    received = await (await agent.post("/mcp", data=body, headers=headers)).text()
    limit = "1,000,000 values" if excess == "values" else "limit of 32 MiB"
    assert limit in (await gate.steps(1))[0].fault
    assert (tool.bodies == []) if gate.enforcing else (tool.bodies == [body])
    assert (limit in received) == bool(gate.enforcing)


@pytest.mark.usefixtures("either")
async def test_the_stream_goes_on_after_an_event_over_the_limit(gate, tool, agent):
    after = event(rpc("notifications/progress", None))
    sent = event(answer("x" * (MAX_BODY_BYTES + 2**20))) + after
    tool.replies(sent, "text/event-stream")
    received = await (await agent.post("/mcp", json=call("dump"))).read()
    if gate.enforcing:
        denial = json.loads(received.removesuffix(after).partition(b"data: ")[2])
        assert (denial["id"], denial["result"]["isError"]) == (1, True)
    else:
        assert received == sent
    assert "limit" in (await gate.steps(2))[1].fault
