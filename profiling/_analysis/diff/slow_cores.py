"""Takes the delay from slow cores out of a time that was measured repeatedly.

`stardial run --repeat` times a fixed loop on the program's cores during each execution. But code
differs in how much it feels a slow core. While that loop took twice as long, so did other Python
code, but NumPy took 1.5 times as long, and hashing 1.3 times. A sleep does not change at all. So a
time is taken to grow as a power of the loop's time. The exponent is its *sensitivity*.

The sensitivity is fitted to the differences between executions of the same profile, in which the
code was the same. If they all ran at nearly one speed, they say little about it. It is then taken
from the middle of its range, and the error that this may cause counts as noise.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stardial.profiling._analysis.arrays import Floats
from stardial.profiling._analysis.diff import noise
from stardial.profiling._analysis.diff.machine_load import ExecutionReport

_MAX_SENSITIVITY = 1.1
# The mean and the standard deviation of a uniform distribution from 0 to the maximum.
_PRIOR_SENSITIVITY, _PRIOR_DEVIATION = 0.55, 0.3
_STANDARD_ERRORS = 2
_LEAST_SCATTER = 0.01  # A few executions can fit better than that by chance.
_OUTLIER = 0.15  # An execution that is this much slower than the fit had another cause.
_MIN_RATIO_OF_SPEEDS = 1.05
_MAX_RATIO_OF_BUSY_CORES = 1.25


class LoopTimes(NamedTuple):
    """The reference loop's time in each execution of two profiles."""

    before: list[int]
    after: list[int]

    @property
    def vary(self) -> bool:
        every = [*self.before, *self.after]
        return max(every) >= _MIN_RATIO_OF_SPEEDS * min(every)


class Times(NamedTuple):
    before: list[int]
    after: list[int]
    uncertainty: int = 0
    """How much of the change between them a wrong sensitivity could explain."""


def loop_times(
    before: Sequence[ExecutionReport], after: Sequence[ExecutionReport], key: str = "wall_ns"
) -> LoopTimes | None:
    """Return the reference loop's time in every execution, or `None` if any lacks it.

    `key` chooses between its time during the wall time and during the makespan.
    """
    found = LoopTimes(*([_loop_time(each, key) for each in side] for side in (before, after)))
    return found if min(*found.before, *found.after) > 0 else None


def why_unusable(before: Sequence[ExecutionReport], after: Sequence[ExecutionReport]) -> str | None:
    """Return the reason why the loop's times cannot be used, if there is one."""
    reports = [*before, *after]
    if not noise.has_enough_repeats(before, after):
        return "there are too few repeats"
    if any("busy_cores" not in report for report in reports):
        return "that needs all the samples of both"
    machines = [each["machine"] for report in reports for each in report["processes"][:1]]
    if len({repr([each.get(key) for key in ("python", "gil")]) for each in machines}) > 1:
        return "they ran on different versions of Python"
    # Cores that share their hardware slow each other down, and that is the program's own doing.
    fewer, more = sorted(np.median([r["busy_cores"] for r in side]) for side in (before, after))
    if more > _MAX_RATIO_OF_BUSY_CORES * max(1, fewer):
        return "the program kept another number of cores busy, which may be the cause"
    return None


def at_full_speed(before: list[int], after: list[int], loops: LoopTimes) -> Times:
    """Return the times as if each execution had had the cores of the one with the fastest."""
    times, split = np.array([*before, *after], float), len(before)
    if (len(before), len(after)) != (len(loops.before), len(loops.after)) or times.min() <= 0:
        return Times(before, after)
    slowness = np.log([*loops.before, *loops.after])
    slowness -= slowness.min()
    sensitivity, error = _fit(slowness, np.log(times), split)
    corrected = [round(time) for time in (times / np.exp(sensitivity * slowness)).tolist()]
    gap = abs(slowness[split:].mean() - slowness[:split].mean())
    uncertainty = noise.typical(corrected[:split]) * np.expm1(_STANDARD_ERRORS * error * gap)
    return Times(corrected[:split], corrected[split:], round(uncertainty))


def _fit(slowness: Floats, times: Floats, split: int) -> tuple[float, float]:
    """Return the common slope within the two profiles, and its standard error.

    Both arrays hold logarithms, and the later profile's executions begin at `split`. The slope of
    least squares is combined with the prior, and outliers are dropped one at a time.
    """
    before, after = list(range(split)), list(range(split, len(times)))

    def centred(values: Floats) -> Floats:
        return np.concatenate([values[rows] - values[rows].mean() for rows in (before, after)])

    while True:
        x, y = centred(slowness), centred(times)
        residuals = y - x * (x @ y) / (x @ x) if x @ x else y
        degrees_of_freedom = len(x) - 3  # Two means and a slope were fitted.
        variance = max(float(residuals @ residuals) / degrees_of_freedom, _LEAST_SCATTER**2)
        precision = x @ x / variance + _PRIOR_DEVIATION**-2
        slope = float((x @ y / variance + _PRIOR_SENSITIVITY * _PRIOR_DEVIATION**-2) / precision)
        slope = min(max(slope, 0), _MAX_SENSITIVITY)
        excess = y - slope * x
        worst = int(excess.argmax())
        side, place = (before, worst) if worst < len(before) else (after, worst - len(before))
        if excess[worst] <= _OUTLIER or len(side) <= noise.MIN_REPEATS:
            return slope, float(precision**-0.5)
        del side[place]


def _loop_time(report: ExecutionReport, key: str) -> int:
    """Return the reference loop's time in the longest runtime or process that has one, or 0."""
    runs = report["runs"] if key == "makespan_ns" else []
    runs = sorted(runs, key=lambda run: -run["makespan_ns"])
    processes = sorted(report["processes"], key=lambda process: -process["wall_ns"])
    machines = [*(run["machine"] for run in runs), *(each["machine"] for each in processes)]
    return int(next(filter(None, (each.get("reference_loop_ns") for each in machines)), 0))
