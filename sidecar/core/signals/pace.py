"""How long each tool usually takes."""

from collections import deque

from sidecar.core.limits import MAX_TIMED_TOOLS

_SAMPLES = 15
_ENOUGH_SAMPLES = 3
_FACTOR = 3
_JITTER_MS = 50  # a fast tool triples its time whenever the machine is busy


class Pace:
    def __init__(self) -> None:
        self._times: dict[int, deque[float]] = {}

    def slowdown(self, server: str, tool: str, elapsed_ms: float) -> float:
        """How many times its recent median the tool took, or 0 if that is nothing unusual."""
        key = hash((server, tool))
        if (times := self._times.get(key)) is None:
            if len(self._times) >= MAX_TIMED_TOOLS:
                self._times.clear()
            times = self._times[key] = deque(maxlen=_SAMPLES)
        slowdown = 0.0
        if elapsed_ms > _JITTER_MS and len(times) >= _ENOUGH_SAMPLES:
            usual = max(sorted(times)[len(times) // 2], 0.1)
            if elapsed_ms > max(_FACTOR * usual, usual + _JITTER_MS):
                slowdown = round(elapsed_ms / usual, 1)
        times.append(elapsed_ms)
        return slowdown
