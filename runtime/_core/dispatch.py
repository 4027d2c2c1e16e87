"""The workers' side of the graph: taking jobs, finishing them, and running their callbacks.

It also keeps submitting threads from getting too far ahead of the workers.
"""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from stardial._core.graph import Graph
from stardial._core.launched import Launched
from stardial._scheduling.idle_workers import IdleWorkers
from stardial._scheduling.policy import Policy
from stardial._tasks.errors import DEFERRED, error_if_never_run, note_origin, release_locals
from stardial._tasks.failure import describe_error
from stardial._tasks.nodes import NO_SUBMISSION, READY, RELEASED, RUNNING, Job, Node
from stardial.profiling._base.clock import Clock
from stardial.profiling._base.errors import StardialError
from stardial.profiling._base.interrupts import retry_until_complete, sleep_interruptibly
from stardial.profiling._format.states import CALLBACK, OVERHEAD

_log = logging.getLogger("stardial")
# This does nothing. It replaces a callback that has begun, so that the callback runs only once.
_CALLED: Callable[[], object] = bool


class Dispatcher:
    """Implements the workers' `TaskSource`.

    Workers never block on the graph's lock. They try it, and yield the GIL until it is free. A
    thread that blocked would get the lock while it lacked the GIL, so the running thread would
    block next, and from then on every task would cost context switches.
    """

    def __init__(
        self, graph: Graph, scheduler: Policy, idle_workers: IdleWorkers, clock: Clock, limit: int
    ) -> None:
        self.bits: dict[int, int] = {}
        """The bit of each of the runtime's own threads, by thread id."""
        self.running: dict[int, Node | None] = {}
        """The node that each of those threads took last, by the thread's bit."""
        self._graph = graph
        self.limit = limit
        """The number of unfinished tasks at which a submitter must call `await_room`."""
        self._scheduler = scheduler
        self._idle_workers = idle_workers
        self._clock = clock
        self._launched = graph.launched
        self._ncpu = len(graph.accounts.cpus)
        self._try_lock = graph.lock.acquire
        self._unlock = graph.lock.release

    def register_thread(self, worker_id: int) -> None:
        with self._graph.lock:
            self.bits[threading.get_ident()] = 1 << worker_id

    def await_room(self) -> None:
        """Block a submitter while too many tasks are unfinished, unless they may be waiting for it.

        They may be if it is one of the runtime's threads, or is inside an acquire or a callback.
        """
        graph, thread, pause = self._graph, threading.get_ident(), 1e-4
        if len(graph.active) < self.limit or thread in self.bits:
            return
        with graph.locked():
            if thread in graph.held.values():
                return
        low = self.limit * 9 // 10  # so that it then submits a batch
        while len(graph.active) > low and graph.closed is None:
            sleep_interruptibly(pause)
            pause = min(2 * pause, 0.005)

    def take(self, worker_id: int) -> Job | None:
        bit = 1 << worker_id
        scheduler, idle_workers = self._scheduler, self._idle_workers
        while not self._try_lock(False):
            time.sleep(0)
        try:
            job = scheduler.pop(bit)
            while job is not None and job.state != READY:
                job = scheduler.pop(bit)
            if job is None and worker_id >= self._ncpu:
                launched = self._launched[worker_id - self._ncpu]
                job = self._graph.start_early(launched) if launched.jobs else None
            if job is None and idle_workers.ask_to_leave:
                job = self._graph.job_for_idle_worker(bit)
            self.running[bit] = job
            if idle_workers.waking:
                idle_workers.waking &= ~bit
            if job is None:
                idle_workers.mask |= bit
            else:
                job.state = RUNNING
            if idle_workers.mask or idle_workers.looping:
                if job is not None:
                    idle_workers.mask &= ~bit
                # This worker may have been woken, or counted on, for a job that it left.
                available = idle_workers.mask | idle_workers.looping
                if workers_with_work := scheduler.workers_with_work() & available:
                    idle_workers.wake(workers_with_work, 1)
            return job
        finally:
            self._unlock()

    def launched(self, job: Job, result: Any, worker_id: int) -> None:
        if result is None or type(result) not in DEFERRED:  # or `finish` may yet fail it
            self._launched[worker_id - self._ncpu].jobs.append(job)

    def finish(
        self, job: Job, result: Any, error: BaseException | None, will_take: int
    ) -> Sequence[Job]:
        graph = self._graph
        if result is not None and job.accesses and type(result) in DEFERRED:
            error = error_if_never_run(result, job.submission) or error
        if error is not None:
            note_origin(error, job.submission)
            for replay in list(graph.running_replays):
                replay.note_pass(job, error)
            release_locals(error)
        job.submission = NO_SUBMISSION  # before locking, since this may run the user's finalisers
        while not self._try_lock(False):
            time.sleep(0)
        try:
            if error is None:
                job.result = result
            else:
                graph.fail(job, error)
                for replay in list(graph.running_replays):
                    replay.stop_if_failed(job)
            for launched in self._launched:
                if launched.jobs:
                    self._leave(launched, job)
            ready = graph.release_finished(job)
            pending_callbacks: Sequence[Job] = ()
            if graph.pending_callbacks:
                pending_callbacks, will_take = graph.take_pending_callbacks(), 0
            if self._scheduler.tracks_jobs:  # its new estimates may give an idle worker a job
                ready = max(1, ready)
            if ready > will_take:
                self._idle_workers.wake(self._scheduler.workers_with_work(), ready - will_take)
            return pending_callbacks
        finally:
            self._unlock()
            if graph.discarded:
                graph.discarded.clear()

    def _leave(self, launched: Launched, job: Job) -> None:
        """Take an ending job off a GPU's list, or wake that GPU if the job has kept it waiting."""
        if launched.jobs[0] is job:
            launched.remove(job)
        elif job.successors is not None and self._idle_workers.mask & launched.worker_bit:
            successor = job.successors[0]
            if 1 < successor.blockers <= 1 + len(launched.jobs):
                self._idle_workers.wake(launched.worker_bit & successor.mask, 1)

    def withdraw(self, job: Job, worker_id: int) -> Sequence[Job]:
        graph, launched = self._graph, self._launched[worker_id - self._ncpu]
        with graph.lock:
            launched.remove(job)
            launched.is_paused = len(launched.jobs) > 0
            if self.running.get(launched.worker_bit) is job:
                self.running[launched.worker_bit] = None
            graph.withdraw(job)
            pending_callbacks = graph.take_pending_callbacks()
        graph.discarded.clear()
        return pending_callbacks

    def reassign(self, job: Job, worker_id: int, error: BaseException) -> Sequence[Job]:
        if job.started_early:
            return self.withdraw(job, worker_id)
        others = job.mask & ~(1 << worker_id)
        with self._graph.lock:
            if others and not self._graph.cancelling:
                job.mask, job.state = others, READY
                self._scheduler.push(job)
                self._idle_workers.wake(self._scheduler.workers_with_work(), 1)
                return ()
        return self.finish(job, None, error, 0)

    def run_callbacks(
        self, jobs: Sequence[Job], switch: Callable[[int], int] | None = None
    ) -> None:
        """Run the jobs' callbacks. Idempotent. A user's thread has no account to `switch`."""
        graph, thread = self._graph, threading.get_ident()
        with graph.lock:
            graph.held.update(dict.fromkeys(jobs, thread))
            if switch is not None:  # a job that is still on the device can end without this thread
                self.running[self.bits[thread]] = None
        for job in jobs:
            callbacks = job.callbacks
            if callbacks is not None:
                start = switch(CALLBACK) if switch else self._clock()
                for n, callback in enumerate(callbacks):
                    callbacks[n] = _CALLED
                    self.run_callback(job, callback)
                job.callback_span = start, switch(OVERHEAD) if switch else self._clock()
                job.callbacks = None
        with graph.lock:
            for job in jobs:
                graph.held.pop(job, None)
                graph.deactivate(job)

    def run_callback(self, job: Job, callback: Callable[[], object]) -> None:
        try:
            callback()
        except BaseException as error:
            if not isinstance(error, Exception) and threading.get_ident() not in self.bits:
                raise  # Ctrl-C or an exit, which is meant for this user's thread
            _log.exception("stardial: a callback of task %r raised", job.name)

    def release_step(self, node: Node) -> None:
        """Release an acquire or an internal task, unless that has been done."""
        graph = self._graph

        def step() -> None:
            graph.held.pop(node, None)
            if node.state != RELEASED:
                graph.release_and_wake(node)

        self._change(step)

    def cancel(self, jobs: Sequence[Job] | None) -> None:
        """Cancel the jobs that have not started. `None` means all, including later ones."""
        graph = self._graph
        with graph.locked():
            if jobs is None:
                graph.cancelling = True
            nodes: list[Node] = list(graph.active if jobs is None else jobs)
        chosen = [node for node in nodes if type(node) is Job]
        self._change(lambda: graph.cancel(chosen))

    def report_thread_death(self, thread: str, cause: BaseException) -> None:
        """Fail all pending work because one of the runtime's threads has died."""
        graph = self._graph
        error = StardialError(
            f"the runtime has broken down: {thread} died of {describe_error(cause)}"
        )
        error.__cause__ = cause
        graph.closed, graph.broken = str(error), error
        _log.error("stardial: %s", error, exc_info=cause)
        with contextlib.suppress(Exception):  # the same cause may stop this too
            self.cancel(None)

    def _change(self, step: Callable[[], object]) -> None:
        """Make an idempotent change to the graph, and run the callbacks of the jobs it ends."""
        graph = self._graph
        pending_callbacks: list[Job] = []

        def whole() -> None:
            with graph.lock:
                try:
                    graph.atomically(step)
                finally:
                    pending_callbacks[len(pending_callbacks) :] = list(graph.pending_callbacks)
                    graph.pending_callbacks = {}
            graph.discarded.clear()
            if pending_callbacks:
                self.run_callbacks(pending_callbacks)

        retry_until_complete(whole)
