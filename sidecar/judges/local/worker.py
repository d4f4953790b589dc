"""The process behind a local judge: orders on standard input, reports on standard output."""

import contextlib
import os
import queue
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, BinaryIO, NoReturn, cast

import structlog

from sidecar.core.errors import Refusal
from sidecar.core.questions import Question
from sidecar.judges.base import Device, Runtime
from sidecar.judges.bundle import Bundle
from sidecar.judges.local import messages
from sidecar.judges.local.messages import Cancel, Failed, Logged, Ready, Refused, Report, Submit
from sidecar.judges.local.plans import Plan, Planner
from sidecar.judges.local.scheduler import ModelBroken, Scheduler
from sidecar.judges.sessions import cpu_threads
from sidecar.judges.views.base import View
from sidecar.judges.views.general import general_view

NICENESS = 5
LARGE_JOB_BYTES = 32_768  # its view runs beside the model, so that it holds up no other job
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

    def log(self, _logger: Any, level: str, fields: Any) -> NoReturn:
        self(Logged(level, fields))
        raise structlog.DropEvent


def load_runtime(bundle: Bundle, device: Device) -> Runtime:
    if bundle.manifest.kind == "letters":
        from sidecar.judges.letters.runtime import LetterRuntime

        return LetterRuntime.load(bundle, device)
    from sidecar.judges.laya.runtime import LayaRuntime

    return LayaRuntime.load(bundle, device)


def tuned_views(bundle: Bundle) -> dict[Question, View] | None:
    if bundle.manifest.questions is None:
        return None
    views: dict[str, View] = {"general": general_view}
    named = {tuned.view for tuned in bundle.manifest.questions}
    if named - views.keys():
        from sidecar.judges.views.tuned import VIEWS

        views |= VIEWS
    if unknown := named - views.keys():
        raise Refusal(
            f"the bundle {bundle.folder} needs the view {min(unknown)!r}, which this Graygate "
            "does not have; tune it again with this version"
        )
    return {tuned.question: views[tuned.view] for tuned in bundle.manifest.questions}


class Inbox:
    """Reads orders on a thread of its own, which ends the process when the parent is gone."""

    def __init__(self, report: Reporter) -> None:
        self.arrivals: queue.SimpleQueue[Arrival] = queue.SimpleQueue()
        self.planner: Planner | None = None  # no order comes before `Ready`
        self._report = report
        self._planning = ThreadPoolExecutor(1)
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        try:
            for line in open(0, "rb", closefd=False):  # noqa: SIM115
                order = messages.decode_order(line)
                if isinstance(order, Cancel):
                    self.arrivals.put(order)
                elif len(line) > LARGE_JOB_BYTES:
                    self._planning.submit(self._plan, order, len(line))
                else:
                    self.arrivals.put((order, len(line), None))
        finally:
            os._exit(0)

    def _plan(self, order: Submit, size: int) -> None:
        assert self.planner
        try:
            self.arrivals.put((order, size, self.planner.plan(order.job)))
        except Exception as error:
            self._report(Failed.of(order.id, error))


def serve(scheduler: Scheduler, arrivals: queue.SimpleQueue[Arrival]) -> NoReturn:
    while True:
        while scheduler.idle or not arrivals.empty():
            match arrivals.get():
                case Cancel(id):
                    scheduler.cancel(id)
                case (order, size, plan):
                    scheduler.submit(order.id, order.job, size, plan)
        scheduler.run_batch()


def _yield_to_the_proxy() -> None:
    if sys.platform != "win32":
        os.nice(NICENESS)
    if sys.platform == "linux" and os.sched_getscheduler(0) == os.SCHED_OTHER:
        # Otherwise the kernel lets a worker that was just sent a job preempt its sender.
        with contextlib.suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def main(folder: str, device: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent finishes its work, then lets us go
    report = Reporter(os.fdopen(os.dup(1), "wb"))
    os.dup2(2, 1)  # a library that prints must not write into the reports
    structlog.configure(processors=[report.log])
    _yield_to_the_proxy()
    inbox = Inbox(report)
    try:
        bundle = Bundle.read(Path(folder))
        views = tuned_views(bundle)
        runtime = load_runtime(bundle, cast(Device, device))
    except Exception as error:
        cause = "" if isinstance(error, Refusal) else f"cannot load the bundle {folder}: "
        report(Refused(f"{cause}{error}"))
        return
    inbox.planner = Planner(runtime, bundle.model, views)
    if bundle.manifest.kind == "letters":
        scheduler = Scheduler(runtime, inbox.planner, report, whole_states=True)
    else:  # each thread runs rows of its own, and two apiece evens out their lengths
        threads = cpu_threads()
        rows = 2 * threads if threads > 1 else 1
        scheduler = Scheduler(runtime, inbox.planner, report, least_rows=rows)
    report(Ready(runtime.provider))
    with contextlib.suppress(ModelBroken):
        serve(scheduler, inbox.arrivals)


if __name__ == "__main__":
    main(*sys.argv[1:])
