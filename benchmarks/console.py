"""Each page of the console on large logs, over HTTP from a real `graygate console`.

    python -m benchmarks.console [--folder DIR] [--sqlite 1000000] [--postgresql 10000000]

The logs are those of `benchmarks.log`. Each page is asked for three times; the first may find the
caches cold. With `--draw`, a sample for labelling is drawn too, which no page waits for.
"""

import argparse
import json
import statistics
import tempfile
import time
from pathlib import Path

from sqlalchemy import text

from benchmarks.log_data import large_log
from sidecar.store.database import open_log
from tests.support.consoles import Console
from tests.support.programs import eventually

RUNS = 3
OLD_VERDICT = """
    SELECT id, scope, session, policy_version FROM verdict_log
    WHERE policy = 'injected-results' AND would_action <> 'passed' ORDER BY id LIMIT 1
"""


def pages(url):
    with open_log(url) as engine, engine.connect() as connection:
        id, scope, session, version = connection.execute(text(OLD_VERDICT)).one()
    policy = "policy?name=injected-results"
    return {
        "policies": "",
        "policies, 30 days": "?range=30d",
        "policies, last hour": "?range=1h",
        "policies in one scope": f"?scope={scope}",
        "a policy": policy,
        "a policy in one scope": f"{policy}&scope={scope}",
        "histogram": f"thresholds?version={version}&block_below=0.5&allow_above=0.9",
        "histogram in one scope": f"thresholds?version={version}&scope={scope}",
        "log": "log",
        "log, would stop": "log?outcome=would-stop",
        "log, labelled": "log?label=any",
        "log, an old session": f"log?session={session}",
        "log, no such text": "log?text=nowhere",
        "log, no such scope": "log?scope=nowhere",
        "log, none stopped": "log?outcome=stopped&text=nowhere",
        "log, none pending": "log?verdict=pending&label=none",
        "session": f"session?id={session}&within={scope}",
        "step": f"step?id={id}",
        "labelling": "label",
        "held calls": "holds",
        "audit and alerts": "audit?kind=holds",
    }


def seconds(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def measure(url, draw):
    # The controller would promote these policies, and so change the log for the next run.
    with Console(url, "--no-controller") as console:
        for name, path in pages(url).items():
            times = [seconds(lambda path=path: console.get(path)) * 1000 for _ in range(RUNS)]
            print(f"  {name:26}{statistics.median(times):7.0f} ms, worst {max(times):5.0f}")
        if draw:
            sample = json.loads(console.post("sample"))["go"]
            took = seconds(lambda: eventually(lambda: "Drawing" not in console.get(sample), 600))
            print(f"  {'drawing a sample':26}{took:7.1f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir(), "graygate-logs"))
    parser.add_argument("--sqlite", type=int, default=1_000_000, help="verdicts; 0 leaves it out")
    parser.add_argument("--postgresql", type=int, default=10_000_000)
    parser.add_argument("--draw", action="store_true")
    options = parser.parse_args()
    for dialect in ("sqlite", "postgresql"):
        if verdicts := getattr(options, dialect):
            with large_log(options.folder, dialect, verdicts) as url:
                print(f"{dialect}, {verdicts:,} verdicts", flush=True)
                measure(url, options.draw)


if __name__ == "__main__":
    main()
