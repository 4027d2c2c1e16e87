"""A worker that runs tasks on one GPU.

The worker's thread takes a job, starts its uploads, and calls its body between two events on the
compute stream. Then it takes the next job, so that the copies of that job overlap the kernels of
this one. That job may depend on those in flight, since the stream keeps them in order. Between
jobs it completes those that the device has finished: it records their times in the account, and
ends them.

A job that directly follows another on the stream needs no event at its start. It starts when its
body is called or when that other job ends, whichever is later.

A second thread, the completion thread, completes jobs while the first sleeps or is stalled in a
body that compiles or synchronises. It does nothing otherwise, since passing the GIL between the two
would cost more than a launch. Callbacks always run on the first thread, whose time the account
follows.
"""

import threading
import time
from collections import deque
from collections.abc import Sequence
from queue import Empty, SimpleQueue
from typing import Any, Final, Generic

import numpy as np

from stardial.profiling._accounting.device_account import DeviceAccount, Span
from stardial.profiling._base.errors import DeviceError
from stardial.profiling._base.wait_queue import WaitQueue
from stardial.profiling._format.states import OVERHEAD, SCHEDULING, SLEEPING, WAITING
from stardial.profiling._format.timing import NOT_MEASURED, TaskTiming
from stardial.profiling._probes.preemption.watch import PreemptionWatch
from stardial.workers._device import CudaBody, Device, Event, StreamOrder
from stardial.workers._hooks.base import Hooks
from stardial.workers._protocols import DeviceMemoryManager, J, Lease, TaskSource
from stardial.workers._thread import WorkerThread
from stardial.workers._worker import Worker, current

_MAX_IN_FLIGHT: Final = 4
"""More jobs in flight would hide no more latency, and would keep work from the other workers."""
_POLL_TIME = 0.0002  # seconds
_CHECK_INTERVAL = 0.002


class _InFlight(Generic[J]):
    """A job that has been launched and not yet completed."""

    def __init__(
        self,
        job: J,
        serial: int,
        pop_start: int,
        pop_end: int,
        staged: int,
        lease: Lease,
        flops: float,
    ) -> None:
        self.job = job
        self.serial = serial
        """How many jobs the worker had launched before it."""
        self.pop_start = pop_start
        self.pop_end = pop_end
        self.staged = staged
        self.lease = lease
        self.uploads = lease.uploads
        self.flops = flops
        self.returned = staged
        """When its body returned."""
        self.result: Any = None
        self.error: BaseException | None = None
        self.start: Event = None
        self.end: Event = None
        self.ended: int | None = None
        """The time of `end`, once it is known."""
        self.receipt: Any = None
        """Identifies this job's part of the preemption watch's measurements."""
        self.watched = False
        """Whether the preemption watch has yet to be told that the body has returned."""


class CudaWorker(WorkerThread[J]):
    def __init__(
        self,
        worker: Worker,
        account: DeviceAccount,
        source: TaskSource[J],
        wakeups: SimpleQueue[None],
        hooks: Hooks | None,
        device: Device,
        memory: DeviceMemoryManager[J],
        watch: PreemptionWatch,
    ) -> None:
        super().__init__(worker, account, source, wakeups, hooks)
        self._device_account = account
        self._device = device
        self._other_streams = device.other_streams
        self._memory = memory
        self._watch = watch
        self._in_flight: deque[_InFlight[J]] = deque()
        self._completing = threading.Lock()
        self._completion_wakeups = WaitQueue()
        """Wakes the completion thread. True makes it check for work, and False stops it."""
        self._asleep = True
        self._is_checked_on = False
        """Whether the completion thread is checking at intervals, and so needs no wake-up."""
        self._launches = 0
        self._last_end: Event = None
        self._stalled = False
        """Whether the worker has launched nothing since the completion thread last checked."""
        self._pending_callbacks: deque[Sequence[J]] = deque()
        self._device_error: DeviceError | None = None
        self._completion_thread = threading.Thread(
            target=self._completion_main, name=f"stardial {worker.name} completion", daemon=True
        )

    def start(self) -> None:
        self._watch.start()
        self._completion_thread.start()
        super().start()

    def stop(self) -> None:
        super().stop()
        self._completion_wakeups.put(False)
        if self._completion_thread.is_alive():
            self._completion_thread.join()
        self._watch.close()

    # The worker's thread.

    def _serve(self) -> None:
        self._device.activate()
        self._wake()
        while not self._stopping:
            if self._pending_callbacks:
                self._prepare_to_stall()
                self._source.run_callbacks(self._pending_callbacks.popleft(), self._account.switch)
            elif len(self._in_flight) > 1 and self._complete_oldest(wait=False):
                pass
            elif len(self._in_flight) >= _MAX_IN_FLIGHT:
                self._account.switch(SLEEPING)
                self._complete_oldest(wait=True)
            elif not self._launch_next():
                self._account.switch(SLEEPING)
                if not self._poll_briefly():
                    self._sleep()
        self._account.switch(SLEEPING)

    def _poll_briefly(self) -> bool:
        """Poll for a short kernel's end, which is cheaper than a round trip to the other thread."""
        deadline = time.monotonic() + _POLL_TIME
        while self._in_flight and self._wakeups.empty() and time.monotonic() < deadline:
            if self._complete_oldest(wait=False):
                return True
        return False

    def _sleep(self) -> None:
        if self._wakeups.empty():
            self._asleep = True
            if self._in_flight:
                self._completion_wakeups.put(True)
            self._wakeups.get()
            self._wake()
        else:
            self._wakeups.get()

    def _wake(self) -> None:
        self._asleep = self._stalled = False

    def _prepare_to_stall(self) -> None:
        """Make sure that the jobs in flight end, even if what this thread does next is slow."""
        if self._in_flight and not self._is_checked_on:
            self._is_checked_on = True
            self._completion_wakeups.put(True)

    def _launch_next(self) -> bool:
        pop_start = self._account.switch(SCHEDULING)
        job = self._source.take(self.worker.id)
        if job is None:
            return False
        self._prepare_to_stall()
        body = job.submission.cuda
        assert body is not None
        pop_end = self._account.switch(WAITING)
        try:
            if self._device_error is not None:
                raise _failure(f"{self.worker.name} failed earlier", self._device_error)
            lease = self._memory.stage(job, body.arrays)
        except Exception as error:
            self._account.switch(OVERHEAD)
            self._defer_callbacks(self._source.reassign(job, self.worker.id, error))
            return True
        staged = self._account.switch(OVERHEAD)
        args = lease.args
        flops = self._flops(job, args)
        launch = _InFlight(job, self._launches, pop_start, pop_end, staged, lease, flops)
        self._launches += 1
        self._launch(launch, body, args)
        if launch.error is None and lease.allow_followers():
            self._source.launched(job, launch.result, self.worker.id)
        self._in_flight.append(launch)
        self._stalled = False
        return True

    def _launch(self, launch: _InFlight[J], body: CudaBody, args: Sequence[Any]) -> None:
        device, other_streams = self._device, self._other_streams
        if self._hooks is not None:
            self._hooks.before(launch.job)
        # A kernel probe would measure the preemption watch's kernel along with the job's own.
        probed = launch.job.probed
        launch.watched = probed is None or not probed.instrumented
        if launch.watched:
            self._watch.before_body(launch.uploads[-1].end if launch.uploads else None)
        self._device_account.begin_body()
        current.stream = device.stream
        try:
            with device.scope(body.arrays):
                if launch.job.started_early:  # so that its fault is not blamed on those before it
                    device.mark_progress(launch.serial)
                if not self._directly_follows(launch):
                    launch.start = device.record_event()
                if other_streams is not None:
                    other_streams.begin_body(
                        self._last_end if launch.start is None else launch.start
                    )
                try:
                    try:
                        launch.result = launch.job.submission.call(body.function, args)
                    finally:  # a body that raises may have enqueued work first
                        if other_streams is not None and other_streams.end_body():
                            self._join(launch, other_streams)
                    launch.lease.after_body()
                finally:
                    launch.end = device.record_event()
        except BaseException as error:
            launch.error = explained(error)
        current.stream, self._last_end = None, launch.end
        launch.returned = self._device_account.end_body()
        if launch.watched:
            launch.receipt = self._watch.after_body()
        if self._hooks is not None:
            self._hooks.after(launch.job)

    def _directly_follows(self, launch: _InFlight[J]) -> bool:
        """Return whether nothing is queued between the last job's end and this job's body."""
        if not self._in_flight or self._last_end is None or launch.lease.has_queued_work:
            return False
        return launch.watched and not self._watch.uses_sentinel and self._hooks is None

    def _join(self, launch: _InFlight[J], other_streams: StreamOrder) -> None:
        """Keep a job from ending before the work that its body started on other streams."""
        if not (launch.watched and self._watch.uses_sentinel):
            other_streams.join()
            return
        # The sentinel runs until the compute stream is done, so that stream cannot wait for it.
        launch.watched, receipt = False, self._watch.after_body()
        outlasted_the_sentinel = other_streams.wait()
        if not outlasted_the_sentinel:
            launch.receipt = receipt

    def _defer_callbacks(self, jobs: Sequence[J]) -> None:
        """Queue jobs' callbacks for the worker's thread."""
        if jobs:
            self._pending_callbacks.append(jobs)
            self._wakeups.put(None)

    # Either thread.

    def _completion_main(self) -> None:
        try:
            self._device.activate()
            self._complete_when_needed()
        except BaseException as error:
            self._source.report_thread_death(self._completion_thread.name, error)

    def _complete_when_needed(self) -> None:
        while True:
            # Cleared before the test, so that either this thread sees a new job or it is woken.
            self._is_checked_on = False
            if self._in_flight:
                self._is_checked_on = True
            try:
                if not self._completion_wakeups.get(_CHECK_INTERVAL if self._is_checked_on else -1):
                    return
            except Empty:
                pass
            while self._in_flight and (self._asleep or self._stalled):
                if not self._complete_oldest(wait=True, by_worker=False):
                    break
            self._stalled = True

    def _complete_oldest(self, wait: bool, by_worker: bool = True) -> bool:
        """Complete the oldest job if the device has finished it, and return whether it did."""
        if not self._completing.acquire(wait):
            return False
        try:
            if len(self._in_flight) < (_MAX_IN_FLIGHT if wait and by_worker else 1):
                return False  # the other thread was first
            launch = self._in_flight[0]
            if not (wait or self._has_ended(launch)):
                return False
            self._complete(launch, by_worker)
            return True
        finally:
            self._completing.release()

    def _has_ended(self, launch: _InFlight[J]) -> bool:
        if launch.end is None:
            return True
        try:
            launch.ended = self._device.time_of(launch.end, False)
        except Exception:  # a fault, which `_await` meets again
            return True
        return launch.ended is not None

    def _complete(self, launch: _InFlight[J], by_worker: bool) -> None:
        job, error = launch.job, launch.error
        # Such a job has not run, and it fails only if it needs what the fault has destroyed.
        is_behind_a_fault = job.started_early and self._device_error is not None
        try:
            span = self._await(launch)
            gaps = self._watch.gaps(launch.receipt, span.end)
        except Exception as fault:
            # If the stream had got beyond this job, the fault is that of a later one.
            if self._device.progress() <= launch.serial:
                error = self._note_fault(job, fault)
            span, gaps = Span(launch.staged, _FOR_EVER), None

        if by_worker:
            self._account.switch(OVERHEAD)
        flops = launch.flops if error is None else 0.0
        span.gaps = gaps or ()
        span, now = self._device_account.confirm(span, flops)
        preempted = NOT_MEASURED if gaps is None else sum([end - start for start, end in span.gaps])
        job.timing = timing = TaskTiming(
            worker=self.worker.id,
            pop=launch.pop_start,
            popped=launch.pop_end,
            acquired=max(launch.staged, span.data_ready or launch.staged),
            start=span.start,
            end=span.end,
            release=now,
            preempted=preempted,
            flops=flops,
            cpu=NOT_MEASURED,
        )
        if is_behind_a_fault:
            launch.lease.release(False)
            self._in_flight.popleft()
            self._defer_callbacks(self._source.withdraw(job, self.worker.id))
            return
        self._device_account.await_kernels(timing, span.gaps, launch.returned)
        lost = launch.lease.release(error is None)
        error = error if lost is None else lost
        self._in_flight.popleft()
        self._defer_callbacks(self._source.finish(job, launch.result, error, int(by_worker)))

    def _note_fault(self, job: J, fault: Exception) -> DeviceError:
        """Return a job's error. A fault ruins the whole context, so later jobs will fail too."""
        error = _failure(f"{self.worker.name} failed by the end of {job.name!r}", fault)
        if self._device_error is None:
            self._device_error = error
            self._memory.mark_failed()
        return error

    def _await(self, launch: _InFlight[J]) -> Span:
        data_ready = self._memory.await_uploads(launch.uploads) if launch.uploads else None
        if launch.end is None:  # the body never ran, or the stream no longer accepts events
            _, now = self._device.span(self._device.record_event(), self._device.record_event())
            return Span(now, now, (), data_ready)
        end = self._device.time_of(launch.end, True) if launch.ended is None else launch.ended
        # The account moves an early start up to the call of the body, or to the last job's end.
        start = launch.staged if launch.start is None else self._device.time_of(launch.start, False)
        assert start is not None
        assert end is not None
        return Span(start, end, (), data_ready)


_FOR_EVER = 1 << 100  # the account clips it to the present


def _failure(what: str, cause: BaseException) -> DeviceError:
    error = DeviceError(f"{what}: {cause}")
    error.__cause__ = cause
    return error


def explained(error: BaseException) -> BaseException:
    """Replace the obscure error of numba-cuda under a too recent NumPy with a clear one."""
    if type(error) is AttributeError and "row_stack" in str(error):
        return _failure(
            f"this numba-cuda cannot compile kernels under NumPy {np.__version__}; "
            "install 'numpy<2.5', as Stardial's cuda extra does",
            error,
        )
    return error
