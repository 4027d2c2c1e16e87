"""Some workers ran out of tasks while others were still busy with long ones."""

from collections.abc import Iterator

import numpy as np

from stardial.profiling._accounting.spans import Spans
from stardial.profiling._analysis.arrays import median
from stardial.profiling._analysis.findings.finding import Finding
from stardial.profiling._analysis.findings.tasks.evidence import TaskEvidence
from stardial.profiling._analysis.findings.wording import LONGER, MORE_TASKS
from stardial.profiling._analysis.threads.task_states import unusual_delays
from stardial.profiling._base.text import duration

KIND = "imbalance"


def find(evidence: TaskEvidence) -> Iterator[Finding]:
    analysis, stragglers = evidence.analysis, evidence.straggler_excess
    own_work = evidence.own_time - analysis.blocked
    row = int((stragglers if stragglers.any() else own_work).argmax())
    if not stragglers.any() and row in evidence.small_tasks:
        return  # Splitting tasks that are too small already would only add overhead.
    name = evidence.run.texts[evidence.tasks["name"][row]]
    message = "Some workers ran out of tasks while others were still busy. "
    message += _cure(evidence, row, name)
    out_of_tasks = evidence.average_sleep("nothing_left") - _sleep_behind_delays(evidence)
    out_of_tasks -= sum(evidence.sleep_continuing.values())
    cost = max(0, out_of_tasks) * (1 - _share_explained(evidence))
    cost += evidence.dependency_idle.long_tasks
    tasks = evidence.tasks_at(np.array([row]))
    yield Finding(kind=KIND, cost_ns=cost, message=message, tasks=tasks, codelet=name)


def _cure(evidence: TaskEvidence, row: int, name: str) -> str:
    """Return an example and advice, given the task that took longest or was most unusual."""
    analysis = evidence.analysis
    time, usual = analysis.executing[row] - analysis.held_up[row], evidence.usual_own_time[row]
    among = ""
    if time < LONGER * usual:
        usual, among = median(evidence.own_time[evidence.run.ran]), " over all codelets"
    if time < LONGER * usual:
        return (
            f"No task is much longer than the others: the longest, of '{name}', took "
            f"{duration(time)}. {MORE_TASKS}"
        )
    return (
        f"One task of '{name}' took {duration(time)}, against a median of {duration(usual)}{among}."
        " Split the long tasks, or give them a higher priority so that they start first."
    )


def _share_explained(evidence: TaskEvidence) -> float:
    """Return the share of the critical path that other findings explain, such as compilation."""
    analysis, path = evidence.analysis, evidence.path
    lost = analysis.compiling + analysis.preempted + analysis.waiting
    lost = lost + evidence.misplaced_excess + evidence.gpu_idle
    return float(lost[path].sum() / max(1, (analysis.span + analysis.waiting)[path].sum()))


def _sleep_behind_delays(evidence: TaskEvidence) -> float:
    """Return the sleep in which the only tasks left were late because they had been held up."""
    analysis, ran = evidence.analysis, evidence.run.ran
    starts, ends = evidence.tasks["start"][ran], evidence.tasks["end"][ran]
    on_time = ends - unusual_delays(analysis.span[ran], analysis.held_up[ran]).astype(np.int64)
    overdue = Spans.union(on_time, ends).without(Spans.union(starts, on_time))
    return sum(
        evidence.worker_weights[track.kind]
        * analysis.sleep_causes.spans(track, "nothing_left").overlap(overdue)
        for track in evidence.run.workers
    )
