"""The real command, in headless Chromium."""

import re

import pytest

from tests.support.consoles import TOKEN, Console, RecentLog
from tests.support.logs import QUESTION, version_of
from tests.support.programs import eventually, need

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
expect.set_options(timeout=60_000)

HOSTILE = "\"'></pre><img src=x onerror=alert(1)><script>alert(1)</script>{{7*7}}\u202egnp.exe"


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return RecentLog(f"sqlite:///{tmp_path_factory.mktemp('console') / 'log.db'}")


@pytest.fixture(scope="module")
def console(log):
    with Console(log.url, "--no-controller") as console:
        yield console


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=need("chromium"))


@pytest.fixture
def page(browser, console):
    """Signed in by a link. A script's error or a breach of the CSP fails the test."""
    page, faults = browser.new_page(base_url=console.origin), []
    page.set_viewport_size({"width": 1280, "height": 720})
    page.set_default_timeout(60_000)
    page.on("pageerror", faults.append)
    page.on("dialog", faults.append)
    page.on("console", lambda each: "Content Security" in each.text and faults.append(each.text))
    page.goto(f"/login#token={TOKEN}&name=Ada")
    expect(page.get_by_role("heading", name="Policies")).to_be_visible()
    assert "#" not in page.url
    yield page
    page.close()
    assert not faults


@pytest.fixture
def judged(log, request):
    """A policy and a scope of the test's own, under one name."""
    version = version_of(request.node.name[5:30], QUESTION)
    log.load(version, scope=version.policy.name)
    return version


def test_signing_in_by_hand_returns_to_the_page_asked_for(page):
    page.get_by_role("button", name="Sign out").click()
    page.wait_for_url("**/login")
    page.goto("/log?verdict=block")
    page.get_by_label("Token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("wrong")
    page.get_by_label("Token").fill(TOKEN)
    page.keyboard.press("Enter")
    expect(page.locator("select[name=verdict]")).to_have_value("block")


def test_a_browser_that_has_lost_its_csrf_token_signs_in_again(page):
    page.evaluate("localStorage.clear()")
    page.get_by_role("button", name="Drop all to shadow").click()
    page.get_by_role("button", name="Confirm").click()
    expect(page.get_by_label("Token")).to_be_visible()


def test_enforcing_without_evidence_takes_a_second_step(page, log, judged):
    name = judged.policy.name
    page.goto(f"/?scope={name}")
    page.get_by_role("button", name="Enforce").click()
    page.get_by_label("Percent of sessions").fill("25")
    page.get_by_role("button", name="Confirm").click()
    expect(page.get_by_role("alert")).to_contain_text("500 more verdicts")
    assert log.status(name, name).percent == 0
    page.get_by_label("Force it").check()
    page.get_by_role("button", name="Confirm").click()
    expect(page.locator(".policy .pill")).to_have_text("enforce 25%")
    assert log.rows(f"SELECT who FROM orders WHERE policy = '{name}'") == [("Ada (console)",)]


def test_the_slider_shows_what_would_change(page, log, judged):
    name = judged.policy.name
    for score in (0.1, 0.5, 0.6, 0.95):
        log.judge(judged, score, scope=name)
    page.goto(f"/policy?name={name}")
    blocked = page.locator("[data-figure=blocked] b")
    expect(blocked).to_have_text("1")
    page.get_by_label("block_below").fill("0.8")
    expect(blocked).to_have_text("3 +2")
    expect(page.locator("#histogram .bin[data-verdict=block]")).to_have_count(3)
    page.get_by_role("button", name="Reset").click()
    expect(blocked).to_have_text("1")


def test_the_log_is_live_and_labelled_by_keys(page, log, judged):
    name = judged.policy.name
    page.goto(f"/log?scope={name}")
    expect(page.get_by_text("No verdicts yet")).to_be_visible()
    ids = [log.judge(judged, score, scope=name) for score in (0.1, 0.5, 0.9)]
    expect(page.locator("tbody tr")).to_have_count(3)
    for key in "jjb":
        page.keyboard.press(key)
    expect(page.locator("[aria-pressed=true]")).to_have_id(f"block-{ids[1]}")
    expect(page.locator(f"#verdict-{ids[1]}")).to_be_focused()
    page.locator("select[name=verdict]").select_option("block")
    expect(page.locator("tbody tr")).to_have_count(1)


def test_a_sample_is_walked_by_keys(page, log, judged):
    name = judged.policy.name
    for _ in range(3):
        log.judge(judged, 0.1, scope=name)
    page.goto(f"/label?scope={name}")
    page.get_by_role("button", name="Draw a sample").click()
    for place, key in ((1, "a"), (2, "u"), (1, "b"), (2, "s"), (3, "b")):
        expect(page.locator(".tally")).to_contain_text(f"{place} of 3")
        page.keyboard.press(key)
    expect(page.get_by_text("2 labels given")).to_be_visible()
    labels = f"FROM labels JOIN verdict_log ON id = verdict_id WHERE scope = '{name}'"
    assert log.rows(f"SELECT label, sampling {labels}") == [("block", "random")] * 2


def test_a_held_call_arrives_counts_down_and_is_approved(page, log, judged):
    name = judged.policy.name
    page.goto(f"/holds?scope={name}")
    id = log.hold(judged, scope=name, tool="refund", arguments={"amount": 900})
    expect(page).to_have_title(re.compile(r"^\(\d+\) Held calls"))
    expect(page.get_by_role("timer")).to_have_text(re.compile(r"5\d\d s left"))
    decision = f"SELECT decision, decided_by FROM holds WHERE verdict_id = '{id}'"
    for key in "dja":  # nothing is selected for the first
        page.keyboard.press(key)
    expect(page.get_by_text("No call is held")).to_be_visible()
    assert eventually(lambda: log.rows(decision)) == [("approved", "Ada (console)")]


def test_hostile_traffic_stays_text_and_no_page_is_too_wide(page, log):
    version = version_of("hostile", QUESTION)
    log.load(version, scope=HOSTILE)
    step = dict.fromkeys(("tool", "server", "goal", "origin", "fault"), HOSTILE + "W" * 300)
    step |= {"arguments": {HOSTILE: HOSTILE}, "session": HOSTILE}
    log.hold(version, scope=HOSTILE, **step)
    step |= {"gate": "response", "result": f"Hello. {HOSTILE} {'W' * 3000}"}
    log.judge(version, 0.1, HOSTILE, scope=HOSTILE, step=step)

    def check():
        shown = page.locator("body").inner_text()
        assert "<script>alert(1)</script>{{7*7}}" in shown
        assert "\u202e" not in page.content()
        assert page.locator("main img, main script, [onerror], [style]").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 1280

    page.goto("/holds")
    with page.expect_navigation():
        page.get_by_label("Scope").select_option(index=1)
    for name in ("Held calls", "Policies", "hostile", "Audit and alerts", "Log"):
        with page.expect_navigation():
            page.get_by_role("link", name=re.compile(f"^ *{name}")).first.click()
        check()
    page.locator("tbody [data-key=o]").first.click()
    expect(page.locator("mark")).to_have_text(HOSTILE.replace("\u202e", "U+202E"))
    check()
    page.get_by_title("Open the step").last.click()
    expect(page.get_by_role("heading", name="Answers")).to_be_visible()
    check()


def test_the_theme_follows_the_system_until_one_is_chosen(page):
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(14, 16, 20)")
    page.get_by_role("button", name="Theme").click()
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(245, 246, 248)")


def test_a_page_that_cannot_refresh_says_so(page):
    page.context.set_offline(True)
    expect(page.locator("#pulse")).to_contain_text("Not updating")
    page.context.set_offline(False)
    expect(page.locator("#pulse")).to_have_text("Live")
