"""Puts the report together from its parts."""

from collections.abc import Sequence
from itertools import chain

from stardial.profiling._analysis.findings.finding import Finding
from stardial.profiling._analysis.findings.rules import find_all
from stardial.profiling._analysis.findings.wording import quoting
from stardial.profiling._analysis.profile_analysis import ProfileAnalysis
from stardial.profiling._analysis.report import (
    executions,
    gpus,
    memory,
    pools,
    probes,
    regions,
    runs,
    tasks,
    threads,
    transfers,
    workers,
)
from stardial.profiling._analysis.report.totals.adding import add_totals
from stardial.profiling._analysis.report_types import Coverage, FindingEntry, ReportData
from stardial.profiling._format.codes import CANCELLED, FAILED

_MAX_LISTED = 10


def report_of(profile: ProfileAnalysis, findings: Sequence[Finding] | None = None) -> ReportData:
    """Build the whole report of a profile.

    A caller that already has the result of `ranked_findings` passes it, to save the time.
    """
    findings = ranked_findings(profile) if findings is None else findings
    analyses, contents = profile.runs, profile.contents
    all_runs = [analysis.run for analysis in analyses]
    critical_path = tasks.critical_path(profile.detail.runs)
    detail_from = contents.detail_from
    report = ReportData(
        wall_ns=contents.end - contents.start,
        coverage=Coverage(
            since_ns=None,
            until_ns=None,
            region=None,
            detail_from_ns=None if detail_from is None else detail_from - contents.start,
        ),
        makespan_ns=runs.makespan(all_runs),
        task_count=sum(run.task_count for run in all_runs),
        failed_count=tasks.count_with_outcome(all_runs, FAILED),
        cancelled_count=tasks.count_with_outcome(all_runs, CANCELLED),
        critical_path_ns=sum(part["total_ns"] for part in critical_path),
        findings=_entries(findings, contents.start),
        workers=[worker for analysis in analyses for worker in workers.workers(analysis)],
        codelets=tasks.codelets(analyses),
        task_waits=tasks.task_waits(analyses),
        critical_path=critical_path,
        buses=[bus for run in all_runs for bus in transfers.buses(run)],
        links=[link for run in all_runs for link in probes.links(run)],
        energy=[device for run in all_runs for device in probes.energy(run)],
        kernels=probes.kernels(profile),
        kernel_probes=probes.kernel_probes(all_runs),
        uncounted=probes.uncounted(all_runs),
        data=transfers.most_copied_data(all_runs),
        failures=tasks.failures(all_runs),
        executions=executions.describe(contents),
        runs=[runs.describe(analysis) for analysis in analyses],
        processes=[runs.describe_process(process) for process in contents.processes],
        gpus=[gpus.gpu(*gpu, contents.start) for gpu in profile.gpus],
        pools=pools.pools(contents),
        unrecorded_pools=pools.unrecorded(contents),
        threads=[e for each in profile.threads for e in threads.threads(each, contents.start)],
        lines=threads.lines(profile),
        regions=regions.regions(contents),
        memory=memory.memory(profile),
        unrecorded=[
            entry for each in contents.processes for entry in gpus.unrecorded(each, contents.start)
        ],
    )
    if detail_from is not None:
        add_totals(report, profile)
    del report["failures"][_MAX_LISTED:], report["data"][_MAX_LISTED:]
    for kernel in (kernel for gpu in report["gpus"] for kernel in gpu["kernels"]):
        del kernel["lines"][_MAX_LISTED:]
    if not profile.shows_source:
        _remove_source(report)
    return report


def ranked_findings(profile: ProfileAnalysis) -> list[Finding]:
    """Return the findings of all runs and GPUs, costliest first."""
    with quoting(profile.shows_source):
        found = find_all(profile.detail)
    return sorted(found, key=lambda finding: round(finding.cost_ns), reverse=True)


def _remove_source(report: ReportData) -> None:
    for entry in chain(report["lines"], report["pools"]):
        entry["text"] = None
    for gpu in report["gpus"]:
        for entry in chain(gpu["copies"], *(kernel["lines"] for kernel in gpu["kernels"])):
            entry["text"] = None


def _entries(findings: Sequence[Finding], origin: int) -> list[FindingEntry]:
    return [
        FindingEntry(
            kind=finding.kind,
            message=finding.message,
            cost_ns=round(finding.cost_ns),
            file=finding.file,
            line=finding.line,
            start_ns=finding.start_ns - origin,
            end_ns=finding.end_ns - origin,
        )
        for finding in findings
    ]
