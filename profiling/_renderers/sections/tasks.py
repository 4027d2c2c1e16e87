"""Lays out a runtime's codelets, its critical path and its failures."""

from stardial.profiling._analysis.report_types import CodeletEntry, CodeletTime, ReportData
from stardial.profiling._base.text import count, duration, share
from stardial.profiling._renderers.sections import coverage
from stardial.profiling._renderers.sections.layout import Section, table


def of_report(report: ReportData) -> list[Section]:
    return [*_codelets(report), *_critical_path(report), *_failures(report)]


def _codelets(report: ReportData) -> list[Section]:
    codelets = report["codelets"]
    has_kernels = any(codelet["kernel_ns"] is not None for codelet in codelets)
    rows = [
        (
            codelet["name"],
            codelet["kind"],
            f"{codelet['count']:,}",
            duration(codelet["total_ns"]),
            *([duration(codelet["kernel_ns"])] if has_kernels else []),
            duration(codelet["median_ns"]),
            duration(codelet["p95_ns"]),
            "-" if codelet["gflops"] is None else f"{codelet['gflops']:,.1f}",
        )
        for codelet in codelets
    ]
    notes = [
        *(_instrumented_note(codelet) for codelet in codelets if codelet["instrumented_count"]),
        *map(_wait_note, report["task_waits"]),
    ]
    kernels = ["of which kernels"] if has_kernels else []
    header = "codelet", "ran on", "tasks", "total", *kernels, "median", "p95", "GFLOP/s"
    return table("Codelets: executing time", header, rows, prose=(0, 1), notes=notes)


def _instrumented_note(codelet: CodeletEntry) -> str:
    tasks, time = codelet["instrumented_count"], duration(codelet["instrumented_ns"])
    if tasks == codelet["count"]:
        effect = "It had no other tasks, so all of its times are too long."
    else:
        effect = "Those count in its total, but not in its other figures."
    return (
        f"'{codelet['name']}' spent {time} in {count(tasks, 'task')} that a kernel probe slowed "
        f"down. {effect}"
    )


def _wait_note(waits: CodeletTime) -> str:
    return (
        f"'{waits['name']}' spent {duration(waits['total_ns'])} of its total waiting for other "
        f"tasks, in {count(waits['count'], 'task')}."
    )


def _critical_path(report: ReportData) -> list[Section]:
    kept = coverage.time_with_detail(report)
    rows = [
        (
            part["name"],
            f"{part['count']:,}",
            duration(part["total_ns"]),
            share(part["total_ns"], report["makespan_ns"] if kept is None else kept),
        )
        for part in report["critical_path"]
    ]
    whole = "run" if kept is None else f"last {duration(kept)}"
    header = "codelet", "tasks", "time", f"share of the {whole}"
    return table("Critical path: the longest chain of dependent tasks", header, rows)


def _failures(report: ReportData) -> list[Section]:
    rows = [(f["name"], f"{f['count']:,}", f["error"]) for f in report["failures"]]
    return table("Failures", ("codelet", "tasks", "error"), rows, prose=(0, 2))
