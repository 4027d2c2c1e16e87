"""Gives one replay its place in the task graph.

To the rest of the graph a replay is a single job, which accesses all the data of the captured
tasks. So earlier and later submissions are ordered with it in the usual way, and the tasks inside
need not be linked to their data. No worker ever takes that job. When it has its data, the replay
begins and makes the job wait for the tasks. When those have ended, the job is released. It counts
as blocked all along, so it can be cancelled at any time.

The trace needs each task to have a higher number than those that it follows. A replay therefore
reserves numbers for its tasks when it is submitted, between those of its first and last steps.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

from stardial._core.graph import Graph
from stardial._core.replay.plan import Plan
from stardial._tasks.nodes import NO_SUBMISSION, Accesses, Job, Special, Submission, nothing
from stardial.profiling._base.errors import ShutDownError

_MAX_RESERVED = 1 << 28  # past these, tasks get new numbers, and the trace loses some edges


class Execution:
    """The base of the ways to replay. It implements the graph's `Replay`."""

    def __init__(self, graph: Graph, plan: Plan, passes: int, accesses: Accesses) -> None:
        self.graph = graph
        self.plan = plan
        self.passes = passes
        submission = Submission("replay", nothing, (), {}, plan.mask, accesses=accesses)
        submission.special = Special()
        submission.special.results = list(plan.results)
        self.job = Job(submission)
        self.job.number, self.job.submitted = 0, None
        self.job.inputs = [(0, producer) for producer in plan.inputs]
        self.has_begun = self.is_stopped = False
        self.first_step = 0
        """The number of the step with which it begins."""
        self.submitted = 0
        self._reserved = min(passes * len(plan.tasks) + 64, _MAX_RESERVED)
        """How many task numbers are set aside for its steps. Any further step takes a new one."""
        self._used = 0

    def submit(self, caller: Any) -> None:
        graph, job = self.graph, self.job
        job.submission.caller, job.submission.instruction = caller.f_code, caller.f_lasti
        with graph.locked():
            if graph.closed is not None:
                raise ShutDownError(f"cannot replay a graph: {graph.closed}")
            for data in self.plan.data:
                data.check_usable()
            graph.atomically(self._enter)
        graph.discarded.clear()

    def begin(self) -> None:
        self.graph.running_replays[self] = None
        if not self.has_begun:
            self.has_begun = True
            if self.graph.listener is not None:
                self.graph.listener.replay_step(self.first_step, self.job.follows, self.submitted)
        self._start_tasks()

    def end(self) -> None:
        graph, job = self.graph, self.job
        if job in graph.replays:
            self.flush_trace()
            follows = str([self.first_step, *self._last_numbers()]) if self.has_begun else None
            graph.running_replays.pop(self, None)
            del graph.replays[job]
            if graph.listener is not None:
                graph.listener.replay_step(job.number, follows or job.follows, self.submitted)

    def stop_if_failed(self, job: Job) -> None:
        graph, error = self.graph, job.error
        if error is not None and self._owns(job) and not self.job.done:
            del graph.failures[job]
            if self.job.error is None:
                graph.fail(self.job, error, job.failure)
                graph.cancel(self.stop())

    def has_dropped(self, job: Job) -> bool:
        return self.is_stopped and self._owns(job)

    def numbers_left(self) -> int:
        passes_left = self._passes_left() if self.has_begun else self.passes
        return self._reserved * passes_left // max(1, self.passes)

    def note_pass(self, job: Job, error: BaseException) -> None:
        pass

    def job_for_idle_worker(self, worker_bit: int) -> Job | None:
        return None

    def flush_trace(self) -> None:
        pass

    def is_complete(self) -> bool:
        raise NotImplementedError

    def stop(self) -> Sequence[Job]:
        raise NotImplementedError

    def _start_tasks(self) -> None:
        raise NotImplementedError

    def _owns(self, job: Job) -> bool:
        raise NotImplementedError

    def _passes_left(self) -> int:
        raise NotImplementedError

    def _last_numbers(self) -> list[int]:
        """Return the numbers of the tasks that no other of its tasks follows."""
        raise NotImplementedError

    def _next_number(self, count: int = 1) -> int:
        """Take some consecutive numbers, and return the last."""
        self._used += count
        if self._used > self._reserved:
            self.graph.numbered += count
            return self.graph.numbered
        return self.first_step + self._used

    def _note_pass(self, error: BaseException, index: int, count: int = 1) -> None:
        """Say that an error arose in one of `count` passes, the first of which has this index."""
        when = f"{index + 1:,}" if count == 1 else f"{index + 1:,} to {index + count:,}"
        with contextlib.suppress(Exception):  # its class may forbid new attributes
            error.add_note(f"It failed in pass {when} of {self.passes:,} of a replay.")

    def _enter(self) -> None:
        graph, job = self.graph, self.job
        if not job.number:
            for data, mode in job.accesses.items() if graph.groups.open else ():
                graph.groups.close_around(data, mode)
            self.submitted, self.first_step = graph.clock(), graph.numbered + 1
            job.number = graph.numbered = self.first_step + self._reserved + 1
            if graph.listener is not None:
                graph.listener.entered(job)
        if job.submission is not NO_SUBMISSION:
            graph.replays[job] = self
        graph.enter_own(job)


class ReplaySource:
    """An `EventSource` that makes the running replays trace their tasks at each flush."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def poll(self, add: object, last: bool, between_steps: object) -> int:
        graph = self._graph
        # A signal handler that holds the lock may be waiting for this flush.
        if graph.running_replays and graph.lock.acquire(timeout=0.05):
            try:
                for replay in graph.running_replays:
                    replay.flush_trace()
            finally:
                graph.lock.release()
        return graph.accounts.origin
