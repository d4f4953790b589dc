import queue
import threading

import pytest

from sidecar.judges.jobs import Job
from sidecar.judges.local.messages import Cancel, Submit, line
from sidecar.judges.local.pipes import HUGE_JOB_BYTES, LARGE_JOB_BYTES, Inbox
from tests.support.judges import NOUL


class Desk:
    """An inbox whose plan for a state that starts with `slow` waits to be released."""

    def __init__(self):
        self.begun, self.released = threading.Event(), threading.Event()
        self.reports = queue.SimpleQueue()
        self.inbox = Inbox(self.plan, self.reports.put)

    def plan(self, job):
        if job.state.startswith("slow"):
            self.begun.set()
            self.released.wait()
        if job.state.startswith("crash"):
            raise RuntimeError(job.state)
        return "plan"

    def submit(self, id, state, size=LARGE_JOB_BYTES, urgent=True):
        job = Job(questions=(NOUL,), state=state.ljust(size), urgent=urgent)
        self.inbox.receive(line(Submit(id, job)))

    def arrival(self):
        return self.inbox.arrivals.get(timeout=60)


@pytest.fixture
def desk():
    yield (desk := Desk())
    desk.released.set()


def test_an_urgent_job_waits_neither_for_the_backlog_nor_for_a_huge_one(desk):
    desk.submit(1, "slow", urgent=False)
    desk.submit(2, "slow", HUGE_JOB_BYTES)
    desk.submit(3, "quick")
    assert desk.arrival()[0].id == 3


def test_a_cancel_reaches_a_job_that_is_not_yet_planned(desk):
    for id in 1, 2:
        desk.submit(id, "slow")
    desk.begun.wait()
    for id in 1, 2:
        desk.inbox.receive(line(Cancel(id)))
    assert desk.reports.get(timeout=60).id == 2
    desk.released.set()
    assert (desk.arrival()[0].id, desk.arrival()) == (1, Cancel(1))


def test_a_view_that_breaks_fails_its_job_and_quotes_nothing(desk):
    desk.submit(1, "crash")
    reason = desk.reports.get(timeout=60).reason
    assert "RuntimeError" in reason
    assert "crash" not in reason
