"""Ties the sampled intervals of a recording's threads to the user's lines."""

from functools import cached_property

import numpy as np

from stardial.profiling._format.event_kind import NEVER
from stardial.profiling._format.threads import STATES
from stardial.profiling._loading.arrays import Ints, Rows
from stardial.profiling._loading.process import Process


class ThreadTimeline:
    """The threads of a recorded process and its descendants. Arrays follow `intervals`.

    For example, this is the time that each of `process.lines` waited for I/O:

        timeline.totals(timeline.lines, len(process.lines))[:, IO_WAIT]
    """

    def __init__(self, process: Process) -> None:
        self.process = process
        self.threads = process.sampled.threads
        self.intervals = process.sampled.intervals

    @cached_property
    def durations(self) -> Ints:
        return np.asarray(self.intervals["end"] - self.intervals["start"])

    @cached_property
    def lines(self) -> Ints:
        """The index in `process.lines` of each interval's line, or `NEVER` if it has none."""
        return np.asarray(self.process.line_of_stack[self.intervals["stack"]])

    def totals(self, keys: Ints, count: int) -> Ints:
        """Add the time up into a row for each key below `count`, with a column for each state.

        `keys` has a value for each interval. Those whose key is `NEVER` are left out.
        """
        chosen = keys != NEVER
        totals = np.zeros(count * len(STATES), np.int64)
        cells = keys[chosen].astype(np.int64) * len(STATES) + self.intervals["state"][chosen]
        np.add.at(totals, cells, self.durations[chosen])
        return totals.reshape(count, len(STATES))

    def of_thread(self, thread: int) -> Rows:
        """Return one thread's intervals, in order of time."""
        return self.intervals[self._firsts[thread] : self._firsts[thread + 1]]

    def rows_of(self, thread: int) -> Ints:
        """Return the indices of one thread's intervals."""
        return np.arange(self._firsts[thread], self._firsts[thread + 1])

    @cached_property
    def _firsts(self) -> Ints:
        return np.searchsorted(self.intervals["thread"], np.arange(len(self.threads) + 1))
