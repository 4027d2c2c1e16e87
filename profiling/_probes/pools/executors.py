"""The hooks for the executors of `concurrent.futures` and of loky. asyncio uses those too."""

import functools
import sys
from types import ModuleType
from typing import Any

from stardial.profiling._format import pools
from stardial.profiling._format.codes import CANCELLED, FAILED
from stardial.profiling._probes.pools.recorder import Recorder
from stardial.profiling._probes.pools.timed_call import TimedCall, TimedChunk
from stardial.profiling._probes.pools.wrapping import Args, Prepared, name_of, users_function, wrap

_INTERPRETER_EXECUTOR = "InterpreterPoolExecutor"


def hook_threads(module: ModuleType) -> None:
    _hook(module.ThreadPoolExecutor, pools.THREAD_EXECUTOR, None)


def hook_processes(module: ModuleType) -> None:
    kind = pools.LOKY_EXECUTOR if "loky" in module.__name__ else pools.PROCESS_EXECUTOR
    _hook(module.ProcessPoolExecutor, kind, module._process_chunk)


def runs_in_interpreters(executor: object) -> bool:
    module = sys.modules.get("concurrent.futures.interpreter")
    return isinstance(executor, getattr(module, _INTERPRETER_EXECUTOR, ()))


def _hook(executor_type: type, kind: str, run_chunk: object) -> None:
    """Hook an executor's class, so that the tasks submitted to it are timed.

    `run_chunk` is the function to which the executor's `map` gives each chunk.
    """
    map_file = sys.modules["concurrent.futures._base"].__file__

    def prepare(recorder: Recorder, args: Args, kwargs: dict[str, Any]) -> Prepared:
        if len(args) < 2 or isinstance(function := users_function(args[1], args[2:]), TimedCall):
            return None  # Either the call is wrong, or it is joblib's or Dask's and already timed.
        executor, timed, items = args[0], TimedCall, 1
        if type(executor) is not executor_type and runs_in_interpreters(executor):
            recorder.unrecorded[_INTERPRETER_EXECUTOR] = "subinterpreters are not supported"
            return None
        if run_chunk is not None and function is run_chunk:
            function, items = users_function(args[1].args[0]), len(args[2])
            timed = TimedChunk if items > 1 else TimedCall
        pool = recorder.pool_of(executor, kind, executor._max_workers)
        is_map = sys._getframe(2).f_code.co_filename == map_file  # the caller of `submit`
        submission = recorder.submission(pool, name_of(function), is_map, recorder.site(), items)
        call = timed(args[1], submission, recorder.token, has_future=True)
        return (executor, call, *args[2:]), functools.partial(_watch, recorder, submission)

    wrap(executor_type, "submit", kind, prepare)


def _watch(recorder: Recorder, submission: bytes, future: Any) -> Any:
    future.add_done_callback(functools.partial(_record_unless_reported, recorder, submission))
    return future


def _record_unless_reported(recorder: Recorder, submission: bytes, future: Any) -> None:
    """Record a task that was cancelled, could not be pickled, or was lost with its worker."""
    if submission in recorder.reported:
        recorder.reported.discard(submission)
    else:
        outcome = CANCELLED if future.cancelled() else FAILED
        recorder.add(submission, pools.EXECUTION.pack(0, 0, 0, 0, 0, 0, 0, outcome))
