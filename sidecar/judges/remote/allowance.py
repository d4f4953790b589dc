"""How much a paid judge may be called."""

import contextlib
import time
from collections.abc import Callable
from pathlib import Path

import structlog

from sidecar.judges.base import JudgeFailure

_KEPT_FOR_URGENT = 0.2  # of a minute's calls

log = structlog.get_logger()


class Allowance:
    def __init__(
        self,
        per_minute: int | None,
        per_day: int | None,
        tallies: Path | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._per_minute = per_minute
        self._per_day = per_day
        self._tallies = tallies
        self._clock = clock
        self._at = clock()
        self._saved = float(per_minute or 0)
        self._today: _Tally | None = None

    def take(self, urgent: bool) -> float:
        """Count a call and return 0, or return how many seconds to wait before trying again."""
        now = self._clock()
        elapsed, self._at = max(0.0, now - self._at), now
        day = time.strftime("%Y-%m-%d", time.gmtime(now))
        if not self._today or day > self._today.day:
            self._today = _Tally(day, self._tallies if self._per_day else None)
        if self._per_day and self._today.calls >= self._per_day:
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
        self._today.add()
        return 0.0


class _Tally:
    """One day's calls. A file gains a byte for each, so restarts and other processes share it."""

    def __init__(self, day: str, folder: Path | None) -> None:
        self.day = day
        self._file = folder and folder / day
        self._known = 0
        with contextlib.suppress(OSError):
            for earlier in folder.iterdir() if folder else ():
                if earlier.name < day:
                    earlier.unlink()

    @property
    def calls(self) -> int:
        if self._file:
            with contextlib.suppress(OSError):
                self._known = max(self._known, self._file.stat().st_size)
        return self._known

    def add(self) -> None:
        self._known += 1
        if not self._file:
            return
        try:
            self._file.parent.mkdir(parents=True, exist_ok=True)
            with self._file.open("ab") as file:
                file.write(b".")
        except OSError as error:
            log.warning("a restart will forget today's calls to a judge", problem=str(error))
            self._file = None
