"""Code was compiled, or a library started up, in the middle of the run."""

from collections.abc import Iterator

import numpy as np

from stardial.profiling._analysis.findings.finding import Finding
from stardial.profiling._analysis.findings.tasks.evidence import TaskEvidence
from stardial.profiling._base.text import duration
from stardial.profiling._format.states import COMPILING

KIND = "compilation"

_WORTH_MENTIONING = 0.1


def find(evidence: TaskEvidence) -> Iterator[Finding]:
    yield _numba(evidence)
    if not evidence.activity.is_recorded:
        yield _first_gpu_tasks(evidence)


def _numba(evidence: TaskEvidence) -> Finding:
    """Report the time that was measured inside Numba's compiler."""
    compiling = evidence.analysis.compiling
    name = evidence.top_codelet(compiling)
    on_gpu = (g.rows for g in evidence.analysis.groups if (g.name, g.kind) == (name, "cuda"))
    rows = next(on_gpu, np.zeros(0, np.int64))
    compiled = np.count_nonzero(compiling[rows])
    if evidence.is_dask_worker and compiled > max(2, len(rows) / 2):
        advice = (
            f"That codelet compiled in {compiled:,} of its {len(rows):,} tasks, which happens when "
            "Dask pickles a kernel with each task. Pass the kernel to the codelet as an argument."
        )
    else:
        advice = "Use cache=True, or call the function once before the part that you time."
    total = evidence.total_time_in(COMPILING)
    if (without_gil := evidence.compiler_without_gil) >= _WORTH_MENTIONING:
        advice = (
            f"For {without_gil:.0%} of that time it was waiting for the GIL while other work went "
            f"on, which is left out of the cost. {advice}"
        )
    if (starting := evidence.compiler_starting) >= _WORTH_MENTIONING:
        advice += f" The cost leaves out {starting:.0%} for Numba's set-up, which no cache saves."
    message = (
        f"Workers spent {duration(total)} in all in Numba's compiler, mostly for '{name}'. {advice}"
    )
    cost = min(evidence.average_time_in(COMPILING) + evidence.dependency_idle.compiling, total)
    cost = max(cost, compiling[evidence.path].sum()) * max(0, 1 - without_gil - starting)
    tasks = evidence.tasks_at(compiling > 0)
    return Finding(kind=KIND, cost_ns=cost, message=message, tasks=tasks, codelet=name)


def _first_gpu_tasks(evidence: TaskEvidence) -> Finding:
    """Report the extra time of each codelet's first GPU task.

    Without the GPU's activity, that is the only sign of other compilers and of start-up.
    """
    excess, name = evidence.gpu_idle.sum(), evidence.top_codelet(evidence.gpu_idle)
    message = (
        f"The first GPU tasks of codelets took {duration(excess)} longer than usual, mostly "
        f"'{name}'. That happens when CuPy compiles a kernel or a library starts up. Run each "
        "codelet once before the part that you time."
    )
    cost = excess * evidence.worker_weights["cuda"] + evidence.dependency_idle.gpu_idle
    tasks = evidence.tasks_at(evidence.gpu_idle > 0)
    return Finding(kind=KIND, cost_ns=min(cost, excess), message=message, tasks=tasks, codelet=name)
