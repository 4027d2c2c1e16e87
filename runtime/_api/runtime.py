"""`Runtime`, the object that a user creates, submits tasks to and shuts down."""

from __future__ import annotations

import concurrent.futures
import functools
import itertools
import logging
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from sys import _getframe
from threading import get_ident
from types import TracebackType
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar

import numpy as np

from stardial._api import life_cycle, summaries
from stardial._api import settings as _settings
from stardial._api.components import start_components
from stardial._api.executor import Executor
from stardial._api.handle import Handle
from stardial._api.task import Task
from stardial._memory.interfaces.arrays import DeferredInterface, NumpyInterface, without_memory
from stardial._memory.interfaces.base import DataInterface
from stardial._scheduling.scheduler import Scheduler
from stardial._tasks.nodes import TrackedData
from stardial.profiling import ProfileError, Profiler
from stardial.profiling._api import current
from stardial.profiling._base.clock import host_clock
from stardial.profiling._base.progress import ProgressBar
from stardial.workers import Worker
from stardial.workers._device import Order

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

    from stardial._api.capture import TaskGraph
    from stardial.profiling._recording.writer import TraceWriter

T = TypeVar("T")

_log = logging.getLogger("stardial")
_SMALLEST_TEMPORARY = 1 << 16  # bytes; deferring a smaller array would only slow its tasks


class Runtime:
    """Starts worker threads, and runs the submitted tasks on them.

    An argument that is left at `None` is read from the environment, or else takes its default.

    Args:
        ncpu: CPU workers; by default one for each core that no CUDA worker takes.
        ncuda: CUDA workers, one per GPU; by default all GPUs.
        sched: `"dmda"` (the default with a GPU), `"prio"` (without), `"lws"`, `"eager"`, or a
            `Scheduler` of your own.
        profiling: whether the accounts start enabled.
        limit_cuda_mem: the MiB of each GPU that data may take; at most, and by default, 90% of
            what is free.
        preemption: `"auto"` (the default) watches a GPU only while another process is on it;
            `"on"` and `"off"` always and never.
        trace: the path of a profile to record; a run is added to one that exists.
        probes: the names of the probes to run, such as `["pcie", "energy"]`; one that cannot work
            gives a warning.
        counters: the CPU events to count in each task, under PAPI's names or perf's.
        probe_share: the fraction of each codelet's GPU tasks that the `stalls` and `metrics`
            probes measure; by default 0.01.
        limit_max_submitted_tasks: `submit` waits while this many tasks are unfinished; by default
            2,000,000.
        check_access: whether to fail a task that changes an `sd.R` argument. This is slow.
        clock: returns monotonic integer nanoseconds; by default `time.monotonic_ns`.
    """

    def __init__(
        self,
        ncpu: int | None = None,
        ncuda: int | None = None,
        *,
        sched: str | Scheduler | None = None,
        profiling: bool | None = None,
        limit_cuda_mem: int | None = None,
        preemption: Literal["auto", "on", "off"] | bool | None = None,
        trace: str | os.PathLike[str] | None = None,
        probes: str | Iterable[str] | None = None,
        counters: str | Iterable[str] | None = None,
        probe_share: float | None = None,
        limit_max_submitted_tasks: int | None = None,
        check_access: bool | None = None,
        clock: Callable[[], int] | None = None,
    ) -> None:
        settings = _settings.resolve(
            ncpu,
            ncuda,
            sched,
            profiling,
            limit_cuda_mem,
            preemption,
            trace,
            probes,
            counters,
            probe_share,
            limit_max_submitted_tasks,
            check_access,
        )
        clock = host_clock if clock is None else clock
        if not isinstance(clock(), int):
            raise TypeError("clock must return integer nanoseconds, as time.monotonic_ns does")
        trace_writer = self._open_trace_writer(settings.trace, trace is not None)
        self._components = components = start_components(settings, clock, trace_writer)
        self._engine, self._graph = components.engine, components.engine.graph
        self._accounts, self._store = components.accounts, components.store
        self._bind = components.binder.bind
        self._dispatcher = components.engine.dispatcher
        self._submit, self._limit = self._graph.submit, self._dispatcher.limit
        self._profiler = Profiler(components.accounts)
        self._capturing: dict[int, TaskGraph] = {}
        self._unnamed = itertools.count()
        current.make_newest(components.accounts)
        summarise = functools.partial(summaries.write_summaries, self._profiler, settings.summaries)
        self._life_cycle = life_cycle.LifeCycle(self, components, summarise)

    @property
    def workers(self) -> tuple[Worker, ...]:
        """The CPU workers, then the CUDA workers. A worker's `id` is its index here."""
        return self._components.workers

    @property
    def profiler(self) -> Profiler:
        """The functions of `stardial.profiling`, bound to this runtime."""
        return self._profiler

    def __repr__(self) -> str:
        state = "" if self._graph.closed is None else ", shut down"
        return f"<Runtime ncpu={len(self._accounts.cpus)}, ncuda={len(self._accounts.gpus)}{state}>"

    def register(self, array: Any, name: str | None = None) -> Handle:
        """Register an array or a sparse matrix, and return its handle. It is not copied.

        It may be NumPy's, SciPy's, CuPy's, Numba's, PyTorch's or JAX's, on the host or on a GPU.
        """
        found = self._store.recognise(array)
        handle = self._new_handle(found.interface, name)
        found.give_to(handle._data)
        self._store.register(handle, handle._data)
        return handle

    def empty(
        self,
        shape: int | Sequence[int],
        dtype: DTypeLike = np.float64,
        name: str | None = None,
        *,
        order: Order = "C",
    ) -> Handle:
        """Return a handle to a new array. Its contents are arbitrary, and not copied, until set."""
        # The small array makes NumPy check `order`, and its flags show what that means.
        like, layout = without_memory(shape, dtype), np.empty((2, 2), bool, order)
        if like.nbytes < _SMALLEST_TEMPORARY:
            handle = self._new_handle(NumpyInterface(np.empty(shape, dtype, order)), name)
            self._store.register(handle, handle._data)
        else:
            interface = DeferredInterface(like, "C" if layout.flags.c_contiguous else "F")
            handle = self._new_handle(interface, name)
            self._store.add_temporary(handle, handle._data)
        return handle

    def release_memory(self) -> int:
        """Give the device memory that no handle is using back to the GPUs, and return its bytes."""
        return self._store.maintenance.release_memory()

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Task[T]:
        """Run a codelet, or any callable, after the tasks whose data or results it uses."""
        try:
            caller = _getframe(1)
        except ValueError:  # it was called from C
            caller = None
        if self._capturing and (capture := self._capturing.get(get_ident())) is not None:
            return capture._record(fn, args, kwargs, caller)
        job = self._bind(fn, args, kwargs, caller)
        if len(self._graph.active) >= self._limit:  # tested here too, to save a call for each task
            self._dispatcher.await_room()
        self._submit(job)
        return Task(self._engine, job)

    def capture(self) -> AbstractContextManager[TaskGraph]:
        """Give a `with` block a graph, which records this thread's submissions for replay."""
        from stardial._api.capture import TaskGraph  # most programs need not load it

        return TaskGraph(self.empty, self._components, self._capturing)._capture()

    def executor(self) -> concurrent.futures.Executor:
        """Return an `Executor` that submits here. Its `shutdown` leaves the runtime running."""
        return Executor(self, self._engine, self._bind, len(self._accounts.cpus))

    def wait_all(self, *, progress: bool = False) -> None:
        """Wait for all tasks and callbacks, and raise the first failure that nobody retrieved.

        With `progress`, a long wait shows a bar on stderr, if that is a terminal.
        """
        if (capture := self._capturing.get(get_ident())) is not None:
            capture._warn_of_wait()
        graph = self._graph
        ended_before = graph.numbered - graph.unfinished() if progress else 0
        with ProgressBar("tasks", progress) as bar:

            def tick() -> None:
                total = graph.numbered - ended_before
                bar.update(max(0, total - graph.unfinished()), total)

            self._engine.waits.until_idle("all tasks", tick if progress else None)
        self._life_cycle.raise_first_failure()

    def shutdown(self, cancel_pending: bool = False) -> None:
        """Wait for the tasks, bring every array up to date, and stop the workers and accounts.

        Raises as `wait_all` does, or `DataLostError` for an array that stays stale. With
        `cancel_pending`, unstarted tasks are cancelled first.
        """
        was_running = not self._components.stopped
        self._life_cycle.close(cancel_pending)
        self._life_cycle.raise_first_failure()
        if was_running and (error := self._graph.broken or self._store.loss):
            raise error

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        exc_type: type[BaseException] | None,
        exc: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if exc is None:
            self.shutdown()
        else:
            self._life_cycle.close_and_log(cancel_pending=True)

    def _open_trace_writer(self, path: Path | None, is_argument: bool) -> TraceWriter | None:
        """Open the trace. A bad path is an error if it was an argument, and otherwise a warning."""
        if path is None:
            return None
        from stardial.profiling._recording.writer import TraceWriter

        try:
            return TraceWriter.into_file(path)
        except ProfileError as error:
            if is_argument:
                raise
            _log.warning("stardial: nothing is traced: %s", error)
            return None

    def _new_handle(self, interface: DataInterface, name: str | None) -> Handle:
        if name is None:
            name = f"data{next(self._unnamed)}"
        elif not isinstance(name, str):
            raise TypeError(f"name must be a str, not {type(name).__name__}")
        handle = Handle(self._store, TrackedData(interface, name, 0))
        handle._runtime = self
        return handle


def live() -> list[Runtime]:
    """Return the runtimes that accept tasks, oldest first."""
    runtimes = [each.runtime() for each in life_cycle.running.copy()]
    return [each for each in runtimes if each is not None and each._graph.closed is None]
