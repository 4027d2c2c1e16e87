"""Gives every instant in which a GPU was idle a cause: what the host was doing at the time.

A gap ends when some thread launches an operation. So the gap is explained by that thread, and is
cut into pieces where the thread entered and left its calls to CUDA:

    GPU      ==kernel==|                        idle                          |==kernel==
    thread   ...cuStreamSynchronize|     Python     |cuMemAlloc| |cuLaunchKernel|
    cause              |synchronizing|   host_code  |allocating|   launching    |

Time inside a call has that call's cause. Time between two calls is `launching` if it is short,
because Python and the array library need 5 to 100 us to get from one launch to the next. If it is
long, it is `host_code`, or `compiling` where the samples of the thread's stack show a compiler.

The time before the GPU's first operation is explained as well, since compilation often comes then.
It is no part of the GPU's idle state.
"""

from typing import Final

import attrs
import numpy as np
from numpy.typing import NDArray

from stardial.profiling._analysis.gpu.activity import Activity
from stardial.profiling._analysis.gpu.timeline import LAUNCH_LATENCY_NS, Timeline
from stardial.profiling._analysis.gpu.waits import blocks_the_host, follows_a_wait, waiting_stacks
from stardial.profiling._format import activity as stored
from stardial.profiling._format.event_kind import NEVER
from stardial.profiling._loading.arrays import Ints

CAUSES: Final = ("launching", "synchronizing", "allocating", "compiling", "host_code", "unknown")
LAUNCHING, SYNCHRONIZING, ALLOCATING, COMPILING, HOST_CODE, UNKNOWN = range(len(CAUSES))

DISPATCH_NS: Final = 200_000
"""A longer time between two calls is not the cost of getting to the second."""
WAKING_NS: Final = 500_000
"""The most that JAX takes from the end of a kernel to the copy of its result."""
_SAMPLE_REACH_NS = 5_000_000  # the usual time between samples

_CAUSE_OF_CALL = {
    stored.LAUNCH_CALL: LAUNCHING,
    stored.MEMSET_CALL: LAUNCHING,
    stored.COPY_CALL: LAUNCHING,
    stored.SYNC_CALL: SYNCHRONIZING,
    stored.ALLOCATE_CALL: ALLOCATING,
    stored.FREE_CALL: ALLOCATING,
    stored.LOAD_CALL: COMPILING,
    stored.START_CALL: COMPILING,
}


@attrs.define(eq=False)
class IdlePieces:
    """Parallel arrays with a place for each piece, in no particular order."""

    starts: Ints
    ends: Ints
    causes: NDArray[np.int8]
    gaps: Ints
    """The index in `Timeline.gaps`, or `NEVER` before the GPU's first operation."""
    calls: Ints
    """The call that the thread was in or was about to make, or `NEVER`."""
    in_call: NDArray[np.bool_]
    sampled_stacks: Ints
    """Only a long time between calls can have one. Other pieces have 0."""

    @property
    def durations(self) -> Ints:
        return self.ends - self.starts

    def select(self, chosen: NDArray[np.bool_] | Ints) -> "IdlePieces":
        return IdlePieces(*(column[chosen] for column in attrs.astuple(self, recurse=False)))

    def totals(self) -> dict[str, int]:
        """Return the idle time by cause. It adds up to the GPU's idle state."""
        durations = np.where(self.gaps == NEVER, 0, self.durations)
        return {name: int(durations[self.causes == n].sum()) for n, name in enumerate(CAUSES)}


def explain(timeline: Timeline) -> IdlePieces:
    activity = timeline.activity
    (starts, ends), following = timeline.gaps
    starts, ends = np.r_[min(0, timeline.start), starts], np.r_[timeline.start, ends]
    launches = activity.call_of_operation[np.r_[timeline.rows[0], following]]
    numbers = np.arange(-1, len(following), dtype=np.int32)

    # From the end of the launch on, the host has done its part.
    known = launches != NEVER
    launched = np.where(known, np.append(activity.calls["end"], 0)[launches], starts)
    launched = launched.clip(starts, ends)
    prompt = known & (ends - launched <= LAUNCH_LATENCY_NS)
    causes = np.where(prompt, LAUNCHING, UNKNOWN).astype(np.int8)
    in_call, no_stacks = np.ones(len(ends), bool), np.zeros(len(ends), np.int32)
    queued = IdlePieces(launched, ends, causes, numbers, launches, in_call, no_stacks)
    parts = [queued.select(launched < ends)]

    cause_of_call, after_wait = _causes_of_calls(activity), follows_a_wait(activity)
    waiting = np.flatnonzero(starts < launched)
    threads = activity.calls["thread"][launches[waiting]]
    for thread in np.unique(threads).tolist():
        mine = waiting[threads == thread]
        pieces = _cut_at_calls(activity, thread, starts[mine], launched[mine], numbers[mine])
        waking = after_wait[pieces.calls] & (pieces.durations <= WAKING_NS)
        long = (pieces.durations > DISPATCH_NS) & ~waking
        of_call = pieces.in_call | waking
        pieces.causes = np.where(of_call, cause_of_call[pieces.calls], pieces.causes)
        parts.append(pieces.select(~long))
        parts.append(_explain_long(activity, thread, pieces.select(long)))
    columns = zip(*(attrs.astuple(part, recurse=False) for part in parts), strict=True)
    return IdlePieces(*map(np.concatenate, columns))


def _causes_of_calls(activity: Activity) -> NDArray[np.int8]:
    by_kind = np.array([_CAUSE_OF_CALL[kind] for kind in range(len(_CAUSE_OF_CALL))], np.int8)
    causes = by_kind[activity.calls["kind"]]
    causes[blocks_the_host(activity)] = SYNCHRONIZING
    return np.asarray(causes)


def _cut_at_calls(
    activity: Activity, thread: int, starts: Ints, ends: Ints, gaps: Ints
) -> IdlePieces:
    """Cut stretches where a thread entered or left a call. None reaches past its last call."""
    calls = np.flatnonzero(activity.calls["thread"] == thread).astype(np.int32)
    # Calls that a library's threads made for this one may overlap. The earlier one then counts.
    entries_and_exits = np.c_[activity.calls["start"][calls], activity.calls["end"][calls]].ravel()
    edges = np.maximum.accumulate(np.r_[min(starts[0], entries_and_exits[0]), entries_and_exits])
    first = np.searchsorted(edges, starts, "right") - 1
    owner, segments = _expand(first, np.searchsorted(edges, ends, "left") - first)
    return IdlePieces(
        starts=np.maximum(starts[owner], edges[segments]),
        ends=np.minimum(ends[owner], edges[segments + 1]),
        causes=np.full(len(owner), LAUNCHING, np.int8),
        gaps=gaps[owner],
        # Even segments lie before a call, and odd ones inside it.
        calls=calls[segments >> 1],
        in_call=segments & 1 == 1,
        sampled_stacks=np.zeros(len(owner), np.int32),
    )


def _explain_long(activity: Activity, thread: int, pieces: IdlePieces) -> IdlePieces:
    """Tell host code from compilation and start-up, in pieces that are too long to be a launch."""
    pieces = _cut_at_samples(activity, thread, pieces)
    calls, stacks = activity.calls[pieces.calls], pieces.sampled_stacks
    compilers, lines = activity.compiler_of_stack, activity.process.line_of_stack
    # Without a sample, the time just before a compiler loads its result counts as compilation.
    loading = (calls["kind"] == stored.LOAD_CALL) & (compilers[calls["stack"]] != NEVER)
    compiling = np.where(stacks > 0, compilers[stacks] != NEVER, loading)

    # The first time that a line reaches the GPU, it loads kernels or starts a library up.
    # NVIDIA's libraries start up inside a call that frees nothing.
    first_calls = np.full(len(compilers), NEVER)
    launches = np.flatnonzero(activity.calls["kind"] == stored.LAUNCH_CALL)[::-1]
    first_calls[activity.calls["stack"][launches]] = launches
    first_calls[activity.process.warm_stacks] = NEVER
    before_first_launch = pieces.calls <= first_calls[calls["stack"]]
    on_that_line = (stacks > 0) & (lines[stacks] == lines[calls["stack"]])
    starting = np.where(
        pieces.in_call,
        before_first_launch & np.isin(calls["kind"], (stored.LAUNCH_CALL, stored.FREE_CALL)),
        on_that_line & (before_first_launch | (calls["kind"] >= stored.LOAD_CALL)),
    )
    pieces.causes[~pieces.in_call] = HOST_CODE
    pieces.causes[starting | (compiling & ~pieces.in_call)] = COMPILING
    pieces.causes[waiting_stacks(activity)[stacks]] = SYNCHRONIZING
    return pieces


def _cut_at_samples(activity: Activity, thread: int, pieces: IdlePieces) -> IdlePieces:
    """Give each sample between two calls the time that is nearer to it than to another sample."""
    samples = activity.process.samples[activity.process.samples["thread"] == thread]
    if not len(samples):
        return pieces
    times = samples["time"]
    # Sampling begins when CUDA starts, so the first sample says nothing of the time before it.
    pieces = _cut_at(pieces, times[0] - _SAMPLE_REACH_NS)
    first, last = np.searchsorted(times, pieces.starts), np.searchsorted(times, pieces.ends)
    counts = np.where(pieces.in_call, 0, last - first)
    owner, sample = _expand(first, np.maximum(counts, 1))
    sampled, sample = counts[owner] > 0, sample.clip(max=len(times) - 1)
    halfway = np.r_[times[0], (times[:-1] + times[1:]) // 2, times[-1]]
    cut = pieces.select(owner)
    cut.starts = np.where(sampled & (sample > first[owner]), halfway[sample], cut.starts)
    cut.ends = np.where(sampled & (sample < last[owner] - 1), halfway[sample + 1], cut.ends)
    cut.sampled_stacks = np.where(sampled, samples["stack"][sample], 0).astype(np.int32)
    return cut


def _cut_at(pieces: IdlePieces, instant: int) -> IdlePieces:
    across = np.flatnonzero((pieces.starts < instant) & (instant < pieces.ends))
    cut = pieces.select(np.r_[np.arange(len(pieces.starts)), across])
    cut.ends[across] = cut.starts[len(pieces.starts) :] = instant
    return cut


def _expand(firsts: Ints, counts: Ints) -> tuple[Ints, Ints]:
    """List the ranges that have these firsts and lengths: each member's range, and the member."""
    owner = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
    return owner, np.arange(len(owner)) + (firsts - (np.cumsum(counts) - counts))[owner]
