"""The GPU finishes each kernel before the host has launched the next."""

from collections.abc import Iterator

import numpy as np

from stardial.profiling._accounting.spans import Spans
from stardial.profiling._analysis.arrays import median
from stardial.profiling._analysis.findings.finding import Finding
from stardial.profiling._analysis.findings.gpu.evidence import (
    QUEUED_GAP_NS,
    RECORDING_NS,
    GpuEvidence,
    heaviest,
)
from stardial.profiling._analysis.findings.gpu.pauses import slow_dispatches
from stardial.profiling._analysis.findings.gpu.repeated_waits import Waits, repeated_waits
from stardial.profiling._analysis.findings.wording import place, quote
from stardial.profiling._analysis.gpu.idle import LAUNCHING
from stardial.profiling._analysis.repetition import repetition
from stardial.profiling._base.text import count, duration
from stardial.profiling._format.activity import DOWNLOAD, UPLOAD
from stardial.profiling._format.event_kind import NEVER
from stardial.profiling._loading.arrays import Ints

KIND = "launch_bound"

_MIN_GAPS = 20


def find(evidence: GpuEvidence) -> Iterator[Finding]:
    pieces, activity, waits = evidence.pieces, evidence.activity, repeated_waits(evidence)
    (starts, ends), following = evidence.timeline.gaps
    # Only gaps with no other cause count. After a wait for the GPU, the next launch always finds
    # it idle, and that is the fault of the wait.
    large = [np.zeros(0, np.int64), *evidence.large_copies.values()]
    is_copy = np.isin(evidence.operations["kind"][following], (UPLOAD, DOWNLOAD))
    belongs_to_other_rule = activity.is_stardials_operation[following]
    belongs_to_other_rule |= np.isin(following, np.concatenate(large))
    only_launching = ~(is_copy & belongs_to_other_rule)
    has_other_cause = (pieces.causes != LAUNCHING) & (pieces.gaps != NEVER)
    for rows in slow_dispatches(evidence, waits):
        has_other_cause[rows] = False
    only_launching[pieces.gaps[has_other_cause]] = False
    # If the host had launched the operation well before the gap began, it was not holding it up.
    calls = activity.call_of_operation[following]
    host_was_late = np.append(evidence.calls["end"], 0)[calls] > starts - 20 * QUEUED_GAP_NS
    gaps = np.flatnonzero(only_launching & host_was_late & (ends - starts > QUEUED_GAP_NS))
    if len(gaps) < _MIN_GAPS:
        return

    lengths, operations = ends[gaps] - starts[gaps], following[gaps]
    lines = evidence.line_of_call[calls[gaps]]
    top = heaviest(lines, lengths)
    line = None if top == NEVER else evidence.process.lines[top]
    durations = evidence.operations["end"][operations] - evidence.operations["start"][operations]
    is_most = 2 * lengths[lines == top].sum() > lengths.sum()
    part = "Most" if is_most else "The largest part"
    where = f" {part} of that time is in launches by {place(line)}{quote(line)}" if line else ""
    text = (
        f"{evidence.describe_idle(lengths.sum())} because it ran kernels faster than the host "
        f"launched them: {count(len(gaps), 'operation')} took a median of "
        f"{duration(median(durations))} each, after a wait of {duration(median(lengths))}.{where} "
        + _advice(evidence, calls[gaps], lengths)
    )
    cost = _saving(evidence, waits, starts[gaps], ends[gaps])
    yield evidence.finding(KIND, cost, line, (starts[gaps[0]], ends[gaps[-1]]), text)


def _advice(evidence: GpuEvidence, calls: Ints, waits: Ints) -> str:
    """Return what to change, which depends on whether a runtime's tasks made most of the calls."""
    for run in evidence.runs:
        if (
            2 * waits[np.isin(evidence.calls["thread"][calls], run.worker_threads)].sum()
            > waits.sum()
        ):
            if run.has_replays:
                return (
                    "Give each kernel more data, or replay more passes at a time. print(graph) "
                    "says what keeps a task out of a CUDA graph."
                )
            if found := repetition(run):
                return (
                    f"{found.advice} Their launches then become a CUDA graph. Otherwise give each "
                    "kernel more data, or fuse the kernels."
                )
    return "Give each kernel more data, fuse the kernels, or replay them as a CUDA graph."


def _saving(evidence: GpuEvidence, waits: Waits, starts: Ints, ends: Ints) -> int:
    """Return the part of these gaps that the launches themselves cause.

    A host that waits for a kernel could have launched the next ones meanwhile, so that much of the
    gaps is caused by the wait.
    """
    gaps = Spans(np.minimum(starts + QUEUED_GAP_NS + RECORDING_NS, ends), ends)
    if not len(waits.starts):
        return gaps.total
    edges, hidden = waits.phases(evidence.timeline.kernels.within(waits.starts, waits.ends))
    return gaps.total - int(np.minimum(gaps.within(edges[:-1], edges[1:]), hidden).sum())
