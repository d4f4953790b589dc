import contextlib
import os
import pty
import subprocess

import pytest

from sidecar.learning.labelled import read_labelled
from sidecar.learning.labelling import Walk
from tests.support.gates import call
from tests.support.learning import ASKING, log_traffic, refusal, run
from tests.support.programs import GRAYGATE


def fill(site, judge, scores):
    site.write("asking", ASKING)
    calls = [call(session=f"s{n}", a=f"p={score} \x1b[2J[/b]") for n, score in enumerate(scores)]
    log_traffic(site, judge.url, calls)
    return [row.id for row in site.rows("SELECT id FROM verdicts ORDER BY score, id")]


def labels(site):
    return [row.label for row in site.rows("SELECT label FROM verdicts ORDER BY score, id")]


def test_by_id_and_by_whether_the_verdict_was_right(any_site, judge):
    ids = fill(any_site, judge, [0.1, 0.2, 0.8, 0.9])
    for id, word in zip(ids, ["right", "wrong", "wrong", "allow"], strict=True):
        run("label", id, word, "--db", any_site.db_url)
    assert labels(any_site) == ["block", "allow", "block", "allow"]
    assert {row.sampling for row in any_site.rows("SELECT sampling FROM labels")} == {"chosen"}


def test_a_file_is_taken_whole_or_not_at_all(site, judge):
    one, two, three = fill(site, judge, [0.1, 0.5, 0.9])
    file, db = site.folder / "labels.csv", ("--db", site.db_url)
    good = f"\ufeffID;Label;Note\r\n{one};Block;sure\r\n{two};;\r\n {three} ;allow;\r\n"
    for bad, message in [
        ("nobody;allow", "line 5: the log has no verdict 'nobody'"),
        (f"{two};perhaps", "line 5: the label is 'perhaps'"),
        (f"{one};allow", "line 5: an earlier line"),
    ]:
        file.write_bytes((good + bad).encode())
        assert message in refusal("label", file, *db)
    assert labels(site) == [None] * 3
    file.write_bytes(good.encode())
    assert "1 allow, 1 block" in run("label", file, *db)
    assert labels(site) == ["block", None, "allow"]


def test_a_walk_favours_would_blocks_and_its_weights_undo_that(any_site, judge):
    fill(any_site, judge, [0.1] * 10 + [0.95] * 50)
    walk = Walk(any_site.engine, "ada", 12, (), None)
    for verdict in walk.verdicts:
        walk.label(verdict, "block" if verdict.score < 0.5 else "allow")
    assert labels(any_site).count("block") == 9
    chances = any_site.rows("SELECT DISTINCT label, sampling, chance FROM labels ORDER BY label")
    assert chances == [("allow", "random", 3 / 50), ("block", "random", 9 / 10)]
    with any_site.engine.connect() as connection:
        found = read_labelled(connection)
    assert sum(each.weight for each in found if each.label == "block") == pytest.approx(10)
    assert sum(each.weight for each in found) == pytest.approx(60)


def test_keys_go_back_skip_and_quit_and_a_later_walk_goes_on(site, judge):
    fill(site, judge, [0.1] * 4)
    shown = run("label", "--db", site.db_url, input="auxbsaq")
    assert sorted(filter(None, labels(site))) == ["allow", "block"]
    assert "\x1b" not in shown
    assert "1 of 2" in run("label", "--db", site.db_url, input="")


def test_on_a_terminal_one_key_is_enough(site, judge):
    fill(site, judge, [0.1])
    ours, theirs = pty.openpty()
    command = [*GRAYGATE, "label", "--db", site.db_url]
    with subprocess.Popen(command, stdin=theirs, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:  # what is typed before it listens is dropped
            os.write(ours, b"b")
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(0.2)
    os.close(ours)
    os.close(theirs)
    assert labels(site) == ["block"]
