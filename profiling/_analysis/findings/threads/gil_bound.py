"""Threads that had work to do took turns, because the one that ran held the GIL.

Only the waits of threads that compute are a loss. A thread that wakes now and then to report
progress also waits for the GIL, but the program would end no sooner if it did not.

Threads can also queue for a library's own lock around its Python code, as they do in
`datetime.strptime`. The cure is the same, so that time counts as waiting too.
"""

from collections.abc import Iterator

import numpy as np

from stardial.profiling._accounting.spans import Spans
from stardial.profiling._analysis.arrays import Mask
from stardial.profiling._analysis.findings.finding import Finding
from stardial.profiling._analysis.findings.threads.evidence import MOST, ThreadEvidence
from stardial.profiling._analysis.findings.wording import mostly_at
from stardial.profiling._analysis.threads.purposes import Code, Purpose
from stardial.profiling._base.text import count, duration
from stardial.profiling._format.activity import LIBRARY_CODE
from stardial.profiling._format.threads import LOCK_WAIT

KIND = "gil_bound"

_MIN_SHARE_IN_THE_LIBRARY = 1 / 3  # Handing the lock over can take more time than the work.
_MIN_SHARE_BLOCKED = 0.1  # With less, the line is taken to do real work without the GIL.
_ADVICE = (
    "Run that work in processes, as with a ProcessPoolExecutor, or move its loops into NumPy or "
    "numba.njit(nogil=True)."
)


def find(evidence: ThreadEvidence) -> Iterator[Finding]:
    work = evidence.work
    queueing = _queueing_in_libraries(evidence)
    waiting = work.doing(Purpose.GIL) | queueing
    if not waiting.any():
        return
    contended = work.spans(waiting)
    held = work.time_in(contended, evidence.holding_gil)
    # Other findings explain the collector, the compiler, imports, and the overhead of small tasks.
    blamed = np.where((work.codes == Code.PROGRAM) & ~work.collecting, held, 0)
    blamed = np.where(work.has_line, blamed, np.minimum(blamed, work.time_in_tasks))
    if not blamed.any():
        return
    cost = _saving(evidence, waiting, contended) * blamed.sum() / held.sum()
    if cost < evidence.min_cost:
        return
    line, waits = evidence.line_of(blamed), work.by_thread(work.timeline.durations * waiting)
    threads = int((waits >= waits.max() / 4).sum())
    codelet = evidence.codelet_of(blamed > 0)
    in_tasks = codelet and np.minimum(blamed, work.time_in_tasks).sum() >= MOST * blamed.sum()
    holder = f"Tasks of '{codelet}'" if in_tasks else "Another thread"
    or_lock = " or a library's own lock" if queueing.any() else ""
    text = (
        f"{count(threads, 'thread')} waited {duration(waits.sum())} in all for Python's global "
        f"interpreter lock (GIL){or_lock}, during {evidence.of_the_run(contended.total)}. "
        f"{holder} held it{mostly_at(line)} {_ADVICE}"
    )
    yield evidence.finding(KIND, cost, line, contended, text)


def _queueing_in_libraries(evidence: ThreadEvidence) -> Mask:
    """Return the waits for a lock in library functions that other threads ran meanwhile.

    A thread that is on the same line without the GIL is taking the lock or handing it over.
    """
    work, stacks = evidence.work, evidence.work.intervals["stack"]
    waits = work.doing(Purpose.OTHER) & (work.intervals["state"] == LOCK_WAIT)
    waits &= work.codes == Code.PROGRAM
    by_function: dict[tuple[str, str], list[int]] = {}
    for stack in np.unique(stacks[waits]).tolist():
        if (frames := work.process.stacks[stack]) and frames[0].owner == LIBRARY_CODE:
            by_function.setdefault((frames[0].file, frames[0].function), []).append(stack)
    found = np.zeros(len(stacks), bool)
    for function, waiting_stacks in by_function.items():
        on_line = np.isin(stacks, waiting_stacks)
        queueing = on_line & (waits | evidence.computing) & ~work.intervals["holds_gil"]
        contended, blocked = work.spans(queueing), work.spans(on_line & waits).total
        if blocked < max(evidence.min_cost, _MIN_SHARE_BLOCKED * contended.total):
            continue
        held = work.time_in(contended, _holding_the_gil_in(evidence, function))
        if held.sum() >= _MIN_SHARE_IN_THE_LIBRARY * contended.total:
            found |= queueing
    return found


def _holding_the_gil_in(evidence: ThreadEvidence, function: tuple[str, str]) -> Mask:
    def is_inside(stack: int) -> bool:
        return any((f.file, f.function) == function for f in evidence.process.stacks[stack])

    return evidence.work.with_stack(evidence.holding_gil, is_inside)


def _saving(evidence: ThreadEvidence, waiting: Mask, contended: Spans) -> float:
    work = evidence.work
    waits = work.by_thread(work.time_in(contended, waiting))
    computes = work.by_thread(work.time_in(contended, evidence.computing & ~waiting))
    outside = work.by_thread(work.time_in(contended, work.doing(Purpose.IO, Purpose.SLEEP)))
    # The share of its time that a thread lost, averaged over the threads by how much they compute.
    lost = float(np.average(waits / np.maximum(1, waits + computes + outside), weights=computes))
    needed = evidence.time_on_all_cores(contended, without=waiting)
    return min(lost * contended.total, contended.total - needed)
