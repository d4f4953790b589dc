"""A local judge as the proxy sees it. The model is in another process, which is looked after."""

import asyncio
import contextlib
import itertools
import os
import sys
import time
from asyncio.subprocess import PIPE, Process
from typing import NamedTuple

import structlog

from sidecar.core.errors import Refusal
from sidecar.core.questions import Reading
from sidecar.judges.base import Device, JudgeBusy, JudgeFailure
from sidecar.judges.bundle import Bundle
from sidecar.judges.jobs import Job, JobRunner
from sidecar.judges.local import messages
from sidecar.judges.local.messages import Cancel, Done, Failed, Ready, Refused, Submit, Warned

MAX_JOBS = 4_096
PATIENCE_SECONDS = 10.0  # of silence from a worker that has jobs
LOADING_SECONDS = 600.0
_UNTIMED_BATCH_SECONDS = 120.0
_SLACK = 10  # a batch may take this many times what the worker expects
_VIEW_BYTES_A_SECOND = 100_000  # at the slowest
_LONGEST_PAUSE_SECONDS = 30.0
_LONGEST_REPORT_BYTES = 2**30
_ONE_BLAS_THREAD = {"OPENBLAS_NUM_THREADS": "1"}  # numpy's pool would spin, and ignore a CPU quota

log = structlog.get_logger()


class _WorkerLost(JudgeFailure):
    pass


class _Sent(NamedTuple):
    answer: asyncio.Future[Reading]
    size: int


class LocalJudge(JobRunner):
    remote = False

    def __init__(self, bundle: Bundle, device: Device) -> None:
        self.model = bundle.model
        tuned = bundle.manifest.questions
        self.questions = None if tuned is None else frozenset(each.question for each in tuned)
        self.provider: str | None = None  # known once started
        self.restarts = 0
        # -P keeps the working directory's modules from being imported in place of ours.
        module = "sidecar.judges.local.worker"
        self._command = [sys.executable, "-P", "-m", module, str(bundle.folder.absolute()), device]
        self._process: Process | None = None
        self._supervisor: asyncio.Task[None] | None = None
        self._up = asyncio.Event()
        self._down_reason = "the judge is not running"
        self._ids = itertools.count()
        # A job stays here until the worker has answered or dropped it, even if its caller left.
        self._waiting: dict[int, _Sent] = {}
        self._heard = 0.0
        self._expected_seconds = 0.0

    @property
    def ready(self) -> bool:
        return self._up.is_set()

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    async def start(self) -> None:
        if not self._supervisor:
            await self._spawn()
            self._supervisor = asyncio.create_task(self._supervise())

    async def close(self) -> None:
        if supervisor := self._supervisor:
            self._supervisor = None
            supervisor.cancel()
            await asyncio.wait([supervisor])
        await self._stop("the judge is not running")

    async def run(self, job: Job) -> Reading:
        try:
            async with asyncio.timeout(job.longest_seconds):
                try:
                    return await self._submit(job)
                except _WorkerLost:
                    if job.urgent:
                        raise
                    return await self._submit(job)  # nobody waits, and it may be blameless
        except TimeoutError:
            raise JudgeFailure(f"the judge gave no answer in {job.longest_seconds:.0f} s") from None

    async def _submit(self, job: Job) -> Reading:
        while not self.ready:
            await self._comeback(PATIENCE_SECONDS * (1 if job.urgent else 6))
        if len(self._waiting) >= (MAX_JOBS if job.urgent else MAX_JOBS // 2):
            raise JudgeBusy("the judge's queue is full")
        id = next(self._ids)
        try:
            line = messages.line(Submit(id, job))
        except (UnicodeEncodeError, RecursionError) as error:
            raise JudgeFailure(f"the step is not valid JSON ({type(error).__name__})") from None
        if not self._waiting:
            self._heard = time.monotonic()
        sent = self._waiting[id] = _Sent(asyncio.get_running_loop().create_future(), len(line))
        try:
            self._send(line)
            return await sent.answer
        finally:
            if id in self._waiting:
                self._send(messages.line(Cancel(id)))

    async def _comeback(self, seconds: float) -> None:
        try:
            async with asyncio.timeout(seconds if self._supervisor else 0):
                await self._up.wait()
        except TimeoutError:
            raise JudgeBusy(self._down_reason) from None

    def _send(self, line: bytes) -> None:
        assert self._process
        if self._process.stdin and not self._process.stdin.is_closing():
            self._process.stdin.write(line)

    async def _supervise(self) -> None:
        pause = 0.0
        while True:
            started = time.monotonic()
            reason = await self._attend()
            log.error("restarting a judge", model=self.model, reason=reason)
            await self._stop(reason)
            self.restarts += 1
            if time.monotonic() - started > _LONGEST_PAUSE_SECONDS:
                pause = 0.0
            while not self.ready:
                await asyncio.sleep(pause)
                pause = min(2 * pause + 0.1, _LONGEST_PAUSE_SECONDS)
                try:
                    await self._spawn()
                except Refusal as refusal:
                    self._down_reason = str(refusal)
                    log.error("a judge cannot restart", model=self.model, reason=str(refusal))

    async def _spawn(self) -> None:
        try:
            self._process = await asyncio.create_subprocess_exec(
                *self._command,
                stdin=PIPE,
                stdout=PIPE,
                limit=_LONGEST_REPORT_BYTES,
                env=_ONE_BLAS_THREAD | dict(os.environ),
            )
            async with asyncio.timeout(LOADING_SECONDS):
                report = await self._next_report()
        except OSError as error:  # a time-out is one too
            report = Refused(f"the judge {self.model} did not start: {error!r}")
        if not isinstance(report, Ready):
            died = f"the judge {self.model} died while loading; is there enough memory?"
            await self._stop(report.reason if isinstance(report, Refused) else died)
            raise Refusal(self._down_reason)
        if report.model != self.model:
            why = "a judge's bundle was replaced; restart Graygate for new policy versions"
            log.error(why, model=self.model, now=report.model)
        self.provider = report.provider
        self._expected_seconds = 0.0
        self._up.set()

    async def _next_report(self) -> messages.Report | None:
        assert self._process
        assert self._process.stdout
        while (line := await self._process.stdout.readline()).endswith(b"\n"):
            report: messages.Report = messages.decode_report(line)
            if not isinstance(report, Warned):
                return report
            log.warning(report.event, model=self.model, **report.fields)
        return None

    async def _attend(self) -> str:
        """Hand out the worker's answers until it is lost, and say how."""
        answers = asyncio.create_task(self._deliver())
        try:
            while not (await asyncio.wait([answers], timeout=PATIENCE_SECONDS / 10))[0]:
                silence = time.monotonic() - self._heard
                largest = max((sent.size for sent in self._waiting.values()), default=0)
                viewing = largest / _VIEW_BYTES_A_SECOND
                if self._waiting and silence > PATIENCE_SECONDS + self._expected_seconds + viewing:
                    return f"the judge was stuck for {silence:.0f} s"
            return "the judge returned nonsense" if answers.exception() else "the judge died"
        finally:
            answers.cancel()

    async def _deliver(self) -> None:
        while report := await self._next_report():
            self._heard = time.monotonic()
            self._expected_seconds = 0.0
            if isinstance(report, messages.Working):
                self._expected_seconds = _SLACK * (report.seconds or 0) or _UNTIMED_BATCH_SECONDS
            elif isinstance(report, Done | Failed):
                if (answer := self._waiting.pop(report.id).answer).done():
                    continue
                if isinstance(report, Done):
                    answer.set_result(report.reading)
                else:
                    answer.set_exception(report.error())

    async def _stop(self, reason: str) -> None:
        self._up.clear()
        self._down_reason = reason
        while self._waiting:
            if not (answer := self._waiting.popitem()[1].answer).done():
                answer.set_exception(_WorkerLost(reason))
        if process := self._process:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            await process.wait()
            assert process.stdin
            process.stdin.close()
            self._process = None
