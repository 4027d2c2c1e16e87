"""What a program's threads were doing for it, which the findings and the prediction build on."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from stardial.profiling._accounting.spans import Spans
from stardial.profiling._analysis.arrays import Mask, split_by
from stardial.profiling._analysis.gpu.compilers import is_starting_numba
from stardial.profiling._analysis.threads.coroutines import Coroutines
from stardial.profiling._analysis.threads.purposes import Code, Purpose, code_of, purposes_of
from stardial.profiling._analysis.threads.statements import Loop, Statements
from stardial.profiling._analysis.threads.task_set import TaskSet
from stardial.profiling._analysis.threads.timeline import ThreadTimeline
from stardial.profiling._format.activity import USER_CODE
from stardial.profiling._format.event_kind import NEVER
from stardial.profiling._format.events.process.frame import FrameEvent
from stardial.profiling._format.threads import GARBAGE_COLLECTION
from stardial.profiling._loading.arrays import Ints
from stardial.profiling._loading.pools import Pool
from stardial.profiling._loading.run import Run


class ThreadWork:
    """Classifies the sampled intervals of one recording by their code and their purpose.

    Arrays and masks have a value for each of `intervals`, and a *row* is an index into them.
    """

    def __init__(self, timeline: ThreadTimeline, runs: Sequence[Run]) -> None:
        self.timeline = timeline
        self.process, self.intervals = timeline.process, timeline.intervals
        self.statements = Statements(self.process.source_files)
        self.coroutines = Coroutines(self.statements)
        self.period = 1e9 / max(1, self.process.sampled.status.rate)
        """The usual time between two samples."""
        self._runs = [run for run in runs if self.process.holds(run)]

    @cached_property
    def codes(self) -> Ints:
        """The `Code` that each interval was running."""
        return np.asarray(np.array(self._code_of_stack, np.int8)[self.intervals["stack"]])

    @cached_property
    def purposes(self) -> Ints:
        """The `Purpose` of each interval."""
        by_stack = np.array(list(map(purposes_of, self.process.stacks, self._code_of_stack)))
        return np.asarray(by_stack[self.intervals["stack"], self.intervals["state"]])

    @cached_property
    def _code_of_stack(self) -> list[Code]:
        return [code_of(frames) for frames in self.process.stacks]

    def doing(self, *purposes: Purpose) -> Mask:
        return np.isin(self.purposes, purposes)

    @cached_property
    def collecting(self) -> Mask:
        return np.asarray(self.intervals["state"] == GARBAGE_COLLECTION)

    @cached_property
    def starting_numba(self) -> Mask:
        """Whether each interval is in Numba's set-up, or loads code from its cache."""
        by_stack = np.array(list(map(is_starting_numba, self.process.stacks)), bool)
        return np.asarray(by_stack[self.intervals["stack"]])

    @cached_property
    def has_line(self) -> Mask:
        """Whether each interval has one of the user's lines on its stack."""
        return np.asarray(self.timeline.lines != NEVER)

    def on_lines(self, chosen: Sequence[bool]) -> Mask:
        """Return the intervals whose line is chosen. `chosen` follows `process.lines`."""
        return np.asarray(np.array([*chosen, False])[self.timeline.lines])  # `NEVER` is -1.

    def of_threads(self, chosen: Mask) -> Mask:
        """Return the intervals whose thread is chosen. `chosen` follows `timeline.threads`."""
        return np.asarray(chosen[self.intervals["thread"]])

    @cached_property
    def on_main_thread(self) -> Mask:
        is_main = [thread.is_main and not thread.process for thread in self.timeline.threads]
        return self.of_threads(np.array(is_main, bool))

    @cached_property
    def holding_a_lock(self) -> Mask:
        """Whether each interval is on a line that holds a lock for which some thread waited."""
        statements = self.statements
        waits = self.timeline.lines[self.doing(Purpose.OWN_LOCK)]
        lines = [self.process.lines[n] for n in np.unique(waits[waits != NEVER]).tolist()]
        locks = {
            name
            for line in lines
            for name in statements.locks_taken_at(line.file or "", line.line or 0)
        }

        def holds_one(stack: int) -> bool:
            frames = self.user_frames(stack)
            return any(locks & statements.locks_held_at(f.file, f.line) for f in frames)

        return self.with_stack(np.full(len(self.intervals), bool(locks)), holds_one)

    def with_stack(self, where: Mask, test: Callable[[int], bool]) -> Mask:
        """Narrow `where` to the intervals whose stack passes the test. Each is tested once."""
        stacks, passes = self.intervals["stack"], np.zeros(len(self.process.stacks), bool)
        for stack in np.unique(stacks[where]).tolist():
            passes[stack] = test(stack)
        return np.asarray(where & passes[stacks])

    def in_loop(self, where: Mask, test: Callable[[Loop], bool]) -> Mask:
        """Narrow `where` to the intervals whose innermost loop of the user's passes the test."""

        def passes(stack: int) -> bool:
            around = (self.statements.loops_around(f.file, f.line) for f in self.user_frames(stack))
            loops = next(filter(None, around), None)
            return loops is not None and test(loops[-1])

        return self.with_stack(where, passes)

    def user_frames(self, stack: int) -> list[FrameEvent]:
        """Return the user's own frames of a stack, the innermost first."""
        return [frame for frame in self.process.stacks[stack] if frame.owner == USER_CODE]

    def spans(self, rows: Mask | Ints) -> Spans:
        """Return the time in which any thread was in one of these intervals."""
        return Spans.union(self.intervals["start"][rows], self.intervals["end"][rows])

    def time_in(self, spans: Spans, where: Mask) -> Ints:
        """Return how much of each interval lies in the spans, or 0 if it is not in `where`."""
        times = np.zeros(len(where), np.int64)
        times[where] = spans.within(self.intervals["start"][where], self.intervals["end"][where])
        return times

    def at_once(self, where: Mask, threads: int) -> Spans:
        """Return the time in which at least this many threads were in these intervals."""
        starts, ends = (np.sort(self.intervals[field][where]) for field in ("start", "end"))
        return Spans.union(starts[threads - 1 :], ends[: max(0, len(ends) - threads + 1)])

    def by_thread(self, times: Ints) -> Ints:
        sums = np.bincount(self.intervals["thread"], times, len(self.timeline.threads))
        return sums.astype(np.int64)

    def time_by_stack(self, times: Ints) -> dict[int, int]:
        groups = split_by(self.intervals["stack"], np.flatnonzero(times))
        return {stack: int(times[rows].sum()) for stack, rows in groups}

    # Tasks.

    @cached_property
    def task_sets(self) -> list[TaskSet]:
        """A set of tasks for each runtime's CPU workers, and one for each pool."""
        owners: list[Run | Pool] = [*self._runs, *self.process.pools]
        found = (TaskSet(self.timeline, owner) for owner in owners)
        return [each for each in found if len(each.rows)]

    def tasks_of(self, owner: Run | Pool) -> TaskSet | None:
        return next((each for each in self.task_sets if each.owner is owner), None)

    @cached_property
    def time_in_tasks(self) -> Ints:
        times = np.zeros(len(self.intervals), np.int64)
        for each in self.task_sets:
            times[each.intervals] += each.time_in_intervals
        return np.asarray(np.minimum(times, self.timeline.durations))

    @cached_property
    def on_worker(self) -> Mask:
        """Whether each interval is on a worker of a runtime or a pool, and not the main thread."""
        found = np.zeros(len(self.timeline.threads), bool)
        for each in self.task_sets:
            found[each.threads[each.threads != NEVER]] = True
        return (self.of_threads(found) | self.on_runtimes_worker) & ~self.on_main_thread

    @cached_property
    def on_runtimes_worker(self) -> Mask:
        ids = {thread for run in self._runs for thread in run.worker_threads}
        found = [t.native_id in ids and not t.process for t in self.timeline.threads]
        return self.of_threads(np.array(found, bool))
