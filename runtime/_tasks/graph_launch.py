"""The result of a job that has launched a CUDA graph of many tasks, from which they are traced."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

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

    def divide(self, whole: TaskTiming) -> list[TaskTiming]:
        """Divide the job's time among the codelets, in proportion to their durations.

        The parts all have the job's `popped`, by which a profile knows that they belong together.
        """
        reached = list(accumulate([each.duration for each in self.codelets], initial=0))
        total, length = max(1, reached[-1]), whole.end - whole.start
        reached[-1] = total
        times = [whole.start + length * each // total for each in reached]
        lost = [max(0, whole.preempted) * (time - whole.start) // max(1, length) for time in times]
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
