"""The base class of CPU and CUDA workers."""

import logging
import math
import threading
import traceback
from queue import SimpleQueue
from typing import Any, Generic

from stardial.profiling._accounting import compilation
from stardial.profiling._accounting.worker_account import WorkerAccount
from stardial.workers._call import Call
from stardial.workers._hooks.base import Hooks
from stardial.workers._protocols import J, Job, TaskSource
from stardial.workers._worker import BodyThread, Worker

_log = logging.getLogger("stardial")


class WorkerThread(Generic[J]):
    """Runs `_serve` on a daemon thread, which sleeps on `wakeups` when it has nothing to do."""

    def __init__(
        self,
        worker: Worker,
        account: WorkerAccount,
        source: TaskSource[J],
        wakeups: SimpleQueue[None],
        hooks: Hooks | None,
    ) -> None:
        self.worker = worker
        self._account = account
        self._source = source
        self._wakeups = wakeups
        self._hooks = hooks
        self._opened = threading.Event()
        self._stopping = False
        self._bad_flops: set[str] = set()
        self._thread = BodyThread(self._main, f"stardial {worker.name}")

    def start(self) -> None:
        self._thread.start()
        if self._hooks is not None:  # so that the first read already knows what is counted
            self._opened.wait()

    def stop(self) -> None:
        """End the thread. All jobs must have finished."""
        self._stopping = True
        self._wakeups.put(None)
        if self._thread.is_alive():
            self._thread.join()

    def _main(self) -> None:
        try:
            self._source.register_thread(self.worker.id)
            compilation.charge_this_thread_to(self._account)
            self._account.thread_started()
            if self._hooks is not None:
                self._hooks.open()
            self._opened.set()
            self._wakeups.get()  # the account and the dispatcher assume that it starts idle
            self._serve()
        except BaseException as error:
            self._source.report_thread_death(self.worker.name, error)
        finally:
            self._opened.set()
            self._account.thread_ending()
            if self._hooks is not None:
                self._hooks.close()

    def _serve(self) -> None:
        raise NotImplementedError

    def _flops(self, job: Job, args: Any) -> float:
        return count_flops(job.submission, job.name, args, self._bad_flops)


def count_flops(submission: Call, name: str, args: Any, warned: set[str]) -> float:
    """Call a codelet's `flops` function. If that fails, warn once and let the task go on."""
    if submission.flops is None:
        return 0.0
    try:
        flops = float(submission.flops(*args, **submission.kwargs))
        if not 0 <= flops < math.inf:
            raise ValueError(f"{flops} is not a count")
        return flops
    except BaseException as error:
        if name not in warned:
            warned.add(name)
            cause = traceback.format_exception_only(error)[0].strip()
            _log.warning("stardial: the flops of %r are not counted: %s", name, cause)
        return 0.0
