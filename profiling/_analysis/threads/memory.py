"""The resident memory of a recorded process and its descendants, over time."""

from typing import NamedTuple

import numpy as np

from stardial.profiling._analysis.arrays import split_by
from stardial.profiling._loading.arrays import Ints
from stardial.profiling._loading.threads import ThreadSamples


class Steps(NamedTuple):
    """The changes of resident memory, in order of time."""

    times: Ints
    processes: Ints
    """Indices into `ThreadSamples.processes`."""
    changes: Ints
    """In bytes. A process's first step is what it began with, and its last takes all away again."""

    @property
    def totals(self) -> Ints:
        """The memory of all processes together after each step."""
        return np.cumsum(self.changes)


def steps(sampled: ThreadSamples) -> Steps:
    """Return the changes of resident memory in all the sampled processes.

    What a forked process inherited is counted only in its parent.
    """
    usage = sampled.usage
    parts = [np.zeros((3, 0), np.int64)]
    for number, rows in split_by(usage["process"], np.arange(len(usage))):
        process = sampled.processes[number]
        own = (usage["resident"][rows] - process.inherited_bytes).clip(min=0)
        times = np.append(usage["time"][rows], process.until)
        parts.append(np.stack([times, np.full(len(times), number), np.diff(np.r_[0, own, 0])]))
    found = np.concatenate(parts, axis=1)
    return Steps(*found[:, np.argsort(found[0], kind="stable")])


def peaks(sampled: ThreadSamples) -> Ints:
    """Return the most that each process held. This includes peaks between two samples."""
    usage, found = sampled.usage, np.zeros(len(sampled.processes), np.int64)
    np.maximum.at(found, usage["process"], np.maximum(usage["resident"], usage["peak"]))
    return found


def total_peak(sampled: ThreadSamples) -> int:
    """Return the most that the processes held together."""
    return int(max(steps(sampled).totals.max(initial=0), peaks(sampled).max(initial=0)))
