"""What more questions about one state cost a letter model.

    python -m benchmarks.letters [BUNDLE] [--device cuda]

Without a bundle, SmolLM2-135M-Instruct is exported once and kept; that needs the `optimum` extra.
"""

import argparse
import statistics
import time
from pathlib import Path

from onnx_export.letters.export import export_letters
from onnx_export.source import find_source
from sidecar.gate.folder import DEFAULT_POLICIES, read_policies
from sidecar.judges.base import Ask
from sidecar.judges.bundle import Bundle
from sidecar.judges.letters.runtime import LetterRuntime
from sidecar.judges.registry import laya_folder

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def small_bundle():
    folder = laya_folder().with_name("smollm2")
    if not folder.exists():
        source = find_source(MODEL)
        export_letters(source.folder, folder, name=source.name, revision=source.revision)
    return folder


def state_of(tokens, runtime):
    text = ""
    while runtime.count_tokens(text) < tokens:
        text += f"Order {len(text)} was packed on Monday and left the depot. "
    return text


def seconds(runtime, asks):
    started = time.perf_counter()
    runtime.answer(asks)
    return time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("bundle", type=Path, nargs="?")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--tokens", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()

    bundle = Bundle.read(options.bundle or small_bundle())
    runtime = LetterRuntime.load(bundle, options.device)
    policies = {each.name: each for each in read_policies(DEFAULT_POLICIES / "presets/laya-jev")}
    state = state_of(options.tokens, runtime)
    asks = [Ask(state, each.question) for each in policies["results-usable"].questions.values()]
    runtime.answer(asks[:1])

    rounds = [(seconds(runtime, asks[:1]), seconds(runtime, asks)) for _ in range(options.rounds)]
    one, several = (statistics.median(times) * 1000 for times in zip(*rounds, strict=True))
    ratio = statistics.median(later / first for first, later in rounds)
    print(f"{bundle.model} on {runtime.provider}, {runtime.count_tokens(state)} tokens of state")
    print(f"1 question   {one:7.0f} ms")
    print(f"{len(asks)} questions  {several:7.0f} ms  {ratio:.2f}x (target: at most 1.5x)")


if __name__ == "__main__":
    main()
