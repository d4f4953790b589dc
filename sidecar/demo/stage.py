"""The real `graygate` command, run as a user would run it, on a log of the demo's own."""

import asyncio
import contextlib
import json
import os
import secrets
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any

import aiohttp

from sidecar.core.errors import Refusal

_PATIENCE_SECONDS = 120
_GRAYGATE = (sys.executable, "-m", "sidecar")


class Stage:
    def __init__(self, folder: Path) -> None:
        self.db = f"sqlite:///{folder / 'demo.db'}"
        self._diagnostics = folder / "proxy.log"
        self._token = secrets.token_urlsafe()
        # The user's own settings could point the demo, and its flip to enforce, at a real log.
        self._environment = {
            **{name: value for name, value in os.environ.items() if "GRAYGATE_" not in name},
            "GRAYGATE_DB": self.db,
            "GRAYGATE_STATE": str(folder),
            "GRAYGATE_ADMIN_TOKEN": self._token,
        }
        self.origin = self._admin = ""

    async def run(self, *arguments: str, capture: bool = False) -> bytes:
        process = await asyncio.create_subprocess_exec(
            *_GRAYGATE,
            *arguments,
            env=self._environment,
            stdout=asyncio.subprocess.PIPE if capture else None,
        )
        output, _ = await process.communicate()
        if process.returncode:
            raise Refusal(f"`graygate {arguments[0]}` failed")
        return output

    async def query(self, sql: str) -> list[dict[str, Any]]:
        return list(json.loads(await self.run("sql", sql, "--format", "json", capture=True)))

    @contextlib.asynccontextmanager
    async def proxy(self, upstream: str) -> AsyncIterator[None]:
        any_port = "127.0.0.1:0"
        options = ("--upstream", upstream, "--listen", any_port, "--admin", any_port)
        with self._diagnostics.open("wb") as diagnostics:
            process = await asyncio.create_subprocess_exec(
                *_GRAYGATE, "run", *options, env=self._environment, stderr=diagnostics
            )

        async def listening() -> bool:
            lines = self._diagnostics.read_text(errors="replace")
            if process.returncode is not None:
                raise Refusal(f"the proxy did not start:\n{lines}")
            events = (json.loads(line) for line in lines.split("\n")[:-1] if line[:1] == "{")
            bound = {each["event"]: each["address"] for each in events if "address" in each}
            self._admin = f"http://{bound.get('admin port open')}"
            self.origin = f"http://{bound.get('proxy listening')}"
            return "proxy listening" in bound

        try:
            await until(listening)
            yield
        finally:
            if process.returncode is None:
                process.terminate()
            await process.wait()

    async def enforcing(self) -> set[str]:
        """The policies that the running proxy enforces."""
        headers = {"Authorization": f"Bearer {self._token}"}
        async with aiohttp.request("GET", f"{self._admin}/modes", headers=headers) as reply:
            return {each["name"] for each in await reply.json() if each["percent"]}


async def until(holds: Callable[[], Awaitable[bool]]) -> None:
    async with asyncio.timeout(_PATIENCE_SECONDS):
        while not await holds():  # noqa: ASYNC110 - another process makes it true
            await asyncio.sleep(0.1)
