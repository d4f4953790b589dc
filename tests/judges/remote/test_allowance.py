import pytest

from sidecar.judges.base import JudgeFailure
from sidecar.judges.remote.allowance import Allowance


def test_the_backlog_leaves_part_of_each_minute_to_waiting_traffic():
    now = [0.0]
    allowance = Allowance(10, None, lambda: now[0])
    assert [allowance.take(urgent=False) for _ in range(9)] == [0] * 8 + [6]
    assert [allowance.take(urgent=True) for _ in range(3)] == [0, 0, 6]
    now[0] += 3600
    assert [allowance.take(urgent=True) for _ in range(11)] == [0] * 10 + [6]


def test_the_daily_cap_starts_again_at_midnight_utc():
    now = [86_399.0]
    allowance = Allowance(None, 1, lambda: now[0])
    allowance.take(urgent=True)
    with pytest.raises(JudgeFailure, match="daily cap of 1"):
        allowance.take(urgent=True)
    now[0] += 1
    assert allowance.take(urgent=True) == 0
