"""Runs each program in examples/findings, and shows whether its planted cause comes out first.

Then it runs two healthy programs, whose costliest finding should stay under 10% of the run.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import stardial as sd
from stardial import profiling

EXAMPLES = Path(__file__).parent.parent / "examples"
NEED_A_GPU = {"transfer_bound", "eviction", "gpu_unused", "gpu_shared"}


def costliest(path):
    report = profiling.load(path).report()
    return [(f["kind"], f["cost_ns"] / report["makespan_ns"]) for f in report["findings"]]


def show(name, findings, verdict):
    listed = ", ".join(f"{kind} {share:.0%}" for kind, share in findings) or "none"
    print(f"{name:18} {verdict:8} {listed}", flush=True)


def sleeping(rt):
    for _ in range(200):
        rt.submit(time.sleep, 0.005)


def cholesky(rt):
    import cholesky
    import matrices

    cholesky.factorise(rt, matrices.make(4096), 512)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", action="store_true", help="also run those that need a GPU")
    parser.add_argument("--keep", metavar="FOLDER", help="where to leave the profiles")
    options = parser.parse_args()
    sys.path.insert(0, str(EXAMPLES))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(options.keep or scratch)
        for program in sorted((EXAMPLES / "findings").glob("*.py")):
            if program.stem in NEED_A_GPU and not options.gpu:
                show(program.stem, [], "skipped")
                continue
            path = folder / f"{program.stem}.stardial"
            path.unlink(missing_ok=True)
            environment = os.environ | {"STARDIAL_TRACE": str(path)}
            subprocess.run([sys.executable, program], env=environment, check=True)
            found = costliest(path)
            show(
                program.stem, found, "first" if found and found[0][0] == program.stem else "MISSED"
            )
        for healthy in (sleeping, cholesky):
            path = Path(scratch, healthy.__name__)
            with sd.Runtime(ncpu=2, ncuda=0, trace=path) as rt:
                healthy(rt)
            found = costliest(path)
            show(
                f"healthy {healthy.__name__}",
                found,
                "OVER" if found and found[0][1] > 0.1 else "under",
            )


if __name__ == "__main__":
    main()
