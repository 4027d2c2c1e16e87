"""Works out what changed between two profiles."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, cast

from stardial.profiling._analysis.diff import lines, noise, slow_cores
from stardial.profiling._analysis.diff.caveats import caveats
from stardial.profiling._analysis.diff.entries import (
    BusChange,
    Change,
    CodeletChange,
    Diff,
    KernelChange,
    Metric,
    WorkerChange,
)
from stardial.profiling._analysis.diff.figures import Pair, added_up, growth, pairs
from stardial.profiling._analysis.diff.machine_load import (
    ExecutionReport,
    execution_report,
    ran_undisturbed,
)
from stardial.profiling._analysis.diff.verdict import judge
from stardial.profiling._analysis.profile_analysis import ProfileAnalysis
from stardial.profiling._analysis.report_types import ReportData
from stardial.profiling._loading.reader import load_contents, load_executions

_Codelets = dict[tuple[str, str], Mapping[str, Any]]


def load_reports(path: str | os.PathLike[str]) -> list[ExecutionReport]:
    """Return a report for each execution that succeeded, or else the profile's usual report."""
    numbers: list[int | None] = [each.number for each in load_executions(path) if each.succeeded]
    loaded = (load_contents(path, None, number) for number in numbers or [None])
    return [execution_report(ProfileAnalysis(each)) for each in loaded]


def compare(
    before: Sequence[ExecutionReport],
    after: Sequence[ExecutionReport],
    metric: Metric = "makespan",
    limit: float | None = None,
) -> Diff:
    """Return the figures of two profiles side by side, and a verdict if there is a `limit`."""
    measured, without_load = Pair(before, after), _without_load(before, after)
    # These two are corrected for `delays`: one over the wall time, and one over the makespan.
    whole = of_tasks = without_load or measured
    delays = ["other programs"] if without_load else []
    loops = slow_cores.loop_times(before, after)
    if loops and loops.vary and not slow_cores.why_unusable(before, after):
        whole = whole._replace(loops=loops)
        of_tasks = whole._replace(loops=slow_cores.loop_times(before, after, "makespan_ns"))
        delays.append("slow cores")
    judged = {"wall_ns": whole, "makespan_ns": of_tasks}
    times = {key: pair.change(key) for key, pair in judged.items()}
    repeats = {key: pair.repeats(key) for key, pair in judged.items()}
    wall, makespan = times["wall_ns"]["before"] or 0, times["makespan_ns"]["before"] or 0
    key = f"{metric}_ns"
    verdict = None
    if limit is not None:
        verdict = judge(before, after, metric, limit, times[key], repeats[key], delays)
    return Diff(
        verdict=verdict,
        caveats=list(caveats(before, after, discounts_load=without_load is not None)),
        wall_ns=measured.change("wall_ns"),
        makespan_ns=measured.change("makespan_ns"),
        without_load=times if delays else None,
        delays=delays,
        reference_loop_ns=loops and _mean_loop_times(loops),
        repeats=repeats,
        critical_path_ns=whole.change("critical_path_ns"),
        task_count=whole.change("task_count"),
        lines=lines.changes(whole, makespan or wall),
        kernels=_kernels(measured, makespan or wall),
        codelets=_codelets(of_tasks, _of_runtimes, makespan),
        pool_codelets=_codelets(whole, _of_pools, wall),
        workers=list(_workers(whole)),
        buses=list(_buses(whole)),
    )


def _without_load(
    before: Sequence[ExecutionReport], after: Sequence[ExecutionReport]
) -> Pair | None:
    """Return both profiles' times without the delay that other programs caused, if that matters.

    The delay is an estimate with noise of its own, so it needs repeats too.
    """
    reports = [*before, *after]
    if not noise.has_enough_repeats(before, after) or any("without_load" not in r for r in reports):
        return None
    if all(map(ran_undisturbed, reports)):
        return None
    return Pair([r["without_load"] for r in before], [r["without_load"] for r in after])


def _mean_loop_times(loops: slow_cores.LoopTimes) -> Change:
    before, after = (round(sum(times) / len(times)) for times in loops)
    return Change(before=before, after=after, percent=100 * (after - before) / before)


def _of_runtimes(report: ReportData) -> _Codelets:
    return {(each["name"], each["kind"]): each for each in report["codelets"]}


def _of_pools(report: ReportData) -> _Codelets:
    keyed = [((c["name"], pool["kind"]), c) for pool in report["pools"] for c in pool["codelets"]]
    return added_up(sorted(keyed, key=lambda item: -item[1]["count"]), "count", "total_ns")


def _codelets(
    whole: Pair, codelets_of: Callable[[ReportData], _Codelets], run_time: int
) -> list[CodeletChange]:
    changes = [
        CodeletChange(
            name=name,
            kind=kind,
            count=pair.change("count"),
            total_ns=pair.change("total_ns"),
            median_ns=pair.change("median_ns", absent=None),
            changed=pair.has_changed("total_ns", run_time),
        )
        for (name, kind), pair in pairs(whole, codelets_of).items()
    ]
    return sorted(changes, key=lambda codelet: -abs(growth(codelet["total_ns"])))


def _kernels(whole: Pair, run_time: int) -> list[KernelChange]:
    def kernels_of(report: ReportData) -> dict[str, Mapping[str, Any]]:
        keyed = [(kernel["name"], kernel) for gpu in report["gpus"] for kernel in gpu["kernels"]]
        return added_up(sorted(keyed, key=lambda item: -item[1]["count"]), "count", "total_ns")

    changes = [
        KernelChange(
            name=name,
            function=pair.latest["function"],
            count=pair.change("count"),
            total_ns=pair.change("total_ns"),
            median_ns=pair.change("median_ns", absent=None),
            changed=pair.has_changed("total_ns", run_time),
        )
        for name, pair in pairs(whole, kernels_of).items()
    ]
    return sorted(changes, key=lambda kernel: -abs(growth(kernel["total_ns"])))


def _workers(whole: Pair) -> Iterator[WorkerChange]:
    def workers_of(report: ReportData) -> dict[str, dict[str, int]]:
        return {
            worker["name"]: {"task_count": worker["task_count"], **worker["states"]}
            for worker in report["workers"]
        }

    for name, pair in pairs(whole, workers_of).items():
        keys = dict.fromkeys(key for each in (*pair.before, *pair.after) for key in each or ())
        yield cast(WorkerChange, {"name": name, **{key: pair.change(key) for key in keys}})


def _buses(whole: Pair) -> Iterator[BusChange]:
    for name, pair in pairs(whole, lambda r: {bus["name"]: bus for bus in r["buses"]}).items():
        yield BusChange(
            name=name,
            bytes=pair.change("bytes"),
            count=pair.change("count"),
            time_ns=pair.change("time_ns"),
        )
