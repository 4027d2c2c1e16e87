"""Reads the counters that one worker keeps while it is in the native loop of a replay.

The loop times every task and every sleep, but keeps only totals. A reading turns what they have
gained into back-to-back intervals: the sleep, then the time spent finding tasks, then each
codelet's executing time. So the totals are exact, and the order within one reading is not real.
"""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stardial.profiling._format.states import EXECUTING, SCHEDULING, SLEEPING

_PADDING = 16  # words at each end of the counters, so that no other data shares their cache lines


class ReplayedTasks(NamedTuple):
    """The tasks of one codelet that one worker has run between two readings."""

    worker: int
    name: str
    start: int
    end: int
    executed: int
    flops: float
    error: str | None = None


class Counted(NamedTuple):
    """The parts of the counters that are already in the account."""

    times: list[int]
    """The sleep, and then each codelet's executing time."""
    executed: list[int]
    flops: list[float]


class Reading(NamedTuple):
    intervals: list[tuple[int, int, int]]
    """Each is a state, a start and an end."""
    tasks: list[ReplayedTasks]
    executed: int
    flops: float
    counted: Counted


class LoopMeter:
    """Turns the growth of one worker's counters in the native loop into states and tasks.

    The lock of the worker's account guards this object. The loop changes the counters without a
    lock.
    """

    def __init__(self, worker: int, names: Sequence[str], for_trace: deque[ReplayedTasks]) -> None:
        self.counters = np.zeros(1 + 2 * len(names) + 2 * _PADDING, np.int64)[_PADDING:-_PADDING]
        """The timer of its sleep, and then a timer and a count for each codelet."""
        self.flops = np.zeros(len(names) + 2 * _PADDING)[_PADDING:-_PADDING]
        self.counted = Counted([0] * (1 + len(names)), [0] * len(names), [0.0] * len(names))
        self.for_trace = for_trace
        self._worker = worker
        self._names = names

    def skip(self, now: int) -> None:
        """Leave out the time up to `now`, which the account has already put in other states."""
        self.counted = self.counted._replace(times=_times(self.counters.tolist(), now))

    def read(self, since: int, now: int) -> Reading:
        """Divide the time from `since` to `now` among the states. It changes nothing.

        The loop reads the clock just before it updates a timer, so a timer can be a little ahead or
        behind. What does not fit is left for the next reading.
        """
        counters, flops, counted = self.counters.tolist(), self.flops.tolist(), self.counted
        executed = counters[2::2]
        gains, left = [], now - since
        for total, before in zip(_times(counters, now), counted.times, strict=True):
            gains.append(min(max(0, total - before), left))
            left -= gains[-1]
        awake = since + gains[0]
        intervals = [(SLEEPING, since, awake), (SCHEDULING, awake, awake + left)]
        tasks = []
        for n, name in enumerate(self._names):
            start, count = intervals[-1][2], executed[n] - counted.executed[n]
            end, work = start + gains[1 + n], flops[n] - counted.flops[n]
            if count or end > start:
                intervals.append((EXECUTING, start, end))
                tasks.append(ReplayedTasks(self._worker, name, start, end, count, work))
        times = [before + gain for before, gain in zip(counted.times, gains, strict=True)]
        return Reading(
            intervals,
            tasks,
            sum(executed) - sum(counted.executed),
            sum(flops) - sum(counted.flops),
            Counted(times, executed, flops),
        )


def _times(counters: list[int], now: int) -> list[int]:
    """Decode the timers. An odd one is running, and has had its start subtracted."""
    return [(timer >> 1) + (timer & 1) * now for timer in (counters[0], *counters[1::2])]
