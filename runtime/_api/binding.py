"""Turns the arguments of `submit` into a job, or raises an error that says what is wrong."""

import functools
import inspect
import logging
from collections.abc import Sequence
from contextvars import copy_context
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any, Final

import numpy as np

from stardial._api import frameworks
from stardial._api.access_check import AccessCheck
from stardial._api.codelet import CPU, CUDA_KINDS, Codelet, name_of, refuse_deferred
from stardial._api.handle import Handle
from stardial._api.operands import Operands, handles_in
from stardial._api.task import AsData, Engine, Task
from stardial._core.store import Store
from stardial._memory.access import AccessMode
from stardial._memory.device_memory import DeviceMemory
from stardial._memory.interfaces.base import UNKNOWN
from stardial._memory.leases import why_not_on
from stardial._memory.private import Private
from stardial._scheduling.perfmodel.fingerprint import PLAIN_CALLABLE
from stardial._tasks.late import LateBody, LateFlops
from stardial._tasks.nodes import CAPTURED, Accesses, Job, Result, Submission, TrackedData
from stardial.profiling._base.errors import NoWorkerError
from stardial.workers._cuda.pool import footprint
from stardial.workers._device import CudaBody

_log = logging.getLogger("stardial")
_ASYNC: Final[int] = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_NEVER_ASYNC: Final[Any] = (BuiltinFunctionType, type, np.ufunc, type(np.sum))
# Compiled code finds a `Final` without a lookup. The classes are not compiled themselves.
_copy_context: Final[Any] = copy_context
_CODELET: Final[Any] = Codelet
_FUNCTION: Final[Any] = FunctionType
_HANDLE: Final[Any] = Handle
_TASK: Final[Any] = Task
_PLAIN_CALLABLE: Final = PLAIN_CALLABLE


class Binder:
    def __init__(
        self,
        engine: Engine,
        store: Store,
        ncpu: int,
        memories: Sequence[DeviceMemory],
        uses_models: bool,
        check_access: bool,
    ) -> None:
        self._uses_models = uses_models and not check_access  # its times would spoil the models
        self._check_access = check_access
        self._engine = engine
        self._store = store
        self._cpus = (1 << ncpu) - 1
        self._gpus = {1 << (ncpu + n): memory for n, memory in enumerate(memories)}
        self._devices = {id(memory.device.stream): memory.device for memory in memories}
        self._smallest_gpu = min([memory.pool.limit for memory in memories], default=0)
        self._masks: dict[int, int] = {}
        """The workers that can run each combination of kinds of body."""

    def bind(
        self,
        fn: Any,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        caller: Any = None,
    ) -> Job:
        """Return the job for one call of `submit`. An error of the task will name `caller`."""
        if type(fn) is _CODELET:
            submission = self._bind_codelet(fn, args, kwargs)
        else:
            if type(fn) is _FUNCTION and not fn.__code__.co_flags & _ASYNC:
                name = fn.__name__
            else:
                name = _checked_name(fn)
            if not self._cpus:
                raise NoWorkerError(f"{name!r} runs only on a CPU worker, and ncpu is 0")
            submission = Submission(name, fn, args, kwargs, self._cpus, _PLAIN_CALLABLE)
        if context := _copy_context():  # most are empty, and keeping one slows the collector
            submission.context = context
        if caller is not None:  # its line number would cost a search, so that waits for an error
            submission.caller, submission.instruction = caller.f_code, caller.f_lasti
        job = Job(submission)
        for value in submission.args:
            if type(value) is _TASK or type(value) is _HANDLE:
                self._bind_tasks(job)
                return job
        if kwargs:
            self._bind_tasks(job)
        return job

    def _bind_codelet(
        self, codelet: Codelet[Any], given: Sequence[Any], kwargs: dict[str, Any]
    ) -> Submission:
        name, declared, is_plain, flops, bodies, rank, allowed_kinds = codelet._declared
        args = list(given)
        if len(args) < len(declared):
            _move_data_keywords(codelet, args, kwargs)
            given = args.copy()
        if not is_plain or bodies.has_framework or self._check_access:
            return self._bind_generally(codelet, args, kwargs)
        kinds = bodies.kinds & allowed_kinds
        needs_views = _needs_host_views(kinds, flops)
        accesses: Accesses = {}
        operands: list[TrackedData | list[TrackedData]] = []
        for position, mode, is_list in declared:
            value = args[position]
            if is_list:
                group = self._use_all(mode, handles_in(codelet, position, value), accesses)
                if group is None:
                    return self._bind_generally(codelet, list(given), kwargs)
                operands.append(group)
                args[position] = [_host_view(data, mode, needs_views) for data in group]
            else:
                used = self._use(mode, value, accesses)
                if used is None:
                    return self._bind_generally(codelet, list(given), kwargs)
                operands.append(used)
                args[position] = _host_view(used, mode, needs_views)

        mask = self._masks.get(kinds) or self._mask(codelet, kinds)
        code = bodies.code() if self._uses_models else None
        made = Submission(name, bodies.cpu, args, kwargs, mask, code, rank, accesses, flops)
        if mask > self._cpus:
            if accesses and not self._fits_every_gpu(accesses):
                made.mask = self._without_unfit_gpus(name, mask, accesses, [])
            made.cuda, made.operands = bodies.cuda, operands
        return made

    def _use(self, mode: AccessMode, value: Any, used: Accesses) -> TrackedData | None:
        """Add a handle's access to `used` and return its data, unless it is not the usual kind."""
        if type(value) is not _HANDLE or value._store is not self._store:
            return None
        data: TrackedData = value._data
        if data.irregular or (mode.writes and not data.interface.writeable):
            return None
        used[data] = mode.combine(used[data]) if data in used else mode
        return data

    def _use_all(
        self, mode: AccessMode, values: Sequence[Any], used: Accesses
    ) -> list[TrackedData] | None:
        group = []
        for value in values:
            data = self._use(mode, value, used)
            if data is None:
                return None
            group.append(data)
        return group

    def _bind_generally(
        self, codelet: Codelet[Any], args: list[Any], kwargs: dict[str, Any]
    ) -> Submission:
        name, declared, _, flops, bodies, rank, allowed_kinds = codelet._declared
        kinds, count = bodies.kinds & allowed_kinds, len(declared)
        bound = Operands(codelet, self._store, self._result_of, _needs_host_views(kinds, flops))
        bound.bind(args)
        mask = self._masks.get(kinds) or self._mask(codelet, kinds)
        code = bodies.code() if self._uses_models else None
        made = Submission(name, bodies.cpu, args, kwargs, mask, code, rank, bound.accesses)
        made.flops, made.special = flops, bound.special
        if mask > self._cpus:
            shared = {data: mode for data, mode in bound.accesses.items() if not mode.private}
            privates = [
                each for each in bound.special.privates if each.data.interface is not UNKNOWN
            ]
            made.mask = self._without_unfit_gpus(name, mask, shared, privates)
            made.cuda, made.operands = bodies.cuda, bound.operands
        if bodies.has_framework:
            self._wrap_for_frameworks(codelet, made)
        if self._check_access:
            check = AccessCheck(made, bound.operands, codelet._parameters, [*self._gpus.values()])
            made.body, made.cuda = check.bodies()
        if bound.is_late:
            made.body = LateBody(made.body, count)
            made.flops = None if made.flops is None else LateFlops(made.flops, count)
        return made

    def _wrap_for_frameworks(self, codelet: Codelet[Any], made: Submission) -> None:
        modes = [mode for _, mode, _ in codelet._declared.access]
        arrays, cuda = codelet._bodies.cpu_arrays, made.cuda
        if arrays is not None and made.mask & self._cpus:
            made.body = frameworks.wrap(made.body, arrays, modes, made.name, self._devices)
        if cuda is not None:
            function = frameworks.wrap(cuda.function, cuda.arrays, modes, made.name, self._devices)
            made.cuda = CudaBody(function, cuda.arrays)

    def _result_of(self, task: Task[Any]) -> Result:
        """Return a task's result as data, which is the same for every task that uses it."""
        self._check_owner(task)
        with self._engine.graph.locked():
            use = task._as_data
            if use is None:
                use = AsData(self._store, self._store.new_result(task._job), self._engine)
                task._as_data = use
        if hasattr(task, "_retrieved"):
            use.result.data.is_seen_by_program = True
        assert use.result.step is not None
        if not use.result.step.added:
            self._store.add_result(task, use.result)
        return use.result

    def _check_owner(self, task: Task[Any]) -> None:
        if task._engine is not self._engine:
            raise ValueError(
                f"task {task.name!r} belongs to another runtime; pass its result() instead"
            )
        if task._job.state == CAPTURED:
            raise ValueError(
                f"task {task.name!r} was captured, so its result can only be an argument without a "
                "mode in the same capture; have it write to a handle instead"
            )

    def _bind_tasks(self, job: Job) -> None:
        """Make the tasks among the arguments the job's inputs, and refuse a handle with no mode."""
        places: list[tuple[int | str, Any]] = [*enumerate(job.submission.args)]
        places += job.submission.kwargs.items()
        inputs = []
        for place, value in places:
            if type(value) is Handle:
                shown = place + 1 if isinstance(place, int) else repr(place)
                raise TypeError(
                    f"argument {shown} of {job.name!r} is handle {value.name!r}, but has no mode; "
                    "give it one with sd.codelet(sd.R, ...), or pass handle.get()"
                )
            if type(value) is Task:
                self._check_owner(value)
                inputs.append((place, value._job))
        job.inputs = inputs or None

    def _mask(self, codelet: Codelet[Any], kinds: int) -> int:
        """Return the workers that can run these kinds of body, or raise `NoWorkerError`."""
        mask = self._cpus if kinds & CPU else 0
        problem = "ncpu is 0" if kinds == CPU else "this runtime has no CUDA worker"
        if not kinds:
            problem = "it has no body for the kind of worker that `where` names"
        for arrays, kind in CUDA_KINDS.items():
            for bit, memory in self._gpus.items() if kinds & kind else ():
                if memory.device.supports(arrays):
                    mask |= bit
                else:
                    problem = f"its CUDA body needs {arrays}, which {memory.name} lacks"
                    if mask:
                        _log.warning("stardial: %r runs on CPU workers: %s", codelet.name, problem)
        if not mask:
            raise NoWorkerError(f"no worker can run {codelet.name!r}: {problem}")
        self._masks[kinds] = mask
        return mask

    def _fits_every_gpu(self, accesses: Accesses) -> bool:
        needed = 0
        for data in accesses:
            if not data.interface.can_go_to_device:
                return False
            needed += footprint(data.nbytes)
        return needed <= self._smallest_gpu

    def _without_unfit_gpus(
        self, name: str, mask: int, accesses: Accesses, privates: list[Private]
    ) -> int:
        """Remove from `mask` the GPUs that cannot hold all the data at once."""
        for bit, memory in self._gpus.items():
            problem = why_not_on(memory, accesses, privates) if mask & bit else None
            if problem is not None:
                mask &= ~bit
                if not mask:
                    raise NoWorkerError(f"no worker can run {name!r}: {problem}")
        return mask


def _needs_host_views(kinds: int, flops: object) -> bool:
    """Return whether anything will look at a task's arrays on the host."""
    return kinds & CPU != 0 or flops is not None


def _host_view(data: TrackedData, mode: AccessMode, is_needed: bool) -> Any:
    return data.interface.new_host_view(mode.writes) if is_needed else None


def _checked_name(fn: Any) -> str:
    if not callable(fn):
        raise TypeError(f"submit() takes a codelet or a callable, not {type(fn).__name__}")
    function = fn
    while type(function) is functools.partial or type(function) is MethodType:
        function = function.__func__ if type(function) is MethodType else function.func
    # The usual kinds are cleared here, since the general check costs as much as a task.
    if type(function) is FunctionType:
        if function.__code__.co_flags & _ASYNC:
            refuse_deferred(fn, generators=False)
    elif not isinstance(function, _NEVER_ASYNC):
        refuse_deferred(fn, generators=False)
    return name_of(fn)


def _move_data_keywords(codelet: Codelet[Any], args: list[Any], kwargs: dict[str, Any]) -> None:
    """Move data arguments that were passed by keyword to their positions."""
    for name in codelet._parameters[len(args) :]:
        if name not in kwargs:
            break
        args.append(kwargs.pop(name))
    if len(args) < len(codelet.modes):
        raise TypeError(
            f"{codelet.name!r} takes {len(codelet.modes)} data argument(s), but got {len(args)}"
        )
