"""Which asks go to the model next.

The model runs one short batch at a time, and the queue is looked at again between batches. So an
urgent job waits for one batch at most, however long the backlog's reads are.
"""

import heapq
import math
import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field

from sidecar.core.questions import Probabilities
from sidecar.judges.base import JudgeBusy, JudgeFailure, Runtime, StateTooLong
from sidecar.judges.jobs import Job
from sidecar.judges.local.messages import Done, Failed, Report, Working
from sidecar.judges.local.plans import Plan, Planner, Row

CACHED_ANSWERS = 32_768
BATCH_SECONDS = 0.015
GPU_BATCH_COST = 32_000  # a GPU takes as long for less
SHORTEST_DEADLINE_SECONDS = 10.0
_SLACK = 10  # a job may take this many times what it should
_COST_YIELDING_A_SECOND = 50_000  # a large job lets small ones pass, though not for ever
_TRIAL_SECONDS = 2.0  # spent on a job before its pace is believed
_JOBS_IN_A_BATCH = 64
_FAULTS_BEFORE_GIVING_UP = 3


class ModelBroken(Exception):
    """The model fails whatever it is asked, as after a CUDA error. Only a new process helps."""


@dataclass(order=True)
class Ticket:
    rank: tuple[bool, float]
    id: int
    job: Job = field(compare=False)
    arrived: float = field(compare=False)
    plan: Plan | None = field(default=None, compare=False)
    answers: dict[bytes, Probabilities] = field(default_factory=dict, compare=False)
    cost: int = field(default=0, compare=False)
    spent: int = field(default=0, compare=False)
    own_seconds: float = field(default=0.0, compare=False)


Batch = list[tuple[Ticket, list[Row]]]


@dataclass
class _Space:
    """What a batch still has room for."""

    cost: int
    rows: int

    def __bool__(self) -> bool:
        return self.cost > 0 or self.rows > 0


class Scheduler:
    def __init__(
        self,
        runtime: Runtime,
        planner: Planner,
        report: Callable[[Report], None],
        *,
        least_rows: int = 1,
        whole_states: bool = False,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """A batch has `least_rows` if so many wait, however slow the model is.

        `whole_states` keeps a state's questions in one batch, for a model that reads it once.
        """
        self._runtime = runtime
        self._planner = planner
        self._report = report
        self._least_rows = least_rows
        self._whole_states = whole_states
        self._clock = clock
        self._queue: list[Ticket] = []
        self._cache: OrderedDict[bytes, Probabilities] = OrderedDict()
        self._recent_seconds = self._recent_cost = 0.0
        self._faults = 0

    @property
    def idle(self) -> bool:
        return not self._queue

    def submit(self, id: int, job: Job, size: int, plan: Plan | None = None) -> None:
        now = self._clock()
        rank = (not job.urgent, now + size / _COST_YIELDING_A_SECOND)
        heapq.heappush(self._queue, Ticket(rank, id, job, now, plan))

    def cancel(self, id: int) -> None:
        others = sorted(ticket for ticket in self._queue if ticket.id != id)
        if len(others) < len(self._queue):
            self._queue = others
            self._report(Failed.of(id, JudgeFailure("cancelled")))

    def run_batch(self) -> None:
        self._attempt(self._take())
        if self._faults >= _FAULTS_BEFORE_GIVING_UP:
            raise ModelBroken

    def _attempt(self, batch: Batch) -> None:
        try:
            self._run(batch)
        except Exception as error:
            if len(batch) > 1:  # one job's fault, such as too long a state, is not the others'
                for each in batch:
                    self._attempt([each])
                return
            self._faults += not isinstance(error, JudgeFailure)
            self._report(Failed.of(batch[0][0].id, error))
            return
        for ticket, _ in batch:
            assert ticket.plan
            if ticket.plan.groups:
                heapq.heappush(self._queue, ticket)
            else:
                queued = max(0.0, self._clock() - ticket.arrived - ticket.own_seconds)
                reading = self._planner.reading(ticket.plan, ticket.answers, queued)
                self._report(Done(ticket.id, reading))

    def _take(self) -> Batch:
        batch: Batch = []
        space = _Space(self._batch_cost(), self._least_rows)
        while self._queue and space and len(batch) < _JOBS_IN_A_BATCH:
            if batch and batch[0][0].job.urgent != self._queue[0].job.urgent:
                break
            ticket = heapq.heappop(self._queue)
            try:
                rows = self._next_rows(ticket, space)
            except Exception as error:
                self._report(Failed.of(ticket.id, error))
                continue
            batch.append((ticket, rows))
        return batch

    def _batch_cost(self) -> int:
        least = 0 if self._runtime.provider == "CPUExecutionProvider" else GPU_BATCH_COST
        return max(least, int(BATCH_SECONDS / (self._pace or math.inf)))

    @property
    def _pace(self) -> float:
        """Seconds for each unit of cost, lately. Zero until a batch has been timed."""
        return self._recent_seconds / (self._recent_cost or 1)

    def _next_rows(self, ticket: Ticket, space: _Space) -> list[Row]:
        if not ticket.plan:
            started = self._clock()
            ticket.plan = self._planner.plan(ticket.job)
            ticket.own_seconds += self._clock() - started
        groups = ticket.plan.groups
        ticket.cost = ticket.cost or sum(row.cost for rows in groups for row in rows)
        self._check_deadline(ticket)
        taken: list[Row] = []
        while groups and space:
            rows = groups.pop()
            if not self._whole_states and len(rows) > 1:
                groups.append(rows)
                rows = [rows.pop()]
            for row in rows:
                ticket.spent += row.cost
                if (known := self._cache.get(row.key)) is not None:
                    self._cache.move_to_end(row.key)
                    ticket.answers[row.key] = known
                else:
                    taken.append(row)
                    space.cost -= row.cost
                    space.rows -= 1
        return taken

    def _check_deadline(self, ticket: Ticket) -> None:
        allowed = ticket.job.longest_seconds
        hopeless = ticket.own_seconds * ticket.cost > 2 * allowed * ticket.spent > 0
        if hopeless and ticket.own_seconds > _TRIAL_SECONDS:
            raise StateTooLong(f"this judge cannot read so long a step in {allowed:.0f} s")
        if ticket.job.urgent and self._pace:
            allowed = SHORTEST_DEADLINE_SECONDS + _SLACK * ticket.cost * self._pace
            if self._clock() - ticket.arrived > allowed:
                raise JudgeBusy(f"the judge is overloaded: no answer in {allowed:.0f} s")

    def _run(self, batch: Batch) -> None:
        rows = {row.key: row for _, taken in batch for row in taken}
        if not rows:
            return
        cost = sum(row.cost for row in rows.values())
        self._report(Working(cost * self._pace or None))
        started = self._clock()
        found = self._runtime.answer([row.ask for row in rows.values()])
        seconds = self._clock() - started
        self._recent_seconds = 0.9 * self._recent_seconds + seconds
        self._recent_cost = 0.9 * self._recent_cost + cost
        if not all(math.isclose(sum(each), 1, abs_tol=0.01) for each in found):
            raise JudgeFailure("the model's answer is no probability distribution")
        self._faults = 0
        answers = dict(zip(rows, found, strict=True))
        self._cache.update(answers)
        while len(self._cache) > CACHED_ANSWERS:
            self._cache.popitem(last=False)
        for ticket, taken in batch:
            ticket.answers.update((row.key, answers[row.key]) for row in taken)
            ticket.own_seconds += seconds * sum(row.cost for row in taken) / cost
