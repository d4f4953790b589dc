"""The `graygate` command."""

import gc
import sys
from typing import Annotated

import typer

from sidecar.cli import (
    calibrate,
    check,
    console,
    controlling,
    db,
    demo,
    eval,
    export,
    fleet,
    init,
    inject,
    judge,
    label,
    mode,
    replay,
    review,
    run,
    sql,
    status,
    tune,
)
from sidecar.cli.logs import set_up_logging
from sidecar.core.errors import Refusal

_TOPICS = {
    "Start": (demo, init, check, run),
    "Watch and enforce": (status, mode, sql, console, review),
    "Fit the judge to your traffic": (label, eval, replay, calibrate, tune),
    "Models": (export, judge),
    "Kubernetes and the database": (inject, fleet, controlling, db),
}

app = typer.Typer(
    help="Judge an AI agent's tool calls and results: in shadow first, then for real.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # its tracebacks can print local variables, secrets included
)
for topic, modules in _TOPICS.items():
    for module in modules:
        for command in (*module.commands.registered_commands, *module.commands.registered_groups):
            command.rich_help_panel = topic
        app.add_typer(module.commands)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("graygate"))
        raise typer.Exit


@app.callback()
def root(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version)
    ] = False,
) -> None:
    set_up_logging()


def main() -> None:
    # Collecting while libraries are imported, and again at exit, is a third of a short command.
    gc.set_threshold(50_000)
    try:
        app(prog_name="graygate")
    except Refusal as refusal:
        sys.exit(f"graygate: {refusal}")
    finally:
        gc.freeze()
