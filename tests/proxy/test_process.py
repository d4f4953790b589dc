"""`graygate run` as a process: shutting down, memory, secrets and bad options."""

import asyncio
import gzip
import json
import resource
import sys
from urllib.parse import parse_qsl, urlsplit

import aiohttp
import httpx2
import pytest
from aiohttp import web
from mcp.client.auth import OAuthClientProvider
from mcp.shared.auth import AuthorizationCodeResult, OAuthClientMetadata

from sidecar.core.limits import MAX_BODY_BYTES
from tests.support.certificates import Ca
from tests.support.programs import graygate, need
from tests.support.proxies import Running, Tool, answer, call, dial, event, open_stream

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

LISTEN = {"Accept": "text/event-stream"}
MB = 2**20


async def test_sigterm_lets_calls_finish_ends_standing_streams_and_loses_nothing(tool, tmp_path):
    asked, finish = asyncio.Event(), asyncio.Event()

    async def reply(request, body):
        if request.method == "GET":
            await open_stream(request)
            await asyncio.Event().wait()
        asked.set()
        await finish.wait()
        return web.json_response(answer("Done."))

    tool.answer = reply
    with Running(tmp_path, "--upstream", tool.url, "--drain", "600", mode="shadow") as proxy:
        async with aiohttp.ClientSession(proxy.url) as agent:
            standing = await agent.get("/mcp", headers=LISTEN)
            slow = asyncio.ensure_future(agent.post("/mcp", json=call("slow")))
            await asked.wait()
            proxy.process.terminate()
            with pytest.raises(ConnectionError):  # noqa: PT012
                while True:
                    async with dial(proxy.url):
                        await asyncio.sleep(0.02)
            finish.set()
            assert await (await slow).json() == answer("Done.")
            with pytest.raises(aiohttp.ClientPayloadError):
                await standing.read()
        assert proxy.process.wait(60) == 0
    assert proxy.rows("SELECT gate FROM verdicts ORDER BY gate") == [("request",), ("response",)]


@pytest.mark.parametrize("mode", ["shadow", "enforce"])
async def test_a_thousand_streams_and_a_large_download_take_little_memory(mode, tool, tmp_path):
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    async def reply(request, body):
        if request.path == "/mcp":
            await (await open_stream(request)).write(b": open\n\n")
            await asyncio.Event().wait()
        stream = await open_stream(request, **{"Content-Type": "application/zip"})
        for _ in range(int(request.query["mb"])):
            await stream.write(bytes(MB))
        return stream

    async def download(size):
        response = await agent.get(f"/backup?mb={size}")
        assert sum([len(chunk) async for chunk in response.content.iter_any()]) == size * MB

    tool.answer = reply
    with Running(tmp_path, "--upstream", tool.url, mode=mode) as proxy:
        async with aiohttp.ClientSession(
            proxy.url, connector=aiohttp.TCPConnector(limit=0)
        ) as agent:
            await download(2)
            before = proxy.memory("VmHWM")
            await download(100)
            assert proxy.memory("VmHWM") - before < 10 * MB
            streams = [await agent.get("/mcp", headers=LISTEN) for _ in range(1000)]
            for stream in streams:
                assert await stream.content.readany() == b": open\n\n"
            assert proxy.memory("VmHWM") - before < 50 * MB


async def test_input_past_the_limits_is_refused_under_a_memory_cap(tool, tmp_path):
    deep, wide = b"[" * 10**6, b"[%s[]]" % (b"[]," * (MAX_BODY_BYTES // 4))
    bomb = gzip.compress(bytes(16 * MB), 1) * 64
    bodies = [(deep, {}), (wide, {}), (bomb, {"Content-Encoding": "gzip"})]
    with Running(tmp_path, "--upstream", tool.url, mode="enforce") as proxy:
        cap = proxy.memory("VmData") + 256 * MB
        resource.prlimit(proxy.process.pid, resource.RLIMIT_DATA, (cap, cap))
        async with aiohttp.ClientSession(proxy.url) as agent:
            for body, headers in bodies:
                assert (await agent.post("/mcp", data=body, headers=headers)).status == 403
            assert (await agent.get("/orders")).status == 200
    reasons = [reason for (reason,) in proxy.rows("SELECT reason FROM verdicts ORDER BY id")]
    for limit, reason in zip(["128 deep", "values", "32 MiB"], reasons[:3], strict=True):
        assert limit in reason


async def test_secrets_reach_neither_the_database_nor_the_diagnostics(tool, tmp_path):
    secret = "ghp_" + "aB3dE6gH9" * 4
    headers = {
        "Authorization": f"Bearer {secret}",
        "Mcp-Session-Id": secret,
        "Graygate-Goal": secret,
    }
    tool.replies(event(answer(f"key {secret}")), "text/event-stream")
    with Running(tmp_path, mode="shadow") as proxy:
        async with aiohttp.ClientSession(proxy=proxy.url, headers=headers) as agent:
            await (await agent.post(f"{tool.url}/{secret}/mcp", json=call("a", k=secret))).read()
            await (await agent.get(f"{tool.url}/keys/{secret}?token={secret}")).read()
        async with dial(proxy.url) as (reader, writer):
            writer.write(f"GET / HTTP/1.1\r\nbad header {secret}\r\n\r\n".encode())
            assert b" 400 " in await reader.readline()
        async with aiohttp.request("GET", f"{proxy.admin}/metrics") as metrics:
            assert secret not in await metrics.text()
    assert len(proxy.rows("SELECT * FROM steps")) == 4
    for file in (proxy.log, *tmp_path.glob("log.db*")):
        assert secret.encode() not in file.read_bytes()


class Tokens:
    tokens = client = None

    async def get_tokens(self):
        return self.tokens

    async def set_tokens(self, tokens):
        self.tokens = tokens

    async def get_client_info(self):
        return self.client

    async def set_client_info(self, client):
        self.client = client


async def test_the_sdk_signs_in_through_opened_tls_and_curl_is_judged_there(tmp_path):
    ours, theirs, token = Ca(tmp_path, "ours"), Ca(tmp_path, "theirs"), "POISON-token"
    asked = {}

    async def reply(request, body):
        endpoints = {
            f"{name}_endpoint": f"{tool.url}/{path}"
            for name, path in [
                ("authorization", "a"),
                ("token", "token"),
                ("registration", "register"),
            ]
        }
        pages = {
            "/.well-known/oauth-protected-resource/mcp": {
                "resource": f"{tool.url}/mcp",
                "authorization_servers": [tool.url],
            },
            "/.well-known/oauth-authorization-server": {"issuer": tool.url} | endpoints,
            "/register": {"client_id": "c", "redirect_uris": ["http://localhost/back"]},
            "/token": {"access_token": token, "token_type": "Bearer"},
        }
        if request.path in pages:
            return web.json_response(pages[request.path])
        if request.headers.get("Authorization") == f"Bearer {token}":
            return web.json_response(answer("Welcome."))
        return web.Response(status=401, headers={"WWW-Authenticate": "Bearer"})

    async def visit(url):
        asked.update(parse_qsl(urlsplit(url).query))

    async def come_back():
        return AuthorizationCodeResult(code="one-time-code", state=asked["state"])

    tls = ["--ca-cert", ours.cert, "--ca-key", ours.key, "--upstream-ca", theirs.cert]
    async with Tool().serving(theirs.server()) as tool:
        tool.answer = reply
        about = OAuthClientMetadata(redirect_uris=["http://localhost/back"])
        auth = OAuthClientProvider(f"{tool.url}/mcp", about, Tokens(), visit, come_back)
        with Running(tmp_path, "--open-hosts", "localhost", *tls, mode="enforce") as proxy:
            options = {"proxy": proxy.url, "verify": ours.client(), "auth": auth, "timeout": 60}
            async with httpx2.AsyncClient(**options) as agent:
                assert (await agent.post(f"{tool.url}/mcp", json=call("a"))).json() == answer(
                    "Welcome."
                )
            curl = await asyncio.create_subprocess_exec(
                *(need("curl"), "-s", "--noproxy", "", "-x", proxy.url, "--cacert", ours.cert),
                f"{tool.url}/forbidden",
                stdout=asyncio.subprocess.PIPE,
            )
            assert json.loads((await curl.communicate())[0])["tool_ran"] is False
    logged = str(proxy.rows("SELECT * FROM steps"))
    assert token not in logged
    assert "one-time-code" not in logged


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        (["--upstream", "http://127.0.0.1:1/mcp"], "put the path in the agent's URL"),
        (["--open-hosts", "a.test"], "needs --ca-cert"),
        (["--via", "socks5://user:hunter2@a.test"], "takes an HTTP proxy"),
    ],
)
def test_bad_options_are_refused_with_the_remedy(options, remedy, tmp_path):
    done = graygate("run", *options, check=False, cwd=tmp_path)
    assert (done.returncode, remedy in done.stderr, "hunter2" in done.stderr) == (1, True, False)
