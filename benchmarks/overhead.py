"""Measures the cost of an empty task, of an idle runtime and of importing Stardial.

A task's cost is taken from the first submission to the end of the last task.
"""

import importlib.util
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from rounds import Target, interleave

import stardial as sd
from stardial.profiling._base import machine

CELLS = 64
TASKS = 51_200
WORKERS = 2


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


PATTERNS = independent, chain, ring_stencil


def on_stardial(submit_all, profiling=True, tasks=TASKS):
    """Return the microseconds per task, as the other cases do."""
    with sd.Runtime(ncpu=WORKERS, ncuda=0, profiling=profiling) as rt:
        start = submit_all(rt, tasks)
        rt.wait_all()
        elapsed = time.perf_counter() - start
        assert sum(rt.profiler.worker_get_info(w.id).executed_tasks for w in rt.workers) == tasks
    return elapsed / tasks * 1e6


def on_thread_pool():
    """Use the pool in its cheapest way: drop each future and wait once, as `on_stardial` does."""
    with ThreadPoolExecutor(WORKERS) as pool:
        start = time.perf_counter()
        for _ in range(TASKS):
            pool.submit(nothing)
    return (time.perf_counter() - start) / TASKS * 1e6


def on_dask(tasks=10_000):
    import dask.threaded

    graph = {("nothing", n): (nothing,) for n in range(tasks)}
    start = time.perf_counter()
    dask.threaded.get(graph, list(graph), num_workers=WORKERS)
    return (time.perf_counter() - start) / tasks * 1e6


def build_starpu_driver(folder):
    """Build the StarPU program, unless STARPU_OVERHEAD names one that was built elsewhere."""
    if built := os.getenv("STARPU_OVERHEAD"):
        return built
    source, program = Path(__file__).with_name("starpu_overhead.c"), Path(folder, "driver")
    script = 'cc -O2 "$0" -o "$1" $(pkg-config --cflags --libs libstarpu || echo -missing)'
    failed = subprocess.run(["sh", "-c", script, source, program], capture_output=True).returncode
    return None if failed else program


def on_starpu(program, folder, pattern):
    settings = {"HOME": folder, "NCPU": str(WORKERS), "NCUDA": "0", "NOPENCL": "0", "SILENT": "1"}
    environment = os.environ | {f"STARPU_{name}": value for name, value in settings.items()}
    command = [program, pattern.__name__, str(TASKS)]
    done = subprocess.run(command, env=environment, capture_output=True, check=True)
    return float(done.stdout) / TASKS * 1e6


def idle():
    """Return the CPU use of an idle runtime, as a percentage of one core."""
    with sd.Runtime(profiling=True) as rt:
        rt.submit(nothing).result()
        time.sleep(0.3)  # for BLAS's own threads to stop spinning
        start = time.process_time()
        time.sleep(1)
        return 100 * (time.process_time() - start)


def importing(statement):
    program = f"import time; t = time.perf_counter(); {statement}; print(time.perf_counter() - t)"
    return 1000 * float(subprocess.check_output([sys.executable, "-c", program]))


def targets(rounds):
    cases = {(p, on): partial(on_stardial, p, on) for p in PATTERNS for on in (True, False)}
    cases["pool"] = on_thread_pool
    if importlib.util.find_spec("dask"):
        cases["dask"] = on_dask
    with tempfile.TemporaryDirectory() as folder:
        if program := build_starpu_driver(folder):
            cases |= {(p, "starpu"): partial(on_starpu, program, folder, p) for p in PATTERNS}
        found = interleave(cases, rounds)

    def mean(which):
        return [
            *map(statistics.geometric_mean, zip(*(found[p, which] for p in PATTERNS), strict=True))
        ]

    work, ours = "Empty independent tasks", found[independent, True]
    yield Target(work, "ThreadPoolExecutor", 0.6, ours, found["pool"], "us")
    if "dask" in found:
        yield Target(work, "dask.threaded", 1 / 8, ours, found["dask"], "us")
    else:
        yield Target(work, "Dask is not installed", 1 / 8)
    work, limit = "Independent, chain and ring", 1 if machine.core_count() >= 16 else 1.5
    if program:
        yield Target(work, "StarPU's C", limit, mean(True), mean("starpu"), "us")
    else:
        yield Target(work, "libstarpu-dev is not installed", limit)
    yield Target(work, "profiling off", 1.3, mean(True), mean(False), "us")

    for pattern in (independent, chain):
        sizes = {n: partial(on_stardial, pattern, True, n) for n in (1_000_000, 100_000)}
        work = f"1,000,000 tasks, {pattern.__name__}"
        yield Target(work, "100,000", 1.2, *interleave(sizes, min(rounds, 3)).values(), "us")
    yield Target("An idle runtime", "a core", 0.01, [idle()], [100], "%")
    statements = "import stardial", "from stardial import Runtime", "import numpy"
    *ours, theirs = interleave({s: partial(importing, s) for s in statements}, 2 * rounds).values()
    for statement, figures in zip(statements, ours, strict=False):
        yield Target(statement, "import numpy", 1.5, figures, theirs, "ms")
