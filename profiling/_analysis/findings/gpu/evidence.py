"""What several rules need to know about one GPU, and how they word a source line."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from stardial.profiling._accounting.spans import Spans
from stardial.profiling._analysis.arrays import split_by
from stardial.profiling._analysis.findings.finding import Finding
from stardial.profiling._analysis.gpu import idle, waits
from stardial.profiling._analysis.gpu.timeline import Timeline
from stardial.profiling._analysis.threads.purposes import Code, code_of
from stardial.profiling._base.text import duration, share
from stardial.profiling._format.activity import DOWNLOAD, UPLOAD
from stardial.profiling._format.event_kind import NEVER
from stardial.profiling._loading.arrays import Ints
from stardial.profiling._loading.process import SourceLine
from stardial.profiling._loading.run import Run

REPEATED = 5
"""A line that does something this many times is in a loop."""
QUEUED_GAP_NS = 1_000
"""On an H100, kernels that are already queued start about this long after one another. No change
to the host's code can save that."""
RECORDING_NS = 1_500
"""The least that recording was seen to add to a call to CUDA. An unrecorded run does not pay it."""
_LARGE_COPY = 128 << 10  # Below this many bytes, a copy's time is mostly latency.


class GpuEvidence:
    def __init__(self, timeline: Timeline, pieces: idle.IdlePieces, runs: Sequence[Run]) -> None:
        self.timeline = timeline
        self.pieces = pieces
        self.activity = timeline.activity
        self.process = self.activity.process
        self.runs = [run for run in runs if self.process.holds(run)]
        self.calls, self.operations = self.activity.calls, self.activity.operations
        self.min_cost = max(1e6, 0.03 * (timeline.end - timeline.start))
        """A finding that would save less is not reported."""

    @cached_property
    def line_of_call(self) -> Ints:
        """The source line of each call, or `NEVER` for a call that Stardial made itself."""
        return np.where(self.activity.is_stardials_call, NEVER, self.activity.line_of_call)

    @cached_property
    def line_of_piece(self) -> Ints:
        """The sampled line of each idle piece, or else the line of its call."""
        stacks = self.pieces.sampled_stacks
        of_call = np.append(self.line_of_call, np.int32(NEVER))[self.pieces.calls]
        return np.where(stacks > 0, self.process.line_of_stack[stacks], of_call)

    @cached_property
    def importing(self) -> NDArray[np.bool_]:
        """Whether each idle piece went on an import, which libraries often put off until a call."""
        stacks = np.where(self.pieces.causes == idle.HOST_CODE, self.pieces.sampled_stacks, 0)
        sampled = np.unique(stacks[stacks > 0]).tolist()
        return np.isin(
            stacks, [n for n in sampled if code_of(self.process.stacks[n]) == Code.IMPORT]
        )

    @cached_property
    def blocks_the_host(self) -> NDArray[np.bool_]:
        return waits.blocks_the_host(self.activity)

    @cached_property
    def large_copies(self) -> dict[int, Ints]:
        """The uploads and downloads of each line whose copies are large on average."""
        rows = self.timeline.rows[np.isin(self.timeline.kinds, (UPLOAD, DOWNLOAD))]
        lines = self.activity.for_operations(self.line_of_call, NEVER)
        return {
            line: copies
            for line, copies in split_by(lines, rows)
            if line != NEVER and self.operations["nbytes"][copies].mean() >= _LARGE_COPY
        }

    @cached_property
    def needless_uploads(self) -> dict[int, Ints]:
        """The large uploads of each line that keeps sending data that could stay on the GPU."""
        found, room = {}, self.timeline.gpu.memory_bytes or np.inf
        for line, copies in self.large_copies.items():
            fingerprints = self.calls["fingerprint"][self.activity.call_of_operation[copies]]
            is_repeat = fingerprints != 0
            is_repeat[np.unique(fingerprints, return_index=True)[1]] = False
            distinct = self.operations["nbytes"][copies[~is_repeat]].sum()
            # A data set that goes round in every epoch is repeated too, but may not fit on the GPU.
            if is_repeat.sum() >= REPEATED and 4 * distinct <= room:
                found[line] = copies[is_repeat]
        return found

    @cached_property
    def idle(self) -> Spans:
        return self.timeline.gaps[0]

    def time_of(self, pieces: Ints) -> int:
        return int((self.pieces.ends[pieces] - self.pieces.starts[pieces]).sum())

    def stretch_of(self, pieces: Ints) -> tuple[int, int]:
        return int(self.pieces.starts[pieces].min()), int(self.pieces.ends[pieces].max())

    def describe_idle(self, time: float) -> str:
        """Begin a finding's message."""
        wall = share(time, self.process.until)
        return f"The GPU was idle for {duration(time)} ({wall} of the run)"

    def finding(
        self,
        kind: str,
        cost: float,
        line: SourceLine | None,
        stretch: tuple[int, int],
        text: str,
        saving: str = "That would save about",
    ) -> Finding:
        """Make a finding whose message is `text`, followed by `saving` and the cost."""
        start, end = (int(time) + self.process.offset for time in stretch)
        return Finding(
            kind=kind,
            cost_ns=cost,
            message=f"{text} {saving} {duration(cost)}.",
            file=line and line.file,
            line=line and line.line,
            start_ns=start,
            end_ns=end,
        )


def heaviest(keys: Ints, weights: Ints) -> int:
    """Return the key other than `NEVER` with the greatest sum of weights, if there is one."""
    # Adding 1 puts `NEVER` in the first bin. The tiny term lets a key with no weight beat it.
    sums = np.bincount(keys + 1, weights + 1e-9, minlength=1)
    sums[0] = 0
    return int(sums.argmax()) - 1
