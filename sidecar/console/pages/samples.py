"""Random samples for labelling. A fair draw reads the whole log, so it runs apart from any page."""

import secrets
from concurrent.futures import Future

from sidecar.core.errors import Refusal
from sidecar.core.step import Step
from sidecar.learning.labelling import Walk
from sidecar.store.lane import Lane

_KEPT = 32
_MOST_WAITING = 4
_NO_STEP = Step(gate="request", tool="")


class Samples:
    def __init__(self, lane: Lane) -> None:
        self._lane = lane
        self._drawn: dict[str, Future[Walk]] = {}

    def draw(self, who: str, count: int, policy: str, scope: str | None) -> str:
        def work() -> Walk:
            walk = Walk(self._lane.engine, who, count, [policy] if policy else [], scope)
            # Pages read each step when it is shown, and the traffic need not stay in memory.
            walk.verdicts = [each._replace(step=_NO_STEP) for each in walk.verdicts]
            return walk

        if sum(not each.done() for each in self._drawn.values()) >= _MOST_WAITING:
            raise Refusal("other samples are still being drawn; try again shortly")
        id = secrets.token_hex(8)
        self._drawn = dict(list(self._drawn.items())[1 - _KEPT :]) | {id: self._lane.submit(work)}
        return id

    def get(self, id: str) -> Future[Walk] | None:
        return self._drawn.get(id)
