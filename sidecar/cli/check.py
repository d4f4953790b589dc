"""`graygate check`."""

from pathlib import Path
from typing import Annotated

import typer

from sidecar.cli.options import Judging, RequestJudge, ResponseJudge
from sidecar.core.errors import Refusal

commands = typer.Typer()


@commands.command()
def check(
    folder: Annotated[
        Path | None,
        typer.Argument(metavar="DIR", envvar="GRAYGATE_POLICIES", show_default="the default set"),
    ] = None,
    request_judge: RequestJudge = "starter",
    response_judge: ResponseJudge = "starter",
) -> None:
    """Validate a folder of policies, and that their judges can answer them."""
    from sidecar.gate.folder import DEFAULT_POLICIES, read_policies

    judges = Judging(folder, request_judge, response_judge).judges()
    versions = [judges.bind(policy) for policy in read_policies(folder)]
    judges.check_questions(versions)
    for policy in (each.policy for each in versions):
        cases = policy.rollout.cases
        if cases and not ((folder or DEFAULT_POLICIES) / cases).is_file():
            raise Refusal(f"policy {policy.name}: rollout.cases: {cases} is missing; add the file")
    width = max(len(each.policy.name) for each in versions)
    for each in versions:
        judge = each.panel.first.name if each.panel.first else "rules alone"
        print(f"ok  {each.policy.name:{width}}  {each.policy.gate:8}  {each.id}  {judge}")
