"""What a judge and its worker tell each other: one line of JSON each."""

import traceback
from pathlib import Path
from typing import Any, Self

import msgspec
from msgspec import Struct

from sidecar.core.questions import Reading
from sidecar.judges.base import JudgeBusy, JudgeFailure, StateTooLong, UnfitQuestion
from sidecar.judges.jobs import Job

_FAILURES = {kind.__name__: kind for kind in (JudgeBusy, StateTooLong, UnfitQuestion)}


class Submit(Struct, tag=True):
    id: int
    job: Job


class Cancel(Struct, tag=True):
    id: int


class Ready(Struct, tag=True):
    model: str
    provider: str


class Refused(Struct, tag=True):
    """The model could not be loaded."""

    reason: str


class Working(Struct, tag=True):
    """A sign of life, with how long the next batch should take. None before any was timed."""

    seconds: float | None


class Done(Struct, tag=True):
    id: int
    reading: Reading


class Failed(Struct, tag=True):
    id: int
    kind: str
    reason: str

    @classmethod
    def of(cls, id: int, error: BaseException) -> Self:
        kind = type(error).__name__
        if isinstance(error, JudgeFailure):
            return cls(id, kind, str(error))
        # Any other error's message could quote the state.
        place = traceback.extract_tb(error.__traceback__)[-1]
        return cls(id, kind, f"{kind} in {Path(place.filename).name}, line {place.lineno}")

    def error(self) -> JudgeFailure:
        return _FAILURES.get(self.kind, JudgeFailure)(self.reason)


class Warned(Struct, tag=True):
    event: str
    fields: dict[str, Any]


Order = Submit | Cancel
Report = Ready | Refused | Working | Done | Failed | Warned

decode_order = msgspec.json.Decoder(Order).decode
decode_report = msgspec.json.Decoder(Report).decode
_encode = msgspec.json.Encoder(enc_hook=str).encode


def line(message: Order | Report) -> bytes:
    return _encode(message) + b"\n"
