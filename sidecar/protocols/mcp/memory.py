"""What outlives one HTTP exchange: a result may come on another than its call did."""

import time
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from sidecar.core.observation import Observation, ToolSpec
from sidecar.core.recent import Recent
from sidecar.core.ruling import Ruling

Endpoint = tuple[str, str]  # server and path

ENTRY_BYTES = 1024  # what remembering anything costs, beside its text
_PATIENCE_SECONDS = 60


@dataclass(slots=True)
class Call:
    id: Any
    method: str
    observation: Observation
    sent_at: float
    size: int
    as_task: bool = False  # its client expects a task's handle, and cannot read a result
    ruling: Ruling | None = None  # set where the call was annotated or blocked
    answered: bool = False


class Memory:
    """Forgetting loosens nothing: a result with no call is judged as any tool's."""

    def __init__(self) -> None:
        self.endpoints = Recent[Endpoint, bool](4096)  # whose server has answered in MCP
        self.legacy_targets = Recent[tuple[str, str], bool](4096)
        self.specs = Recent[tuple[Endpoint, str], ToolSpec](2**24)
        self.calls = Recent[Hashable, Call](2**23)  # kept once answered: a stream can be replayed
        self.housekeeping = Recent[int, bool](2**14)  # the requests that are no calls, by hash
        self.tasks = Recent[tuple[str, str], Call](2**23)
        self.rounds = Recent[Hashable, bool](4096)  # that a server has asked for

    def awaits_answers(self) -> bool:
        """Whether a standing stream may still bring the result of a recent call."""
        since = time.monotonic() - _PATIENCE_SECONDS
        return any(not call.answered and call.sent_at > since for call in self.calls.values())
