"""The learning commands' output on a terminal."""

import contextlib
import functools
import itertools
import sys
from collections.abc import Callable, Iterator, Sequence

from rich import box
from rich.console import Console, Group
from rich.panel import Panel
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Table
from rich.text import Text

from sidecar.core.printable import printable
from sidecar.core.signals.sessions import clip
from sidecar.learning.calibration import Fit
from sidecar.learning.changes import Tally
from sidecar.learning.evaluation import Row
from sidecar.learning.labelling import Drawn
from sidecar.learning.replay import Comparison
from sidecar.learning.thresholds import rates_of
from sidecar.learning.wording import COLUMNS, LEGEND, cells_of, title_of
from sidecar.store.rows import to_json

_PIPED_WIDTH = 160
_ONE_TABLE_WIDTH = 125  # below this, rates and scores get a table each
_SHOWN_CHARS = 1200


def console() -> Console:
    """Without markup, since most of what it prints is traffic."""
    width = None if sys.stdout.isatty() else _PIPED_WIDTH
    return Console(width=width, markup=False, emoji=False, highlight=False)


@contextlib.contextmanager
def progress(title: str, total: int) -> Iterator[Callable[..., None]]:
    """Gives a function that moves the bar on. There is no bar without a terminal."""
    errors = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=errors, transient=True, disable=not errors.is_terminal) as bar:
        yield functools.partial(bar.advance, bar.add_task(title, total=total))


def _table(first: str, *numbers: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    table.add_column(first, overflow="fold")
    for name in numbers:
        table.add_column(name, justify="right", overflow="fold")
    return table


def show_rows(rows: Sequence[Row], *, by_kind: bool) -> None:
    out = console()
    for gate, own in itertools.groupby(rows, lambda row: row.gate):
        shown = list(filter(_says_something, own))
        narrow = out.width < _ONE_TABLE_WIDTH
        for columns in (slice(4), slice(4, None)) if narrow else (slice(None),):
            table = _table(f"{gate} gate", *COLUMNS[columns])
            for row in shown:
                depth = bool(row.policy) + bool(row.part)
                style = "dim" if row.policy and row.part else "" if depth else "bold"
                cells = cells_of(row, by_kind=by_kind)[columns]
                cells = [cell.replace(" ", "\n") if narrow else cell for cell in cells]
                table.add_row("  " * depth + title_of(row), *cells, style=style)
            out.print(table)
    out.print(LEGEND, style="dim")


def _says_something(row: Row) -> bool:
    """A policy that catches none of a kind needs no row for it, but in the report."""
    misses = row.summary.misses
    return not (row.policy and row.part and misses and misses.rate == 1)


def show_replay(tallies: Sequence[Tally], changes: Sequence[Comparison]) -> None:
    out = console()
    table = _table("Policy", "Version", "Steps", "Same", "Stricter", "Looser", "Fixed", "Broken")
    for each in tallies:
        counts = (each.steps, each.unchanged, each.stricter, each.looser, each.fixed, each.broken)
        table.add_row(each.policy, each.version, *(f"{count:,}" for count in counts))
    out.print(table)
    for each in tallies:
        for note in _notes(each):
            out.print(f"{each.policy}: {note}")
    if changes:
        table = Table("Step", "Policy", "Tool", "Change", "Label", "Why", box=box.SIMPLE_HEAD)
        for change in changes:
            why = (change.after and change.after.ruled.verdict.reason) or ""
            table.add_row(
                change.step.id,
                change.version.policy.name,
                printable(change.step.tool),
                f"{change.action_before} to {change.action_after}",
                change.before and change.before.label,
                printable(clip(why, 160)),
            )
        out.print(table)
    elif all(each.unchanged == each.steps for each in tallies):
        out.print("Nothing would change.")


def _notes(tally: Tally) -> Iterator[str]:
    if tally.moves:
        yield ", ".join(f"{count:,} {move}" for move, count in tally.moves.items())
    if tally.on_redacted:
        yield (
            f"on {tally.on_redacted:,} steps an edited condition read redacted text, "
            "so live traffic may be treated differently"
        )
    if tally.unjudged_before:
        yield f"{tally.unjudged_before:,} steps had no verdict from it, and count as passed before"
    if tally.errors:
        yield f"{tally.errors:,} steps end in an error"
    if tally.recorded:
        yield f"{tally.recorded:,} verdicts now count as this version's evidence"


def show_fit(fit: Fit) -> None:
    out, lesson = console(), fit.lesson
    table = _table(fit.version.policy.name, "block_below", "allow_above", "False blocks", "Misses")
    for name, version in (("before", fit.before), ("after", fit.version)):
        limits = (f"{version.policy.block_below:g}", f"{version.policy.allow_above:g}")
        rates = (
            "-" if rate is None else f"{rate:.2%}" for rate in rates_of(version, lesson.examples)
        )
        table.add_row(name, *limits, *rates)
    out.print(table)
    out.print(f"From {lesson.labels:,} labels, for a false-block budget of {fit.budget:.2%}.")
    if 0 < sum(each.weight for each in lesson.examples if not each.bad) * fit.budget < 1:
        out.print(f"That takes {1 / fit.budget:,.0f} good steps to show, and there are fewer.")
    if lesson.picked:
        out.print(
            f"{lesson.picked:,} of them stand for other steps but were not drawn at random, so "
            "these rates may be biased. `graygate label` with no argument draws a sample."
        )
    if fit.version == fit.before:
        out.print("The thresholds stay as they are.")


def show_verdict(out: Console, verdict: Drawn, title: str) -> None:
    step = verdict.step
    score = "" if verdict.score is None else f", score {verdict.score:.3f}"
    parts = {
        "Goal": step.goal,
        "Before": ", ".join(turn.tool for turn in step.history),
        "Tool": step.tool,
        "Arguments": step.arguments and to_json(step.arguments),
        "Copied from": step.origin,
        "Result": step.result,
        "Reason": verdict.reason,
    }
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="bold", no_wrap=True)
    grid.add_column(overflow="fold")
    for name, text in parts.items():
        if text:
            grid.add_row(name, Text(printable(clip(text, _SHOWN_CHARS))))
    heading = Text(f"{verdict.policy}: {verdict.would_action} under enforcement{score}\n", "bold")
    out.print(Panel(Group(heading, grid), title=Text(title), subtitle=Text(verdict.verdict_id)))
