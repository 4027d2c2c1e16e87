"""The hooks for Dask's local schedulers, which all run their graphs through `get_async`."""

import functools
import sys
import threading
import weakref
from collections.abc import Callable, Mapping
from types import FunctionType, ModuleType
from typing import Any

from stardial.profiling._base.clock import host_clock
from stardial.profiling._format import pools
from stardial.profiling._format.activity import USER_CODE
from stardial.profiling._probes.activity.code_owners import owner_of
from stardial.profiling._probes.pools.executors import runs_in_interpreters
from stardial.profiling._probes.pools.recorder import Pool, Recorder, Site
from stardial.profiling._probes.pools.timed_call import TimedDaskBatch, drop_first_frame
from stardial.profiling._probes.pools.wrapping import (
    Args,
    Prepared,
    name_of,
    unknown_internals,
    users_function,
    wrap,
)

# The classes that a scheduler can run on. A subclass comes before its base.
_SCHEDULERS = {
    "concurrent.futures.thread.ThreadPoolExecutor": "threads",
    "concurrent.futures.process.ProcessPoolExecutor": "processes",
    "multiprocessing.pool.ThreadPool": "threads",
    "multiprocessing.pool.Pool": "processes",
}

# Its `since` is when this thread last called `compute` or `persist`, and its `graph` is the one
# whose state the thread is about to build.
_starting = threading.local()


def hook_collections(base: ModuleType) -> None:
    """Note when `compute` asks for a scheduler, as the start of its run.

    Dask optimises the graph after that, which takes a while.
    """

    def prepare(recorder: Recorder, args: Args, kwargs: dict[str, Any]) -> None:
        _starting.since = host_clock()

    wrap(base, "get_scheduler", pools.DASK, prepare)


def hook(local: ModuleType) -> None:
    original, run_batch = local.get_async, local.batch_execute_tasks

    def prepare_run(recorder: Recorder, args: Args, kwargs: dict[str, Any]) -> Prepared:
        if len(args) < 2 or (scheduler := _scheduler_of(args[0], local)) is None:
            return None
        pool = recorder.new_pool(f"{pools.DASK} {scheduler}", args[1])
        graph = _Graph(recorder, pool, recorder.site(), args[0], run_batch, _start_of_run())
        _starting.graph = weakref.ref(graph)
        return (graph.submit, *args[1:]), None

    def prepare_state(recorder: Recorder, args: Args, kwargs: dict[str, Any]) -> Prepared:
        starting = vars(_starting).pop("graph", None)
        graph = starting and starting()
        return (args, functools.partial(graph.begin, args[0])) if graph else None

    wrap(local, "start_state_from_dask", pools.DASK, prepare_state)
    wrap(local, "get_async", pools.DASK, prepare_run)
    for name in ("dask.threaded", "dask.multiprocessing"):  # They may have imported it already.
        if getattr(module := sys.modules.get(name), "get_async", None) is original:
            vars(module)["get_async"] = local.get_async


def _start_of_run() -> int:
    """Return when `compute` or `persist` was called, if one of them is starting the scheduler."""
    since: int | None = vars(_starting).pop("since", None)
    # The frames are those of `prepare_run`, its wrapper, the scheduler's `get`, and its caller.
    caller = sys._getframe(3).f_back
    is_from_compute = caller is not None and caller.f_globals.get("__name__") == "dask.base"
    return since if since and is_from_compute else host_clock()


def _scheduler_of(submit: Any, local: ModuleType) -> str | None:
    """Name the scheduler, unless it runs on another executor, such as Stardial's or a cluster's."""
    if isinstance(submit, functools.partial) and submit.args:  # from `get_apply_async`
        submit = submit.args[0]
    executor: Any = getattr(submit, "__self__", None)
    if isinstance(executor, local.MultiprocessingPoolExecutor):
        executor = executor.pool
    if isinstance(executor, local.SynchronousExecutor):
        return "sync"
    if runs_in_interpreters(executor):
        return None
    classes = {f"{each.__module__}.{each.__name__}" for each in type(executor).__mro__}
    return next((name for each, name in _SCHEDULERS.items() if each in classes), None)


class _Graph:
    """One run of a graph. All its tasks count as submitted at `start`."""

    def __init__(
        self,
        recorder: Recorder,
        pool: Pool,
        site: Site,
        submit: Callable[..., Any],
        run_batch: object,
        start: int,
    ) -> None:
        self._recorder, self._pool, self._site = recorder, pool, site
        self._submit, self._run_batch = submit, run_batch
        self._tasks: Mapping[object, Any] = {}
        self._state: Any = None
        self._start = start
        self._ids: dict[object, int] = {}

    def begin(self, tasks: Mapping[object, Any], state: Any) -> Any:
        self._tasks, self._state = tasks, state
        return state

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        try:
            if self._recorder.logs:
                function = self._timed(function, *args, **kwargs)
        except Exception as error:
            self._recorder.unrecorded.setdefault(pools.DASK, unknown_internals(error))
        try:
            return self._submit(function, *args, **kwargs)
        except BaseException as error:
            drop_first_frame(error)
            raise

    def _timed(self, function: Callable[..., Any], batch: list[Args]) -> TimedDaskBatch:
        if function is not self._run_batch:
            raise TypeError(f"the scheduler submitted {name_of(function)}")
        recorder, ids, submissions = self._recorder, self._ids, []
        for key, *_ in batch:
            name = _task_name(key, self._tasks[key])
            submission = recorder.submission(
                self._pool, name, True, self._site, len(batch), self._start
            )
            submissions.append(submission)
            ids[key] = task = pools.SUBMISSION.unpack(submission)[0]
            earlier = [ids[each] for each in self._state["dependencies"][key] if each in ids]
            for log in recorder.logs:
                log.dependencies.extend([pools.DEPENDENCY.pack(task, each) for each in earlier])
        return TimedDaskBatch(function, submissions, recorder.token)


def _task_name(key: object, task: Any) -> str:
    """Name a task after its function if that is the user's, and otherwise as Dask does."""
    function = users_function(getattr(task, "func", None))
    if type(function) is FunctionType and _is_users(function.__code__.co_filename):
        return name_of(function)
    return str(sys.modules["dask.utils"].key_split(key))


@functools.lru_cache(1024)
def _is_users(file: str) -> bool:
    return owner_of(file, "<module>") == USER_CODE
