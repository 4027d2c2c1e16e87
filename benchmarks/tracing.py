"""Measures what a trace adds to the time of an empty task, and how it scales to a million tasks.

`run.py tracing` gives the time, which runs until the runtime has shut down and so includes writing
the last batch. This script itself gives the memory, the file's size, and the times for a report and
for a query in SQL.
"""

import argparse
import contextlib
import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import overhead
from rounds import Target, interleave

import stardial as sd

BATCH = 400 * overhead.CELLS
TIMED_TASKS = 4 * BATCH


def per_task(pattern, path):
    if path is not None:
        path.unlink(missing_ok=True)
    with sd.Runtime(ncpu=2, ncuda=0, profiling=True, trace=path) as rt:
        start = pattern(rt, TIMED_TASKS)
    return (time.perf_counter() - start) / TIMED_TASKS * 1e6


def targets(rounds):
    with tempfile.TemporaryDirectory() as folder:
        for pattern in overhead.PATTERNS:
            cases = {path: partial(per_task, pattern, path) for path in (Path(folder, "run"), None)}
            work = f"Traced tasks, {pattern.__name__.replace('_', ' ')}"
            yield Target(
                work, "the accounts alone", 1.25, *interleave(cases, rounds).values(), "us"
            )


def record(path, tasks):
    """Record a ring stencil that waits now and then, so that unfinished tasks do not pile up."""
    with sd.Runtime(ncpu=2, ncuda=0, trace=path) as rt:
        for done in range(0, tasks, BATCH):
            overhead.ring_stencil(rt, min(BATCH, tasks - done))
            rt.wait_all()


def measured(*arguments):
    """Run another Python process, and return its seconds and its peak memory in MiB."""
    start = time.perf_counter()
    child = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, child.returncode, usage = os.wait4(child.pid, 0)
    assert child.returncode == 0
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def query_seconds(path):
    with contextlib.closing(sqlite3.connect(path)) as database:
        start = time.perf_counter()
        database.execute("SELECT name, sum(end_ns - start_ns) FROM tasks GROUP BY name").fetchall()
        return time.perf_counter() - start


def scale(folder):
    print("     tasks  program MiB  bytes/task  report s   MiB  page s   MiB  file MiB  SQL s")
    for tasks in (100_000, 1_000_000):
        path, page = folder / f"{tasks}.stardial", folder / f"{tasks}.html"
        path.unlink(missing_ok=True)
        _, program = measured(__file__, "--record", path, "--tasks", tasks)
        report = measured("-m", "stardial", "report", path)
        export = measured("-m", "stardial", "export", path, "-o", page)
        print(
            f"{tasks:10,}{program:13.0f}{path.stat().st_size / tasks:12.0f}{report[0]:10.1f}"
            f"{report[1]:6.0f}{export[0]:8.1f}{export[1]:6.0f}{page.stat().st_size / 2**20:10.1f}"
            f"{query_seconds(path):7.1f}"
        )
    print(f"SQLite {sqlite3.sqlite_version}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", metavar="FOLDER", help="where to leave the profiles and pages")
    parser.add_argument("--record", help=argparse.SUPPRESS)
    parser.add_argument("--tasks", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.record:
        record(options.record, options.tasks)
        return
    with tempfile.TemporaryDirectory() as scratch:
        scale(Path(options.keep or scratch))


if __name__ == "__main__":
    main()
