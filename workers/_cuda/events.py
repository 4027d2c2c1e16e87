"""Records CUDA events and converts their times to the host clock.

The driver gives only the time between two events, in single precision. So every event is measured
from a recent *reference event*. The host polls the reference until it completes, which pairs the
device's clock with the host's. A new reference each second limits both drift and rounding error.
"""

import time
from collections import deque
from typing import Any

from stardial.profiling._base.clock import Clock, ClockMap, Interval
from stardial.profiling._base.locks import new_lock
from stardial.profiling._probes.devices.driver import check, cu, finished, side_stream

_RENEW_EVERY = 1.0  # seconds
_TIMEOUT = 0.01  # seconds; a few time slices of another process
_GOOD_BRACKET_NS = 20_000
_TRIES = 3
_record, _elapsed = cu.cuEventRecord, cu.cuEventElapsedTime
_NOT_READY = cu.CUresult.CUDA_ERROR_NOT_READY


class Events:
    """A pool of CUDA events. Every call needs the device's context to be current."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._free: deque[Any] = deque()
        self._all: list[Any] = []
        self._stream = side_stream()
        self._lock = new_lock()
        self._clock_map = ClockMap()
        self._reference = self.record_event(self._stream)
        self._reference_time = 0  # in device time, which counts from the first reference
        self._reference_renewed = 0.0
        check(cu.cuEventSynchronize(self._reference))
        while not self._clock_map.ready:
            self._renew_reference()

    def record_event(self, stream: Any) -> Any:
        try:
            event = self._free.popleft()
        except IndexError:
            # Waiting for it spins, which is CUDA's default. A sleeping wait wakes 0.2 ms late.
            event = check(cu.cuEventCreate(0))
            self._all.append(event)
        if (result := _record(event, stream))[0]:
            check(result)
        return event

    def span(self, start: Any, end: Any, passed: bool) -> Interval:
        """Return the host times of two events of one stream, and put them back in the pool."""
        if not passed:
            check(cu.cuEventSynchronize(end))
        with self._lock:
            if time.monotonic() - self._reference_renewed > _RENEW_EVERY:
                self._renew_reference()
            failed, began = _elapsed(self._reference, start)
            also_failed, ended = _elapsed(self._reference, end)
            if failed or also_failed:
                check((failed or also_failed,))
            to_host, origin = self._clock_map.to_host, self._reference_time
            span = to_host(origin + round(began * 1e6)), to_host(origin + round(ended * 1e6))
        self._free += start, end
        return span

    def time_of(self, event: Any, wait: bool) -> int | None:
        """Return an event's host time and put it back in the pool, or `None` if it is pending."""
        if wait:
            check(cu.cuEventSynchronize(event))
        with self._lock:
            if time.monotonic() - self._reference_renewed > _RENEW_EVERY:
                self._renew_reference()
            status, milliseconds = _elapsed(self._reference, event)
            if status is _NOT_READY:
                return None
            if status:
                check((status,))
            host_time = self._clock_map.to_host(self._reference_time + round(milliseconds * 1e6))
        self._free.append(event)
        return host_time

    def close(self) -> None:
        for event in self._all:
            cu.cuEventDestroy(event)
        cu.cuStreamDestroy(self._stream)

    def _device_time(self, event: Any) -> int:
        milliseconds: float = check(cu.cuEventElapsedTime(self._reference, event))
        return self._reference_time + round(milliseconds * 1e6)

    def _renew_reference(self) -> None:
        self._reference_renewed = time.monotonic()
        for _ in range(_TRIES):
            before = self._clock()
            event = self.record_event(self._stream)
            deadline = time.monotonic() + _TIMEOUT
            while True:
                looked = self._clock()
                if finished(cu.cuEventQuery(event)):
                    break
                before = looked
                if time.monotonic() > deadline:
                    self._free.append(event)
                    return
            after = self._clock()
            old, self._reference, self._reference_time = (
                self._reference,
                event,
                self._device_time(event),
            )
            self._free.append(old)
            self._clock_map.pair(self._reference_time, before, after)
            if after - before <= _GOOD_BRACKET_NS:
                return
