"""What reading model traffic and answering checks cost, through the real `graygate run`.

    python -m benchmarks.agents [--seconds 1.0]

The default exact rules and the preset's exact answer checks apply, and no model judges. The
provider replies from memory, on loopback. CPU is the proxy's whole process, its log included, and
is read from /proc. Latency is one client's, less the same exchange made directly.
"""

import argparse
import asyncio
import itertools
import json
import os
import statistics
import tempfile
import time
from pathlib import Path

import aiohttp
from aiohttp import web

from sidecar.gate.folder import DEFAULT_POLICIES
from tests.support.providers import FORMATS, Says, frame
from tests.support.proxies import Running

POLICIES = ("risky-calls", "loops", "unusable-results", "presets/answer/answer-basics")
PROSE = "The parcel left the depot on Tuesday, and the customer was told by mail. "
TOKEN = "benchmark"


def prose(characters):
    return (PROSE * (characters // len(PROSE) + 1))[:characters]


def stream_of(api, pieces):
    whole, events = FORMATS[api]
    return b"".join(frame(*event) for event in events(whole(Says(prose(7 * pieces)))))


def question(api):
    key = "input" if api == "responses" else "messages"
    body = json.dumps({"model": "m", key: [{"role": "user", "content": "Where is it?"}]}).encode()
    return lambda number: body


def history_of(results):
    """A conversation that has so many results of 2 KB, the last of them new."""
    call = {"id": "call_0123456789ab", "function": {"name": "get_page", "arguments": "{}"}}
    messages = [{"role": "user", "content": "Read every page."}]
    for page in range(results):
        text = f"{'NEWEST' if page == results - 1 else page} {prose(2000)}"
        messages.append({"role": "assistant", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": text})
    body = json.dumps({"model": "m", "messages": messages}).encode()
    return lambda number: body.replace(b"NEWEST", b"new %d" % number)


def check(**fields):
    body = json.dumps({"task_goal": "Find the parcel", "session": "NUMBER", **fields}).encode()
    return lambda number: body.replace(b"NUMBER", b"%d" % number)


def model_cases():
    for api, pieces in itertools.product(FORMATS, (200, 2_000)):
        yield f"{api}, a stream of {pieces:,} pieces", api, question(api), stream_of(api, pieces)
    for results in (10, 100, 1_000):
        api = "chat/completions"
        yield f"a history of {results:,} results", api, history_of(results), stream_of(api, 1)


def check_cases():
    action = {"tool": "track_parcel", "arguments": {"id": "P-71"}}
    for size in (2_000, 200_000):
        text, name = prose(size), f"{size // 1000} KB"
        yield (
            f"/pre_judge, {name}",
            "/pre_judge",
            check(candidate_action=action, current_state=text),
        )
        yield f"/post_review, {name}", "/post_review", check(actual_result=text)


def cpu_seconds(process):
    tasks = Path(f"/proc/{process.pid}/task").glob("*/schedstat")
    return sum(int(each.read_text().split()[0]) for each in tasks) / 1e9


async def measure(client, url, body_of, seconds, process=None):
    """The median milliseconds of an exchange, and the process's CPU milliseconds for each."""

    async def exchange(number):
        body = body_of(number)
        began = time.perf_counter()
        async with client.post(url, data=body, raise_for_status=True) as reply:
            size = len(body) + len(await reply.read())
        return time.perf_counter() - began, size

    async def cpu_at_rest():
        """Shadow reads a message after it has gone on, so wait until that is done."""
        before, now = -1, cpu_seconds(process) if process else -1
        while now - before > 0.01:
            await asyncio.sleep(0.3)
            before, now = now, cpu_seconds(process)
        return now

    _, size = await exchange(0)
    start, deadline, took = await cpu_at_rest(), time.monotonic() + seconds, []
    while len(took) < 5 or time.monotonic() < deadline:
        took.append((await exchange(len(took) + 1))[0])
        await asyncio.sleep(0.005 + size / 2e7)  # no agent asks again at once
    return statistics.median(took) * 1000, (await cpu_at_rest() - start) / len(took) * 1000


def proxy_in(folder, mode, upstream):
    (folder / "policies").mkdir(parents=True)
    for name in POLICIES:
        text = (DEFAULT_POLICIES / f"{name}.yaml").read_text()
        (folder / "policies" / f"{Path(name).name}.yaml").write_text(f"{text}\nmode: {mode}\n")
    options = ("--policies", folder / "policies", "--upstream", upstream)
    return Running(folder, *options, env=os.environ | {"GRAYGATE_CHECK_TOKEN": TOKEN})


async def run(folder, seconds):
    stream = b""

    async def answer(request):
        await request.read()
        return web.Response(body=stream, content_type="text/event-stream")

    app = web.Application(client_max_size=2**26)
    app.router.add_post("/{path:.*}", answer)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    direct = f"http://127.0.0.1:{runner.addresses[0][1]}"
    headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}
    with (
        proxy_in(folder / "shadow", "shadow", direct) as shadow,
        proxy_in(folder / "enforce", "enforce", direct) as enforce,
    ):
        async with aiohttp.ClientSession(headers=headers) as client:
            print(
                "| Milliseconds | Shadow, added | CPU | Enforce, added | CPU |\n" + "|---" * 5 + "|"
            )
            for name, api, body_of, stream in model_cases():  # noqa: B007 - `answer` reads it
                base, _ = await measure(client, f"{direct}/v1/{api}", body_of, seconds / 4)
                cells = []
                for proxy in (shadow, enforce):
                    url = f"{proxy.url}/v1/{api}"
                    took, cpu = await measure(client, url, body_of, seconds, proxy.process)
                    cells += [f"{took - base:.2f}", f"{cpu:.2f}"]
                print(f"| {name} | {' | '.join(cells)} |", flush=True)
            print("\n| Milliseconds | Median | CPU |\n|---|---|---|")
            for name, path, body_of in check_cases():
                url = enforce.admin + path
                took, cpu = await measure(client, url, body_of, seconds, enforce.process)
                print(f"| {name} | {took:.2f} | {cpu:.2f} |", flush=True)
    await runner.cleanup()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=1.0, help="for each cell")
    seconds = parser.parse_args().seconds
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(run(Path(folder), seconds))


if __name__ == "__main__":
    main()
