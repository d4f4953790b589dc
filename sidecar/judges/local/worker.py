"""The process behind a local judge: orders on standard input, reports on standard output."""

import contextlib
import os
import queue
import signal
import sys
import threading
from pathlib import Path
from typing import NoReturn, cast

from sidecar.core.errors import Refusal
from sidecar.core.questions import Question
from sidecar.judges import notices
from sidecar.judges.base import Device, Runtime
from sidecar.judges.bundle import Bundle
from sidecar.judges.local.messages import Cancel, Ready, Refused, Warned
from sidecar.judges.local.pipes import Arrival, Inbox, Reporter
from sidecar.judges.local.plans import Planner
from sidecar.judges.local.scheduler import ModelBroken, Scheduler
from sidecar.judges.sessions import cpu_threads
from sidecar.judges.views.base import View
from sidecar.judges.views.general import general_view

NICENESS = 12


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


def _listen(inbox: Inbox) -> None:
    """The end of the input means that the parent is gone, whatever the model is doing."""
    try:
        for line in open(0, "rb", closefd=False):  # noqa: SIM115
            inbox.receive(line)
    finally:
        os._exit(0)


def main(folder: str, device: str) -> NoReturn:
    # A terminal or systemd signals the whole group. The parent finishes its work, then lets us go.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    report = Reporter(os.fdopen(os.dup(1), "wb"))
    os.dup2(2, 1)  # a library that prints must not write into the reports
    notices.forward = lambda event, fields: report(Warned(event, fields))
    _yield_to_the_proxy()
    inbox = Inbox(lambda job: planner.plan(job), report)  # no job comes before `Ready`
    threading.Thread(target=_listen, args=[inbox], daemon=True).start()
    try:
        bundle = Bundle.read(Path(folder))
        views = tuned_views(bundle)
        runtime = load_runtime(bundle, cast(Device, device))
    except Exception as error:
        cause = "" if isinstance(error, Refusal) else f"cannot load the bundle {folder}: "
        report(Refused(f"{cause}{error}"))
        os._exit(1)
    planner: Planner = Planner(runtime, bundle.model, views)
    if bundle.manifest.kind == "letters":
        scheduler = Scheduler(runtime, planner, report, whole_states=True)
    else:  # each thread runs rows of its own, and two apiece evens out their lengths
        threads = cpu_threads()
        rows = 2 * threads if threads > 1 else 1
        scheduler = Scheduler(runtime, planner, report, least_rows=rows)
    report(Ready(bundle.model, runtime.provider))
    with contextlib.suppress(ModelBroken):
        serve(scheduler, inbox.arrivals)
    os._exit(1)  # an orderly exit would first finish every plan that waits


if __name__ == "__main__":
    main(*sys.argv[1:])
