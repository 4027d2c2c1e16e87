"""A discrete-event simulation of a recorded run on another set of workers.

The program is simulated along with its tasks: it takes its recorded time between submissions, and
wherever it waited, it waits for the same tasks again. Tasks compete for the workers, the compiler,
the GIL and the program's own locks.

Samples say how long each CPU task held the GIL, and how long a lock. It takes its turns at those
first, and the rest of its time, such as a wait for a file, needs nothing but its worker. Without
samples, a task either holds the GIL throughout, like the runtime's overhead, or not at all.

GPU tasks need the GIL to launch kernels, so two CUDA workers launch no faster than one. A launch
loop gives the GIL up at its calls to the driver, and so it does not keep CPU tasks from starting.

A *node* is a task or a step, such as a wait or a partition, in the run's `Graph`.
"""

import heapq
import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from stardial.profiling._analysis.analysis import Analysis
from stardial.profiling._analysis.simulation_costs import KINDS, TaskCosts, wake_latency
from stardial.profiling._analysis.simulation_locks import SimulatedLock
from stardial.profiling._analysis.task_activity import TaskActivity
from stardial.profiling._format.codes import ON_CPU, ON_CUDA
from stardial.profiling._loading.run import BLOCKING_STEPS, NEVER, STEP_KINDS

_WAIT_ALL = STEP_KINDS.index("wait_all")
_SWITCH_INTERVAL_NS = 5_000_000  # Python's default
_TYPICAL_WAKE_NS = 60_000  # on a virtual machine; the prediction says when it assumes this


class _Step(NamedTuple):
    kind: int
    submit: int
    ready: int
    end: int


class Simulation:
    def __init__(self, analysis: Analysis, activity: TaskActivity, ncpu: int, ncuda: int) -> None:
        run, graph = analysis.run, analysis.run.graph
        tasks, steps, ran = run.tasks, run.steps, run.ran
        workers = {ON_CPU: ncpu, ON_CUDA: ncuda}
        self.costs = costs = TaskCosts(analysis, activity, workers)
        self.overhead, self._submit_overhead = analysis.worker_overhead, analysis.submit_overhead
        measured_wake = wake_latency(analysis, run.ran & ~costs.tiny)
        self.wake_was_measured = measured_wake is not None
        self.wake = _TYPICAL_WAKE_NS if measured_wake is None else measured_wake

        # A memoryview is indexed as fast as a list, and needs no more memory than its array.
        self._time = {kind: times.data for kind, times in costs.time.items()}
        self._kinds = np.asarray(costs.kinds, np.int64).data
        self._name = tasks["name"].copy().data
        self._holds_gil = (analysis.seems_gil_bound | costs.tiny).data
        self._with_gil, self._with_lock = costs.holding_gil.data, costs.holding_lock.data
        self._gil = SimulatedLock(self._after, self._take_lock, _SWITCH_INTERVAL_NS)
        self._lock = SimulatedLock(self._after, self._run_freely)
        self._launching = costs.launching.data
        uses_priorities = run.settings["sched"] != "eager"
        self._rank = (-tasks["priority"] * uses_priorities).data
        self._task, self._step = graph.task.data, graph.step.data
        self._steps = [_Step(*row) for row in steps[list(_Step._fields)].tolist()]
        self._submit = tasks["submit"].copy().data
        # Each node waits for its dependencies, and for its own submission.
        self._blockers = (np.diff(graph.first) + 1).data
        order = np.argsort(graph.sources, kind="stable")
        self._successors = graph.targets[order].data
        self._first = np.searchsorted(graph.sources[order], np.arange(len(graph.ids) + 1)).data

        self._events: list[tuple[float, int, Callable[[int], None], int]] = []
        self._serial = itertools.count()
        # The ready tasks, as heaps of (rank, serial, node), by the kinds of worker that run them.
        self._queues: dict[int, list[tuple[int, int, int]]] = {
            kinds: [] for kinds in (ON_CPU, ON_CUDA, ON_CPU | ON_CUDA)
        }
        self._asleep = workers
        self._running_on: dict[int, int] = {}
        self._compiled_at: dict[tuple[int, int], float] = {}
        self._unfinished = 0
        self._waiting_for_all: int | None = None
        self._now = self._compiler_free_at = self._last_end = 0.0
        self._gil_free_at = self._launches_end_at = 0.0
        # The first task starts late: the program holds the GIL, and the workers are starting up.
        self._start_up = int(tasks["start"][ran].min()) - analysis.start if ran.any() else 0
        self._first_submit: float | None = None
        self._recorded = 0  # how far the program has come, on the recorded run's clock

    def makespan(self) -> int:
        """Run the simulation, and return the time from the first submission to the last end."""
        self._continue_program(0)
        while self._events:
            self._now, _, action, node = heapq.heappop(self._events)
            action(node)
        return round(max(0, self._last_end - (self._first_submit or 0)))

    def _schedule(self, time: float, action: Callable[[int], None], node: int) -> None:
        heapq.heappush(self._events, (time, next(self._serial), action, node))

    def _after(self, delay: float, action: Callable[[int], None], node: int) -> None:
        self._schedule(self._now + delay, action, node)

    # The program.

    def _continue_program(self, node: int) -> None:
        """Schedule the submission of `node`, after the pause that the program made before it."""
        if node < len(self._task):
            task, step = self._task[node], self._step[node]
            submit = self._submit[task] if step == NEVER else self._steps[step].submit
            pause = max(0, submit - self._recorded)
            self._recorded += pause
            self._schedule(self._now + pause, self._submit_node, node)

    def _submit_node(self, node: int) -> None:
        step = self._step[node]
        if step == NEVER and self._first_submit is None:
            self._first_submit = self._now
            self._gil_free_at = self._now + self._start_up - self.wake - self.overhead
        elif step == NEVER and self._now > (self._first_submit or 0) + self._start_up:
            submission_began = max(self._gil_free_at, self._now - self._submit_overhead)
            self._gil_free_at = submission_began + self._submit_overhead
        if step != NEVER and self._steps[step].kind == _WAIT_ALL and self._unfinished:
            self._waiting_for_all = node
            return
        waits = self._program_waits_in(node)
        if not waits:
            self._unfinished += 1
        self._unblock(node)
        self._dispatch(self.wake)
        if not waits:
            self._continue_program(node + 1)

    def _program_waits_in(self, node: int) -> bool:
        step = self._step[node]
        return step != NEVER and self._steps[step].kind < BLOCKING_STEPS

    def _unblock(self, node: int) -> None:
        """Count one thing less that `node` waits for, and make it ready if that was the last."""
        self._blockers[node] -= 1
        if self._blockers[node]:
            return
        task = self._task[node]
        if task == NEVER:
            step = self._steps[self._step[node]]
            self._schedule(self._now + step.end - step.ready, self._finish, node)
            if self._program_waits_in(node):
                self._recorded = max(self._recorded, step.ready)
                self._continue_program(node + 1)
        elif kinds := self._kinds[task]:
            heapq.heappush(self._queues[kinds], (self._rank[task], next(self._serial), node))
        else:  # the task never ran in the recording
            self._schedule(self._now, self._finish, node)

    # The workers.

    def _dispatch(self, delay: float) -> None:
        """Wake sleeping workers for as long as there are ready tasks for them."""
        for kind in KINDS:
            while self._asleep[kind] and self._start_next(kind, delay):
                self._asleep[kind] -= 1

    def _start_next(self, kind: int, delay: float) -> bool:
        """Start the next task on a worker of this kind. Return False if none is ready."""
        own, shared = self._queues[kind], self._queues[ON_CPU | ON_CUDA]
        queue = own if own and (not shared or own[0] < shared[0]) else shared
        if not queue:
            return False
        node = heapq.heappop(queue)[2]
        task = self._task[node]
        time = self._time[kind][task]
        keeps_gil = kind == ON_CPU and self._holds_gil[task]
        gets_gil_at = self._now if keeps_gil else self._now + delay
        if gets_gil_at < self._gil_free_at:
            # A thread that finds the GIL taken sleeps, and must be woken when it is free. Bodies
            # that keep the GIL follow one another on the thread that has it, with no such delay.
            gets_gil_at = self._gil_free_at if keeps_gil else self._gil_free_at + self.wake
        start = self._gil_free_at = gets_gil_at + self.overhead
        start = self._once_compiled(task, kind, start)
        if keeps_gil:
            self._gil_free_at += time
        if kind == ON_CUDA and (launching := self._launching[task]):
            start = max(start, self._launches_end_at + self.overhead)
            self._launches_end_at = start + launching
        self._running_on[node] = kind
        if kind == ON_CPU and (self._with_gil[task] or self._with_lock[task]):
            self._schedule(start, self._take_gil, node)
        else:
            self._schedule(start + time, self._finish, node)
        return True

    def _once_compiled(self, task: int, kind: int, start: float) -> float:
        """Return when a task can start. The first of its codelet waits for the one compiler."""
        codelet = self._name[task], kind
        if codelet not in self._compiled_at:
            if compiling := self.costs.compiling[codelet]:
                self._compiler_free_at = max(start, self._compiler_free_at) + compiling
            self._compiled_at[codelet] = self._compiler_free_at if compiling else 0
        return max(start, self._compiled_at[codelet])

    def _take_gil(self, node: int) -> None:
        self._gil.hold(node, self._with_gil[self._task[node]])

    def _take_lock(self, node: int) -> None:
        self._lock.hold(node, self._with_lock[self._task[node]])

    def _run_freely(self, node: int) -> None:
        task = self._task[node]
        rest = self._time[ON_CPU][task] - self._with_gil[task] - self._with_lock[task]
        self._after(rest, self._finish, node)

    def _finish(self, node: int) -> None:
        for successor in self._successors[self._first[node] : self._first[node + 1]]:
            self._unblock(successor)
        if kind := self._running_on.pop(node, 0):
            self._last_end = self._now
            if not self._start_next(kind, 0):
                self._asleep[kind] += 1
        self._dispatch(self.wake)
        if not self._program_waits_in(node):
            self._unfinished -= 1
            if not self._unfinished and self._waiting_for_all is not None:
                waiting, self._waiting_for_all = self._waiting_for_all, None
                self._submit_node(waiting)
