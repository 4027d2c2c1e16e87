"""The user's reference to a submitted task."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, Generic, NamedTuple, TypeVar

from stardial._core.dispatch import Dispatcher
from stardial._core.graph import Graph
from stardial._core.store import Store
from stardial._core.waits import Waits, deadline_after
from stardial._tasks.nodes import CAPTURED, RUNNING, Job, Node, Result
from stardial.profiling._accounting.info import TaskInfo
from stardial.profiling._base.interrupts import reentrancy_guard
from stardial.profiling._base.timespec import Timespec
from stardial.profiling._base.wait_queue import WaitQueue
from stardial.profiling._format.timing import NOT_MEASURED
from stardial.workers._probe_results import ProbeResults

T = TypeVar("T")


class Engine(NamedTuple):
    """The parts of the core that a `Task` calls."""

    graph: Graph
    dispatcher: Dispatcher
    waits: Waits


class AsData(NamedTuple):
    """A task's result, once the task has been passed in the place of a handle."""

    store: Store
    result: Result
    engine: Engine

    def retrieve(self, timeout: float | None) -> None:
        self.result.data.is_seen_by_program = True
        # A body or a callback does not wait for the writers, which may well need its worker.
        on_worker = threading.get_ident() in self.engine.dispatcher.bits
        if self.result.is_written and self.result.refusal is None and not on_worker:
            self.store.bring_up_to_date(self.result.data, timeout)


class Task(Generic[T]):
    """The result of `Runtime.submit`. As an argument of another task, it stands for its result."""

    __slots__ = ("__weakref__", "_as_data", "_engine", "_job", "_retrieved")

    def __init__(self, engine: Engine, job: Job) -> None:
        self._engine = engine
        self._job = job
        self._as_data: AsData | None = None

    @property
    def name(self) -> str:
        """The name of its function, or the name given to its codelet."""
        return self._job.name

    def __repr__(self) -> str:
        job = self._job
        if job.state == CAPTURED:
            state = "captured"
        elif not job.done:
            state = "running" if job.state == RUNNING else "pending"
        else:
            state = "cancelled" if job.cancelled else "done" if job.error is None else "failed"
        return f"<Task {job.name!r} {state}>"

    def result(self, timeout: float | None = None) -> T:
        """Wait, and return what the body returned or raise what it raised.

        If other tasks were given this one to write, it also waits for those.
        """
        deadline = None if timeout is None else deadline_after(timeout)
        error = self.exception(timeout)
        if error is not None:
            try:
                raise error
            finally:
                del self, error  # Otherwise the traceback would keep them in a reference cycle.
        self._retrieved = True  # it is otherwise unset, to save time in `__init__`
        if self._as_data is not None:
            self._as_data.retrieve(
                None if deadline is None else max(0, deadline - time.monotonic())
            )
        result: T = self._job.result
        return result

    def exception(self, timeout: float | None = None) -> BaseException | None:
        """Wait, and return what the body raised. Raises `CancelledError` if it was cancelled."""
        job = self._job
        if not job.done:
            self._engine.waits.until_done(job, timeout, f"task {job.name!r}")
        if job.error is not None:
            if job.cancelled:
                raise job.error.with_traceback(None)
            with self._engine.graph.locked():
                self._engine.graph.failures.pop(job, None)
        return job.error

    def __await__(self) -> Generator[Any, None, T]:
        """Wait in asyncio, as `result` does.

        Cancelling the wait cancels the task if it has not started.
        """
        if not self._job.done:
            import asyncio  # the caller has already imported it, and `import stardial` should not

            loop, ended = asyncio.get_running_loop(), asyncio.Event()

            def wake(_: object) -> None:
                with contextlib.suppress(RuntimeError):  # the loop has closed, and nobody waits
                    loop.call_soon_threadsafe(ended.set)

            self.add_done_callback(wake)
            try:
                yield from ended.wait().__await__()
            except asyncio.CancelledError:
                self.cancel()
                raise
        return self.result()

    def done(self) -> bool:
        """Return whether the task has succeeded, failed or been cancelled."""
        return self._job.done

    def cancel(self) -> bool:
        """Cancel the task unless it has started, and return whether it is cancelled."""
        self._engine.dispatcher.cancel([self._job])
        return self.cancelled()

    def cancelled(self) -> bool:
        return self._job.done and self._job.cancelled

    def add_done_callback(self, fn: Callable[[Task[T]], object]) -> None:
        """Call `fn(task)` on the thread that ends the task, or at once if it has already ended.

        It runs in a copy of the caller's context. An exception from `fn` is logged.
        """
        if not callable(fn):
            raise TypeError(f"a callback is a callable, not {type(fn).__name__}")
        job, callback = self._job, functools.partial(contextvars.copy_context().run, fn, self)
        with self._engine.graph.locked():
            if not job.done:
                job.callbacks = job.callbacks or []
                job.callbacks.append(callback)
                return
        self._engine.dispatcher.run_callback(job, callback)

    @property
    def profiling_info(self) -> TaskInfo | None:
        """The times of its phases so far, or `None` if profiling was off at its submission."""
        job = self._job
        with self._engine.graph.locked():
            if job.submitted is None:
                return None
            times = _phase_times(job)
            worker_id = None if job.timing is None else job.timing.worker
        fields: dict[str, Any] = {
            name: Timespec(ns) for name, ns in times.items() if ns is not None
        }
        probed = job.probed or ProbeResults()
        if probed.counts is not None:
            fields["counters"], fields["unavailable"] = map(dict, probed.counts)
        elif names := self._engine.graph.counted:
            fields["counters"] = dict.fromkeys(names)
            fields["unavailable"] = dict.fromkeys(names, _NOT_COUNTED)
        if reason := self._kernel_time_into(fields):
            fields["unavailable"] = fields.get("unavailable", {}) | {"kernel_time": reason}
        return TaskInfo(
            worker_id=worker_id,
            instrumented=probed.instrumented,
            launches=tuple(probed.launches),
            **fields,
        )

    def _kernel_time_into(self, fields: dict[str, Any]) -> str | None:
        """Add `kernel_time` to the fields, or return why it is unknown for a task that has run."""
        timing, accounts = self._job.timing, self._engine.graph.accounts
        if timing is None:
            return None
        account = accounts.workers[timing.worker]
        if timing.kernel == NOT_MEASURED and account.kernels.unavailable is None:
            with reentrancy_guard():
                accounts.update_kernel_times()
        if timing.kernel == NOT_MEASURED:
            return account.kernels.unavailable or _NOT_REPORTED
        fields["kernel_time"] = Timespec(timing.kernel)
        return None


_NOT_REPORTED = "profiling was off at its end, or CUPTI keeps its records until later GPU work ends"
_NOT_COUNTED = "no CPU worker has run this task with profiling on and its counters open"


def _phase_times(job: Job) -> dict[str, int | None]:
    """Return the job's times in nanoseconds, under the names of `TaskInfo`'s fields."""
    times = {
        "submit_time": job.submitted,
        "push_start_time": job.push_start,
        "push_end_time": job.push_end,
    }
    if (timing := job.timing) is not None:
        times |= {
            # The worker reads the clock before it has the lock, and so perhaps before the push.
            "pop_start_time": max(timing.pop, job.push_end or 0),
            "pop_end_time": timing.popped,
            "acquire_data_start_time": timing.popped,
            "acquire_data_end_time": timing.acquired,
            "start_time": timing.start,
            "end_time": timing.end,
            "release_data_start_time": timing.release,
            "release_data_end_time": job.released,
            "preempted_time": None if timing.preempted == NOT_MEASURED else timing.preempted,
        }
    if job.callback_span is not None:
        times["callback_start_time"], times["callback_end_time"] = job.callback_span
    return times


def as_completed(tasks: Iterable[Task[T]], timeout: float | None = None) -> Iterator[Task[T]]:
    """Yield each task once, as it ends. `timeout` counts from this call, for all of them."""
    left: dict[Node, Task[T]] = {}
    for task in tasks:
        if not isinstance(task, Task):
            raise TypeError(f"as_completed() takes Tasks, not {type(task).__name__}")
        left[task._job] = task
    return _completions(left, deadline_after(timeout))


def _completions(left: dict[Node, Task[T]], deadline: float) -> Iterator[Task[T]]:
    queue = WaitQueue()
    try:
        yield from _as_they_end(left, queue, deadline)
    finally:
        for job, task in left.items():
            task._engine.waits.unsubscribe(job, queue)


def _as_they_end(left: dict[Node, Task[T]], queue: WaitQueue, deadline: float) -> Iterator[Task[T]]:
    for job in [job for job, task in left.items() if not task._engine.waits.subscribe(job, queue)]:
        yield left.pop(job)
    if left:
        block = next(iter(left.values()))._engine.waits.block
        while left:
            if (job := block(queue, left, deadline, f"{len(left)} more task(s)")) in left:
                yield left.pop(job)
