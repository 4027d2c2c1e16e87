"""The list of rules, and the function that applies them to a run."""

from collections.abc import Callable, Iterator

import attrs

from stardial.profiling._analysis.analysis import Analysis
from stardial.profiling._analysis.findings.finding import Finding
from stardial.profiling._analysis.findings.gpu import compilation as gpu_compilation
from stardial.profiling._analysis.findings.gpu import (
    gpu_allocation,
    host_bound,
    host_sync,
    launch_bound,
    pageable_copy,
    small_grid,
)
from stardial.profiling._analysis.findings.gpu.evidence import GpuEvidence
from stardial.profiling._analysis.findings.pools.rules import find_in_all_pools
from stardial.profiling._analysis.findings.tasks import (
    compilation,
    eviction,
    gil_bound,
    gpu_shared,
    gpu_unused,
    imbalance,
    oversubscribed,
    serial_chain,
    submission_bound,
    tasks_too_small,
    transfer_bound,
)
from stardial.profiling._analysis.findings.tasks.evidence import TaskEvidence
from stardial.profiling._analysis.findings.threads.evidence import ThreadEvidence
from stardial.profiling._analysis.findings.threads.rules import find_in_threads
from stardial.profiling._analysis.profile_analysis import ProfileAnalysis
from stardial.profiling._loading.run import Run

# Findings of equal cost are reported in this order.
_TASK_RULES: tuple[Callable[[TaskEvidence], Iterator[Finding]], ...] = (
    serial_chain.find,
    submission_bound.find,
    imbalance.find,
    tasks_too_small.find,
    gil_bound.find,
    oversubscribed.find,
    compilation.find,
    transfer_bound.find,
    eviction.find,
    gpu_unused.find,
    gpu_shared.find,
)

_GPU_RULES: tuple[Callable[[GpuEvidence], Iterator[Finding]], ...] = (
    launch_bound.find,
    host_sync.find,
    pageable_copy.find,
    gpu_allocation.find,
    host_bound.find,
    small_grid.find,
    gpu_compilation.find,
)

_MIN_SHARE_OF_MAKESPAN = 0.03  # a finding that costs less is not reported


def find_all(profile: ProfileAnalysis) -> list[Finding]:
    """Return the findings that are worth reporting."""
    sampled = {work: ThreadEvidence(work) for work in profile.work if len(work.intervals)}
    found: list[Finding] = []
    for analysis in profile.runs:
        work = profile.work_of(analysis.run)
        evidence = TaskEvidence(analysis, profile.gpus, sampled[work] if work else None)
        found += [_with_line(each, analysis.run, profile) for each in _of_tasks(evidence)]
    found += find_in_all_pools(profile.work, profile.contents.end - profile.contents.start)
    for threads in sampled.values():
        found += find_in_threads(threads)
    for gpu in profile.gpus:
        label = f"{gpu.timeline.name}: " if len(profile.gpus) > 1 else ""
        of_gpu = GpuEvidence(*gpu, [analysis.run for analysis in profile.runs])
        found += [
            attrs.evolve(finding, message=label + finding.message)
            for rule in _GPU_RULES
            for finding in rule(of_gpu)
            if finding.cost_ns >= of_gpu.min_cost
        ]
    return found


def _of_tasks(evidence: TaskEvidence) -> list[Finding]:
    """Apply the rules for tasks to one run."""
    analysis, run = evidence.analysis, evidence.run
    if not analysis.makespan or not run.ran.any():
        return []
    return [
        _completed(finding, analysis)
        for rule in _TASK_RULES
        for finding in rule(evidence)
        if finding.cost_ns >= _MIN_SHARE_OF_MAKESPAN * analysis.makespan
    ]


def _completed(finding: Finding, analysis: Analysis) -> Finding:
    """Name the finding's run, limit its cost to the makespan, and set its start and end."""
    run, (start, end) = analysis.run, _stretch(finding, analysis)
    return attrs.evolve(
        finding,
        message=run.label + finding.message,
        cost_ns=min(finding.cost_ns, analysis.makespan),
        start_ns=run.offset + start,
        end_ns=run.offset + end,
    )


def _with_line(finding: Finding, run: Run, profile: ProfileAnalysis) -> Finding:
    """Point a finding about a codelet to its `def`, if the recorded source has that."""
    if finding.codelet is None:
        return finding
    for work in profile.work:
        if work.process.holds(run) and (found := work.statements.definition(finding.codelet)):
            return attrs.evolve(finding, file=found.file, line=found.first)
    return finding


def _stretch(finding: Finding, analysis: Analysis) -> tuple[int, int]:
    """Return the extent of the finding's tasks, or of the whole run if it names none."""
    if finding.tasks is None or not len(finding.tasks.rows):
        return analysis.start, analysis.end
    tasks, rows = analysis.run.tasks, finding.tasks.rows
    return int(tasks["popped"][rows].min()), int(tasks["end"][rows].max())
