"""`graygate mode`, `restore` and `accept`: an operator's orders."""

import os
import sys
import time
from typing import Annotated, Any

import typer

from sidecar.cli.options import DEFAULT_DB, Db, operator, option, parse_address
from sidecar.cli.status import Scopes
from sidecar.core.errors import Refusal
from sidecar.core.printable import on_one_line

commands = typer.Typer()

Percent = Annotated[int, option("percent", "Of sessions, to enforce in.", min=1, max=100)]
Force = Annotated[bool, option("force", "Enforce without the evidence.")]
Why = Annotated[str, option("why", "A reason, for the audit trail.", show_default=False)]

_MODES = ("off", "shadow", "enforce", "auto")
_ADMIN_SECONDS = 10


@commands.command()
def mode(
    words: Annotated[
        list[str] | None, typer.Argument(metavar="POLICY off|shadow|enforce|auto")
    ] = None,
    every: Annotated[
        bool, option("all", "In place of POLICY. Alone, it is the kill switch: all to shadow.")
    ] = False,
    percent: Percent = 100,
    scope: Scopes = "*",
    force: Force = False,
    why: Why = "",
    admin: Annotated[
        str | None,
        # GRAYGATE_ADMIN is where a proxy listens, and must not narrow an order to that proxy.
        typer.Option(
            help="Tell one proxy directly, which works while the database is down.",
            metavar="HOST:PORT",
            envvar="GRAYGATE_MODE_ADMIN",
        ),
    ] = None,
    db: Db = DEFAULT_DB,
) -> None:
    """Change a policy's mode. `shadow` and `off` hold until `auto` resumes its rollout."""
    policy, wanted = _read_words(words or [], every)
    if admin:
        _tell_one_proxy(admin, {"policy": policy, "mode": wanted, "who": operator(), "why": why})
        return

    from sqlalchemy.exc import OperationalError

    from sidecar.rollout.toggle import Toggle, matching, toggle
    from sidecar.store.database import open_log
    from sidecar.store.deployments import read_deployments

    wish = Toggle(
        policy=policy,
        mode=wanted,
        percent=percent,
        scope=scope,
        force=force,
        who=operator(),
        why=why,
    )
    try:
        with open_log(db) as engine, engine.begin() as connection:
            matched = matching(read_deployments(connection), policy, scope)
            changed = {(e.policy, e.scope) for e in toggle(connection, wish, time.time())}
    except Refusal as refusal:
        if isinstance(refusal.__cause__, OperationalError) and wanted in ("off", "shadow"):
            remedy = "Without the database, add --admin HOST:PORT to tell one proxy directly."
            raise Refusal(f"{refusal}\n{remedy}") from refusal
        raise
    outcome = {
        "enforce": "enforces" + (f" in {percent}% of sessions" if percent < 100 else ""),
        "shadow": "is in shadow" + (", unless it was off" if every else ""),
        "off": "is off",
        "auto": "follows its rollout",
    }
    left = "stays as it is, being idle and without the evidence"
    for each in matched:
        fate = outcome[wanted] if (each.policy, each.scope) in changed else left
        print(on_one_line(f"{each.policy} in {each.scope} {fate}."))


def _read_words(words: list[str], every: bool) -> tuple[str, Any]:
    if every:
        words = ["*", *(words or ["shadow"])]
    if len(words) != 2 or words[1] not in _MODES:
        modes = "|".join(_MODES)
        raise Refusal(f"write `graygate mode POLICY {modes}`, or `graygate mode --all {modes}`")
    return words[0], words[1]


def _tell_one_proxy(admin: str, change: dict[str, str]) -> None:
    import http.client
    import json

    if change["mode"] not in ("off", "shadow"):
        raise Refusal("--admin only goes back, to `shadow` or `off`; the rest needs the database")
    if not (token := os.environ.get("GRAYGATE_ADMIN_TOKEN", "").strip()):
        raise Refusal("--admin needs the proxy's token in GRAYGATE_ADMIN_TOKEN")
    address = parse_address(admin.removeprefix("http://").rstrip("/"))
    proxy = http.client.HTTPConnection(*address, timeout=_ADMIN_SECONDS)
    try:
        proxy.request("POST", "/modes", json.dumps(change), {"Authorization": f"Bearer {token}"})
        response = proxy.getresponse()
        reply = json.load(response)
    except (OSError, http.client.HTTPException) as error:
        raise Refusal(f"cannot reach the admin port at {admin}: {error}") from error
    except ValueError as error:
        raise Refusal(f"{admin} is not a proxy's admin port, or the token is malformed") from error
    if response.status != 200:
        raise Refusal(f"the proxy refused: {on_one_line(str(reply.get('error')))}")
    subject = "Every policy" if change["policy"] == "*" else change["policy"]
    print(f"{subject} is {'off' if change['mode'] == 'off' else 'in shadow'} on {admin} alone.")


@commands.command()
def restore(
    policy: str,
    version: Annotated[
        str | None, typer.Argument(help="The start of its id.", show_default="list the versions")
    ] = None,
    show: Annotated[bool, option("show", "Print the version as YAML, and change nothing.")] = False,
    percent: Percent = 100,
    scope: Scopes = "*",
    force: Force = False,
    why: Why = "",
    db: Db = DEFAULT_DB,
) -> None:
    """Enforce an earlier version of a policy again. The newest goes on beside it in shadow."""
    import msgspec

    from sidecar.cli.sheets import write_table
    from sidecar.rollout import toggle
    from sidecar.store.database import open_log
    from sidecar.store.deployments import read_versions
    from sidecar.store.tables import stamp

    with open_log(db) as engine, engine.begin() as connection:
        history = toggle.history_of(connection, policy, scope, version or "")
        if version is None:
            rows = (
                (e.version, e.scope, stamp(e.first_loaded_at)[:19], stamp(e.retired_at)[:19])
                if e.retired_at
                else (e.version, e.scope, stamp(e.first_loaded_at)[:19], "")
                for e in history
            )
            write_table(("version", "scope", "first loaded", "replaced"), rows, sys.stdout)
        elif show:
            for each in read_versions(connection, [history[0].version]).values():
                print(msgspec.yaml.encode(each.policy).decode(), end="")
        else:
            fields: dict[str, Any] = {
                "percent": percent,
                "scope": scope,
                "force": force,
                "why": why,
            }
            wish = toggle.Toggle(policy=policy, mode="enforce", who=operator(), **fields)
            for done in toggle.restore(connection, wish, version, time.time()):
                print(on_one_line(f"{policy} in {done.scope} enforces version {done.version}."))


@commands.command()
def accept(
    tool: Annotated[str | None, typer.Argument(show_default="list the changed ones")] = None,
    scope: Scopes = "*",
    db: Db = DEFAULT_DB,
) -> None:
    """Trust a tool's changed definition, so that it no longer raises `definition_changed`."""
    from fnmatch import fnmatchcase

    from sidecar.cli.sheets import write_table
    from sidecar.store import definitions
    from sidecar.store.database import open_log
    from sidecar.store.tables import stamp

    with open_log(db) as engine, engine.begin() as connection:
        if tool is None:
            seen = (e.sighting for e in definitions.read_definitions(connection) if not e.trusted)
            changed = [each for each in seen if fnmatchcase(each.scope, scope)]
        elif not (changed := definitions.accept(connection, tool, scope, operator(), time.time())):
            raise Refusal(f"no changed definition of {tool!r} waits; `graygate accept` lists them")
    rows = [(e.tool, e.server, e.scope, stamp(e.created_at)[:19], e.step_id) for e in changed]
    print("Accepted:" if tool else "Changed:" if rows else "No tool's definition has changed.")
    if rows:
        write_table(("tool", "server", "scope", "first seen", "in step"), rows, sys.stdout)
