"""`graygate status`."""

import contextlib
import sys
import time
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Annotated

import typer

from sidecar.cli.options import DEFAULT_DB, Db, option
from sidecar.core.printable import on_one_line

if TYPE_CHECKING:
    from sidecar.rollout.appraisal import Status

commands = typer.Typer()

Scopes = Annotated[str, option("scope", "The scopes that match this.", metavar="GLOB")]

_COLUMNS = ("policy", "scope", "version", "mode", "verdicts", "would stop", "false blocks")


@commands.command()
def status(
    policy: Annotated[
        str | None, typer.Argument(help="One policy, with each check.", show_default="all")
    ] = None,
    json: Annotated[bool, option("json", "Write an array, for programs.")] = False,
    scope: Scopes = "*",
    db: Db = DEFAULT_DB,
) -> None:
    """Show where each policy stands, and what its promotion still waits for."""
    import msgspec
    from sqlalchemy.exc import DBAPIError

    from sidecar.core.errors import Refusal
    from sidecar.rollout.status import read_status
    from sidecar.store.database import open_log
    from sidecar.store.tallies import catch_up

    with open_log(db) as engine:
        with contextlib.suppress(DBAPIError):  # a reader without the right to write is only slower
            catch_up(engine, time.time())
        with engine.connect() as connection:
            statuses = read_status(connection, time.time())
    names = sorted({each.name for each in statuses})
    if policy not in (None, *names):
        raise Refusal(f"no policy is named {policy!r}; the log knows {', '.join(names) or 'none'}")
    statuses = [s for s in statuses if policy in (None, s.name) and fnmatchcase(s.scope, scope)]
    if json:
        print(msgspec.json.format(msgspec.json.encode(statuses)).decode())
    elif not statuses:
        print("No scope matches." if names else "No proxy has loaded a policy into this log yet.")
    else:
        active = [each for each in statuses if not each.idle]
        _show(active or statuses, in_detail=policy is not None)
        if active and (idle := sorted({each.scope for each in statuses if each.idle})):
            print(
                on_one_line(f"Left out as idle for a week: {', '.join(idle)}. --scope shows one.")
            )


def _show(statuses: list["Status"], *, in_detail: bool) -> None:
    from sidecar.cli.sheets import write_table

    write_table(_COLUMNS, (_row(v) for each in statuses for v in (each, *each.earlier)), sys.stdout)
    print()
    scopes: dict[str, list[Status]] = {}
    for each in statuses:
        scopes.setdefault(each.scope, []).append(each)
    for each in statuses:
        subject = each.name if len(scopes) == 1 else f"{each.name} in {each.scope}"
        print(on_one_line(f"{subject} {_outlook(each)}."))
        for note in _notes(each, in_detail):
            print(on_one_line(f"  {note}"))
    for together in scopes.values():
        for note in _scope_notes(together):
            print(on_one_line(note))


def _row(status: "Status") -> tuple[str, ...]:
    from sidecar.rollout.words import percent

    evidence = status.evidence
    mode = status.mode if status.percent in (0, 100) else f"enforce {status.percent}%"
    bound = f"at most {percent(evidence.false_block_bound)}" if evidence.verdicts else "-"
    figures = (f"{evidence.verdicts:,}", f"{evidence.would_stop:,}", bound)
    return (status.name, status.scope, status.version[:8], mode, *figures)


def _outlook(status: "Status") -> str:
    if not status.waiting_for:
        return "enforces in every session" + (", pinned by its file" if status.pinned else "")
    if status.promotes_at:
        return f"goes to {status.next_percent}% of sessions, and waits for {status.waiting_for}"
    return f"{'is paused, and ' * status.paused}waits for {status.waiting_for}"


def _notes(status: "Status", in_detail: bool) -> Iterator[str]:
    from sidecar.rollout.words import percent, plural

    for each in (status, *status.earlier):
        yield from (f"Alert on {each.version[:8]}: {alert.text}." for alert in each.alerts)
    for gone in status.inherits:
        yield f"Alert: it enforces in place of {gone[:8]}, whose model is gone."
    if seen := status.comparison:
        yield (
            f"Meanwhile {seen.against[:8]} enforces. Beside it, this version stops "
            f"{plural(seen.newly_stopped, 'more step')} and lets {seen.newly_passed:,} more pass; "
            f"both stop {seen.both_stop:,}."
        )
    evidence = status.evidence
    if share := evidence.sensitive_share:
        yield f"{percent(share)} of its steps were sensitive, and were judged locally."
    if evidence.pending and "pending" not in status.waiting_for:
        yield f"The judge has {plural(evidence.pending, 'verdict')} still to give."
    for check in status.checks if in_detail else ():
        yield f"{'waits' if check.waits_for else 'ok':5}  {check.name:15}  {check.figure}"


def _scope_notes(statuses: list["Status"]) -> Iterator[str]:
    from sidecar.rollout.words import plural

    status, figures = statuses[0], [each.evidence for each in statuses]
    # Policies share requests to a judge, so only their sum means much.
    if calls := sum(each.judge_calls_per_session for each in figures):
        tokens = sum(each.tokens_per_session for each in figures)
        cost = f"{calls:.1f} judge calls and {tokens:,.0f} tokens"
        yield f"In {status.scope}, a session takes {cost}."
    if status.unseen:
        unseen = plural(status.unseen, "connection")
        yield f"In {status.scope}, {unseen} passed unseen in the last day: `graygate sql unseen`."
    if status.changed_tools:
        changed = plural(status.changed_tools, "tool definition")
        yield f"In {status.scope}, {changed} changed: `graygate accept`."
