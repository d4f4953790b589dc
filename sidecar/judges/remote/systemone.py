"""Jev, and any other server of TypeSafe's `/v1/systemone` API."""

import json
import time
from collections.abc import Sequence

import msgspec
import structlog
from msgspec.structs import replace

from sidecar.core.questions import Answer, Question, Reading
from sidecar.judges import wire
from sidecar.judges.base import JudgeFailure, State
from sidecar.judges.jobs import Job
from sidecar.judges.remote.judge import Overflow, RemoteJudge, Said, defused
from sidecar.judges.remote.link import Response, Terms

_GREETING_SECONDS = 2.0
_PASSAGE_BYTES = 2_000  # about what a local model reads at once
_GATEWAY_FAULTS = (502, 503, 504)

log = structlog.get_logger()


class SystemOneJudge(RemoteJudge):
    room = 12_000  # well within Jev's 32,000 tokens and laya-serve's 50,000 characters
    seconds = 10.0

    async def _call(self, path: str, body: bytes | None, terms: Terms) -> Response:
        url = self._address.url
        root = url.path.rstrip("/").removesuffix(wire.SYSTEM_ONE_PATH).removesuffix("/v1")
        return await self._link.call(url.with_path(root + path, keep_query=True), body, terms)

    async def _consult(self, state: State, questions: Sequence[Question], terms: Terms) -> Said:
        asked = {f"q{index}": question for index, question in enumerate(questions)}
        request = wire.Request(
            json.loads(defused(json.dumps(state, ensure_ascii=False))),
            {id: wire.WireQuestion.of(question) for id, question in asked.items()},
            self._address.settings.model,
        )
        body = msgspec.json.encode(request)
        response = await self._call(wire.SYSTEM_ONE_PATH, body, terms)
        # Gateways wrap TypeSafe's error in their own, so it is looked for as text.
        if response.status == 413 or (
            response.status in (400, 422) and wire.TOO_LONG.encode() in response.body
        ):
            raise Overflow
        if response.status != 200:
            raise self._link.failure(response)
        reply = response.decode(wire.Reply)
        usage = reply.usage or wire.Usage()
        if usage.state_tokens > usage.state_tokens_dropped > 0:
            raise Overflow(0.8 * (1 - usage.state_tokens_dropped / usage.state_tokens))
        if usage.truncated or usage.state_tokens_dropped:
            raise Overflow
        answers = [Answer(reply.probabilities(id, question)) for id, question in asked.items()]
        return Said(answers, reply.model, usage.input_tokens or 0, response.sent)


class ServedJudge(SystemOneJudge):
    """A server at a URL. If it is `graygate judge`, it is sent whole jobs.

    It then shows each step to its model as a local judge would, with a tuned bundle's own views.
    """

    _ours: bool | None = None  # None until the server has answered

    async def start(self) -> None:
        await super().start()
        try:
            await self._greet(Terms(time.monotonic() + _GREETING_SECONDS, retries=0))
        except JudgeFailure as failure:  # traffic must flow without it
            log.warning("a judge is not ready", url=self._address.shown, reason=str(failure))

    async def run(self, job: Job) -> Reading:
        if self._ours is None:
            await self._greet(self._terms(job, time.monotonic(), 1))
        if not self._ours:
            reading = await super().run(job)
            if not self._ours:  # a gateway may have hidden it from the greeting
                return reading
        return await self._hand_over(job)

    async def _call(self, path: str, body: bytes | None, terms: Terms) -> Response:
        response = await super()._call(path, body, terms)
        if path == wire.SYSTEM_ONE_PATH and wire.SERVICE_HEADER in response.headers:
            self._ours = True
        return response

    async def _greet(self, terms: Terms) -> None:
        response = await self._call(wire.MODELS_PATH, None, terms)
        ours = wire.SERVICE_HEADER in response.headers
        if response.status in _GATEWAY_FAULTS or (ours and response.status != 200):
            raise self._link.failure(response)
        if ours:
            card = response.decode(wire.Models).models[0]
            self._check_pin(card.name)
            self.questions = None if card.questions is None else frozenset(card.questions)
        self._ours = ours

    async def _hand_over(self, job: Job) -> Reading:
        body = msgspec.json.encode(job)
        passages = 1 + len(body) * len(job.questions) // _PASSAGE_BYTES
        started = time.monotonic()
        terms = self._terms(job, started, passages)
        response = await self._call(wire.JOBS_PATH, body, terms)
        if response.status != 200:
            raise self._job_failure(response)
        reading = response.decode(Reading)
        self._check_pin(reading.model)
        if not _answers_all(reading, job.questions):
            raise JudgeFailure("the judge's answers do not fit the questions")
        return replace(reading, queued_ms=reading.queued_ms + (response.sent - started) * 1000)

    def _check_pin(self, served: str) -> None:
        if self._address.settings.model not in (None, served, served.rpartition("@")[0]):
            raise JudgeFailure(f"the judge serves {served}, not the pinned {self.model}")

    def _job_failure(self, response: Response) -> JudgeFailure:
        if wire.SERVICE_HEADER not in response.headers:
            self._ours = None  # another server may have taken its place
        elif response.status not in (401, 413):
            return JudgeFailure(response.decode(wire.Error).detail.message)
        return self._link.failure(response)


def _answers_all(reading: Reading, questions: Sequence[Question]) -> bool:
    return len(reading.answers) == len(questions) and all(
        len(answer.probabilities) == len(question.options)
        and min(answer.probabilities) >= 0
        and abs(sum(answer.probabilities) - 1) < 0.01
        for question, answers in zip(questions, reading.answers, strict=True)
        for answer in answers
    )
