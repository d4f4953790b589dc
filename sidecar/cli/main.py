"""The `graygate` command."""

import importlib
import pkgutil
import sys

import typer

import sidecar.cli
from sidecar.cli.logs import set_up_logging
from sidecar.core.errors import Refusal

app = typer.Typer(
    help="Judge an AI agent's tool calls and results: in shadow first, then for real.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # its tracebacks can print local variables, secrets included
)


@app.callback()
def root() -> None:
    set_up_logging()


for found in pkgutil.iter_modules(sidecar.cli.__path__):
    if found.name != "main":
        module = importlib.import_module(f"sidecar.cli.{found.name}")
        if hasattr(module, "commands"):
            app.add_typer(module.commands)


def main() -> None:
    try:
        app(prog_name="graygate")
    except Refusal as refusal:
        sys.exit(f"graygate: {refusal}")
