"""A running program's `kernel_time`, worked out from records that were made on an H100."""

import math
from collections import deque

import numpy as np
import pytest

from stardial.profiling._accounting.kernel_time import AwaitedTask, TaskKernels
from stardial.profiling._format.states import PREEMPTED
from stardial.profiling._format.timing import TaskTiming
from stardial.profiling._loading.reader import load_contents


def awaited_tasks(run, rows, worker, shift):
    """Yield tasks as a CUDA worker hands them over, on the clock of the process's records."""
    preempted = run.workers[worker].spans(PREEMPTED).shifted(shift)
    # A profile does not say when a body returned, but that was before the next task was taken.
    next_taken = [*(run.tasks["popped"][rows[1:]] + shift - 1).tolist(), math.inf]
    for row, limit in zip(run.tasks[rows], next_taken, strict=True):
        popped, start, end = (int(row[field]) + shift for field in ("popped", "start", "end"))
        gaps = preempted.clipped(start, end)
        timing = TaskTiming(worker, popped, popped, start, start, end, end, gaps.total, 0.0, -1)
        yield AwaitedTask(timing, np.transpose(gaps).tolist(), min(end, limit))


@pytest.mark.parametrize("batches", [1, 7, 500])
@pytest.mark.parametrize("name", ["cholesky", "shared", "tiny"])
def test_it_equals_the_profiles_however_the_records_arrive(recordings, name, batches):
    contents = load_contents(recordings / f"{name}.stardial")
    [run], [process] = contents.runs, contents.processes
    worker = len(run.workers) - 1
    rows = np.flatnonzero(run.tasks["worker"] == worker)
    rows = rows[np.argsort(run.tasks["popped"][rows])]
    tasks = list(awaited_tasks(run, rows, worker, run.offset - process.offset))

    timer, total = TaskKernels(deque(tasks)), 0
    edges = np.linspace(tasks[0].timing.popped, tasks[-1].timing.end + 1, batches + 1, dtype=int)
    for since, until in zip([0, *edges[1:]], edges[1:], strict=False):
        records = [
            each[(since <= each["end"]) & (each["end"] < until)].tobytes()
            for each in (process.calls, process.operations)
        ]
        timer.add(run.worker_threads[worker], *records)
        total += timer.settle(until, window_start=0)

    expected = run.kernel_times[rows].tolist()
    assert [task.timing.kernel for task in tasks] == expected
    assert total == sum(expected) > 0
