"""The pauses in which the GPU waits for the host's code, which two rules divide between them.

A pause is `host_bound`'s, unless it is only a library's slow way to a launch. JAX needs 200 to
400 us to launch a compiled function, and so does Numba on a slow host for a kernel of many arrays.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stardial.profiling._analysis.arrays import split_by
from stardial.profiling._analysis.findings.gpu.evidence import GpuEvidence
from stardial.profiling._analysis.findings.gpu.repeated_waits import Waits
from stardial.profiling._analysis.gpu.idle import HOST_CODE
from stardial.profiling._format.activity import LAUNCH_CALL
from stardial.profiling._format.event_kind import NEVER
from stardial.profiling._loading.arrays import Ints

_SLOW_DISPATCH_NS = 500_000
_NEARLY_ALL = 0.95


class Pauses(NamedTuple):
    """The idle pieces in host code that came before the calls of one line."""

    next_line: int
    pieces: Ints
    times: Ints
    """Their lengths, less the time in which their worker had no task. Other findings explain it."""

    def may_be_dispatch(self, evidence: GpuEvidence) -> bool:
        """Tell whether they are short, and nearly all end with a launch."""
        calls, gaps = evidence.pieces.calls[self.pieces], evidence.pieces.gaps[self.pieces]
        are_short = evidence.time_of(self.pieces) <= len(np.unique(gaps)) * _SLOW_DISPATCH_NS
        launches = evidence.calls["kind"][calls] == LAUNCH_CALL
        return self.next_line != NEVER and are_short and bool(launches.mean() >= _NEARLY_ALL)


def pauses(evidence: GpuEvidence) -> Iterator[Pauses]:
    pieces = evidence.pieces
    rows = np.flatnonzero(
        (pieces.causes == HOST_CODE) & (pieces.gaps != NEVER) & ~evidence.importing
    )
    # The findings about tasks explain a wait that ends with one of the runtime's own copies.
    rows = rows[~evidence.activity.is_stardials_call[pieces.calls[rows]]]
    times = _times_in_the_users_code(evidence, rows)
    rows, times = rows[times > 0], times[times > 0]
    next_lines = evidence.line_of_call[pieces.calls[rows]]
    for next_line, members in split_by(next_lines, np.arange(len(rows))):
        yield Pauses(next_line, rows[members], times[members])


def slow_dispatches(evidence: GpuEvidence, waits: Waits) -> Iterator[Ints]:
    """Yield the pieces that went on getting to a launch, going by the samples among them.

    A line's pieces are left to `host_sync` if they could have run during the program's waits.
    """
    waiting = (waits.ends - waits.starts).sum()
    for group in pauses(evidence):
        if group.times.sum() > 2 * waiting and group.may_be_dispatch(evidence):
            rows = group.pieces
            lines, sampled = evidence.line_of_piece[rows], evidence.pieces.sampled_stacks[rows] > 0
            # A worker's stack has no line of the user's while it goes from one task to the next.
            own = (lines == group.next_line) | (lines == NEVER)
            if 2 * group.times[own & sampled].sum() > evidence.time_of(rows[sampled]):
                yield rows[own]


def _times_in_the_users_code(evidence: GpuEvidence, rows: Ints) -> Ints:
    pieces, tasks = evidence.pieces, evidence.activity.tasks
    threads, times = evidence.calls["thread"][pieces.calls[rows]], pieces.durations[rows]
    for thread in np.intersect1d(threads, tasks.worker_threads).tolist():
        of_thread = rows[threads == thread]
        running = tasks.running_on(thread)
        times[threads == thread] = running.within(pieces.starts[of_thread], pieces.ends[of_thread])
    return np.asarray(times)
