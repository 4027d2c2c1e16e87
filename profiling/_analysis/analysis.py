"""The figures of one run that the report, the findings and the prediction all build on."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from stardial.profiling._accounting.spans import Spans
from stardial.profiling._analysis.arrays import Floats, Mask, median, split_by
from stardial.profiling._analysis.joint_graph import JointGraph
from stardial.profiling._analysis.longest_path import longest_path
from stardial.profiling._analysis.probes.energy import task_joules
from stardial.profiling._analysis.sleep_causes import SleepCauses
from stardial.profiling._analysis.threads.task_states import TaskStates
from stardial.profiling._format.states import COMPILING, PREEMPTED, WAITING
from stardial.profiling._loading.run import NEVER, Ints, Run, Track

# A gap between submissions counts as the runtime's overhead up to this multiple of a worker's.
_MAX_SUBMIT_TIMES_WORKER_OVERHEAD = 3


class Group(NamedTuple):
    """The tasks of one codelet that ran on one kind of worker."""

    name: str
    kind: str
    rows: Ints


class Analysis:
    """One run, with the figures that are derived from it.

    A *row* is a task's index in `run.tasks`. Each per-task array has a value for every row, which
    is 0 if the task never ran. Times are in nanoseconds.
    """

    def __init__(self, run: Run) -> None:
        self.run = run
        self.sampled: TaskStates | None = None
        """The states of the CPU tasks' threads. `ProfileAnalysis` sets it if they were sampled."""
        self.start, self.end = run.extent or (0, 0)
        self.makespan = self.end - self.start
        tasks = run.tasks
        self.span: Ints = tasks["end"] - tasks["start"]
        """Each task's time from its start to its end."""
        # Compilation and preemption lie within the span. The wait for data comes before it.
        self.compiling, self.preempted, self.waiting = np.zeros((3, len(tasks)), np.int64)
        self.on_gpu = np.zeros(len(tasks), bool)
        for worker, rows in split_by(tasks["worker"], np.flatnonzero(run.ran)):
            track = run.workers[worker]
            popped, start, end = (tasks[field][rows] for field in ("popped", "start", "end"))
            self.compiling[rows] = track.spans(COMPILING).within(start, end)
            self.preempted[rows] = track.spans(PREEMPTED).within(start, end)
            # When a worker has several tasks in flight, a wait belongs to the first that it delays.
            order = np.argsort(start, kind="stable")
            since = np.maximum(popped[order], np.r_[0, end[order][:-1]])
            self.waiting[rows[order]] = track.spans(WAITING).within(since, start[order])
            self.on_gpu[rows] = track.kind == "cuda"
        self.executing: Ints = self.span - self.compiling - self.preempted

        self._row_of_wait = np.searchsorted(tasks["id"], run.waits["id"])
        bounds = tasks["start"][self._row_of_wait], tasks["end"][self._row_of_wait]
        self._waits = Spans(run.waits["start"].clip(*bounds), run.waits["end"].clip(*bounds))
        self.blocked = np.zeros(len(tasks), np.int64)
        """The part of `executing` in which the task's body waited for other tasks."""
        np.add.at(self.blocked, self._row_of_wait, self._waits.ends - self._waits.starts)
        self.active: Ints = self.span - self.blocked

    def tracks(self, kind: str) -> list[Track]:
        """Return the workers of one kind, "cpu" or "cuda"."""
        return [track for track in self.run.workers if track.kind == kind]

    def running(self, rows: Ints | Mask) -> Spans:
        """Return the time in which any of these tasks was running and not blocked."""
        tasks, chosen = self.run.tasks, np.zeros(len(self.span), bool)
        chosen[rows] = True
        pauses, resumptions = (times[chosen[self._row_of_wait]] for times in self._waits)
        # A wait ends one interval of its task and starts another. Any pairing of the starts with
        # the ends gives the same union, so it is enough to sort both.
        starts = np.sort(np.r_[tasks["start"][rows], resumptions])
        return Spans.union(starts, np.sort(np.r_[tasks["end"][rows], pauses]))

    @cached_property
    def groups(self) -> list[Group]:
        keys = self.run.tasks["name"].astype(np.int64) * 2 + self.on_gpu
        return [
            Group(self.run.texts[key // 2], "cuda" if key % 2 else "cpu", rows)
            for key, rows in split_by(keys, np.flatnonzero(self.run.ran))
        ]

    @cached_property
    def joules(self) -> Floats:
        """Each task's estimated energy, or NaN if it has no estimate."""
        return task_joules(self.run)

    @cached_property
    def medians(self) -> dict[tuple[str, str], float]:
        """The median executing time, by codelet and kind of worker."""
        return {(g.name, g.kind): median(self.executing[self.typical(g.rows)]) for g in self.groups}

    def typical(self, rows: Ints) -> Ints:
        """Leave out the tasks that a kernel probe slowed down, unless that is all of them."""
        unprobed = rows[~self.run.instrumented[rows]]
        return unprobed if len(unprobed) else rows

    @cached_property
    def critical_path(self) -> Ints:
        """The rows of the chain of dependent tasks whose spans have the greatest sum."""
        if not len(self.span):
            return np.zeros(0, np.int64)
        dependents = self.run.graph.dependents()
        return self.tasks_at(longest_path(self.node_spans(), dependents, prefer_last_end=True))

    def node_spans(self) -> Ints:
        """Return the span of each node of the run's graph, which is 0 for a step."""
        spans = np.zeros(len(self.run.graph.ids), np.int64)
        spans[self.run.graph.node_of_task] = self.span
        return spans

    def tasks_at(self, nodes: Ints) -> Ints:
        """Return the rows of those nodes of the graph that are tasks which ran."""
        rows = self.run.graph.task[nodes]
        rows = rows[rows != NEVER]
        return np.asarray(rows[self.run.ran[rows]])

    @cached_property
    def sleep_causes(self) -> SleepCauses:
        return SleepCauses(self.run)

    @property
    def task_overhead(self) -> float:
        """The runtime's own time for a typical task. All of it is spent holding the GIL."""
        return self.submit_overhead + self.worker_overhead

    @cached_property
    def submit_overhead(self) -> float:
        """The time to submit a task. The rest of a gap between submissions is the program's."""
        gaps = np.diff(np.sort(self.run.tasks["submit"]))
        return min(median(gaps), _MAX_SUBMIT_TIMES_WORKER_OVERHEAD * self.worker_overhead)

    @cached_property
    def worker_overhead(self) -> float:
        """The time that a worker needs to take a typical task and to release it afterwards."""
        tasks, ran = self.run.tasks, self.run.ran
        taking, releasing = tasks["popped"] - tasks["pop"], tasks["released"] - tasks["end"]
        # A CUDA worker that is in the next task's body, or waits for that task's data, notices only
        # later that a task has ended.
        for worker, rows in split_by(tasks["worker"], np.flatnonzero(self.on_gpu)):
            occupied = self.running(rows).joined(self.run.workers[worker].spans(WAITING))
            releasing[rows] -= occupied.within(tasks["end"][rows], tasks["released"][rows])
        return median(taking[ran]) + median(releasing[ran])

    @cached_property
    def without_core(self) -> Floats:
        """The time in which each task was ready to run, but had no core.

        Without samples, only each worker's total is known, and its tasks share that.
        """
        if self.sampled:
            return self.sampled.without_core
        tasks, tracks, cores = self.run.tasks, self.tracks("cpu"), self.run.machine["cores"]
        measured = (tasks["cpu"] != NEVER) & (self.compiling == 0)
        off_core = np.where(measured, np.maximum(0, self.active - tasks["cpu"]), 0)
        if all(track.queued is not None for track in tracks):
            share = min(1, sum(track.queued or 0 for track in tracks) / max(1, off_core.sum()))
        else:
            # Linux did not report the time in its run queue. If there were more workers than cores
            # and the cores were full, all the time off a core is taken for such time.
            capacity = cores * self.running(measured).total
            cores_were_full = tasks["cpu"][measured].sum() > 0.8 * capacity
            share = 1 if cores_were_full and len(tracks) > cores else 0
        return np.asarray(off_core * float(share))

    @cached_property
    def held_up(self) -> Floats:
        """The time that each task lost to other threads, as far as that was measured."""
        return self.sampled.held_up if self.sampled else self.without_core

    @cached_property
    def seems_gil_bound(self) -> Mask:
        """The tasks that ran several at once, yet used only one core between them.

        No task is chosen if the threads were sampled, since the samples measure waits for the GIL.
        """
        tasks = self.run.tasks
        suspects = np.zeros(len(tasks), bool)
        if self.sampled:
            return suspects
        measured = (tasks["cpu"] != NEVER) & (self.compiling == 0)
        for group in self.groups:
            rows = group.rows[measured[group.rows]]
            if 2 * len(rows) > len(group.rows):
                share_on_core = tasks["cpu"][rows].sum() / max(1, self.active[rows].sum())
                # A body that uses far less than its fair share of one core is sleeping instead.
                suspects[rows] = 0.3 / len(self.tracks("cpu")) < share_on_core < 0.8
        wall = self.running(suspects).total
        active, cpu = self.active[suspects].sum(), tasks["cpu"][suspects].sum()
        queued = sum(track.queued or 0 for track in self.tracks("cpu"))
        used_one_core = 0.6 * wall < cpu < 1.3 * wall
        overlapped = active > 1.3 * wall
        had_free_cores = active - cpu > 2 * queued
        took_turns = used_one_core and overlapped and had_free_cores
        possible = self.run.machine["cores"] > 1 and self.run.machine.get("gil", True)
        return suspects if took_turns and possible else np.zeros_like(suspects)


def analyse(runs: Sequence[Run]) -> list[Analysis]:
    """Analyse each run.

    If tasks wait for tasks of other runs, as in a Dask cluster, there is one critical path through
    all the runs, and each analysis gets its own part of it.
    """
    analyses = [Analysis(run) for run in runs]
    if runs_depend_on_each_other(runs):
        graph = JointGraph(runs)
        spans = np.concatenate([analysis.node_spans() for analysis in analyses])
        path = longest_path(spans, graph.dependents(), prefer_last_end=False)
        for analysis, first, end in zip(analyses, graph.starts, graph.starts[1:], strict=False):
            analysis.critical_path = analysis.tasks_at(path[(first <= path) & (path < end)] - first)
    return analyses


def runs_depend_on_each_other(runs: Sequence[Run]) -> bool:
    return any(len(run.remote) for run in runs)
