"""What has happened: verdicts, a session's steps, one step in full, and the audit trail."""

from datetime import UTC, datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct, structs

from sidecar.console.pages.policies import notices_of
from sidecar.console.pages.visit import Missing, Page, Visit
from sidecar.core.errors import Refusal
from sidecar.rollout.status import read_status
from sidecar.store.backlog import id_floor
from sidecar.store.deployments import read_versions
from sidecar.store.overview import read_events, read_names
from sidecar.store.scenes import read_scenes, step_of, steps_of_session
from sidecar.store.search import Wanted, search, time_of

ROWS = 50
STEPS = 40
PART_CHARS = 20_000
_STEPS_OF_LEAD_UP = 10
_LISTED_CHARS = 2**20  # of traffic, read for the glimpse of arguments in each row

EVENTS = {
    "modes": ("off", "shadow", "enforce", "auto", "announced", "promote", "roll_back"),
    "alerts": ("alert", "paused", "inherited", "late_block", "roll_back"),
    "holds": ("held", "approved", "denied", "admitted"),
    "changes": ("loaded", "removed", "published", "accepted", "fitted", "fitted_on_all"),
}


class _Timeline(Struct):
    id: str
    within: str = ""  # a scope, since agents in two scopes may choose one name
    at: str = ""  # a step to show with what led up to it
    start: str = ""
    before: str = ""


class _Closeup(Struct):
    id: str
    part: Literal["", "goal", "arguments", "origin", "result"] = ""
    start: Annotated[int, Meta(ge=0)] = 0


class _Trail(Struct):
    kind: Literal["", "modes", "alerts", "holds", "changes"] = ""
    policy: str = ""
    before: Annotated[int, Meta(ge=0, lt=2**62)] = 0


def log(visit: Visit) -> Page:
    wanted = visit.read(Wanted)
    if not wanted.before and (until := visit.fields.get("until")):
        wanted = structs.replace(wanted, before=id_floor(min(_time_in(until), visit.now)))
    found = search(visit.connection, wanted, ROWS)
    scenes = read_scenes(visit.connection, {step_of(row.id) for row in found.rows}, _LISTED_CHARS)
    findings = {each.id: (scene, each) for scene in scenes.values() for each in scene.findings}
    cut_short = found.more_before if len(found.rows) < ROWS else None
    return Page(
        "log",
        {
            "wanted": wanted,
            "filtered": wanted != Wanted(scope=wanted.scope),
            "policies": read_names(visit.connection, "policy"),
            "rows": [findings[row.id] for row in found.rows if row.id in findings],
            "more_before": found.more_before,
            "searched_to": cut_short and time_of(cut_short),
        },
    )


def _time_in(text: str) -> float:
    try:
        time = datetime.fromisoformat(text)
    except ValueError as error:
        raise Refusal("`until` takes a time such as 2027-01-31T14:00") from error
    return max(time.replace(tzinfo=time.tzinfo or UTC).timestamp(), 0)


def session(visit: Visit) -> Page:
    asked = visit.read(_Timeline)

    def steps(count: int, **bound: str) -> list[str]:
        return steps_of_session(visit.connection, asked.id, asked.within, count, **bound)

    start = asked.start
    if asked.at:
        start = min([asked.at, *steps(_STEPS_OF_LEAD_UP, before=asked.at)])
    ids = steps(STEPS, start=start, before=asked.before)
    if not (scenes := read_scenes(visit.connection, ids)):
        raise Missing("The log has no steps of this session. They may have been pruned.")
    return Page(
        "session",
        {
            "asked": asked,
            "scenes": list(scenes.values()),
            "earlier": steps(1, before=ids[0]) and ids[0],
            "later": steps(2, start=ids[-1])[1:],
        },
    )


def step(visit: Visit) -> Page:
    asked = visit.read(_Closeup)
    id = step_of(asked.id)
    if not (scene := read_scenes(visit.connection, [id], most_chars=2**31).get(id)):
        raise Missing("The log has no such step. It may have been pruned.")
    versions = read_versions(visit.connection, {each.policy_version for each in scene.findings})
    return Page("step", {"asked": asked, "scene": scene, "versions": versions, "room": PART_CHARS})


def audit(visit: Visit) -> Page:
    asked = visit.read(_Trail)
    events, more_before = read_events(
        visit.connection,
        ROWS,
        before=asked.before,
        scope=visit.scope or "",
        policy=asked.policy,
        events=EVENTS.get(asked.kind, ()),
    )
    notices = notices_of(read_status(visit.connection, visit.now, visit.scope))
    return Page(
        "audit",
        {
            "asked": asked,
            "kinds": EVENTS,
            "policies": read_names(visit.connection, "policy"),
            "notices": [each for each in notices if asked.policy in ("", each.policy)],
            "events": events,
            "more_before": more_before,
        },
    )
