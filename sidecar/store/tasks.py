"""Loops that run beside the traffic."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable

import structlog

_RESTART_SECONDS = 1.0

log = structlog.get_logger()


@contextlib.asynccontextmanager
async def in_background(*loops: Callable[[], Awaitable[None]]) -> AsyncIterator[None]:
    """Run each for the length of the block. One that breaks starts again, and traffic goes on."""
    tasks = [asyncio.create_task(_keep_running(loop)) for loop in loops]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


async def pause(until: asyncio.Event, seconds: float) -> None:
    """Not `wait_for`, which on Python 3.11 can swallow a cancellation."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await until.wait()


async def _keep_running(loop: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            return await loop()
        except Exception:
            log.exception("a background task broke, and starts again", task=loop.__qualname__)
            await asyncio.sleep(_RESTART_SECONDS)
