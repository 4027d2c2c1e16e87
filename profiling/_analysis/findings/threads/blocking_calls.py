"""Coroutines made blocking calls, so that their waits came one after another.

Samples show only the coroutine that is running. How many others could have run meanwhile is
therefore read from the places at which the program's source starts them.
"""

from collections import Counter
from collections.abc import Iterator

from stardial.profiling._analysis.arrays import Mask
from stardial.profiling._analysis.findings.finding import Finding
from stardial.profiling._analysis.findings.threads.evidence import MOST, ThreadEvidence, is_mostly
from stardial.profiling._analysis.findings.threads.outside_waits import (
    KIND,
    activity,
    least_time,
    mostly_waits,
)
from stardial.profiling._analysis.findings.wording import mostly_at
from stardial.profiling._analysis.threads.purposes import Purpose
from stardial.profiling._analysis.threads.work import ThreadWork
from stardial.profiling._base.text import share
from stardial.profiling._loading.arrays import Ints


def in_concurrent_coroutine(work: ThreadWork, where: Mask) -> Mask:
    """Narrow `where` to the coroutines that the program starts without waiting for them."""

    def is_concurrent(stack: int) -> bool:
        name = work.coroutines.outermost(work.user_frames(stack))
        return bool(name and work.coroutines.times_started(name))

    return work.with_stack(where, is_concurrent)


def find(evidence: ThreadEvidence, waiting: Mask) -> Iterator[Finding]:
    work = evidence.work
    if not work.timeline.durations[waiting].any():
        return
    on_loop = work.intervals["thread"] == work.by_thread(work.timeline.durations * waiting).argmax()
    waiting = waiting & on_loop
    waits, extent = work.timeline.durations * waiting, work.spans(waiting).extent
    awaited = work.spans(work.on_main_thread & (on_loop | work.doing(Purpose.RESULTS)))
    if not mostly_waits(evidence, waits, work.time_in(extent, on_loop)):
        return
    if extent.overlap(awaited) < MOST * extent.total:
        return
    at_once = _waits_at_once(evidence, waits)
    cost = extent.total - max(extent.total / at_once, least_time(evidence, extent))
    if cost < evidence.min_cost:
        return
    line = evidence.line_of(waits)
    advice = "Make the call with `await asyncio.to_thread(...)`, or use an asynchronous library."
    if is_mostly(waits, work.doing(Purpose.SLEEP)):
        advice = "Use `await asyncio.sleep(...)`, or make the call with `asyncio.to_thread`."
    text = (
        f"Coroutines blocked their event loop for {share(waits.sum(), extent.total)} of "
        f"{evidence.of_the_run(extent.total)}. They were {activity(evidence, waits)}"
        f"{mostly_at(line)} No other coroutine can run during such a call. {advice}"
    )
    saving = f"If {at_once:.0f} of them can wait at once, that would save about"
    yield evidence.finding(KIND, cost, line, extent, text, saving)


def _waits_at_once(evidence: ThreadEvidence, waits: Ints) -> float:
    """Return the factor by which these waits would shrink in the pool of `asyncio.to_thread`."""
    threads = min(32, evidence.cores + 4)  # the default size of a ThreadPoolExecutor
    by_name: Counter[str] = Counter()
    for stack, time in evidence.work.time_by_stack(waits).items():
        by_name[evidence.work.coroutines.outermost(evidence.work.user_frames(stack))] += time
    starts = evidence.work.coroutines.times_started
    longest = max(time / starts(name) for name, time in by_name.items())
    return by_name.total() / max(longest, by_name.total() / threads)
