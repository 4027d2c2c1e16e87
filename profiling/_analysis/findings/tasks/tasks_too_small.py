"""Tasks were so short that the runtime's overhead took much of the time."""

from collections.abc import Iterator

import numpy as np

from stardial.profiling._analysis.arrays import median
from stardial.profiling._analysis.findings.finding import Finding
from stardial.profiling._analysis.findings.tasks.evidence import TaskEvidence
from stardial.profiling._base.text import count, duration

KIND = "tasks_too_small"


def find(evidence: TaskEvidence) -> Iterator[Finding]:
    analysis, small = evidence.analysis, evidence.small_tasks
    if not len(small):
        return
    name = evidence.top_codelet(np.ones(len(evidence.tasks)), small)
    message = (
        f"The runtime's overhead is large beside the work of {count(len(small), 'task')}, mostly "
        f"'{name}'. Their median time is {duration(median(analysis.executing[small]))}, while the "
        f"runtime spends {duration(analysis.task_overhead)} on each task and handles one at a "
        f"time. Merge them into larger tasks.{evidence.capture_advice}"
    )
    cost, tasks = evidence.small_task_cost, evidence.tasks_at(small)
    yield Finding(kind=KIND, cost_ns=cost, message=message, tasks=tasks, codelet=name)
