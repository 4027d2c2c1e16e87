"""The report's `codelets`, `critical_path`, `task_waits`, `failures` and counts of outcomes."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from stardial.profiling._analysis.analysis import Analysis, runs_depend_on_each_other
from stardial.profiling._analysis.arrays import median, split_by
from stardial.profiling._analysis.report_types import CodeletEntry, CodeletTime, FailureEntry
from stardial.profiling._loading.run import NEVER, Ints, Run

_RowsByRun = Sequence[tuple[Analysis, Ints]]


def count_with_outcome(runs: Sequence[Run], outcome: int) -> int:
    return sum(int((run.tasks["outcome"] == outcome).sum()) for run in runs)


def codelets(analyses: Sequence[Analysis]) -> list[CodeletEntry]:
    """Return an entry for each codelet and kind of worker, the greatest total time first."""
    groups: dict[tuple[str, str], list[tuple[Analysis, Ints]]] = defaultdict(list)
    for analysis in analyses:
        for name, kind, rows in analysis.groups:
            groups[name, kind].append((analysis, rows))
    entries = [_codelet(name, kind, parts) for (name, kind), parts in groups.items()]
    return sorted(entries, key=lambda codelet: -codelet["total_ns"])


def _codelet(name: str, kind: str, parts: _RowsByRun) -> CodeletEntry:
    all_times = np.concatenate([a.executing[rows] for a, rows in parts])
    instrumented = np.concatenate([a.run.instrumented[rows] for a, rows in parts])
    # A kernel probe slows a task down, so such tasks are used only if there are no others.
    typical = instrumented if instrumented.all() else ~instrumented
    times = all_times[typical]
    counts = np.concatenate([a.run.counts[rows] for a, rows in parts])
    median_ns, p95_ns = _median_and_p95(times, counts[typical])
    flops = np.concatenate([a.run.tasks["flops"][rows] for a, rows in parts])[typical]
    time_with_flops = times[flops > 0].sum()
    joules = np.concatenate([a.joules[rows] for a, rows in parts])
    joules = joules[~np.isnan(joules)]  # the latest tasks of a live run have no sample yet
    return CodeletEntry(
        name=name,
        kind=kind,
        count=int(counts.sum()),
        total_ns=int(all_times.sum()),
        median_ns=median_ns,
        p95_ns=p95_ns,
        gflops=float(flops.sum() / time_with_flops) if time_with_flops else None,
        instrumented_count=int(instrumented.sum()),
        instrumented_ns=int(all_times[instrumented].sum()),
        estimated_joules=float(joules.mean() * len(all_times)) if len(joules) else None,
        counters=_counter_sums(parts) if kind == "cpu" else {},
        kernel_ns=kernel_time(np.concatenate([a.run.kernel_times[rows] for a, rows in parts])),
    )


def _median_and_p95(times: Ints, counts: Ints) -> tuple[int, int]:
    """Return the median of the tasks' times, and their 95th percentile by nearest rank.

    A row that stands for several tasks counts as that many tasks of its mean time.
    """
    if (counts == 1).all() or not counts.any():
        rank = math.ceil(95 * len(times) / 100)
        return round(median(times)), int(np.sort(times)[rank - 1])
    means = times / np.maximum(1, counts)
    order = np.argsort(means)
    ranks = np.cumsum(counts[order])
    middle, high = means[order][ranks.searchsorted([0.5 * ranks[-1], 0.95 * ranks[-1]])]
    return round(middle), round(high)


def kernel_time(of_tasks: Ints) -> int | None:
    """Sum the kernel times of some tasks. The sum is `None` if any of them was not measured."""
    return None if (of_tasks == NEVER).any() else int(of_tasks.sum())


def _counter_sums(parts: _RowsByRun) -> dict[str, int | None]:
    """Sum each CPU event over the tasks. The sum is `None` if any of them lacks a count."""
    sums: dict[str, int | None] = {}
    for name in dict.fromkeys(name for a, _ in parts for name in a.run.counters):
        counts = [a.run.counters[name][rows] for a, rows in parts if name in a.run.counters]
        complete = len(counts) == len(parts) and all(c.min() != NEVER for c in counts)
        sums[name] = sum(int(c.sum()) for c in counts) if complete else None
    return sums


def critical_path(analyses: Sequence[Analysis]) -> list[CodeletTime]:
    """Return the codelets on the critical path.

    Runs that depend on each other each hold a part of one path. Otherwise each run has a path of
    its own, and the longest is reported.
    """
    if not runs_depend_on_each_other([analysis.run for analysis in analyses]):
        analyses = sorted(analyses, key=lambda a: -a.span[a.critical_path].sum())[:1]
    return _time_by_codelet((a.run, a.critical_path, a.span) for a in analyses)


def task_waits(analyses: Sequence[Analysis]) -> list[CodeletTime]:
    """Return the time that each codelet's bodies spent waiting for other tasks."""
    return _time_by_codelet((a.run, np.flatnonzero(a.blocked), a.blocked) for a in analyses)


def _time_by_codelet(parts: Iterable[tuple[Run, Ints, Ints]]) -> list[CodeletTime]:
    """Sum times by codelet. Each part is a run, the rows to count, and a time for every row."""
    totals: Counter[str] = Counter()
    counts: Counter[str] = Counter()
    for run, chosen, times in parts:
        for name, rows in split_by(run.tasks["name"], chosen):
            totals[run.texts[name]] += int(times[rows].sum())
            counts[run.texts[name]] += int(run.counts[rows].sum())
    return [
        CodeletTime(name=name, count=counts[name], total_ns=ns) for name, ns in totals.most_common()
    ]


def failures(runs: Sequence[Run]) -> list[FailureEntry]:
    """Return the distinct errors in order of submission, which puts causes before effects."""
    counts: Counter[tuple[str, str]] = Counter()
    for run in runs:
        failed = run.tasks[["name", "error"]][run.tasks["error"] != NEVER]
        counts.update((run.texts[name], run.texts[error]) for name, error in failed.tolist())
    return [FailureEntry(name=name, error=error, count=n) for (name, error), n in counts.items()]
