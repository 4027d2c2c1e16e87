"""Workers were idle because the next task had not been submitted yet.

Samples of the program's threads name the line that it was on meanwhile. They also show whether it
is a service that was waiting for requests, which is no loss.
"""

from collections.abc import Iterator

import numpy as np

from stardial.profiling._accounting.spans import Spans
from stardial.profiling._analysis.findings.finding import Finding
from stardial.profiling._analysis.findings.tasks.evidence import TaskEvidence
from stardial.profiling._analysis.findings.threads import serial_section
from stardial.profiling._analysis.findings.threads.evidence import ThreadEvidence
from stardial.profiling._analysis.findings.wording import place, quote
from stardial.profiling._analysis.threads.idle_program import between_requests, busy_outside_tasks
from stardial.profiling._analysis.threads.purposes import Purpose
from stardial.profiling._base.text import count, duration
from stardial.profiling._loading.process import SourceLine

KIND = "submission_bound"


def find(evidence: TaskEvidence) -> Iterator[Finding]:
    submits = evidence.tasks["submit"]
    # Small tasks and data from other processes also delay submissions, and have their own findings.
    cost = _sleep_before_submissions(evidence) - evidence.small_task_cost - evidence.peer_wait
    if evidence.short_replays and evidence.path_is_replayed:
        cost = max(0, cost) + evidence.dependency_idle.chain  # Each replay waits for the last.
    if len(submits) < 2 or cost <= 0:
        return
    line = None
    if evidence.threads and not evidence.is_dask_worker:
        explained, line = _from_samples(evidence, evidence.threads)
        if (cost := cost - explained) <= 0:
            return
    name = evidence.top_codelet(np.diff(submits, prepend=submits[0]).clip(0))
    message = _explanation(evidence, cost, name, line) + _caveat(evidence, line)
    tasks = evidence.tasks_at(evidence.tasks["name"] == evidence.run.texts.index(name))
    file, number = (line.file, line.line) if line else (None, None)
    yield Finding(kind=KIND, cost_ns=cost, message=message, tasks=tasks, file=file, line=number)


def _explanation(evidence: TaskEvidence, cost: float, name: str, line: SourceLine | None) -> str:
    if evidence.is_dask_worker:
        return (
            f"Workers were idle for {duration(cost)} until Dask sent the next task, mostly "
            f"'{name}'. Dask's scheduler was busy, a task on another worker had not finished, or "
            "the client had submitted nothing. Use larger chunks."
        )
    if line and ".capture(" in (line.text or ""):
        return (
            f"Workers were idle while {place(line)} captured a graph and compiled its bodies. "
            "Capture it once, outside any loop, and give numba.njit cache=True."
        )
    if evidence.short_replays:
        return evidence.short_replays
    waits = evidence.analysis.sleep_causes.program_waits
    single_waits = waits.for_single_tasks
    if 2 * (single_waits["ready"] - single_waits["submit"]).sum() > cost:
        times = count(waits.single_task_count, "time")
        return (
            f"Workers were idle because the program waited for a single task {times} before it "
            f"submitted the next, mostly '{name}'. Submit more tasks before waiting, and pass a "
            "Task as an argument instead of its result()."
        )
    submitting = np.ptp(evidence.tasks["submit"])
    where = f"It was mostly at {place(line)}{quote(line)} " if line else ""
    return (
        f"Workers were idle because the program took {duration(submitting)} to submit "
        f"{count(evidence.run.task_count, 'task')}, with most of the delay before '{name}'. {where}"
        "Move the work between submissions into tasks, or submit the tasks earlier."
        f"{evidence.capture_advice}"
    )


def _caveat(evidence: TaskEvidence, line: SourceLine | None) -> str:
    """Return a sentence on why the idle time may be no loss, if there is such a reason."""
    if line and "sleep(" in (line.text or ""):
        return " If that sleep is meant to set the pace, nothing was lost."
    if not evidence.threads and not evidence.is_dask_worker:
        return (
            " If it was waiting for requests, nothing was lost. This profile has no samples of the "
            "threads to tell that. `stardial run` takes them."
        )
    return ""


def _from_samples(
    evidence: TaskEvidence, threads: ThreadEvidence
) -> tuple[float, SourceLine | None]:
    """Return the sleep that is no loss or has a finding of its own, and the line for the rest."""
    work, analysis = threads.work, evidence.analysis
    shift = evidence.run.offset - work.process.offset
    explained = between_requests(work, np.sort(evidence.tasks["submit"]) + shift)
    for section in serial_section.sections(threads):
        explained = explained.joined(section.spans)
    waits_for_a_task = work.in_loop(work.doing(Purpose.RESULTS), lambda _: True) & ~work.on_worker
    blamed = busy_outside_tasks(work) | waits_for_a_task
    sleep, starved = 0.0, Spans.union([], [])
    for track in evidence.run.workers:
        spans = analysis.sleep_causes.spans(track, "not_submitted")
        spans = spans.clipped(analysis.start, analysis.end).shifted(shift)
        sleep += evidence.worker_weights[track.kind] * explained.overlap(spans)
        starved = starved.joined(spans)
    return sleep, threads.line_of(work.time_in(starved.without(explained), blamed))


def _sleep_before_submissions(evidence: TaskEvidence) -> float:
    """Return the time that workers slept until the program submitted more.

    If bodies submit tasks of their own and wait for them, a GPU also sleeps until a body submits.
    That is not the program's doing, so the figure is then limited to the CPU workers' sleep.
    """
    sleep, cpus = evidence.average_sleep("not_submitted"), evidence.analysis.tracks("cpu")
    if not evidence.analysis.blocked.any():
        return sleep
    return min(sleep, sum(evidence.sleep[track]["not_submitted"] for track in cpus) / len(cpus))
