"""One bundle, served as `/v1/systemone` so that many sidecars can share a GPU."""

import asyncio
import hmac
import time
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from typing import Any, TypeVar

import msgspec
import structlog
from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram
from prometheus_client.aiohttp import make_aiohttp_handler

from sidecar.core.errors import Refusal
from sidecar.core.limits import MAX_BODY_BYTES
from sidecar.core.questions import Reading
from sidecar.judges import wire
from sidecar.judges.base import JudgeBusy, JudgeFailure, StateTooLong, UnfitQuestion
from sidecar.judges.jobs import Job
from sidecar.judges.local.judge import LocalJudge

MAX_QUESTIONS = 64
MAX_OPTIONS = 255
MAX_QUESTION_BYTES = 65_536
MAX_REQUEST_BYTES = MAX_BODY_BYTES + 2**20
MAX_QUEUED_BYTES = 8 * MAX_BODY_BYTES
BODY_SECONDS = 30
DRAIN_SECONDS = 20
_OPEN_PATHS = ("/healthz", "/readyz", "/metrics")

Shape = TypeVar("Shape")

log = structlog.get_logger()


class _Invalid(JudgeFailure):
    pass


_ERRORS: dict[type[JudgeFailure], tuple[int, str]] = {
    _Invalid: (422, "invalid_request"),
    UnfitQuestion: (422, "unfit_question"),
    StateTooLong: (400, wire.TOO_LONG),
    JudgeBusy: (529, "overloaded"),
}


class Service:
    def __init__(self, judge: LocalJudge, *, key: str | None, queue: int) -> None:
        """`queue` bounds the requests in progress. The backlog's may fill only half of it."""
        self._judge = judge
        self._authorization = key and f"Bearer {key}".encode()
        self._capacity = queue
        self._queued = self._queued_bytes = 0
        self._since = datetime.now(UTC).date().isoformat()

        self._metrics = CollectorRegistry()
        named: dict[str, Any] = {"namespace": "graygate_judge", "registry": self._metrics}
        self._requests = Counter("requests", "Requests, by HTTP status.", ["status"], **named)
        self._tokens = Counter("tokens", "Tokens of state in answered jobs.", **named)
        self._seconds = Histogram("seconds", "Time to answer a job.", ["priority"], **named)
        Gauge("queued", "Jobs in progress.", **named).set_function(lambda: self._queued)
        Gauge("up", "Whether the model is loaded.", **named).set_function(lambda: judge.ready)
        Gauge("restarts", "Workers replaced.", **named).set_function(lambda: judge.restarts)

    @asynccontextmanager
    async def listening(self, host: str, port: int) -> AsyncIterator[None]:
        """Probes are answered while the model loads, and jobs are finished before it unloads."""
        runner = web.AppRunner(
            self.application(),
            access_log=None,
            handler_cancellation=True,  # a job is dropped when its client leaves
            shutdown_timeout=DRAIN_SECONDS,
        )
        await runner.setup()
        try:
            try:
                await web.TCPSite(runner, host, port, backlog=1024).start()
            except OSError as error:
                raise Refusal(f"cannot listen on {host}:{port}: {error.strerror}") from None
            await self._judge.start()
            log.info(
                "serving a judge",
                address=f"{host}:{runner.addresses[0][1]}",
                model=self._judge.model,
                provider=self._judge.provider,
                needs_key=bool(self._authorization),
            )
            yield
        finally:
            await runner.cleanup()
            await self._judge.close()

    def application(self) -> web.Application:
        app = web.Application(middlewares=[self._front])
        app.add_routes(
            [
                web.post(wire.SYSTEM_ONE_PATH, self._system_one),
                web.post(wire.JOBS_PATH, self._job),
                web.get(wire.MODELS_PATH, self._models),
                web.get("/healthz", self._health),
                web.get("/readyz", self._readiness),
                web.get("/metrics", make_aiohttp_handler(self._metrics)),
            ]
        )
        return app

    @web.middleware
    async def _front(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path in _OPEN_PATHS:
            return await handler(request)
        given = request.headers.get("Authorization", "").encode(errors="replace")
        try:
            if self._authorization and not hmac.compare_digest(given, self._authorization):
                response: web.StreamResponse = _error(401, "authentication_error", "wrong key")
            else:
                response = await handler(request)
        except JudgeFailure as failure:
            response = _error(*_ERRORS.get(type(failure), (500, "judge_failure")), str(failure))
        except web.HTTPException as error:
            response = _error(error.status, "invalid_request", error.reason)
        response.headers[wire.SERVICE_HEADER] = "1"
        response.headers["x-typesafe-request-id"] = uuid.uuid4().hex
        self._requests.labels(response.status).inc()
        return response

    async def _system_one(self, request: web.Request) -> web.Response:
        async with self._admitted(request, wire.Request) as asked:
            try:
                questions = tuple(each.question() for each in asked.questions.values())
            except ValueError as error:
                raise _Invalid(str(error)) from None
            reading = await self._run(Job(questions=questions, state=asked.state))
        answered = zip(asked.questions.items(), questions, reading.answers, strict=True)
        return _json(
            {
                "model": reading.model,  # whatever name was asked for
                "provider": reading.provider,
                "usage": {"input_tokens": reading.tokens, "output_tokens": 0},
                "answers": {
                    id: wire.written_answer(written, question, answer.probabilities)
                    for (id, written), question, (answer,) in answered
                },
            }
        )

    async def _job(self, request: web.Request) -> web.Response:
        async with self._admitted(request, Job) as job:
            return _json(await self._run(job))

    async def _run(self, job: Job) -> Reading:
        self._require_room(1.0 if job.urgent else 0.5)
        if len(job.questions) > MAX_QUESTIONS:
            raise _Invalid(f"a request holds at most {MAX_QUESTIONS} questions")
        if not all(0 < len(question.options) <= MAX_OPTIONS for question in job.questions):
            raise _Invalid(f"a question has from 1 to {MAX_OPTIONS} options")
        if any(len(msgspec.json.encode(each)) > MAX_QUESTION_BYTES for each in job.questions):
            raise _Invalid(f"a question has at most {MAX_QUESTION_BYTES} bytes")
        started = time.monotonic()
        reading = await self._judge.run(job)
        priority = "urgent" if job.urgent else "backlog"
        self._seconds.labels(priority).observe(time.monotonic() - started)
        self._tokens.inc(reading.tokens)
        return reading

    @asynccontextmanager
    async def _admitted(self, request: web.Request, shape: type[Shape]) -> AsyncIterator[Shape]:
        """A request counts against the queue from its first byte."""
        body = bytearray()
        self._queued += 1
        try:
            async with asyncio.timeout(BODY_SECONDS):
                self._require_room(1.0)
                async for chunk in request.content.iter_any():
                    body += chunk
                    self._queued_bytes += len(chunk)
                    if len(body) > MAX_REQUEST_BYTES:
                        raise web.HTTPRequestEntityTooLarge(MAX_REQUEST_BYTES, len(body))
                    self._require_room(1.0)
            yield _decode(body, shape)
        except TimeoutError:
            raise web.HTTPRequestTimeout from None
        finally:
            self._queued -= 1
            self._queued_bytes -= len(body)

    def _require_room(self, share: float) -> None:
        others = self._queued - 1
        if others >= self._capacity * share or self._queued_bytes > MAX_QUEUED_BYTES * share:
            raise JudgeBusy("the judge's queue is full")

    async def _models(self, _request: web.Request) -> web.Response:
        tuned = self._judge.questions
        card = wire.ModelCard(
            self._judge.model,
            "A general judge." if tuned is None else "A tuned judge: ask it only its `questions`.",
            self._since,
            None if tuned is None else tuple(sorted(tuned, key=lambda each: each.instructions)),
        )
        return _json(wire.Models([card]))

    async def _health(self, _request: web.Request) -> web.Response:
        return _json({"status": "ok"})

    async def _readiness(self, _request: web.Request) -> web.Response:
        judge = self._judge
        state = {"ready": judge.ready, "model": judge.model, "provider": judge.provider}
        return _json(state, 200 if judge.ready else 503)


def _decode(body: bytearray, shape: type[Shape]) -> Shape:
    try:
        return msgspec.json.decode(body, type=shape)
    except (ValueError, RecursionError) as error:
        raise _Invalid(str(error)) from None


def _json(value: object, status: int = 200) -> web.Response:
    body = msgspec.json.encode(value)
    return web.Response(body=body, status=status, content_type="application/json")


def _error(status: int, kind: str, message: str) -> web.Response:
    response = _json(wire.Error(wire.Detail(kind, message)), status)
    if status == 529:
        response.headers["Retry-After"] = "1"
    return response
