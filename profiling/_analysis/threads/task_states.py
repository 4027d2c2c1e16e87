"""Divides each task's time among the states of its thread.

A task's CPU clock says exactly how long it was off a core, and the samples say why. A task that is
too short for samples of its own is divided in the proportions of its whole codelet.
"""

from typing import NamedTuple

import numpy as np

from stardial.profiling._analysis.arrays import Floats, Mask, median, split_by
from stardial.profiling._analysis.threads.purposes import Code, Purpose
from stardial.profiling._analysis.threads.task_set import TaskSet
from stardial.profiling._analysis.threads.work import ThreadWork
from stardial.profiling._format.event_kind import NEVER
from stardial.profiling._format.threads import RUNNABLE, UNKNOWN
from stardial.profiling._loading.arrays import Ints

_MIN_SAMPLES = 2  # for a task to be divided by its own
_MIN_SHARE_SEEN = 0.5


class TaskStates(NamedTuple):
    """The nanoseconds that each task of a run spent in each state, or 0 for a GPU task."""

    without_core: Floats
    gil_wait: Floats
    gil_wait_for_tasks: Floats
    """The part of `gil_wait` in which another task held the GIL, and not the program itself."""
    lock_wait: Floats
    """For one of the program's own locks."""
    outside_wait: Floats
    """For files, sockets and sleeps."""
    collecting: Floats
    holding_gil: Floats
    holding_lock: Floats

    @property
    def held_up(self) -> Floats:
        """The time that a task lost to other threads, rather than spent on work of its own."""
        return np.asarray(self.without_core + self.gil_wait + self.lock_wait + self.collecting)


def task_states(work: ThreadWork, tasks: TaskSet | None) -> TaskStates | None:
    """Divide each task's time among the states of its thread.

    The result is `None` if the samples missed most of the tasks' time, or could not tell its
    states.
    """
    if tasks is None or not len(work.intervals):
        return None
    states, span = work.intervals["state"], tasks.end - tasks.start
    if tasks.time_in(states != UNKNOWN).sum() <= _MIN_SHARE_SEEN * span.sum():
        return None
    records = tasks.run.tasks[["name", "cpu"]][tasks.rows]
    on_core = np.where(records["cpu"] == NEVER, span, np.minimum(records["cpu"], span))
    is_long = span >= _MIN_SAMPLES * work.period
    codelets = [rows for _, rows in split_by(records["name"], np.arange(len(span)))]

    def shares(whole: Mask, *parts: Mask) -> list[Floats]:
        """Return, for each part, its share of each task's sampled time in `whole`."""
        seen = np.array([tasks.time_in(each) for each in (whole, *(whole & p for p in parts))])
        uses_own = is_long & (seen[0] > 0)
        for rows in codelets:
            seen[:, rows[~uses_own[rows]]] = seen[:, rows].sum(axis=1, keepdims=True)
        return list(seen[1:] / np.maximum(1, seen[0]))

    # Time in the compiler is left out, because the worker's account already counts it.
    in_body = work.codes != Code.COMPILER
    running = work.doing(Purpose.COMPUTING) & (states != RUNNABLE)
    lacks_core, gil, lock, outside, waits_with_lock = shares(
        ~running,
        states == RUNNABLE,
        work.doing(Purpose.GIL) & in_body,
        work.doing(Purpose.OWN_LOCK),
        work.doing(Purpose.IO, Purpose.SLEEP),
        work.doing(Purpose.IO, Purpose.SLEEP) & work.holding_a_lock,
    )
    collecting, with_gil, with_lock = shares(
        running, work.collecting, work.intervals["holds_gil"] & in_body, work.holding_a_lock
    )
    off_core = span - on_core
    holders = work.time_in(work.spans(work.doing(Purpose.GIL)), work.intervals["holds_gil"])
    by_tasks = holders[tasks.intervals].sum() / max(1, holders.sum())
    found = np.zeros((len(TaskStates._fields), len(tasks.run.tasks)))
    found[:, tasks.rows] = TaskStates(
        without_core=off_core * lacks_core,
        gil_wait=off_core * gil,
        gil_wait_for_tasks=off_core * gil * by_tasks,
        lock_wait=off_core * lock,
        outside_wait=off_core * outside,
        collecting=on_core * collecting,
        holding_gil=on_core * with_gil,
        holding_lock=on_core * with_lock + off_core * waits_with_lock,
    )
    return TaskStates(*found)


def unusual_delays(spans: Ints, held_up: Floats) -> Floats:
    """Return how much longer each task was held up than the typical one, for its own length.

    If a busy machine slows all tasks alike, none of them is late for that reason.
    """
    own = (spans - held_up).clip(1)
    return np.asarray((spans - own * max(1, median(spans / own))).clip(0, held_up))
