"""Measures replayed graphs: a task's cost, the shortest efficient task, and the trace's size."""

import tempfile
import time
from functools import partial
from pathlib import Path

import granularity
import numba
import numpy as np
import overhead
from rounds import Target, interleave

import stardial as sd
from stardial.profiling._base import machine

CELLS = overhead.CELLS
spin = granularity.spin


@sd.codelet(sd.R, sd.R, sd.R, sd.W)
@numba.njit(nogil=True)
def relax(left, middle, right, out, steps):
    if steps:
        out[0] = spin(steps)


def capture_ring(rt, codelet, cells, *args):
    old, new = ([rt.register(np.zeros(16)) for _ in range(cells)] for _ in range(2))
    with rt.capture() as graph:
        for _ in range(2):
            for i in range(cells):
                rt.submit(codelet, old[i - 1], old[i], old[(i + 1) % cells], new[i], *args)
            old, new = new, old
    return graph


def timed_replay(rt, graph, tasks):
    """Return the microseconds for each task."""
    passes = max(1, tasks // len(graph))
    start = time.perf_counter()
    graph.replay(passes).result()
    elapsed = time.perf_counter() - start
    executed = sum(rt.profiler.worker_get_info(w.id).executed_tasks for w in rt.workers)
    assert executed == passes * len(graph)
    return elapsed / executed * 1e6


def ring(codelet, *args, tasks=2_000_000, ncpu=overhead.WORKERS, trace=None):
    with sd.Runtime(ncpu=ncpu, ncuda=0, profiling=True, trace=trace) as rt:
        return timed_replay(rt, capture_ring(rt, codelet, CELLS, *args), tasks)


def stencil(workers, steps, rows):
    """Return the seconds for that many rows. Short tasks get more rows, to last long enough."""
    with sd.Runtime(ncpu=workers, ncuda=0, profiling=True) as rt:
        graph = capture_ring(rt, relax, workers, steps)
        tasks = workers * max(rows, min(200_000, 50_000_000 // (steps + 1)))
        return timed_replay(rt, graph, tasks) / 1e6 * workers * rows


def time_cancelling(rt, replay, after):
    """Let a replay run for `after` seconds, and return the seconds that it then takes to stop."""
    time.sleep(after)
    start = time.perf_counter()
    replay.cancel()
    rt.wait_all()
    return time.perf_counter() - start


def seconds_to_cancel():
    with sd.Runtime(ncpu=overhead.WORKERS, ncuda=0, profiling=True) as rt:
        replay = capture_ring(rt, relax, CELLS, 0).replay(10**12)
        return time_cancelling(rt, replay, after=0.1)


def targets(rounds):
    cores = machine.core_count()
    cases = {
        "native": partial(ring, relax, 0),
        "python": partial(ring, overhead.relax, tasks=overhead.TASKS),
        "submitted": partial(overhead.on_stardial, overhead.ring_stencil),
        "one per core": partial(ring, relax, 1000, tasks=200_000, ncpu=cores),
        "four per core": partial(ring, relax, 1000, tasks=200_000, ncpu=4 * cores),
        "cancel": seconds_to_cancel,
    }
    with tempfile.TemporaryDirectory() as folder:
        if program := overhead.build_starpu_driver(folder):
            cases["starpu"] = partial(overhead.on_starpu, program, folder, overhead.ring_stencil)
        found = interleave(cases, rounds)
        path = Path(folder, "run.stardial")
        ring(relax, 0, tasks=100_000_000, trace=path)
        assert sd.profiling.load(path).report()["task_count"] == 100_000_000
        mebibytes = path.stat().st_size / 2**20

    work = "A replayed stencil of native tasks"
    if program:
        yield Target(work, "StarPU's C", 0.25, found["native"], found["starpu"], "us")
    else:
        yield Target(work, "libstarpu-dev is not installed", 0.25)
    work = "A replayed stencil of Python tasks"
    yield Target(work, "submitting them", 1, found["python"], found["submitted"], "us")
    work = "Four workers for each core"
    yield Target(work, "one", 1.2, found["four per core"], found["one per core"], "us")
    yield Target("Cancelling a replay", "the limit", 1, found["cancel"], [1] * rounds)
    work = "A profile of 100,000,000 tasks"
    yield Target(work, "the default limit", 1, [mebibytes], [2048], "MiB")

    workers = min(cores, granularity.WORKERS)
    metgs = [granularity.metg(partial(stencil, workers)) for _ in range(min(rounds, 3))]
    work = f"METG of a replayed stencil, {workers} workers"
    yield Target(work, "the limit for 8 workers", 1, metgs, [10] * len(metgs), "us")
