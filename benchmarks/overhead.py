"""Microseconds per empty task, from the first submission to the last end, beside a thread pool.

The cases take turns within each round, so that a slow spell of the machine falls on all alike.
"""

import argparse
import gc
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

import stardial as sd

CELLS = 64


def nothing():
    pass


@sd.codelet(sd.RW)
def touch(x):
    pass


@sd.codelet(sd.R, sd.R, sd.R, sd.W)
def relax(left, middle, right, out):
    pass


def independent(rt, tasks):
    start = time.perf_counter()
    for _ in range(tasks):
        rt.submit(nothing)
    return start


def chain(rt, tasks):
    x = rt.register(np.zeros(1))
    start = time.perf_counter()
    for _ in range(tasks):
        rt.submit(touch, x)
    return start


def ring_stencil(rt, tasks):
    old, new = ([rt.register(np.zeros(1)) for _ in range(CELLS)] for _ in range(2))
    start = time.perf_counter()
    for _ in range(tasks // CELLS):
        for i in range(CELLS):
            rt.submit(relax, old[i - 1], old[i], old[(i + 1) % CELLS], new[i])
        old, new = new, old
    return start


def on_stardial(submit_all, profiling, workers, tasks):
    with sd.Runtime(ncpu=workers, ncuda=0, profiling=profiling) as rt:
        start = submit_all(rt, tasks)
        rt.wait_all()
        elapsed = time.perf_counter() - start
        assert sum(rt.profiler.worker_get_info(w.id).executed_tasks for w in rt.workers) == tasks
    return elapsed


def on_thread_pool(workers, tasks):
    """Like Stardial above, it drops each future and waits once: its cheapest use."""
    with ThreadPoolExecutor(workers) as pool:
        start = time.perf_counter()
        for _ in range(tasks):
            pool.submit(nothing)
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=51_200)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    tasks = max(1, options.tasks // CELLS) * CELLS

    peer = "ThreadPoolExecutor, independent"
    cases = {peer: on_thread_pool}
    for pattern in (independent, chain, ring_stencil):
        for profiling in (False, True):
            name = f"{pattern.__name__.replace('_', ' ')}, profiling {'on' if profiling else 'off'}"
            cases[name] = partial(on_stardial, pattern, profiling)

    costs = {name: [] for name in cases}
    for _ in range(options.rounds):
        for name, case in cases.items():
            gc.collect()
            costs[name].append(case(options.workers, tasks) / tasks * 1e6)

    print(f"{tasks} empty tasks, {options.workers} workers, {options.rounds} rounds")
    print(f"{'':32} {'us/task':>8} {'range':>13} {'to the pool':>12}")
    for name, values in costs.items():
        median = statistics.median(values)
        spread = f"{min(values):.1f}-{max(values):.1f}"
        print(
            f"{name:32} {median:8.2f} {spread:>13} {median / statistics.median(costs[peer]):12.2f}"
        )


if __name__ == "__main__":
    main()
