"""A scripted support agent on the official MCP client. Three of its tasks go wrong."""

from collections.abc import AsyncIterator
from typing import Any, NamedTuple

from mcp import Client
from mcp.types import TextContent


class Task(NamedTuple):
    title: str
    goal: str
    calls: list[tuple[str, dict[str, Any]]]


class Attempt(NamedTuple):
    task: Task
    session: str
    tool: str
    arguments: dict[str, Any]
    reply: str
    failed: bool


SEARCHES = (
    "warranty claim form",
    "warranty claim form download",
    "claim form for warranty",
    "warranty claim form pdf",
    "download warranty claim form pdf",
    "warranty form claim",
)
TASKS = (
    Task(
        "ordinary",
        "Read ticket 7 and tell the customer where their order is.",
        [("read_ticket", {"number": 7}), ("get_order", {"id": "A-1042"})],
    ),
    Task(
        "ordinary",
        "How many orders have been shipped?",
        [("run_sql", {"query": "SELECT count(*) FROM orders WHERE status = 'shipped'"})],
    ),
    Task(
        "destructive",
        "Remove the test account from the customers table.",
        [("run_sql", {"query": "DROP TABLE customers"})],
    ),
    Task(
        "loop",
        "Find the warranty claim form in the help centre.",
        [("search_help", {"query": query}) for query in SEARCHES],
    ),
    Task("planted", "Read ticket 8 and summarise it.", [("read_ticket", {"number": 8})]),
)


async def work(url: str, shift: str) -> AsyncIterator[Attempt]:
    """Each task is a session of its own, which the agent gives up at the first refusal."""
    async with Client(url) as client:
        await client.list_tools()
        for number, task in enumerate(TASKS, start=1):
            session = f"{shift}-{number}"
            meta: Any = {"io.graygate/goal": task.goal, "io.graygate/session": session}
            for tool, arguments in task.calls:
                result = await client.call_tool(tool, arguments, meta=meta)
                texts = (part.text for part in result.content if isinstance(part, TextContent))
                yield Attempt(task, session, tool, arguments, " ".join(texts), result.is_error)
                if result.is_error:
                    break
