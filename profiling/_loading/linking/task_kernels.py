"""Gives the tasks of each run the time that their kernels ran, from its process's recording."""

import attrs
import numpy as np

from stardial.profiling._accounting.kernel_time import time_of_each_task
from stardial.profiling._accounting.spans import Spans
from stardial.profiling._format.activity import KERNEL
from stardial.profiling._format.event_kind import NEVER
from stardial.profiling._format.states import PREEMPTED
from stardial.profiling._loading.linking.task_index import TaskIndex
from stardial.profiling._loading.process import Process
from stardial.profiling._loading.run import Run


def with_kernel_times(run: Run, processes: list[Process]) -> Run:
    """Return the run with the time that each task's kernels ran.

    A task has such a time if it ran on a CUDA worker, and the recording of that time is complete.
    """
    process = next((each for each in processes if each.holds(run) and len(each.calls)), None)
    gpus = [n for n, track in enumerate(run.workers) if track.kind == "cuda"]
    if process is None or process.status.dropped or not (gpus and run.worker_threads):
        return run
    shift = run.offset - process.offset
    rows = np.flatnonzero(
        (process.operations["kind"] == KERNEL) & (process.call_of_operation != NEVER)
    )
    calls = process.call_of_operation[rows]
    tasks = TaskIndex(process, [run]).at(
        process.calls["thread"][calls], process.calls["start"][calls]
    )
    rows, tasks = rows[tasks != NEVER], tasks[tasks != NEVER]
    starts, ends = (process.operations[field][rows] - shift for field in ("start", "end"))

    times = np.full(len(run.tasks), NEVER)
    for worker in gpus:
        on_it = run.tasks["worker"] == worker
        mine, preempted = on_it[tasks], run.workers[worker].spans(PREEMPTED)
        found = time_of_each_task(tasks[mine], starts[mine], ends[mine], len(times), preempted)
        executing = _executing(run, preempted)[on_it]
        if run.has_replays:
            found[on_it] = _shared(found[on_it], executing, run.tasks["popped"][on_it])
        times[on_it] = np.minimum(found[on_it], executing)
    stopped = process.status.stopped
    until = process.until if stopped is None else stopped
    times[(run.tasks["popped"] + shift < 0) | (run.tasks["end"] + shift > until)] = NEVER
    return attrs.evolve(run, kernel_times=times)


def _executing(run: Run, preempted: Spans) -> np.ndarray:
    starts, ends = run.tasks["start"], run.tasks["end"]
    return np.asarray(ends - starts - preempted.within(starts, ends))


def _shared(kernel_times: np.ndarray, executing: np.ndarray, popped: np.ndarray) -> np.ndarray:
    """Divide the kernel time of each CUDA graph among its rows, as its executing time was.

    They are the rows that the worker took at the same instant.
    """
    _, job = np.unique(popped, return_inverse=True)
    share = executing / np.bincount(job, executing).clip(1)[job]
    return np.asarray(np.bincount(job, kernel_times)[job] * share, np.int64)
