"""What every remote judge does with a step, whichever API it speaks."""

import asyncio
import re
import string
import time
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from sidecar.core.questions import Answer, Question, Reading
from sidecar.judges.base import JudgeFailure, State, StateTooLong
from sidecar.judges.jobs import Job, JobRunner
from sidecar.judges.remote.address import Address
from sidecar.judges.remote.link import Link, Terms
from sidecar.judges.views.base import Budget, Passage, Shown
from sidecar.judges.views.general import general_view, state_text

MAX_PASSAGES = 512
_PASSAGES_AT_ONCE = 4
_BACKLOG_PATIENCE = 6  # times the deadline of an urgent read
_SMALLEST_ROOM = 48
_CHARS_A_TOKEN = 4  # at best
_WORDY = (string.ascii_letters + " ").encode()

# We cannot tokenise for another machine, so whatever looks like a control token gets a space.
# So does one that has a space already, or two keys of an object could become the same.
_CONTROL_TOKEN = re.compile(
    r"<(?= *+(?:[^\s<>]{0,40}[|｜][^\s<>]{0,40}|/?(?:s|bos|eos|pad|unk|mask|sep|cls|think)"
    r"|/?[a-z]+(?:_[a-z0-9]+)+)>)"
    r"|\[(?= *+/?(?:CLS|SEP|PAD|UNK|g?MASK|INST|THINK|ARGS|[A-Z]+(?:_[A-Z]+)+)\])"
)


class Overflow(StateTooLong):
    def __init__(self, fitting: float = 0.5) -> None:
        super().__init__("the state is too long for the judge")
        self.fitting = fitting  # the share of the state that should fit


class Said(NamedTuple):
    """A server's answers about one state."""

    answers: Sequence[Answer]
    model: str | None
    tokens: int
    sent: float
    calls: int = 1


def estimate_tokens(text: str) -> int:
    """On the high side for most tokenizers: digits, marks and other scripts cost more."""
    encoded = text.encode(errors="replace")
    return (len(encoded) + 2 * len(encoded.translate(None, _WORDY))) // _CHARS_A_TOKEN + 1


def defused(text: str) -> str:
    return _CONTROL_TOKEN.sub(r"\g<0> ", text)


class RemoteJudge(JobRunner):
    room: int  # tokens of state, and seconds for one call, unless the address says otherwise
    seconds: float

    def __init__(self, address: Address, state: Path | None) -> None:
        self.model = address.settings.model or address.shown
        self.remote = not address.settings.local
        self.questions: frozenset[Question] | None = None
        self._address = address
        self._link = Link(address, state)

    async def start(self) -> None:
        self._link.open()

    async def close(self) -> None:
        await self._link.close()

    @abstractmethod
    async def _consult(self, state: State, questions: Sequence[Question], terms: Terms) -> Said:
        """Raises `Overflow` when the server did not, or would not, read all of the state."""

    async def run(self, job: Job) -> Reading:
        started = time.monotonic()
        room = self._address.settings.tokens or self.room
        wasted = 0
        while True:
            shown = await self._show(job, room)
            terms = self._terms(job, started, len(shown.passages) + wasted)
            try:
                said = await self._consult_all(shown.passages, job.questions, terms)
            except Overflow as overflow:
                first = estimate_tokens(state_text(shown.passages[0].state))  # as full as any
                room = int(min(room, first) * overflow.fitting)
                wasted += 1
                if job.step is None or room < _SMALLEST_ROOM:
                    raise
            else:
                return self._reading(shown, said, wasted, 0 if wasted else said[0].sent - started)

    def _terms(self, job: Job, started: float, calls: int) -> Terms:
        each = self._address.settings.timeout or self.seconds
        seconds = each * (1 + (calls - 1) / _PASSAGES_AT_ONCE)
        seconds *= 1 if job.urgent else _BACKLOG_PATIENCE
        return Terms(started + min(seconds, max(job.longest_seconds, each)), job.urgent)

    async def _show(self, job: Job, room: int) -> Shown:
        if job.step is None:
            assert job.state is not None
            return Shown([Passage(job.state)])
        if len(job.step.result or "") // _CHARS_A_TOKEN <= room * MAX_PASSAGES:
            budget = Budget(room, estimate_tokens)
            shown = await asyncio.to_thread(general_view, job.step, job.context, budget)
            if len(shown.passages) <= MAX_PASSAGES:
                return shown
        raise StateTooLong(f"this judge would need over {MAX_PASSAGES} calls to read the step")

    async def _consult_all(
        self, passages: Sequence[Passage], questions: Sequence[Question], terms: Terms
    ) -> list[Said]:
        turns = asyncio.Semaphore(_PASSAGES_AT_ONCE)

        async def consult(passage: Passage) -> Said:
            async with turns:
                return await self._consult(passage.state, questions, terms)

        # The first goes alone: if it is too long or the judge is down, the others cost nothing.
        first = await consult(passages[0])
        try:
            async with asyncio.TaskGroup() as group:
                others = [group.create_task(consult(passage)) for passage in passages[1:]]
        except* JudgeFailure as failures:
            raise failures.exceptions[0] from None
        return [first, *(task.result() for task in others)]

    def _reading(self, shown: Shown, said: Sequence[Said], wasted: int, queued: float) -> Reading:
        by_passage = [
            [Answer(each.probabilities, passage.quote, each.explanation) for each in reply.answers]
            for passage, reply in zip(shown.passages, said, strict=True)
        ]
        return Reading(
            answers=tuple(zip(*by_passage, strict=True)),
            model=said[0].model or self.model,
            provider="remote",
            coverage=shown.coverage,
            calls=wasted + sum(reply.calls for reply in said),
            tokens=sum(reply.tokens for reply in said),
            queued_ms=queued * 1000,
        )
