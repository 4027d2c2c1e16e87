"""The times that the simulation uses, taken from a recorded run."""

import numpy as np

from stardial.profiling._accounting.spans import Spans
from stardial.profiling._analysis.analysis import Analysis
from stardial.profiling._analysis.arrays import Floats, Mask, median, split_by
from stardial.profiling._analysis.sleep_causes import KIND_BITS
from stardial.profiling._analysis.task_activity import TaskActivity
from stardial.profiling._base.errors import StardialError
from stardial.profiling._format.codes import ON_CPU, ON_CUDA
from stardial.profiling._format.states import SLEEPING
from stardial.profiling._loading.run import NEVER, Ints

KINDS = (ON_CUDA, ON_CPU)
"""The kinds of worker, in the order in which the runtime wakes them."""

_TINY_NS = 30_000  # a codelet whose median is below this is taken never to release the GIL
_LONGEST_GIL_WAIT_NS = 50_000_000
_MIN_WAKE_SAMPLES = 20


class TaskCosts:
    """How long each task would take on each kind of worker, and where it may run.

    A kind of worker is `ON_CPU` or `ON_CUDA`. `workers` gives the number of each to be simulated.
    """

    def __init__(self, analysis: Analysis, activity: TaskActivity, workers: dict[int, int]) -> None:
        run, tasks = analysis.run, analysis.run.tasks
        self.tiny = _tiny_tasks(analysis)
        """The tasks of CPU codelets that are too short to release the GIL."""
        own_time = _undisturbed_times(analysis, self.tiny)
        self.holding_lock, self.holding_gil = np.zeros((2, len(tasks)))
        """The parts of each task's time on a CPU in which samples show that it held each."""
        if analysis.sampled:
            own = np.where(self.tiny, 0, own_time.clip(0))
            self.holding_lock = np.minimum(analysis.sampled.holding_lock, own)
            if run.machine.get("gil", True):
                self.holding_gil = np.minimum(analysis.sampled.holding_gil, own - self.holding_lock)
        self.launching = np.zeros(len(tasks), np.int64)
        """The part of each task's time on a GPU in which it holds the GIL to launch kernels."""
        if run.machine.get("gil", True):
            # Workers that were launching at the same time were taking turns already.
            measured = np.where(run.instrumented, 0, activity.launching)
            self.launching = (measured / activity.launchers_at_once).astype(np.int64)
            own_time -= measured - self.launching
        own_time = own_time + analysis.waiting + tasks["callback"]
        self._fill_in_unmeasured_launching(analysis)

        self.time = {kind: np.full(len(tasks), float(NEVER)) for kind in KINDS}
        """Each task's time on each kind of worker, or `NEVER` if it cannot be simulated there."""
        self.compiling = _compiling_times(analysis)
        """The time to compile, by the id of the codelet's name and the kind of worker."""
        self.unmeasured: set[str] = set()
        """The codelets that never ran on one of the kinds of worker to be simulated."""
        medians = {(g.name, g.kind): median(own_time[g.rows]) for g in analysis.groups}
        for name, kind, rows in analysis.groups:
            self.time[KIND_BITS[kind]][rows] = own_time[rows]
            other = "cpu" if kind == "cuda" else "cuda"
            allowed = rows[tasks["runs_on"][rows] & KIND_BITS[other] != 0]
            if (name, other) in medians:
                self.time[KIND_BITS[other]][allowed] = medians[name, other]
            elif workers[KIND_BITS[other]]:
                self.unmeasured.add(name)

        self.kinds = sum((self.time[kind] != NEVER) * kind for kind in KINDS if workers[kind])
        """For each task, the bits of the kinds of worker that can run it in the simulation."""
        if len(unplaced := np.flatnonzero(run.ran & (np.asarray(self.kinds) == 0))):
            name = run.texts[tasks["name"][unplaced[0]]]
            ran_on = "a GPU" if analysis.on_gpu[unplaced[0]] else "CPU workers"
            raise StardialError(
                f"'{name}' was measured only on {ran_on}, so its time on the other kind of worker "
                "is unknown; record a run in which it runs there"
            )

    def _fill_in_unmeasured_launching(self, analysis: Analysis) -> None:
        """Give tasks that ran on a CPU, or under a kernel probe, their codelet's usual figure."""
        usual = {
            name: round(median(self.launching[analysis.typical(rows)]))
            for name, kind, rows in analysis.groups
            if kind == "cuda"
        }
        for name, kind, rows in analysis.groups:
            unknown = rows if kind == "cpu" else rows[analysis.run.instrumented[rows]]
            self.launching[unknown] = usual.get(name, 0)


def _tiny_tasks(analysis: Analysis) -> Mask:
    tiny = np.zeros(len(analysis.run.tasks), bool)
    for name, kind, rows in analysis.groups:
        tiny[rows] = kind == "cpu" and analysis.medians[name, kind] < _TINY_NS
    return tiny


def _undisturbed_times(analysis: Analysis, tiny: Mask) -> Ints:
    """Return each task's time without the delays from other workers and from kernel probes."""
    times = np.where(
        analysis.seems_gil_bound,
        analysis.run.tasks["cpu"],
        analysis.executing - _time_behind_others(analysis).astype(np.int64),
    )
    # The longer tasks of a tiny codelet were only waiting for the GIL.
    delayed = tiny & (times > _TINY_NS) & (times < _LONGEST_GIL_WAIT_NS)
    disturbed = delayed | analysis.run.instrumented
    for name, kind, rows in analysis.groups:
        times[rows[disturbed[rows]]] = round(analysis.medians[name, kind])
    return times


def _compiling_times(analysis: Analysis) -> dict[tuple[int, int], float]:
    tasks = analysis.run.tasks
    times: dict[tuple[int, int], float] = {}
    for _, kind, rows in analysis.groups:
        # Workers that compile at the same time are waiting for one another, so count it once.
        starts = tasks["start"][rows]
        wall = Spans.union(starts, starts + analysis.compiling[rows]).total
        times[int(tasks["name"][rows[0]]), KIND_BITS[kind]] = wall
    return times


def _time_behind_others(analysis: Analysis) -> Floats:
    """Return the waits of each task that the simulation works out anew."""
    if not (sampled := analysis.sampled):
        return analysis.without_core
    lock_wait = sampled.lock_wait * sampled.holding_lock.any()
    return np.asarray(sampled.without_core + sampled.gil_wait_for_tasks + lock_wait)


def wake_latency(analysis: Analysis, usable: Mask) -> float | None:
    """Return the median time from a task becoming ready until a sleeping worker takes it.

    Only the `usable` tasks count. The result is `None` if too few of them woke a worker.
    """
    tasks, per_worker = analysis.run.tasks, [np.zeros(0, np.int64)]
    submits = np.sort(tasks["submit"])
    for worker, rows in split_by(tasks["worker"], np.flatnonzero(usable)):
        sleep = analysis.run.workers[worker].spans(SLEEPING)
        woke_it = rows[np.isin(tasks["pop"][rows], sleep.ends)]
        ready, pop = tasks["ready"][woke_it], tasks["pop"][woke_it]
        # If the program went on submitting meanwhile, the worker was waiting for the GIL instead.
        undisturbed = np.searchsorted(submits, ready, "right") == np.searchsorted(submits, pop)
        per_worker.append(sleep.within(ready, pop)[undisturbed])
    latencies = np.concatenate(per_worker)
    return median(latencies) if len(latencies) >= _MIN_WAKE_SAMPLES else None
