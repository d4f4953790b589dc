import json
import subprocess
import sys

PROGRAM = """
import asyncio, structlog
from sidecar.cli.logs import set_up_logging

async def broken():
    raise KeyError("hunter" + "2")

async def main():
    asyncio.create_task(broken())
    await asyncio.sleep(0.01)
    try:
        async with asyncio.TaskGroup() as group:
            group.create_task(broken())
    except Exception:
        structlog.get_logger().exception("it broke")

set_up_logging("json")
asyncio.run(main())
"""


def test_an_exception_is_logged_with_its_place_and_without_its_message():
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=True
    )
    traces = [json.loads(line)["exception"] for line in done.stderr.splitlines()]
    assert ["in broken" in each and "KeyError" in each for each in traces] == [True, True]
    assert "hunter2" not in done.stderr
