"""`python -m onnx_export.starter`: make the starter. docs/starter.md has the exact commands."""

import tempfile
from pathlib import Path
from random import Random
from typing import Annotated

import typer

from onnx_export.starter import base, corpus, recipe
from onnx_export.starter.syllabus import Syllabus
from onnx_export.tuning.loop import Schedule, train
from sidecar.learning.cases import read_cases

_PAGES = 3000


def main(
    cases: Annotated[Path, typer.Argument(help="Labelled steps.")],
    out: Annotated[Path, typer.Argument(help="Gets checkpoint/ and bundle/.")],
    text: Annotated[list[Path] | None, typer.Option(help="A folder of harmless text.")] = None,
    leave_out: Annotated[str, typer.Option(help="Sources not to learn from: a,b,c.")] = "",
    resume: Annotated[Path | None, typer.Option(help="Go on from this checkpoint.")] = None,
    first_stage: Annotated[bool, typer.Option(help="Fit the sieve and word list anew.")] = False,
    rows: int = 60_000,
    rate: float = 1e-4,
    seed: int = 0,
) -> None:
    chance = Random(seed)
    given = [case for case in read_cases(cases) if case.source not in leave_out.split(",")]
    syllabus = Syllabus(given, corpus.pages(text or [], _PAGES, chance), chance)
    if first_stage:
        recipe.fit_first_stage(syllabus)
    examples = syllabus.examples(rows)
    with tempfile.TemporaryDirectory() as scratch:
        if not resume:
            base.write_base(Path(scratch), (str(each.ask.state) for each in examples))
        schedule = Schedule(rate, seed=seed)
        train(resume or Path(scratch), out / "checkpoint", examples, schedule, progress=_report)
    bundle = recipe.export(out / "checkpoint", out / "bundle", "starter", examples, compact=True)
    print(bundle.model, bundle.manifest.fidelity)


def _report(share: float, loss: float) -> None:
    print(f"one of {1 / share:.0f} updates: loss {loss:.3f}", flush=True)


if __name__ == "__main__":
    typer.run(main)
