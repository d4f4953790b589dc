import pytest

from sidecar.core.errors import Refusal
from sidecar.rollout.toggle import Toggle, Unproven, restore
from tests.support.logs import DAY, version_of

GUARD, EDITED, OTHER = version_of(), version_of(say="No."), version_of("other")


def modes(log):
    return {(each.name, each.scope): (each.mode, each.percent) for each in log.statuses()}


def go_back(log, version, **fields):
    log.now += 1
    wish = Toggle(policy="guard", mode="enforce", who="test", **fields)
    return log.run(restore, wish, version, log.now)


def test_enforcing_needs_evidence_in_every_scope_or_changes_none(any_log):
    log = any_log
    log.load(GUARD, scope="staging")
    log.load(GUARD, scope="production")
    log.add(GUARD, "allow", 600, scope="staging")
    with pytest.raises(Unproven, match="guard in staging still waits for 7 more days\n"):
        log.mode("guard", "enforce", scope="staging")
    log.now += 7 * DAY
    with pytest.raises(Unproven, match="guard in production still waits for 500 more verdicts"):
        log.mode("guard", "enforce")
    assert set(modes(log).values()) == {("shadow", 0)}
    log.mode("guard", "enforce", scope="stag*", percent=30)
    log.mode("guard", "enforce", scope="stag*")
    log.load(GUARD, scope="stage-two")
    assert [scope for (_, scope), (_, percent) in modes(log).items() if percent] == ["staging"]


def test_a_forced_order_covers_later_scopes_and_says_that_it_was_forced(log):
    log.load(GUARD, scope="a")
    log.mode("guard", "enforce", force=True, why="an incident")
    log.load(GUARD, scope="b")
    assert set(modes(log).values()) == {("enforce", 100)}
    assert log.events("enforce")[0].why == "100% of sessions: forced: an incident"


def test_each_scope_enforces_its_own_newest_version(log):
    log.load(GUARD, scope="a")
    log.load(EDITED, scope="b")
    log.mode("guard", "enforce", force=True)
    assert [(s.version, s.percent, s.earlier) for s in log.statuses()] == [
        (GUARD.id, 100, ()),
        (EDITED.id, 100, ()),
    ]


def test_narrowing_needs_no_evidence(log):
    log.load(GUARD)
    log.mode("guard", "enforce", force=True)
    log.mode("guard", "enforce", percent=10)
    assert log.status().percent == 10
    with pytest.raises(Unproven):
        log.mode("guard", "enforce", percent=11)


def test_the_kill_switch_drops_even_pinned_policies_and_wakes_none(log):
    log.load(version_of(mode="enforce"), OTHER)
    log.mode("other", "off")
    log.mode("*", "shadow")
    assert [each.mode for each in log.statuses()] == ["shadow", "off"]
    log.mode("guard", "enforce")
    assert log.status().percent == 100


@pytest.mark.parametrize(
    ("policy", "mode", "fields", "message"),
    [
        ("gaurd", "shadow", {}, "no policy is named 'gaurd'; the log knows guard, other"),
        ("other", "off", {"scope": "prod"}, "no scope matches 'prod'; the log knows default"),
        ("other", "shadow", {"percent": 5}, "a percentage goes with `enforce`"),
        ("other", "enforce", {"percent": 0}, "from 1 to 100"),
        ("guard", "enforce", {"force": True}, "pins it to shadow"),
    ],
)
def test_an_order_that_would_do_nothing_is_refused(log, policy, mode, fields, message):
    log.load(version_of(mode="shadow"), OTHER)
    with pytest.raises(Refusal, match=message):
        log.mode(policy, mode, **fields)
    assert log.rows("SELECT * FROM orders") == []


def test_a_restored_version_enforces_and_is_not_promoted_away(log):
    for version in (GUARD, EDITED):
        log.load(version)
        log.mode("guard", "enforce", force=True)
    log.add(EDITED, "allow", 600)
    go_back(log, GUARD.id[:6])
    assert log.look(30 * DAY) == []
    status = log.status()
    assert (status.mode, [each.version for each in status.earlier]) == ("shadow", [GUARD.id])


def test_restoring_what_never_enforced_needs_force(log):
    log.load(GUARD)
    log.load(EDITED)
    with pytest.raises(Refusal, match="does not name one version"):
        go_back(log, "nonsense")
    with pytest.raises(Unproven, match="has never enforced"):
        go_back(log, GUARD.id)
    go_back(log, GUARD.id, force=True)
    assert log.status().earlier[0].percent == 100
