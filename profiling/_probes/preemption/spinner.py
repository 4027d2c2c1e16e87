"""Runs a kernel that logs the intervals in which it had the GPU.

Launches are numbered. Odd and even launches each have their own stream and their own ring buffer of
intervals, so one can start before the previous one has ended. A launch exits when the next has
started, when the host stops it, after a given number of intervals or a given time on the GPU, or
when its ring buffer is full.

To pair the clocks, the host writes a number to mapped memory and waits for the kernel to echo it
with the GPU's time. That time was therefore read between the host's two readings.
"""

import time
from collections.abc import Iterator
from typing import NamedTuple

from stardial.profiling._base.clock import Clock, Pair
from stardial.profiling._base.errors import ProbeUnavailable
from stardial.profiling._probes.devices.driver import (
    check,
    context_of,
    cu,
    current,
    finished,
    side_stream,
)
from stardial.profiling._probes.preemption.probe_kernel import Kernel

# Indices of the 64-bit words in mapped memory. Each writer has its own cache line. _TAKEN, _STARTED
# and _COUNT have a word for each ring.
_PING, _STOP, _TAKEN = 0, 1, 2
_PONG, _NOW, _STARTED, _COUNT = 8, 9, 16, 24
_RINGS = 32
_CAPACITY = 1 << 16
_FINAL = 1 << 63
_DEFINES = {
    "PING": _PING,
    "STOP": _STOP,
    "TAKEN": _TAKEN,
    "PONG": _PONG,
    "NOW": _NOW,
    "STARTED": _STARTED,
    "COUNT": _COUNT,
    "RINGS": _RINGS,
    "CAPACITY": _CAPACITY,
    "FINAL": _FINAL,
}
UNLIMITED = 1 << 62
_PINGS = 8
_THREADS = 64  # One warp reads the timer, and a second talks to the host.


class Slice(NamedTuple):
    """An interval in which the kernel ran, in GPU time.

    Unless it is the last of its launch, a gap follows it, up to the next slice of the same ring.
    """

    ring: int
    start: int
    end: int
    last: bool


class Spinner:
    """The host's side of the logging kernel. Only one thread may use it at a time."""

    def __init__(self, device: int, clock: Clock) -> None:
        self._clock = clock
        self._context = context_of(device)
        self._launch_id = 0
        with current(self._context):
            self._kernel = Kernel("spinner", _DEFINES, _RINGS + 4 * _CAPACITY)
            self._streams = side_stream(), side_stream()
        self._mapped = self._kernel.mapped

    def launch(
        self,
        threshold: int,
        *,
        sleep_ns: int = 0,
        intervals: int = UNLIMITED,
        lifetime: int = UNLIMITED,
    ) -> None:
        launch_id = self._launch_id + 1
        with current(self._context):
            self._kernel.launch(
                self._streams[launch_id % 2],
                _THREADS,
                launch_id,
                sleep_ns,
                threshold,
                intervals,
                lifetime,
            )
        self._launch_id = launch_id

    @property
    def started(self) -> bool:
        """Whether the newest launch has started to run."""
        return bool(self._mapped[_STARTED + self._launch_id % 2] == self._launch_id)

    def running(self) -> bool:
        with current(self._context):
            return not all(finished(cu.cuStreamQuery(stream)) for stream in self._streams)

    def stop(self) -> None:
        """Tell every launch to exit, and wait until they have."""
        self._mapped[_STOP] = self._launch_id
        with current(self._context):
            for stream in self._streams:
                check(cu.cuStreamSynchronize(stream))

    def take(self) -> Iterator[Slice]:
        """Yield the slices that were logged since the last call."""
        mapped = self._mapped
        for ring in (0, 1):
            while True:
                at = _RINGS + 2 * (ring * _CAPACITY + mapped[_TAKEN + ring] % _CAPACITY)
                start, end = mapped[at], mapped[at + 1]
                if not (start and end):
                    break
                mapped[at] = mapped[at + 1] = 0
                mapped[_TAKEN + ring] += 1
                yield Slice(ring, start, end & ~_FINAL, end >= _FINAL)

    def pair(self, timeout: float) -> Pair | None:
        """Return the best of a few clock pairs, or `None` if none comes in `timeout` seconds."""
        mapped, clock, pairs = self._mapped, self._clock, list[Pair]()
        deadline = time.monotonic() + timeout
        while len(pairs) < _PINGS and time.monotonic() < deadline:
            ping, before = mapped[_PING] + 1, clock()
            mapped[_PING] = ping
            while mapped[_PONG] != ping and time.monotonic() < deadline:
                pass
            if mapped[_PONG] == ping:
                pairs.append(Pair.between(mapped[_NOW], before, clock()))
        return min(pairs, key=lambda pair: pair.error, default=None)

    def calibrate(self) -> Pair:
        """Pair the clocks with a launch made for the purpose. Unread slices are dropped."""
        self.launch(UNLIMITED)
        try:
            for _ in range(500):  # a GPU that is full, or busy with another process, is slow
                if (pair := self.pair(0.02)) is not None and pair.error < 100_000:
                    return pair
        finally:
            self.stop()
            list(self.take())
        raise ProbeUnavailable(
            "the kernel did not answer in 10 s; try again when the GPU is less busy"
        )

    def close(self) -> None:
        self._mapped[_STOP] = self._launch_id
        with current(self._context):
            self._kernel.close(*self._streams)
