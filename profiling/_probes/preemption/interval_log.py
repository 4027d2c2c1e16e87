"""Records the log of `stardial preemption`, with one kernel that spins without sleeping."""

import functools
import time
from array import array
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stardial.profiling._base.clock import Pair
from stardial.profiling._probes.devices import gpus
from stardial.profiling._probes.monitor import unavailable_as

_POLL = 0.005  # seconds
_PAIR_EVERY = 0.25
# Clock pairs are accurate to 2 us, so a shorter time than this would hide the skew.
_MIN_SKEW_SPAN = 1.0


class IntervalLog(NamedTuple):
    """The intervals in which the kernel ran. Host times are on CLOCK_MONOTONIC_RAW."""

    raw: NDArray[np.int64]
    """A row of start and end for each interval, in GPU time."""
    pairs: list[Pair]
    launched: int
    ended: int

    def on_host(self) -> NDArray[np.int64]:
        """Return the intervals on the host clock, assuming even drift between clock pairs."""
        device, host, _ = np.array(self.pairs).T
        drift = (host - host[0]) - (device - device[0])  # small enough for a float's precision
        since = self.raw - device[0]
        mapped = host[0] + since + np.interp(since, device - device[0], drift).round().astype(int)
        return np.asarray(mapped)

    def skew(self) -> tuple[float, float]:
        """Return the microseconds that the GPU's clock gains each second, and the error."""
        first, last = self.pairs[0], self.pairs[-1]
        span = last.host - first.host
        gained, error = last.device - first.device - span, first.error + last.error
        return gained * 1e6 / span, error * 1e6 / span


def log_intervals(
    count: int,
    threshold: int,
    device: int,
    started: Callable[[], None],
    stop: Callable[[int], bool],
) -> IntervalLog:
    """Log until there are `count` intervals, or until `stop(number_logged)` returns true."""
    clock = functools.partial(time.clock_gettime_ns, time.CLOCK_MONOTONIC_RAW)
    gpus.require(device)
    with unavailable_as("the logger cannot run"):
        from stardial.profiling._probes.preemption.spinner import UNLIMITED, Spinner

        spinner = Spinner(device, clock)
        try:
            pairs, times = [spinner.calibrate()], array("q")
            began = paired = time.monotonic()

            def collect() -> None:
                for piece in spinner.take():
                    times.extend((piece.start, piece.end))

            started()
            launched = clock()
            spinner.launch(threshold, intervals=min(count, UNLIMITED))
            while spinner.running() and not stop(len(times) // 2):
                time.sleep(_POLL)
                collect()
                if time.monotonic() - paired > _PAIR_EVERY:
                    pair = spinner.pair(_POLL)
                    if pair is not None and pair.error <= 3 * pairs[0].error:
                        pairs.append(pair)
                        paired = time.monotonic()
            spinner.stop()
            ended = clock()
            collect()
            time.sleep(max(0, began + _MIN_SKEW_SPAN - time.monotonic()))
            pairs.append(spinner.calibrate())
        finally:
            spinner.close()
    return IntervalLog(np.array(times, np.int64).reshape(-1, 2), pairs, launched, ended)
