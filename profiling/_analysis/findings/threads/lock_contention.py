"""Threads waited for one of the program's own locks, while another thread held it."""

from collections.abc import Iterator

import numpy as np

from stardial.profiling._accounting.spans import Spans
from stardial.profiling._analysis.arrays import Mask, split_by
from stardial.profiling._analysis.findings.finding import Finding
from stardial.profiling._analysis.findings.threads.evidence import ThreadEvidence, is_mostly
from stardial.profiling._analysis.findings.wording import place, quote
from stardial.profiling._analysis.threads.purposes import Code, Purpose
from stardial.profiling._base.text import count, duration
from stardial.profiling._format.event_kind import NEVER
from stardial.profiling._loading.arrays import Ints

KIND = "lock_contention"

_BUSY = Purpose.COMPUTING, Purpose.IO, Purpose.SLEEP
_ADVICE = (
    "Do the slow work before or after taking the lock, and hold it only to read or change what "
    "the threads share."
)
_ALSO_THE_GIL = " That work holds the GIL too, so also move it into processes or into NumPy."


def find(evidence: ThreadEvidence) -> Iterator[Finding]:
    for waiting in _waits_by_lock(evidence):
        yield from _of_one_lock(evidence, waiting)


def _waits_by_lock(evidence: ThreadEvidence) -> Iterator[Mask]:
    """Yield, for each lock that cost enough time, the intervals in which threads waited for it.

    Locks that are mostly taken at the same line count as one, as do one lock's lines.
    """
    work = evidence.work
    lines, durations = work.timeline.lines, work.timeline.durations
    rows = np.flatnonzero(work.doing(Purpose.OWN_LOCK) & (work.intervals["lock"] != 0))
    rows = rows[lines[rows] != NEVER]
    main_lines = np.full(len(lines), NEVER)
    for _, waits in split_by(work.intervals["lock"], rows):
        main_lines[waits] = np.bincount(lines[waits], durations[waits]).argmax()
    for line, waits in split_by(main_lines, rows):
        if durations[waits].sum() >= evidence.min_cost:
            yield main_lines == line


def _of_one_lock(evidence: ThreadEvidence, waiting: Mask) -> Iterator[Finding]:
    work = evidence.work
    contended, waits = work.spans(waiting), work.timeline.durations * waiting
    is_waiter = work.by_thread(waits) > 0
    among_waiters = work.of_threads(is_waiter)
    busy = work.doing(*_BUSY)
    held = work.time_in(contended, busy & work.holding_a_lock)
    if (work.codes[waiting] == Code.SEMAPHORE).any() and held.sum() > 1.5 * contended.total:
        return  # A semaphore that admits several threads is a limit that the program chose.
    if held.sum() < contended.total / 4:  # The source does not show where the lock is held.
        held = work.time_in(contended, busy & among_waiters)
    if not held.any():
        return
    cost = _saving(evidence, waiting, among_waiters, held)
    if cost < evidence.min_cost:
        return
    line, holder = evidence.line_of(waits), evidence.line_of(held)
    text = (
        f"{count(int(is_waiter.sum()), 'thread')} waited {duration(waits.sum())} in all, during "
        f"{evidence.of_the_run(contended.total)}, for the lock at {place(line)}{quote(line)} The "
        f"thread that held it was mostly at {place(holder)}{quote(holder)} {_ADVICE}"
        f"{_ALSO_THE_GIL if is_mostly(held, evidence.holding_gil) else ''}"
    )
    yield evidence.finding(KIND, cost, line, contended, text)


def _saving(evidence: ThreadEvidence, waiting: Mask, among_waiters: Mask, held: Ints) -> float:
    """Return the time that the program would save if no thread had to wait for this lock."""
    work = evidence.work
    contended, waited = work.spans(waiting), work.timeline.durations[waiting].sum()
    among_holders = work.of_threads(work.by_thread(held) > 0)
    at_work = work.doing(*_BUSY, Purpose.GIL) & (among_waiters | among_holders)
    # Locks are not fair, so the last thread often does its turns when nobody is left to wait.
    holding = work.spans(work.doing(*_BUSY) & work.holding_a_lock)
    stretch = contended.joined(_touching(holding, contended))
    stretch = stretch.clipped(int(contended.starts[0]), int(contended.ends[-1]) + contended.total)

    share_waiting = waited / (waited + work.time_in(contended, at_work).sum())
    time_if_concurrent = work.time_in(stretch, at_work).sum() / _threads(evidence, waiting)
    estimate = max(contended.total * share_waiting, stretch.total - time_if_concurrent)

    with_all_cores = stretch.total - evidence.time_on_all_cores(stretch)
    time_held = held.sum() + stretch.total - contended.total
    # Threads in the background do not hold up a main thread that has work of its own.
    main_busy = work.spans(work.on_main_thread & evidence.computing & ~among_holders)
    return float(min(estimate, with_all_cores, time_held, stretch.without(main_busy).total))


def _touching(spans: Spans, others: Spans) -> Spans:
    chosen = others.within(spans.starts - 1, spans.ends + 1) > 0
    return Spans(spans.starts[chosen], spans.ends[chosen])


def _threads(evidence: ThreadEvidence, waiting: Mask) -> int:
    """Return how many threads wanted the lock at once, for more than a moment."""
    work, waiters = evidence.work, 1
    least = work.spans(waiting).total / 10
    while work.at_once(waiting, waiters + 1).total >= least:
        waiters += 1
    return waiters + 1
