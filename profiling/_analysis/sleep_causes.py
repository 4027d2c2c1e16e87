"""Why a worker slept.

Each instant of sleep goes to the first of these causes that applies:

- `waking`: a task that this worker could run was ready.
- `nothing_runnable`: tasks were ready, but only for another kind of worker.
- `dependencies`: tasks had been submitted, but were waiting for other tasks.
- `nothing_left`: every task had started, and the program was waiting for a batch of tasks or had
  submitted its last one.
- `not_submitted`: the program had yet to submit more.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from stardial.profiling._accounting.spans import Spans
from stardial.profiling._analysis.arrays import Mask
from stardial.profiling._format.codes import ON_CPU, ON_CUDA
from stardial.profiling._format.states import SLEEPING
from stardial.profiling._loading.run import BLOCKING_STEPS, Ints, Rows, Run, Track

KIND_BITS = {"cpu": ON_CPU, "cuda": ON_CUDA}
"""For each kind of worker, its bit in a task's `runs_on`."""
CAUSES = ("waking", "nothing_runnable", "dependencies", "nothing_left", "not_submitted")


class ProgramWaits(NamedTuple):
    """The waits of the program itself, as opposed to those inside the bodies of tasks."""

    for_batches: Spans
    """When it waited after submitting several tasks."""
    for_single_tasks: Rows
    """The steps in which it waited after submitting only one."""
    single_task_count: int
    """How many tasks those steps waited for. Several steps can wait for the same one."""


class SleepCauses:
    def __init__(self, run: Run) -> None:
        self.program_waits = _program_waits(run)
        tasks, ran = run.tasks, run.ran
        submit, ready, popped = (tasks[field][ran] for field in ("submit", "ready", "popped"))
        queued = Spans.union(ready, popped)
        unstarted = queued.joined(Spans.union(submit, ready))
        last_submit = int(tasks["submit"].max(initial=0)) if len(tasks) else run.until
        no_more = self.program_waits.for_batches.joined(Spans.union([last_submit], [run.until]))
        for_any_worker = [queued, unstarted, unstarted.joined(no_more)]

        # For each kind of worker, the time that the first one, two, three and four causes cover.
        self._covered: dict[str, list[Spans]] = {}
        for kind in {track.kind for track in run.workers}:
            runnable = tasks["runs_on"][ran] & KIND_BITS[kind] != 0
            self._covered[kind] = [Spans.union(ready[runnable], popped[runnable]), *for_any_worker]

    def spans(self, track: Track, cause: str) -> Spans:
        """Return when a worker slept for this cause."""
        sleep, covered = track.spans(SLEEPING), self._covered[track.kind]
        place = CAUSES.index(cause)
        if place < len(covered):
            sleep = sleep.shared_with(covered[place])
        return sleep.without(covered[place - 1]) if place else sleep

    def of_worker(self, track: Track, window: tuple[int, int] | None = None) -> dict[str, int]:
        """Split a worker's sleep by cause, within the window or else over its whole life."""
        sleep = track.spans(SLEEPING)
        if window is not None:
            sleep = sleep.clipped(*window)
        sums = [0, *(spans.overlap(sleep) for spans in self._covered[track.kind]), sleep.total]
        return dict(zip(CAUSES, np.diff(sums).tolist(), strict=True))

    def continuing(self, track: Track, cause: str, window: tuple[int, int]) -> Ints:
        """Return the length of each sleep with `nothing_left` that follows one for this cause.

        Each counts for no longer than the sleep that it follows.
        """
        causes, since, starts, ends = self._before_nothing_left[track.kind]
        sleep = track.spans(SLEEPING).clipped(*window)
        found = (causes == CAUSES.index(cause)) & _contains(sleep, starts)
        around = sleep.ends.searchsorted(starts[found], "right")
        before = starts[found] - np.maximum(since[found], sleep.starts[around])
        after = np.minimum(ends[found], sleep.ends[around]) - starts[found]
        return np.asarray(np.minimum(before, after))

    @cached_property
    def _before_nothing_left(self) -> dict[str, tuple[Ints, Ints, Ints, Ints]]:
        """For each stretch of `nothing_left`: the previous cause and its start; its start and end.

        `waking` is skipped, because it applies to every sleeping worker until one takes the task.
        """
        found, limits = {}, np.iinfo(np.int64)
        for kind, (times, causes) in self._changes.items():
            kept = np.flatnonzero(causes != CAUSES.index("waking"))
            kept = kept[np.diff(causes[kept], prepend=-1) != 0]
            causes, edges = causes[kept], np.r_[np.r_[limits.min, times][kept], limits.max]
            rows = np.flatnonzero(causes[1:] == CAUSES.index("nothing_left"))
            found[kind] = causes[rows], edges[rows], edges[rows + 1], edges[rows + 2]
        return found

    def pieces(self, track: Track) -> tuple[Ints, Ints, Ints]:
        """Cut a worker's sleep where its cause changes. Return the starts, ends and causes."""
        sleep, (changes, causes) = track.spans(SLEEPING), self._changes[track.kind]
        edges = np.union1d(np.concatenate(sleep), changes[_contains(sleep, changes)])
        asleep = _contains(sleep, edges[:-1])
        starts, ends = edges[:-1][asleep], edges[1:][asleep]
        return starts, ends, causes[changes.searchsorted(starts, "right")]

    @cached_property
    def _changes(self) -> dict[str, tuple[Ints, Ints]]:
        """For each kind of worker, when the cause changes, and the causes around those times."""
        found = {}
        for kind, covered in self._covered.items():
            times = np.unique(np.concatenate([edges for spans in covered for edges in spans]))
            causes = np.full(len(times) + 1, len(covered))
            for spans in covered:
                causes[1:] -= _contains(spans, times)
            changed = np.diff(causes) != 0
            found[kind] = times[changed], causes[np.r_[True, changed]]
        return found


def _contains(spans: Spans, times: Ints) -> Mask:
    return spans.starts.searchsorted(times, "right") > spans.ends.searchsorted(times, "right")


def _program_waits(run: Run) -> ProgramWaits:
    steps, submits = run.steps, np.sort(run.tasks["submit"])
    in_bodies = np.isin(steps["id"], run.waits["awaited"])
    waits = steps[(steps["kind"] < BLOCKING_STEPS) & ~in_bodies]
    waits = waits[np.argsort(waits["submit"], kind="stable")]
    submitted_before = np.searchsorted(submits, waits["submit"], side="right")
    # Waits with no submission between them are for the same batch.
    counts, batch = np.unique(submitted_before, return_inverse=True)
    single = (np.diff(counts, prepend=0) < 2)[batch] & (len(submits) > 1)
    batches = Spans.union(waits["submit"][~single], waits["ready"][~single])
    return ProgramWaits(batches, waits[single], len(np.unique(batch[single])))
