"""`graygate calibrate`."""

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sidecar.cli.logs import set_up_logging
from sidecar.cli.options import DEFAULT_DB, Db, Judging, grouped, operator, option
from sidecar.core.errors import Refusal

if TYPE_CHECKING:
    from sqlalchemy import Engine

    from sidecar.gate.judges import Judges
    from sidecar.learning.calibration import Fit

commands = typer.Typer()


def parse_share(text: str) -> float:
    with contextlib.suppress(ValueError):
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
        if 0 <= share < 1:
            return share
    raise typer.BadParameter(f"{text!r} is not a share such as 0.02 or 2%")


@commands.command()
@grouped
def calibrate(
    judging: Judging,
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[POLICY]...", show_default="all with questions and labels"),
    ] = None,
    budget: Annotated[
        float | None,
        option(
            "budget",
            "The share of good steps that may be stopped.",
            parser=parse_share,
            metavar="SHARE",
            show_default="half of the policy's max_false_block",
        ),
    ] = None,
    cases: Annotated[
        Path | None, option("cases", "Use this file's labels, not the log's.", metavar="FILE")
    ] = None,
    scope: Annotated[str | None, option("scope", "Only this scope's labels.")] = None,
    dry_run: Annotated[bool, option("dry-run", "Show the thresholds and write nothing.")] = False,
    db: Db = DEFAULT_DB,
) -> None:
    """Fit thresholds to a false-block budget, and write them to the policies' files."""
    import asyncio

    from sidecar.gate.folder import DEFAULT_POLICIES, read_policy_files
    from sidecar.learning import calibration, display
    from sidecar.learning.cases import read_cases
    from sidecar.learning.changes import named
    from sidecar.store.database import open_log

    set_up_logging()
    if not (judging.policies or dry_run):
        raise Refusal("name a folder to write to with --policies DIR, or add --dry-run")
    files = read_policy_files(judging.policies or DEFAULT_POLICIES)
    paths = {policy.name: path for path, policy in files.items()}
    policies = [each for each in named(list(files.values()), names or ()) if each.questions]
    if not policies:
        raise Refusal("rules have no thresholds; name a policy that has questions")
    given = read_cases(cases) if cases else []

    async def run(engine: "Engine | None") -> None:
        async with judging.judges() as judges:
            fits = []
            for version in map(judges.bind, policies):
                if engine and not cases:
                    lesson = await calibration.lesson_from_log(engine, judges, version, scope)
                else:
                    lesson = await calibration.lesson_from_cases(judges, version, given)
                if lesson.labels:
                    fits.append(calibration.fit(version, lesson, budget))
                else:
                    print(f"{version.policy.name}: no labels, so it stays as it is")
            if not fits:
                raise Refusal("there is nothing to fit to; run `graygate label`, or give --cases")
            for fit in fits:
                display.show_fit(fit)
                if fit.version != fit.before and not dry_run:
                    await _adopt(fit, paths[fit.version.policy.name], engine, judges)

    # Cases need no log, but one that is there holds the new version's evidence.
    no_log = cases and db == DEFAULT_DB and not Path(db.removeprefix("sqlite:///")).exists()
    with contextlib.nullcontext() if no_log else open_log(db) as engine:
        asyncio.run(run(engine))


async def _adopt(fit: "Fit", path: Path, engine: "Engine | None", judges: "Judges") -> None:
    from sidecar.learning import calibration, changes, credit, display, replay

    version = fit.version
    calibration.write_thresholds(path, version.policy)
    start = "enforces at once" if version.policy.mode == "enforce" else "starts in shadow"
    print(f"Wrote {path}. Version {version.id} {start}.")
    if not engine:
        return
    with engine.begin() as connection:
        why = f"calibrated on {fit.lesson.labels} labels for a budget of {fit.budget:.2%}"
        credit.note_fit(connection, version, operator(), why, on_all=fit.on_all)
    if fit.on_all:
        print("Its labels are all in held-back sessions, so its evidence starts anew.")
        return
    window = replay.Window()
    with display.progress("Replaying", replay.count_steps(engine, [version], window)) as advance:
        (tally,), _ = await changes.survey(engine, judges, [version], window, advance, record=True)
    if tally.recorded:
        print(f"{tally.recorded:,} logged verdicts that it was not fitted on are its evidence.")
    else:
        print("No logged session is free of this or an earlier fit, so its evidence starts anew.")
