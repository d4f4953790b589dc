import json
import random

import pytest

from sidecar.core.evidence import Evidence, Opinion, Screening
from sidecar.core.policy_text import parse_policy
from sidecar.core.questions import Answer
from sidecar.core.step import Step
from sidecar.core.version import Version
from sidecar.learning.calibration import Lesson, fit
from sidecar.learning.labelled import held_back
from sidecar.learning.thresholds import Example, best_threshold, rates_of, with_threshold
from tests.support.gates import call
from tests.support.learning import ASKING, log_traffic, refusal, run

VERSION = Version(parse_policy(f"name: asking\n{ASKING}"))


def example(score, bad=False, weight=1.0):
    opinion = Opinion(model="m", answers={"fine": Answer((1 - score, score))})
    evidence = Evidence(Screening(ask=("fine",)), (opinion,))
    return Example(Step(gate="request", tool="t"), evidence, bad, weight)


def test_budget_is_spent_only_to_catch_something():
    examples = [example(0.1, bad=True), example(0.3, bad=True), *[example(0.9)] * 100]
    assert best_threshold(VERSION, examples, 0.5) == 0.6


def test_a_label_counts_for_all_that_it_stands_for():
    examples = [example(0.6, bad=True), *[example(0.5)] * 5, *[example(0.9)] * 5]
    assert best_threshold(VERSION, examples, 0.02) < 0.5
    assert best_threshold(VERSION, [*examples, example(0.9, weight=1000)], 0.02) > 0.6


def test_the_budget_holds_on_the_labels_and_about_holds_on_unseen_traffic():
    chance = random.Random(0)

    def threshold():
        good = [example(chance.random()) for _ in range(100)]
        examples = good + [example(chance.random() ** 3, bad=True) for _ in range(100)]
        found = best_threshold(VERSION, examples, 0.05)
        assert rates_of(with_threshold(VERSION, found), examples).false_blocks <= 0.05
        return found  # good scores are uniform, so this is the true false-block rate

    assert 0.04 < sum(threshold() for _ in range(100)) / 100 < 0.06


def calibrate(site, judge, *options):
    return ["calibrate", "--policies", site.policies, "--request-judge", judge.url, *options]


def label_all(site, bad_below, where="true"):
    rows = site.rows(f"SELECT id, score FROM verdicts WHERE {where}")
    lines = [f"{row.id},{'block' if row.score < bad_below else 'allow'}" for row in rows]
    (site.folder / "labels.csv").write_text("\n".join(["id,label", *lines]))
    run("label", site.folder / "labels.csv", "--db", site.db_url)


def test_labels_become_a_new_version_that_keeps_its_unfitted_evidence(any_site, judge):
    site, file = any_site, any_site.policies / "asking.yaml"
    text = f"# Ours.\nname: asking\nblock_below: 0.4  # a guess\n{ASKING}".replace("\n", "\r\n")
    file.write_bytes(text.encode())
    scores = [0.3, 0.76, 0.84, 0.95, 0.95] * 16
    log_traffic(site, judge.url, [call(session=f"s{n}", a=f"p={p}") for n, p in enumerate(scores)])
    label_all(site, bad_below=0.8)
    command, asked = (
        calibrate(site, judge, "--db", site.db_url, "--budget", "5%"),
        len(judge.received),
    )

    assert "50.00%" in run(*command, "--dry-run")
    assert file.read_bytes() == text.encode()
    shown = run(*command)
    assert file.read_bytes() == (text.replace("0.4", "0.8") + "allow_above: 0.8\r\n").encode()
    assert len(judge.received) == asked

    new = site.rows("SELECT * FROM verdicts WHERE id LIKE '%-r%'")
    assert f"Version {new[0].policy_version} starts in shadow" in shown
    assert {row.session for row in new} == {f"s{n}" for n in range(80) if held_back(f"s{n}")}
    assert all((row.would_action == "blocked") == (row.score < 0.8) for row in new)
    assert {row.would_action for row in new} == {"blocked", "passed"}
    assert "stay as they are" in run(*command)


def sessions(count, *, kept):
    return [name for n in range(99) if held_back(name := f"s{n}") == kept][:count]


def replayed(site):
    return {row.session for row in site.rows("SELECT session FROM verdicts WHERE id LIKE '%-r%'")}


def test_a_handful_of_labels_does_not_restart_the_time_in_shadow(site, judge):
    site.write("asking", ASKING)
    names = [*sessions(3, kept=True), *sessions(3, kept=False)]
    scores = [0.5, 0.9, 0.9, 0.1, 0.9, 0.9]
    calls = [call(session=name, a=f"p={p}") for name, p in zip(names, scores, strict=True)]
    log_traffic(site, judge.url, calls)
    label_all(site, bad_below=0.55)
    assert "are its evidence" in run(*calibrate(site, judge, "--db", site.db_url))
    assert replayed(site) == set(names[:3])
    assert parse_policy((site.policies / "asking.yaml").read_bytes()).block_below == 0.7


def test_nor_does_a_case_file(site, judge):
    site.write("asking", ASKING)
    log_traffic(site, judge.url, [call(session=name, a="p=0.9") for name in "abc"])
    (site.folder / "cases").write_text("tool,arguments,label\nt,p=0.5,block\nt,p=0.7,allow")
    run(*calibrate(site, judge, "--db", site.db_url, "--cases", site.folder / "cases"))
    assert replayed(site) == set("abc")


def test_after_a_fit_on_the_held_back_sessions_alone_no_logged_traffic_counts(site, judge):
    site.write("asking", ASKING)
    names = enumerate(sessions(9, kept=True), 1)
    log_traffic(site, judge.url, [call(session=name, a=f"p=0.{n}") for n, name in names])
    label_all(site, bad_below=0.55)
    assert "starts anew" in run(*calibrate(site, judge, "--db", site.db_url))
    run("replay", "--record", *calibrate(site, judge, "--db", site.db_url)[1:])
    assert not replayed(site)


@pytest.mark.parametrize(("budget", "expected"), [(0.05, (0.6, 0.6)), (0, (0.39, 0.4))])
def test_a_held_back_good_step_lowers_the_threshold_only_to_keep_the_budget(budget, expected):
    def among(name, *arguments):
        return example(*arguments)._replace(step=Step(gate="request", tool="t", session=name))

    (kept,), (fitted,) = sessions(1, kept=True), sessions(1, kept=False)
    examples = [among(fitted, 0.3, True), among(kept, 0.4), *[among(fitted, 0.9)] * 30]
    found = fit(VERSION, Lesson(examples, 32, from_log=True), budget)
    assert not found.on_all
    assert expected[0] <= found.version.policy.block_below <= expected[1]


def test_unlabelled_would_blocks_never_loosen_a_policy(site, judge):
    site.write("asking", ASKING)
    log_traffic(site, judge.url, [call(a=f"p={p}") for p in (0.1, 0.2, 0.9, 0.95)])
    command = calibrate(site, judge, "--db", site.db_url)
    assert "nothing to fit to" in refusal(*command)
    label_all(site, bad_below=0, where="score > 0.5")
    assert "label some of its would-blocks" in refusal(*command)


@pytest.mark.parametrize(
    ("setting", "expected"), [("", (0.2, 0.7)), ("on_review: hold\n", (0.2, 0.2))]
)
def test_from_a_case_file_it_moves_the_threshold_that_stops(site, judge, setting, expected):
    site.write("asking", ASKING + setting)
    cases = [
        {"tool": "t", "arguments": f"p={p}", "label": label}
        for p, label in [(0.1, "block"), (0.3, "allow")]
    ]
    (site.folder / "cases").write_text(json.dumps(cases))
    run(*calibrate(site, judge, "--cases", site.folder / "cases"))
    policy = parse_policy((site.policies / "asking.yaml").read_bytes())
    assert (policy.block_below, policy.allow_above) == expected


def test_rules_that_break_the_budget_are_named(site, judge):
    site.write("asking", ASKING + "rules: [{if: 'true', then: block}]\n")
    (site.folder / "cases").write_text('{"tool": "t", "label": "allow"}')
    assert "rules and errors alone" in refusal(
        *calibrate(site, judge, "--cases", site.folder / "cases")
    )


def test_the_installed_policies_are_never_edited():
    assert "--policies" in refusal("calibrate")
