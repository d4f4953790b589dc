"""`graygate replay`."""

import dataclasses
import json
import re
import time
from typing import TYPE_CHECKING, Annotated

import typer

from sidecar.cli.logs import set_up_logging
from sidecar.cli.options import DEFAULT_DB, Db, Judging, grouped, option
from sidecar.core.errors import Refusal

if TYPE_CHECKING:
    from sidecar.learning.replay import Comparison

commands = typer.Typer()


@commands.command()
@grouped
def replay(
    judging: Judging,
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[POLICY]...", show_default="all of them")
    ] = None,
    judge: Annotated[
        str | None, option("judge", "Another judge, for every policy.", metavar="JUDGE")
    ] = None,
    scope: Annotated[str | None, option("scope", "Only this scope's traffic.")] = None,
    since: Annotated[
        str | None, option("since", "Only recent traffic, such as 12h or 7d.", metavar="TIME")
    ] = None,
    fresh: Annotated[
        bool, option("fresh", "Ask the judge even where the log has its answer.")
    ] = False,
    record: Annotated[
        bool, option("record", "Log the verdicts as a new version's evidence.")
    ] = False,
    show: Annotated[int, option("show", "How many changes to list.", min=0)] = 20,
    as_json: Annotated[bool, option("json", "Print the outcome as JSON.")] = False,
    db: Db = DEFAULT_DB,
) -> None:
    """Run logged traffic through edited policies or another judge, and show what would change."""
    import asyncio

    import msgspec

    from sidecar.core.policy import seconds
    from sidecar.gate.folder import read_policies
    from sidecar.learning import display
    from sidecar.learning.changes import Changes, named, survey
    from sidecar.learning.evaluation import with_default_judge
    from sidecar.learning.replay import Window, count_steps
    from sidecar.store.database import open_log

    set_up_logging()
    if since and not re.fullmatch(r"\d{1,9}(\.\d+)?[smhdw]", since):
        raise Refusal(f"--since is {since!r}; write a duration such as 12h or 7d")
    window = Window(scope, time.time() - seconds(since) if since else 0.0)
    policies = named(read_policies(judging.policies), names or ())
    if judge:
        judging = dataclasses.replace(judging, request_judge=judge, response_judge=judge)
        policies = with_default_judge(policies)

    async def run() -> Changes:
        async with judging.judges() as judges:
            versions = [judges.bind(policy) for policy in policies]
            if not (total := count_steps(engine, versions, window)):
                raise Refusal("the log has no steps to replay; check --db, --scope and --since")
            with display.progress("Replaying", total) as advance:
                return await survey(
                    engine, judges, versions, window, advance, fresh=fresh, record=record, keep=show
                )

    with open_log(db) as engine:
        tallies, changes = asyncio.run(run())
    if as_json:
        outcome = {"policies": msgspec.to_builtins(tallies), "changes": list(map(_change, changes))}
        print(json.dumps(outcome, indent=2))
    else:
        display.show_replay(tallies, changes)


def _change(each: "Comparison") -> dict[str, object]:
    before, after = each.before, each.after and each.after.ruled.verdict
    return {
        "step_id": each.step.id,
        "policy": each.version.policy.name,
        "tool": each.step.tool,
        "label": before and before.label,
        "before": before
        and {"verdict": before.verdict, "action": before.action, "score": before.score},
        "after": after and {"verdict": after.verdict, "action": after.action, "score": after.score},
        "reason": after and after.reason,
    }
