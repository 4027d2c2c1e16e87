"""`TaskGraph`, which records a runtime's submissions once and then replays them."""

from __future__ import annotations

import contextlib
import operator
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from sys import _getframe
from typing import Any, Self

import numpy as np

from stardial._api.codelet import Codelet
from stardial._api.components import RuntimeComponents
from stardial._api.handle import Handle
from stardial._api.task import Task
from stardial._core.replay.as_jobs import JobGraph, JobReplay
from stardial._core.replay.execution import Execution
from stardial._core.replay.in_loop import LoopReplay
from stardial._core.replay.on_gpu import GpuProgram, GpuReplay
from stardial._core.replay.plan import Barrier, Captured, Place, Plan
from stardial._core.replay.program import NoLoop, Program, obstacle
from stardial._memory.private import Private
from stardial._tasks.nodes import CAPTURED, NO_SUBMISSION, Job, TrackedData
from stardial.profiling._base.clock import host_clock
from stardial.profiling._base.errors import ShutDownError, StardialError
from stardial.profiling._base.text import count
from stardial.profiling._base.warn_once import WarnOnce

_MAX_PASSES = 2**62


class TaskGraph:
    """The submissions that one thread makes inside `with rt.capture() as graph:`.

    They are recorded and not run. `print(graph)` says how each codelet will be replayed.
    """

    def __init__(
        self,
        empty: Callable[..., Handle],
        components: RuntimeComponents,
        capturing: dict[int, TaskGraph],
    ) -> None:
        self._empty = empty  # a method of the runtime, which the graph thus keeps running
        self._components = components
        self._capturing = capturing
        self._plan = Plan()
        self._captured: dict[Job, Captured] = {}
        self._handles: list[object] = []
        """The data arguments, which stay registered for as long as they are referred to."""
        self._unusable: str | None = "its capture() block has not ended"
        self._way: Program | GpuProgram | JobGraph | None = None
        self._no_loop: str | None = None
        self._warnings = WarnOnce()

    @contextlib.contextmanager
    def _capture(self) -> Iterator[Self]:
        thread, plans = threading.get_ident(), self._components.store.plans
        if (closed := self._components.engine.graph.closed) is not None:
            raise ShutDownError(f"cannot capture a graph: {closed}")
        if thread in self._capturing:
            raise StardialError("this thread is already inside capture() of this runtime")
        self._capturing[thread], plans[thread] = self, self._plan
        try:
            yield self
        finally:
            del self._capturing[thread], plans[thread]
            self._unusable, self._captured = "an exception interrupted its capture() block", {}
        self._plan.close()
        self._way = self._prepare()
        self._unusable = None

    def replay(self, times: int = 1) -> Task[None]:
        """Run the captured tasks `times` times, as if they were submitted that often now.

        The first exception stops the replay, and is raised from the `Task`. Cancelling the `Task`
        stops it too, even after it has begun.
        """
        if not 0 <= (times := operator.index(times)) <= _MAX_PASSES:
            raise ValueError(f"times must be from 0 to 2**62, not {times}")
        if self._unusable is not None:
            raise StardialError(f"cannot replay this graph: {self._unusable}")
        if threading.get_ident() in self._capturing:
            raise StardialError("a replay cannot be captured; submit its tasks again instead")
        engine = self._components.engine
        execution = self._execution(times)
        engine.dispatcher.await_room()
        execution.submit(_getframe(1))
        return Task(engine, execution.job)

    def __len__(self) -> int:
        """Return the number of tasks in one pass, with the folds of its reductions."""
        return self._plan.task_count

    def __repr__(self) -> str:
        return f"<TaskGraph of {count(len(self), 'task')}>"

    def __str__(self) -> str:
        if self._unusable is not None:
            return f"A graph that cannot be replayed: {self._unusable}."
        tasks = [each for each in enumerate(self._plan.tasks) if type(each[1]) is not Barrier]
        ways = Counter((task.name, self._way_of(n)) for n, task in tasks)
        lines = [f"  {name!r} ({count(n, 'task')}) {way}." for (name, way), n in ways.items()]
        return "\n".join([f"A graph of {count(len(tasks), 'task')}.", *lines])

    def _record(
        self, fn: Callable[..., Any], given: Sequence[Any], kwargs: dict[str, Any], caller: Any
    ) -> Task[Any]:
        data_arguments = len(fn.modes) if isinstance(fn, Codelet) else 0
        by_keyword = fn._parameters[len(given) :] if isinstance(fn, Codelet) else []
        data = [*given[:data_arguments], *(kwargs.get(name) for name in by_keyword)]
        args, inputs = list(given), list[tuple[Place, Captured]]()
        for place, value in [*enumerate(args)][data_arguments:]:
            if type(value) is Task and value._job in self._captured:
                inputs.append((place, self._captured[value._job]))
                args[place] = None
        for name, value in kwargs.items():
            if type(value) is Task and value._job in self._captured and name not in by_keyword:
                inputs.append((name, self._captured[value._job]))
                kwargs[name] = None
        job = self._components.binder.bind(fn, args, kwargs, caller)
        task = Captured(job.submission, data_arguments, job.inputs or [], inputs)
        self._plan.add(task)
        self._handles += [d.copy() if isinstance(d, list | np.ndarray) else d for d in data]
        self._captured[job] = task
        job.submission, job.inputs, job.submitted = NO_SUBMISSION, None, None
        job.state, job.done = CAPTURED, True
        job.error = StardialError(
            f"task {job.name!r} was captured, so it has no result of its own; "
            "have it write to a handle, and read that after a replay"
        )
        return Task(self._components.engine, job)

    def _warn_of_wait(self) -> None:
        self._warnings.warn(
            "wait_all() inside capture() is not recorded, and does not run the captured tasks; in "
            "a replay they wait for each other only through their handles and results"
        )

    def _prepare(self) -> Program | GpuProgram | JobGraph:
        ncpu = len(self._components.accounts.cpus)
        captured = [task for task in self._plan.tasks if isinstance(task, Captured)]
        if not all(obstacle(task, (1 << ncpu) - 1) for task in captured):
            try:
                self._check_loop(captured, ncpu)
                return Program(self._plan, ncpu)
            except NoLoop as error:
                self._no_loop = str(error)
        if self._plan.mask >> ncpu:
            pool, accounts = self._components.pool, self._components.accounts
            return GpuProgram(
                self._plan, pool.memories, accounts, pool.no_graphs, self._new_private
            )
        return JobGraph(self._plan)

    def _new_private(self, private: Private) -> TrackedData:
        like, name = private.like, f"{private.data.name} (private)"
        handle = self._empty(like.shape, like.dtype, name, order=private.order)
        self._handles.append(handle)
        handle._data.is_seen_by_program = False
        return handle._data

    def _check_loop(self, captured: list[Captured], ncpu: int) -> None:
        for task in captured:
            if task.submission.mask >> ncpu:
                raise NoLoop(f"a GPU may run {task.name!r}, and the native loop is for CPUs alone")
            special = task.submission.special
            if task.earlier_inputs or task.captured_inputs or (special and special.results):
                raise NoLoop(f"{task.name!r} takes the result of a task; pass a handle instead")
        if self._components.accounts.clock is not host_clock:
            raise NoLoop("the native loop cannot read the runtime's own clock")
        if self._components.pool.has_cpu_hooks:
            raise NoLoop("the CPU counters or NVTX ranges that are on need a call for each task")

    def _execution(self, times: int) -> Execution:
        components, way = self._components, self._way
        graph, dispatcher, _ = components.engine
        if isinstance(way, JobGraph):
            return JobReplay(graph, dispatcher, self._plan, way, times, self._plan.accesses)
        if isinstance(way, GpuProgram):
            return GpuReplay(graph, dispatcher, way, times)
        assert way is not None
        workers = min(len(components.accounts.cpus), len(self))
        if not way.obstacles:  # only a body in Python may wait for something without a core
            workers = min(workers, way.cores)
        return LoopReplay(graph, components.idle_workers, way, times, workers)

    def _way_of(self, index: int) -> str:
        task, way = self._plan.tasks[index], self._way
        if isinstance(way, Program):
            if index not in way.obstacles:
                return "runs in the native loop, without the GIL"
            return f"is called through Python from the native loop, because {way.obstacles[index]}"
        if isinstance(way, GpuProgram) and (on_gpu := way.describe(task)) is not None:
            return on_gpu
        cpus = (1 << len(self._components.accounts.cpus)) - 1
        reason = (obstacle(task, cpus) if isinstance(task, Captured) else None) or self._no_loop
        return "runs as an ordinary task" + (f", because {reason}" if reason else "")
