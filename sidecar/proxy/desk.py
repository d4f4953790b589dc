"""Where the traffic meets the gate.

Messages are read one at a time, in the order of the traffic, so a call always comes before its
result. Traffic that is not held does not wait for that, and large messages are read on a thread.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

import structlog
from msgspec import Struct

from sidecar.core.observation import Observation
from sidecar.core.ruling import PASSED, Ruling, Screen
from sidecar.protocols.base import NOTHING, Reading, Rewrite

T = TypeVar("T")

MAX_INLINE_BYTES = 2**16
_DELAY_SECONDS = 0.001  # lets the bytes out first
_TASKS_PER_TURN = 32  # each reads a message, or hands over a step

log = structlog.get_logger()


class _Job(Struct):
    read: Callable[[], Any]
    cost: int
    size: int
    done: asyncio.Future[Any] | None


class Desk:
    def __init__(self, screen: Screen) -> None:
        self.screen = screen
        self._loop = asyncio.get_running_loop()
        self._thread = ThreadPoolExecutor(1, "reader")
        self._jobs: deque[_Job] = deque()
        self._handovers: deque[Callable[[], object]] = deque()  # one message may hold many steps
        self.backlog = 0  # bytes that only the jobs hold
        self._timer: asyncio.Handle | None = None
        self._on_thread = 0  # jobs
        self._cancellable: dict[object, asyncio.Timeout] = {}

    def later(
        self, read: Callable[[], Reading | Iterable[Reading]], cost: int, size: int = 0
    ) -> None:
        """Read and log a message that has gone on. `cost` is the most bytes that this may take."""
        self.backlog += size
        self._jobs.append(_Job(read, cost, size, None))
        self._timer = self._timer or self._loop.call_later(_DELAY_SECONDS, self._work)

    async def read(self, read: Callable[[], T], cost: int = 0) -> T:
        """Read a held message, after all that came before it."""
        if cost <= MAX_INLINE_BYTES and not (self._jobs or self._on_thread or self._handovers):
            return read()
        done: asyncio.Future[T] = self._loop.create_future()
        self._jobs.append(_Job(read, cost, 0, done))
        self._work()
        return await done

    async def read_and_rule(self, read: Callable[[], Reading], cost: int) -> Rewrite | None:
        return await self.rule(await self.read(read, cost), cost)

    async def catch_up(self) -> None:
        await self.read(lambda: None)

    async def close(self) -> None:
        await self.catch_up()
        self._thread.shutdown(wait=False)

    def _work(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None
        # The share grows with the queue, or many busy connections would outrun it.
        for _ in range(_TASKS_PER_TURN + len(self._jobs) // 4):
            if self._handovers:
                self._hand_over()
            elif self._on_thread or not self._jobs:
                return
            elif self._jobs[0].cost > MAX_INLINE_BYTES:
                self._start_thread()
            else:
                job = self._jobs.popleft()
                self._finish(job, job.read)
        self._timer = self._loop.call_soon(self._work)

    def _start_thread(self) -> None:
        """It takes all that waits, and hands each result back as soon as it has it."""
        jobs, self._jobs, self._on_thread = self._jobs, deque(), len(self._jobs)
        for job in jobs:
            back = partial(self._loop.call_soon_threadsafe, partial(self._back_from_thread, job))
            self._thread.submit(job.read).add_done_callback(back)

    def _back_from_thread(self, job: _Job, work: Future[Any]) -> None:
        self._on_thread -= 1
        self._finish(job, work.result)
        self._work()

    def _finish(self, job: _Job, result: Callable[[], Any]) -> None:
        self.backlog -= job.size
        try:
            found = result()
        except Exception as error:
            log.error("a message could not be read", error=type(error).__name__)
            if job.done and not job.done.done():
                job.done.set_exception(error)
            return
        if job.done:
            self._handovers.append(partial(_settle, job.done, found))
            return
        for reading in (found,) if isinstance(found, Reading) else found:
            for observation in reading.observations:
                self._handovers.append(partial(self.screen.observe, observation))

    def _hand_over(self) -> None:
        try:
            self._handovers.popleft()()
        except Exception as error:
            log.error("the gate failed", error=type(error).__name__)

    async def rule(self, reading: Reading, cost: int = 0) -> Rewrite | None:
        """What is to become of a held message. `cost` is the most bytes to write for it."""
        if reading.cancels is not None and (held := self._cancellable.pop(reading.cancels, None)):
            held.reschedule(0)
        if reading is NOTHING:
            return None
        observations = reading.observations
        try:
            async with asyncio.timeout(None) as wait:
                if reading.ticket is not None:
                    self._cancellable[reading.ticket] = wait
                if len(observations) == 1:
                    rulings = [await self._rule_on(observations[0])]
                else:
                    rulings = await asyncio.gather(*map(self._rule_on, observations))
        except TimeoutError:
            rulings = [_refusal(each, "The client cancelled it.") for each in observations]
        finally:
            if self._cancellable.get(reading.ticket) is wait:
                del self._cancellable[reading.ticket]
        # A rewrite changes what a protocol remembers, so it too takes its turn.
        return await self.read(partial(reading.rewrite, rulings), cost)

    async def _rule_on(self, observation: Observation) -> Ruling:
        if not self.screen.enforces(observation.gate, observation.caller):
            self.screen.observe(observation)
            return PASSED
        try:
            return await self.screen.screen(observation)
        except Exception as error:
            log.error("the gate failed", error=type(error).__name__)
            return _refusal(observation, "It could not be judged.")


def _settle(done: asyncio.Future[T], result: T) -> None:
    if not done.done():  # else its client has left
        done.set_result(result)


def _refusal(observation: Observation, reason: str) -> Ruling:
    return Ruling(action="blocked", gate=observation.gate, policy="proxy", reason=reason)
