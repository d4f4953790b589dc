"""The event loop of a command that serves until it is told to stop."""

import signal
from collections.abc import Coroutine
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")


def run_loop(main: Coroutine[Any, Any, T]) -> T:
    try:
        from uvloop import run
    except ImportError:
        from asyncio import run  # type: ignore[assignment]
    return run(main)


def stop_on_signals() -> "asyncio.Event":
    import asyncio

    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        with suppress(NotImplementedError):  # on Windows
            loop.add_signal_handler(number, stop.set)
    return stop
