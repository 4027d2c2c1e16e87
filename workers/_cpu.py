"""A worker that runs task bodies on its own thread."""

import sys
import time
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from typing import Final

from stardial.profiling._accounting.worker_account import WorkerAccount
from stardial.profiling._format.states import EXECUTING, OVERHEAD, SCHEDULING, SLEEPING, WAITING
from stardial.profiling._format.timing import NOT_MEASURED, TaskTiming
from stardial.workers import _blas
from stardial.workers._call import Call
from stardial.workers._hooks.base import Hooks
from stardial.workers._protocols import J, TaskSource
from stardial.workers._thread import WorkerThread
from stardial.workers._worker import Worker

# The CPU clock shows whether a body computes or waits for the GIL, but each reading costs 1 us.
_WORTH_A_CPU_READING_NS: Final = 100_000
_NOT_REACHED: Final = -(2**61)  # With `None` instead, compiled code would box every instant.


class CpuWorker(WorkerThread[J]):
    def __init__(
        self,
        worker: Worker,
        account: WorkerAccount,
        source: TaskSource[J],
        wakeups: SimpleQueue[None],
        hooks: Hooks | None,
        fetch: Callable[[J], None] | None,
        one_of_several: bool,
    ) -> None:
        """Create the worker.

        `fetch` copies a job's data to the host. It is `None` if the runtime has no GPU.
        """
        super().__init__(worker, account, source, wakeups, hooks)
        self._fetch = fetch
        self._one_of_several = one_of_several

    def _serve(self) -> None:
        # One flat loop with its names bound once: an empty task costs a few microseconds, and
        # each further call would be a tenth of one. The account's methods are not bound, because
        # compiled code then calls them directly.
        worker_id, fetch, hooks = self.worker.id, self._fetch, self._hooks
        account = self._account
        take, finish, modules = self._source.take, self._source.finish, sys.modules
        modules_seen = 0
        _blas.this_thread.limits_openmp = self._one_of_several
        traced, cpu_before = account.log is not None, time.thread_time_ns()
        pending_callbacks: Sequence[J]
        error: BaseException | None
        submission: Call | None
        while True:
            pop_start = account.switch(SCHEDULING)
            job = take(worker_id)
            if job is None:
                account.switch(SLEEPING)
                if self._stopping:
                    return
                self._wakeups.get()
                continue

            pop_end = data_ready = start = _NOT_REACHED
            result = error = None
            submission, flops = job.submission, 0.0
            try:
                if fetch is not None:
                    pop_end = account.switch(WAITING)
                    fetch(job)
                if (
                    submission.flops is not None
                    or hooks is not None
                    or len(modules) != modules_seen
                ):
                    data_ready = account.switch(OVERHEAD)
                    flops = self._flops(job, submission.args)
                    if len(modules) != modules_seen:  # an import may have loaded a BLAS
                        modules_seen = len(modules)
                        _blas.refresh()
                    if hooks is not None:
                        hooks.before(job)
                if submission.loop is None:
                    start = account.switch(EXECUTING)
                    result = submission.call(submission.body, submission.args)
                else:
                    submission.loop(account)
            except BaseException as raised:
                error, flops = raised, 0.0

            if start == _NOT_REACHED:
                account.switch(OVERHEAD)
            else:
                end = account.end_task(flops)
                if hooks is not None:
                    hooks.after(job)
                data_ready = start if data_ready == _NOT_REACHED else data_ready
                pop_end = data_ready if pop_end == _NOT_REACHED else pop_end
                cpu = NOT_MEASURED
                if traced and end - start >= _WORTH_A_CPU_READING_NS:
                    # An upper bound, since short tasks may have run since the last reading.
                    cpu_now = time.thread_time_ns()
                    cpu, cpu_before = min(cpu_now - cpu_before, end - start), cpu_now
                job.timing = TaskTiming(
                    worker_id,
                    pop_start,
                    pop_end,
                    data_ready,
                    start,
                    end,
                    end,
                    NOT_MEASURED,
                    flops,
                    cpu,
                )
            submission = None  # so that `finish` frees the arguments before it wakes any waiter
            pending_callbacks = finish(job, result, error, 1)
            if pending_callbacks:
                self._source.run_callbacks(pending_callbacks, account.switch)
            job = result = error = None  # a sleeping worker keeps nothing alive
            pending_callbacks = ()
