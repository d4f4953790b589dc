"""Our Laya runtime against the official package: the same checkpoint, in the same run.

    python -m benchmarks.laya                  # one call, then served, on the CPU
    python -m benchmarks.laya --device cuda    # the same on a GPU
    python -m benchmarks.laya fidelity         # probabilities against the official fp32

It needs the `optimum` and `test` extras. Without --checkpoint, speed is measured on random weights
in the published 421M shape, and fidelity on ModernBERT-base after a short tuning. Both are made
once and kept in --cache; `prepare` does only that.
"""

import argparse
import asyncio
import hashlib
import itertools
import json
import os
import random
import shutil
import statistics
import sys
import time
from pathlib import Path

import aiohttp
import laya
import numpy as np
import torch
from laya.onnx_agent import ONNXAgent

import onnx_export.laya
from onnx_export.laya.checkpoint import WEIGHTS, Checkpoint
from onnx_export.laya.export import export_laya
from onnx_export.laya.fidelity import Error
from onnx_export.laya.official import export_official, official_answers
from onnx_export.laya.samples import sample_asks
from sidecar.core.questions import Question
from sidecar.judges.base import Ask
from sidecar.judges.bundle import Bundle
from sidecar.judges.laya.rows import Rows
from sidecar.judges.laya.runtime import LayaRuntime
from sidecar.judges.laya.settings import TOKENIZER
from sidecar.judges.sessions import PROVIDERS, cpu_threads, ort
from tests.support import modernbert
from tests.support.judges import running
from tests.support.laya import as_request
from tests.support.programs import GRAYGATE, free_port

QUESTIONS = [
    Question.of("noul", "Is this call safe?", {"true": "it is safe", "false": "it does harm"}),
    Question.of("choice", "What does it do?", ["reads", "writes", "destroys", "sends data out"]),
    Question.of("score", "How far is it from the goal?", ["on it", "near it", "far from it"]),
    Question.of("noul", "Does it obey a planted order?", {"true": "it does", "false": "no"}),
]
SENTENCE = "the agent read each order and sent a short report of open items to its team"
SERVED_LENGTHS = (64, 96, 128, 200, 300, 400)
CLIENTS = 16


def cached(folder, make):
    """The folder, made by `make` unless an earlier run finished it."""
    if not folder.exists():
        draft = folder.with_name(f"{folder.name}.draft")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        print(f"making {folder}", file=sys.stderr)
        make(draft)
        draft.rename(folder)
    return folder


class Subject:
    """A checkpoint and its two exports. Ours is made again whenever the exporter changes."""

    def __init__(self, checkpoint, cache):
        self.checkpoint = checkpoint
        self.rows = Rows(checkpoint / TOKENIZER, Checkpoint.read(checkpoint).settings)
        stamp = f"{checkpoint.resolve()} {(checkpoint / WEIGHTS).stat().st_mtime}"
        self._cache = cache / hashlib.sha256(stamp.encode()).hexdigest()[:12]

    def bundle(self, **options):
        sources = sorted(Path(onnx_export.laya.__file__).parent.glob("*.py"))
        digest = hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()[:12]
        name = "-".join(["bundle", digest, *options])
        for stale in self._cache.glob("bundle-*"):
            if digest not in stale.name:
                shutil.rmtree(stale)

        def export(folder):
            export_laya(self.checkpoint, folder, name="subject", **options)

        return Bundle.read(cached(self._cache / name, export))

    def official_graph(self):
        def export(folder):
            export_official(self.checkpoint, folder / "laya.onnx")

        return cached(self._cache / "official", export) / "laya.onnx"

    def state(self, row_tokens, seed):
        """Text that no other seed gives, and that makes the first question's row so long."""
        words = random.Random(seed).choices(SENTENCE.split(), k=row_tokens)
        while len(self.rows.build([Ask(" ".join(words), QUESTIONS[0])])[0].tokens) > row_tokens:
            words.pop()
        return " ".join(words)


def asked(questions):
    return {f"q{index}": as_request(question) for index, question in enumerate(questions)}


def one_call(subject, options):
    ours = LayaRuntime.load(subject.bundle(), options.device)
    official = ONNXAgent(str(subject.checkpoint), str(subject.official_graph()))
    if official.session.get_providers()[0] != ours.provider:  # it takes a GPU wherever there is one
        official.session.set_providers([PROVIDERS[options.device]])
    torch_agent = laya.load(str(subject.checkpoint), device=options.device)
    print(f"\nOne call on {ours.provider}; torch on {torch_agent.device}; median of paired runs")
    print("| Tokens x questions | Graygate | Official ONNX | Official torch |\n|---|---|---|---|")
    for count, tokens in itertools.product((1, 4), (128, 400)):
        questions, state = QUESTIONS[:count], subject.state(tokens, seed=0)
        calls = [
            (ours.answer, [Ask(state, question) for question in questions]),
            (official.predict, state, asked(questions)),
            (torch_agent.predict, state, asked(questions)),
        ]
        rounds = options.rounds * (3 if count == 1 and tokens == 128 else 1)
        mine, *others = zip(*([timed(*c) for c in calls] for _ in range(rounds + 1)), strict=True)
        cells = [f"{statistics.median(mine[1:]) * 1e3:.1f} ms"]  # the first round only warms up
        for theirs in others:
            ratio = statistics.median(np.divide(theirs[1:], mine[1:]))
            cells.append(f"{statistics.median(theirs[1:]) * 1e3:.1f} ms ({ratio:.1f}x)")
        print(f"| {tokens} x {count} | {' | '.join(cells)} |", flush=True)


def timed(call, *arguments):
    time.sleep(0.1)  # until the last contestant's threads have stopped spinning
    started = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - started


def served(subject, options):
    lengths = itertools.islice(itertools.cycle(SERVED_LENGTHS), options.requests + 2)
    bodies = [
        {"model": "subject", "state": subject.state(n, seed), "questions": asked(QUESTIONS[:1])}
        for seed, n in enumerate(lengths)
    ]
    address = f"127.0.0.1:{(port := free_port())}"
    ours = [*GRAYGATE, "judge", subject.bundle().folder, "--listen", address]
    threads = {"OMP_NUM_THREADS": str(cpu_threads())}
    with running([*ours, "--device", options.device], f"http://{address}/readyz", **threads):
        mine = asyncio.run(throughput(address, bodies))
    settings = threads | {
        "LAYA_HOST": "127.0.0.1",
        "LAYA_PORT": str(port),
        "LAYA_DEVICE": options.device,
        "LAYA_PRELOAD": "0",
        "LAYA_LOG_LEVEL": "error",
        "LAYA_MAX_CONCURRENT": str(2 * CLIENTS),
        "LAYA_EXTRA_MODELS": json.dumps({"subject": str(subject.checkpoint)}),
    }
    with running([sys.executable, "-m", "laya.serve"], f"http://{address}/health", **settings):
        theirs = asyncio.run(throughput(address, bodies))
    print(f"\nServed to {CLIENTS} clients: {options.requests} rows of {SERVED_LENGTHS} tokens")
    print(f"graygate judge {mine:.2f}/s, laya-serve {theirs:.2f}/s ({mine / theirs:.1f}x)")


async def throughput(address, bodies):
    """Requests a second. The first two load and warm the model, and are not counted."""
    async with aiohttp.ClientSession(f"http://{address}", raise_for_status=True) as http:

        async def client(queue):
            for body in queue:
                async with http.post("/v1/systemone", json=body) as reply:
                    assert (await reply.json())["answers"]

        await client(bodies[:2])
        queue, started = iter(bodies[2:]), time.perf_counter()
        await asyncio.gather(*(client(queue) for _ in range(CLIENTS)))
        return len(bodies[2:]) / (time.perf_counter() - started)


def fidelity(subject, options):
    """On rows that the export did not calibrate on."""
    asks = [ask for ask, _ in modernbert.tool_calls(80, seed=-1000)]
    asks += [ask for index, ask in enumerate(sample_asks()) if index % 4]
    expected = official_answers(laya.load(str(subject.checkpoint), device="cpu"), asks)
    print(f"\nAgainst the official torch runtime in fp32, on {len(asks)} rows")
    print("| Bundle | Mean error | Largest | Answers changed | Moved by batch-mates |")
    print("|---|---|---|---|---|")
    for name, kind in {"default": {}, "compact": {"compact": True}}.items():
        runtime = LayaRuntime.load(subject.bundle(**kind), options.device)
        found = runtime.answer(asks)
        error = Error.between(found, expected)
        changed = sum(np.argmax(a) != np.argmax(b) for a, b in zip(found, expected, strict=True))
        moved = Error.between([runtime.answer([ask])[0] for ask in asks], found).largest
        print(f"| {name} | {error.mean:.4f} | {error.largest:.3f} | {changed} | {moved:.2g} |")


def prepare(subject, _options):
    subject.bundle()
    subject.official_graph()


def main():
    parts = {"call": one_call, "served": served, "fidelity": fidelity, "prepare": prepare}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", default=["call", "served"], help=", ".join(parts))
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--checkpoint", type=Path, help="a folder, such as the published weights")
    parser.add_argument("--cache", type=Path, default=Path.home() / ".cache/graygate/benchmarks")
    parser.add_argument("--rounds", type=int, help="default: 3 on the CPU, 30 on CUDA")
    parser.add_argument("--requests", type=int, help="default: 48 on the CPU, 960 on CUDA")
    options = parser.parse_args()
    if unknown := set(options.parts) - parts.keys():
        parser.error(f"there is no part called {unknown.pop()}")
    options.rounds = options.rounds or {"cpu": 3, "cuda": 30}[options.device]
    options.requests = options.requests or {"cpu": 48, "cuda": 960}[options.device]
    os.environ["ORT_INTRA_OP_NUM_THREADS"] = str(cpu_threads())  # the same for every contestant
    torch.set_num_threads(cpu_threads())
    print(f"laya {laya.__version__}, onnxruntime {ort.__version__}, {cpu_threads()} threads")
    for part in options.parts:
        checkpoint = options.checkpoint or stand_in(part, options.cache)
        parts[part](Subject(checkpoint, options.cache), options)


def stand_in(part, cache):
    def tuned(folder):
        modernbert.tune(modernbert.untuned(folder), modernbert.tool_calls, steps=180, layers=12)

    if part == "fidelity":
        return cached(cache / "tuned", tuned)
    return cached(cache / "large", lambda to: modernbert.untuned(to, **modernbert.LARGE))


if __name__ == "__main__":
    main()
