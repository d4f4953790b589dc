"""The worker's ends of its two pipes."""

import functools
import os
import queue
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import BinaryIO

from sidecar.judges.base import JudgeFailure
from sidecar.judges.jobs import Job
from sidecar.judges.local import messages
from sidecar.judges.local.messages import Cancel, Failed, Report, Submit
from sidecar.judges.local.plans import Plan

LARGE_JOB_BYTES = 32_768
HUGE_JOB_BYTES = 2**20
_QUIET_SECONDS = 0.5

Arrival = Cancel | tuple[Submit, int, Plan | None]


class Reporter:
    def __init__(self, pipe: BinaryIO) -> None:
        self._pipe = pipe
        self._last = 0.0

    def __call__(self, report: Report) -> None:
        now = time.monotonic()
        # Waking the proxy costs it time, so it hears only of work that might look like a hang.
        brief = isinstance(report, messages.Working) and (report.seconds or 1) < _QUIET_SECONDS
        if brief and now - self._last < _QUIET_SECONDS:
            return
        self._last = now
        try:
            self._pipe.write(messages.line(report))
            self._pipe.flush()
        except BrokenPipeError:
            os._exit(0)


class Inbox:
    """A large job is planned on a thread beside the model, so that it holds up no small one.

    Urgent jobs have threads of their own, and so have huge ones.
    """

    def __init__(self, plan: Callable[[Job], Plan], report: Callable[[Report], None]) -> None:
        self.arrivals: queue.SimpleQueue[Arrival] = queue.SimpleQueue()
        self._plan = plan
        self._report = report
        self._lanes = defaultdict[tuple[bool, bool], ThreadPoolExecutor](
            lambda: ThreadPoolExecutor(1)
        )
        self._planning: dict[int, Future[Plan]] = {}

    def receive(self, line: bytes) -> None:
        order, size = messages.decode_order(line), len(line)
        if isinstance(order, Cancel):
            self._cancel(order)
        elif size > LARGE_JOB_BYTES:
            lane = self._lanes[order.job.urgent, size > HUGE_JOB_BYTES]
            planning = self._planning[order.id] = lane.submit(self._plan, order.job)
            planning.add_done_callback(functools.partial(self._planned, order, size))
        else:
            self.arrivals.put((order, size, None))

    def _cancel(self, order: Cancel) -> None:
        if not (planning := self._planning.get(order.id)):
            self.arrivals.put(order)
        elif not planning.cancel():
            planning.add_done_callback(lambda _: self.arrivals.put(order))

    def _planned(self, order: Submit, size: int, planning: Future[Plan]) -> None:
        if error := JudgeFailure("cancelled") if planning.cancelled() else planning.exception():
            self._report(Failed.of(order.id, error))
        else:
            self.arrivals.put((order, size, planning.result()))
        del self._planning[order.id]
