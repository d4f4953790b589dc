"""Making a tuned bundle from a judge, labelled steps and the starter's recipe."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random

from onnx_export.laya.export import export_laya
from onnx_export.laya.restore import restore_checkpoint
from onnx_export.source import find_source
from onnx_export.starter import corpus, preset
from onnx_export.starter.questions import TUNED
from onnx_export.starter.syllabus import Syllabus
from onnx_export.tuning.loop import Example, Progress, Schedule, rate_for, rows_of, train
from sidecar.core.errors import Refusal
from sidecar.core.questions import Question
from sidecar.judges.base import Ask, Device
from sidecar.judges.bundle import MANIFEST, Bundle, Tuned
from sidecar.judges.laya.runtime import LayaRuntime
from sidecar.judges.registry import STARTER
from sidecar.judges.views.general import general_view
from sidecar.judges.views.tuned import VIEWS
from sidecar.learning.cases import Case
from sidecar.learning.tuning import Item, targets

_PRESET_SHARE = 0.15
_REHEARSED_ROWS = 1500  # written rows, so that labels from one week do not erase what was known
_EXPORT_SAMPLES = 120
_PAGES = 600
_BAD_SHARE = 0.25  # bad rows are repeated until they are about this share of the labelled ones
_MOST_REPEATS = 4


@dataclass(frozen=True)
class Base:
    """The checkpoint to start from, and what it has been taught."""

    folder: Path
    name: str
    taught: tuple[Tuned, ...] = ()
    bundle: Bundle | None = None

    @classmethod
    def fetch(cls, name: str, folder: Path) -> "Base":
        path = STARTER if name == "starter" else Path(name).expanduser()
        if (path / MANIFEST).is_file():
            bundle = Bundle.read(path)
            restore_checkpoint(bundle, folder)
            return cls(folder, bundle.manifest.name, bundle.manifest.questions or (), bundle)
        source = find_source(name)
        if not source.is_laya:
            raise Refusal(f"{name} is not in Laya's format, which is the only one that tunes")
        return cls(source.folder, source.name)


@dataclass(frozen=True)
class Course:
    items: Sequence[Item]
    epochs: int
    recipe_rows: int = 0
    recipe_cases: Sequence[Case] = ()


def beyond_recipe(items: Sequence[Item]) -> list[Item]:
    """The labels for other questions than those that the recipe teaches from the same cases."""
    own = {each.question for each in TUNED}
    return [item for item in items if any(each.question not in own for _, each in item.asked)]


def tune(base: Base, course: Course, scratch: Path, device: Device, progress: Progress) -> Bundle:
    """Train and export, all inside `scratch`."""
    taught = {each.question: each for each in base.taught}
    if course.recipe_rows:
        taught |= {each.question: each for each in (*TUNED, *preset.tuned())}
    for item in course.items:
        for _, each in item.asked:
            taught.setdefault(each.question, Tuned(each.question, "general"))

    examples = _written(base, course) + _labelled(base, course, taught, scratch) * course.epochs
    if not examples:
        raise Refusal("the labelled steps hold nothing that this judge can read")
    rate = rate_for(base.folder) * (1 if course.recipe_rows else 0.6)
    train(base.folder, scratch / "tuned", examples, Schedule(rate), device, progress)
    samples = Random(0).sample(examples, min(len(examples), _EXPORT_SAMPLES))
    return export_laya(
        scratch / "tuned",
        scratch / "bundle",
        name=f"{base.name.removesuffix('-tuned')}-tuned",
        questions=list(taught.values()),
        samples=[each.ask for each in samples],
    )


def _written(base: Base, course: Course) -> list[Example]:
    if not (course.recipe_rows or set(TUNED) <= set(base.taught)):
        return []
    chance = Random(0)
    syllabus = Syllabus(course.recipe_cases, corpus.pages([], _PAGES, chance), chance)
    if not course.recipe_rows:
        return syllabus.examples(min(_REHEARSED_ROWS, 5 * len(course.items)))
    for_preset = int(course.recipe_rows * _PRESET_SHARE)
    own = syllabus.examples(course.recipe_rows - for_preset)
    return own + preset.examples(syllabus, rows_of(base.folder), for_preset)


def _labelled(
    base: Base, course: Course, taught: dict[Question, Tuned], scratch: Path
) -> list[Example]:
    if not course.items:
        return []
    bundle = base.bundle or export_laya(base.folder, scratch / "untuned", name=base.name)
    views = {question: VIEWS.get(each.view, general_view) for question, each in taught.items()}
    known = {each.question for each in base.taught}
    found = targets(course.items, LayaRuntime.load(bundle, "cpu"), views, known.__contains__)
    bad = sum(each.bad for each in found)
    repeats = min(_MOST_REPEATS, max(1, round(_BAD_SHARE * len(found) / max(bad, 1))))
    return [
        Example(Ask(state, taught[question].asked_as or question), target)
        for (state, question), target, is_bad in found
        for _ in range(repeats if is_bad else 1)
    ]
