"""Takes the delay that other programs caused out of an execution's times.

Beside a busy process, the share of the cores that a program gets varies by a tenth or more from one
execution to the next. Five repeats cannot tell a change of 20% from that. But the delay can be
measured. Suppose that samples show three threads ready on two cores, and they get one core's worth
of CPU time. With the machine to itself the program would have had two, so half of that moment is
lost. Threads that only wait for one another keep every core busy, and lose nothing.

Two things keep the program's own doing from counting as load. The CPU time of threads that are not
sampled, like BLAS's, counts as running. And the cores that the program missed cannot add up to more
than the CPU time that other programs used on them, which `stardial run` measures.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NotRequired, cast

import numpy as np
from numpy.typing import ArrayLike

from stardial.profiling._analysis.analysis import Analysis
from stardial.profiling._analysis.arrays import Floats
from stardial.profiling._analysis.profile_analysis import ProfileAnalysis
from stardial.profiling._analysis.report.build import report_of
from stardial.profiling._analysis.report_types import CodeletEntry, ReportData
from stardial.profiling._analysis.thread_report_types import SourceLineEntry
from stardial.profiling._format.event_kind import NEVER
from stardial.profiling._format.threads import (
    GARBAGE_COLLECTION,
    IO_WAIT,
    RUNNABLE,
    RUNNING,
    SLEEPING,
)
from stardial.profiling._loading.arrays import Ints
from stardial.profiling._loading.process import Process

_MIN_LOAD = 0.03  # the share of an execution that other programs must delay it by to matter


class ExecutionReport(ReportData):
    without_load: NotRequired[ReportData]
    """It differs in the wall time, the makespan, and the times of the lines and codelets."""
    busy_cores: NotRequired[float]
    """How many cores the program would have kept busy on average, without the load."""


class Delay:
    """The time that a recording lost to other programs. Instants are on the profile's clock."""

    def __init__(self, process: Process, others_cpu: int) -> None:
        intervals = process.sampled.intervals
        edges = np.unique(np.r_[intervals["start"], intervals["end"]])
        ready = intervals[np.isin(intervals["state"], (RUNNING, RUNNABLE, GARBAGE_COLLECTION))]
        begun, ended = (
            np.sort(ready[f]).searchsorted(edges[:-1], "right") for f in ("start", "end")
        )
        cores_wanted = np.minimum(begun - ended, process.machine["cores"])
        # `missed` is the CPU time that the program wanted between two edges, and did not get. CPU
        # time is exact, but is not known at every edge, and so may be put a little early or late.
        # That makes `missed` negative in places, so only its sums are limited to zero.
        missed = cores_wanted * np.diff(edges) - 1e6 * _cpu_time(process, "python_cpu_ms", edges)
        missed -= np.minimum(_cpu_time(process, "library_cpu", edges), missed.clip(0))
        share_of_others = min(1, others_cpu / missed.sum()) if missed.sum() > 0 else 0
        lost = share_of_others * missed / cores_wanted.clip(1)
        # Before the first sample the recording starts up, and is delayed as other computing is.
        rate = np.clip(lost.sum() / max(1, np.diff(edges)[cores_wanted > 0].sum()), 0, 1)
        self._edges = np.r_[-1, edges] + process.offset
        self._lost = np.cumsum(np.r_[0, rate * edges[0], lost])

    def within(self, starts: ArrayLike, ends: ArrayLike) -> Floats:
        first, last = (np.interp(np.asarray(t), self._edges, self._lost) for t in (starts, ends))
        return np.asarray(last - first)

    def without(self, start: int, end: int) -> int:
        return end - start - max(0, round(float(self.within(start, end))))


def execution_report(profile: ProfileAnalysis) -> ExecutionReport:
    """Return one execution's report, with its times without other programs' load if known.

    The findings are left out, since they are not compared.
    """
    report, contents = report_of(profile, findings=[]), profile.contents
    others_cpu = next(
        (each.others_cpu for each in contents.executions if each.number == contents.execution), None
    )
    sampled = [process for process in contents.processes if len(process.sampled.intervals)]
    if others_cpu is None or len(sampled) != 1 or contents.detail_from is not None:
        return cast(ExecutionReport, report)
    delay = Delay(sampled[0], others_cpu)
    edges = [edge + run.offset for run in contents.runs for edge in run.extent or ()] or [0]
    pools = [Analysis(pool.run) for process in contents.processes for pool in process.pools]
    without_load = report.copy()
    without_load["wall_ns"] = delay.without(contents.start, contents.end)
    without_load["makespan_ns"] = delay.without(min(edges), max(edges))
    without_load["lines"] = _lines(report["lines"], profile, delay)
    without_load["codelets"] = _codelets(report["codelets"], profile.runs, delay)
    without_load["pools"] = [
        {**entry, "codelets": _codelets(entry["codelets"], [analysis], delay)}
        for entry, analysis in zip(report["pools"], pools, strict=True)
    ]
    whole = np.array([0, sampled[0].until])
    cpu = 1e6 * _cpu_time(sampled[0], "python_cpu_ms", whole)
    cpu += _cpu_time(sampled[0], "library_cpu", whole)
    busy_cores = float(cpu[0]) / max(1, without_load["wall_ns"])
    return {**report, "without_load": without_load, "busy_cores": busy_cores}


def ran_undisturbed(report: ExecutionReport) -> bool:
    """Return whether the delay from other programs was measured, and is too small to matter."""
    without_load = report.get("without_load")
    if without_load is None:
        return False
    return without_load["wall_ns"] > (1 - _MIN_LOAD) * report["wall_ns"]


def _cpu_time(process: Process, field: str, times: Ints) -> Floats:
    """Return the rise of a field, summed over the processes, from each instant to the next."""
    usage, total = process.sampled.usage, np.zeros(len(times))
    for number in np.unique(usage["process"]).tolist():
        own = usage[usage["process"] == number]
        total += np.interp(times, own["time"], np.maximum.accumulate(own[field]))
    return np.diff(total)


def _lines(
    entries: Sequence[SourceLineEntry], profile: ProfileAnalysis, delay: Delay
) -> list[SourceLineEntry]:
    """Return the lines' entries, less the time that each lost to other programs.

    A thread that sleeps or waits for a file is not delayed when another has no core.
    """
    lost: Counter[tuple[str | None, int | None]] = Counter()
    for timeline in profile.threads:
        process, intervals = timeline.process, timeline.intervals
        chosen = (timeline.lines != NEVER) & ~np.isin(intervals["state"], (SLEEPING, IO_WAIT))
        times = delay.within(*(intervals[f][chosen] + process.offset for f in ("start", "end")))
        totals = np.bincount(timeline.lines[chosen], times, len(process.lines))
        for line, time in zip(process.lines, totals.tolist(), strict=True):
            lost[line.file, line.line] += round(time)
    return [
        {**each, "total_ns": _less(each["total_ns"] or 0, lost[each["file"], each["line"]])}
        for each in entries
    ]


def _codelets(
    entries: Sequence[CodeletEntry], analyses: Sequence[Analysis], delay: Delay
) -> list[CodeletEntry]:
    lost: Counter[tuple[str, str]] = Counter()
    for analysis in analyses:
        for name, kind, rows in analysis.groups:
            times = (analysis.run.tasks[f][rows] + analysis.run.offset for f in ("start", "end"))
            lost[name, kind] += round(delay.within(*times).sum())
    return [
        {**each, "total_ns": _less(each["total_ns"], lost[each["name"], each["kind"]])}
        for each in entries
    ]


def _less(time: int, lost: int) -> int:
    return min(max(time - lost, 0), time)
