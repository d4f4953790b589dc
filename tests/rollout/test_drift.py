import pytest

from tests.support.logs import DAY, QUESTION, version_of

JUDGED = version_of(body=QUESTION)


def day_of(log, allow=400, block=40, model="m1", calls=1):
    log.now += 2 * DAY
    for verdict, steps in (("allow", allow), ("block", block)):
        log.add(JUDGED, verdict, steps, model=model, judge_calls=calls)


@pytest.mark.parametrize(
    ("change", "alerts"),
    [
        ({}, set()),
        ({"allow": 380, "block": 60}, set()),
        ({"allow": 435, "block": 5}, {"looser judge"}),
        ({"allow": 250, "block": 190}, {"spike in blocks"}),
        ({"allow": 20, "block": 420}, {"spike in blocks", "blocks nearly everything"}),
        ({"model": "m2"}, {"changed model"}),
        ({"calls": 3}, {"judge calls climbing"}),
    ],
)
def test_a_day_is_compared_with_the_week_before(log, change, alerts):
    log.load(JUDGED)
    day_of(log)
    log.sweep()
    day_of(log, **change)
    assert {each.kind for each in log.status().alerts} == alerts
    assert log.look() == ["alert"] * len(alerts)
    assert log.look() == []


def test_an_alias_that_always_answers_as_one_model_is_no_drift(log):
    log.load(JUDGED)
    day_of(log, model="m1-2026")
    log.add(JUDGED, "error", model="m1")
    assert log.status().alerts == ()
