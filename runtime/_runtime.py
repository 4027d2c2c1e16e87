"""The runtime: what a user makes, submits to and shuts down."""

from __future__ import annotations

import atexit
import concurrent.futures
import itertools
import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from types import TracebackType
from typing import Any, Literal, Self, TypeVar

import attrs
import numpy as np
from numpy.typing import DTypeLike, NDArray

from stardial import _settings, _stats
from stardial._binding import Binder
from stardial._crew import Crew, describe_workers
from stardial._data import ON_HOST, Data
from stardial._dispatch import Dispatcher
from stardial._executor import Executor
from stardial._graph import Graph
from stardial._handle import Handle
from stardial._mover import Movers
from stardial._scheduling import choice
from stardial._scheduling.scheduler import Scheduler
from stardial._sleepers import Sleepers
from stardial._store import Store
from stardial._task import Engine, Task
from stardial._tracing import Tracer
from stardial._waits import Waits
from stardial.profiling import ProfileError, Profiler, _current, _machine
from stardial.profiling._errors import DeadlockError, StardialError
from stardial.profiling._interrupts import alone
from stardial.profiling._profiler import Books
from stardial.profiling._progress import ProgressBar
from stardial.profiling._recorder import Recorder
from stardial.workers import Worker, _discovery
from stardial.workers._device import Order

T = TypeVar("T")

_log = logging.getLogger("stardial")
_live: dict[Runtime, None] = {}


class Runtime:
    """Starts the workers. An argument left at `None` comes from the environment, or its default.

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
        probes: the names of those to run, such as `["pcie", "energy"]`; one that cannot work
            gives a warning.
        counters: the CPU events to count in each task, under PAPI's names or perf's.
        probe_share: the part of each codelet's GPU tasks that `stalls` and `metrics` take: 0.01.
        limit_max_submitted_tasks: `submit` waits while this many are unfinished: 2,000,000.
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
        )
        clock = time.monotonic_ns if clock is None else clock
        if not isinstance(clock(), int):
            raise TypeError("clock must return integer nanoseconds, as time.monotonic_ns does")
        self._recorder = recorder = self._open_recorder(settings.trace, trace is not None)
        devices = _discovery.open_devices(settings.ncuda, clock)
        ncpu = settings.ncpu
        if ncpu is None:
            ncpu = max(1, _machine.core_count() - len(devices))
        if not (ncpu or devices):
            raise ValueError("a runtime needs a worker, but ncpu is 0 and no GPU is used")

        self._summaries = settings.summaries
        self._books = books = Books(ncpu, len(devices), clock, settings.profiling)
        self._profiler = Profiler(books)
        settings = attrs.evolve(
            settings, sched=(sched := settings.sched or choice.default(len(devices)))
        )
        sleepers, self._movers = Sleepers(len(books.workers)), Movers(ncpu)
        self._workers = workers = describe_workers(books)
        names = [device.name for device in devices]
        scheduler, self._models = choice.make(sched, workers, names, books, sleepers, self._movers)
        self._graph = graph = Graph(scheduler, sleepers, books)
        graph.counted = settings.counters
        dispatcher = Dispatcher(graph, scheduler, sleepers, clock, settings.max_submitted)
        self._submit = dispatcher.submit_when_there_is_room
        self._engine = Engine(graph, dispatcher, Waits(graph, dispatcher))
        self._crew = Crew(settings, workers, devices, books, dispatcher, sleepers, recorder)
        self._store = Store(*self._engine, tuple(self._crew.memories))
        memories = self._crew.memories
        self._bind = Binder(self._engine, self._store, ncpu, memories, self._models).bind
        self._unnamed = itertools.count()
        self._stopping = threading.Lock()
        self._stopped = False
        self._child_exit: Any = None
        try:
            self._store.start(len(workers), ticks=sched == "dmda" and len(devices) + bool(ncpu) > 1)
            for memory in memories:
                memory.copied = None if self._models is None else self._models.copied
            if sched == "dmda":
                self._movers.start(memories, graph.lock)
            self._crew.start()
            if recorder is not None:
                graph.listener = Tracer(recorder, books, graph.next_number)
                recorder.start(books, names, settings.recorded())
        except BaseException:
            self._summaries = {}
            self._stop()
            raise
        _current.make_newest(books)
        _live[self] = None
        # Registered after the GPUs were opened, so that it runs before Numba's own clean-up.
        atexit.register(self._at_exit)
        self._child_exit = _at_child_exit(self._at_exit)

    @property
    def workers(self) -> tuple[Worker, ...]:
        """The CPU workers, then the CUDA workers. A worker's `id` is its place here."""
        return self._workers

    @property
    def profiler(self) -> Profiler:
        """The calls of `stardial.profiling`, for this runtime."""
        return self._profiler

    def __repr__(self) -> str:
        state = "" if self._graph.closed is None else ", shut down"
        return f"<Runtime ncpu={len(self._books.cpus)}, ncuda={len(self._books.gpus)}{state}>"

    def register(self, array: NDArray[Any], name: str | None = None) -> Handle:
        """Put an array in the runtime's care. It is used in place, not copied."""
        if not isinstance(array, np.ndarray) or hasattr(array, "mask"):
            raise TypeError(
                f"register() takes a plain NumPy array, not {type(array).__name__}; "
                "convert it with np.asarray()"
            )
        return self._register(array.view(np.ndarray), name, ON_HOST)

    def empty(
        self,
        shape: int | Sequence[int],
        dtype: DTypeLike = np.float64,
        name: str | None = None,
        *,
        order: Order = "C",
    ) -> Handle:
        """A handle to a new array. Its contents are arbitrary, and never copied, until written."""
        array = np.empty(shape, dtype, order)
        return self._register(array, name, 0)

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Task[T]:
        """Run a codelet, or any callable, after the tasks whose data or results it uses."""
        job = self._bind(fn, args, kwargs)
        self._submit(job)
        return Task(self._engine, job)

    def executor(self) -> concurrent.futures.Executor:
        """An `Executor` that submits here. Its `shutdown` leaves the runtime running."""
        return Executor(self._engine, self._bind, len(self._books.cpus))

    def wait_all(self, *, progress: bool = False) -> None:
        """Wait for all tasks and callbacks, and raise the first failure that nobody retrieved.

        With `progress`, a long wait shows a bar on stderr, if that is a terminal.
        """
        graph = self._graph
        over = graph.numbered - len(graph.active)
        with ProgressBar("tasks", progress) as bar:

            def tick() -> None:
                total = graph.numbered - over
                bar.update(total - len(graph.active), total)

            self._engine.waits.until_idle("all tasks", tick)
        self._raise_first_failure()

    def shutdown(self, cancel_pending: bool = False) -> None:
        """Wait for the tasks, bring every array up to date, and stop the workers and accounts.

        Raises as `wait_all` does, or `DataLostError` for an array that stays stale. With
        `cancel_pending`, unstarted tasks are cancelled first.
        """
        was_running = not self._stopped
        self._close(cancel_pending)
        self._raise_first_failure()
        if was_running and (trouble := self._graph.broken or self._store.loss):
            raise trouble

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
            self._shut_down_and_log(cancel_pending=True)

    def _open_recorder(self, path: Path | None, by_name: bool) -> Recorder | None:
        """A wrong path is an error in a call, but from the environment only a warning."""
        try:
            return None if path is None else Recorder.into_file(path)
        except ProfileError as error:
            if by_name:
                raise
            _log.warning("stardial: nothing is traced: %s", error)
            return None

    def _register(self, array: NDArray[Any], name: str | None, valid: int) -> Handle:
        if name is None:
            name = f"data{next(self._unnamed)}"
        elif not isinstance(name, str):
            raise TypeError(f"name must be a str, not {type(name).__name__}")
        handle = Handle(self._store, Data(array, name, _order_of(array), valid))
        self._store.register(handle, handle._data)
        return handle

    def _close(self, cancel_pending: bool) -> None:
        graph, dispatcher, waits = self._engine
        lock = graph.locked()
        if graph.closed is None and threading.get_ident() in dispatcher.bits:
            raise DeadlockError("shutdown() waits for every task and callback, so none may call it")
        try:
            if cancel_pending:
                dispatcher.cancel(None)
            while graph.closed is None:  # a task may submit more until the last has ended
                waits.until_idle("all tasks")
                with lock:
                    if not graph.active:
                        graph.closed = "the runtime has shut down"
        except StardialError as error:
            if error is not graph.broken:  # then what data there is still goes home
                raise
        finally:
            graph.cancelling = False
        self._stop()

    def _stop(self) -> None:
        """Each step is safe to repeat, so a shutdown that Ctrl-C cut short can be finished."""
        with alone(), self._stopping:
            if self._stopped:
                return
            self._crew.stop()
            self._movers.stop()
            self._store.stop()
            self._crew.release_devices()
            self._books.close()
            self._crew.probes.stop()  # its last samples may take a while, which is no worker's time
            if self._recorder is not None:
                self._graph.listener = None
                self._recorder.close()
            if self._models is not None:
                self._models.save()
            self._stopped = True
            _live.pop(self, None)
            atexit.unregister(self._at_exit)
            if self._child_exit is not None:
                self._child_exit.cancel()
        _stats.write_summaries(self._profiler, self._summaries)

    def _raise_first_failure(self) -> None:
        with self._graph.locked():
            failed, self._graph.failures = self._graph.failures, {}
        if failed:
            error = min(failed, key=lambda job: job.number).error
            assert error is not None
            raise error

    def _shut_down_and_log(self, cancel_pending: bool) -> None:
        try:
            self._close(cancel_pending)
        except Exception:
            _log.exception("stardial: the runtime could not shut down")
        try:
            self._raise_first_failure()
        except BaseException:
            _log.exception("stardial: a task failed, and nobody retrieved its error")

    def _at_exit(self) -> None:
        """Whoever pressed Ctrl-C wants the program to end, unless it was at a prompt."""
        interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
        self._shut_down_and_log(cancel_pending=interrupted and not hasattr(sys, "ps1"))


def live() -> list[Runtime]:
    """Those that take work, oldest first."""
    return [runtime for runtime in _live.copy() if runtime._graph.closed is None]


def _at_child_exit(function: Callable[[], None]) -> Any:
    """A `multiprocessing` child leaves without running `atexit`, but runs its own finalisers."""
    util = sys.modules.get("multiprocessing.util")
    if util is None or sys.modules["multiprocessing"].parent_process() is None:
        return None
    return util.Finalize(None, function, exitpriority=100)


def _order_of(array: NDArray[Any]) -> Order:
    """Fortran for an array whose first axis is the fastest, even a strided slice of one."""
    strides = [abs(step) for step, size in zip(array.strides, array.shape, strict=True) if size > 1]
    return "F" if len(strides) > 1 and all(a < b for a, b in itertools.pairwise(strides)) else "C"


def _disown_after_fork() -> None:
    """A child has none of the threads, so it must neither submit nor wait for them at exit."""
    for runtime in _live:
        atexit.unregister(runtime._at_exit)
        runtime._graph.abandon("the runtime belongs to the parent process; create one in the child")
        runtime._stopped = runtime._books.closed = True
    _live.clear()
    _current.make_newest(None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_after_fork)
