"""The proxy beside its peers: CPU for each call, added latency and memory. Linux only."""

import argparse
import asyncio
import resource
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import uvloop

from benchmarks import proxy_load as load
from benchmarks.proxy_load import Http, cpu_seconds, flood, megabytes, paced
from benchmarks.proxy_rig import PEERS, Rig, logged, mitmdump
from tests.support.programs import GRAYGATE, eventually

SMALL, LARGE = 80, 2000  # characters in a result
PENDING = "verdicts WHERE verdict = 'pending'"


async def cpu_table(rig, scale):
    async def measure(name, proxy, way=None, chars=SMALL, calls=1500, steps=2):
        """The median of three rounds, each from its handshakes until its last row is logged."""
        way, rounds, expected = way or Http(proxy.port), [], logged(proxy) if proxy.db else 0
        for count in (min(calls, 256), *[max(32, int(calls * scale))] * 3):
            before, count = cpu_seconds(proxy.pid), await flood(way, count, chars)
            expected += count * steps
            eventually(lambda: not proxy.db or logged(proxy) >= expected)  # noqa: B023
            rounds.append((cpu_seconds(proxy.pid) - before) / count * 1000)
        costs.append(cost := statistics.median(rounds[1:]))
        ratios = [f"{cost / peer:.2f}" for peer in costs[:2]] + [""]
        row(name, f"{cost:.3f}", *ratios[:2], f"{megabytes(proxy.pid, 'VmRSS'):.0f}")

    costs = []
    heading("32 connections", "CPU ms per call", "x bare", "x mitmproxy", "Resident MB")
    with rig.bare() as proxy:
        await measure("bare aiohttp proxy, on uvloop", proxy, calls=4000)
    version = subprocess.check_output([mitmdump(), "--version"], text=True).split()[1]
    with rig.mitmproxy() as proxy:
        await measure(f"mitmproxy {version}", proxy)
    with rig.reverse() as proxy:
        await measure("Graygate, shadow, default rules", proxy, calls=4000)
        await measure("... the result as SSE", proxy, Http(proxy.port, "/mcp?events"))
        await measure("... 2 KB results", proxy, chars=LARGE, calls=1000)
        await measure("... 20 KB results", proxy, chars=10 * LARGE, calls=200)
    with rig.reverse(starter=True) as proxy:
        await measure("Graygate, shadow, all default policies, less the starter's process", proxy)
    with rig.reverse(mode="enforce") as proxy:
        await measure("Graygate, enforce, default rules", proxy)
    with rig.opening_tls() as proxy:
        await measure("forward, shadow", proxy, Http(proxy.port, f"{rig.upstream}/mcp"))
        tunnel = Http(proxy.port, tunnel=rig.tls_port, tls=rig.ca.client())
        await measure("forward, opened TLS, shadow", proxy, tunnel)
    with rig.graygate() as proxy:
        tunnel = Http(proxy.port, tunnel=rig.tls_port, tls=rig.ca.client())
        await measure("forward, unopened TLS", proxy, tunnel, steps=0)


async def latency_table(rig, scale):
    async def measure(name, proxy, per_second=200, chars=SMALL, calls=800):
        way = Http(proxy.port)
        await paced(way, per_second // 10 + 4, per_second, chars)
        times, blocked = await paced(way, max(20, int(calls * scale)), per_second, chars)
        row(name, per_second, *added(times, direct), blocked)

    heading("Added latency, ms", "Calls a second", "p50", "p95", "p99", "Blocked")
    direct, _ = await paced(Http(rig.tool_port), max(20, int(800 * scale)), 200, SMALL)
    for name, start in {"bare aiohttp proxy": rig.bare, "mitmproxy": rig.mitmproxy}.items():
        with start() as proxy:
            await measure(name, proxy)
    with rig.reverse() as proxy:
        await measure("Graygate, shadow, default rules", proxy)
    with rig.reverse(starter=True) as proxy:
        await flood(Http(proxy.port), max(32, int(2000 * scale)), LARGE)
        await asyncio.sleep(1)
        await measure("Graygate, shadow, the starter judging flat out", proxy, calls=2000)
        pending = logged(proxy, PENDING)
    with rig.reverse(mode="enforce") as proxy:
        await measure("Graygate, enforce, default rules", proxy)
    with rig.reverse(mode="enforce", starter=True) as proxy:
        await measure("Graygate, enforce, the starter, 2 KB results", proxy, 10, LARGE, 120)
    direct = await stdio_times(scale)
    wrapped = await stdio_times(scale, *GRAYGATE, "wrap", *rig.options()[1], "--")
    row("graygate wrap, shadow, default rules", 200, *added(wrapped, direct), 0)
    print(f"\nThe starter was still {pending:,} verdicts behind when its run in shadow ended.")


async def stdio_times(scale, *wrapper):
    command, times = list(map(str, [*wrapper, *PEERS, "stdio"])), []
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, **pipes) as server:
        for _ in range(20 + max(20, int(400 * scale))):
            line, started = load.next_call(SMALL) + b"\n", time.perf_counter()
            server.stdin.write(line)
            server.stdin.flush()
            assert server.stdout.readline()
            times.append((time.perf_counter() - started) * 1000)
            await asyncio.sleep(1 / 200)
    return times[20:]


async def memory_table(rig, scale):
    heading("Shadow, all default policies", "Peak MB added", "CPU seconds")
    with rig.reverse(starter=True) as proxy:
        async with load.session(proxy.port) as agent:
            await load.download(agent, "binary", 1)
            for name, work in {
                "a 100 MB download": load.download(agent, "binary", 100),
                "... compressed": load.download(agent, "gzip", 100),
                "... of text, with its length": load.download(agent, "sized-text", 100),
                "... of text, with no length": load.download(agent, "text", 100),
                "1,000 open SSE streams": load.listen(agent, 1000),
            }.items():
                Path(f"/proc/{proxy.pid}/clear_refs").write_text("5")  # forgets the last peak
                memory, cpu = megabytes(proxy.pid, "VmRSS"), cpu_seconds(proxy.pid)
                await work
                grown = megabytes(proxy.pid, "VmHWM") - memory
                row(name, f"{grown:.1f}", f"{cpu_seconds(proxy.pid) - cpu:.2f}")


async def soak_table(rig, scale):
    """200 calls a second, with streams and downloads. Short sessions soon fill all that is kept."""
    heading("Soak in shadow, seconds", "Steps", "Pending", "Proxy MB", "Starter MB")
    with rig.reverse(starter=True) as proxy:
        async with load.session(proxy.port) as agent:
            started, sizes = time.monotonic(), []
            ways = [Http(proxy.port, target, per_session=2) for target in ("/mcp", "/mcp?events")]
            for _ in range(10):
                await asyncio.gather(
                    *(paced(way, max(20, int(6000 * scale)), 100, LARGE) for way in ways),
                    load.listen(agent, 100),
                    load.download(agent, "binary", 20),
                )
                sizes.append(megabytes(proxy.pid, "VmRSS"))
                judges = sum(megabytes(pid, "VmRSS") for pid in load.children(proxy.pid))
                counts = logged(proxy), logged(proxy, PENDING)
                row(round(time.monotonic() - started), *counts, round(sizes[-1]), round(judges))
    print(f"\nThe proxy's memory changed by {sizes[-1] - sizes[4]:+.1f} MB in the second half.")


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
    tables = {"cpu": cpu_table, "latency": latency_table, "memory": memory_table}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="the share of the calls to make")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--only", choices=tables)
    choice.add_argument("--soak", action="store_true", help="watch memory for ten minutes instead")
    arguments = parser.parse_args()
    chosen = [tables[arguments.only]] if arguments.only else tables.values()
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with tempfile.TemporaryDirectory() as folder, (rig := Rig(Path(folder))).tools():
        for table in [soak_table] if arguments.soak else chosen:
            await table(rig, arguments.scale)


if __name__ == "__main__":
    uvloop.run(main())
