"""A GPU was idle while CPU workers did the work."""

from collections.abc import Iterator

import numpy as np

from stardial.profiling._analysis.analysis import Analysis
from stardial.profiling._analysis.findings.finding import Finding
from stardial.profiling._analysis.findings.tasks.evidence import TaskEvidence
from stardial.profiling._base.text import duration
from stardial.profiling._format.codes import ON_CPU
from stardial.profiling._format.states import SLEEPING
from stardial.profiling._loading.run import Ints

KIND = "gpu_unused"


def find(evidence: TaskEvidence) -> Iterator[Finding]:
    if evidence.analysis.tracks("cuda"):
        yield from _cpu_only_tasks(evidence)
        yield from _tasks_faster_on_the_gpu(evidence)


def _cpu_only_tasks(evidence: TaskEvidence) -> Iterator[Finding]:
    analysis = evidence.analysis
    rows = np.flatnonzero(evidence.run.ran & (evidence.tasks["runs_on"] == ON_CPU))
    if not len(rows):
        return
    if evidence.is_dask_worker:
        advice = (
            "A Dask task uses the GPU only through the codelets that it submits to get_runtime(). "
            "With more threads for each Dask worker, its other work overlaps the kernels."
        )
    else:
        advice = "Give that codelet a CUDA body, and data that fits in the GPU's memory."
    idle, name = _gpu_sleep_during(analysis, rows), evidence.top_codelet(analysis.active, rows)
    message = (
        f"The GPU was idle for {duration(idle)} while CPU workers ran tasks that it cannot run, "
        f"mostly '{name}'. {advice}"
    )
    tasks = evidence.tasks_at(rows)
    yield Finding(kind=KIND, cost_ns=idle, message=message, tasks=tasks, codelet=name)


def _tasks_faster_on_the_gpu(evidence: TaskEvidence) -> Iterator[Finding]:
    analysis, excess = evidence.analysis, evidence.misplaced_excess
    rows = np.flatnonzero(excess)
    if not len(rows):
        return
    name = evidence.top_codelet(excess, rows)
    cpu, gpu = (duration(analysis.medians[name, kind]) for kind in ("cpu", "cuda"))
    message = (
        f"The GPU was idle while CPU workers ran tasks that it runs faster: '{name}' takes "
        f'{cpu} on a core and {gpu} on the GPU. Submit it with options(where="cuda").'
    )
    cost = _gpu_sleep_during(analysis, rows) * excess.sum() / analysis.span[rows].sum()
    tasks = evidence.tasks_at(rows)
    yield Finding(kind=KIND, cost_ns=cost, message=message, tasks=tasks, codelet=name)


def _gpu_sleep_during(analysis: Analysis, rows: Ints) -> float:
    """Return the GPUs' mean sleeping time while any of these tasks ran."""
    gpus, running = analysis.tracks("cuda"), analysis.running(rows)
    return sum(gpu.spans(SLEEPING).overlap(running) for gpu in gpus) / len(gpus)
