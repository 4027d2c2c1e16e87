"""The task graph: which node waits for which, and what a failure means for those that follow.

dependencies.py derives the edges from the nodes' data, and groups.py adds `COMMUTE` and `REDUX`.

A job that fails marks the data that it writes as failed. If one of a job's inputs is marked when
the job becomes ready, it fails at once, without going to a worker. That cascade is a loop and not a
recursion, so it can be any length. A job that is cancelled while blocked is done at once, but stays
in the graph until its predecessors end, so that the jobs behind it still wait for those ahead.

One lock guards the whole graph. No body, callback or copy runs under it. Whatever a user's thread
may call is idempotent, so that it can be finished after Ctrl-C; see profiling/_base/interrupts.py.
"""

import functools
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

from stardial._core import slices
from stardial._core.dependencies import (
    link,
    pass_results,
    reads_dropped_temporary,
    unlink,
    wait_for_results,
)
from stardial._core.folds import Folds
from stardial._core.groups import Groups, take_turns
from stardial._core.launched import Launched
from stardial._core.protocols import Replay
from stardial._core.yielding import TASKS_BETWEEN_YIELDS, Yielding
from stardial._memory.access import RW
from stardial._scheduling.idle_workers import IdleWorkers
from stardial._scheduling.policy import Policy
from stardial._tasks.errors import note_origin
from stardial._tasks.failure import Failure
from stardial._tasks.nodes import (
    BLOCKED,
    NO_ACCESSES,
    NO_SUBMISSION,
    READY,
    RELEASED,
    RUNNING,
    Acquire,
    Continuation,
    InternalTask,
    Job,
    Join,
    Node,
    Special,
    Step,
    Submission,
    TrackedData,
    add_edge,
)
from stardial.profiling._accounting.accounts import Accounts
from stardial.profiling._base.errors import ShutDownError, StardialError
from stardial.profiling._base.interrupts import reentered, reentrancy_guard, retry_until_complete
from stardial.profiling._base.locks import new_rlock
from stardial.profiling._base.wait_queue import WaitQueue

if TYPE_CHECKING:
    from stardial._core.tracing import Tracer


class Graph:
    """The unfinished nodes of one runtime, and the edges between them.

    Callers hold `lock` for every method except `locked`, `submit` and `abandon`.
    """

    lock: Any
    _holds_lock: Callable[[], bool]

    def __init__(self, scheduler: Policy, idle_workers: IdleWorkers, accounts: Accounts) -> None:
        self._make_lock()
        self.active: dict[Node, None] = {}
        """What `wait_all` waits for: internal tasks, and jobs until their callbacks have run."""
        self.idle_waiters: list[WaitQueue] = []
        self.held: dict[Node, int] = {}
        """The thread that holds each granted acquire, and each job whose callbacks are running."""
        self.failures: dict[Job, None] = {}
        """The failed jobs whose error nobody has retrieved."""
        self.pending_callbacks: dict[Job, None] = {}
        """Done jobs that have callbacks. Whoever ended them takes them before unlocking."""
        self.discarded: list[Submission] = []
        """The submissions of jobs that will not run. Whoever ended them clears this after
        unlocking, since freeing their arguments may run the user's finalisers.
        """
        self.replays: dict[Job, Replay] = {}
        """The unfinished replays, by the job that holds their data."""
        self.running_replays: dict[Replay, None] = {}
        self.maintenance_queue: SimpleQueue[Any] = SimpleQueue()
        self.closed: str | None = None
        """The reason why nothing may be submitted any more, if there is one."""
        self.broken: StardialError | None = None
        """Set if one of the runtime's threads is gone, so that submitted work may never end."""
        self.cancelling = False
        self.listener: Tracer | None = None
        self.clock = accounts.clock
        self._stamp: Callable[[], Any] = accounts.clock
        """The clock, for a job's times. Compiled code would unbox an `int`, and box it again."""
        self.numbered = 0
        self.counted: tuple[str, ...] = ()
        """The names of the CPU events that each task's `TaskInfo` lists."""
        self.folds = Folds(len(accounts.cpus))
        self.groups = Groups(self.folds, self.enter_own)
        self.launched = [Launched(1 << len(accounts.cpus) + n) for n in range(len(accounts.gpus))]
        """What is queued on each GPU."""
        self._gpus = sum([each.worker_bit for each in self.launched])
        self.maintenance_bit = idle_workers.maintenance_bit
        self._scheduler = scheduler
        self._idle_workers = idle_workers
        self.accounts = accounts
        self._yielding = Yielding(idle_workers, self.launched, accounts.gpus)
        self._next_backpressure_check = self._gpu_jobs_until_yield = 0
        self._any_failure = False
        # The progress of the current change, so that it can be resumed after Ctrl-C.
        self._marking_done: Node | None = None
        self._releasing: deque[Node] = deque()
        self._successors_updated = 0
        """How many successors of `_releasing[0]` have had their blockers decremented."""

    def locked(self) -> Any:
        """Return the lock, for a `with` at the start of a user's call. Refuses re-entry."""
        reentrancy_guard()
        if self._holds_lock():
            raise reentered()
        return self.lock

    def atomically(self, step: Callable[[], object]) -> None:
        """Run an idempotent change. If a signal's exception interrupts it, finish it first."""
        try:
            step()
        except BaseException:
            retry_until_complete(lambda: self._resume(step))
            raise

    def submit(self, job: Job) -> None:
        if self._holds_lock():
            raise reentered()
        listener = self.listener
        if self.numbered >= self._next_backpressure_check:
            self._next_backpressure_check = self.numbered + TASKS_BETWEEN_YIELDS
            if listener is not None:
                listener.apply_backpressure()
            self._yielding.to_shorten(self.active)
        if job.mask & self._gpus:
            self._gpu_jobs_until_yield -= 1
            if self._gpu_jobs_until_yield <= 0:
                self._gpu_jobs_until_yield = self._yielding.to_gpus()
        with self.lock:
            if self.closed is not None:
                raise ShutDownError(f"cannot submit {job.name!r}: {self.closed}")
            if job.accesses and _needs_preparing(job):
                self._prepare(job)
            job.number = self.numbered = self.numbered + 1
            job.submitted = self._stamp() if self.accounts.enabled else None
            if listener is not None and (job.accesses or job.inputs is not None):
                listener.entered(job)
            if self._scheduler.tracks_jobs:
                self._scheduler.submitted(job)
            try:
                self._enter(job)
            except BaseException:  # like `atomically`, but creates no closure in the usual case
                retry_until_complete(
                    functools.partial(self._resume, functools.partial(self._enter, job))
                )
                raise
        if self._any_failure:
            self.discarded.clear()

    def next_number(self) -> int:
        self.numbered += 1
        return self.numbered

    def add(self, node: Acquire | InternalTask) -> None:
        """Add an acquire or an internal task to the graph. Idempotent."""
        if self.groups.open and not node.number:
            for data in node.accesses:
                self.groups.close_around(data, RW)
        self._add_step(node)

    def close_groups(self) -> None:
        """End every group of `COMMUTE` or `REDUX` tasks, so that their effects are complete."""
        if self.groups.open:
            self.atomically(self.groups.close_all)

    def _prepare(self, job: Job) -> None:
        """Check a new job's data, and close or join the groups on it."""
        for data in job.accesses:
            data.check_usable()
        special = job.submission.special
        if special is None:  # its data became irregular after its arguments were bound
            special = Special()
        else:
            job.inputs = job.inputs or []
        for private in special.privates:
            assert isinstance(private.data, TrackedData)
            private.data.check_usable()
        if self.groups.open or special.privates or special.commutes:
            self.atomically(functools.partial(self.groups.admit, job, special))

    def enter_own(self, node: Job | InternalTask) -> None:
        """Add a node of the runtime's own, without closing any group. Idempotent."""
        if isinstance(node, InternalTask):
            self._add_step(node)
            return
        if not node.number:
            node.submitted = self.clock() if self.accounts.enabled else None
            node.number = self.next_number()
            if self.listener is not None:
                self.listener.entered(node)
        if self._scheduler.tracks_jobs and node.notes is None:
            self._scheduler.submitted(node)
        self._enter(node)

    def enter_replayed(self, job: Job) -> None:
        """Add a job whose edges a replay has made. It is not linked to its data. Idempotent."""
        if self._scheduler.tracks_jobs and job.notes is None:
            self._scheduler.submitted(job)
        self.active[job] = None
        if job.state <= READY and not job.blockers and not self._start_job(job):
            self.release(job)

    def wake_workers(self, count: int) -> None:
        self._idle_workers.wake(self._scheduler.workers_with_work(), count)

    def job_for_idle_worker(self, worker_bit: int) -> Job | None:
        for replay in self.running_replays:
            if (job := replay.job_for_idle_worker(worker_bit)) is not None:
                return job
        return None

    def unfinished(self) -> int:
        """Return about how many of the `numbered` nodes have not ended. It needs no lock."""
        return len(self.active) + sum([each.numbers_left() for each in list(self.replays.values())])

    def _add_step(self, node: Acquire | InternalTask) -> None:
        if node.added:
            return
        if not node.number:
            node.submitted, node.number = self.clock(), self.next_number()
            if self.listener is not None:
                self.listener.entered(node)
        if node.state == BLOCKED:
            if type(node) is InternalTask:
                node.mask = self.maintenance_bit
                self.active[node] = None
                if node.after is not None and not node.after.done:
                    add_edge(node.after, node)
            link(node)
        if node.state != RELEASED and not node.blockers and not self._start(node):
            self.release(node)
        node.added = True

    def _enter(self, job: Job) -> None:
        if job.state == BLOCKED and not job.done:
            self.active[job] = None
            if job.accesses:
                link(job)
            if job.inputs is not None:
                for _, producer in job.inputs:
                    if not producer.done:
                        add_edge(producer, job)
                wait_for_results(job)
            if self.cancelling and self._may_cancel(job):
                self._mark_cancelled(job)
        if not job.blockers and job.state != RELEASED:
            if not self._start_job(job):
                self.release(job)
            elif (self._idle_workers.mask | self._idle_workers.looping) & job.mask:
                self._idle_workers.wake(self._scheduler.workers_with_work() & job.mask, 1)
        elif job.mask & self._gpus & self._idle_workers.mask:
            for launched in self.launched:
                if launched.may_be_all_that_block(job):
                    self._idle_workers.wake(launched.worker_bit & job.mask, 1)

    def start_early(self, launched: Launched) -> Job | None:
        """Return a job that a GPU's worker can launch behind its predecessors, if there is one."""
        jobs, worker_bit = launched.unblocked_by_them(), launched.worker_bit
        while jobs:
            job = jobs.pop()
            if job in self.replays or not launched.may_follow(job, self.folds, self._any_failure):
                continue
            special = None if job.inputs is None else job.submission.special
            if special is not None and special.results:
                self._scheduler.shapes_known(job)
            if self._scheduler.takes_early(job, worker_bit):
                if special is not None:
                    self._start_special(job, special, worker_bit)
                pass_results(job)
                job.started_early = True
                if job.submitted is not None:
                    job.push_start = job.push_end = self._stamp()
                return job
        return None

    def withdraw(self, job: Job) -> None:
        """Take back a job that was started early and has had no effect, to start it as usual."""
        job.state, job.started_early = BLOCKED, False
        job.push_start = job.push_end = job.timing = None
        is_dropped = any([replay.has_dropped(job) for replay in self.running_replays])  # noqa: C419
        if (self.cancelling or is_dropped) and self._may_cancel(job):
            self._mark_cancelled(job)
        if not job.blockers and not self._start_job(job):
            self.release(job)
        self.wake_workers(len(self._idle_workers.wakeups))

    def _resume(self, step: Callable[[], object]) -> None:
        """Finish the interrupted change, run `step` again, and wake any worker that was missed."""
        if self._marking_done is not None:
            self._mark_done(self._marking_done)
        if self._releasing:
            self.release(self._releasing[0])
        step()
        self._idle_workers.wake(
            self._scheduler.workers_with_work(), len(self._idle_workers.wakeups)
        )

    def release(self, node: Node) -> int:
        """Remove a node from the graph, with every successor that can then end without running.

        Returns the number of jobs that became ready.
        """
        ready, releasing = 0, self._releasing
        releasing.append(node)
        while releasing:
            node = releasing[0]
            if node.state != RELEASED:
                self._release_data(node)
            successors = node.successors
            if successors is not None:
                for successor in (
                    successors[self._successors_updated :]
                    if self._successors_updated
                    else successors
                ):
                    if successor.blockers > 1:
                        pass
                    elif type(successor) is Job and self._start_job(successor):
                        ready += 1
                    elif type(successor) is Job or not self._start(successor):
                        releasing.append(successor)
                    successor.blockers -= 1
                    self._successors_updated += 1
                node.successors, self._successors_updated = None, 0
            if not node.done:
                if type(node) is Job and node.timing is not None:
                    node.released = self._stamp()
                self._mark_done(node)
            releasing.popleft()
        return ready

    def _release_data(self, node: Node) -> None:
        if node.accesses:
            unlink(node)
        if self._scheduler.tracks_jobs and type(node) is Job:
            self._scheduler.finished(node)
        node.state = RELEASED
        node.accesses = NO_ACCESSES
        if self.listener is not None and type(node) is not Job and isinstance(node, Step):
            self.listener.step_ended(node)

    def release_finished(self, job: Job) -> int:
        """Release a job that a worker has run. Returns the number of jobs that became ready.

        No signal handler runs on a worker's thread, so the usual job can skip the bookkeeping that
        makes `release` resumable. It has at most one successor, and no task has failed.
        """
        if self._any_failure or job.waiters is not None or job.callbacks is not None:
            return self.release(job)
        successors, ready = job.successors, 0
        if successors is None:
            self._release_data(job)
        elif len(successors) == 1 and type(successor := successors[0]) is Job:
            self._release_data(job)
            job.successors = None
            successor.blockers -= 1
            if not successor.blockers:
                ready = 1 if self._start_job(successor) else self.release(successor)
        else:
            return self.release(job)
        if job.timing is not None:
            job.released = self._stamp()
        job.done = True
        self.deactivate(job)
        return ready

    def release_and_wake(self, node: Node) -> None:
        if ready := self.release(node) + self._scheduler.tracks_jobs:
            self._idle_workers.wake(self._scheduler.workers_with_work(), ready)

    def tick(self, elapsed: float) -> None:
        """Tell the scheduler that `elapsed` nanoseconds have passed."""
        if self.active:
            self._scheduler.tick(elapsed)
            self._idle_workers.wake(self._scheduler.workers_with_work(), 1)

    def fail(self, job: Job, error: BaseException, failure: Failure | None = None) -> None:
        job.error, job.failure = error, failure or Failure(job.name, error, cancelled=False)
        self.failures[job] = None
        self._any_failure = True

    def ran_on_a_gpu(self, job: Job) -> bool:
        return job.timing is not None and job.timing.worker >= len(self.accounts.cpus)

    def expect_failures(self) -> None:
        """Note that a job may have to fail before it runs, although no other has failed."""
        self._any_failure = True

    def cancel(self, jobs: Sequence[Job]) -> None:
        """Cancel the jobs that have not started, and stop the replays among them.

        All are marked before any is released, so that none fails because another was cancelled.
        """
        if self.replays:
            replays = [self.replays[job] for job in jobs if job in self.replays]
            jobs = [*jobs, *[job for replay in replays for job in replay.stop()]]
        for job in jobs:
            if job.state < RUNNING and not job.done and self._may_cancel(job):
                self._mark_cancelled(job)
        for job in jobs:
            if job.state == READY and job.done:
                self.release_and_wake(job)  # its entry in the scheduler's queue will be skipped

    def deactivate(self, node: Node) -> None:
        """Stop counting a node as unfinished work, and wake `wait_all` if it was the last."""
        active = self.active
        if node in active:
            del active[node]
            if self.listener is not None and type(node) is Job:
                self.listener.task_ended(node)
        if not active and self.idle_waiters:
            for waiter in self.idle_waiters:
                waiter.put(None)

    def abandon(self, reason: str) -> None:
        """Close the graph in a forked child, where the thread that held the lock does not exist."""
        self._make_lock()
        self.closed, self.broken = reason, ShutDownError(reason)
        self.active, self.failures, self.replays, self.listener = {}, {}, {}, None

    def take_pending_callbacks(self) -> list[Job]:
        jobs, self.pending_callbacks = list(self.pending_callbacks), {}
        return jobs

    def _make_lock(self) -> None:
        lock: Any = new_rlock()  # never taken twice, but an RLock knows its owner
        self.lock, self._holds_lock = lock, lock._is_owned

    def _may_cancel(self, job: Job) -> bool:
        """Return whether a job that has not started can be cancelled.

        A fold is not cancelled, since it completes the work of tasks that have already run. Nor is
        a replay that has failed, since its error would be lost.
        """
        special = job.submission.special
        if self.broken is not None or special is None:
            return True
        return special.fold is None and not (job in self.replays and job in self.failures)

    def _mark_cancelled(self, job: Job) -> None:
        """End a job as cancelled, or with the runtime's error if the runtime has broken down."""
        error = self.broken or CancelledError(f"task {job.name!r} was cancelled")
        job.error, job.failure = error, Failure(job.name, error, cancelled=self.broken is None)
        self._any_failure = True
        self._discard(job)
        self._mark_done(job)

    def _discard(self, job: Job) -> None:
        """Make a job that will not run let go of its body, its arguments and its inputs."""
        self.discarded.append(job.submission)
        job.submission, job.inputs = NO_SUBMISSION, None

    def _mark_done(self, node: Node) -> None:
        """Mark a node done, wake its waiters, and queue its callbacks."""
        self._marking_done, node.done = node, True
        if node.waiters is not None:
            for waiter in node.waiters:
                waiter.put(node)
        if type(node) is Job and node.callbacks is not None:
            self.pending_callbacks[node] = None
        else:
            self.deactivate(node)
        self._marking_done = node.waiters = None

    def _start_job(self, job: Job) -> bool:
        """Give an unblocked job to the scheduler, unless it must first wait for its turn.

        Returns False if it ends without running.
        """
        if job.started_early:
            return True
        if self._any_failure and (job.failure is not None or self._fail_if_input_failed(job)):
            self._discard(job)
            if job in self.replays:
                self.replays[job].end()
            return False
        if job.inputs is not None:
            special = job.submission.special
            if special is not None and job in self.replays:
                return self._start_or_end_replay(job, self.replays[job])
            if special is not None and special.turns:
                blockers = job.blockers
                retry_until_complete(functools.partial(take_turns, job, special))
                if job.blockers > blockers:
                    return True
            if special is not None:
                if special.results:
                    self._scheduler.shapes_known(job)
                self._start_special(job, special)
            pass_results(job)
        job.state = READY
        if job.submitted is None:
            self._scheduler.push(job)
        else:
            job.push_start = self._stamp()
            self._scheduler.push(job)
            job.push_end = self._stamp()
        return True

    def _start_or_end_replay(self, job: Job, replay: Replay) -> bool:
        """Begin a replay, or end it if its tasks have run. Returns False if it has ended.

        A replay's job is unblocked twice: when it has its data, and when its tasks have run.
        """
        if replay.is_complete():
            self._discard(job)
            replay.end()
            return False
        retry_until_complete(replay.begin)
        return True

    def _start_special(self, job: Job, special: Special, taken_by: int = 0) -> None:
        if special.fold is not None:
            self.folds.place(job, special.fold[0], special.fold[2], taken_by)
        if special.results or reads_dropped_temporary(job):
            job.rank |= 1

    def _start(self, node: Node) -> bool:
        """Start an unblocked node that is not a job. Returns False if it is already over."""
        if type(node) is Join:
            return False
        if type(node) is Continuation:
            node.state = READY
            self.maintenance_queue.put(functools.partial(node.run, node))
            return True
        assert isinstance(node, Step)
        node.ready = self.clock()
        if isinstance(node, InternalTask):
            if node.state == BLOCKED and not node.is_slow():
                node.run()
                return False
            node.state = READY
            self.maintenance_queue.put(node)
            return True
        assert isinstance(node, Acquire)
        if node.abandoned:
            return False
        node.state = RUNNING
        self.held[node] = node.thread
        self._mark_done(node)
        return True

    def _fail_if_input_failed(self, job: Job) -> bool:
        special = job.submission.special
        if special is not None and special.fold is not None:
            # It raises nothing of its own, since the failure is that of another task.
            data, token, _ = special.fold
            job.failure = token.failure or slices.failure_of(data)
            if job.failure is not None:
                job.error = job.failure.dependency_error(f"task {job.name!r}", "its inputs")
            return job.failure is not None
        for result in () if special is None else special.results:
            if result.failure is not None:
                return self._fail_for_input(job, result.failure, f"the {result.data.name}")
            if result.refusal is not None:
                error = TypeError(
                    f"{job.name!r} cannot use the {result.data.name}: {result.refusal}"
                )
                note_origin(error, job.submission)
                self.fail(job, error)
                return True
        for data, mode in job.accesses.items():
            if mode.reads and (failure := slices.failure_of(data)) is not None:
                return self._fail_for_input(job, failure, f"handle {data.name!r}")
        for _, producer in job.inputs or ():
            if producer.failure is not None:
                return self._fail_for_input(
                    job, producer.failure, f"the result of {producer.name!r}"
                )
        return False

    def _fail_for_input(self, job: Job, failure: Failure, needed: str) -> bool:
        error = failure.dependency_error(f"task {job.name!r}", needed)
        note_origin(error, job.submission)
        self.fail(job, error, failure)
        return True


def _needs_preparing(job: Job) -> bool:
    for data in job.accesses:  # noqa: SIM110 - a generator would slow every submission
        if data.unusable is not None or data.irregular:
            return True
    return False
