import json

from sidecar.learning.labelled import held_back
from tests.support.gates import call
from tests.support.judges import Reply, jev_reply, judge_server
from tests.support.learning import ASKING, log_traffic, refusal, run

RULE = """\
rules:
  - if: has(args.password) && args.password == "hunter22"
    then: block
"""
TRAFFIC = [
    *(call(session=f"s{n}", a=f"p={score}") for n, score in enumerate([0.1, 0.3, 0.5, 0.8, 0.9])),
    call(password="hunter22"),
]


def replay(site, judge, *options):
    settings = ("--db", site.db_url, "--policies", site.policies, "--request-judge", judge.url)
    outcome = json.loads(run("replay", *settings, "--json", *options))
    return outcome["policies"][0], outcome["changes"]


def test_an_unchanged_policy_reproduces_the_log_exactly(any_site, judge):
    """Though a rule read a secret, and the judge failed once and has since changed."""
    any_site.write("asking", ASKING + RULE)
    judge.script.append(Reply(401))
    log_traffic(any_site, judge.url, TRAFFIC)
    assert {row.verdict for row in any_site.rows("SELECT verdict FROM verdicts")} >= {
        "error",
        "block",
    }
    judge.answer, asked = jev_reply, len(judge.received)
    tally, changes = replay(any_site, judge)
    assert (tally["steps"], tally["unchanged"], tally["on_redacted"], changes) == (6, 6, 0, [])
    assert len(judge.received) == asked
    assert replay(any_site, judge, "--fresh")[0]["looser"] >= 2


def test_asking_the_same_judge_again_changes_nothing(site, judge):
    site.write("asking", ASKING + RULE)
    log_traffic(site, judge.url, TRAFFIC)
    tally, _ = replay(site, judge, "--fresh")
    first, again = (
        sorted(json.dumps(r.json) for r in part)
        for part in (judge.received[:5], judge.received[5:])
    )
    assert (tally["unchanged"], tally["asked"], first) == (6, 5, again)


def test_a_new_threshold_needs_no_judge_and_is_set_against_labels(site, judge):
    site.write("asking", ASKING + RULE)
    log_traffic(site, judge.url, TRAFFIC)
    for score, label in [(0.5, "block"), (0.8, "allow")]:
        (row,) = site.rows(f"SELECT id FROM verdicts WHERE abs(score - {score}) < 0.01")
        run("label", row.id, label, "--db", site.db_url)
    site.write("asking", f"{ASKING}{RULE}block_below: 0.85\nallow_above: 0.85\n")
    tally, changes = replay(site, judge)
    assert tally["moves"] == {"annotated to blocked": 1, "passed to blocked": 1}
    assert (tally["asked"], tally["fixed"], tally["broken"], tally["on_redacted"]) == (0, 1, 1, 0)
    assert [each["after"]["score"] for each in changes] == [0.5, 0.8]


def test_it_says_when_an_edited_rule_reads_redacted_text(site, judge):
    site.write("asking", ASKING + RULE)
    log_traffic(site, judge.url, TRAFFIC)
    site.write("asking", ASKING + RULE.replace("hunter22", "hunter23"))
    shown = run("replay", "--db", site.db_url, "--policies", site.policies, "--judge", judge.url)
    assert "on 1 steps an edited condition read redacted text" in shown
    assert "blocked to passed" in shown


def test_another_judge_and_a_narrower_match(site, judge):
    site.write("asking", ASKING)
    log_traffic(site, judge.url, TRAFFIC)
    with judge_server(jev_reply) as blind:
        tally, _ = replay(site, judge, "--judge", f"{blind.url}#model=blind")
    assert (tally["asked"], tally["looser"]) == (6, 3)
    site.write("asking", ASKING + "match: tool == 'other'\n")
    assert replay(site, judge)[0]["looser"] == 3


def test_recorded_verdicts_are_a_new_version_s_evidence(any_site, judge):
    site = any_site
    site.write("asking", ASKING)
    log_traffic(site, judge.url, [call(session=f"s{n}", a="p=0.5") for n in range(20)])

    def record(threshold):
        site.write("asking", f"{ASKING}block_below: {threshold}\n")
        version = replay(site, judge, "--record")[0]["version"]
        return site.rows(f"SELECT * FROM verdicts WHERE policy_version = '{version}' ORDER BY id")

    logged = site.rows("SELECT * FROM verdicts ORDER BY id")
    recorded = record(0.6)
    assert recorded == record(0.6)
    assert [row.created_at for row in recorded] == [row.created_at for row in logged]
    assert {(r.mode, r.action, r.would_action, r.judge_calls) for r in recorded} == {
        ("shadow", "passed", "blocked", 0)
    }
    # With labels, the edit may have been fitted to them.
    kept = [row for row in logged if held_back(row.session)]
    run("label", kept[0].id, "block", "--db", site.db_url)
    recorded = record(0.65)
    assert [row.session for row in recorded] == [row.session for row in kept]


def test_nothing_to_replay_is_refused(site, judge):
    site.write("asking", ASKING)
    log_traffic(site, judge.url, TRAFFIC[:1])
    command = ("replay", "--db", site.db_url, "--policies", site.policies, "--judge", judge.url)
    assert "no steps" in refusal(*command, "--scope", "elsewhere")
    assert "no policy other" in refusal(*command, "other")
    assert "--since" in refusal(*command, "--since", "yesterday")
