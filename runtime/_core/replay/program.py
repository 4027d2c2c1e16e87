"""Prepares a captured graph for the native loop: each task becomes a few calls.

The private arrays of `SCRATCH` and `REDUX` are allocated here, once. Each task has its own while
they are small. Past a budget, tasks share a few and take turns at them, like any other data. A
reduction's task is followed by a call that drains its array into a partial result, and the fold
drains those into the handle.
"""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Hashable
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from stardial._core.replay import order
from stardial._core.replay.order import Use
from stardial._core.replay.plan import Barrier, Captured, Fold, Plan
from stardial._memory.access import CLOSE
from stardial._memory.interfaces.base import UNKNOWN
from stardial._memory.private import Private
from stardial._tasks.errors import DEFERRED, error_if_never_run
from stardial._tasks.late import LateBody, Placeholder, replace
from stardial._tasks.nodes import Accesses, Submission, TrackedData
from stardial.profiling._base import machine
from stardial.workers._thread import count_flops

if TYPE_CHECKING:
    from stardial.workers._replay.calls import NativeCall

_PRIVATE_BYTES = 1 << 24  # for each reduction and each shape of scratch, or else two per worker


class NoLoop(Exception):
    """Says why a graph cannot run in the native loop."""


class _Lane(NamedTuple):
    """The arrays that some of the tasks of one reduction, or of one shape of scratch, share."""

    private: Any
    partial: Any


class _PythonCall:
    def __init__(self, task: Captured, args: list[Any]) -> None:
        self._submission, self._args, self._count = task.submission, args, task.data_arguments

    def __call__(self) -> None:
        submission = self._submission
        args = replace(self._args, self._count, _new_view)
        result = submission.call(submission.body, args)
        if type(result) in DEFERRED and (error := error_if_never_run(result, submission)):
            raise error


def obstacle(task: Captured, cpus: int) -> str | None:
    """Return why a task's body cannot be called natively, as far as is known without compiling."""
    submission, body = task.submission, _body_of(task.submission)
    if submission.mask > cpus:
        return "a GPU may run it"
    numba = sys.modules.get("numba.core.registry")  # without it, there is no compiled body
    if numba is None or not isinstance(body, numba.CPUDispatcher):
        return "it is not compiled with numba.njit(nogil=True)"
    if not (body.targetoptions.get("nopython") and body.targetoptions.get("nogil")):
        return "it is compiled, but not with numba.njit(nogil=True)"
    if any(data.interface.checks_writes for data in task.accesses):
        return "its data is not all plain arrays"
    others = *submission.args[task.data_arguments :], *submission.kwargs.values()
    if any(isinstance(value, list | set) for value in others):
        return "Numba would copy its list or set; pass a tuple or an array"
    return None


class Program:
    def __init__(self, plan: Plan, ncpu: int) -> None:
        """Compile the bodies, or raise `NoLoop`."""
        try:
            self.native: Any = import_module("stardial.workers._replay._native")
        except ImportError:
            raise NoLoop("the native loop needs Linux, and a C compiler at installation") from None
        from stardial.workers._replay import calls

        self.plan = plan
        self.names = list(dict.fromkeys(t.name for t in plan.tasks if type(t) is not Barrier))
        self.obstacles: dict[int, str] = {}
        """Why the loop has to call a task's body through Python, by the task's index."""
        self.accesses: Accesses = plan.accesses | {TrackedData(UNKNOWN, "its graph", 0): CLOSE}
        """Its replays share the loop, so they also take turns at a token."""
        self.rank = max(task.submission.rank for task in plan.tasks if isinstance(task, Captured))
        self.cores = machine.core_count()
        self.is_clean = True
        """Whether the arrays of its reductions hold the identity."""
        self._calls = calls
        self._ncpu = ncpu
        self._lanes: dict[Hashable, list[_Lane]] = {}
        self._lanes_taken: Counter[Hashable] = Counter()
        self._uses = plan.uses()
        self._steps = [self._calls_of(*each) for each in enumerate(plan.tasks)]
        self.callables = tuple(
            call for steps in self._steps for call in steps if isinstance(call, _PythonCall)
        )
        self.loop = self._create_loop()

    def clean(self) -> None:
        """Remove what a replay that stopped early has left in the arrays of reductions."""
        for key, lanes in self._lanes.items():
            for lane in lanes if isinstance(key, Fold) else ():
                lane.private[...] = lane.partial[...] = _identity(key)

    def raise_from(self, status: int, exception: int) -> None:
        self._calls.raise_from(status, exception)

    def _calls_of(
        self, index: int, task: Captured | Fold | Barrier
    ) -> list[NativeCall | _PythonCall]:
        if isinstance(task, Barrier):
            return []
        if isinstance(task, Fold):
            total, lanes = task.data.interface.new_host_view(True), self._lanes[task]
            self._uses[index] += [Use(id(lane), True) for lane in lanes]
            return [self._drain(task, np.asarray(total), lane.partial) for lane in lanes]
        lanes_of: dict[Private, _Lane] = {}
        for private in task.privates:
            lanes_of[private] = lane = self._lane(private, task.folds.get(private), lanes_of)
            self._uses[index].append(Use(id(lane), True))

        def with_array(item: Any) -> Any:
            return lanes_of[item].private if type(item) is Private else item

        args = replace(task.submission.args, task.data_arguments, with_array)
        drains = [
            self._drain(fold, lanes_of[private].partial, lanes_of[private].private)
            for private, fold in task.folds.items()
        ]
        return [self._body_call(index, task, args), *drains]

    def _body_call(self, index: int, task: Captured, args: list[Any]) -> NativeCall | _PythonCall:
        submission, reason = task.submission, obstacle(task, (1 << self._ncpu) - 1)
        if reason is None:
            arrays = replace(args, task.data_arguments, _host_view)
            try:
                return self._calls.NativeCall(_body_of(submission), arrays, submission.kwargs)
            except self._calls.NotNative as error:
                reason = str(error)
        self.obstacles[index] = reason
        return _PythonCall(task, args)

    def _drain(self, fold: Fold, target: Any, source: Any) -> NativeCall:
        drain = self._calls.drainer(fold.mode.ufunc)
        try:
            return self._calls.NativeCall(drain, (target, source, _identity(fold)), {})
        except self._calls.NotNative:
            raise NoLoop(f"Numba cannot compile {fold.mode} of {target.dtype}") from None

    def _lane(self, private: Private, fold: Fold | None, taken: dict[Private, _Lane]) -> _Lane:
        like = private.like
        key = fold or (like.shape, like.dtype, private.order)
        lanes = self._lanes.setdefault(key, [])
        if len(lanes) >= max(2 * self._ncpu, _PRIVATE_BYTES // max(1, like.nbytes)):
            self._lanes_taken[key] += 1
            lane = lanes[(self._lanes_taken[key] - 1) % len(lanes)]
            if all(lane is not other for other in taken.values()):
                return lane
        lanes.append(_Lane(private.new_on_host(), private.new_on_host() if fold else None))
        return lanes[-1]

    def _create_loop(self) -> object:
        """Create the native loop from the calls and their dependencies.

        The rows of the arrays are the structures `Task` and `Call` of loop.c.
        """
        predecessors = order.predecessors(self._uses)
        successors: list[list[int]] = [[] for _ in predecessors]
        for index, before in enumerate(predecessors):
            # Any other edge already keeps a task's executions apart.
            before[:] = [other for other in before if other != index] or [index]
            for other in before:
                successors[other].append(index)
        codelets = {name: n for n, name in enumerate(self.names)}
        positions = {call: n for n, call in enumerate(self.callables)}
        tasks: list[tuple[int, ...]] = []
        calls: list[tuple[int, int]] = []
        edges: list[int] = []
        for index, task in enumerate(self.plan.tasks):
            first_call, first_edge, before = len(calls), len(edges), predecessors[index]
            calls += [
                (0, positions[c]) if isinstance(c, _PythonCall) else (c.function, c.arguments)
                for c in self._steps[index]
            ]
            edges += sorted(successors[index], key=lambda other: (other <= index, other))
            waits = sum(other < index for other in before), len(before)
            ranges = first_call, len(calls), first_edge, len(edges)
            tasks.append((*ranges, codelets.get(task.name, 0), *waits))
        warned: set[str] = set()
        flops = np.array([flops_of(task, warned) for task in self.plan.tasks], np.float64)
        rows = (np.array(each, np.int64) for each in (tasks, calls, edges))
        loop: object = self.native.create(next(rows), flops, *rows)
        return loop


def _body_of(submission: Submission) -> Any:
    body = submission.body
    return body.__wrapped__ if isinstance(body, LateBody) else body


def _host_view(item: Any) -> Any:
    if type(item) is Placeholder:
        return item.data.interface.new_host_view(item.mode.writes)
    return item


def _new_view(item: Any) -> Any:
    return item.view() if type(item) is np.ndarray else item


def _identity(fold: Any) -> Any:
    return Private(fold.data, fold.mode).identity


def flops_of(task: object, warned: set[str]) -> float:
    if not isinstance(task, Captured):
        return 0.0
    return count_flops(task.submission, task.name, task.submission.args, warned)
