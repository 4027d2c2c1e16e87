"""Checks each GPU finding against what its fix really saves, on the programs in gpu_causes/.

The saving is the difference between the slow program and the fixed one, timed without recording.
The finding comes from one more run of the slow program, inside `profiling.record`.
"""

import argparse
import contextlib
import importlib
import inspect
import json
import multiprocessing
import os
import statistics
import tempfile
import time
import traceback
from functools import partial
from pathlib import Path

from rounds import interleave

from stardial import profiling

LIBRARIES = "torch", "cupy", "numba", "jax", "triton"
STEPS = 60
KINDS = (
    "launch_bound", "host_sync", "pageable_copy", "gpu_allocation", "host_bound", "small_grid",
    "compilation", "healthy",
)  # fmt: skip


def programs(module):
    """Yield each function of a module in gpu_causes, with the kind of finding that it plants."""
    for name, function in vars(module).items():
        for kind in KINDS:
            if name.startswith(kind):
                yield kind, function


def guilty_lines(function):
    lines, first = inspect.getsourcelines(function)
    return [first + n for n, line in enumerate(lines) if line.rstrip().endswith("# the cause")]


def measure(library, options, folder, all_ready, turn):
    """Import a library beside the others, then time its programs alone.

    The ordinary programs are set up beforehand too, to save time. The others are set up one by one,
    since one's arrays can keep a memory pool from freeing what the next is meant to free.
    """
    package = "gpu_causes.ordinary" if options.ordinary else "gpu_causes"
    try:
        module = importlib.import_module(f"{package}.with_{library}")
        chosen = [p for p in programs(module) if p[1].__name__.startswith(tuple(options.only))]
        ready = {p: set_up(module, *p) for p in chosen if options.ordinary}
    finally:
        all_ready.wait()
    with turn:
        for kind, function in chosen:
            with failure_printed():
                versions = ready.pop((kind, function), None)
                versions = versions or set_up(module, kind, function)
                path = folder / f"{library}-{function.__name__}.stardial"
                facts = compare(module, versions, options, path)
                facts |= {"name": f"{library} {function.__name__}", "kind": kind}
                facts |= {"lines": guilty_lines(function)}
                path.with_suffix(".json").write_text(json.dumps(facts))


def set_up(module, kind, function):
    versions = [function()] if kind == "healthy" else function()
    for program in versions:
        timed(module, program, 2)
    return versions


@contextlib.contextmanager
def failure_printed():
    try:
        yield
    except Exception:
        traceback.print_exc()


def timed(module, program, steps):
    start = time.perf_counter_ns()
    program(steps)
    module.synchronize()
    return time.perf_counter_ns() - start


def compare(module, versions, options, path):
    """Time the slow version and the fixed one, if there is one, and record the slow one."""
    steps, facts = STEPS, {}
    if options.ordinary:
        timed(module, versions[0], 1)
        steps = max(3, round(options.seconds * 2e9 / timed(module, versions[0], 2)))
    if len(versions) > 1:
        times = interleave({p: partial(timed, module, p, steps) for p in versions}, options.rounds)
        slow, fixed = map(statistics.median, times.values())
        facts = {"slow": slow, "saved": slow - fixed, "times": list(times.values())}
    with profiling.record(path):
        return facts | {"steps": steps, "recorded": timed(module, versions[0], steps)}


def judge(path):
    """Return a row of the table, from a profile and the facts that are saved beside it."""
    facts = json.loads(path.with_suffix(".json").read_text())
    none = {"kind": "none", "cost_ns": 0, "line": None}
    first = next(iter(profiling.load(path).report()["findings"]), none)
    cost = f"{first['cost_ns'] / 1e6:.0f} ms"
    if facts["kind"] == "healthy":
        share = first["cost_ns"] / facts["recorded"]
        return facts["name"], first["kind"], "", cost, "", f"{share:.0%} of the run", share <= 0.1
    error, right_line = first["cost_ns"] / facts["saved"] - 1, first["line"] in facts["lines"]
    met = first["kind"] == facts["kind"] and right_line and abs(error) <= 0.25
    line, saved = "right" if right_line else "wrong", f"{facts['saved'] / 1e6:.0f} ms"
    return facts["name"], first["kind"], line, cost, saved, f"{error:+.0%}", met


def measure_all(options, folder):
    """Measure each library in a process of its own."""
    libraries = options.libraries or (LIBRARIES[:-1] if options.ordinary else LIBRARIES)
    os.environ.setdefault("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.25")  # JAX would take 75%.
    spawn = multiprocessing.get_context("spawn")
    shared = options, folder, spawn.Barrier(len(libraries)), spawn.Lock()
    children = [spawn.Process(target=measure, args=(each, *shared)) for each in libraries]
    for child in children:
        child.start()
    for child in children:
        child.join()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("libraries", nargs="*", help=f"of {', '.join(LIBRARIES)}")
    parser.add_argument("--ordinary", action="store_true", help="run gpu_causes/ordinary/")
    parser.add_argument("--only", nargs="+", default=[""], help="the programs to run, by name")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.2, help="of each ordinary program")
    parser.add_argument("--keep", type=Path, help="put the profiles in this folder")
    parser.add_argument("--load", type=Path, help="judge the profiles there, and run nothing")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = options.load or options.keep or Path(temporary)
        folder.mkdir(exist_ok=True)
        if not options.load:
            measure_all(options, folder)
        print("| Program | First finding | Line | Its cost | The fix saved | Error | |")
        print("|---|---|---|--:|--:|--:|---|")
        for path in sorted(folder.glob("*.stardial")):
            *cells, met = judge(path)
            print("|", " | ".join(cells), "|", "met" if met else "missed", "|")


if __name__ == "__main__":
    main()
