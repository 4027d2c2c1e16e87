"""CPU workers were ready to run, but the operating system had no free core for them."""

import math
from collections.abc import Iterator

from stardial.profiling._analysis.findings.finding import Finding
from stardial.profiling._analysis.findings.tasks.evidence import TaskEvidence
from stardial.profiling._base.text import count, duration

KIND = "oversubscribed"

_MIN_SHARE_WAITING = 0.2
_MARGIN = 1.5  # Tasks do not take their turns on the cores evenly.


def find(evidence: TaskEvidence) -> Iterator[Finding]:
    analysis, cores = evidence.analysis, evidence.run.machine["cores"]
    workers, queued = len(analysis.tracks("cpu")), analysis.without_core.sum()
    message = (
        f"{count(workers, 'CPU worker')} on {count(cores, 'core')} spent {duration(queued)} in all "
        f"waiting for a free core, mostly in '{evidence.top_codelet(analysis.without_core)}'. "
        f"{_advice(workers, cores, _workers_to_fill_the_cores(evidence))}"
    )
    cost = queued * evidence.worker_weights["cpu"]
    tasks = evidence.tasks_at(analysis.without_core > 0)
    yield Finding(kind=KIND, cost_ns=cost, message=message, tasks=tasks)


def _workers_to_fill_the_cores(evidence: TaskEvidence) -> int:
    """Return how many workers keep the cores busy. A worker that waits needs no core."""
    sampled, cores = evidence.analysis.sampled, int(evidence.run.machine["cores"])
    on_core = evidence.tasks["cpu"].clip(0).sum()
    waiting = sampled.outside_wait.sum() if sampled else _waiting(evidence)
    if waiting > _MIN_SHARE_WAITING * on_core > 0:
        return math.ceil(float(_MARGIN * cores * (on_core + waiting) / on_core))
    return cores


def _advice(workers: int, cores: int, enough: int) -> str:
    if workers <= cores:
        return (
            "Look for other busy processes, a CPU quota, or tasks that start threads of their own."
        )
    if enough == cores:
        return f"Use no more workers than cores: at most ncpu={cores}."
    if enough < workers:
        return f"The tasks also wait, but ncpu={enough} is enough to keep the cores busy."
    return (
        "The tasks also wait, so fewer workers would leave cores idle. Compute less, use more "
        "cores, or look for other busy processes."
    )


def _waiting(evidence: TaskEvidence) -> float:
    """Return the time that tasks were off a core without wanting one, for whatever reason."""
    analysis, cpu = evidence.analysis, evidence.tasks["cpu"]
    return float((analysis.active - cpu - analysis.without_core)[cpu >= 0].clip(0).sum())
