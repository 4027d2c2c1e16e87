"""The waits for the GPU that a program makes in a loop, which two rules need."""

from collections.abc import Iterator
from typing import Final, NamedTuple

import numpy as np

from stardial.profiling._analysis.arrays import split_by
from stardial.profiling._analysis.findings.gpu.evidence import REPEATED, GpuEvidence
from stardial.profiling._analysis.gpu.idle import DISPATCH_NS, WAKING_NS
from stardial.profiling._analysis.gpu.waits import blocking_stacks, follows_a_wait
from stardial.profiling._format.activity import DOWNLOAD, UPLOAD
from stardial.profiling._format.event_kind import NEVER
from stardial.profiling._loading.arrays import Ints

SAMPLED: Final = 255
"""In place of a kind of copy, this marks a sample of a wait."""
_WAITS_TOGETHER = 32


class Waits(NamedTuple):
    starts: Ints
    ends: Ints
    lines: Ints
    copies: Ints
    """The kind of copy that each wait is for, or `NEVER`, or `SAMPLED`."""

    def phases(self, times: Ints) -> tuple[Ints, Ints]:
        """Divide the run into stretches of a few waits each, since a program's phases differ.

        Returns the stretches' edges, and the sum in each of `times`, which has one for each wait.
        """
        firsts = np.arange(0, len(self.starts), _WAITS_TOGETHER)
        edges = np.maximum.accumulate(np.r_[self.starts[firsts], self.ends[-1]])
        return edges, np.add.reduceat(times, firsts)


def repeated_waits(evidence: GpuEvidence) -> Waits:
    """Return the waits of the lines that wait often, in the order of their starts."""
    columns = zip(_in_calls(evidence), *_in_samples(evidence), strict=True)
    waits = Waits(*map(np.concatenate, columns))
    order = np.argsort(waits.starts, kind="stable")
    return Waits(*(column[order] for column in waits))


def _in_samples(evidence: GpuEvidence) -> Iterator[Waits]:
    """Yield the waits that make no call to CUDA. A sample stands for the time around it."""
    samples, blocking = evidence.process.samples, blocking_stacks(evidence.activity)
    for thread in np.unique(samples["thread"][blocking[samples["stack"]]]).tolist():
        times, stacks = (samples[field][samples["thread"] == thread] for field in ("time", "stack"))
        halfway = np.r_[times[0], (times[:-1] + times[1:]) // 2, times[-1]]
        next_calls = np.searchsorted(evidence.calls["start"], times)
        lines = evidence.process.line_of_stack[stacks]
        for line, rows in split_by(lines, np.flatnonzero(blocking[stacks])):
            if line != NEVER and len(np.unique(next_calls[rows])) >= REPEATED:
                yield Waits(
                    halfway[rows], halfway[rows + 1], lines[rows], np.full(len(rows), SAMPLED)
                )


def _in_calls(evidence: GpuEvidence) -> Waits:
    """Return the waits that are, or that end with, a call to CUDA.

    Reading a value is a copy and then a synchronisation, which are one wait. That wait includes
    the library's time in getting to the copy.
    """
    calls, lines = evidence.calls, evidence.line_of_call
    kinds = np.append(evidence.operations["kind"].astype(np.int8), np.int8(NEVER))
    copies = kinds[evidence.activity.operation_of_call]
    copies[~np.isin(copies, (UPLOAD, DOWNLOAD))] = NEVER
    usable = (lines != NEVER) & ~np.isin(lines, list(evidence.large_copies))
    waits = evidence.blocks_the_host & usable
    same_line = (lines[:-1] == lines[1:]) & (calls["thread"][:-1] == calls["thread"][1:])
    # A copy through pinned memory returns at once, and the wait is in the call after it.
    waits[:-1] |= (copies[:-1] != NEVER) & waits[1:] & same_line
    continues = np.r_[False, waits[:-1] & same_line & (copies[1:] == NEVER)] & waits
    first = np.flatnonzero(waits & ~continues)
    last = np.flatnonzero(waits & ~np.r_[continues[1:], False])

    before = calls["start"][first] - calls["end"][np.maximum(first - 1, 0)]
    waited = before <= DISPATCH_NS
    # A wait outside CUDA ends soon after the GPU's work does, and began after the previous call.
    late = np.flatnonzero(follows_a_wait(evidence.activity)[first])
    entered = calls["start"][first[late]]
    waited[late] |= evidence.timeline.busy.within(entered - WAKING_NS, entered) > 0
    starts = calls["start"][first] - np.where(waited, before.clip(0), 0)
    repeated = np.bincount(lines[first], minlength=1)[lines[first]] >= REPEATED
    first, last = first[repeated], last[repeated]
    return Waits(starts[repeated], calls["end"][last], lines[first], copies[first].astype(np.int64))
