"""Works out for how long each task's kernels ran, from CUPTI's records.

A kernel belongs to a task if the worker launched it between taking the task and the return of its
body. The record of a kernel arrives well after the kernel has ended, so a CUDA worker's tasks wait
here until theirs have.
"""

from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stardial.profiling._accounting.spans import Spans
from stardial.profiling._base.clock import Interval
from stardial.profiling._format import activity
from stardial.profiling._format.timing import TaskTiming

_KEEP_UNCLAIMED_NS = 10**9


def time_of_each_task(
    tasks: NDArray[np.integer],
    starts: NDArray[np.int64],
    ends: NDArray[np.int64],
    count: int,
    preempted: Spans,
) -> NDArray[np.int64]:
    """Return for each of `count` tasks the union of its kernels, less the preemption inside them.

    The three arrays have a place for each kernel. One task's kernels overlap if it uses several
    streams, and that time counts once.
    """
    totals = np.zeros(count, np.int64)
    order = np.lexsort((starts, tasks))
    tasks, starts, ends = tasks[order], starts[order], ends[order]
    if len(tasks):
        # Ranks let one running maximum restart at each task, without overflowing as times would.
        instants, ranks = np.unique(ends, return_inverse=True)
        base = tasks.astype(np.int64) * len(instants)
        # The rank of the latest end among a task's earlier kernels. It is negative for the first.
        latest = np.maximum.accumulate(base + ranks)[:-1] - base[1:]
        covered_until = np.where(latest >= 0, instants[latest.clip(0)], starts[1:])
        starts = np.minimum(np.r_[starts[0], np.maximum(starts[1:], covered_until)], ends)
        np.add.at(totals, tasks, ends - starts - preempted.within(starts, ends))
    return totals


class AwaitedTask(NamedTuple):
    timing: TaskTiming
    gaps: Sequence[Interval]
    returned: int
    """When its body returned. The worker may launch other tasks' kernels from then on."""


class TaskKernels:
    """Gives the tasks of one CUDA worker their `TaskTiming.kernel`. One thread may call it."""

    def __init__(self, awaited: deque[AwaitedTask]) -> None:
        """Time the tasks that the worker appends to `awaited` as they end."""
        self._awaited = awaited
        # NumPy copies plain rows several times as fast as records.
        self._launches = np.empty((2, 0), np.int64)
        """The correlation ids and the starts of the worker's launches."""
        self._kernels = np.empty((3, 0), np.int64)
        """The correlation ids, starts and ends of the kernels that are not yet counted."""

    def add(self, thread: int | None, calls: bytes, operations: bytes) -> None:
        """Keep the launches of the worker's thread, and the kernels that they may have made."""
        made, ran = _records(calls, activity.CALLS), _records(operations, activity.OPERATIONS)
        is_launch = (made["thread"] == thread) & (made["kind"] == activity.LAUNCH_CALL)
        self._launches = _extended(self._launches, made, is_launch, "correlation", "start")
        is_kernel = ran["kind"] == activity.KERNEL
        kernels = _extended(self._kernels, ran, is_kernel, "correlation", "start", "end")
        correlations, _, ends = kernels
        claimed = np.isin(correlations, self._launches[0])
        # A short kernel can be reported before the call that launched it has returned.
        recent = ends > ends.max(initial=0) - _KEEP_UNCLAIMED_NS
        self._kernels = kernels.compress(claimed | recent, axis=1)

    def settle(self, complete_until: int, window_start: int) -> int:
        """Time the tasks whose kernels have all been added. Return their time in the window."""
        done: list[AwaitedTask] = []
        for task in self._awaited.copy():
            if task.timing.release >= complete_until:
                break
            done.append(task)
        if not done:
            return 0
        taken, returned, executing = np.array(
            [(t.popped, until, t.end - t.start - max(0, t.preempted)) for t, _, until in done]
        ).T
        starts, ends, launched = self._take_kernels(launched_until=returned[-1])
        tasks = taken.searchsorted(launched, "right") - 1
        inside = (tasks >= 0) & (launched <= returned[tasks])
        tasks, starts, ends = tasks[inside], starts[inside], ends[inside]
        gaps = Spans.union(*np.array([g for t in done for g in t.gaps]).reshape(-1, 2).T)
        whole = time_of_each_task(tasks, starts, ends, len(done), gaps).clip(0, executing)
        in_window = whole
        if (starts < window_start).any():
            in_window = time_of_each_task(tasks, starts.clip(window_start), ends, len(done), gaps)
        for task, time in zip(done, whole.tolist(), strict=True):
            task.timing.kernel = time
            self._awaited.popleft()
        return int(np.minimum(whole, in_window).sum())

    def discard(self, launched_until: int) -> None:
        """Drop the launches of the tasks that ended while profiling was off, up to an instant."""
        if not self._awaited:  # Otherwise they are dropped when those tasks are settled.
            self._take_kernels(launched_until)

    def _take_kernels(self, launched_until: int) -> NDArray[np.int64]:
        """Remove the launches up to an instant. Return their kernels' starts, ends and launches."""
        is_taken = self._launches[1] <= launched_until
        ids, launched = self._launches.compress(is_taken, axis=1)
        self._launches = self._launches.compress(~is_taken, axis=1)
        theirs = np.isin(self._kernels[0], ids)
        correlations, starts, ends = self._kernels.compress(theirs, axis=1)
        self._kernels = self._kernels.compress(~theirs, axis=1)
        order = np.argsort(ids, kind="stable")
        return np.array([starts, ends, launched[order[ids[order].searchsorted(correlations)]]])


def _extended(
    table: NDArray[np.int64], records: NDArray[Any], chosen: NDArray[np.bool_], *fields: str
) -> NDArray[np.int64]:
    """Return the table with a further column for each chosen record, and a row for each field."""
    return np.hstack([table, np.array([records[field][chosen] for field in fields], np.int64)])


def _records(data: bytes, layout: activity.Layout) -> NDArray[Any]:
    spec: Any = layout.dtype_spec()
    return np.frombuffer(data, np.dtype(spec))
