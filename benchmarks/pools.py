"""Measures what recording adds to a pool's task, and checks the findings for pools.

A finding comes from one run of a program in pool_causes.py inside `profiling.record`. What its fix
saves is the difference between the slow program and the fixed one, timed without recording.
"""

import argparse
import inspect
import re
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import dask
import joblib
import pool_causes
from gpu_findings import guilty_lines
from pool_causes import FORK, WORKERS
from rounds import interleave

from stardial import profiling

KINDS = "imbalance", "tasks_too_small", "serial_chain", "submission_bound", "healthy"
NO_FINDING = {"kind": "none", "cost_ns": 0, "line": None, "message": ""}


def timed(program, *args):
    start = time.perf_counter_ns()
    program(*args)
    return time.perf_counter_ns() - start


def recorded(path, program, *args):
    path.unlink(missing_ok=True)
    with profiling.record(path):
        return timed(program, *args)


def judge(kind, program, path, rounds):
    """Return the cells of a row, and whether the target is met."""
    program(1)
    length = recorded(path, program, 0)
    first = next(iter(profiling.load(path).report()["findings"]), NO_FINDING)
    cost = f"{first['cost_ns'] / 1e6:.0f} ms"
    if kind == "healthy":
        share = first["cost_ns"] / length
        return (first["kind"], "", cost, "", f"{share:.0%} of the run"), share <= 0.15
    named = re.search(r"(?:size=|over about )(\d[\d,]*)", first["message"])
    fix = int(named[1].replace(",", "")) if named else 1
    times = interleave({each: partial(timed, program, each) for each in (0, fix)}, rounds)
    saved = statistics.median(times[0]) - statistics.median(times[fix])
    error, right_line = first["cost_ns"] / saved - 1, first["line"] in guilty_lines(program)
    line = "right" if right_line else "wrong"
    met = first["kind"] == kind and right_line and abs(error) <= 0.25
    return (first["kind"], line, cost, f"{saved / 1e6:.0f} ms", f"{error:+.0%}"), met


def findings(folder, rounds, only):
    print("| Program | First finding | Line | Its cost | The fix saved | Error | |")
    print("|---|---|---|--:|--:|--:|---|")
    for name, program in inspect.getmembers(pool_causes, inspect.isfunction):
        for kind in KINDS:
            if name.startswith(kind) and name.startswith(tuple(only or KINDS)):
                cells, met = judge(kind, program, folder / f"{name}.stardial", rounds)
                print("|", " | ".join([name, *cells, "met" if met else "missed"]), "|", flush=True)


def with_executor(new_executor, count):
    with new_executor() as pool:
        list(pool.map(abs, range(count)))


def with_imap(count):
    with FORK.Pool(WORKERS) as pool:
        list(pool.imap(abs, range(count)))


def with_joblib(count):
    joblib.Parallel(WORKERS, batch_size=1)(joblib.delayed(abs)(n) for n in range(count))


def with_dask(count):
    graph = {f"abs-{n}": (abs, n) for n in range(count)}
    dask.threaded.get(graph, list(graph), num_workers=WORKERS)


EMPTY_TASKS = {
    "ThreadPoolExecutor": (partial(with_executor, partial(ThreadPoolExecutor, WORKERS)), 20_000),
    "ProcessPoolExecutor": (
        partial(with_executor, partial(ProcessPoolExecutor, WORKERS, FORK)), 3000,
    ),
    "multiprocessing.Pool": (with_imap, 6000),
    "joblib, loky": (with_joblib, 1500),
    "Dask, threads": (with_dask, 3000),
}  # fmt: skip


def cost(folder, rounds):
    print("| Pool | µs for an empty task | When recorded | Ratio (range) | Bytes for each task |")
    print("|---|--:|--:|--:|--:|")
    path = folder / "cost.stardial"
    recorded(path, abs, 0)
    empty = path.stat().st_size
    for name, (program, count) in EMPTY_TASKS.items():
        program(100)
        cases = {0: partial(timed, program, count), 1: partial(recorded, path, program, count)}
        times = interleave(cases, rounds).values()
        plain, ours = (statistics.median(each) / count / 1000 for each in times)
        ratios = [b / a for a, b in zip(*times, strict=True)]
        ratio = f"{ours / plain:.2f} ({min(ratios):.2f}-{max(ratios):.2f})"
        size = (path.stat().st_size - empty) / count
        print(f"| {name} | {plain:.0f} | {ours:.0f} | {ratio} | {size:.0f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["findings", "cost"])
    parser.add_argument("--only", nargs="+", help="the programs to run, by the start of their name")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="put the profiles in this folder")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = options.keep or Path(temporary)
        folder.mkdir(exist_ok=True)
        if options.what == "cost":
            cost(folder, options.rounds)
        else:
            findings(folder, options.rounds, options.only)


if __name__ == "__main__":
    main()
