"""A worker that feeds one GPU.

It has two threads. The worker's own takes a job, starts its uploads, and calls its body between
two marks on the compute stream; then it takes the next, so that the next job's copies overlap this
one's kernels. The second thread waits for each job's end mark, settles the account and finishes
the job. A body that compiles or synchronises therefore never holds up the tasks that were waiting
for an earlier one. Callbacks go back to the first thread, whose time the account follows.
"""

import threading
from collections import deque
from collections.abc import Sequence
from queue import SimpleQueue
from typing import Any, Generic

import attrs
import numpy as np

from stardial.profiling._device_account import DeviceAccount, Span
from stardial.profiling._errors import DeviceError
from stardial.profiling._probes.watch import PreemptionWatch
from stardial.profiling._states import OVERHEAD, SCHEDULING, SLEEPING, WAITING
from stardial.workers._device import Device, Mark, Upload
from stardial.workers._hooks import Hooks
from stardial.workers._job import SPENT, UNKNOWN, CudaBody, Feed, J, Residence
from stardial.workers._thread import Worker, WorkerThread, current

_DEPTH = 4
"""Jobs in flight. More would hide no more latency, and would keep work from the other workers."""


@attrs.define
class _Flight(Generic[J]):
    """A job between its launch and its end."""

    job: J
    phases: tuple[int, int, int]  # pop start, pop end, staged
    uploads: Sequence[Upload]
    flops: float
    result: Any = None
    error: BaseException | None = None
    start: Mark = None
    end: Mark = None
    receipt: Any = None


class CudaWorker(WorkerThread[J]):
    _account: DeviceAccount

    def __init__(
        self,
        worker: Worker,
        account: DeviceAccount,
        feed: Feed[J],
        bell: SimpleQueue[None],
        hooks: Hooks | None,
        device: Device,
        residence: Residence[J],
        watch: PreemptionWatch,
    ) -> None:
        super().__init__(worker, account, feed, bell, hooks)
        self._device = device
        self._residence = residence
        self._watch = watch
        self._flights: SimpleQueue[_Flight[J] | None] = SimpleQueue()
        self._room = threading.Lock()
        self._in_flight = 0
        self._owed: deque[Sequence[J]] = deque()
        self._fault: DeviceError | None = None
        self._lander = threading.Thread(
            target=self._land_all, name=f"stardial {worker.name} completion", daemon=True
        )

    def start(self) -> None:
        self._lander.start()
        super().start()

    def stop(self) -> None:
        super().stop()
        self._flights.put(None)
        if self._lander.is_alive():
            self._lander.join()
        self._watch.close()

    # The worker's thread.

    def _serve(self) -> None:
        self._device.activate()
        switch = self._account.switch
        while not self._stopping:
            if self._owed:
                self._feed.call_back(self._owed.popleft(), switch)
            elif self._is_full() or not self._launch_next():
                switch(SLEEPING)
                self._bell.get()

    def _is_full(self) -> bool:
        with self._room:
            return self._in_flight == _DEPTH

    def _launch_next(self) -> bool:
        switch = self._account.switch
        pop_start = switch(SCHEDULING)
        job = self._feed.take(self.worker.id)
        if job is None:
            return False
        assert job.cuda is not None
        pop_end = switch(WAITING)
        try:
            if self._fault is not None:
                raise _failure(f"{self.worker.name} failed earlier", self._fault)
            args, uploads = self._residence.stage(job, job.cuda.arrays)
        except Exception as error:
            switch(OVERHEAD)
            self._owe(self._feed.hand_back(job, self.worker.id, error))
            return True
        flight = _Flight(
            job, (pop_start, pop_end, switch(OVERHEAD)), uploads, self._flops(job, args)
        )
        self._launch(flight, job.cuda, args)
        with self._room:
            self._in_flight += 1
        self._flights.put(flight)
        return True

    def _launch(self, flight: _Flight[J], body: CudaBody, args: Sequence[Any]) -> None:
        device = self._device
        if self._hooks is not None:
            self._hooks.before(flight.job)
        watched = not flight.job.instrumented  # a sentinel would be measured with its kernels
        if watched:
            self._watch.open(flight.uploads[-1].end if flight.uploads else None)
        self._account.begin_body()
        current.stream = device.stream
        try:
            with device.scope(body.arrays):
                flight.start = device.mark()
                try:
                    flight.result = body.function(*args, **flight.job.kwargs)
                finally:  # a body that raises may have enqueued work first
                    flight.end = device.mark()
        except BaseException as error:
            flight.error = explained(error)
        current.stream = None
        self._account.end_body()
        flight.receipt = self._watch.seal() if watched else None
        if self._hooks is not None:
            self._hooks.after(flight.job)

    def _owe(self, jobs: Sequence[J]) -> None:
        if jobs:
            self._owed.append(jobs)
            self._bell.put(None)

    # The completion thread.

    def _land_all(self) -> None:
        self._device.activate()
        while (flight := self._flights.get()) is not None:
            self._land(flight)
            del flight  # an idle thread keeps nothing alive

    def _land(self, flight: _Flight[J]) -> None:
        job, error = flight.job, flight.error
        try:
            span = self._await(flight)
            gaps = self._watch.gaps(flight.receipt, span.end)
        except Exception as fault:
            # A fault ruins the whole context, so this job's neighbours in flight will follow.
            error = _failure(f"{self.worker.name} failed by the end of {job.name!r}", fault)
            if self._fault is None:
                self._fault = error
                self._residence.lose()
            span, gaps = Span(flight.phases[-1], _FOR_EVER), None

        flops = flight.flops if error is None else 0.0
        span, now = self._account.confirm(span._replace(gaps=gaps or ()), flops)
        preempted = UNKNOWN if gaps is None else sum(end - start for start, end in span.gaps)
        pop_start, pop_end, staged = flight.phases
        staged = max(staged, span.data_ready or staged)
        ran = span.start, span.end, now, preempted, flops, UNKNOWN
        job.timing = (self.worker.id, pop_start, pop_end, staged, *ran)
        job.body, job.args, job.kwargs, job.cuda = SPENT  # only now is the device done with them
        self._residence.release(job, error is None)
        self._owe(self._feed.finish(job, flight.result, error, 0))
        with self._room:
            if self._in_flight == _DEPTH:
                self._bell.put(None)
            self._in_flight -= 1

    def _await(self, flight: _Flight[J]) -> Span:
        wait = self._device.wait
        data_ready = self._residence.await_uploads(flight.uploads)
        if flight.end is None:  # the body never ran, or the stream no longer takes marks
            now = wait(self._device.mark())
            return Span(now, now, (), data_ready)
        end = wait(flight.end)
        return Span(wait(flight.start), end, (), data_ready)


_FOR_EVER = 1 << 100  # the account cuts it to the present


def _failure(what: str, cause: BaseException) -> DeviceError:
    error = DeviceError(f"{what}: {cause}")
    error.__cause__ = cause
    return error


def explained(error: BaseException) -> BaseException:
    if isinstance(error, AttributeError) and "row_stack" in str(error):
        return _failure(
            f"this numba-cuda cannot compile kernels under NumPy {np.__version__}; "
            "install 'numpy<2.5', as Stardial's cuda extra does",
            error,
        )
    return error
