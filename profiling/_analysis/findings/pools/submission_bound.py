"""A pool's workers were idle because the next task had not been submitted yet.

A service that waits for requests is not to blame. So there are only two cases: the program waits
for each task before it submits the next, or it is busy making the next task's arguments.
"""

import heapq
from collections.abc import Iterator

import numpy as np

from stardial.profiling._accounting.spans import Spans
from stardial.profiling._analysis.arrays import Mask, median, split_by
from stardial.profiling._analysis.findings.finding import Finding
from stardial.profiling._analysis.findings.pools.evidence import PoolEvidence
from stardial.profiling._base.text import count, duration
from stardial.profiling._loading.run import Ints, Rows

KIND = "submission_bound"

_MIN_TASKS = 4
_MIN_NS = 1_000_000  # Shorter tasks, or gaps between submissions, are a matter of overhead.


def find(evidence: PoolEvidence) -> Iterator[Finding]:
    if evidence.size > 1 and not evidence.is_dask:
        for _, rows in split_by(evidence.line_of_task, np.arange(len(evidence.tasks))):
            if len(rows) >= _MIN_TASKS:
                found = _one_at_a_time(evidence, rows) + _slow_producer(evidence, rows)
                yield from heapq.nlargest(1, found, key=lambda finding: finding.cost_ns)


def _rounds(evidence: PoolEvidence, rows: Ints) -> Ints:
    return evidence.firsts.searchsorted(rows, "right") - 1


def _submitter_cpu(tasks: Rows) -> tuple[Ints, Mask]:
    """Return the submitter's CPU time from each submission to the next, and whether it is known."""
    clocks = tasks["submitter_cpu"]
    return np.diff(clocks), (clocks[1:] >= 0) & (clocks[:-1] >= 0)


def _waits(evidence: PoolEvidence, rows: Ints) -> tuple[Mask, Ints]:
    """Return whether the program waited for each task but the last, and how long it then computed.

    It did if it submitted the next task as soon as that one had ended. It also did if it was idle
    for about as long as the task ran, and computed for the rest of the time until the next.
    """
    tasks, span = evidence.tasks[rows], evidence.span[rows[:-1]]
    alone = evidence.counts[_rounds(evidence, rows)] == 1
    pauses = tasks["submit"][1:] - tasks["end"][:-1]
    cpu_gaps, known = _submitter_cpu(tasks)
    computed = np.where(known, cpu_gaps, 0).clip(0)
    idle_during_task = computed - pauses < span / 4
    busy_during_pause = (pauses - computed < span) & (2 * computed > pauses)
    waited = alone[1:] & alone[:-1] & (pauses >= 0)
    waited &= (pauses < span / 4) | (idle_during_task & busy_during_pause)
    return waited, np.where(waited, np.minimum(computed, pauses), 0)


def _one_at_a_time(evidence: PoolEvidence, rows: Ints) -> list[Finding]:
    tasks, caller = evidence.tasks[rows], evidence.caller_of(int(rows[0]))
    follows, computed = _waits(evidence, rows)
    if caller.is_map or 2 * follows.sum() < len(rows) or median(evidence.span[rows]) < _MIN_NS:
        return []
    firsts = np.flatnonzero(np.r_[True, ~follows])  # where each series of such tasks begins
    counts = np.diff(firsts, append=len(rows))
    times = np.add.reduceat(evidence.span[rows], firsts)
    own_work = np.add.reduceat(np.r_[0, computed], firsts)  # It could go on beside the tasks.
    cpu = np.add.reduceat(tasks["cpu"], firsts)
    cores, about_the_gil = evidence.cores_if_concurrent(rows)
    times_if_concurrent = np.maximum.reduce([
        times / counts * np.ceil(counts / evidence.size),
        cpu / cores,
        (cpu + own_work) / evidence.pool.machine["cores"],
        own_work + times / counts,
        np.maximum.reduceat(evidence.span[rows], firsts),
    ])  # fmt: skip
    what = (
        f"only one of {count(evidence.size, 'worker')} was busy, because the program waited for a "
        f"task of '{caller.name}' {count(int(follows.sum()), 'time')} before it submitted the next."
    )
    how = "await them together with asyncio.gather()"
    if caller.library != "asyncio":
        how = "submit them all before waiting for any, as map() does"
    advice = f"If the tasks do not need each other's results, {how}.{about_the_gil}"
    cost = float((times + own_work - times_if_concurrent).clip(0).sum())
    return [evidence.finding(KIND, cost, int(rows[0]), _rounds(evidence, rows), what, advice)]


def _slow_producer(evidence: PoolEvidence, rows: Ints) -> list[Finding]:
    rows = rows[evidence.tasks["submit"][rows] >= evidence.starts[0]]  # Once the workers are up.
    tasks = evidence.tasks[rows]
    same_pool = np.diff(tasks["instance"]) == 0
    gaps = np.diff(tasks["submit"])[same_pool]
    if len(gaps) < 2 * _MIN_TASKS:
        return []
    # joblib takes an item for each worker at once. Elsewhere a few long gaps are other work.
    gap = float(gaps.mean()) if evidence.is_joblib else median(gaps)
    cpu_gaps, known = _submitter_cpu(tasks)
    cpu_gaps = cpu_gaps[same_pool & known]
    gap_cpu = gap  # the part of a gap in which the submitting thread computed
    if len(cpu_gaps) and not evidence.is_joblib:
        gap_cpu = min(gap, max(0, median(cpu_gaps)))
    caller = evidence.caller_of(int(rows[0]))
    producing, work = gap * len(gaps), evidence.span[rows]
    queued = Spans.union(tasks["submit"], tasks["start"]).total
    starved = work.sum() / evidence.size < 0.7 * producing and queued < producing / 2
    if gap < _MIN_NS or not starved or not (caller.is_map or gap_cpu > gap / 2):
        return []
    cpu = gap_cpu * len(gaps) + tasks["cpu"].sum()
    cost = producing - max((producing + work.sum()) / evidence.size, cpu / evidence.cores)
    what = (
        f"workers were idle because the program needed {duration(gap)} to make the arguments of "
        f"each of {count(len(rows), 'task')}, while a task of '{caller.name}' took only "
        f"{duration(median(work))}."
    )
    advice = "Move that work into the tasks."
    return [evidence.finding(KIND, cost, int(rows[0]), _rounds(evidence, rows), what, advice)]
