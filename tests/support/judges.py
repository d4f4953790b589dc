"""Stand-ins for remote judges, small bundles, and a running judge service."""

import json
import os
import subprocess
import threading
import urllib.request
from contextlib import asynccontextmanager, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, NamedTuple

from onnx_export.laya.export import export_laya
from onnx_export.source import find_source
from sidecar.core.questions import Question
from sidecar.judges.registry import open_judge
from tests.support.laya import tiny_checkpoint
from tests.support.programs import GRAYGATE, eventually, free_port, need

NOUL = Question.of("noul", "Is this the goal?", {"true": "it is", "false": "it is not"})
CHOICE = Question.of("choice", "Tool is?", {"read": "to read", "delete": None, "a": None})
SCORE = Question.of("score", "Level of the tool?", ["false", "a level", "true"])
QUESTIONS = (NOUL, CHOICE, SCORE)


class Reply(NamedTuple):
    status: int
    body: Any = b""
    headers: dict = {}  # noqa: RUF012


class Received(NamedTuple):
    path: str
    headers: Any
    json: Any


def jev_reply(request, yes=lambda state, question: 0.9):
    """What TypeSafe sends, where `yes` is the probability of a noul or of the first option."""
    answers = {}
    for id, question in request["questions"].items():
        first, kind = yes(request["state"], question), question["type"]
        if kind == "noul":
            answers[id] = {"type": "noul", "noul": first}
            continue
        criteria = question["criteria"]
        names = list(criteria) if kind == "choice" else [str(n) for n in range(len(criteria))]
        shares = [first] + [round((1 - first) / (len(names) - 1), 2)] * (len(names) - 1)
        found = dict(zip(names, shares, strict=True))
        answers[id] = {"type": kind, "confidence": 0.5, "probabilities": found}
        if kind == "choice":
            answers[id]["choice"] = max(found, key=found.get)
        else:
            answers[id]["score"] = sum(level * share for level, share in enumerate(shares))
            answers[id]["legend"] = dict(zip(names, criteria, strict=True))
    usage = {"input_tokens": 300, "output_tokens": 20}
    return {"model": request.get("model", "mock"), "usage": usage, "answers": answers}


class JudgeServer(ThreadingHTTPServer):
    """Answers each POST with the next of `script`, and after those with `answer(request)`."""

    request_queue_size = 128

    def __init__(self, answer):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.answer = answer
        self.script = []
        self.received = []

    def handle_error(self, request, client_address):
        """A client that gave up is no error here."""


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.received.append(Received(self.path, self.headers, request))
        reply = self.server.script.pop(0) if self.server.script else self.server.answer(request)
        if reply is None:
            return  # hang up
        status, body, headers = reply if isinstance(reply, Reply) else Reply(200, reply)
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        usual = {"Content-Type": "application/json", "Content-Length": len(body)}
        for name, value in (usual | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def judge_server(answer=jev_reply):
    with JudgeServer(answer) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@asynccontextmanager
async def started(name):
    judge = open_judge(str(name), "cpu")
    try:
        await judge.start()
        yield judge
    finally:
        await judge.close()


def tiny_bundle(folder, **options):
    checkpoint = tiny_checkpoint(folder / "checkpoint")
    return export_laya(checkpoint, folder / "bundle", name="tiny", **options).folder


def small_language_model():
    """The folder of SmolLM2-135M-Instruct, downloaded on first use."""
    return find_source("HuggingFaceTB/SmolLM2-135M-Instruct").folder


def genai_script(name, *arguments):
    """Run a script of this folder in the environment that `.ci/install/judges.sh` makes."""
    command = [need("genai-python"), "-P", Path(__file__).with_name(name), *arguments]
    quiet = os.environ | {"OMP_NUM_THREADS": "1", "ORT_DISABLE_TELEMETRY": "1"}
    done = subprocess.run(command, env=quiet, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]


@contextmanager
def running(command, ready_url, **environment):
    """A server process, once `ready_url` answers."""

    def ready():
        assert process.poll() is None, "the server exited"
        with suppress(OSError):
            return urllib.request.urlopen(ready_url, timeout=5).read()

    environment = os.environ | {"OMP_NUM_THREADS": "1"} | environment
    with subprocess.Popen(list(map(str, command)), env=environment) as process:
        try:
            eventually(ready, seconds=180)
            yield process
        finally:
            process.terminate()


@contextmanager
def judge_service(bundle, *options, port=None, **environment):
    address = f"127.0.0.1:{port or free_port()}"
    command = [*GRAYGATE, "judge", bundle, "--listen", address, "--device", "cpu", *options]
    with running(command, f"http://{address}/readyz", **environment) as process:
        process.url = f"http://{address}"
        yield process
