"""Sets of time intervals, with their unions and overlaps."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Ints: TypeAlias = NDArray[np.signedinteger[Any]]


class Spans(NamedTuple):
    """A set of time intervals that are in order and do not overlap."""

    starts: Ints
    ends: Ints

    @classmethod
    def union(cls, starts: ArrayLike, ends: ArrayLike) -> "Spans":
        """Return the union of intervals that may overlap, be empty or be out of order."""
        low, high = np.asarray(starts, np.int64), np.asarray(ends, np.int64)
        low, high = low[low < high], high[low < high]
        if not len(low):
            return cls(low, high)
        order = np.argsort(low, kind="stable")
        low, reach = low[order], np.maximum.accumulate(high[order])
        breaks = low[1:] > reach[:-1]
        return cls(low[np.r_[True, breaks]], reach[np.r_[breaks, True]])

    @property
    def total(self) -> int:
        return int((self.ends - self.starts).sum())

    @property
    def extent(self) -> "Spans":
        """The one span from the first start to the last end, or none if these are empty."""
        return Spans(self.starts[:1], self.ends[-1:])

    def joined(self, other: "Spans") -> "Spans":
        return Spans.union(np.r_[self.starts, other.starts], np.r_[self.ends, other.ends])

    def shared_with(self, other: "Spans") -> "Spans":
        """Return the time that lies in both sets."""
        starts = np.sort(np.r_[self.starts, other.starts])
        return Spans.union(starts[1:], np.sort(np.r_[self.ends, other.ends])[:-1])

    def without(self, other: "Spans") -> "Spans":
        limits = np.iinfo(np.int64)
        return self.shared_with(
            Spans.union(np.r_[limits.min, other.ends], np.r_[other.starts, limits.max])
        )

    def shifted(self, time: int) -> "Spans":
        return Spans(self.starts + time, self.ends + time)

    def clipped(self, start: int, end: int) -> "Spans":
        return Spans.union(np.maximum(self.starts, start), np.minimum(self.ends, end))

    def within(self, starts: Ints, ends: Ints) -> Ints:
        """Return how much of this set lies in each of the given intervals."""
        return self.before(ends) - self.before(starts)

    def overlap(self, other: "Spans") -> int:
        """Return the total time that lies in both sets."""
        return int(self.within(*other).sum())

    def before(self, times: Ints) -> Ints:
        """Return how much of this set lies before each of the times."""
        if not len(self.starts):
            return np.zeros(len(times), np.int64)
        whole = np.r_[0, np.cumsum(self.ends - self.starts)]
        begun = np.searchsorted(self.starts, times, side="right")
        rest = np.where(begun > 0, np.maximum(self.ends[begun - 1] - times, 0), 0)
        return np.asarray(whole[begun] - rest)
