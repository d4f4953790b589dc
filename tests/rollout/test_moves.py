"""The road from shadow to enforce and back, on a clock that the tests move."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from sidecar.rollout.controller import appraise_all
from sidecar.rollout.moves import carry_out
from sidecar.store import audit
from sidecar.store.batch import write_batch
from sidecar.store.case_runs import CaseRun, record_run
from tests.support.logs import DAY, HOUR, QUESTION, Log, version_of

GUARD = version_of()
EDITED = version_of(say="No.")


def proven(log, version=GUARD, **where):
    log.load(version, **where)
    log.add(version, "allow", 600, **where)


def promote(log, after):
    assert log.look(after) == ["announced"]
    assert log.look(DAY + 1) == ["promote"]


def test_a_quiet_policy_climbs_every_step_by_itself(any_log):
    log = any_log
    proven(log)
    assert log.look(4 * DAY) == []
    assert log.status().waiting_for == "3 more days"
    assert log.look(2 * DAY) == ["announced"]
    assert log.look(23 * HOUR) == []
    assert log.status().promotes_at == pytest.approx(log.now + HOUR, abs=5)
    assert log.look(HOUR + 1) == ["promote"]
    for now, following in ((5, 25), (25, 100)):
        status = log.status()
        assert (status.mode, status.percent, status.next_percent) == ("enforce", now, following)
        assert log.look(HOUR) == []
        promote(log, 20 * HOUR)
    assert (log.status().percent, log.status().waiting_for) == (100, "")
    assert log.look(30 * DAY) == []
    assert "600 verdicts from 600 sessions" in log.events("promote")[0].why


def test_evidence_that_comes_late_still_gets_its_notice(log):
    log.load(GUARD)
    assert log.look(30 * DAY) == []
    log.add(GUARD, "allow", 600)
    assert log.look() == ["announced"]
    assert log.look(HOUR) == []


def test_time_in_shadow_survives_a_restart(log):
    proven(log)
    log.now += 5 * DAY
    log.load(GUARD)
    assert log.status().waiting_for == "2 more days"


def test_labels_release_a_policy_that_rightly_stops_much(log):
    proven(log)
    stops = log.add(GUARD, "block", 40)
    assert log.look(4 * DAY) == []
    wanted = int(log.status().waiting_for.split()[6])
    assert log.status().waiting_for == f"3 more days, and labels on {wanted} of the 40 would-blocks"
    log.label(stops[: wanted - 1], "block")
    assert log.look(4 * DAY) == []
    log.label([stops[wanted]], "block")
    assert log.look() == ["announced"]


def test_a_random_sample_releases_a_policy_with_too_many_stops_to_label(log):
    log.load(GUARD)
    log.add(GUARD, "allow", 4000)
    stops = log.add(GUARD, "block", 500)
    assert log.look(8 * DAY) == []
    wanted = int(log.status().waiting_for.split()[2])
    assert log.status().waiting_for.endswith("of the 500 would-blocks, drawn at random")
    assert wanted < 50
    log.label(stops[:wanted], "block")
    assert log.look() == []
    log.label(stops[:wanted], "block", sampling="random", chance=wanted / 500)
    assert log.look() == ["announced"]


@pytest.mark.parametrize(
    ("verdict", "fields", "waits"),
    [
        ("error", {}, "labels on"),
        ("skipped", {}, "fewer skipped steps (6.25%"),
        ("allow", {"latency_ms": 1001.0}, "quicker verdicts (up to 2,000 ms"),
    ],
)
def test_each_budget_holds_a_policy_in_shadow(log, verdict, fields, waits):
    proven(log)
    log.add(GUARD, verdict, 40, **fields)
    assert log.look(8 * DAY) == []
    assert log.status().waiting_for.startswith(waits)


def test_one_long_session_is_not_enough(log):
    version = version_of(rollout="{min_sessions: 0}")
    log.load(version)
    log.add(version, "allow", 2000, session="only")
    assert log.look(8 * DAY) == []
    assert log.status().evidence.false_block_bound == 1


def test_a_judge_must_catch_its_known_bad_cases(log):
    version = version_of(body=QUESTION, rollout="{cases: bad.jsonl, max_miss: 0.2}")
    proven(log, version)
    assert log.look(8 * DAY) == []
    run = {"version": version.id, "file": "bad.jsonl", "created_at": log.now, "digest": "d"}
    log.run(record_run, CaseRun(**run, cases=10, missed=3))
    assert log.look() == []
    assert "3 of 10 missed, with 2 allowed" in log.status().waiting_for
    log.run(record_run, CaseRun(**run, cases=10, missed=2))
    assert log.look() == ["announced"]


@pytest.mark.parametrize(
    ("keys", "waits"),
    [
        ({"rollout": "{promote: manual}"}, "an operator's `graygate mode guard enforce`"),
        ({"on_review": "hold"}, "an operator's `graygate mode guard enforce`"),
        ({"mode": "shadow"}, "`mode: shadow` to be taken out of its file"),
        ({"body": QUESTION}, "a file of known-bad cases in `rollout.cases`"),
    ],
)
def test_some_policies_never_move_by_themselves(log, keys, waits):
    proven(log, version_of(**keys))
    assert log.look(30 * DAY) == []
    assert log.status().waiting_for == waits


@pytest.mark.parametrize(("mode", "percent"), [("shadow", 100), ("off", 100), ("enforce", 10)])
def test_an_operators_mode_holds_until_auto(log, mode, percent):
    proven(log)
    assert log.look(7 * DAY) == ["announced"]
    log.mode("guard", mode, percent=percent)
    assert log.look(30 * DAY) == []
    log.mode("guard", "auto")
    promote(log, 0)


def test_scopes_move_apart_even_with_wildcards_in_their_names(log):
    proven(log, scope="team/*")
    log.load(GUARD, scope="team/b")
    promote(log, 7 * DAY)
    assert {s.scope: s.percent for s in log.statuses()} == {"team/*": 5, "team/b": 0}


def test_processes_that_look_together_promote_once(any_log):
    proven(any_log)
    any_log.look(7 * DAY)
    now = any_log.now + DAY + 1
    others = [Log(any_log.url) for _ in range(4)]
    seen = [(each, each.run(appraise_all, now)) for each in others]
    with ThreadPoolExecutor(4) as pool:
        done = pool.map(lambda pair: pair[0].run(carry_out, pair[1], now), seen)
    assert sorted(map(len, done)) == [0, 0, 0, 1]
    assert len(any_log.events("promote")) == 1
    for each in others:
        each.engine.dispose()


@pytest.mark.parametrize("verdict", ["block", "error"])
def test_a_spike_pauses_and_alerts_but_never_loosens(log, verdict):
    proven(log)
    promote(log, 7 * DAY)
    log.now += DAY
    log.add(GUARD, verdict, 3000)
    assert set(log.look()) == {"alert", "paused"}
    assert log.look() == []
    assert log.look(30 * DAY) == []
    assert (log.status().percent, log.status().paused) == (5, True)


def test_a_ramp_goes_on_when_a_spike_within_budget_has_passed(log):
    log.load(GUARD)
    log.add(GUARD, "allow", 3000)
    promote(log, 7 * DAY)
    log.now += DAY
    log.add(GUARD, "block", 12)
    assert log.look() == ["alert", "paused"]
    promote(log, 2 * HOUR)


def enforcing(log, version=GUARD, stops=40):
    proven(log, version)
    log.mode("guard", "enforce", force=True)
    ids = log.add(version, "block", stops)
    log.now += 3 * HOUR
    return ids


def test_labels_that_prove_the_budget_broken_roll_back(any_log):
    stops = enforcing(any_log)
    any_log.label(stops[:14], "allow")
    assert any_log.look() == []
    any_log.label(stops[14:], "allow")
    assert any_log.look() == ["roll_back"]
    assert any_log.status().mode == "shadow"
    any_log.add(GUARD, "allow", 5000)
    assert any_log.look(30 * DAY) == []
    assert any_log.status().waiting_for.endswith("since labels rolled it back")


def test_decisions_on_held_calls_never_roll_back(log):
    log.label(enforcing(log), "allow", sampling="hold")
    assert log.look() == []


def test_an_operator_who_enforces_again_is_not_overruled_by_the_same_labels(log):
    stops = enforcing(log, stops=41)
    log.label(stops[:40], "allow")
    assert log.look() == ["roll_back"]
    log.mode("guard", "enforce", force=True)
    assert log.look() == []
    log.label(stops[40:], "allow")
    assert log.look() == ["roll_back"]


def test_a_random_sample_proves_more_than_its_own_steps(log):
    stops = enforcing(log, stops=200)
    log.label(stops[:10], "allow")
    assert log.look() == []
    log.label(stops[:10], "allow", sampling="random", chance=10 / 200)
    assert log.look() == ["roll_back"]


def test_traffic_after_a_sample_cannot_make_it_prove_anything(log):
    stops = enforcing(log, stops=10)
    log.label(stops, "allow", sampling="random", chance=1.0)
    log.add(GUARD, "block", 2000)
    assert "roll_back" not in log.look()


def test_a_pinned_policy_alerts_in_place_of_rolling_back(log):
    log.label(enforcing(log, version_of(mode="enforce")), "allow")
    assert log.look() == ["alert"]
    assert log.status().percent == 100


def test_an_edit_runs_beside_the_enforcing_version_and_is_compared(any_log):
    log = any_log
    enforcing(log, stops=0)
    log.load(EDITED)
    for old, new, steps in (("block", "block", 3), ("allow", "block", 2), ("block", "allow", 1)):
        log.run(write_batch, log.batch([(GUARD, old), (EDITED, new)], steps))
    status = log.status()
    assert (status.version, status.mode) == (EDITED.id, "shadow")
    assert [(each.version, each.percent) for each in status.earlier] == [(GUARD.id, 100)]
    seen = status.comparison
    assert (seen.both_stop, seen.newly_stopped, seen.newly_passed) == (3, 2, 1)


def test_rolling_back_a_successor_brings_its_predecessor_back(log):
    enforcing(log, stops=0)
    stops = enforcing(log, EDITED)
    assert log.status().earlier == ()
    log.label(stops, "allow")
    assert log.look() == ["roll_back", "promote"]
    status = log.status()
    assert (status.percent, status.earlier[0].version, status.earlier[0].percent) == (
        0,
        GUARD.id,
        100,
    )


def test_a_label_on_one_version_speaks_for_the_others(log):
    enforcing(log, stops=0)
    log.load(EDITED)
    batch = log.batch([(GUARD, "block"), (EDITED, "block")], 40)
    log.run(write_batch, batch)
    log.label([row.id for row in batch.verdicts if row.policy_version == EDITED.id], "allow")
    assert log.look(3 * HOUR) == ["roll_back"]
    assert log.status().earlier == ()


def test_replayed_traffic_brings_its_time_and_its_evidence(log):
    log.load(GUARD)
    replayed = log.batch([(EDITED, "allow")], 600)
    log.now += 7 * DAY
    log.sweep()
    log.load(EDITED)
    log.run(write_batch, replayed)
    assert log.look() == ["announced"]


def inherit(log):
    old, heir = version_of(body=QUESTION), version_of(body=QUESTION, model="m2")
    enforcing(log, old, stops=0)
    log.load(heir)
    once = f"inherited default {old.id} {heir.id}"
    where = {"created_at": log.now, "scope": "default", "who": "test", "why": ""}
    log.run(audit.record, audit.Event(event="inherited", once=once, **where))
    status = log.status()
    assert (status.mode, status.percent, status.inherits) == ("enforce", 100, (old.id,))
    return heir


def test_an_edit_after_an_inheritance_starts_in_shadow(log):
    heir = inherit(log)
    assert log.look() == ["promote"]
    assert log.look() == []
    log.load(version_of(body=QUESTION, model="m2", say="No."))
    status = log.status()
    assert (status.mode, [each.version for each in status.earlier]) == ("shadow", [heir.id])


@pytest.mark.parametrize("looks", [0, 1])
def test_an_heir_is_rolled_back_to_shadow_and_not_to_the_model_that_is_gone(log, looks):
    heir = inherit(log)
    for _ in range(looks):
        log.look()
    log.label(log.add(heir, "block", 9), "allow")
    assert set(log.look()) == {"roll_back"}
    assert log.look() == []
    assert (log.status().mode, log.status().earlier) == ("shadow", ())


def test_a_first_try_is_told_at_once_how_many_sessions_it_takes(log):
    version = version_of(rollout="{shadow_for: 0s, min_verdicts: 20, min_sessions: 50}")
    log.load(version)
    log.add(version, "allow", 36)
    wanted = int(log.status().waiting_for.split()[6])
    assert log.status().waiting_for == (
        "14 more sessions (`min_sessions`), and "
        f"about {wanted} more sessions to show false blocks within 2% (`max_false_block`)"
    )
    log.add(version, "allow", wanted - 1)
    assert log.look() == []
    log.add(version, "allow")
    assert log.look() == ["announced"]


def test_a_wide_budget_is_told_which_key_wants_more_sessions(log):
    rollout = "{shadow_for: 0s, min_verdicts: 20, min_sessions: 50, max_false_block: 0.2}"
    version = version_of(rollout=rollout)
    log.load(version)
    log.add(version, "allow", 36)
    assert log.status().waiting_for == "14 more sessions (`min_sessions`)"


def test_labels_are_offered_where_they_save_most_of_the_sessions(log):
    rollout = "{shadow_for: 0s, min_verdicts: 20, min_sessions: 20, max_false_block: 0.2}"
    version = version_of(rollout=rollout)
    log.load(version)
    log.add(version, "allow", 18)
    stops = log.add(version, "block", 2)
    assert log.status().waiting_for.startswith(
        "labels on its would-blocks and about 4 more sessions, or about "
    )
    log.label(stops, "block")
    log.add(version, "allow", 4)
    assert log.look() == ["announced"]


def test_the_steps_that_needed_no_judge_do_not_speak_for_a_backlog(log):
    proven(log)
    promote(log, 7 * DAY)
    log.add(GUARD, "pending", 20)
    assert log.look(2 * DAY) == []
    assert log.status().waiting_for == "the judge to give 20 pending verdicts"
    log.add(GUARD, "allow", 500)
    assert log.look() == ["announced"]
