"""`graygate label`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sidecar.cli.options import DEFAULT_DB, Db, operator, option
from sidecar.core.errors import Refusal

if TYPE_CHECKING:
    from sidecar.learning.labelling import Walk

commands = typer.Typer()

_KEYS = "a: should be allowed   b: should be blocked   s: skip   u: back   q: quit"


@commands.command()
def label(
    target: Annotated[
        str | None,
        typer.Argument(metavar="[ID|FILE]", help="A verdict's id, or a file of `id` and `label`."),
    ] = None,
    answer: Annotated[
        str | None,
        typer.Argument(
            metavar="[LABEL]", help="allow or block; or the verdict was right or wrong."
        ),
    ] = None,
    note: Annotated[str | None, option("note", "Why, for a label by id.")] = None,
    policy: Annotated[
        list[str] | None, option("policy", "Walk through only this policy's verdicts.")
    ] = None,
    scope: Annotated[str | None, option("scope", "Walk through only this scope's.")] = None,
    count: Annotated[int, option("count", "How many to walk through.", min=1, max=5000)] = 50,
    db: Db = DEFAULT_DB,
) -> None:
    """Say what verdicts should have been. With no argument, walk through the most useful ones."""
    from sidecar.learning import labelling
    from sidecar.store.database import open_log

    if target and not answer and not Path(target).exists():
        raise Refusal(f"there is no file {target}; to label a verdict, add allow or block")
    with open_log(db) as engine:
        if not target:
            _walk(labelling.Walk(engine, operator(), count, policy or (), scope))
            return
        if answer:
            given = [labelling.Given(target, answer, note)]
        else:
            given = labelling.read_label_file(Path(target))
        with engine.begin() as connection:
            labels = [each.label for each in labelling.give_labels(connection, given, operator())]
    blocks = labels.count("block")
    print(f"Labelled {len(labels):,}: {len(labels) - blocks:,} allow, {blocks:,} block.")


def _walk(walk: "Walk") -> None:
    from sidecar.learning import display

    if not walk.verdicts:
        print("No verdict waits for a label.")
        return
    out, place = display.console(), 0
    while place < len(walk.verdicts):
        display.show_verdict(out, walk.verdicts[place], f"{place + 1} of {len(walk.verdicts)}")
        out.print(_KEYS, style="dim")
        if (key := _key()) == "q":
            break
        if key in "ab":
            walk.label(walk.verdicts[place], "allow" if key == "a" else "block")
        place = max(0, place - 1) if key == "u" else place + 1
    print(f"Labelled {walk.labelled:,}.")


def _key() -> str:
    while True:
        try:
            key = typer.getchar() if sys.stdin.isatty() else sys.stdin.read(1) or "q"
        except (KeyboardInterrupt, EOFError):
            return "q"
        if key.lower() in ("a", "b", "s", "u", "q"):
            return key.lower()
