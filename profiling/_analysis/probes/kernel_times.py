"""Sums up the times of the kernels that the kernel probes measured.

Sampling a launch's stalls may slow it, and counting its instructions slows it tens of times. So the
launches of one kernel with one grid and block are timed by those of them that were disturbed least.
"""

from collections.abc import Iterator, Sequence
from typing import Final, NamedTuple

import numpy as np

from stardial.profiling._analysis.arrays import median, split_by
from stardial.profiling._analysis.gpu.timeline import Timeline
from stardial.profiling._format.activity import KERNEL
from stardial.profiling._format.event_kind import NEVER
from stardial.profiling._loading.arrays import Ints, Rows
from stardial.profiling._loading.process import SourceLine
from stardial.profiling._probes.kernels.entries import KernelEntry, TimingEntry

# What a probe did to a launch, from the least disturbing to the most.
UNPROBED: Final = 0
SAMPLED: Final = 1
COUNTED: Final = 2
_PROBES = (None, "stalls", "metrics")

_Key = tuple[str, str | None]
"""A kernel's symbol, and its codelet if it has one."""

_SHAPE = ("grid_x", "grid_y", "grid_z", "block_x", "block_y", "block_z")
_LAUNCH = np.dtype([("time", "i8"), ("probe", "i1"), ("line", "i4"), ("shape", "u4", len(_SHAPE))])


class _Part(NamedTuple):
    launches: Rows
    lines: Sequence[SourceLine]
    """A launch's `line` is an index into these."""
    multiprocessors: int | None


class KernelTimes:
    def __init__(self) -> None:
        self._parts: dict[_Key, list[_Part]] = {}

    def add(self, timeline: Timeline, chosen: Ints, probes: Ints, codelet: str | None) -> None:
        """Add the kernels among some of a GPU's operations.

        `chosen` holds indices into `timeline.rows`, and `probes` has a value for each row.
        """
        activity = timeline.activity
        chosen = chosen[timeline.kinds[chosen] == KERNEL]
        rows = timeline.rows[chosen]
        launches = np.zeros(len(chosen), _LAUNCH)
        launches["time"], launches["probe"] = timeline.durations[chosen], probes[chosen]
        launches["line"] = activity.line_of_operation[rows]
        for axis, field in enumerate(_SHAPE):
            launches["shape"][:, axis] = activity.operations[field][rows]
        for name, mine in split_by(activity.operations["name"][rows], np.arange(len(rows))):
            key = activity.process.kernel_names[name], codelet
            lines, multiprocessors = activity.process.lines, timeline.gpu.multiprocessors
            part = _Part(launches[mine], lines, multiprocessors)
            self._parts.setdefault(key, []).append(part)

    def symbols(self) -> set[str]:
        return {symbol for symbol, _ in self._parts}

    def ranked(self, entries: Sequence[KernelEntry]) -> list[KernelEntry]:
        """Give each entry its `timing`, and put the greatest total time first."""
        for entry in entries:
            if parts := self._parts.get((entry["name"], entry["codelet"])):
                entry["timing"] = _timing(parts)
        return sorted(entries, key=lambda e: -e["timing"]["total_ns"] if e["timing"] else 0)


def _timing(parts: Sequence[_Part]) -> TimingEntry:
    launches = np.concatenate([part.launches for part in parts])
    times, worst = launches["time"].copy(), UNPROBED
    for alike in _by_shape(launches):
        probes = launches["probe"][alike]
        least = int(probes.min())
        times[alike[probes > least]] = round(median(times[alike[probes == least]]))
        worst = max(worst, least)

    # The launch that stands for the others is the longest.
    longest = int(times.argmax())
    ends = np.cumsum([len(part.launches) for part in parts])
    part = parts[int(ends.searchsorted(longest, "right"))]
    number = launches["line"][longest]
    line = None if number == NEVER else part.lines[number]
    return TimingEntry(
        count=len(times),
        total_ns=int(times.sum()),
        median_ns=round(median(times)),
        slowed_by=_PROBES[worst],
        blocks=int(launches["shape"][longest, :3].prod(dtype=np.uint64)),
        multiprocessors=part.multiprocessors,
        file=line and line.file,
        line=line and line.line,
    )


def _by_shape(launches: Rows) -> Iterator[Ints]:
    shapes = np.ascontiguousarray(launches["shape"]).view(f"V{4 * len(_SHAPE)}").ravel()
    keys = np.unique(shapes, return_inverse=True)[1]
    return (rows for _, rows in split_by(keys, np.arange(len(launches))))
