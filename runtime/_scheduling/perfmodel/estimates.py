"""Robust estimates of a duration, from its latest samples or from samples at other sizes."""

import bisect
import itertools
import math
import operator
import statistics
from typing import Final

UNKNOWN: Final = -1.0
KEPT: Final = 15
"""The number of recent samples that an estimate uses."""
MIN_SAMPLES: Final = 3
"""From this many samples on, an outlier cannot be the estimate."""
_RENEW_EVERY: Final = 8  # samples, once there are more than `KEPT`
_NEIGHBOURS: Final = 4
_ALIKE: Final = 1.5  # sizes within this ratio need no slope
_STEEPEST: Final = 3.0
_size_of: Final = operator.attrgetter("size")


class Series:
    """The times of one operation on one kind of hardware, in nanoseconds."""

    def __init__(self, size: int) -> None:
        self.size = size
        """The bytes of the operation's data."""
        self.samples: list[int] = []
        self.count = 0
        self.saved = 0
        """How many of the `count` samples are already in the file."""
        self.flops = 0.0
        self.estimate = UNKNOWN
        self.on_trial = False
        """Whether a worker is running the operation in order to measure it."""
        self.regressed = UNKNOWN
        """While it has no samples, the prediction from other sizes."""
        self.regressed_at = 0
        """The `version` of its size model when that prediction was made."""

    def add(self, time: int) -> bool:
        """Add a sample, and return whether the estimate was recomputed."""
        self.samples.append(time)
        self.count += 1
        if self.count > KEPT and self.count % _RENEW_EVERY:
            return False
        self.renew()
        return True

    def renew(self) -> None:
        """Recompute the estimate as the median of the recent samples.

        With too few samples for a median it is the least, since disturbances only add time.
        """
        del self.samples[:-KEPT]
        ordered = sorted(self.samples)
        self.estimate = float(ordered[0 if len(ordered) < MIN_SAMPLES else (len(ordered) - 1) // 2])


class SizeModel:
    """The series of one codelet on one kind of hardware, or of one bus, by argument shapes."""

    def __init__(self) -> None:
        self.series: dict[str, Series] = {}
        self.measured: list[Series] = []
        """The series that have enough samples for a regression, in order of size."""
        self.version = 0
        """Goes up when those series or their estimates change."""

    def at(self, shapes: str, size: int) -> Series:
        """Return the series for these shapes, creating it if necessary."""
        if shapes not in self.series:
            self.series[shapes] = Series(size)
        return self.series[shapes]

    def add(self, series: Series, time: int) -> bool:
        renewed = series.add(time)
        if series.count == 2:
            self.include(series)
        elif renewed and series.count > 2:
            self.version += 1
        return renewed

    def include(self, series: Series) -> None:
        """Use a series in regressions from now on."""
        bisect.insort(self.measured, series, key=_size_of)
        self.version += 1

    def predict(self, series: Series) -> float:
        """Return a series' estimate, or a regression from other sizes, or `UNKNOWN`."""
        if series.count:
            return series.estimate
        if series.regressed_at != self.version:
            series.regressed, series.regressed_at = self.regress(series.size), self.version
        return series.regressed

    def regress(self, size: int) -> float:
        """Predict a time by a power law through the nearest sizes, using their median slope."""
        place = bisect.bisect_left(self.measured, size, key=_size_of)
        around = self.measured[max(0, place - _NEIGHBOURS) : place + _NEIGHBOURS]
        points = [(math.log1p(s.size), math.log1p(s.estimate)) for s in around]
        if not points:
            return UNKNOWN
        here = math.log1p(size)
        points = sorted(points, key=lambda point: abs(point[0] - here))[:_NEIGHBOURS]
        pairs = itertools.combinations(points, 2)
        slopes = [(b[1] - a[1]) / (b[0] - a[0]) for a, b in pairs if abs(b[0] - a[0]) > 0.2]
        if not slopes and abs(points[0][0] - here) > math.log(_ALIKE):
            return UNKNOWN
        slope = min(max(statistics.median(slopes), 0.0), _STEEPEST) if slopes else 1.0
        return math.exp(statistics.median([y + slope * (here - x) for x, y in points]))

    def line(self) -> tuple[float, float] | None:
        """Return a bus's latency and its time for each byte, in nanoseconds, if they are known."""
        points = sorted((s.size, s.estimate) for s in self.measured)
        if not points:
            return None
        (least, quickest), (most, slowest) = points[0], points[-1]
        if most < 4 * least or slowest <= quickest:  # latency and bandwidth cannot be separated
            return (0.0, slowest / most) if most > 1 << 20 else None
        per_byte = (slowest - quickest) / (most - least)
        return max(0.0, quickest - least * per_byte), per_byte
