"""What the two rules for waits on files, sockets and sleeps share."""

import numpy as np

from stardial.profiling._accounting.spans import Spans
from stardial.profiling._analysis.findings.threads.evidence import ThreadEvidence, is_mostly
from stardial.profiling._analysis.threads.purposes import Code, Purpose
from stardial.profiling._loading.arrays import Ints

KIND = "io_bound"

MIN_SHARE_WAITING = 0.4
_MAX_SHARE_IDLE = 0.2


def mostly_waits(evidence: ThreadEvidence, waits: Ints, whole: Ints) -> bool:
    """Tell whether the waits dominate `whole`, in threads that are not waiting for requests."""
    idle, total = whole[evidence.work.doing(Purpose.REQUESTS, Purpose.RESULTS)].sum(), whole.sum()
    return bool(waits.sum() >= MIN_SHARE_WAITING * total and idle <= _MAX_SHARE_IDLE * total)


def least_time(evidence: ThreadEvidence, spans: Spans) -> float:
    """Return the time that the computing in these spans would take with any number of threads."""
    work = evidence.work
    with_gil = work.by_thread(work.time_in(spans, evidence.holding_gil))
    by_process = np.bincount([thread.process for thread in work.timeline.threads], with_gil)
    # If the work is in child processes, each new worker brings a GIL of its own.
    uses_processes = len(by_process) > 1 and by_process[1:].max() > by_process[0]
    under_the_gil = 0 if uses_processes else by_process[0]
    under_a_lock = work.spans(work.holding_a_lock).overlap(spans)
    return max(evidence.time_on_all_cores(spans), under_the_gil, under_a_lock)


def activity(evidence: ThreadEvidence, waits: Ints) -> str:
    if is_mostly(waits, evidence.work.doing(Purpose.SLEEP)):
        return "asleep"
    if is_mostly(waits, evidence.work.codes == Code.SUBPROCESS):
        return "waiting for other programs"
    return "waiting for files or sockets"
