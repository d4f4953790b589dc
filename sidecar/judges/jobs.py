"""A request to a judge, as it travels to a worker process or to the judge service."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from msgspec import Struct

from sidecar.core.questions import Question, Reading
from sidecar.core.step import Step
from sidecar.judges.base import State

# However large the step, no read takes longer than these.
LONGEST_URGENT_SECONDS = 60.0
LONGEST_BACKLOG_SECONDS = 600.0


class Job(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Questions about a step, to be shown through a view, or about one state as it stands."""

    questions: tuple[Question, ...]
    step: Step | None = None
    context: str | None = None
    state: State | None = None
    urgent: bool = True

    def __post_init__(self) -> None:
        if (self.step is None) == (self.state is None):
            raise ValueError("a job holds either a step or a state")

    @property
    def longest_seconds(self) -> float:
        return LONGEST_URGENT_SECONDS if self.urgent else LONGEST_BACKLOG_SECONDS


class JobRunner(ABC):
    """A judge's two ways of being asked are one job."""

    @abstractmethod
    async def run(self, job: Job) -> Reading: ...

    async def read(
        self,
        step: Step,
        questions: Sequence[Question],
        *,
        context: str | None = None,
        urgent: bool = False,
    ) -> Reading:
        job = Job(questions=tuple(questions), step=step, context=context, urgent=urgent)
        return await self.run(job)

    async def ask(self, state: State, questions: Sequence[Question]) -> Reading:
        return await self.run(Job(questions=tuple(questions), state=state))
