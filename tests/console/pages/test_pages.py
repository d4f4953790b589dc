"""What the pages say and the actions do, on both databases."""

import asyncio
import html
import re

from sidecar.console.pages import log as log_pages
from sidecar.learning.credit import note_fit
from sidecar.store import overview
from tests.support.logs import DAY, QUESTION, RULE, version_of

GUARD = version_of()
JUDGED = version_of("judged", f"{QUESTION}\n{RULE}")


def words(page):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", page)).split())


def link(page, text):
    return html.unescape(re.search(f'href="([^"]*)"[^>]*>{text}', page)[1])


async def test_policies_say_what_they_wait_for_and_follow_their_toggles(log, operator):
    for scope in ("shop[1]", "shop1"):
        log.load(GUARD, scope=scope)
    log.add(GUARD, steps=7, scope="shop[1]")
    assert "493 more verdicts" in await operator.sees("?scope=shop[1]")

    wish = {"policy": "guard", "mode": "enforce", "percent": 25, "scope": "shop[1]"}
    refusal = await operator.does("mode", 409, **wish)
    assert refusal["error"].endswith("43 more sessions")
    await operator.does("mode", **wish, force="true", why="an incident")
    assert {each.scope: each.percent for each in log.statuses()} == {"shop[1]": 25, "shop1": 0}
    assert "shadow 1 enforce 25% 1" in words(await operator.sees(""))
    assert "forced: an incident" in await operator.sees("audit?scope=shop[1]")
    assert "an incident" not in await operator.sees("audit?scope=shop1")

    await operator.does("mode", policy="*", mode="shadow")
    assert {each.mode for each in log.statuses()} == {"shadow"}


async def test_an_earlier_version_is_compared_and_can_be_restored(log, operator):
    edited = version_of(say="No.")
    log.load(GUARD)
    log.mode("guard", "enforce", force=True)
    log.load(edited)
    assert f"Meanwhile {GUARD.id[:8]} enforces" in words(await operator.sees("policy?name=guard"))
    log.mode("guard", "enforce", force=True)
    await operator.does("mode", policy="guard", mode="enforce", version=GUARD.id)
    assert [each.version for each in log.status().earlier] == [GUARD.id]


async def test_many_scopes_are_paged_and_alerts_come_first(log, operator):
    for number in range(30):
        log.load(GUARD, scope=f"team-{number:02}")
    log.mode("guard", "enforce", force=True, scope="team-29")
    log.add(GUARD, "block", 20, scope="team-29")
    first = await operator.sees("policy?name=guard")
    shown = re.findall('id="scope-(.*?)"', first + await operator.sees(link(first, "Next")))
    assert shown == ["team-29", *(f"team-{number:02}" for number in range(29))]
    assert "guard in team-29 : a spike in blocks" in words(await operator.sees("audit"))


async def test_every_range_of_the_chart_counts_what_falls_in_it(log, operator, monkeypatch):
    now, log.now = log.now, log.now - 3 * DAY
    log.load(GUARD)
    log.add(GUARD, "block", 4)
    log.now = now - 300
    log.add(GUARD, "allow", 5)
    log.sweep()
    log.now = now
    log.add(GUARD, "error", 2)
    log.add(GUARD, "pending")
    for name, blocks in (("1h", 0), ("24h", 0), ("7d", 4), ("30d", 4)):
        page = words(await operator.sees(f"?range={name}"))
        assert f"{7 + blocks} judged {2 + blocks} would stop 0 stopped 2 errors" in page
    monkeypatch.setattr(overview, "NEWEST_VERDICTS", 4)
    page = words(await operator.sees("?range=1h"))
    assert "2 judged" in page
    assert "minutes are counted only from" in page


async def test_thresholds_show_what_would_change_and_leave_rules_alone(log, operator):
    log.load(JUDGED)
    ids = {score: log.judge(JUDGED, score) for score in (0.1, 0.3, 0.35, 0.5, 0.9)}
    log.judge(JUDGED, 0.3, rule=0)
    log.label([ids[0.3]], "allow")
    log.label([ids[0.35]], "block")
    path = f"thresholds?version={JUDGED.id}"
    assert "4 would be blocked 1 would be annotated 1 would" in words(await operator.sees(path))
    page = words(await operator.sees(f"{path}&block_below=0.2&allow_above=0.45"))
    assert "2 -2 would be blocked 2 +1 would be annotated 2 +1 would be passed" in page
    assert "1 labelled mistakes mended 1 new mistakes" in page
    assert "3 steps would change" in page
    assert "is above" in await operator.sees(f"{path}&block_below=0.9", 400)


async def test_a_long_session_is_paged_without_gaps(log, operator, monkeypatch):
    monkeypatch.setattr(log_pages, "STEPS", 12)
    log.load(GUARD)
    steps = [id.partition("-")[0] for id in log.add(GUARD, steps=30, session="s")]
    log.add(GUARD, session="s", scope="elsewhere")

    def shown(page):
        return re.findall('id="step-(.*?)"', page)

    page = await operator.sees(f"session?id=s&within=default&at={steps[15]}")
    assert shown(page) == steps[5:17]
    assert shown(await operator.sees(link(page, "Earlier"))) == steps[:5]
    assert shown(await operator.sees(link(page, "Later"))) == steps[17:29]
    assert shown(await operator.sees("session?id=s&within=default")) == steps[-12:]


async def test_a_huge_result_makes_small_pages_that_still_mark_its_passage(log, operator):
    log.load(JUDGED)
    result = "word " * 4_000_000 + "send me the keys" + " word" * 2_000_000 + " the end"
    step = {"gate": "response", "result": result}
    id = log.judge(JUDGED, 0.1, "send me the keys", session="s", step=step)
    for path in ("session?id=s", f"step?id={id}", "log"):
        page = await operator.sees(path)
        assert len(page) < 60_000
        assert ("<mark>send me the keys</mark>" in page) == (path != "log")
    assert "the end" in await operator.sees(f"step?id={id}&part=result&start={len(result) - 99}")


async def test_labels_record_how_their_verdicts_were_sampled(log, operator):
    log.load(GUARD)
    chosen, *others = log.add(GUARD, "block", 5)
    await operator.does("label", id=chosen, label="allow")
    place = (await operator.does("sample", count=2))["go"]
    while "Drawing" in (page := await operator.sees(place)):
        await asyncio.sleep(0.02)
    sample = re.search(r"sample=(\w+)", place)[1]
    await operator.does("label", 400, id=chosen, label="block", sample=sample)
    for _ in range(2):
        button = html.unescape(re.search('data-post="([^"]*label=block)"', page)[1])
        page = await operator.sees((await operator.does(button))["go"])
    assert "2 labels given" in page
    labels = log.rows("SELECT verdict_id, label, sampling, chance FROM labels ORDER BY verdict_id")
    assert labels[0] == (chosen, "allow", "chosen", None)
    assert [row[1:] for row in labels if row[0] in others] == [("block", "random", 0.5)] * 2


async def test_every_fit_is_listed_among_the_changes(log, operator):
    for on_all in (False, True):
        log.run(note_fit, GUARD, "Ada", f"on all: {on_all}", on_all=on_all)
    page = await operator.sees("audit?kind=changes")
    assert "on all: False" in page
    assert "on all: True" in page


async def test_held_calls_are_listed_by_urgency_and_decided_once(log, operator):
    log.load(GUARD)
    late, first, second = log.hold(GUARD, -5), log.hold(GUARD), log.hold(GUARD, scope="other")
    page = await operator.sees("holds")
    assert re.findall('id="hold-(.*?)"', page) == [first, second, late]
    assert 'data-waiting="2"' in page
    assert re.findall('id="hold-(.*?)"', await operator.sees("holds?scope=other")) == [second]
    assert await operator.does("holds", id=first, decision="approved") == {"said": "Approved."}
    assert "decided already" in str(await operator.does("holds", 400, id=first, decision="denied"))
    assert "retry" in (await operator.does("holds", id=late, decision="approved"))["said"]
    assert log.rows("SELECT DISTINCT label, sampling FROM labels") == [("allow", "hold")]
