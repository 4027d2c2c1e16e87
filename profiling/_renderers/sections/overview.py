"""Lays out the two sections that begin every report: the overview and the findings."""

from collections.abc import Mapping, Sequence
from typing import Any

from stardial.profiling._analysis.report_types import ProcessEntry, ReportData, RunEntry
from stardial.profiling._base.text import count, duration, share
from stardial.profiling._renderers.sections import coverage, executions, unrecorded
from stardial.profiling._renderers.sections.labels import line_label
from stardial.profiling._renderers.sections.layout import Section, table

_STATES = {"kernel": "kernels", "copy": "copies", "preempted": "preempted", "idle": "idle"}
_MAX_EXPLAINED = 5  # Later findings are listed without their messages.


def of_report(report: ReportData) -> list[Section]:
    lines = [*executions.lines(report["executions"]), *coverage.lines(report), *_overview(report)]
    return [Section("Where the time went", lines), _findings(report)]


def _overview(report: ReportData) -> list[str]:
    recordings: list[RunEntry | ProcessEntry] = [*report["runs"], *report["processes"]]
    if not recordings:
        return ["Nothing has been recorded in this profile."]
    lines = [*_wall_time(report), *_runs(report)]
    if not all(recording["finished"] for recording in recordings):
        if any(each["shown"] and each["exit_status"] == 0 for each in report["executions"]):
            lines.append("Some of the program's processes were terminated, or are still running.")
        else:
            lines.append("Not finished: the program is still running, or it died while recording.")
    return lines


def _wall_time(report: ReportData) -> list[str]:
    wall, gpus = report["wall_ns"], report["gpus"]
    lines = [f"Wall time {duration(wall)}."]
    is_incomplete = any(entry["what"] != "samples" for entry in report["unrecorded"])
    for gpu in gpus:
        # An operation's time includes that in which another process had the GPU.
        worked = gpu["states"]["kernel"] + gpu["states"]["copy"]
        name = gpu["name"] if len(gpus) > 1 else "The GPU"
        model = f" ({gpu['model']})" if gpu["model"] else ""
        states = ", ".join(
            f"{_STATES[state]} {share(time, gpu['span_ns'])}"
            for state, time in gpu["states"].items()
            if time or state == "kernel"
        )
        time = f"at least {duration(worked)}" if is_incomplete else duration(worked)
        lines.append(f"{name}{model} worked for {time}, {_percent(worked, wall)} of it.")
        if gpu["span_ns"]:
            lines.append(
                f"From its first operation to its last, {duration(gpu['span_ns'])}: {states}."
            )
    if is_incomplete:
        some = "Some GPU activity is missing" if gpus else "GPU activity was not recorded"
        lines.append(f'{some}: see "{unrecorded.TITLE}" below.')
    elif not gpus and not report["runs"]:
        lines.append("No work ran on a GPU.")
    if len(gpus) < 2:  # The wall time then shares a line with the sentence that follows it.
        lines[:2] = [" ".join(lines[:2])]
    return lines


def _percent(part: float, whole: float) -> str:
    return "under 1%" if 0 < 100 * part < whole else share(part, whole)


def _runs(report: ReportData) -> list[str]:
    runs, makespan = report["runs"], report["makespan_ns"]
    if not runs:
        return []
    kinds = [worker["kind"] for worker in report["workers"]]
    workers = " and ".join(
        count(kinds.count(kind), f"{kind.upper()} worker") for kind in dict.fromkeys(kinds)
    )
    if report["task_count"]:
        path, kept = report["critical_path_ns"], coverage.time_with_detail(report)
        part = (
            f"{share(path, makespan)} of the run"
            if kept is None
            else f"in the last {duration(kept)}"
        )
        lines = [
            f"{count(report['task_count'], 'task')} in {duration(makespan)} on {workers}. "
            f"The critical path is {duration(path)} ({part})."
        ]
    else:
        lines = [f"No tasks ran on {workers}."]
    if report["failed_count"] or report["cancelled_count"]:
        lines.append(
            f"Failed tasks: {report['failed_count']:,}. "
            f"Cancelled tasks: {report['cancelled_count']:,}."
        )
    machines = (run["machine"] for run in runs)
    lines += dict.fromkeys(
        f"Machine: {', '.join([count(m['cores'], 'core'), *m['gpus']])}." for m in machines
    )
    if len(runs) > 1:
        lines.append(
            f"The file holds {len(runs)} runs, one for each runtime that recorded into it. "
            f"--run {runs[-1]['run']} shows only the last."
        )
        if any(run["name"] or run["clock_error_ns"] != 0 for run in runs):
            lines.append(alignment(runs))
    return lines


def alignment(runs: Sequence[Mapping[str, Any]]) -> str:
    """Say how well the runs' times can be compared, from `aligned_by` and `clock_error_ns`."""
    errors = [run["clock_error_ns"] for run in runs]
    methods = " and ".join(
        dict.fromkeys(run["aligned_by"] for run in runs if run["clock_error_ns"] != 0)
    )
    if not methods:
        return "The runs share one clock, so their times compare exactly."
    if None in errors:
        return f"The runs' times are aligned by {methods}; the error is unknown."
    worst_pair = sum(sorted(errors)[-2:])
    return f"The runs' times are aligned by {methods}, to within {duration(worst_pair)}."


def basis_of_costs(report: ReportData) -> tuple[int, str]:
    """Return the time that a finding's cost is given as a share of, and what to call it."""
    if (kept := coverage.time_with_detail(report)) is not None:
        return kept, f"last {duration(kept)}"
    # Without the recording of a process, the wall time is only how long the runtimes existed.
    if report["processes"]:
        return report["wall_ns"], "wall time"
    return report["makespan_ns"], "makespan"


def _findings(report: ReportData) -> Section:
    findings = report["findings"]
    if not findings:
        return Section("Findings", ["None."])
    whole, name = basis_of_costs(report)
    rows = [
        (
            finding["kind"],
            line_label(finding["file"], finding["line"]),
            f"{duration(finding['cost_ns'])} ({_percent(finding['cost_ns'], whole)} of the {name})",
            finding["message"] if number < _MAX_EXPLAINED else "",
        )
        for number, finding in enumerate(findings)
    ]
    more = len(findings) > _MAX_EXPLAINED
    notes = [f"The first {_MAX_EXPLAINED} are explained; --json has the others."] if more else []
    header = "finding", "where", "estimated cost", "what happened, and what to change"
    (section,) = table("Findings", header, rows, prose=(0, 1, 3), notes=notes)
    return section._replace(paragraph=3)
