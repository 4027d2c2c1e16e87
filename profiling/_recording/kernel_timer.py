"""Passes the process's GPU activity to a runtime's accounts, which get `kernel_time` from it."""

import time
from typing import TYPE_CHECKING

from stardial.profiling._accounting.accounts import Accounts
from stardial.profiling._accounting.kernel_time import TaskKernels
from stardial.profiling._base.clock import host_clock
from stardial.profiling._base.errors import ProbeUnavailable
from stardial.profiling._base.locks import new_lock
from stardial.profiling._probes.activity import opening
from stardial.profiling._probes.poller import Poller

if TYPE_CHECKING:
    from stardial.profiling._probes.activity.probe import ActivityStream

_POLL = 0.25  # seconds
_PATIENCE = 0.05  # seconds that a read waits for the records of tasks that have ended


class KernelTimer:
    """Starts when profiling is first on, and runs until the runtime shuts down.

    Only the poller's thread counts the records, because Ctrl-C on a user's thread would lose some.
    """

    def __init__(self, accounts: Accounts, simulated: bool) -> None:
        self._accounts = accounts
        self._tasks = [TaskKernels(account.awaiting_kernels) for account in accounts.gpus]
        self._stream: ActivityStream | None = None
        self._poller: Poller | None = None
        self._lock = new_lock()
        self._may_start = not simulated and accounts.clock is host_clock
        if not self._may_start:
            self._give_up("kernels are timed only on a real GPU, and with the real clock")
        accounts.on_enabled, accounts.update_kernel_times = self.start, self.update

    def start(self) -> None:
        with self._lock:
            if not self._may_start:
                return
            self._may_start = False
            try:
                self._stream = opening.open_stream()
            except ProbeUnavailable as error:
                self._give_up(str(error))
                return
            for account in self._accounts.gpus:
                account.set_kernels_unavailable(None)
            self._poller = Poller("kernel times", _POLL, self._count_batches, self._fail)

    def stop(self) -> None:
        """Time the last tasks and stop listening. Idempotent."""
        self._may_start = False
        self.update()
        if self._poller is not None:
            self._poller.stop()
        self._close_stream()  # It is still open only if the poller could not start.

    def update(self) -> None:
        """Time the tasks that have ended, as far as their records can be had.

        CUPTI holds a buffer back while any operation in it is running. If no task is, that can only
        be the preemption sentinel or the program's own work, so a short wait may help.
        """
        gpus, deadline = self._accounts.gpus, time.monotonic() + _PATIENCE
        while self._poller and self._stream and any(gpu.awaiting_kernels for gpu in gpus):
            is_last_try = time.monotonic() > deadline  # One slow poll must not use up the wait.
            self._poller.poll_now()
            if is_last_try or any(gpu.is_running() for gpu in gpus):
                break
            if any(gpu.awaiting_kernels for gpu in gpus):
                time.sleep(0.001)

    def _count_batches(self, last: bool) -> None:
        stream = self._stream
        assert stream is not None
        if last:
            self._close_stream()
        batches = stream.take()
        if any(batch.dropped for batch in batches):
            raise ProbeUnavailable("CUPTI's records came faster than they could be stored")
        for account, tasks in zip(self._accounts.gpus, self._tasks, strict=True):
            for batch in batches:
                tasks.add(account.thread_clock.native_id, batch.calls, batch.operations)
            if batches:
                window = account.window_start()
                account.count_kernels(tasks.settle(batches[-1].complete_until, window), window)
            tasks.discard(account.unawaited_until)
        if stream.interruption is not None:
            self._give_up(stream.interruption.reason)

    def _fail(self, error: Exception) -> None:
        self._give_up(self._accounts.warn_once.not_measured("the kernels' time", error))
        self._close_stream()

    def _close_stream(self) -> None:
        stream, self._stream = self._stream, None
        if stream is not None:
            stream.close()

    def _give_up(self, reason: str) -> None:
        for account in self._accounts.gpus:
            account.set_kernels_unavailable(reason)
