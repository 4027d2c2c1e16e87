"""A program loads only the parts that it uses, which keeps its start quick."""

import pytest
from support import python

NEVER = {
    "cupy", "dask", "jax", "numba", "pynvml", "scipy", "torch", "stardial._cli",
    "stardial._core.replay", "stardial.profiling._analysis", "stardial.profiling._loading",
    "stardial.profiling._renderers",
}  # fmt: skip
FOR_A_TRACE = {
    "json", "sqlite3", "subprocess", "uuid", "stardial._core.tracing",
    "stardial.profiling._format.events", "stardial.profiling._recording.writer",
}  # fmt: skip
FOR_PROBES = {
    "difflib", "stardial.profiling._probes.counters", "stardial.profiling._probes.energy",
    "stardial.profiling._probes.kernels.session", "stardial.profiling._probes.pcie",
}  # fmt: skip
FOR_MODELS = {
    "fractions", "hashlib", "statistics", "stardial._scheduling.dmda",
    "stardial._scheduling.perfmodel.estimates", "stardial._scheduling.perfmodel.models",
}  # fmt: skip
OPTIONAL = NEVER | FOR_A_TRACE | FOR_PROBES | FOR_MODELS

USE = """
import stardial as sd
with sd.Runtime(ncpu=2, ncuda=0, profiling=True) as rt:
    rt.submit(sd.codelet(sd.RW)(lambda x: None), rt.empty(1)).result()
    rt.profiler.worker_get_info(0)
"""


@pytest.mark.parametrize(
    ("program", "unwanted"),
    [
        ("import stardial", OPTIONAL | {"attrs", "numpy"}),
        ("from stardial import Runtime", OPTIONAL),
        (USE, OPTIONAL),
    ],
    ids=["the package", "Runtime", "a runtime of CPU workers"],
)
def test_what_is_not_loaded(program, unwanted):
    # Python's start-up may load some of these for another package.
    listed = "print(*sys.modules.keys() - before)"
    done = python("-c", f"import sys; before = set(sys.modules)\n{program}\n{listed}")
    loaded = set(done.stdout.split())
    assert "stardial" in loaded
    assert loaded & unwanted == set()
