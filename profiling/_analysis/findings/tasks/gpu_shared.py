"""Another process used the same GPU, and preempted this run's tasks."""

from collections.abc import Iterator

from stardial.profiling._analysis.findings.finding import Finding
from stardial.profiling._analysis.findings.tasks.evidence import TaskEvidence
from stardial.profiling._base.text import duration, share
from stardial.profiling._format.states import PREEMPTED

KIND = "gpu_shared"


def find(evidence: TaskEvidence) -> Iterator[Finding]:
    analysis, preempted = evidence.analysis, evidence.total_time_in(PREEMPTED)
    if not preempted:
        return
    # A worker's account has the preemptions that began during a task. The GPU's record also has
    # those that kept a task from starting, which the account counts as overhead or waiting.
    gpus = len(analysis.tracks("cuda"))
    if evidence.activity.preempted > preempted:
        preempted, state = evidence.activity.preempted, "running or queued"
        part = f"{share(preempted / gpus, analysis.makespan)} of the makespan"
    else:
        state = "running"
        part = f"{share(preempted, analysis.span[analysis.on_gpu].sum())} of their time"
    if evidence.is_dask_worker:
        advice = "If it is another Dask worker, give each one its own CUDA_VISIBLE_DEVICES."
    else:
        advice = "Find the process with nvidia-smi, or use another GPU with CUDA_VISIBLE_DEVICES."
    message = (
        f"Another process used the GPU for {duration(preempted)} while tasks were {state} on it, "
        f"which is {part}. It delayed '{evidence.top_codelet(analysis.preempted)}' most. {advice}"
    )
    tasks = evidence.tasks_at(analysis.preempted > 0)
    yield Finding(kind=KIND, cost_ns=preempted / gpus, message=message, tasks=tasks)
