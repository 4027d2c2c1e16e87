"""Presents a runtime as a `concurrent.futures.Executor`."""

import concurrent.futures
import contextlib
import contextvars
import inspect
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from types import FrameType
from typing import Any, TypeVar

from stardial._api.task import Engine, Task
from stardial._core.waits import deadline_after
from stardial._tasks.nodes import Job
from stardial.profiling._base.errors import ShutDownError
from stardial.profiling._base.locks import new_rlock

T = TypeVar("T")
_INTERMEDIARIES = (__name__, "concurrent.futures.", "asyncio.")


class _TaskFuture(Future[T]):
    """A future that is cancelled exactly when its task is."""

    def __init__(self, task: Task[T]) -> None:
        super().__init__()
        self._task = task

    def cancel(self) -> bool:
        return self._task.cancel() and super().cancel()

    def running(self) -> bool:
        return self._task._job.has_started and not self.done()

    def __repr__(self) -> str:
        return f"<Future of {self._task!r}>"

    def result(self, timeout: float | None = None) -> T:
        try:
            # `Future.result` would return `None` for an exception that is falsy.
            if (error := self.exception(timeout)) is not None:
                raise error
            return super().result()
        finally:
            # Otherwise the error's traceback would keep them in a reference cycle.
            self = error = None  # type: ignore[assignment]

    def add_done_callback(self, fn: Callable[[Future[T]], object]) -> None:
        context = contextvars.copy_context()
        super().add_done_callback(lambda future: context.run(fn, future))

    def exception(self, timeout: float | None = None) -> BaseException | None:
        return super().exception(self._await_task(timeout))

    def _await_task(self, timeout: float | None) -> float | None:
        """Wait through the runtime, so that a deadlock raises an error. Returns the time left."""
        deadline, job = deadline_after(timeout), self._task._job
        if not job.done:
            self._task._engine.waits.until_done(job, timeout, f"task {job.name!r}")
        if job.cancelled:
            super().cancel()  # Ctrl-C may have interrupted `follow`
        return None if timeout is None else max(0, deadline - time.monotonic())

    def follow(self, task: Task[T]) -> None:
        """Copy the outcome of the finished task into this future."""
        if task.cancelled():
            super().cancel()
            self.set_running_or_notify_cancel()  # wakes concurrent.futures.wait()
        elif (error := task.exception()) is not None:
            self.set_exception(error)
        else:
            self.set_result(task.result())


def _caller() -> FrameType | None:
    """Return the frame that called `submit`, directly or through `map` or asyncio."""
    frame = inspect.currentframe()
    while frame is not None and str(frame.f_globals.get("__name__")).startswith(_INTERMEDIARIES):
        frame = frame.f_back
    return frame


class Executor(concurrent.futures.Executor):
    """Submits to a runtime. Shutting it down ends only its own tasks, and not the runtime."""

    def __init__(
        self, runtime: object, engine: Engine, bind: Callable[..., Job], workers: int
    ) -> None:
        self._runtime = runtime  # which would shut down if nothing referred to it
        self._max_workers = max(1, workers)  # Dask, among others, reads this of any pool
        self._engine = engine
        self._bind = bind
        self._lock = new_rlock()  # a signal handler may shut it down
        self._open = True
        self._pending: set[_TaskFuture[Any]] = set()

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        job = self._bind(fn, args, kwargs, _caller())
        task: Task[T] = Task(self._engine, job)
        future = _TaskFuture(task)
        self._engine.dispatcher.await_room()  # not under the lock, which `shutdown` needs
        with self._lock:
            if not self._open:
                raise ShutDownError("cannot schedule new futures after shutdown")
            self._engine.graph.submit(job)
            task.add_done_callback(future.follow)
            self._pending.add(future)
        Future.add_done_callback(future, self._pending.discard)
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._lock:
            self._open = False
            pending = self._pending.copy()
        if cancel_futures:
            self._engine.dispatcher.cancel([future._task._job for future in pending])
        for future in pending if wait else ():
            with contextlib.suppress(CancelledError):
                future.exception()
