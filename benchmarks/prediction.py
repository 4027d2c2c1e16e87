"""`stardial predict` from a 2-worker profile, against real runs on other numbers of workers."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import stardial as sd
from stardial import profiling

sys.path.insert(0, str(Path(__file__).parent.parent / "examples"))
import cholesky
import matrices
import stencil
from threadpoolctl import threadpool_limits

PROGRAMS = {  # as the examples run by default
    "cholesky": lambda rt: cholesky.factorise(rt, matrices.make(4096), 512),
    "stencil": lambda rt: stencil.simulate(rt, 2048, 8, 100),
}


def record(program, workers, path):
    path.unlink(missing_ok=True)
    # A lone worker is otherwise left all of BLAS's threads, and is not one core.
    with threadpool_limits(1), sd.Runtime(ncpu=workers, ncuda=0, trace=path) as rt:
        program(rt)
    return profiling.load(path).report()["makespan_ns"]


def predict(path, workers):
    command = [sys.executable, "-m", "stardial", "predict", path, "--ncpu", str(workers), "--json"]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)[
        "makespan_ns"
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 4, 8])
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    print(f"{'':10}{'workers':>8}{'real ms':>10}{'predicted':>10}{'error':>8}   each round")
    with tempfile.TemporaryDirectory() as folder:
        base, other = Path(folder, "base"), Path(folder, "other")
        for name, program in PROGRAMS.items():
            record(program, 2, base)  # compiles
            pairs = {workers: [] for workers in options.workers}
            for _ in range(options.rounds):
                record(program, 2, base)
                for workers, found in pairs.items():
                    found.append((record(program, workers, other), predict(base, workers)))
            for workers, found in pairs.items():
                real, predicted = map(statistics.median, zip(*found, strict=True))
                print(
                    f"{name:10}{workers:8}{real / 1e6:10.1f}{predicted / 1e6:10.1f}"
                    f"{predicted / real - 1:+8.0%}   {' '.join(f'{p / r - 1:+.0%}' for r, p in found)}"
                )


if __name__ == "__main__":
    main()
