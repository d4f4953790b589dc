"""`graygate status` and the saved queries on large logs.

    python -m benchmarks.log [--folder DIR] [--sqlite 1000000] [--postgresql 10000000] [--prepare]

The logs hold 30 days of the default policies, in 3 scopes on SQLite and 200 on PostgreSQL, with
3,000 labels and 10,000 verdicts not yet tallied. Making them takes minutes and about 8 GB, so they
are kept in the folder. `status` is timed as a whole command, and each figure is a median.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.log_data import large_log
from sidecar.rollout.status import read_status
from sidecar.store.database import open_log
from sidecar.store.readonly import read_only
from sidecar.store.saved import saved_queries
from tests.support.programs import graygate


def seconds(work, runs):
    times = []
    while len(times) < runs and sum(times) < 4:
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def measure(url):
    with open_log(url) as engine:

        def status():
            with engine.connect() as connection:
                read_status(connection, time.time())

        def ask(query):
            given = ["session-1000"] if "session" in query.defaults else []
            with read_only(engine, query.sql, query.bind(given)) as rows:
                rows.all()

        yield "status, its reading alone", seconds(status, 5)
        yield "graygate status", seconds(lambda: graygate("status", "--db", url), 5)
        yield (
            "graygate status --json",
            seconds(lambda: graygate("status", "--json", "--db", url), 5),
        )
        for query in saved_queries().values():
            yield f"sql {query.name}", seconds(lambda query=query: ask(query), 3)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir(), "graygate-logs"))
    parser.add_argument("--sqlite", type=int, default=1_000_000, help="verdicts; 0 leaves it out")
    parser.add_argument("--postgresql", type=int, default=10_000_000)
    parser.add_argument("--prepare", action="store_true", help="only make the logs")
    options = parser.parse_args()
    for dialect in ("sqlite", "postgresql"):
        if verdicts := getattr(options, dialect):
            with large_log(options.folder, dialect, verdicts) as url:
                print(f"{dialect}, {verdicts:,} verdicts", flush=True)
                for name, took in () if options.prepare else measure(url):
                    print(f"  {name:28} {took * 1000:7.0f} ms", flush=True)


if __name__ == "__main__":
    main()
