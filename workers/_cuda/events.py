"""Records CUDA events and converts their times to the host clock.

The driver gives only the time between two events, in single precision. So every event is measured
from a recent *reference event*. The host polls the reference until it completes, which pairs the
device's clock with the host's. A new reference each second limits both drift and rounding error.
"""

import time
from collections import deque
from typing import Any, Final

from stardial.profiling._base.clock import Clock, ClockMap, Interval
from stardial.profiling._base.locks import new_lock
from stardial.profiling._probes.devices.driver import check, cu, finished, side_stream

_RENEW_EVERY: Final = 1.0  # seconds
_TIMEOUT: Final = 0.01  # seconds; a few time slices of another process
_GOOD_BRACKET_NS: Final = 20_000
_TRIES: Final = 3
_record: Final[Any] = cu.cuEventRecord
_elapsed: Final[Any] = cu.cuEventElapsedTime
_synchronize: Final[Any] = cu.cuEventSynchronize
_SUCCESS: Final[Any] = cu.CUresult.CUDA_SUCCESS
_NOT_READY: Final[Any] = cu.CUresult.CUDA_ERROR_NOT_READY


class Events:
    """A pool of CUDA events. Every call needs the device's context to be current."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._free: deque[Any] = deque()
        self._all: list[Any] = []
        self._stream = side_stream()
        self._lock = new_lock()
        self._acquire, self._release = self._lock.acquire, self._lock.release
        self._clock_map = ClockMap()
        self._reference = self.record_event(self._stream)
        self._reference_time = 0  # in device time, which counts from the first reference
        self._reference_on_host = 0
        self._nanoseconds_per_millisecond = 1e6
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

    def span(self, start: Any, end: Any) -> Interval:
        """Wait for two events of one stream, return their host times, and put them in the pool."""
        if (result := _synchronize(end))[0]:
            check(result)
        with self._lock:
            ended, began = self._host_time(end), self._host_time(start, may_renew=False)
        assert began is not None
        assert ended is not None
        self._free += start, end
        return began, ended

    def time_of(self, event: Any, wait: bool) -> int | None:
        """Return an event's host time and put it back in the pool, or `None` if it is pending.

        Only the runtime's own threads may call this, since it is not safe under Ctrl-C.
        """
        if wait:
            check(_synchronize(event))
        self._acquire()
        try:
            host_time = self._host_time(event)
        finally:
            self._release()
        if host_time is not None:
            self._free.append(event)
        return host_time

    def close(self) -> None:
        for event in self._all:
            cu.cuEventDestroy(event)
        cu.cuStreamDestroy(self._stream)

    def _host_time(self, event: Any, may_renew: bool = True) -> int | None:
        status, elapsed = _elapsed(self._reference, event)
        if status is not _SUCCESS:
            if status == _NOT_READY:
                return None
            check((status,))
        milliseconds: float = elapsed
        is_stale = may_renew and milliseconds > _RENEW_EVERY * 1000
        if is_stale and time.monotonic() - self._reference_renewed > _RENEW_EVERY:
            self._renew_reference()
            return self._host_time(event, may_renew=False)
        return self._reference_on_host + int(milliseconds * self._nanoseconds_per_millisecond)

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
            old, device_time = self._reference, self._device_time(event)
            self._clock_map.pair(device_time, before, after)
            on_host = self._clock_map.to_host(device_time)
            # One statement with no call, so that Ctrl-C cannot leave them apart.
            self._reference, self._reference_time, self._reference_on_host = (
                event, device_time, on_host,
            )  # fmt: skip
            self._nanoseconds_per_millisecond = 1e6 * self._clock_map.scale
            self._free.append(old)
            if after - before <= _GOOD_BRACKET_NS:
                return
