"""The evidence that several rules share: how much time a run lost, and to what.

A finding's cost is wall-clock time, so that findings can be compared: it is roughly what the run
would save if that cause went away. Time that workers lose is averaged over the workers, each
weighted by its speed. Ten idle CPU cores are no loss beside a GPU that is 500 times faster.

Idle workers are usually a symptom. While they wait for dependencies, the real cause is whatever the
critical path consists of. That idle time is therefore divided in the path's own proportions, among
compilation, copies, the runtime's overhead, unusually long tasks and so on. Only the remainder is
put down to the chain of dependencies itself.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stardial.profiling._accounting.spans import Spans
from stardial.profiling._analysis.analysis import Analysis
from stardial.profiling._analysis.arrays import Floats, Mask, median
from stardial.profiling._analysis.findings.finding import Tasks
from stardial.profiling._analysis.findings.threads.evidence import ThreadEvidence
from stardial.profiling._analysis.profile_analysis import GpuAnalysis
from stardial.profiling._analysis.repetition import repetition
from stardial.profiling._analysis.sleep_causes import KIND_BITS
from stardial.profiling._analysis.task_activity import TaskActivity
from stardial.profiling._analysis.threads.purposes import Code, Purpose
from stardial.profiling._analysis.threads.work import ThreadWork
from stardial.profiling._base.text import count, duration, size
from stardial.profiling._format.codes import ON_CUDA
from stardial.profiling._format.states import COMPILING, SLEEPING, WAITING
from stardial.profiling._loading.run import Ints, Rows, Track

# A task is small if its codelet's median is below both of these.
_SMALL_TIMES_OVERHEAD = 10
_SMALL_NS = 1_000_000
# A task is unusually long if it is above both of these.
_LONG_TIMES_MEDIAN = 3
_LONG_NS = 10_000_000
# Beginning and ending a replay takes about a fifth of a millisecond.
_SHORT_REPLAY_NS = 1_000_000
_MANY_REPLAYS = 10


class DependencyIdleTime(NamedTuple):
    """The time that workers slept on dependencies, divided among the parts of the critical path."""

    compiling: float
    preempted: float
    waiting_for_data: float
    overhead: float
    misplaced: float
    gpu_idle: float
    """A GPU task's body kept its GPU waiting."""
    held_up: float
    """A task lacked a core, waited for the GIL or a lock, or collected garbage."""
    long_tasks: float
    """A task was unusually long, or would keep workers waiting even without the chain."""
    chain: float
    """The remainder: ordinary work, in tasks that have to run one after another."""


class DataWait(NamedTuple):
    """The time lost waiting for data, divided in proportion to the time that the copies took."""

    for_eviction: float
    for_other_copies: float


class TaskEvidence:
    def __init__(
        self, analysis: Analysis, gpus: Sequence[GpuAnalysis], threads: ThreadEvidence | None
    ) -> None:
        self.analysis = analysis
        self.threads = threads
        """The samples of the run's process, if it has any."""
        self.activity = TaskActivity(analysis, gpus)
        self.run = analysis.run
        self.tasks = analysis.run.tasks
        self.path = analysis.critical_path
        self.is_dask_worker = analysis.run.address is not None

    # Naming the cause in a message.

    def top_codelet(self, weights: NDArray[np.number], rows: Ints | None = None) -> str:
        """Return the codelet with the greatest sum of `weights`, over `rows` or all that ran."""
        rows = np.flatnonzero(self.run.ran) if rows is None else rows
        # The tiny term makes the name a codelet's even if all the weights are 0.
        sums = np.bincount(self.tasks["name"][rows], weights[rows] + 1e-9, 1)
        return self.run.texts[sums.argmax()]

    def tasks_at(self, chosen: Ints | Mask) -> Tasks:
        """Return the chosen tasks, without those that never ran."""
        rows = np.arange(len(self.tasks))[chosen]
        return Tasks(self.run, rows[self.run.ran[rows]])

    def describe_top_handle(self, transfers: Rows) -> str:
        """Return a sentence about the handle with the most bytes among these transfers."""
        sums = np.bincount(transfers["data"], transfers["nbytes"])
        copies = int((transfers["data"] == sums.argmax()).sum())
        return (
            f"'{self.run.texts[sums.argmax()]}' moved most ({size(sums.max())} in all, copied "
            f"{count(copies, 'time')})."
        )

    @cached_property
    def capture_advice(self) -> str:
        """Return the advice to capture, if the run repeats a graph and replays none."""
        replays = self.run.has_replays or self.is_dask_worker
        if replays or (found := repetition(self.run)) is None:
            return ""
        return (
            f" {found.advice} It gains most with many passes for each call, and with "
            "numba.njit(nogil=True) bodies and CUDA ones."
        )

    @cached_property
    def short_replays(self) -> str | None:
        """Return a cause of idle workers and its cure, if the run consists of short replays."""
        replays = self.run.replay_count
        if replays < _MANY_REPLAYS or self.analysis.makespan > replays * _SHORT_REPLAY_NS:
            return None
        return (
            f"Workers were idle while {count(replays, 'short replay')} began and ended, one every "
            f"{duration(self.analysis.makespan / replays)}. Give each call of replay() more passes."
        )

    @cached_property
    def path_is_replayed(self) -> bool:
        """Whether the critical path mostly consists of native loops and CUDA graphs."""
        spans = self.analysis.span[self.path]
        return bool(2 * spans[self.run.is_total[self.path]].sum() > spans.sum())

    # From the time of single workers to wall-clock time.

    @cached_property
    def worker_weights(self) -> dict[str, float]:
        """For one worker of each kind, its share of the speed of all the workers together."""
        analysis, medians = self.analysis, self.analysis.medians
        work = dict.fromkeys(KIND_BITS, 0.0)
        for group in analysis.groups:
            if (group.name, "cpu") in medians and (group.name, "cuda") in medians:
                for kind in work:
                    work[kind] += len(group.rows) * medians[group.name, kind]
        counts = {kind: len(analysis.tracks(kind)) for kind in work}
        if all(work.values()):
            speeds = {kind: 1 / time for kind, time in work.items()}
        else:  # no codelet ran on both kinds, so only the busier kind limits the run
            busy = analysis.active + analysis.waiting
            loads = {"cpu": busy[~analysis.on_gpu].sum(), "cuda": busy[analysis.on_gpu].sum()}
            busiest = max(
                loads, key=lambda kind: loads[kind] / counts[kind] if counts[kind] else -1
            )
            speeds = {kind: float(kind == busiest) for kind in work}
        total = sum(speeds[kind] * counts[kind] for kind in work)
        return {kind: speed / total for kind, speed in speeds.items()}

    def _average(self, time_of: Callable[[Track], float]) -> float:
        return sum(self.worker_weights[track.kind] * time_of(track) for track in self.run.workers)

    def total_time_in(self, state: int) -> int:
        """Return the time in a state, summed over the workers. No more than this can be saved."""
        return sum(track.spans(state).total for track in self.run.workers)

    def average_time_in(self, state: int) -> float:
        """Return the workers' weighted average time in a state, within the makespan."""
        window = self.analysis.start, self.analysis.end
        return self._average(lambda track: track.spans(state).clipped(*window).total)

    @cached_property
    def sleep(self) -> dict[Track, dict[str, int]]:
        """Each worker's sleep within the makespan, by cause."""
        window = self.analysis.start, self.analysis.end
        return {t: self.analysis.sleep_causes.of_worker(t, window) for t in self.run.workers}

    def average_sleep(self, cause: str) -> float:
        return self._average(lambda track: self.sleep[track][cause])

    @cached_property
    def sleep_continuing(self) -> dict[str, float]:
        """The part of the sleep with `nothing_left` that only continues another, by that cause.

        Workers that sleep through a chain also sleep through its last task, although no task waits
        for that one. That much is the fault of the chain, up to the length of its usual task.
        """
        causes, window = self.analysis.sleep_causes, (self.analysis.start, self.analysis.end)
        usual = median(self.analysis.span[self.path])

        def continuing(cause: str, track: Track) -> float:
            return float(causes.continuing(track, cause, window).clip(max=usual).sum())

        return {c: self._average(partial(continuing, c)) for c in ("dependencies", "not_submitted")}

    # Tasks that took longer than they had to. Each array has a value for every task.

    @cached_property
    def expected(self) -> Floats:
        """The median time of the task's codelet, on the kind of worker that ran it."""
        expected = np.zeros(len(self.tasks))
        for name, kind, rows in self.analysis.groups:
            expected[rows] = self.analysis.medians[name, kind]
        return expected

    @cached_property
    def misplaced_excess(self) -> Floats:
        """The time that a GPU would have saved, for CPU tasks that it runs over twice as fast."""
        analysis = self.analysis
        excess = np.zeros(len(self.tasks))
        for name, kind, rows in analysis.groups:
            on_gpu, on_cpu = analysis.medians.get((name, "cuda")), analysis.medians[name, kind]
            if kind == "cpu" and on_gpu is not None and 2 * on_gpu < on_cpu:
                rows = rows[self.tasks["runs_on"][rows] & ON_CUDA != 0]
                excess[rows] = analysis.executing[rows] * (1 - on_gpu / on_cpu)
        return excess

    @cached_property
    def gpu_idle(self) -> Floats:
        """The time for which each task's body kept its GPU waiting, as `findings/gpu` explains.

        If the GPU's activity was not recorded, all that shows is the time beyond the usual of a
        codelet's first GPU task.
        """
        if self.activity.is_recorded:
            return self.activity.gpu_idle.astype(float)
        analysis = self.analysis
        excess = np.zeros(len(self.tasks))
        for name, kind, rows in analysis.groups:
            if kind == "cuda" and not self.run.instrumented[rows].all():
                rows = analysis.typical(rows)
                rows = rows[np.argsort(self.tasks["start"][rows], kind="stable")]
                first = rows[0]
                usual = median(analysis.executing[rows[1:]]) or analysis.medians.get((name, "cpu"))
                if usual and analysis.executing[first] > max(_LONG_TIMES_MEDIAN * usual, _LONG_NS):
                    excess[first] = analysis.executing[first] - usual
        return excess

    @cached_property
    def own_time(self) -> Floats:
        """The executing time, less what the task lost to other threads or left its GPU idle."""
        return np.asarray(self.analysis.executing - self.gpu_idle - self.analysis.held_up).clip(0)

    @cached_property
    def usual_own_time(self) -> Floats:
        """The `expected` time of each task, less what its codelet usually lost to other threads."""
        usual = self.expected.copy()
        for _, kind, rows in self.analysis.groups:
            if kind == "cpu":
                usual[rows] = median(self.own_time[rows])
        return usual

    @cached_property
    def straggler_excess(self) -> Floats:
        """The time beyond the median, for unusually long tasks that nothing else explains."""
        own, usual = self.own_time, self.usual_own_time
        long = (own > _LONG_TIMES_MEDIAN * usual) & (own > _LONG_NS)
        explained = (self.misplaced_excess > 0) | self.run.instrumented | self.run.is_total
        explained |= 2 * self.analysis.blocked > own
        return np.where(long & ~explained, own - usual, 0)

    @cached_property
    def dependency_idle(self) -> DependencyIdleTime:
        analysis, path = self.analysis, self.path
        misplaced, gpu_idle = self.misplaced_excess[path], self.gpu_idle[path]
        stragglers, held_up = self.straggler_excess[path], analysis.held_up[path]
        ordinary = analysis.executing[path] - (misplaced + gpu_idle + held_up + stragglers)
        on_path = DependencyIdleTime(
            compiling=analysis.compiling[path].sum(),
            preempted=analysis.preempted[path].sum(),
            waiting_for_data=analysis.waiting[path].sum(),
            overhead=analysis.task_overhead * len(path),
            misplaced=misplaced.sum(),
            gpu_idle=gpu_idle.sum(),
            held_up=held_up.sum(),
            long_tasks=stragglers.sum(),
            chain=ordinary.sum(),
        )
        sleep = self.average_sleep("dependencies") + self.sleep_continuing["dependencies"]
        whole = max(1, sum(on_path))
        idle = DependencyIdleTime(*(float(sleep * time / whole) for time in on_path))
        # If the path's tasks were independent, workers could still have to wait for the longest.
        longest = ordinary[~self.run.is_total[path]].max(initial=0)
        chain = min(idle.chain, float(on_path.chain - longest))
        return idle._replace(chain=chain, long_tasks=idle.long_tasks + idle.chain - chain)

    # Compilation.

    @cached_property
    def compiler_without_gil(self) -> float:
        """The share of the time in Numba's compiler in which it only waited for the GIL.

        The thread that held the GIL had work to do anyway, so a cache would not save that time.
        """

        def waiting(work: ThreadWork) -> Spans:
            in_compiler = work.codes == Code.COMPILER
            spans = work.spans(in_compiler & work.doing(Purpose.GIL))
            return spans.without(work.spans(in_compiler & work.doing(Purpose.COMPUTING)))

        return self._share_of_compiling(waiting)

    @cached_property
    def compiler_starting(self) -> float:
        """The share of that time in which Numba set itself up or read its cache, as it must."""
        return self._share_of_compiling(
            lambda work: work.spans(work.starting_numba & ~work.doing(Purpose.GIL))
        )

    def _share_of_compiling(self, sampled: Callable[[ThreadWork], Spans]) -> float:
        if self.threads is None or not self.total_time_in(COMPILING):
            return 0.0
        work, compiling = self.threads.work, Spans.union([], [])
        for track in self.run.workers:
            compiling = compiling.joined(track.spans(COMPILING))
        on_samples_clock = compiling.shifted(self.run.offset - work.process.offset)
        return sampled(work).overlap(on_samples_clock) / max(1, compiling.total)

    # Small tasks.

    @cached_property
    def small_tasks(self) -> Ints:
        limit = min(_SMALL_TIMES_OVERHEAD * self.analysis.task_overhead, _SMALL_NS)
        return np.flatnonzero(self.run.ran & ~self.run.is_total & (self.expected < limit))

    @cached_property
    def small_task_cost(self) -> float:
        """The overhead of the small tasks. If there are no others, it is nearly the whole run."""
        analysis, small = self.analysis, self.small_tasks
        if not len(small):
            return 0.0
        useful = self.expected[small].sum() / len(self.run.workers)
        if self.activity.is_recorded:
            # What GPU tasks lose inside their bodies is not overhead, and has findings of its own.
            on_gpu = analysis.span[small[analysis.on_gpu[small]]].sum()
            useful = max(useful, on_gpu / len(analysis.tracks("cuda")))
        gaps = np.diff(np.sort(np.r_[self.tasks["submit"][small], self.tasks["end"][small]]))
        # A gap longer than a few handovers of the GIL is due to the program, or to another task.
        handling = gaps[gaps < 20 * analysis.task_overhead].sum()
        cost = max(0, min(handling - useful, 3 * len(small) * analysis.task_overhead))
        # Overhead costs nothing while the workers are waiting for data or compiling anyway.
        compiling = self.average_time_in(COMPILING) * (1 - self.compiler_without_gil)
        overlapped = self.average_time_in(WAITING) + compiling
        return float(cost * (1 - overlapped / analysis.makespan))

    # Transfers.

    @cached_property
    def from_peers(self) -> Mask:
        """Which of the run's transfers came from other processes."""
        return np.isin(self.run.transfers["src"], list(self.run.peers))

    @cached_property
    def peer_wait(self) -> float:
        """The workers' average sleep while data was arriving from other processes."""
        received = self.run.transfers[self.from_peers]
        arriving = Spans.union(received["start"], received["end"])
        return self._average(lambda track: track.spans(SLEEPING).overlap(arriving))

    @cached_property
    def data_wait(self) -> DataWait:
        lost = self.average_time_in(WAITING) + self.dependency_idle.waiting_for_data
        lost = min(lost, self.total_time_in(WAITING))
        transfers = self.run.transfers[~self.from_peers]
        times = transfers["end"] - transfers["start"]
        if not times.sum():
            return DataWait(0.0, 0.0)
        eviction_share = float(times[transfers["eviction"]].sum() / times.sum())
        return DataWait(lost * eviction_share, lost * (1 - eviction_share))
