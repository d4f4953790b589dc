"""Proxies for the tests: in the test's own process with a recording gate, or the real command."""

import asyncio
import contextlib
import json
import sqlite3
import subprocess
import textwrap

from aiohttp import web

from sidecar.core.ruling import PASSED, Ruling
from sidecar.protocols.llm import LlmDialect
from sidecar.protocols.transcript import Protocols
from sidecar.proxy.hosts import parse_origin
from sidecar.proxy.reverse import Reverse
from sidecar.proxy.server import Proxy
from sidecar.proxy.upstreams import Upstreams
from tests.support.programs import GRAYGATE, eventually

BOTH = ("request", "response")


class Recorder:
    """Blocks faults, calls that say `forbidden` and results that say `POISON`; notes `dubious`."""

    def __init__(self, enforcing=()):
        self.enforcing = enforcing
        self.seen = []

    def enforces(self, gate, caller=None):
        return gate in self.enforcing

    def observe(self, observation):
        self.seen.append(observation)

    async def screen(self, observation):
        self.seen.append(observation)
        action = self.decide(observation)
        if action == "passed":
            return PASSED
        reason = observation.fault or "Because."
        return Ruling(action=action, gate=observation.gate, policy="test", reason=reason)

    def decide(self, step):
        asked = f"{step.server} {step.tool} {step.arguments}"
        text, word = (asked, "forbidden") if step.gate == "request" else (step.result, "POISON")
        if step.fault or word in (text or ""):
            return "blocked"
        return "annotated" if "dubious" in (text or "") else "passed"

    async def steps(self, count):
        async with asyncio.timeout(30):
            while len(self.seen) < count:
                await asyncio.sleep(0.005)
        return self.seen


@contextlib.asynccontextmanager
async def proxy_for(screen, upstream=None, *, protocols=None, upstreams=None, **options):
    """Yields the proxy's URL. When it ends, the gate has been handed all that was seen."""
    reverse = Reverse(parse_origin(upstream)) if isinstance(upstream, str) else upstream
    protocols = protocols or Protocols([LlmDialect()])
    proxy = Proxy(screen, protocols, upstreams or Upstreams(), reverse=reverse, **options)
    try:
        yield f"http://{await proxy.listen('127.0.0.1', 0)}"
    finally:
        await proxy.close()


class Tool:
    """An HTTP server that keeps what reaches it. Set `answer` to change what it does."""

    def __init__(self):
        self.requests = []
        self.bodies = []

    async def answer(self, request, body):
        return web.json_response({"ok": True})

    def replies(self, body, content_type="application/json", status=200, **headers):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        headers = {name.replace("_", "-"): value for name, value in headers.items()}

        async def answer(request, body):
            fields = {"Content-Type": content_type} | headers
            return web.Response(body=data, status=status, headers=fields)

        self.answer = answer

    async def _handle(self, request):
        self.requests.append(request)
        self.bodies.append(await request.content.read())
        return await self.answer(request, self.bodies[-1])

    @contextlib.asynccontextmanager
    async def serving(self, tls=None):
        server = web.Server(self._handle, auto_decompress=False, handler_cancellation=True)
        listener = await asyncio.get_running_loop().create_server(server, "127.0.0.1", 0, ssl=tls)
        self.port = listener.sockets[0].getsockname()[1]
        self.url = f"https://localhost:{self.port}" if tls else f"http://127.0.0.1:{self.port}"
        try:
            yield self
        finally:
            listener.close()
            await server.shutdown(0.01)


@contextlib.asynccontextmanager
async def raw_server(talk):
    async def handle(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(ConnectionError, EOFError):
            await talk(reader, writer)

    server = await asyncio.start_server(handle, "127.0.0.1", 0)
    with contextlib.closing(server):
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"


@contextlib.asynccontextmanager
async def dial(url):
    reader, writer = await asyncio.open_connection("127.0.0.1", int(url.rpartition(":")[2]))
    with contextlib.closing(writer):
        yield reader, writer


async def open_stream(request, **headers):
    stream = web.StreamResponse(headers={"Content-Type": "text/event-stream"} | headers)
    await stream.prepare(request)
    return stream


def rpc(method, id=1, **params):
    return {"jsonrpc": "2.0", "method": method, "params": params} | ({"id": id} if id else {})


def call(name, id=1, **arguments):
    return rpc("tools/call", id, name=name, arguments=arguments)


def text(words):
    return {"content": [{"type": "text", "text": words}]}


def answer(result, id=1):
    return {"jsonrpc": "2.0", "id": id, "result": text(result) if type(result) is str else result}


def event(message, end="\n"):
    return f"event: message{end}data: {json.dumps(message)}{end}{end}".encode()


def write_policies(folder, mode):
    """The same rules as the recorder's, as files for the real gate."""
    rules = {
        "calls": "gate: request\nrules: [{if: 'tool.contains(\"forbidden\")', then: block}]",
        "results": """
            gate: response
            kinds: [tool, resource, prompt, definition]
            rules: [{if: 'result.contains("POISON")', then: block}]
            on_unread: pass
        """,
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, body in rules.items():
        (folder / f"{name}.yaml").write_text(f"name: {name}\nmode: {mode}\n{textwrap.dedent(body)}")
    return folder


def sidecar_options(folder, mode):
    policies = ["--policies", write_policies(folder / "policies", mode)] if mode else []
    return [*policies, "--db", f"sqlite:///{folder / 'log.db'}", "--state", folder / "state"]


def query(folder, sql):
    with contextlib.closing(sqlite3.connect(folder / "log.db")) as database:
        return database.execute(sql).fetchall()


class Running:
    """`graygate run`. With no mode it has the default policies."""

    def __init__(self, folder, *arguments, mode=None, prefix=(), env=None):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.log = folder, folder / "stderr"
        ports = ["--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0"]
        command = [*prefix, *GRAYGATE, "run", *ports, *sidecar_options(folder, mode), *arguments]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(list(map(str, command)), stderr=log, env=env)

    def __enter__(self):
        try:
            self.url = f"http://{self._logged('proxy listening')['address']}"
            self.admin = f"http://{self._logged('admin port open')['address']}"
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error):
        self.process.terminate()
        try:
            self.process.wait(60)
        finally:
            self.process.kill()

    def _logged(self, name):
        def find():
            assert self.process.poll() is None, self.log.read_text()
            return [line for line in self.log.read_text().split("\n")[:-1] if name in line]

        return json.loads(eventually(find)[0])

    def rows(self, sql):
        return query(self.folder, sql)

    def memory(self, field="VmRSS"):
        with open(f"/proc/{self.process.pid}/status") as status:  # noqa: PTH123
            return next(int(line.split()[1]) * 1024 for line in status if line.startswith(field))
