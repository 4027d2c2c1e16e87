"""Times a task on the thread or in the process that runs it.

A worker process may be killed as soon as its last result has arrived, so it stores nothing. The
timing travels inside the pickle of the result, or of the exception. Unpickling that in the pool's
process hands the timing to the recorder and leaves the bare result, so the pool sees no change.

Worker processes import this module in order to unpickle their tasks, so it must stay light.
"""

import itertools
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from time import thread_time_ns
from typing import Any

from stardial.profiling._base.clock import host_clock
from stardial.profiling._format.codes import FAILED, SUCCEEDED
from stardial.profiling._format.pools import EXECUTION, MAX_PIECES
from stardial.profiling._probes.pools import recorder

# The classes in which the libraries send an exception back from a worker process.
_EXCEPTION_CARRIERS = {
    "concurrent.futures.process": "_ExceptionWithTraceback",
    "multiprocessing.pool": "ExceptionWithTraceback",
    "joblib.externals.loky.process_executor": "_ExceptionWithTraceback",
    "loky.process_executor": "_ExceptionWithTraceback",
}

Token = tuple[int, int]
Report = tuple[Token, bool, list[tuple[bytes, bytes]]]
"""The recorder's token, whether the tasks have futures, and each one's submission and execution."""


class _ThisThread(threading.local):
    def __init__(self) -> None:
        self.ids = os.getpid(), threading.get_native_id()
        self.failure: tuple[int, Report] | None = None
        """The id of the exception that this worker is about to send back, and the report on it."""


_this_thread = _ThisThread()
_carriers_with_reports: set[type] = set()


class TimedCall:
    """Stands in for a task's function. A copy that was pickled sends its timing back."""

    __slots__ = ("_function", "_has_future", "_is_remote", "_submission", "_token")

    def __init__(
        self,
        function: Callable[..., Any],
        submission: Any,
        token: Token,
        has_future: bool = False,
        is_remote: bool = False,
    ) -> None:
        self._function = function
        self._submission = submission
        self._token = token
        self._has_future = has_future
        self._is_remote = is_remote

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._function, self._submission, self._token, self._has_future, True)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        start, cpu = host_clock(), thread_time_ns()
        try:
            result = self._function(*args, **kwargs)
        except BaseException as error:
            self._fail([(self._submission, _execution(start, cpu, FAILED))], error)
            del self, args, kwargs  # The traceback keeps this frame alive.
            raise
        return self._succeed([(self._submission, _execution(start, cpu, SUCCEEDED))], result)

    def _succeed(self, records: list[tuple[bytes, bytes]], result: Any) -> Any:
        report = self._token, self._has_future, records
        return _ResultWithReport(report, result) if self._is_remote else _deliver(report, result)

    def _fail(self, records: list[tuple[bytes, bytes]], error: BaseException) -> None:
        drop_first_frame(error)
        report = self._token, self._has_future, records
        if self._is_remote:
            _this_thread.failure = id(error), report
            _send_reports_with_exceptions()
        else:
            _deliver(report, None)


class TimedChunk(TimedCall):
    """Stands in for a function that loops over a chunk of items, and finds the slowest of them.

    Only the iterable is replaced, and the clock is read between pieces of it. So an item costs no
    more than it did.
    """

    __slots__ = ()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        marks: list[int] = []
        function, args = self._with_timed_items(args, marks)
        start, cpu = host_clock(), thread_time_ns()
        try:
            result = function(*args, **kwargs)
        except BaseException as error:
            self._fail([(self._submission, _execution(start, cpu, FAILED))], error)
            del self, function, args, kwargs
            raise
        return self._succeed([(self._submission, _execution(start, cpu, SUCCEEDED, marks))], result)

    def _with_timed_items(self, args: Any, marks: list[int]) -> tuple[Callable[..., Any], Any]:
        """Return the function and the arguments to call. Here the one argument is the chunk."""
        return self._function, (_timed_items(args[0], marks),)


class TimedPoolChunk(TimedChunk):
    """A timed chunk of `multiprocessing`, whose one argument is the function with the chunk."""

    __slots__ = ()

    def _with_timed_items(self, args: Any, marks: list[int]) -> tuple[Callable[..., Any], Any]:
        ((function, chunk),) = args
        return self._function, ((function, _timed_items(chunk, marks)),)


class TimedJoblibBatch(TimedChunk):
    """A timed `BatchedCalls` of joblib, which holds its items and takes no arguments."""

    __slots__ = ()

    def _with_timed_items(self, args: Any, marks: list[int]) -> tuple[Callable[..., Any], Any]:
        batch: Any = self._function
        copy = object.__new__(type(batch))
        vars(copy).update(vars(batch), items=_timed_items(batch.items, marks))
        return copy, args


class TimedDaskBatch(TimedCall):
    """A timed `batch_execute_tasks` of Dask. Each item is a task with its own submission."""

    __slots__ = ()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        results: list[Any] = []
        records: list[tuple[bytes, bytes]] = []
        for submission, task in zip(self._submission, args[0], strict=True):
            start, cpu = host_clock(), thread_time_ns()
            try:
                results += self._function([task])
            except BaseException as error:
                self._fail([*records, (submission, _execution(start, cpu, FAILED))], error)
                del self, args, task, results
                raise
            failed = results[-1][-1] is True  # Dask gives each result as (key, value, failed).
            records.append((submission, _execution(start, cpu, FAILED if failed else SUCCEEDED)))
        return self._succeed(records, results)


def drop_first_frame(error: BaseException) -> None:
    """Take the frame that caught an exception out of its traceback. A bare `raise` adds none."""
    if error.__traceback__ is not None:
        BaseException.with_traceback(error, error.__traceback__.tb_next)


def _execution(start: int, cpu_at_start: int, outcome: int, marks: Sequence[int] = ()) -> bytes:
    cpu, end = thread_time_ns() - cpu_at_start, host_clock()
    longest, since = end - start, start
    if len(marks) > 1:
        longest, since = max(
            (after - before, before) for before, after in itertools.pairwise(marks)
        )
    return EXECUTION.pack(start, end, cpu, since - start, longest, *_this_thread.ids, outcome)


def _timed_items(items: Sequence[Any], marks: list[int]) -> Iterator[Any]:
    def pieces() -> Iterator[Sequence[Any]]:
        step = -(-len(items) // MAX_PIECES)
        for first in range(0, len(items), step):
            marks.append(host_clock())
            yield items[first : first + step]
        marks.append(host_clock())

    return itertools.chain.from_iterable(pieces())


class _ResultWithReport:
    __slots__ = ("_report", "_result")

    def __init__(self, report: Report, result: Any) -> None:
        self._report, self._result = report, result

    def __reduce__(self) -> tuple[Any, ...]:
        return _deliver, (self._report, self._result)

    def __repr__(self) -> str:
        return repr(self._result)  # `multiprocessing` quotes a result that it cannot pickle.


def _deliver(report: Report, result: Any) -> Any:
    token, has_future, records = report
    if (current := recorder.current) is not None and current.token == token:
        for submission, execution in records:
            current.add(submission, execution, has_future)
    return result


def _deliver_and_rebuild(report: Report, rebuild: Callable[..., Any], args: Any) -> Any:
    return _deliver(report, rebuild(*args))


def _send_reports_with_exceptions() -> None:
    """Make this worker process add the report on a failed task to the pickle of its exception."""
    for module, name in _EXCEPTION_CARRIERS.items():
        carrier = getattr(sys.modules.get(module), name, None)
        if carrier is not None and carrier not in _carriers_with_reports:
            _carriers_with_reports.add(carrier)
            carrier.__reduce__ = _reduce_with_report(carrier.__reduce__)


def _reduce_with_report(reduce: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def reduce_with_report(carrier: Any) -> Any:
        reduced, failure = reduce(carrier), _this_thread.failure
        if failure is None or failure[0] != id(getattr(carrier, "exc", None)) or len(reduced) != 2:
            return reduced
        _this_thread.failure = None
        return _deliver_and_rebuild, (failure[1], *reduced)

    return reduce_with_report


def _forget_after_fork() -> None:
    global _this_thread
    _this_thread = _ThisThread()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_after_fork)
