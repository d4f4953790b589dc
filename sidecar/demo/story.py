"""Shadow, a query, the flip to enforce, and the same traffic again."""

import shlex
from collections import defaultdict
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from sidecar.core.decide import STRICTNESS
from sidecar.demo.agent import Attempt, work
from sidecar.demo.stage import Stage, until
from sidecar.demo.tools import serve_tools

FIND_BLOCKS = """\
SELECT tool, policy, round(score, 2) AS score,
  substr(reason, 1, 40) AS reason
  FROM verdicts WHERE would_action = 'blocked' ORDER BY id"""

_COLOURS = {"passed": "green", "annotated": "yellow", "held": "red", "blocked": "red"}
_WOULD = {"annotated": "would annotate", "held": "would hold", "blocked": "would block"}

_Verdicts = list[dict[str, Any]]


async def tell(stage: Stage) -> None:
    screen = Console(highlight=False)
    async with serve_tools() as upstream, stage.proxy(upstream):
        screen.print("\n[bold]Graygate[/] stands between a scripted agent and an MCP server.")
        screen.print(f"[dim]agent → {stage.origin} → {upstream}")

        screen.print("\n[bold]1. In shadow, everything passes, and every step is judged.")
        await _show_shift(screen, stage, "shadow")

        screen.print("[bold]2. The log says what enforcement would have stopped.\n")
        await _show_command(screen, stage, "sql", FIND_BLOCKS)

        screen.print("\n[bold]3. One command turns a policy to enforce.")
        screen.print("[dim]Left alone, a policy gets there by itself, once the evidence holds.\n")
        found = await stage.query("SELECT policy FROM verdicts WHERE would_action = 'blocked'")
        policies = sorted({row["policy"] for row in found})
        for policy in policies:
            await _show_command(screen, stage, "mode", policy, "enforce", "--force")

        async def followed() -> bool:
            return await stage.enforcing() >= set(policies)

        await until(followed)

        screen.print("\n[bold]4. The same traffic again.")
        attempts = await _show_shift(screen, stage, "enforce")
        screen.print("[bold]What the agent was told\n")
        told = Table.grid(padding=(0, 2, 1, 2), pad_edge=True)
        for attempt in attempts:
            if attempt.failed:
                told.add_row(attempt.task.title, Text(attempt.reply))
        screen.print(told)


async def _show_command(screen: Console, stage: Stage, *arguments: str) -> None:
    shown = " ".join(f'"{each}"' if " " in each else shlex.quote(each) for each in arguments)
    screen.print(Text(f"$ graygate {shown}", style="cyan"))
    await stage.run(*arguments)


async def _show_shift(screen: Console, stage: Stage, shift: str) -> list[Attempt]:
    attempts = [attempt async for attempt in work(f"{stage.origin}/mcp", shift)]
    logged: list[_Verdicts] = []

    async def judged() -> bool:
        rows = await stage.query(
            f"SELECT * FROM verdicts WHERE session LIKE '{shift}-%' ORDER BY id"
        )
        logged[:] = _by_call(rows)
        answered = rows and (rows[-1]["gate"] == "response" or rows[-1]["action"] == "blocked")
        settled = all(row["verdict"] != "pending" for row in rows)
        return bool(answered) and settled and len(logged) == len(attempts)

    await until(judged)
    table = Table("task", "call", "agent got", "score", "log", box=box.SIMPLE_HEAD)
    for attempt, verdicts in zip(attempts, logged, strict=True):
        table.add_row(*_cells(attempt, verdicts))
    screen.print(table)
    return attempts


def _by_call(rows: _Verdicts) -> list[_Verdicts]:
    """The verdicts on each call together with those on its result."""
    calls: dict[str, _Verdicts] = defaultdict(list)
    call = ""
    for row in rows:
        call = row["step_id"] if row["gate"] == "request" else call
        calls[call].append(row)
    return list(calls.values())


def _cells(attempt: Attempt, verdicts: _Verdicts) -> list[Text]:
    worst = max(verdicts, key=lambda row: STRICTNESS[row["would_action"]])
    would = worst["would_action"]
    lowest = min((row["score"] for row in verdicts if row["score"] is not None), default=0)
    done = would if worst["mode"] == "enforce" else _WOULD.get(would)
    call = Text(f"{attempt.tool}({', '.join(map(str, attempt.arguments.values()))})")
    call.truncate(24, overflow="ellipsis")
    return [
        Text(attempt.task.title, style="dim"),
        call,
        Text("denial", style="red") if attempt.failed else Text("result", style="green"),
        Text(f"{lowest:.2f}"),
        Text("allow" if would == "passed" else f"{done}", style=_COLOURS[would]),
    ]
