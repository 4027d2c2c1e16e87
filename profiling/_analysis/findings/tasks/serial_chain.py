"""Workers were idle because each task had to wait for the one before it."""

from collections.abc import Iterator

import numpy as np

from stardial.profiling._analysis.findings.finding import Finding
from stardial.profiling._analysis.findings.tasks.evidence import TaskEvidence
from stardial.profiling._base.text import count, duration, share
from stardial.profiling._format.events.chain import SHORTEST

KIND = "serial_chain"


def find(evidence: TaskEvidence) -> Iterator[Finding]:
    if evidence.short_replays and evidence.path_is_replayed:
        return  # The workers' sleep is part of `submission_bound`.
    analysis, path = evidence.analysis, evidence.path
    length, name = analysis.span[path].sum(), evidence.top_codelet(analysis.executing, path)
    if evidence.path_is_replayed:
        # The profile does not have the dependencies inside a native loop.
        message = (
            f"Workers were idle during a replay, mostly of '{name}', because too few of its tasks "
            "were ready at once. Cut the data into more parts, or use sd.R where a task only reads."
        )
    else:
        message = (
            "Workers were idle because each task had to wait for the one before it. A chain of "
            f"{count(int(evidence.run.counts[path].sum()), 'task')}, mostly '{name}', took "
            f"{duration(length)} ({share(length, analysis.makespan)} of the run), and more workers "
            f"cannot shorten it. {_advice(evidence)}"
        )
    cost, tasks = evidence.dependency_idle.chain, evidence.tasks_at(path)
    yield Finding(kind=KIND, cost_ns=cost, message=message, tasks=tasks, codelet=name)


def _advice(evidence: TaskEvidence) -> str:
    chains, path = evidence.run.chains, evidence.path
    chains = chains[np.isin(chains["id"], evidence.tasks["id"][path])]
    # A chain has a row each time that it doubles, and each row stands for the tasks since the last.
    tasks = np.where(chains["length"] > SHORTEST, chains["length"] // 2, chains["length"])
    by_handle = np.bincount(chains["data"], tasks, 1)
    if 3 * by_handle.max() < len(path):
        return (
            "Partition the data that the chain writes, use sd.R where a task only reads, or give "
            "these tasks a higher priority."
        )
    return (
        f"At least {int(by_handle.max()):,} of them change the whole of "
        f"'{evidence.run.texts[by_handle.argmax()]}', one after another. If they only add to it, "
        "declare it sd.REDUX. If each changes only some of its elements, pass that slice of the "
        "handle. If a task only reads it, use sd.R."
    )
