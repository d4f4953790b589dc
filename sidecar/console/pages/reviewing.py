"""Where a person has the last word: labels, and held calls."""

from typing import Annotated

from msgspec import Meta, Struct

from sidecar.console.pages.visit import Missing, Page, Said, Visit
from sidecar.core.errors import Refusal
from sidecar.learning.labelling import Given, Walk, give_labels
from sidecar.learning.records import Answer
from sidecar.store import holds
from sidecar.store.database import cause_of
from sidecar.store.deployments import read_versions
from sidecar.store.overview import read_names
from sidecar.store.scenes import read_scenes, step_of, steps_of_session

HOLDS_SHOWN = 20
_STEPS_OF_LEAD_UP = 4
_LEAD_UP_CHARS = 2**20


class _Place(Struct):
    sample: str = ""
    place: Annotated[int, Meta(ge=0)] = 0
    policy: str = ""


class _Draw(Struct):
    policy: str = ""
    count: Annotated[int, Meta(ge=1, le=500)] = 25


class _Label(Struct):
    id: str
    label: Answer
    sample: str = ""


class _Decision(Struct):
    id: str
    decision: holds.Decision


def labelling(visit: Visit) -> Page:
    asked = visit.read(_Place)
    if not asked.sample:
        return Page("draw", {"asked": asked, "policies": read_names(visit.connection, "policy")})
    walk = _walk_of(visit, asked.sample)
    values = {"asked": asked, "walk": walk, "scene": None}
    if walk is None or asked.place >= len(walk.verdicts):
        return Page("label", values)
    id = walk.verdicts[asked.place].verdict_id
    if not (scene := read_scenes(visit.connection, [step_of(id)]).get(step_of(id))):
        return Page("label", values)
    before = steps_of_session(
        visit.connection, scene.session, scene.scope, _STEPS_OF_LEAD_UP, before=scene.id
    )
    scene.findings = [each for each in scene.findings if each.id == id]
    lead_up = read_scenes(visit.connection, before, _LEAD_UP_CHARS).values()
    version = read_versions(visit.connection, [scene.findings[0].policy_version]).values()
    policy = next((each.policy for each in version), None)
    return Page("label", values | {"scene": scene, "lead_up": list(lead_up), "policy": policy})


def draw_sample(visit: Visit) -> Said:
    asked = visit.read(_Draw)
    sample = visit.samples.draw(visit.who, asked.count, asked.policy, visit.scope)
    return {"go": visit.link("label", sample=sample)}


def give_label(visit: Visit) -> Said:
    """Only a verdict that a sample drew is recorded as random. Any other was chosen."""
    given = visit.read(_Label)
    said = {"said": f"Labelled: it should be {given.label}ed."}
    if not given.sample:
        give_labels(visit.connection, [Given(given.id, given.label)], visit.who)
        return said
    walk = _walk_of(visit, given.sample)
    ids = [each.verdict_id for each in walk.verdicts] if walk else []
    if not walk or given.id not in ids:
        raise Refusal(f"this sample does not hold the verdict {given.id}")
    place = ids.index(given.id)
    walk.label(walk.verdicts[place], given.label)
    return said | {"go": visit.link("label", sample=given.sample, place=place + 1)}


def _walk_of(visit: Visit, sample: str) -> Walk | None:
    """None while it is being drawn."""
    drawing = visit.samples.get(sample)
    if drawing is None:
        raise Missing("This sample is gone, though its labels are kept. Draw another.")
    if drawing.done() and (error := drawing.exception()):
        raise Refusal(f"The sample could not be drawn: {cause_of(error)}") from error
    return drawing.result() if drawing.done() else None


def held_calls(visit: Visit) -> Page:
    held = holds.undecided(visit.connection, visit.now, visit.scope, HOLDS_SHOWN + 1)
    scenes = read_scenes(visit.connection, {step_of(each.verdict_id) for each in held})
    shown = [(each, scenes.get(step_of(each.verdict_id))) for each in held[:HOLDS_SHOWN]]
    values = {"held": [pair for pair in shown if pair[1]], "more": len(held) > HOLDS_SHOWN}
    return Page("holds", values | {"retry_minutes": holds.RETRY_SECONDS // 60})


def decide_hold(visit: Visit) -> Said:
    given = visit.read(_Decision)
    in_time = holds.decide_hold(visit.connection, given.id, given.decision, visit.who, visit.now)
    return {"said": holds.outcome_of(given.decision, in_time)}
