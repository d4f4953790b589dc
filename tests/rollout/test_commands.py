"""`status`, `mode`, `restore`, `accept`, `sql` and `prune`, as an operator types them."""

import csv
import io
import json
import time

import pytest
from typer.testing import CliRunner

from sidecar.cli import sheets
from sidecar.cli.main import app
from sidecar.core.errors import Refusal
from sidecar.core.policy_text import parse_policy
from sidecar.store import tallies
from sidecar.store.batch import Batch, write_batch
from sidecar.store.definitions import Sighting
from sidecar.store.saved import saved_queries
from tests.support.logs import DAY, QUESTION, version_of

GUARD, EDITED, ASKS = version_of(), version_of(say="No."), version_of("asks", QUESTION)


def run(log, *words, url=None):
    """The output, or the refusal."""
    try:
        result = CliRunner().invoke(app, [*words, "--db", url or log.url], catch_exceptions=False)
    except Refusal as refusal:
        return refusal
    assert result.exit_code == 0, result.output
    return result.stdout


def rows(log, *words):
    return json.loads(run(log, "sql", *words, "--format", "json"))


def test_status_says_in_a_sentence_what_each_policy_waits_for(log):
    assert "No proxy has loaded" in run(log, "status")
    assert json.loads(run(log, "status", "--json")) == []
    log.now = time.time() - 4.5 * DAY
    log.load(GUARD)
    log.add(GUARD, "allow", 1960)
    log.add(GUARD, "block", 40)
    log.now = time.time()
    log.run(write_batch, log.batch([], 2, step={"kind": "unseen"}))
    shown = run(log, "status")
    assert "guard waits for 3 more days, and labels on " in shown
    assert "2 connections passed unseen" in shown
    assert "waits  false blocks" in run(log, "status", "guard")
    assert "the log knows guard" in str(run(log, "status", "gaurd"))


@pytest.mark.parametrize("words", [["--all"], ["--all", "shadow"], ["shadow", "--all"]])
def test_the_kill_switch(log, words):
    log.load(GUARD, ASKS)
    run(log, "mode", "--all", "enforce", "--force")
    assert {each.mode for each in log.statuses()} == {"enforce"}
    run(log, "mode", *words, "--why", "an incident")
    assert {each.mode for each in log.statuses()} == {"shadow"}
    assert rows(log, "audit")[0]["why"] == "an incident"


@pytest.mark.parametrize("words", [[], ["guard"], ["guard", "on"], ["guard", "off", "--all"]])
def test_an_unclear_order_is_refused(log, words):
    log.load(GUARD)
    assert "write `graygate mode POLICY" in str(run(log, "mode", *words))


def test_restore_lists_shows_and_enforces(log):
    log.load(GUARD)
    log.mode("guard", "enforce", force=True)
    log.load(EDITED)
    log.mode("guard", "enforce", force=True)
    assert GUARD.id in run(log, "restore", "guard")
    shown = run(log, "restore", "guard", GUARD.id[:8], "--show")
    assert parse_policy(shown.encode()) == GUARD.policy
    run(log, "restore", "guard", GUARD.id[:8])
    assert f"Meanwhile {GUARD.id[:8]} enforces" in run(log, "status")


def test_accepting_a_changed_definition(log):
    log.load(GUARD)
    seen = [Sighting("default", "shop", "pay\x1b[2J", str(n), log.now + n, "step") for n in (1, 2)]
    log.run(write_batch, Batch(sightings=seen))
    assert "1 tool definition changed" in run(log, "status")
    assert "pay\\x1b[2J" in run(log, "accept")
    assert "no changed definition" in str(run(log, "accept", "other"))
    run(log, "accept", "pay\x1b[2J")
    assert "No tool's definition has changed" in run(log, "accept")


def test_status_sweeps_a_neglected_log_and_is_the_same_for_one_who_cannot(any_log, monkeypatch):
    log = any_log
    monkeypatch.setattr(tallies, "_MOST_UNSWEPT", 10)
    log.load(GUARD)
    log.add(GUARD, "block", 30)
    if log.url.startswith("sqlite"):
        refuse = "CREATE TRIGGER no BEFORE UPDATE ON cursors BEGIN SELECT raise(FAIL, 'no'); END"
        log.run(lambda connection: connection.exec_driver_sql(refuse))
        read = run(log, "status")
        log.run(lambda connection: connection.exec_driver_sql("DROP TRIGGER no"))
    else:
        read = run(log, "status", url=log.url + "?options=-c%20default_transaction_read_only%3Don")
    assert log.rows("SELECT * FROM hour_tallies") == []
    assert run(log, "status") == read
    assert log.rows("SELECT block FROM hour_tallies") == [(30,)]


def test_the_saved_queries_answer_alike_on_both_databases(any_log):
    log = any_log
    log.now = time.time() - 600
    log.load(GUARD, ASKS)
    log.load(EDITED, ASKS)
    judged = {"model": "m1", "provider": "cpu", "judge_calls": 1, "tokens": 50}
    log.add(ASKS, "allow", 19, session="a", score=0.95, latency_ms=10.0, **judged)
    stop = log.add(
        ASKS, "block", session="a", score=0.1, latency_ms=90.0, action="blocked", **judged
    )
    log.label(stop, "allow")
    log.add(ASKS, "skipped", reason="the backlog was full")
    log.run(write_batch, log.batch([(GUARD, "block"), (EDITED, "allow")], 2, session="b"))
    log.run(write_batch, log.batch([], step={"kind": "unseen", "tool": "tls", "server": "x:443"}))
    log.sweep()
    expected = {
        "audit": [{"event": "loaded", "policy_version": EDITED.id}, {}, {}],
        "blocked": [{"id": stop[0]}],
        "daily": [{"policy": "asks", "allow": 19, "skipped": 1, "stopped": 1}, {"block": 2}],
        "false-blocks": [{"at_least_percent": 5}, {"at_least_percent": 0, "at_most_percent": 50}],
        "judge-cost": [{"calls": 20, "tokens": 1000, "calls_per_session": 20}],
        "latency": [{"verdicts": 20, "p50_ms": 10, "p95_ms": 10, "max_ms": 90}],
        "scores": [{"score_from": 0.1, "labelled_allow": 1}, {"score_from": 0.9, "verdicts": 19}],
        "session": [{"policy": "guard", "verdict": "block"}] * 2,
        "sessions": [{"session": "b", "would_stop": 2}, {"session": "a"}],
        "unjudged": [{"reason": "the backlog was full", "verdicts": 1}],
        "unlabelled": [{"policy": "guard", "label": None}] * 2,
        "unseen": [{"server": "x:443", "connections": 1}],
        "versions": [
            {"older": GUARD.id, "older_does": "blocked", "newer_does": "passed", "steps": 2}
        ],
        "would-block": [{"policy": "guard", "would_stop": 2}, {"policy": "asks", "wrong": 1}],
    }
    assert list(expected) == sorted(saved_queries())
    for name, answers in expected.items():
        found = rows(log, name, *["b"] * (name == "session"))
        assert len(found) == len(answers), name
        assert [row | answer for row, answer in zip(found, answers, strict=True)] == found, name
    assert rows(log, "blocked", "since=1s") == []
    assert rows(log, "session", "' OR 1=1 --") == []
    assert "needs session=" in str(run(log, "sql", "session"))
    for since in ("soon", "0001-01-01T00:00+14:00"):
        assert "takes a duration" in str(run(log, "sql", "blocked", f"since={since}"))


def test_sql_changes_nothing(any_log):
    any_log.load(GUARD)
    for statement in (
        "DELETE FROM audit",
        "SELECT 1; DELETE FROM audit",
        "SELECT 1; COMMIT; DELETE FROM audit",
        "WITH gone AS (DELETE FROM audit RETURNING id) SELECT * FROM gone",
        "DROP VIEW events",
    ):
        assert isinstance(run(any_log, "sql", statement), Refusal), statement
    assert rows(any_log, "SELECT count(*) AS n, '50%:a' AS n FROM events;") == [
        {"n": 1, "n_2": "50%:a"}
    ]


def test_traffic_stays_text_in_a_terminal_and_in_a_spreadsheet(log):
    hostile = ["=1+1", "+1", "-2+3", "@SUM(A1)", "\t=1", " =1", "a;=1+1", "\x1b[2Jx\nrow\u202e"]
    for text in hostile:
        log.add(GUARD, step={"result": text})
    query = "SELECT result, -1 AS number FROM steps ORDER BY id"
    assert [row["result"] for row in rows(log, query)] == hostile

    table = run(log, "sql", query).splitlines()
    assert len(table) == len(hostile) + 2
    assert table[-1].startswith("\\x1b[2Jx\\nrow\\u202e")

    _, *sheet = csv.reader(io.StringIO(run(log, "sql", query, "--format", "csv")))
    assert [row[0][0] for row in sheet[:6]] == ["'"] * 6
    assert sheet[6] == ["a;'=1+1", "-1"]


def test_prune(log):
    log.load(GUARD)
    log.add(GUARD, "allow", 3)
    assert "say what to keep" in str(run(log, "prune"))
    assert run(log, "prune", "--keep-for", "90d") == "Deleted 0 steps.\n"
    assert run(log, "prune", "--keep-for", "30d") == "Deleted 3 steps.\n"
    assert log.status().evidence.verdicts == 3


def test_a_tunnel_that_was_blocked_did_not_pass_unseen(any_log):
    log, refusing = any_log, version_of(kinds="[unseen, tool]")
    log.now = time.time() - 60
    log.load(refusing)
    log.add(refusing, "block", 2, step={"kind": "unseen"})
    log.add(refusing, "block", 3, step={"kind": "unseen"}, action="blocked")
    log.add(refusing, "block", action="blocked")
    assert "2 connections passed unseen" in run(log, "status")
    assert [(row["connections"], row["blocked"]) for row in rows(log, "unseen")] == [(5, 3)]


def test_a_scope_that_fell_silent_neither_clutters_status_nor_holds_up_the_others(log):
    log.load(GUARD, scope="deleted")
    log.load(GUARD, scope="live")
    log.now += 8 * DAY
    log.add(GUARD, "allow", 600, scope="live")
    shown = run(log, "status")
    assert "guard in deleted" not in shown
    assert "Left out as idle" in shown
    assert "500 more verdicts" in run(log, "status", "--scope", "deleted")
    assert "500 more verdicts" in str(run(log, "mode", "guard", "enforce", "--scope", "deleted"))
    assert run(log, "mode", "guard", "enforce").splitlines() == [
        "guard in deleted stays as it is, being idle and without the evidence.",
        "guard in live enforces.",
    ]
    assert [(s.idle, s.percent) for s in log.statuses()] == [(True, 0), (False, 100)]


def test_postgresqls_arrays_and_json_are_written_as_text_that_stays_text():
    out = io.StringIO()
    sheets.write_csv(["tools", "arguments"], [(["a;=1+1"], {"b": None})], out)
    assert list(csv.reader(io.StringIO(out.getvalue())))[1] == ['["a;\'=1+1"]', '{"b": null}']
