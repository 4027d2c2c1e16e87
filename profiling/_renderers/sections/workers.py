"""Lays out the states of a runtime's workers, and why they slept."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from stardial.profiling._analysis.report_types import ReportData, WorkerEntry
from stardial.profiling._base.text import duration
from stardial.profiling._format.states import EXECUTING, FIELDS, PREEMPTED
from stardial.profiling._renderers.sections.layout import Section, table

_SLEEP_HEADINGS = {
    "not_submitted": "nothing submitted yet",
    "dependencies": "waiting for dependencies",
    "nothing_runnable": "no task for its kind",
    "nothing_left": "no tasks left",
    "waking": "waking up",
}

_Rows = dict[str, list[WorkerEntry]]
"""The workers that each row of a table stands for, by its label."""


def of_report(report: ReportData) -> list[Section]:
    rows = _folded(report["workers"])
    return [*_states(rows, report["workers"]), *_sleep_causes(rows)]


def _folded(workers: Sequence[WorkerEntry]) -> _Rows:
    """Give the workers of one kind and run that had no task a single row, after the others."""
    rows: _Rows = {}
    idle: dict[tuple[str, str], list[WorkerEntry]] = defaultdict(list)
    for worker in workers:
        if worker["task_count"]:
            rows[worker["name"]] = [worker]
        else:
            run, separator, _ = worker["name"].rpartition(": ")
            idle[run + separator, worker["kind"]].append(worker)
    for (run, kind), group in idle.items():
        label = f"{run}{len(group)} idle {kind.upper()}s" if len(group) > 1 else group[0]["name"]
        rows[label] = group
    return rows


def _states(rows: _Rows, workers: Sequence[WorkerEntry]) -> list[Section]:
    states = [state for state in FIELDS if any(w["states"].get(state) for w in workers)]
    has_kernels = any(w["task_count"] and w["kernel_ns"] is not None for w in workers)
    columns = {
        "tasks": [f"{group[0]['task_count']:,}" for group in rows.values()],
        "total": [_mean([w["total_ns"] for w in group]) for group in rows.values()],
    }
    for state in states:
        columns[state.removesuffix("_time")] = [
            _mean([w["states"].get(state) for w in group]) for group in rows.values()
        ]
        if state == FIELDS[EXECUTING] and has_kernels:
            columns["of which kernels"] = [duration(g[0]["kernel_ns"]) for g in rows.values()]
    notes = [
        f"Preemption on {worker['name']} was not measured: {reason}."
        for worker in workers
        if worker["kind"] == "cuda" and (reason := worker["unavailable"].get(FIELDS[PREEMPTED]))
    ]
    cells = list(zip(rows, *columns.values(), strict=True))
    return table("Workers: time in each state", ("worker", *columns), cells, notes=notes)


def _sleep_causes(rows: _Rows) -> list[Section]:
    causes = [
        cause
        for cause in _SLEEP_HEADINGS
        if any(w["sleep"][cause] for group in rows.values() for w in group)
    ]
    if not causes:
        return []
    cells = [
        (label, *(_mean([w["sleep"][cause] for w in group]) for cause in causes))
        for label, group in rows.items()
    ]
    header = "worker", *(_SLEEP_HEADINGS[cause] for cause in causes)
    return table("Why the workers slept", header, cells)


def _mean(times: Sequence[int | None]) -> str:
    known = [time for time in times if time is not None]
    return duration(fmean(known) if known else None)
