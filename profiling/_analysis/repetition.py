"""Finds out whether a run submitted the same graph of tasks again and again.

Each task is summed up by its codelet and by how far back its dependencies lie. A graph repeats if
that sequence does. The profile does not hold arguments, so it cannot show that those repeat too.
"""

from typing import NamedTuple

import numpy as np

from stardial.profiling._base.text import count
from stardial.profiling._loading.run import NEVER, Run

_MIN_PASSES = 10
_MIN_SHARE = 0.8  # of the tasks, which must be the same as one pass earlier
_MAX_SEARCHED = 100_000  # tasks


class Repetition(NamedTuple):
    tasks: int
    """The number of tasks in one pass."""
    passes: int

    @property
    def advice(self) -> str:
        return (
            f"The same pattern of {count(self.tasks, 'task')} was submitted {self.passes:,} times. "
            "If their handles and arguments repeat too, record them once with rt.capture() and "
            "replay that."
        )


def repetition(run: Run) -> Repetition | None:
    graph, total = run.graph, len(run.tasks)
    later, earlier = graph.task[graph.targets], graph.task[graph.sources]
    between_tasks = (later != NEVER) & (earlier != NEVER)
    later, distances = later[between_tasks], (later - earlier)[between_tasks]
    if total < 2 * _MIN_PASSES or not len(later):  # independent tasks are a map, and not a loop
        return None
    # This sum hashes a task's distances in any order. Adding pi keeps 2 * 3 apart from 1 * 6.
    hashes = np.bincount(later, np.log(np.pi + distances), total).round(9)
    shapes = run.tasks["name"] + hashes * 1e6
    # The first and last quarters may hold a program's set-up and its final steps.
    middle = shapes[total // 4 :][: min(total // 2, _MAX_SEARCHED)]
    period = _shortest_period(middle.tolist())
    repeated = int((shapes[period:] == shapes[:-period]).sum()) + period
    if repeated < max(_MIN_SHARE * total, _MIN_PASSES * period):
        return None
    return Repetition(period, repeated // period)


def _shortest_period(values: list[float]) -> int:
    """Return the length of the shortest pattern that repeats to give these values.

    This uses the failure function of Knuth, Morris and Pratt.
    """
    borders, border = [0], 0
    for value in values[1:]:
        while border and value != values[border]:
            border = borders[border - 1]
        border += value == values[border]
        borders.append(border)
    return len(values) - border
