"""Decides whether a profile passes `--fail-above`.

A program that crashes or skips its work is fast, so its time is looked at last.
"""

from collections.abc import Sequence

from stardial.profiling._analysis.diff.entries import Change, Metric, Outcome, Repeats, Verdict
from stardial.profiling._analysis.diff.figures import growth
from stardial.profiling._analysis.report.executions import failure
from stardial.profiling._analysis.report_types import ReportData
from stardial.profiling._base.text import count

Reports = Sequence[ReportData]

_NAMES = {"makespan": "makespan", "wall": "wall time"}


def judge(
    before: Reports,
    after: Reports,
    metric: Metric,
    limit: float,
    change: Change,
    repeats: Repeats,
    delays: Sequence[str],
) -> Verdict:
    name = _NAMES[metric] + (f", without the delay from {' and '.join(delays)}," if delays else "")
    outcome, message = _objection(before, after, metric) or _timing(name, limit, change, repeats)
    return Verdict(metric=metric, limit_percent=limit, outcome=outcome, message=message)


def bad_ending(reports: Reports) -> str | None:
    """Say how the program ended, in words that follow "the program", unless it ended well."""
    executions = reports[0]["executions"]
    if executions:  # Then a child that was terminated, as a pool's are, is no failure.
        return next(filter(None, map(failure, executions)), None)
    is_finished = [each["finished"] for each in reports[0]["runs"]]
    is_finished += [each["finished"] for each in reports[0]["processes"]]
    return None if all(is_finished) else "has not ended, or was killed"


def more_failures(before: Reports, after: Reports) -> str | None:
    """Return an objection if more tasks failed or were cancelled than before, or else `None`.

    Only a rise counts. Some programs expect tasks to fail, or cancel those that they turn out not
    to need.
    """
    if (now := max(map(_failed, after))) > (then := max(map(_failed, before))):
        return f"{count(now, 'task')} failed in AFTER, and {then:,} in BEFORE"
    if (now := min(map(_cancelled, after))) > (then := max(map(_cancelled, before))):
        return f"AFTER cancelled {count(now, 'task')}, and BEFORE {then:,}"
    return None


def _objection(before: Reports, after: Reports, metric: Metric) -> tuple[Outcome, str] | None:
    """Return the reason why the times say nothing, if there is one."""
    if how := bad_ending(after):
        return "failed", f"the program in AFTER {how}"
    if how := bad_ending(before):
        return "cannot_compare", f"the program in BEFORE {how}"
    if failures := more_failures(before, after):
        return "failed", failures
    if metric == "makespan" and not any(report["task_count"] for report in (*before, *after)):
        return "cannot_compare", (
            "neither program ran a task on a Runtime, so there is no makespan; "
            "--metric wall compares their wall time"
        )
    if lack := _missing_work(after, before, metric):
        return "no_work", f"the program in AFTER {lack}"
    if lack := _missing_work(before, [], metric):
        return "cannot_compare", f"the program in BEFORE {lack}"
    return None


def _missing_work(reports: Reports, baseline: Reports, metric: Metric) -> str | None:
    for report in reports:
        if metric == "makespan" and not (_completed_on_runtimes(report) and report["makespan_ns"]):
            return "completed no task on a Runtime"
        if _completed(report):
            continue
        if _failed(report) or _cancelled(report):
            return "completed none of its tasks"
        if baseline and all(map(_completed, baseline)):
            return "ran no task and no kernel, unlike BEFORE; if that is meant, record BEFORE again"
        if not report["wall_ns"]:
            return "recorded nothing"
        if baseline and baseline[0]["lines"] and report["threads"] and not report["lines"]:
            return "spent no time in any line of its own"
    return None


def _timing(name: str, limit: float, change: Change, repeats: Repeats) -> tuple[Outcome, str]:
    percent, noise = change["percent"] or 0, repeats["noise_percent"]
    said = f"the {name} changed by {percent:+.1f}%"
    if 100 * growth(change) <= limit * (change["before"] or 0):
        return "passed", f"{said}, and the limit is {limit:g}%"
    too_much = f"the {name} grew by more than {limit:g}%: by {percent:.1f}%"
    if noise is not None:
        if repeats["exceeds_noise"]:
            return "slower", f"{too_much}, and the noise is {noise:.1f}%"
        return "passed", f"{said}, which is within the noise of {noise:.1f}%"
    if min(repeats["after"]) > max(repeats["before"]):
        return "slower", f"{too_much}, but there are too few repeats to know the noise"
    return "passed", f"{said}, but the times overlap, and there are too few repeats to know more"


def _failed(report: ReportData) -> int:
    return report["failed_count"] + sum(pool["failed_count"] for pool in report["pools"])


def _cancelled(report: ReportData) -> int:
    return report["cancelled_count"] + sum(pool["cancelled_count"] for pool in report["pools"])


def _completed_on_runtimes(report: ReportData) -> int:
    return report["task_count"] - report["failed_count"] - report["cancelled_count"]


def _completed(report: ReportData) -> int:
    """Count the kernels, and the tasks of runtimes and pools."""
    tasks = report["task_count"] + sum(pool["task_count"] for pool in report["pools"])
    kernels = sum(gpu["kernel_count"] for gpu in report["gpus"])
    return tasks - _failed(report) - _cancelled(report) + kernels
