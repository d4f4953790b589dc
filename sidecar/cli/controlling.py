"""The rollout controller's options, which `run`, `wrap` and `console` share, and `prune`."""

import contextlib
import dataclasses
import os
import re
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sidecar.cli.options import DEFAULT_DB, Db, option
from sidecar.core.errors import Refusal

if TYPE_CHECKING:
    from sidecar.gate.judges import Judges
    from sidecar.store.lane import Lane
    from sidecar.store.retention import Limits

commands = typer.Typer()

KeepFor = Annotated[
    str | None, option("keep-for", "Delete steps older than this, such as 30d.", metavar="AGE")
]
KeepSize = Annotated[
    str | None,
    option("keep-size", "Delete the oldest steps past this size, such as 20GB.", metavar="SIZE"),
]

_UNITS = "KMGT"


@dataclasses.dataclass(frozen=True)
class Controlling:
    controller: Annotated[
        bool,
        typer.Option(
            help="Promote, roll back, alert and prune from this process.",
            envvar="GRAYGATE_CONTROLLER",
        ),
    ] = True
    webhook: Annotated[
        str | None,
        option("webhook", "Post events here, signed with GRAYGATE_WEBHOOK_SECRET.", metavar="URL"),
    ] = None
    keep_for: KeepFor = None
    keep_size: KeepSize = None


@contextlib.asynccontextmanager
async def open_controller(
    controlling: Controlling,
    lane: "Lane",
    judges: "Judges",
    scope: str | None = None,
    folder: Path | None = None,
) -> AsyncIterator[None]:
    """For one scope or for all. With no folder of policies, known-bad cases come from the log."""
    if not controlling.controller:
        if controlling.webhook or controlling.keep_for or controlling.keep_size:
            raise Refusal("--webhook, --keep-for and --keep-size belong where the controller runs")
        yield
        return
    from sidecar.rollout.controller import run_controller
    from sidecar.rollout.exams import Exams
    from sidecar.rollout.webhook import SECRET_VARIABLE, Webhook

    limits = limits_of(controlling.keep_for, controlling.keep_size)
    url, secret = controlling.webhook, os.environ.get(SECRET_VARIABLE)
    webhook = Webhook(lane, url, secret) if url else None
    async with run_controller(lane, scope, Exams(lane, judges, folder), limits, webhook):
        yield


def limits_of(keep_for: str | None, keep_size: str | None) -> "Limits":
    from sidecar.core.policy import seconds
    from sidecar.store.retention import Limits

    if keep_for and not (re.fullmatch(r"\d+(\.\d+)?[smhdw]", keep_for) and seconds(keep_for)):
        raise Refusal("--keep-for takes a duration such as 12h or 30d")
    size = None
    if keep_size:
        parts = re.fullmatch(rf"(\d+(?:\.\d+)?) ?([{_UNITS}])(I?)B?", keep_size.upper())
        if not (parts and float(parts[1])):
            raise Refusal("--keep-size takes a size such as 500MB or 20GiB")
        size = int(float(parts[1]) * (1024 if parts[3] else 1000) ** (_UNITS.index(parts[2]) + 1))
    return Limits(seconds(keep_for) if keep_for else None, size)


@commands.command()
def prune(keep_for: KeepFor = None, keep_size: KeepSize = None, db: Db = DEFAULT_DB) -> None:
    """Delete old steps now. Labelled ones and the evidence of running rollouts stay."""
    from sidecar.rollout.controller import rolling_out
    from sidecar.rollout.words import plural
    from sidecar.store import retention, tallies
    from sidecar.store.database import open_log

    limits, now = limits_of(keep_for, keep_size), time.time()
    if not any(limits):
        raise Refusal("say what to keep, with --keep-for or --keep-size")
    with open_log(db) as engine:
        tallies.sweep_all(engine, now)
        with engine.connect() as connection:
            rolling = rolling_out(connection, now)
        print(f"Deleted {plural(sum(retention.prune(engine, limits, rolling, now)), 'step')}.")
