"""Divides one GPU's time exactly, from the start of its first operation to the end of its last.

Each instant goes to the first of these that applies:

    preempted   another process had the GPU, while this one had work on it
    kernel      a kernel was running, on any stream
    copy        a copy or a memset was running
    idle        nothing was
"""

from functools import cached_property

import numpy as np

from stardial.profiling._accounting.spans import Spans
from stardial.profiling._analysis.gpu.activity import Activity
from stardial.profiling._format.activity import KERNEL
from stardial.profiling._format.event_kind import NEVER
from stardial.profiling._format.states import PREEMPTED
from stardial.profiling._loading.arrays import Ints

# An operation starts within about 10 us of its launch on an idle GPU. The shortest time slice that
# another process was seen to take is 300 us. So a longer delay than this is not the launch's own.
LAUNCH_LATENCY_NS = 150_000


class Timeline:
    def __init__(self, activity: Activity, device: int) -> None:
        self.activity = activity
        self.gpu = activity.process.gpus[device]
        self.rows: Ints = np.flatnonzero(activity.operations["device"] == device)
        """The GPU's operations. `starts`, `ends`, `kinds` and `durations` follow this."""
        self.starts, self.ends, self.kinds = (
            activity.operations[field][self.rows] for field in ("start", "end", "kind")
        )
        self.start, self.end = int(self.starts[0]), int(self.ends.max())
        self.busy = Spans.union(self.starts, self.ends)
        is_kernel = self.kinds == KERNEL
        self.kernels = Spans.union(self.starts[is_kernel], self.ends[is_kernel])

    @property
    def name(self) -> str:
        return f"{self.activity.process.label}CUDA {self.gpu.device}"

    @cached_property
    def preempted(self) -> Spans | None:
        """The time that other processes took, or `None` if no CUDA worker watched for that.

        The sentinel sees only those time slices of other processes that begin while it is running.
        An operation that is launched during a slice waits for its end, and so does the sentinel.
        That wait is measured here, from the end of the launch to the start of the operation.
        """
        seen: Spans | None = None
        for run in self.activity.runs:
            shift = run.offset - self.activity.process.offset
            workers = [track for track in run.workers if track.kind == "cuda"]
            for track in workers[self.gpu.device : self.gpu.device + 1]:
                if not track.unwatched:
                    gaps = track.spans(PREEMPTED)
                    gaps = Spans(gaps.starts + shift, gaps.ends + shift)
                    seen = gaps if seen is None else seen.joined(gaps)
        if seen is None or not seen.total:
            return seen
        gaps, following = self._gaps_in(self.busy)
        calls = self.activity.call_of_operation[following]
        queued = np.maximum(gaps.starts, self.activity.calls["end"][calls])
        waited = (calls != NEVER) & (gaps.ends - queued > LAUNCH_LATENCY_NS)
        return seen.joined(Spans(queued[waited], gaps.ends[waited])).clipped(self.start, self.end)

    @cached_property
    def durations(self) -> Ints:
        """The operations' times without preemption."""
        whole = self.ends - self.starts
        if self.preempted is None:
            return np.asarray(whole)
        return np.asarray(whole - self.preempted.within(self.starts, self.ends))

    @cached_property
    def gaps(self) -> tuple[Spans, Ints]:
        """The idle stretches, and for each the index in `operations` of the one that follows it."""
        lost = self.preempted
        return self._gaps_in(self.busy.joined(lost) if lost and lost.total else self.busy)

    @cached_property
    def states(self) -> dict[str, int]:
        lost = self.preempted or Spans.union([], [])
        kernel = self.kernels.total - lost.overlap(self.kernels)
        copy = self.busy.total - lost.overlap(self.busy) - kernel
        preempted = {} if self.preempted is None else {"preempted": lost.total}
        idle = self.end - self.start - kernel - copy - lost.total
        return {"kernel": kernel, "copy": copy, **preempted, "idle": idle}

    def _gaps_in(self, occupied: Spans) -> tuple[Spans, Ints]:
        # An operation of no duration occupies nothing, but may still be the first or the last.
        gaps = Spans.union(np.r_[self.start, occupied.ends], np.r_[occupied.starts, self.end])
        following = np.searchsorted(self.starts, gaps.ends).clip(max=len(self.rows) - 1)
        return gaps, self.rows[following]
