"""Whole commands, as a user waits for them: on a tenth of a case file, and on all of it.

    python -m benchmarks.commands [--cases FILE]

`replay` and `status` read a log of the same cases, judged in shadow by the starter.
"""

import argparse
import asyncio
import gzip
import random
import shutil
import statistics
import tempfile
import time
from pathlib import Path

from msgspec import structs

from sidecar.cli.logs import set_up_logging
from sidecar.gate.folder import DEFAULT_POLICIES
from sidecar.learning.cases import observations_of, read_cases
from tests.support.gates import Site, until
from tests.support.programs import graygate


def timed(*arguments, rounds=1):
    def once():
        began = time.perf_counter()
        graygate(*arguments)
        return time.perf_counter() - began

    return statistics.median(once() for _ in range(rounds))


async def log_in_shadow(site, cases):
    async with site.gate() as gate:
        for number, case in enumerate(cases):
            step = observations_of(case)[-1]
            caller = structs.replace(step.caller, session=str(number))
            gate.observe(structs.replace(step, caller=caller))
        settled = "SELECT count(DISTINCT step_id), sum(verdict = 'pending') FROM verdicts"
        await until(lambda: time.sleep(0.2) or site.rows(settled) == [(len(cases), 0)], 600)


def measure(lines, folder):
    site, file = Site(folder), folder / "cases.jsonl"
    file.write_bytes(b"".join(lines))
    for policy in DEFAULT_POLICIES.glob("*.yaml"):
        shutil.copy(policy, site.policies)
    asyncio.run(log_in_shadow(site, read_cases(file)))
    db = ("--db", site.db_url)
    return {
        "--help": timed("--help", rounds=5),
        "check": timed("check", rounds=3),
        "status": timed("status", *db, rounds=3),
        "eval": timed("eval", file),
        "replay": timed("replay", *db),
        "replay --fresh": timed("replay", "--fresh", *db),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=Path, default=Path("benchmarks/starter-good-cases.jsonl"))
    path = parser.parse_args().cases
    set_up_logging()
    with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
        lines = [line.rstrip() + b"\n" for line in file]
    random.Random(0).shuffle(lines)
    columns = {}
    for count in (len(lines) // 10, len(lines)):
        with tempfile.TemporaryDirectory() as folder:
            columns[f"{count:,} steps"] = measure(lines[:count], Path(folder))
    print("| Seconds |", " | ".join(columns), "|\n|---|---|---|")
    for name in next(iter(columns.values())):
        print(f"| `{name}` |", " | ".join(f"{each[name]:.2f}" for each in columns.values()), "|")


if __name__ == "__main__":
    main()
