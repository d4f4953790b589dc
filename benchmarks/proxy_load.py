"""The agent's side of the proxy benchmark: a lean client, and what a process has used."""

import asyncio
import itertools
import json
import random
import re
import time
from pathlib import Path

import aiohttp

CONNECTIONS = 32

_numbers = itertools.count(1)


def next_call(chars, per_session=20):
    """Ordinary traffic: many sessions, among five tools, with no two calls alike."""
    number = next(_numbers)
    name = ("get_order", "track_parcel", "get_invoice", "find_customer", "list_returns")[number % 5]
    arguments = {"order": f"A{random.randrange(10**7)}", "chars": chars}
    meta = {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.graygate/session": f"s{number // per_session}",
    }
    params = {"name": name, "arguments": arguments, "_meta": meta}
    call = {"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": params}
    return json.dumps(call).encode()


class Http:
    """Calls through a proxy's port: directly, by absolute URL, or inside a TLS tunnel."""

    def __init__(self, port, target="/mcp", tunnel=None, tls=None, per_session=20):
        self.port, self.target, self.tunnel, self.tls = port, target, tunnel, tls
        self.per_session = per_session

    async def connect(self):
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port, limit=2**20)
        if self.tunnel:
            writer.write(f"CONNECT localhost:{self.tunnel} HTTP/1.0\r\n\r\n".encode())
            await reader.readuntil(b"\r\n\r\n")
            await writer.start_tls(self.tls, server_hostname="localhost")
        return reader, writer

    async def call(self, reader, writer, chars):
        body = next_call(chars, self.per_session)
        head = (
            f"POST {self.target} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
            "Accept: application/json, text/event-stream\r\nMCP-Protocol-Version: 2026-07-28\r\n"
            f"Mcp-Method: tools/call\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        writer.write(head.encode() + body)
        head = await reader.readuntil(b"\r\n\r\n")
        assert head.startswith(b"HTTP/1.1 200"), head
        return await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))


async def flood(way, calls, chars):
    async def work():
        reader, writer = await way.connect()
        for _ in range(calls // CONNECTIONS):
            await way.call(reader, writer, chars)
        writer.close()

    await asyncio.gather(*(work() for _ in range(CONNECTIONS)))
    return calls // CONNECTIONS * CONNECTIONS


async def paced(way, calls, per_second, chars):
    """Milliseconds for each call. One that is slow does not hold the next ones back."""
    idle = [await way.connect() for _ in range(4)]

    async def timed():
        started = time.perf_counter()
        connection = idle.pop() if idle else await way.connect()
        reply = await way.call(*connection, chars)
        elapsed = (time.perf_counter() - started) * 1000
        idle.append(connection)
        return elapsed, b'"isError"' in reply

    tasks, started = [], time.perf_counter()
    for number in range(calls):
        await asyncio.sleep(started + number / per_second - time.perf_counter())
        tasks.append(asyncio.create_task(timed()))
    times, blocked = zip(*await asyncio.gather(*tasks), strict=True)
    for _, writer in idle:
        writer.close()
    return times, sum(blocked)


def session(port):
    connector = aiohttp.TCPConnector(limit=0)
    return aiohttp.ClientSession(f"http://127.0.0.1:{port}", connector=connector)


async def download(agent, kind, mb):
    reply = await agent.get(f"/download?kind={kind}&mb={mb}", auto_decompress=False)
    assert sum([len(chunk) async for chunk in reply.content.iter_any()]) >= mb * 10**6


async def listen(agent, count):
    accept = {"Accept": "text/event-stream"}
    streams = [await agent.get("/mcp", headers=accept) for _ in range(count)]
    for stream in streams:
        await stream.content.readany()
    for stream in streams:
        stream.close()


def children(pid):
    files = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(child) for file in files for child in file.read_text().split()]


def cpu_seconds(pid):
    """Of all its threads, and not of its children."""
    return time.clock_gettime(~pid << 3 | 2)  # as clock_getcpuclockid makes it


def megabytes(pid, field):
    return int(re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1000
