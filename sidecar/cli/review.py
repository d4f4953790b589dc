"""`graygate review`."""

import sys
import time
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from sidecar.cli.options import DEFAULT_DB, Db, operator, option
from sidecar.core.errors import Refusal

if TYPE_CHECKING:
    from sqlalchemy import Engine

    from sidecar.store.holds import Decision, HeldCall
    from sidecar.store.scenes import Scene

commands = typer.Typer()

_KEYS = "a: approve   d: deny   s: skip   q: quit"
_DECISIONS: "dict[str, Decision]" = {"a": "approved", "d": "denied"}
_COLUMNS = ("id", "state", "scope", "policy", "tool", "arguments", "reason")
_POLL_SECONDS = 0.3
_LISTED = 1000
_LISTED_CHARS = 200
_WALK_CHARS = 2000


@commands.command()
def review(
    verb: Annotated[
        Literal["list", "show", "approve", "deny"] | None,
        typer.Argument(metavar="[list|show|approve|deny]", show_default=False),
    ] = None,
    ids: Annotated[
        list[str] | None, typer.Argument(metavar="[ID]...", help="As `list` gives them.")
    ] = None,
    scope: Annotated[str | None, option("scope", "Only this scope's calls.")] = None,
    as_json: Annotated[bool, option("json", "List them as JSON.")] = False,
    db: Db = DEFAULT_DB,
) -> None:
    """Approve or deny held calls. With no argument, take them one by one as they arrive."""
    from sidecar.store.database import open_log

    if verb and (verb == "list") == bool(ids):
        needs = "takes no id" if ids else "needs the id of a held call, from `graygate review list`"
        raise Refusal(f"`review {verb}` {needs}")
    with open_log(db) as engine:
        if verb == "show":
            for id in ids or ():
                _show(_scene_of(engine, id), id)
        elif verb in ("approve", "deny"):
            print("\n".join(_decide(engine, ids or [], _DECISIONS[verb[0]])))
        elif verb or as_json or not (sys.stdin.isatty() and sys.stdout.isatty()):
            _list(engine, scope, as_json)
        else:
            _walk(engine, scope)


def _decide(engine: "Engine", ids: list[str], decision: "Decision") -> list[str]:
    """All of them, or none."""
    from sidecar.core.redaction import storable
    from sidecar.store.holds import decide_hold, outcome_of

    with engine.begin() as connection:
        in_time = {
            id: decide_hold(connection, storable(id), decision, operator(), time.time())
            for id in dict.fromkeys(ids)
        }
    return [f"{id}: {outcome_of(decision, in_time[id])}" for id in in_time]


def _list(engine: "Engine", scope: str | None, as_json: bool) -> None:
    from sidecar.cli.sheets import write_json, write_table
    from sidecar.console.pages.hostile import clip, visible
    from sidecar.store.holds import undecided
    from sidecar.store.scenes import read_scenes, step_of

    with engine.connect() as connection:
        held = undecided(connection, time.time(), scope, _LISTED)
        scenes = read_scenes(connection, {step_of(each.verdict_id) for each in held})
    rows: list[dict[str, Any]] = [
        {
            "id": each.verdict_id,
            "state": "waiting" if each.waiting else each.outcome or "expired",
            "seconds_left": _seconds_left(each),
            "scope": each.scope,
            "session": scene.session,
            "policy": finding.policy,
            "tool": scene.tool,
            "arguments": scene.body and scene.body.arguments,
            "reason": finding.reason,
        }
        for each in held
        if (scene := scenes.get(step_of(each.verdict_id)))
        for finding in scene.findings
        if finding.id == each.verdict_id
    ]
    if as_json:
        write_json(list(rows[0]) if rows else [], (list(row.values()) for row in rows), sys.stdout)
    elif not rows:
        print("No call is held.")
    else:
        for row in rows:
            row["state"] = f"{row['seconds_left']} s left" if row["seconds_left"] else row["state"]
        cells = (
            [visible(clip(row[name] or "", _LISTED_CHARS)) for name in _COLUMNS] for row in rows
        )
        write_table(_COLUMNS, cells, sys.stdout)


def _seconds_left(held: "HeldCall") -> int:
    return max(round(held.expires_at - time.time()), 1) if held.waiting else 0


def _scene_of(engine: "Engine", id: str) -> "Scene":
    from sidecar.core.redaction import storable
    from sidecar.store.scenes import read_scenes, step_of

    with engine.connect() as connection:
        scenes = read_scenes(connection, [step_of(storable(id))], most_chars=2**31)
    if not scenes:
        raise Refusal(f"the log has no verdict {id!r}")
    return scenes[step_of(id)]


def _show(scene: "Scene", id: str, room: int | None = None) -> None:
    from sidecar.console.pages.hostile import indented, visible

    body = scene.body
    parts = [
        ("Session", f"{scene.session} in {scene.scope}"),
        ("Goal", body and body.goal),
        ("Tool", f"{scene.tool} on {scene.server}"),
        ("Arguments", body and body.arguments and indented(body.arguments)),
        ("Result", body and body.result),
        *(("Reason", f"{each.policy}: {each.reason}") for each in scene.findings if each.reason),
    ]
    typer.secho(f"\n{visible(id)}", bold=True)
    for name, text in parts:
        if text:
            # The bar keeps a line of traffic from posing as one of these.
            print(f"{name:<10}│ " + f"\n{'':<10}│ ".join(visible(text[:room]).splitlines()))
            if room and len(text) > room:
                more = f"{len(text) - room:,} more characters: `graygate review show {visible(id)}`"
                typer.secho(f"{'':<12}{more}", fg="yellow")


def _walk(engine: "Engine", scope: str | None) -> None:
    from sidecar.store.holds import undecided

    seen: set[str] = set()
    idle = False
    try:
        while True:
            with engine.connect() as connection:
                held = undecided(connection, time.time(), scope)
            if call := next((each for each in held if each.verdict_id not in seen), None):
                seen.add(call.verdict_id)
                if not _ask(engine, call):
                    return
            elif not idle:
                print("\nWaiting for held calls. Ctrl-C ends this.")
            else:
                time.sleep(_POLL_SECONDS)
            idle = call is None
    except (KeyboardInterrupt, EOFError):
        print()


def _ask(engine: "Engine", call: "HeldCall") -> bool:
    """Whether to go on. Reading a key drops those typed ahead, so none decides an unseen call."""
    _show(_scene_of(engine, call.verdict_id), call.verdict_id, _WALK_CHARS)
    state = f"{_seconds_left(call)} s left" if call.waiting else "No longer waiting"
    print(f"{state}.   {_KEYS}", flush=True)
    while (key := typer.getchar().lower()) not in ("a", "d", "s", "q"):
        pass
    try:
        if key in _DECISIONS:
            print(*_decide(engine, [call.verdict_id], _DECISIONS[key]))
    except Refusal as refusal:
        print(refusal)  # another operator was quicker
    return key != "q"
