"""The proxy beside its peers: CPU for each call, added latency and memory. Linux only."""

import argparse
import asyncio
import contextlib
import resource
import shutil
import socket
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import aiohttp
import uvloop
import yaml
from proxy_load import Http, cpu_seconds, flood, megabytes, next_call, paced

ROOT = Path(__file__).parent.parent
sys.path.append(str(ROOT))

from tests.support.certificates import Ca  # noqa: E402
from tests.support.programs import GRAYGATE, eventually, free_port  # noqa: E402

PEERS = [sys.executable, ROOT / "benchmarks/proxy_peers.py"]
SMALL, LARGE = 80, 2000  # characters in a result


def mitmdump():
    """In an environment of its own. Its current release needs a newer Python than ours."""
    home = ROOT / ".tools/mitmproxy"
    if not home.exists() and shutil.which("micromamba"):
        subprocess.run(
            ["micromamba", "create", "-yq", "-p", home, "-c", "conda-forge", "mitmproxy"],
            check=True,
        )
    elif not home.exists():
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        subprocess.run([home / "bin/pip", "install", "-q", "mitmproxy"], check=True)
    return home / "bin/mitmdump"


@contextlib.contextmanager
def serving(port, *command):
    def listening():
        assert process.poll() is None, f"{command} failed"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(list(map(str, command)), stderr=subprocess.DEVNULL) as process:
        try:
            eventually(listening)
            yield SimpleNamespace(pid=process.pid, port=port, db=None)
        finally:
            process.terminate()


class Bench:
    def __init__(self, folder, scale):
        self.folder, self.scale = folder, scale
        self.ca, self.mitmdump = Ca(folder, "ca"), mitmdump()
        self.tool, self.secure = free_port(), free_port()
        self.upstream = f"http://127.0.0.1:{self.tool}"

    def options(self, mode, judged):
        """The default policies: all of them, or those that need no model."""
        home = Path(tempfile.mkdtemp(dir=self.folder))
        shutil.copytree(ROOT / "policies", home / "policies")
        for file in (home / "policies").glob("*.yaml"):
            policy = yaml.safe_load(file.read_bytes()) | {"mode": mode}
            file.write_text(yaml.safe_dump(policy))
            if "questions" in policy and not judged:
                file.unlink()
        db = home / "log.db"
        return db, ["--policies", home / "policies", "--db", f"sqlite:///{db}", "--state", home]

    @contextlib.contextmanager
    def graygate(self, *arguments, mode="shadow", judged=False):
        port, (db, options) = free_port(), self.options(mode, judged)
        ports = ["--listen", f"127.0.0.1:{port}", "--admin", "off"]
        with serving(port, *GRAYGATE, "run", *ports, *options, *arguments) as proxy:
            proxy.db = db
            yield proxy

    def reverse(self, **options):
        return self.graygate("--upstream", self.upstream, **options)

    def bare(self):
        return serving(port := free_port(), *PEERS, "bare", port, self.upstream)

    def mitmproxy(self):
        port, quiet = free_port(), ["-q", "--set", f"confdir={self.folder}"]
        mode = f"reverse:{self.upstream}@127.0.0.1:{port}"
        return serving(port, self.mitmdump, "--mode", mode, *quiet)

    async def cpu(self, name, proxy, way=None, chars=SMALL, calls=4000, steps=2):
        """The median of three rounds. Each ends only when all its rows are in the database."""
        way, rounds, made = way or Http(proxy.port), [], 0
        for count in (256, *[max(32, int(calls * self.scale))] * 3):
            before, count = cpu_seconds(proxy.pid), await flood(way, count, chars)
            made += count
            if proxy.db and steps:
                eventually(lambda: logged(proxy.db) >= made * steps)  # noqa: B023
            rounds.append((cpu_seconds(proxy.pid) - before) / count * 1000)
        row(name, f"{statistics.median(rounds[1:]):.3f}", f"{megabytes(proxy.pid, 'VmRSS'):.0f}")

    async def cpu_table(self):
        heading("32 connections", "CPU ms per call", "Resident MB")
        with self.bare() as proxy:
            await self.cpu("bare aiohttp proxy, on uvloop", proxy)
        version = subprocess.check_output([self.mitmdump, "--version"], text=True).split()[1]
        with self.mitmproxy() as proxy:
            await self.cpu(f"mitmproxy {version}", proxy, calls=1500)
        with self.reverse() as proxy:
            await self.cpu("Graygate, shadow, default rules", proxy)
            await self.cpu(
                "... the result as SSE", proxy, Http(proxy.port, "/mcp?events"), calls=1500
            )
            await self.cpu("... 2 KB results", proxy, chars=LARGE, calls=1000)
            await self.cpu("... 20 KB results", proxy, chars=10 * LARGE, calls=200)
        with self.reverse(mode="enforce") as proxy:
            await self.cpu("Graygate, enforce, default rules", proxy, calls=1500)
        tls = ["--ca-cert", self.ca.cert, "--ca-key", self.ca.key, "--upstream-ca", self.ca.cert]
        with self.graygate("--open-hosts", "localhost", *tls) as proxy:
            await self.cpu(
                "forward, shadow", proxy, Http(proxy.port, f"{self.upstream}/mcp"), calls=1500
            )
            tunnel = Http(proxy.port, tunnel=self.secure, tls=self.ca.client())
            await self.cpu("forward, opened TLS, shadow", proxy, tunnel, calls=1500)
        with self.graygate() as proxy:
            tunnel = Http(proxy.port, tunnel=self.secure, tls=self.ca.client())
            await self.cpu("forward, unopened TLS", proxy, tunnel, steps=0)

    async def latency_table(self):
        async def measure(name, proxy, per_second=200, chars=SMALL, calls=1200):
            way = Http(proxy.port)
            await paced(way, 20, per_second, chars)
            times, blocked = await paced(way, max(20, int(calls * self.scale)), per_second, chars)
            row(name, per_second, *added(times, direct), blocked)

        heading("Added latency, ms", "Calls a second", "p50", "p95", "p99", "Blocked")
        direct, _ = await paced(Http(self.tool), max(20, int(1200 * self.scale)), 200, SMALL)
        for name, start in {"bare aiohttp proxy": self.bare, "mitmproxy": self.mitmproxy}.items():
            with start() as proxy:
                await measure(name, proxy)
        with self.reverse() as proxy:
            await measure("Graygate, shadow, default rules", proxy)
        with self.reverse(judged=True) as proxy:
            await flood(Http(proxy.port), max(32, int(2000 * self.scale)), LARGE)
            await asyncio.sleep(1)
            await measure("Graygate, shadow, the starter judging flat out", proxy, calls=2000)
            pending = logged(proxy.db, "verdicts WHERE verdict = 'pending'")
        with self.reverse(mode="enforce") as proxy:
            await measure("Graygate, enforce, default rules", proxy)
        with self.reverse(mode="enforce", judged=True) as proxy:
            await measure("Graygate, enforce, the starter, 2 KB results", proxy, 10, LARGE, 150)
        direct = await self.stdio()
        wrapped = await self.stdio(*GRAYGATE, "wrap", *self.options("shadow", False)[1], "--")
        row("graygate wrap, shadow, default rules", 200, *added(wrapped, direct), 0)
        print(f"\nThe starter was still {pending:,} verdicts behind when its run ended.")

    async def stdio(self, *wrapper):
        command, times = list(map(str, [*wrapper, *PEERS, "stdio"])), []
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command, **pipes) as server:
            for _ in range(20 + max(20, int(600 * self.scale))):
                line, started = next_call(SMALL) + b"\n", time.perf_counter()
                server.stdin.write(line)
                server.stdin.flush()
                assert server.stdout.readline()
                times.append((time.perf_counter() - started) * 1000)
                await asyncio.sleep(1 / 200)
        return times[20:]

    async def memory_table(self):
        heading("Shadow, default rules", "Peak MB added", "CPU seconds")
        with self.reverse() as proxy:
            connector = aiohttp.TCPConnector(limit=0)
            async with aiohttp.ClientSession(
                f"http://127.0.0.1:{proxy.port}", connector=connector
            ) as agent:

                async def download(size):
                    async for _ in (await agent.get(f"/download?mb={size}")).content.iter_any():
                        pass

                async def listen(count):
                    accept = {"Accept": "text/event-stream"}
                    streams = [await agent.get("/mcp", headers=accept) for _ in range(count)]
                    return [await stream.content.readany() for stream in streams]

                await download(1)
                for name, work in {
                    "a 100 MB download": download(100),
                    "1,000 open SSE streams": listen(1000),
                }.items():
                    memory, cpu = megabytes(proxy.pid, "VmHWM"), cpu_seconds(proxy.pid)
                    await work
                    grown = megabytes(proxy.pid, "VmHWM") - memory
                    row(name, f"{grown:.1f}", f"{cpu_seconds(proxy.pid) - cpu:.2f}")


def logged(db, rows="steps"):
    with contextlib.closing(sqlite3.connect(db)) as database:
        return database.execute(f"SELECT count(*) FROM {rows}").fetchone()[0]


def added(times, direct):
    ours, base = (statistics.quantiles(each, n=100, method="inclusive") for each in (times, direct))
    return [f"{ours[percent - 1] - base[percent - 1]:.2f}" for percent in (50, 95, 99)]


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


async def main():
    tables = ["cpu", "latency", "memory"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="the share of the calls to make")
    parser.add_argument("--only", choices=tables)
    arguments = parser.parse_args()
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), arguments.scale)
        with (
            serving(bench.tool, *PEERS, "tool", bench.tool),
            serving(bench.secure, *PEERS, "tls", bench.secure, bench.ca.cert, bench.ca.key),
        ):
            for table in [arguments.only] if arguments.only else tables:
                await getattr(bench, f"{table}_table")()


if __name__ == "__main__":
    uvloop.run(main())
