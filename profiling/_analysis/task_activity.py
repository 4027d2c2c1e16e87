"""What the record of GPU activity says about the tasks of one run.

From outside, a GPU task is "executing" whether or not the GPU has anything to do. The findings
about tasks and the prediction use these figures to tell the two apart. All the times are zero for a
run whose activity was not recorded.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from stardial.profiling._accounting.spans import Spans
from stardial.profiling._analysis.analysis import Analysis
from stardial.profiling._analysis.gpu.idle import DISPATCH_NS, LAUNCHING
from stardial.profiling._analysis.profile_analysis import GpuAnalysis
from stardial.profiling._format.event_kind import NEVER
from stardial.profiling._loading.arrays import Ints


class TaskActivity:
    """Times from the record of GPU activity, as arrays with a value for each task of a run."""

    def __init__(self, analysis: Analysis, gpus: Sequence[GpuAnalysis]) -> None:
        self._analysis = analysis
        self._run = analysis.run
        self._gpus = [gpu for gpu in gpus if self._run in gpu.timeline.activity.runs]
        self.is_recorded = bool(self._gpus) and bool((self._run.kernel_times != NEVER).any())

    @cached_property
    def gpu_idle(self) -> Ints:
        """The part of a task's executing time in which its GPU was waiting for its body."""
        idle = np.zeros(len(self._run.tasks), np.int64)
        for gpu in self._gpus:
            pieces = gpu.idle
            for rows, spans in self._by_worker(gpu, pieces.starts, pieces.ends, pieces.calls):
                idle[rows] += self._in_tasks(spans, rows)
        return np.asarray((idle - self._analysis.compiling).clip(0, self._analysis.executing))

    @cached_property
    def launching(self) -> Ints:
        """The part of a task's executing time that went at the pace of the host's launches."""
        times = np.zeros(len(self._run.tasks), np.int64)
        for rows, spans in self._launching_by_worker:
            times[rows] += self._in_tasks(spans, rows)
        return np.asarray(np.minimum(times, self._analysis.executing))

    @cached_property
    def launchers_at_once(self) -> float:
        """How many workers were launching, on average, while any was."""
        each = [spans for _, spans in self._launching_by_worker if spans.total]
        if not each:
            return 1.0
        anyone = Spans.union(*map(np.concatenate, zip(*each, strict=True)))
        return sum(spans.total for spans in each) / anyone.total

    @cached_property
    def preempted(self) -> int:
        """How long other processes kept the GPUs from work that was queued, within the makespan."""
        total = 0
        for timeline, _ in self._gpus:
            if timeline.preempted is not None:
                shift = self._run.offset - timeline.activity.process.offset
                window = self._analysis.start + shift, self._analysis.end + shift
                total += timeline.preempted.clipped(*window).total
        return total

    @cached_property
    def _launching_by_worker(self) -> list[tuple[Ints, Spans]]:
        return [part for gpu in self._gpus for part in self._by_worker(gpu, *_launching(gpu))]

    def _by_worker(
        self, gpu: GpuAnalysis, starts: Ints, ends: Ints, calls: Ints
    ) -> Iterator[tuple[Ints, Spans]]:
        """Yield each CUDA worker's tasks, and its own calls' intervals on the run's clock."""
        run, activity = self._run, gpu.timeline.activity
        threads = np.append(activity.calls["thread"], np.uint32(0))[calls]
        shift = activity.process.offset - run.offset
        for worker, thread in enumerate(run.worker_threads):
            if run.workers[worker].kind == "cuda":
                mine = threads == thread
                spans = Spans.union(starts[mine] + shift, ends[mine] + shift)
                yield np.flatnonzero(run.tasks["worker"] == worker), spans

    def _in_tasks(self, spans: Spans, rows: Ints) -> Ints:
        return spans.within(self._run.tasks["start"][rows], self._run.tasks["end"][rows])


def _launching(gpu: GpuAnalysis) -> tuple[Ints, Ints, Ints]:
    """Return the starts, ends and calls of the stretches in which launches held the GPU up.

    Those are its idle pieces with that cause. If a gap has no other cause, the host was already
    launching during the short operation before it, so that operation counts as well.
    """
    timeline, pieces = gpu
    activity = timeline.activity
    (gap_starts, gap_ends), following = timeline.gaps
    calls = activity.call_of_operation[following]
    host_was_late = np.append(activity.calls["end"], 0)[calls] > gap_starts
    host_was_late[pieces.gaps[(pieces.causes != LAUNCHING) & (pieces.gaps != NEVER)]] = False
    busy_since = np.r_[timeline.start, gap_ends][:-1]
    host_was_late &= gap_starts - busy_since <= DISPATCH_NS
    idle = pieces.select(pieces.causes == LAUNCHING)
    return (
        np.r_[idle.starts, busy_since[host_was_late]],
        np.r_[idle.ends, gap_starts[host_was_late]],
        np.r_[idle.calls, calls[host_was_late]],
    )
