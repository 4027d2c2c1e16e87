"""The result of a job that has launched a CUDA graph of many tasks, from which they are traced."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from stardial.profiling._base.clock import Interval
from stardial.profiling._format.timing import NOT_MEASURED, TaskTiming


class CodeletShare(NamedTuple):
    """What one codelet has in one pass over a CUDA graph."""

    name: str
    tasks: int
    duration: int
    """How long those tasks took when each was launched on its own."""
    flops: float


class GraphLaunch(NamedTuple):
    codelets: Sequence[CodeletShare]
    passes: int
    gaps: Sequence[Interval]
    """When another process had the GPU, once the job has ended."""

    def divide(self, whole: TaskTiming) -> list[TaskTiming]:
        """Divide the job's executing time among the codelets, in proportion to their durations.

        The parts all have the job's `popped`, by which a profile knows that they belong together.
        """
        reached = list(accumulate([each.duration for each in self.codelets], initial=0))
        total = max(1, reached[-1])
        executing = whole.end - whole.start - sum([end - start for start, end in self.gaps])
        unbroken = [whole.start + executing * each // total for each in reached]
        unbroken[-1] = whole.start + executing
        times = [whole.start, *map(self._after_gaps, unbroken[1:-1]), whole.end]
        lost = [time - without_gaps for time, without_gaps in zip(times, unbroken, strict=True)]
        return [
            TaskTiming(
                worker=whole.worker,
                pop=whole.popped if n else whole.pop,
                popped=whole.popped,
                acquired=whole.popped if n else whole.acquired,
                start=times[n],
                end=times[n + 1],
                release=whole.release if n + 1 == len(self.codelets) else times[n + 1],
                preempted=NOT_MEASURED if whole.preempted < 0 else lost[n + 1] - lost[n],
                flops=codelet.flops * self.passes,
                cpu=NOT_MEASURED,
            )
            for n, codelet in enumerate(self.codelets)
        ]

    def _after_gaps(self, time: int) -> int:
        """Return when the job had done the work that it would have done by `time` with no gaps."""
        for start, end in self.gaps:
            if start < time:
                time += end - start
        return time
