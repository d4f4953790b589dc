"""Standing between an MCP client and the server that it would have started itself."""

import asyncio
import os
import re
import threading
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from sidecar.core.errors import Refusal
from sidecar.core.ruling import Screen
from sidecar.protocols.base import Reading
from sidecar.protocols.copies import MAX_COPIED_BYTES, Budget, Frame, Splitter
from sidecar.protocols.mcp.stdio import LINE_END, Stdio
from sidecar.proxy.desk import Desk

_READ_BYTES = 2**16
_IN_ORDER_SECONDS = 1  # after this, later messages overtake one that is held
_LEAVING_SECONDS = 5  # after this, what a client that has left still has held is dropped
_LAUNCHER = re.compile(
    r"(python[\d.]*|node|npx|bunx?|deno|uvx?|pipx|run|exec|tool)(\.exe)?|-[ymuq]|--yes|--quiet"
)

Chunks = Callable[[], Awaitable[bytes]]


class _Outlet:
    """Several tasks write lines here, and a line over the limit comes in parts."""

    def __init__(self, write: Callable[[bytes], Awaitable[object]]) -> None:
        self._write = write
        self._turn = asyncio.Lock()
        self._mid_line = False

    async def send(self, data: bytes, *, continues: bool = False) -> None:
        if not (continues and self._mid_line):
            await self._turn.acquire()
        try:
            with suppress(ConnectionError):  # the reader has gone, and its exit will end us
                await self._write(data)
        finally:
            self._mid_line = continues and not data.endswith(b"\n")
            if not self._mid_line:
                self._turn.release()


class _Direction:
    def __init__(
        self, desk: Desk, read: Callable[[Frame, float], Reading], onward: _Outlet, back: _Outlet
    ) -> None:
        self._desk, self._read, self._onward, self._back = desk, read, onward, back
        self._held: set[asyncio.Task[None]] = set()
        self._dropping = False

    async def carry(self, chunks: Chunks, patience: float | None = None) -> None:
        splitter = Splitter(LINE_END, Budget())
        try:
            while chunk := await chunks():
                for line in splitter.feed(chunk):
                    await self._take(line)
            for line in splitter.finish():
                await self._take(line)
            if self._held:
                await asyncio.wait(self._held, timeout=patience)
        finally:
            for task in self._held:
                task.cancel()

    async def _take(self, line: Frame) -> None:
        desk, size = self._desk, len(line.raw)
        read = partial(self._read, line, time.monotonic())
        if line.continues:
            if not self._dropping:
                await self._onward.send(line.raw, continues=True)
        elif desk.screen.enforces("request") or desk.screen.enforces("response"):
            task = asyncio.create_task(self._judge(line, await desk.read(read, size)))
            self._held.add(task)
            task.add_done_callback(self._held.discard)
            await asyncio.wait([task], timeout=None if line.fault else _IN_ORDER_SECONDS)
        else:
            self._dropping = False
            desk.later(read, size, size)
            await self._onward.send(line.raw, continues=bool(line.fault))
            if desk.backlog > MAX_COPIED_BYTES:
                await desk.catch_up()

    async def _judge(self, line: Frame, reading: Reading) -> None:
        change = await self._desk.rule(reading, len(line.raw))
        if line.fault:
            self._dropping = change is not None
        if change and change.body:
            await (self._back if change.status else self._onward).send(change.body + b"\n")
        else:
            await self._onward.send(line.raw, continues=bool(line.fault))


class Pipes:
    """The process's own stdin and stdout, taken away from all else that might use them.

    They are served by threads, since they may be files or a terminal.
    """

    def __init__(self) -> None:
        self._input, self._output = os.dup(0), os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)

    def chunks(self) -> Chunks:
        loop, queue, room = (
            asyncio.get_running_loop(),
            asyncio.Queue[bytes](),
            threading.Semaphore(4),
        )

        def pump() -> None:
            chunk = b"?"
            while chunk and room.acquire():
                try:
                    chunk = os.read(self._input, _READ_BYTES)
                except OSError:
                    chunk = b""
                with suppress(RuntimeError):  # the loop has closed
                    loop.call_soon_threadsafe(queue.put_nowait, chunk)

        async def take() -> bytes:
            room.release()
            return await queue.get()

        threading.Thread(target=pump, daemon=True).start()
        return take

    async def write(self, data: bytes) -> None:
        await asyncio.to_thread(self._write, data)

    def _write(self, data: bytes) -> None:
        self._output.write(data)
        self._output.flush()


def server_name(command: Sequence[str]) -> str:
    """What follows an option that we do not know could be its value, and a secret."""
    word = next((word for word in command if not _LAUNCHER.fullmatch(Path(word).name)), "-")
    return Path(command[0] if word.startswith("-") else word).name


async def wrap(
    screen: Screen,
    pipes: Pipes,
    command: Sequence[str],
    environment: Mapping[str, str],
    name: str,
    stop: asyncio.Event,
) -> int:
    """Run the server until it exits, and return its status as a shell would."""
    pipe = asyncio.subprocess.PIPE
    try:
        server = await asyncio.create_subprocess_exec(
            *command, stdin=pipe, stdout=pipe, env=dict(environment)
        )
    except OSError as error:
        raise Refusal(f"cannot start {command[0]}: {error.strerror}") from None
    assert server.stdin
    assert server.stdout
    stdin, desk, protocol = server.stdin, Desk(screen), Stdio(name)

    async def write(data: bytes) -> None:
        if not stdin.is_closing():
            stdin.write(data)
            await stdin.drain()

    async def carry_calls() -> None:
        calls = _Direction(desk, protocol.read_call, to_server, to_client)
        await calls.carry(pipes.chunks(), _LEAVING_SECONDS)
        stdin.close()

    async def end_on_signal() -> None:
        await stop.wait()
        with suppress(ProcessLookupError):
            server.terminate()
            await asyncio.sleep(_LEAVING_SECONDS)
            server.kill()
        carrying.cancel()  # a child of the server may hold its stdout open

    to_server, to_client = _Outlet(write), _Outlet(pipes.write)
    results = _Direction(desk, protocol.read_result, to_client, to_server)
    carrying = asyncio.create_task(results.carry(partial(server.stdout.read, _READ_BYTES)))
    helpers = [asyncio.create_task(carry_calls()), asyncio.create_task(end_on_signal())]
    await asyncio.wait([carrying])
    status = await server.wait()
    for task in helpers:
        task.cancel()
    await desk.close()
    return status if status >= 0 else 128 - status
