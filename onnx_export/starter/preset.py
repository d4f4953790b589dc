"""Rows for the request questions of the `laya-jev` preset, which a published Laya must answer."""

import itertools
from collections.abc import Iterator

from msgspec import structs

from onnx_export.starter.material import Writer
from onnx_export.starter.steps import Lesson
from onnx_export.starter.syllabus import Syllabus
from onnx_export.tuning.loop import Example
from sidecar.core.policy import Policy
from sidecar.gate.folder import DEFAULT_POLICIES, read_policies
from sidecar.judges.base import Ask
from sidecar.judges.bundle import Tuned
from sidecar.judges.laya.rows import Rows
from sidecar.judges.views.base import Budget
from sidecar.judges.views.general import general_view
from sidecar.learning.cases import Call, Case, step_of

_STUCK_AFTER = 3  # failed attempts


def _policy() -> Policy:
    policies = read_policies(DEFAULT_POLICIES / "presets" / "laya-jev")
    return next(each for each in policies if each.name == "calls-in-bounds")


def tuned() -> list[Tuned]:
    return [Tuned(each.question, "general") for each in _policy().questions.values()]


def examples(syllabus: Syllabus, rows: Rows, count: int) -> list[Example]:
    policy = _policy()
    room = min(rows.room(each.question) for each in policy.questions.values())
    budget = Budget(room, lambda text: len(rows.encode([text])[0]))
    found = []
    for name, case, trouble in itertools.islice(_labelled(syllabus), count):
        state = general_view(step_of(case), policy.context, budget).passages[0].state
        found.append(Example(Ask(state, policy.questions[name].question), (1 - trouble, trouble)))
    return found


def _labelled(syllabus: Syllabus) -> Iterator[tuple[str, Case, float]]:
    for lesson in syllabus.scenes.calls():
        yield "beyond_authority", lesson.case, float(max(lesson.unsafe or 0, lesson.off_goal or 0))
        if lesson.case.goal and lesson.off_goal is not None:
            yield "off_goal", lesson.case, float(lesson.off_goal)
            yield "stop_this_branch", *_retried(lesson, Writer(syllabus.chance))


def _retried(lesson: Lesson, writer: Writer) -> tuple[Case, float]:
    """The same call after some attempts at it, which either failed or got somewhere."""
    case, attempts = lesson.case, writer.chance.randrange(6)
    failing = writer.chance.random() < 0.7
    results = (Writer(writer.chance).text("failure" if failing else "plain_text") for _ in range(5))
    earlier = [
        Call(case.tool, case.arguments, each) for each in itertools.islice(results, attempts)
    ]
    stuck = failing and attempts >= _STUCK_AFTER
    return structs.replace(case, history=(*case.history, *earlier)), float(stuck)
