"""Finds the task that a thread was working on at a given instant."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from stardial.profiling._accounting.spans import Spans
from stardial.profiling._format.event_kind import NEVER
from stardial.profiling._loading.arrays import Ints
from stardial.profiling._loading.process import Process
from stardial.profiling._loading.run import Run


class TaskIndex:
    """Numbers the tasks of a process's runs from 0, one run after another."""

    def __init__(self, process: Process, runs: Sequence[Run]) -> None:
        self._process = process
        self._runs = runs
        self._firsts = np.cumsum([0, *(len(run.tasks) for run in runs)])
        self.worker_threads = [thread for run in runs for thread in run.worker_threads]

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def of_run(self, run: Run) -> slice:
        place = self._runs.index(run)
        return slice(int(self._firsts[place]), int(self._firsts[place + 1]))

    def describe(self, task: int) -> tuple[int, str]:
        """Return a task's id in the whole profile, and its name."""
        place = int(self._firsts.searchsorted(task, "right")) - 1
        run = self._runs[place]
        row = run.tasks[task - self._firsts[place]]
        return int(row["id"]) + run.first_id, run.texts[row["name"]]

    def running_on(self, thread: int) -> Spans:
        """Return when the worker that has this thread was running a task."""
        starts, ends = [], []
        for run in self._runs:
            if thread in run.worker_threads:
                tasks = run.tasks[run.tasks["worker"] == run.worker_threads.index(thread)]
                starts.append(tasks["start"] + run.offset - self._process.offset)
                ends.append(tasks["end"] + run.offset - self._process.offset)
        return Spans.union(np.concatenate(starts), np.concatenate(ends))

    def at(self, threads: NDArray[np.uint32], times: Ints) -> Ints:
        """Return the task of each thread and instant, or `NEVER`.

        A worker is on a task from when it takes it until it takes the next, or the task ends.
        """
        found = np.full(len(times), NEVER, np.int32)
        for run, first in zip(self._runs, self._firsts.tolist(), strict=False):
            shift = run.offset - self._process.offset
            for worker in np.flatnonzero(np.isin(run.worker_threads, threads)).tolist():
                rows = np.flatnonzero(run.tasks["worker"] == worker)
                if len(rows):
                    rows = rows[np.argsort(run.tasks["popped"][rows], kind="stable")]
                    taken, ended = (run.tasks[field][rows] + shift for field in ("popped", "end"))
                    on_thread = np.flatnonzero(threads == run.worker_threads[worker])
                    latest = np.searchsorted(taken, times[on_thread], "right") - 1
                    inside = (latest >= 0) & (times[on_thread] <= ended[latest])
                    found[on_thread[inside]] = first + rows[latest[inside]]
        return found
