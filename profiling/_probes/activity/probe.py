"""Starts and stops the recording of GPU activity, and hands its records to whoever listens.

There is one probe in a process, and it runs while any `ActivityStream` is open: one for each
profile that is being recorded, and one for each runtime that reports kernel times. Starting it does
not initialise CUDA, so a program that never uses a GPU never gets a context, and can still fork.
"""

import contextlib
import ctypes
import functools
import itertools
import logging
import os
import threading
import time
from ctypes import c_void_p
from typing import Any, NamedTuple

from stardial.profiling._base.errors import ProbeUnavailable
from stardial.profiling._base.interrupts import retry_until_complete
from stardial.profiling._base.locks import new_lock, new_rlock
from stardial.profiling._probes import _native, cupti
from stardial.profiling._probes.activity import devices, driver_functions, other_profilers
from stardial.profiling._probes.activity.definitions import Decoder, Definitions
from stardial.profiling._probes.cupti.subscription import SHUT_DOWN, subscription

_NATIVE_NEEDS = (
    "RegisterTimestampCallback",
    "RegisterCallbacks",
    "Enable",
    "Disable",
    "GetNextRecord",
    "GetNumDroppedRecords",
)
_FORCED = 1
_NOW_SERIAL = (
    "stardial: instructions are being counted, so from now on kernels run one at a time while GPU "
    "activity is recorded; STARDIAL_ACTIVITY=0 avoids that"
)
_log = logging.getLogger("stardial")


class ActivityBatch(NamedTuple):
    """What was logged since the last batch. `_format/activity.py` describes the records."""

    operations: bytes
    calls: bytes
    samples: bytes
    definitions: Definitions
    dropped: int
    """Records that were lost for lack of memory."""
    unfinished: int
    """Operations that were still queued or running when the probe stopped."""
    devices: list[int]
    """The GPUs that the operations ran on."""
    complete_until: int
    """Every operation that was launched before this instant is in this batch or an earlier one."""


class Interruption(NamedTuple):
    time: int
    reason: str


class ActivityStream:
    """One listener's share of the batches. Raises `ProbeUnavailable` if CUPTI cannot be used."""

    def __init__(self) -> None:
        self.interruption: Interruption | None = None
        """When and why the recording ended before the stream was closed."""
        self._batches: dict[int, ActivityBatch] = {}
        self._probe = the_probe()
        self._probe.add(self)
        self.function_names = self._probe.function_names

    def take(self) -> list[ActivityBatch]:
        """Return the batches since the last call, the last of which is made now."""
        with self._probe.lock:
            if self in self._probe.streams:
                self._probe.collect()
            batches, self._batches = self._batches, {}
        return list(batches.values())

    def await_operations(self, patience: float) -> None:
        """Wait up to `patience` seconds for the operations in flight to end."""
        with self._probe.lock:
            if self in self._probe.streams:
                self._probe.await_operations(patience)

    def close(self) -> None:
        """Stop listening. `take` then returns the last batches. Closing again does nothing.

        Ctrl-C could leave CUPTI half detached, so a recording calls this on a thread of its own.
        """
        with self._probe.lock:
            if self in self._probe.streams:
                try:
                    self._probe.remove([self])
                except ProbeUnavailable as error:
                    _log.warning("stardial: the last GPU activity was not recorded: %s", error)


class _Probe:
    def __init__(self) -> None:
        if tool := other_profilers.tool_in_environment():
            raise ProbeUnavailable(f"the program runs under {tool}, which needs CUPTI for itself")
        self.lock = new_rlock()
        self.streams: list[ActivityStream] = []
        self.function_names, self._flags = driver_functions.recorded()
        self._decoder = Decoder()
        self._batch_numbers = itertools.count()
        self._refusal: str | None = None
        self._was_enabled = self._suspended = self._has_failed = False
        self.is_serial = False
        other_profilers.call_before_any_starts(self.make_way)
        os.register_at_fork(
            before=self._before_fork,
            after_in_parent=self._after_fork_in_parent,
            after_in_child=self._forget_streams,
        )

    def add(self, stream: ActivityStream) -> None:
        with self.lock:
            if self._refusal is not None:
                raise ProbeUnavailable(self._refusal)
            if not self.streams:
                self._start()
            self.collect(forget_ids=True)  # The new stream has not seen the earlier definitions.
            self.streams.append(stream)

    def remove(self, leaving: list[ActivityStream]) -> None:
        """Give the streams their last batches, and stop the probe if no others are open."""
        staying = [stream for stream in self.streams if stream not in leaving]
        try:
            if staying:
                self.collect()
            else:
                self._stop()
        finally:
            self.streams = staying

    def collect(self, forget_ids: bool = False, forced: bool = False) -> int:
        """Give every stream a new batch, and return its `complete_until`."""
        began = time.monotonic_ns()
        status = _native.status()
        with subscription.flush_lock:
            has_shut_down = subscription.has_shut_down()
            if status == 0 and not has_shut_down:
                status = cupti.load().cuptiActivityFlushAll(_FORCED if forced else 0)
        if status or has_shut_down:
            self._has_failed = True
            self._note_interruption(
                cupti.explain("ActivityEnable", status) if status else SHUT_DOWN
            )
        number, taken = next(self._batch_numbers), list[Any]()

        def deliver() -> None:
            if not taken:  # No signal handler can run between `take` and `extend`.
                taken.extend(map(_native.take, [forget_ids]))
            operations, calls, samples, log, dropped, unfinished, seen, oldest = taken[0]
            batch = ActivityBatch(
                operations,
                calls,
                samples,
                self._decoder.decode(log),
                dropped,
                unfinished,
                [device for device in range(seen.bit_length()) if seen >> device & 1],
                min(began, oldest),
            )
            for stream in self.streams:
                stream._batches[number] = batch

        retry_until_complete(deliver)
        return int(min(began, taken[0][-1]))

    def await_operations(self, patience: float) -> None:
        """Wait up to `patience` seconds for the operations in flight to end.

        This polls, because synchronising could wait for ever behind a persistent kernel.
        """
        began, pause = time.monotonic_ns(), 1e-4
        deadline = began + patience * 1e9
        while self.collect() < began and not self._has_failed and time.monotonic_ns() < deadline:
            time.sleep(pause := min(2 * pause, 0.02))

    def _start(self) -> None:
        functions = [getattr(cupti.load(), f"cuptiActivity{name}") for name in _NATIVE_NEEDS]
        subscription.record(self._flags)  # This fails if another profiler is attached.
        _native.set_serial(self.is_serial)
        _native.start(*(ctypes.cast(function, c_void_p).value or 0 for function in functions))
        if devices.cuda_has_started():
            with subscription.flush_lock:
                if not subscription.has_shut_down():
                    _native.set_enabled(True)

    def _stop(self) -> None:
        try:
            with subscription.flush_lock:
                self.collect()
                if not self._has_failed:  # Once CUPTI has shut down, disabling a record crashes it.
                    if threading.main_thread().is_alive():  # At exit there is no need.
                        _native.set_enabled(False)
                    self.collect(forced=True)
        finally:
            self._was_enabled |= _native.status() is not None
            _native.stop()
            self._has_failed = False
            subscription.record({})

    def serialise_kernels(self) -> None:
        with self.lock:
            was_serial, self.is_serial = self.is_serial, True
            if self.streams and not was_serial:
                _log.warning(_NOW_SERIAL)
                self.await_operations(1.0)
                with subscription.flush_lock:
                    if not subscription.has_shut_down():
                        _native.set_serial(True)

    def make_way(self, tool: str) -> None:
        """Stop recording for good, since `tool` keeps its hold on CUPTI even after it ends."""
        self.end_for_good(f"{tool} took over CUPTI", f"{tool} has taken over CUPTI in this process")

    def end_for_good(self, interruption: str, refusal: str) -> None:
        """End the open streams for the first reason, and refuse later ones for the second."""
        with self.lock, contextlib.suppress(ProbeUnavailable):
            self._refusal = refusal
            if self.streams:
                self._note_interruption(interruption)
                self.await_operations(1.0)
                self.remove(self.streams)

    def _note_interruption(self, reason: str) -> None:
        for stream in self.streams:
            stream.interruption = stream.interruption or Interruption(time.monotonic_ns(), reason)

    def _before_fork(self) -> None:
        """Shut CUPTI down for the fork, if the child will be able to use a GPU.

        Subscribing starts a thread in CUPTI. A child has no such thread, and would wait for it for
        ever at its first flush. Unsubscribing leaves the thread running; only finalising ends it.
        """
        if self._refusal is None and not (self._has_recorded() or devices.cuda_has_started()):
            self._suspended = True
            with contextlib.suppress(ProbeUnavailable):
                subscription.suspend()

    def _after_fork_in_parent(self) -> None:
        if self._suspended:
            self._suspended = False
            try:
                subscription.resume()
            except ProbeUnavailable as error:
                self._note_interruption(str(error))

    def _has_recorded(self) -> bool:
        return self._was_enabled or _native.status() is not None

    def _forget_streams(self) -> None:
        """Start afresh in a forked child, where CUPTI works only if it has never been enabled."""
        if self._has_recorded():
            self._refusal = "this process was forked after CUDA had started"
        self.lock, self.streams, self._suspended = new_rlock(), [], False


_creating = new_lock()
_create = functools.cache(_Probe)


def the_probe() -> _Probe:
    with _creating:
        return _create()
