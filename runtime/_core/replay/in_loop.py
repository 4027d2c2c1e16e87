"""Replays a graph in the native loop, and shares the CPU workers with ordinary tasks.

A worker enters the loop through a job that is not a task. The first such job goes through the
scheduler and fetches the data, and workers that have nothing else to do then join in. When an
ordinary task is ready and no worker is idle, one is asked to leave. The last to leave queues a new
job, so the replay and the other tasks take turns.
"""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Sequence

import numpy as np

from stardial._core.graph import Graph
from stardial._core.replay.execution import Execution
from stardial._core.replay.plan import Captured
from stardial._core.replay.program import Program
from stardial._scheduling.idle_workers import IdleWorkers
from stardial._tasks.errors import note_origin
from stardial._tasks.failure import describe_error
from stardial._tasks.nodes import (
    NO_ACCESSES,
    NO_SUBMISSION,
    READY,
    RUNNING,
    Accesses,
    Job,
    Submission,
    add_edge,
    nothing,
)
from stardial.profiling._accounting.loop_meter import LoopMeter, ReplayedTasks
from stardial.profiling._accounting.worker_account import WorkerAccount

_TURN_NS = 5_000_000  # how long a worker stays, at least, if the scheduler has sent it


class LoopReplay(Execution):
    def __init__(
        self, graph: Graph, idle_workers: IdleWorkers, program: Program, passes: int, workers: int
    ) -> None:
        """Prepare a replay in which at most `workers` workers are in the loop at once."""
        super().__init__(graph, program.plan, passes, program.accesses)
        self._idle_workers = idle_workers
        self._program = program
        self._max_workers = workers
        self._cpus = (1 << len(graph.accounts.cpus)) - 1
        self._jobs: dict[Job, None] = {}
        """The jobs that workers have entered, or will enter, the loop through."""
        self._first: Job | None = None
        self._inside = 0
        """The bits of the workers that are in the loop."""
        self._is_open = self._is_over = False
        self._for_trace: deque[ReplayedTasks] = deque()
        self._last_rows: dict[int, int] = {}
        """The number of each worker's latest row in the trace."""

    def is_complete(self) -> bool:
        return self._is_over

    def stop(self) -> Sequence[Job]:
        self.is_stopped = True
        if self._is_open and not self._is_over:
            self._program.native.stop(self._program.loop)
        return list(self._jobs)

    def end(self) -> None:
        self._idle_workers.ask_to_leave.pop(self, None)
        super().end()
        self._jobs, self._first, self._is_over = {}, None, True

    def job_for_idle_worker(self, worker_bit: int) -> Job | None:
        is_running = self._is_open and not (self._is_over or self.is_stopped)
        if not (is_running and worker_bit & self._cpus and len(self._jobs) < self._max_workers):
            return None
        job = self._new_job(NO_ACCESSES, 0)
        job.state = RUNNING
        self._add(job)
        return job

    def flush_trace(self) -> None:
        listener = self.graph.listener
        while self._for_trace and listener is not None:
            tasks, number = self._for_trace.popleft(), self._next_number()
            follows = self._last_rows.get(tasks.worker, self.first_step)
            self._last_rows[tasks.worker] = number
            listener.replayed(number, follows, self.submitted, tasks)

    def _owns(self, job: Job) -> bool:
        return job in self._jobs

    def _passes_left(self) -> int:
        program = self._program
        return int(program.native.passes_left(program.loop)) if self._is_open else self.passes

    def _last_numbers(self) -> list[int]:
        return list(self._last_rows.values())

    def _start_tasks(self) -> None:
        if self._first is None:
            self._first = self._new_job(self.plan.accesses, _TURN_NS)
        self._add(self._first)

    def _new_job(self, accesses: Accesses, at_least_ns: int) -> Job:
        rank = self._program.rank
        job = Job(Submission("replay", nothing, (), {}, self._cpus, None, rank, accesses))
        job.submission.loop = functools.partial(self._serve, job, at_least_ns)
        job.number, job.submitted = self.first_step, None
        return job

    def _add(self, job: Job) -> None:
        self._jobs[job] = None
        add_edge(job, self.job)
        self.graph.enter_replayed(job)

    def _serve(self, job: Job, at_least_ns: int, account: WorkerAccount) -> None:
        program, worker = self._program, self.graph.accounts.cpus.index(account)
        if not (self._is_open or program.is_clean):
            program.clean()
        meter = LoopMeter(worker, program.names, self._for_trace)
        # This is loop.c's `Failure`: the task, its passes left, Numba's status and the exception.
        failure = np.array([-1, 0, 0, 0], np.int64)
        native = program.native
        self._arrive(1 << worker)
        try:
            account.enter_loop(meter)
            try:
                counters = meter.counters, meter.flops, failure
                is_over = native.run(program.loop, *counters, program.callables, at_least_ns)
            finally:
                left_at = account.leave_loop()
            if failure[2]:
                program.raise_from(*failure[2:].tolist())
        except BaseException as error:
            if failure[0] >= 0:
                job.name = self.plan.tasks[failure[0]].name
                self._describe(error, int(failure[0]), int(failure[1]), worker, left_at)
            self._depart(job, 1 << worker, True, error)
            raise
        self._depart(job, 1 << worker, is_over, None)

    def _arrive(self, worker_bit: int) -> None:
        program, idle_workers = self._program, self._idle_workers
        with self.graph.lock:
            if not self._is_open:
                program.native.start(program.loop, 0 if self.is_stopped else self.passes)
                program.is_clean, self._is_open = False, True
                idle_workers.ask_to_leave[self] = self._ask_to_leave
            self._inside |= worker_bit
            idle_workers.looping |= worker_bit
            self.graph.wake_workers(1)
            missing = self._max_workers - len(self._jobs) - idle_workers.waking.bit_count()
            if missing > 0 and not self._is_over:
                idle_workers.wake(idle_workers.mask & self._cpus, missing)

    def _ask_to_leave(self, workers: int) -> None:
        program = self._program
        if self._inside:
            program.native.ask_to_leave(program.loop, workers, self._inside.bit_count())

    def _depart(
        self, job: Job, worker_bit: int, is_over: bool, error: BaseException | None
    ) -> None:
        with self.graph.lock:
            self._inside &= ~worker_bit
            self._idle_workers.looping &= ~worker_bit
            self.flush_trace()
            if error is None:
                del self._jobs[job]
            else:
                self.is_stopped = True
            if is_over:
                self._is_over = True
                self._program.is_clean = not self.is_stopped
                for queued in [each for each in self._jobs if each.state == READY]:
                    queued.submission = NO_SUBMISSION
                    self.graph.release(queued)
            elif not (self._jobs or self.is_stopped):
                self._add(self._new_job(NO_ACCESSES, _TURN_NS))

    def _describe(
        self, error: BaseException, index: int, passes_left: int, worker: int, now: int
    ) -> None:
        """Say which task an error came from, in its notes and in the trace."""
        task = self.plan.tasks[index]
        if isinstance(task, Captured):
            note_origin(error, task.submission)
        self._note_pass(error, self.passes - passes_left)
        if self.graph.listener is not None and self.graph.accounts.enabled:
            self._for_trace.append(
                ReplayedTasks(worker, task.name, now, now, 0, 0.0, describe_error(error))
            )
