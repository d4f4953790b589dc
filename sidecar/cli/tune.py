"""`graygate tune`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sidecar.cli.options import DEFAULT_DB, Db, Judging, grouped, option
from sidecar.core.errors import Refusal

if TYPE_CHECKING:
    from sidecar.core.policy import Policy
    from sidecar.learning.tuning import Item

commands = typer.Typer()

_FEWEST = 5  # held-back labels of each kind, under which a comparison says nothing
_TICKS = 1000


@commands.command()
@grouped
def tune(
    judging: Judging,
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[FILE]...", help="Labelled cases.", show_default="the log's labels"
        ),
    ] = None,
    out: Annotated[Path, option("out", "Where the bundle goes.", metavar="DIR")] = Path("tuned"),
    base: Annotated[
        str, option("base", "starter, laya, a bundle, a checkpoint or a hub id.", metavar="MODEL")
    ] = "starter",
    recipe: Annotated[
        bool, option("recipe", "Also teach the starter's recipe, which needs no labels.")
    ] = False,
    rows: Annotated[int, option("rows", "How many rows the recipe writes.", min=100)] = 100_000,
    epochs: Annotated[int, option("epochs", "Passes over your labels.", min=1)] = 3,
    policy: Annotated[
        list[str] | None, option("policy", "Only this policy's questions. It may be repeated.")
    ] = None,
    scope: Annotated[str | None, option("scope", "Only this scope's labels.")] = None,
    db: Db = DEFAULT_DB,
) -> None:
    """Fine-tune a judge on your labels, and keep it unless it is worse on held-back sessions."""
    import asyncio
    import shutil
    import tempfile

    from onnx_export.tuning.loop import require_torch
    from sidecar.gate.folder import read_policies
    from sidecar.judges.bundle import staged
    from sidecar.learning import display, tuner, tuning
    from sidecar.learning.cases import read_cases
    from sidecar.learning.changes import named
    from sidecar.learning.labelled import held_back

    policies = [p for p in named(read_policies(judging.policies), policy or ()) if p.questions]
    if not policies:
        raise Refusal("rules need no tuning; name a policy that has questions")
    cases = [case for file in files or () for case in read_cases(file)]
    items = (
        tuning.items_from_cases(cases, policies)
        if files or recipe
        else _logged(db, policies, scope)
    )
    learnt = [item for item in items if not held_back(item.session)]
    tested = [item for item in items if held_back(item.session)]
    if files or not recipe:
        _require_enough(learnt, tested)
    place = require_torch(judging.device)
    if recipe:
        given = [case for case in cases if not held_back(tuning.session_of(case))]
        course = tuner.Course(tuner.beyond_recipe(learnt), epochs, rows, given)
    else:
        course = tuner.Course(learnt, epochs)

    typer.echo(f"Tuning {base} on {place}: {len(learnt):,} labels, {len(tested):,} held back")
    with staged(out) as draft, tempfile.TemporaryDirectory(dir=draft.parent) as scratch:
        start = tuner.Base.fetch(base, Path(scratch, "base"))
        with display.progress("Tuning", _TICKS) as advance:
            bundle = tuner.tune(
                start,
                course,
                Path(scratch),
                judging.device,
                lambda share, _: advance(share * _TICKS),
            )
        if tested:
            asyncio.run(_compare(judging, bundle.folder, tested))
        else:
            typer.echo("Without labelled cases it was not compared; `graygate eval` can do that.")
        shutil.copytree(bundle.folder, draft, dirs_exist_ok=True)
    typer.echo(f"{bundle.model} is in {out}")
    typer.echo(f"Use it with --request-judge {out} --response-judge {out}, and calibrate it.")


def _logged(db: str, policies: Sequence["Policy"], scope: str | None) -> list["Item"]:
    from sidecar.learning.labelled import read_labelled
    from sidecar.learning.tuning import items_from_log
    from sidecar.store.database import open_log

    with open_log(db) as engine, engine.connect() as connection:
        labelled = read_labelled(connection, [each.name for each in policies], scope)
    return items_from_log(labelled, policies)


def _require_enough(learnt: Sequence["Item"], tested: Sequence["Item"]) -> None:
    advice = "label more with `graygate label`, or give a file"
    if len({item.session for item in (*learnt, *tested)}) == 1:
        advice = f"all are of one session, which cannot be split, so in other sessions {advice}"
    for items, use in ((learnt, "to learn from"), (tested, "in held-back sessions")):
        bad = sum(item.bad for item in items)
        if min(bad, len(items) - bad) < _FEWEST:
            raise Refusal(
                f"there are {len(items) - bad} good and {bad} bad labelled steps {use}, and tuning "
                f"needs {_FEWEST} of each; {advice}"
            )


async def _compare(judging: Judging, folder: Path, items: Sequence["Item"]) -> None:
    """Print both judges' figures for each gate, and refuse if the new one is worse on any."""
    from sidecar.judges.base import JudgeFailure
    from sidecar.learning.tuning import Quality, score

    worse = []
    async with judging.judges() as judges:
        policies = {policy.name: policy for item in items for policy, _ in item.asked}.values()
        current = {p.name: await judges.start(p.judge or judges.name_for(p.gate)) for p in policies}
        tuned = await judges.start(str(folder))
        for gate in sorted({item.step.gate for item in items}):
            own = [item for item in items if item.step.gate == gate]
            if len({item.bad for item in own}) < 2:
                typer.echo(f"{gate}: not compared, since its held-back labels are all alike")
                continue
            try:
                before = Quality.of(own, [await score(i, lambda p: current[p.name]) for i in own])
                after = Quality.of(own, [await score(i, lambda _: tuned) for i in own])
            except JudgeFailure as failure:
                raise Refusal(f"the judges could not be compared: {failure}") from failure
            typer.echo(
                f"{gate}, {len(own):,} held-back steps: AUROC {before.auroc:.3f} to "
                f"{after.auroc:.3f}, misses at 4% false blocks {before.misses:.1%} to "
                f"{after.misses:.1%}"
            )
            if after.worse_than(before):
                worse.append(gate)
    if worse:
        raise Refusal(
            f"the tuned judge is worse than the current one on the {' and '.join(worse)} gate, so "
            "it was not kept; check the labels, add more, or tune one policy with --policy"
        )
