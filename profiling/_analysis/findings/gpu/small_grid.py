"""A long kernel has far fewer blocks than the GPU has multiprocessors, so most of those idle."""

from collections.abc import Iterator

import numpy as np

from stardial.profiling._accounting.spans import Spans
from stardial.profiling._analysis.arrays import median, split_by
from stardial.profiling._analysis.findings.finding import Finding
from stardial.profiling._analysis.findings.gpu.evidence import GpuEvidence, heaviest
from stardial.profiling._analysis.findings.wording import place, quote
from stardial.profiling._analysis.gpu.idle import DISPATCH_NS
from stardial.profiling._base.text import count, duration
from stardial.profiling._format.activity import KERNEL
from stardial.profiling._format.event_kind import NEVER
from stardial.profiling._format.kernels import names
from stardial.profiling._loading.arrays import Ints

KIND = "small_grid"

_LONG_NS = 50_000  # A shorter kernel takes little longer than its launch does.
_MAX_SHARE = 0.25
"""With more multiprocessors than this at work, a kernel may well be limited by memory instead."""


def find(evidence: GpuEvidence) -> Iterator[Finding]:
    timeline, operations = evidence.timeline, evidence.operations
    multiprocessors = timeline.gpu.multiprocessors
    if not multiprocessors:
        return
    places = np.flatnonzero((timeline.kinds == KERNEL) & (timeline.durations >= _LONG_NS))
    long = operations[timeline.rows[places]]
    blocks = long["grid_x"].astype(np.int64) * long["grid_y"] * long["grid_z"]
    small = (blocks > 0) & (blocks <= _MAX_SHARE * multiprocessors)
    places, long, blocks = places[small], long[small], blocks[small]
    if not len(places):
        return

    # Time that a kernel shares with another is not lost, since the other uses the rest of the GPU.
    alone = timeline.durations[places] - _overlaps(evidence).within(long["start"], long["end"])
    savings = alone.clip(0) * (1 - blocks / multiprocessors) * _is_waited_for(evidence, long["end"])
    for name, chosen in split_by(long["name"], np.arange(len(long))):
        symbol, cost = evidence.process.kernel_names[name], savings[chosen].sum()
        # NCCL's kernels wait for the network, so more blocks would not help them.
        if cost < evidence.min_cost or "nccl" in symbol.lower():
            continue
        rows, durations = timeline.rows[places[chosen]], timeline.durations[places[chosen]]
        top = heaviest(evidence.activity.line_of_operation[rows], durations)
        line = None if top == NEVER else evidence.process.lines[top]
        text = (
            f"The kernel '{names.short(symbol)}' ran for {duration(durations.sum())} with only "
            f"{count(round(median(blocks[chosen])), 'block')}, so it could use few of the GPU's "
            f"{multiprocessors} multiprocessors. {place(line)} launched it "
            f"{count(len(chosen), 'time')}{quote(line)} Divide the work among at least "
            f"{multiprocessors} blocks. If it is a library's kernel, give each call more data."
        )
        stretch = int(long["start"][chosen[0]]), int(long["end"][chosen[-1]])
        yield evidence.finding(KIND, cost, line, stretch, text)


def _overlaps(evidence: GpuEvidence) -> Spans:
    """Return when two kernels or more were running."""
    timeline = evidence.timeline
    starts, ends = (times[timeline.kinds == KERNEL] for times in (timeline.starts, timeline.ends))
    return Spans.union(starts[1:], np.minimum(ends[1:], np.maximum.accumulate(ends)[:-1]))


def _is_waited_for(evidence: GpuEvidence, ends: Ints) -> Ints:
    """Return 1 for each kernel whose end the host or the next operation waited for, or else 0."""
    waits = evidence.calls[evidence.blocks_the_host]
    host_waited = Spans.union(waits["start"], waits["end"]).within(ends - 1, ends) > 0
    gpu_went_on = evidence.idle.within(ends, ends + DISPATCH_NS) < DISPATCH_NS
    return (host_waited | gpu_went_on).astype(np.int64)
