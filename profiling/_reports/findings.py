"""Why a run was slower than it could have been, costliest reason first.

A finding's cost is wall-clock time, so that findings compare: roughly what the run would save if
that cause went away. Time that workers lose is averaged over them, each weighted by its speed; ten
idle CPU cores are no loss beside a GPU that is five hundred times faster.

Idle workers are mostly a symptom. While they wait on dependencies, the cause is whatever the
critical path consists of, so that idle time is shared out in the path's proportions: to
compilation, to copies, to the runtime's overhead, to a straggler, and only the rest to the chain.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stardial.profiling._recorder import ON_CPU, ON_CUDA
from stardial.profiling._reports.analysis import KIND_BITS, Analysis, median
from stardial.profiling._reports.spans import Spans
from stardial.profiling._reports.words import count, duration, share, size
from stardial.profiling._run import NEVER, Ints, Rows, Track
from stardial.profiling._states import COMPILING, PREEMPTED, SLEEPING, WAITING

_WORTH_SAYING = 0.03  # of the makespan
_SMALL = 10  # a task that executes for under this many times its overhead
_LARGE_NS = 1_000_000  # unless it takes this long
_STRAGGLER = 3  # times its codelet's median


class Finding(NamedTuple):
    kind: str
    cost_ns: int
    message: str


def find(analysis: Analysis) -> list[Finding]:
    if not analysis.makespan or not analysis.run.ran.any():
        return []
    case = _Case(analysis)
    findings = []
    for check in _CHECKS:
        for cost, message in check(case):
            if cost >= _WORTH_SAYING * analysis.makespan:
                findings.append(
                    Finding(check.__name__, round(min(cost, analysis.makespan)), message)
                )
    return findings


class _Case:
    """The quantities that several findings share."""

    def __init__(self, analysis: Analysis) -> None:
        self.analysis = analysis
        self.run = analysis.run
        self.tasks = analysis.run.tasks
        self.path = analysis.critical_path

    def name_of_most(self, weights: NDArray[np.number], rows: Ints | None = None) -> str:
        """The quoted name of the codelet with the greatest sum of per-task `weights`."""
        rows = np.flatnonzero(self.run.ran) if rows is None else rows
        sums = np.bincount(self.tasks["name"][rows], weights[rows] + 1e-9, minlength=1)
        return f"'{self.run.texts[sums.argmax()]}'"

    @cached_property
    def weights(self) -> dict[str, float]:
        """For one worker of each kind, its share of the machine's speed."""
        analysis, medians = self.analysis, self.analysis.medians
        work = dict.fromkeys(KIND_BITS, 0.0)
        for group in analysis.groups:
            if (group.name, "cpu") in medians and (group.name, "cuda") in medians:
                for kind in work:
                    work[kind] += len(group.rows) * medians[group.name, kind]
        counts = {kind: len(analysis.tracks(kind)) for kind in work}
        if all(work.values()):
            speeds = {kind: 1 / time for kind, time in work.items()}
        else:  # they do different work, and only the busier kind sets the pace
            busy = analysis.span + analysis.waiting
            loads = {"cpu": busy[~analysis.on_gpu].sum(), "cuda": busy[analysis.on_gpu].sum()}
            busiest = max(
                loads, key=lambda kind: loads[kind] / counts[kind] if counts[kind] else -1
            )
            speeds = {kind: float(kind == busiest) for kind in work}
        total = sum(speeds[kind] * counts[kind] for kind in work)
        return {kind: speed / total for kind, speed in speeds.items()}

    def average(self, of: Callable[[Track], float]) -> float:
        return sum(self.weights[track.kind] * of(track) for track in self.run.workers)

    def state(self, state: int) -> float:
        window = self.analysis.start, self.analysis.end
        return self.average(lambda track: Spans.of_state(track, state).clipped(*window).total)

    @cached_property
    def sleep(self) -> dict[Track, dict[str, int]]:
        return {t: self.analysis.sleep_by_cause(t, whole_life=False) for t in self.run.workers}

    def idle(self, cause: str) -> float:
        return self.average(lambda track: self.sleep[track][cause])

    @cached_property
    def expected(self) -> NDArray[np.float64]:
        """For each task, its codelet's median on the kind of worker that ran it."""
        expected = np.zeros(len(self.tasks))
        for name, kind, rows in self.analysis.groups:
            expected[rows] = self.analysis.medians[name, kind]
        return expected

    @cached_property
    def misplaced(self) -> NDArray[np.float64]:
        """For each task that a GPU could have run in under half the time, what that would save."""
        analysis = self.analysis
        lost = np.zeros(len(self.tasks))
        for name, kind, rows in analysis.groups:
            on_gpu = analysis.medians.get((name, "cuda"))
            if kind == "cpu" and on_gpu is not None and 2 * on_gpu < analysis.medians[name, kind]:
                rows = rows[self.tasks["runs_on"][rows] & ON_CUDA != 0]
                lost[rows] = analysis.executing[rows] * (1 - on_gpu / analysis.medians[name, kind])
        return lost

    @cached_property
    def straggling(self) -> NDArray[np.float64]:
        """For each task far longer than its like, or most of the critical path, the excess."""
        executing = self.analysis.executing
        excess = np.where(executing > _STRAGGLER * self.expected, executing - self.expected, 0)
        excess[executing < 100 * self.analysis.task_cost] = 0  # a hiccup of the machine
        for row in self.path[2 * executing[self.path] > executing[self.path].sum() + 1].tolist():
            if 2 * self.expected[row] > executing[row] and len(self.path) < 3:
                excess[row] = executing[row]
        return np.where(self.misplaced > 0, 0, excess)

    @cached_property
    def blame(self) -> dict[str, float]:
        """The time idle on dependencies, shared out among the parts of the critical path."""
        analysis, path = self.analysis, self.path
        parts = {
            "compiling": analysis.compiling[path].sum(),
            "preempted": analysis.preempted[path].sum(),
            "waiting": analysis.waiting[path].sum(),
            "overhead": analysis.task_cost * len(path),
            "misplaced": self.misplaced[path].sum(),
            "straggling": self.straggling[path].sum(),
        }
        parts["chain"] = analysis.executing[path].sum() - parts["misplaced"] - parts["straggling"]
        idle, whole = self.idle("dependencies"), max(1, sum(parts.values()))
        return {part: float(idle * time / whole) for part, time in parts.items()}

    @cached_property
    def small(self) -> Ints:
        return np.flatnonzero(
            self.run.ran & (self.expected < min(_SMALL * self.analysis.task_cost, _LARGE_NS))
        )

    @cached_property
    def small_cost(self) -> float:
        """The overhead of small tasks; where they are all that there is, the whole wall time."""
        analysis, small = self.analysis, self.small
        if not len(small):
            return 0.0
        useful = self.expected[small].sum() / len(self.run.workers)
        gaps = np.diff(np.sort(np.r_[self.tasks["submit"][small], self.tasks["end"][small]]))
        # A pause longer than a few turns of the GIL is the program's, or another task's.
        crowded = gaps[gaps < 20 * analysis.task_cost].sum()
        cost = max(0, min(crowded - useful, 3 * len(small) * analysis.task_cost))
        hidden = self.state(WAITING) + self.state(COMPILING)  # it overlaps those
        return float(cost * (1 - hidden / analysis.makespan))

    @cached_property
    def data_wait(self) -> tuple[float, float]:
        """The time lost waiting for data: for eviction's copies, and for the rest."""
        lost = self.state(WAITING) + self.blame["waiting"]
        transfers = self.run.transfers
        times = transfers["end"] - transfers["start"]
        if not times.sum():
            return 0.0, 0.0
        evicting = float(times[transfers["eviction"]].sum() / times.sum())
        return lost * evicting, lost * (1 - evicting)

    def most_moved(self, transfers: Rows) -> str:
        sums = np.bincount(transfers["data"], transfers["nbytes"])
        copies = int((transfers["data"] == sums.argmax()).sum())
        return f"'{self.run.texts[sums.argmax()]}' moved most ({size(sums.max())} in {copies:,} copies)"


_Found = Iterator[tuple[float, str]]


def serial_chain(case: _Case) -> _Found:
    analysis, path = case.analysis, case.path
    length = analysis.span[path].sum()
    yield case.blame["chain"], (
        f"Workers slept on dependencies: a chain of {count(len(path), 'task')}, mostly "
        f"{case.name_of_most(analysis.executing, path)}, takes {duration(length)} "
        f"({share(length, analysis.makespan)} of the run), and more workers cannot shorten it. "
        "Partition the data that it writes, use sd.R where a task only reads, or raise its priority."
    )  # fmt: skip


def submission_bound(case: _Case) -> _Found:
    submits = case.tasks["submit"]
    cost = case.idle("not_submitted") - case.small_cost
    if len(submits) < 2 or cost <= 0:
        return
    gaps = np.diff(submits, prepend=submits[0]).clip(0)
    one_by_one = case.analysis.program_waits[1]
    if 2 * one_by_one.total > cost:
        why = f"waited for a single task {count(len(one_by_one.starts), 'time')}"
        cure = "Submit more before waiting, and pass a Task as an argument instead of its result()."
    else:
        why = f"submitted {count(len(submits), 'task')} over {duration(np.ptp(submits))}"
        cure = "Move the work between submissions into tasks, or submit it earlier."
    yield cost, (
        f"Workers slept with nothing submitted, mostly before {case.name_of_most(gaps)}: "
        f"the program {why}. {cure}"
    )  # fmt: skip


def imbalance(case: _Case) -> _Found:
    analysis = case.analysis
    cost = case.idle("nothing_left") * (1 - _explained_otherwise(case)) + case.blame["straggling"]
    row = int((case.straggling if case.straggling.any() else analysis.executing).argmax())
    name = case.run.texts[case.tasks["name"][row]]
    yield cost, (
        f"Workers ran out of tasks while others were still busy: one '{name}' took "
        f"{duration(analysis.executing[row])}, against a median of {duration(case.expected[row])}. "
        "Split the long tasks, or give them a higher priority so that they start first."
    )  # fmt: skip


def _explained_otherwise(case: _Case) -> float:
    """The share of the critical path that another finding reports."""
    analysis, path = case.analysis, case.path
    other = analysis.compiling + analysis.preempted + analysis.waiting + case.misplaced
    return float(other[path].sum() / max(1, (analysis.span + analysis.waiting)[path].sum()))


def tasks_too_small(case: _Case) -> _Found:
    analysis, small = case.analysis, case.small
    if len(small):
        yield case.small_cost, (
            f"{count(len(small), 'task')}, mostly {case.name_of_most(np.ones(len(case.tasks)), small)}, "
            f"execute for a median of {duration(median(analysis.executing[small]))}, while the "
            f"runtime spends {duration(analysis.task_cost)} on each, under the GIL. "
            "Merge them into tasks of a millisecond or more."
        )  # fmt: skip


def gil_bound(case: _Case) -> _Found:
    analysis, rows = case.analysis, np.flatnonzero(case.analysis.gil_bound)
    if len(rows):
        wall = Spans.union(case.tasks["start"][rows], case.tasks["end"][rows]).total
        at_once, cpu = analysis.span[rows].sum() / wall, case.tasks["cpu"][rows].sum()
        yield wall - cpu / min(at_once, case.run.machine["cores"]), (
            f"{case.name_of_most(analysis.span, rows)} ran {at_once:.1f} at a time but used only "
            f"{cpu / wall:.1f} cores, which is what holding the GIL looks like. Move its loop into "
            "NumPy or numba.njit(nogil=True); SciPy's BLAS wrappers hold the GIL too."
        )  # fmt: skip


def oversubscribed(case: _Case) -> _Found:
    analysis, tracks = case.analysis, case.analysis.tracks("cpu")
    rows = np.flatnonzero((case.tasks["cpu"] != NEVER) & (analysis.compiling == 0))
    if not len(rows):
        return
    cores = case.run.machine["cores"]
    cpu = case.tasks["cpu"][rows].sum()
    off_core = analysis.span[rows].sum() - cpu
    if all(track.queued is not None for track in tracks):
        queued = min(off_core, sum(track.queued or 0 for track in tracks))
    else:  # the kernel does not say, but cores that were full leave one explanation
        wall = Spans.union(case.tasks["start"][rows], case.tasks["end"][rows]).total
        queued = off_core if len(tracks) > cores and cpu > 0.8 * cores * wall else 0
    cure = (
        f"Use at most ncpu={cores}."
        if len(tracks) > cores
        else "Look for other busy processes, a CPU quota, or bodies that start threads of their own."
    )
    yield queued * case.weights["cpu"], (
        f"{count(len(tracks), 'CPU worker')} on {count(cores, 'core')} spent {duration(queued)} "
        f"ready to run but without a core, mostly in {case.name_of_most(analysis.span, rows)}. {cure}"
    )  # fmt: skip


def compilation(case: _Case) -> _Found:
    compiling = case.analysis.compiling
    cost = case.state(COMPILING) + case.blame["compiling"]
    yield max(cost, compiling[case.path].sum()), (
        f"Numba compiled during the run, mostly for {case.name_of_most(compiling)}. "
        "Use cache=True, or call the function once before the part that you time."
    )  # fmt: skip


def transfer_bound(case: _Case) -> _Found:
    transfers = case.run.transfers[~case.run.transfers["eviction"]]
    if len(transfers):
        yield case.data_wait[1], (
            f"Workers waited for {size(transfers['nbytes'].sum())} to cross the bus, mostly for "
            f"{case.name_of_most(case.analysis.waiting)}; {case.most_moved(transfers)}. Keep the tasks "
            "on an array to one kind of worker with options(where=...), use sd.W for what is "
            "overwritten, or do more work for each byte."
        )  # fmt: skip


def eviction(case: _Case) -> _Found:
    transfers = case.run.transfers[case.run.transfers["eviction"]]
    if len(transfers):
        yield case.data_wait[0], (
            f"The data did not fit on the GPU, so {size(transfers['nbytes'].sum())} were written "
            f"back or fetched again; {case.most_moved(transfers)}. Raise LIMIT_CUDA_MEM, finish with "
            "one array before starting on the next, or unregister what is no longer needed."
        )  # fmt: skip


def gpu_unused(case: _Case) -> _Found:
    analysis, tasks, gpus = case.analysis, case.tasks, case.analysis.tracks("cuda")
    if not gpus:
        return

    def slept_through(rows: Ints) -> float:
        running = Spans.union(tasks["start"][rows], tasks["end"][rows])
        return sum(Spans.of_state(gpu, SLEEPING).overlap(running) for gpu in gpus) / len(gpus)

    rows = np.flatnonzero(case.run.ran & (tasks["runs_on"] == ON_CPU))
    if len(rows):
        yield slept_through(rows), (
            f"The GPU slept while CPU workers ran tasks that it cannot, mostly "
            f"{case.name_of_most(analysis.span, rows)}. Give that codelet a CUDA body, and data that "
            "fits on the card."
        )  # fmt: skip
    rows = np.flatnonzero(case.misplaced)
    if len(rows):
        name = case.name_of_most(case.misplaced, rows)
        cpu, gpu = (analysis.medians[name[1:-1], kind] for kind in ("cpu", "cuda"))
        yield slept_through(rows) * case.misplaced[rows].sum() / analysis.span[rows].sum(), (
            f"The GPU slept while CPU workers held tasks that it runs faster: {name} takes "
            f"{duration(cpu)} on a core and {duration(gpu)} on the GPU. Submit it with "
            'options(where="cuda").'
        )  # fmt: skip


def gpu_shared(case: _Case) -> _Found:
    analysis, gpus = case.analysis, case.analysis.tracks("cuda")
    lost = sum(Spans.of_state(gpu, PREEMPTED).total for gpu in gpus)
    if lost:
        yield lost / len(gpus), (
            f"Another process held the GPU for {share(lost, analysis.span[analysis.on_gpu].sum())} "
            f"of the time inside tasks, mostly {case.name_of_most(analysis.preempted)}. Find it with "
            "nvidia-smi, or choose another card with CUDA_VISIBLE_DEVICES."
        )  # fmt: skip


_CHECKS: tuple[Callable[[_Case], _Found], ...] = (
    serial_chain,
    submission_bound,
    imbalance,
    tasks_too_small,
    gil_bound,
    oversubscribed,
    compilation,
    transfer_bound,
    eviction,
    gpu_unused,
    gpu_shared,
)
