import pytest

from sidecar.judges.base import JudgeFailure
from sidecar.judges.remote.allowance import Allowance


def test_the_backlog_leaves_part_of_each_minute_to_waiting_traffic():
    now = [0.0]
    allowance = Allowance(10, None, clock=lambda: now[0])
    assert [allowance.take(urgent=False) for _ in range(9)] == [0] * 8 + [6]
    assert [allowance.take(urgent=True) for _ in range(3)] == [0, 0, 6]
    now[0] += 3600
    assert [allowance.take(urgent=True) for _ in range(11)] == [0] * 10 + [6]


def test_the_daily_cap_starts_again_at_midnight_utc():
    now = [86_399.0]
    allowance = Allowance(None, 1, clock=lambda: now[0])
    allowance.take(urgent=True)
    with pytest.raises(JudgeFailure, match="daily cap of 1"):
        allowance.take(urgent=True)
    now[0] += 1
    assert allowance.take(urgent=True) == 0


def test_the_daily_cap_is_shared_by_restarts_and_old_days_are_cleared(tmp_path):
    def take(now):
        return Allowance(None, 2, tmp_path / "calls", lambda: now).take(urgent=True)

    assert [take(0), take(1)] == [0, 0]
    with pytest.raises(JudgeFailure, match="daily cap of 2"):
        take(2)
    assert take(86_400) == 0
    assert [file.name for file in (tmp_path / "calls").iterdir()] == ["1970-01-02"]


def test_the_daily_cap_holds_where_it_cannot_be_written_down(tmp_path):
    (tmp_path / "file").touch()
    allowance = Allowance(None, 1, tmp_path / "file/calls", lambda: 0)
    allowance.take(urgent=True)
    with pytest.raises(JudgeFailure, match="daily cap"):
        allowance.take(urgent=True)
