"""`graygate eval`."""

import dataclasses
import json
import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from sidecar.cli.logs import set_up_logging
from sidecar.cli.options import Judging, grouped, option
from sidecar.core.errors import Refusal
from sidecar.core.printable import printable

if TYPE_CHECKING:
    from sidecar.learning.evaluation import Run

commands = typer.Typer()


@commands.command("eval")
@grouped
def evaluate_cases(
    file: Annotated[Path, typer.Argument(help="Cases, as JSONL or CSV, gzipped or not.")],
    judging: Judging,
    judge: Annotated[
        list[str] | None,
        option("judge", "A judge for every policy. Repeat it to compare.", metavar="JUDGE"),
    ] = None,
    scores: Annotated[
        Path | None, option("scores", "Write each case's score here, as JSONL.", metavar="OUT")
    ] = None,
    report: Annotated[
        Path | None, option("report", "Write an HTML report here.", metavar="OUT")
    ] = None,
    by: Annotated[
        Literal["kind", "source"], option("by", "How to break the figures down.")
    ] = "kind",
    as_json: Annotated[bool, option("json", "Print the figures as JSON.")] = False,
    opik: Annotated[
        str | None, option("opik", "Export an Opik experiment of this name.", metavar="NAME")
    ] = None,
    opik_url: Annotated[
        str | None,
        option("opik-url", "Opik's API.", metavar="URL", show_default="the SDK's own setting"),
    ] = None,
) -> None:
    """Measure the policies on labelled cases, exactly as enforcement would treat them."""
    import msgspec

    from sidecar.learning import display, evaluation, experiment

    set_up_logging()
    _check_outputs(file, scores, report)
    if opik:
        experiment.load_opik()
    runs = _run(file, judging, judge or [])
    rows = list(evaluation.rows_of(runs, by))
    if scores:
        _write(scores, "".join(f"{json.dumps(line)}\n" for line in evaluation.score_lines(runs)))
    if report:
        from sidecar.learning.report import render_report

        _write(report, render_report(file.name, runs, rows, by_kind=by == "kind"))
    if as_json:
        print(json.dumps(msgspec.to_builtins(rows), indent=2))
    elif rows:
        display.show_rows(rows, by_kind=by == "kind")
    for run in runs:
        _note_gaps(run)
    if opik:
        experiment.export_experiments(runs, opik, file.name.partition(".")[0], opik_url)
    if any(all(each.verdict == "error" for each in run.judged) for run in runs):
        raise Refusal("every case ended in an error, so these figures say nothing of the judge")


def _check_outputs(file: Path, *outputs: Path | None) -> None:
    for out in filter(None, outputs):
        if out.is_dir() or not out.parent.is_dir() or out.resolve() == file.resolve():
            raise Refusal(f"cannot write {out}; name a new file in a folder that exists")


def _run(file: Path, judging: Judging, compared: list[str]) -> "list[Run]":
    import asyncio

    from sidecar.learning import display, evaluation
    from sidecar.learning.cases import read_cases

    cases = read_cases(file)
    policies = evaluation.policies_for(cases, judging.policies)
    choices = [judging]
    if compared:
        policies = evaluation.with_default_judge(policies)
        choices = [
            dataclasses.replace(judging, request_judge=name, response_judge=name)
            for name in dict.fromkeys(compared)
        ]
    for choice in choices:  # a bad name is refused before the first judge's long run
        judges = choice.judges()
        judges.check_questions([judges.bind(policy) for policy in policies])
    with display.progress("Judging", len(cases) * len(choices)) as advance:
        return [
            asyncio.run(evaluation.evaluate(choice.judges(), policies, cases, advance))
            for choice in choices
        ]


def _note_gaps(run: "Run") -> None:
    notes = []
    if unlabelled := Counter(each.action for each in run.judged if not each.case.label):
        actions = ", ".join(f"{count:,} {action}" for action, count in unlabelled.most_common())
        notes.append(f"{unlabelled.total():,} cases have no label and are in no figure: {actions}")
    if unscored := [each for each in run.judged if each.score is None]:
        notes.append(
            f"{len(unscored):,} cases got no score, and are left out of AUROC, Miss@4% and ECE. "
            f"The first, {unscored[0].step.id}: {unscored[0].reason}"
        )
    for note in notes:
        print(printable(f"{run.judge}: {note}"), file=sys.stderr)


def _write(path: Path, text: str) -> None:
    try:
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise Refusal(f"cannot write {path}: {error.strerror}") from error
