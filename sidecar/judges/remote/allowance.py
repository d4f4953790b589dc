"""How much one process may call a paid judge."""

import time
from collections.abc import Callable

from sidecar.judges.base import JudgeFailure

_DAY_SECONDS = 86_400
_KEPT_FOR_URGENT = 0.2  # of a minute's calls


class Allowance:
    def __init__(
        self, per_minute: int | None, per_day: int | None, clock: Callable[[], float] = time.time
    ) -> None:
        self._per_minute = per_minute
        self._per_day = per_day
        self._clock = clock
        self._at = clock()
        self._saved = float(per_minute or 0)
        self._today = 0

    def take(self, urgent: bool) -> float:
        """Count a call and return 0, or return how many seconds to wait before trying again."""
        now = self._clock()
        elapsed = max(0.0, now - self._at)
        if now // _DAY_SECONDS > self._at // _DAY_SECONDS:
            self._today = 0
        self._at = now
        if self._per_day and self._today >= self._per_day:
            raise JudgeFailure(
                f"the judge's daily cap of {self._per_day} calls is spent until midnight UTC"
            )
        if self._per_minute:
            rate = self._per_minute / 60
            self._saved = min(self._per_minute, self._saved + elapsed * rate)
            needed = 1 + (0 if urgent else int(self._per_minute * _KEPT_FOR_URGENT))
            if self._saved < needed:
                return (needed - self._saved) / rate
            self._saved -= 1
        self._today += 1
        return 0.0
