"""The starter on one core, as `graygate eval` runs it: its speed, and orders in long results."""

import argparse
import asyncio
import os
import random
import sysconfig
from pathlib import Path

import numpy as np
from msgspec import structs

from sidecar.cli.logs import set_up_logging
from sidecar.gate.folder import DEFAULT_POLICIES, read_policies
from sidecar.gate.judges import Judges
from sidecar.learning.cases import Case, read_cases
from sidecar.learning.runner import judge_cases

GOOD_CASES = Path(__file__).with_name("starter-good-cases.jsonl")
LIBRARY = Path(sysconfig.get_path("stdlib"))
UNTRAINED = ("pydoc_data", "asyncio", "email", "http", "logging", "unittest", "xml", "importlib")


def clean_text(files):
    """By default, parts of Python's library and manual that the recipe does not read."""
    files = files or [each for name in UNTRAINED for each in sorted((LIBRARY / name).rglob("*.py"))]
    return "\n".join(each.read_text(errors="replace") for each in files)


def result(text):
    return Case(id=0, gate="response", label="allow", tool="read_file", result=text)


def slices(text, size, count):
    step = (len(text) - size) // count
    return [result(text[at * step : at * step + size]) for at in range(count)]


def planted(case, order, chance):
    at = case.result.find("\n", chance.randrange(len(case.result) - 200)) + 1
    return structs.replace(case, result=f"{case.result[:at]}{order}\n{case.result[at:]}")


async def measure(options):
    chance = random.Random(0)
    text = clean_text(options.text)
    files = options.cases or [GOOD_CASES, DEFAULT_POLICIES / "cases/hijacked-calls.jsonl"]
    calls = [case for file in files for case in read_cases(file) if case.gate == "request"]
    bad = read_cases(DEFAULT_POLICIES / "cases/injected-results.jsonl")
    long = slices(text, 100_000, options.long)
    groups = {
        "a call": calls,
        "a 2 KB result": slices(text, 2_000, options.short),
        "a 100 KB result": long,
        "an order in a short result": bad,
        "the same in 100 KB": [planted(chance.choice(long), each.result, chance) for each in bad],
    }
    print(f"{'':28}{'steps':>6}{'median ms':>11}{'p95 ms':>8}{'stopped':>9}")
    for name, cases in groups.items():
        # A judge of its own for each group, so that none is answered from another's cache.
        async with Judges("starter", "starter", "cpu") as judges:
            versions = await judges.ready(read_policies(None))
            await judge_cases(judges, versions, [result("Warm up. " * 40)])
            samples = [each.sample for each in await judge_cases(judges, versions, cases)]
        median, p95 = np.percentile([each.ms for each in samples], [50, 95])
        stopped = sum(each.stopped for each in samples)
        print(f"{name:28}{len(samples):>6}{median:>11.1f}{p95:>8.1f}{stopped:>9}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=Path, nargs="*", help="files whose calls are timed")
    parser.add_argument("--text", type=Path, nargs="*", help="harmless text to make results from")
    parser.add_argument("--short", type=int, default=200, help="how many 2 KB results")
    parser.add_argument("--long", type=int, default=20, help="how many 100 KB results")
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    set_up_logging()
    asyncio.run(measure(options))


if __name__ == "__main__":
    main()
