"""Work that mostly waits for files, sockets or sleeps was done by too few threads.

Waiting is a loss only if other work could have begun meanwhile. For a pool or a runtime, that is a
task that was ready. For other threads, it is the next item of a loop. `blocking_calls.py`
has the rule for coroutines.
"""

import math
from collections.abc import Iterator

import numpy as np

from stardial.profiling._accounting.spans import Spans
from stardial.profiling._analysis.arrays import Mask, split_by
from stardial.profiling._analysis.findings.finding import Finding
from stardial.profiling._analysis.findings.threads import blocking_calls
from stardial.profiling._analysis.findings.threads.evidence import MOST, ThreadEvidence, is_mostly
from stardial.profiling._analysis.findings.threads.outside_waits import (
    KIND,
    MIN_SHARE_WAITING,
    activity,
    least_time,
    mostly_waits,
)
from stardial.profiling._analysis.findings.wording import mostly_at
from stardial.profiling._analysis.threads.purposes import Code, Purpose
from stardial.profiling._analysis.threads.statements import Block
from stardial.profiling._analysis.threads.task_set import TaskSet
from stardial.profiling._base.text import count, share
from stardial.profiling._format import pools
from stardial.profiling._format.event_kind import NEVER
from stardial.profiling._format.threads import LOCK_WAIT
from stardial.profiling._loading.arrays import Ints
from stardial.profiling._loading.pools import Pool

# How many a server or a disk can serve at once is not known, so the advice is a moderate step.
_GROWTH = 4
_LEAST_ADVISED = 8
_CHOSEN_FOR_WAITS = 16  # This many workers, if they outnumber the cores, are a deliberate limit.
_SAVING = "If what they wait for can serve that many at once, that would save about"


def find(evidence: ThreadEvidence) -> Iterator[Finding]:
    work = evidence.work
    waiting = work.doing(Purpose.IO, Purpose.SLEEP) & ~work.holding_a_lock
    if not waiting.any():
        return
    for tasks in work.task_sets:
        if tasks.running.total >= evidence.min_cost:
            yield from _in_tasks(evidence, tasks, waiting)
    outside_tasks = waiting & ~work.on_worker & (work.time_in_tasks == 0)
    in_coroutines = blocking_calls.in_concurrent_coroutine(work, outside_tasks)
    for finding in blocking_calls.find(evidence, in_coroutines):
        yield finding
        outside_tasks &= ~in_coroutines
    for loop, in_loop in _loops(evidence, outside_tasks):
        yield from _in_a_loop(evidence, loop, waiting & in_loop, in_loop)


def _in_tasks(evidence: ThreadEvidence, tasks: TaskSet, waiting: Mask) -> Iterator[Finding]:
    work, span = evidence.work, tasks.end - tasks.start
    waits = np.zeros(len(waiting), np.int64)
    waits[tasks.intervals] = tasks.time_in_intervals * waiting[tasks.intervals]
    if waits.sum() < MIN_SHARE_WAITING * span.sum():
        return
    # A round is a stretch in which some task was always ready or running, once the workers were up.
    ready = tasks.ready.clip(min=tasks.start.min())
    rounds = Spans.union(ready, tasks.end)
    round_of_task = (rounds.starts.searchsorted(ready, "right") - 1).clip(0)
    largest_round = int(np.bincount(round_of_task).max())
    workers = min(largest_round, _advised(evidence, tasks.workers, waits, rounds))
    if workers <= tasks.workers:
        return
    needed = _time_with(workers, tasks, rounds, round_of_task)
    queued = Spans.union(tasks.ready, tasks.start).shared_with(tasks.running)
    cost = min(
        rounds.total - max(needed, least_time(evidence, rounds)),
        queued.without(work.spans(work.on_main_thread & evidence.computing)).total,
    )
    if cost < evidence.min_cost:
        return
    line = evidence.line_of(waits)
    text = (
        f"Tasks of '{evidence.codelet_of(waits > 0)}' spent {share(waits.sum(), span.sum())} of "
        f"their time {activity(evidence, waits)}{mostly_at(line)} "
        "Other tasks were ready meanwhile, but there "
        f"{'was' if tasks.workers == 1 else 'were'} only {count(tasks.workers, 'worker')}. A "
        f"worker that waits needs no core, so use more of them: {_setting(tasks)}={workers}."
    )
    yield evidence.finding(KIND, float(cost), line, rounds, text, _SAVING)


def _time_with(workers: int, tasks: TaskSet, rounds: Spans, round_of_task: Ints) -> float:
    """Return how long the rounds would take on this many workers.

    No round can end before its longest task has run, or before its last task is submitted.
    """
    span = tasks.end - tasks.start
    longest, last_submit = np.zeros((2, len(rounds.starts)), np.int64)
    np.maximum.at(longest, round_of_task, span)
    if not _submits_as_tasks_end(tasks):
        np.maximum.at(last_submit, round_of_task, tasks.submit - rounds.starts[round_of_task])
    totals = np.bincount(round_of_task, span, len(longest))
    return float(np.maximum.reduce([totals / workers, longest, last_submit]).sum())


def _submits_as_tasks_end(tasks: TaskSet) -> bool:
    return isinstance(tasks.owner, Pool) and tasks.owner.kind.startswith((pools.JOBLIB, pools.DASK))


def _setting(tasks: TaskSet) -> str:
    if not isinstance(tasks.owner, Pool):
        return "ncpu" if tasks.run.address is None else "threads_per_worker"
    library = tasks.owner.kind.replace(".", " ").split()[0]
    settings = {pools.JOBLIB: "n_jobs", pools.DASK: "num_workers", "multiprocessing": "processes"}
    return settings.get(library, "max_workers")


def _loops(evidence: ThreadEvidence, waiting: Mask) -> Iterator[tuple[Block, Mask]]:
    """Yield each loop over items in which threads waited long, with all the intervals inside it."""
    work = evidence.work
    stacks, times = work.intervals["stack"], work.timeline.durations * waiting
    blocks: dict[Block, int] = {}
    of_stack = np.full(len(work.process.stacks), NEVER)
    for stack in work.time_by_stack(times):
        frames = work.user_frames(stack)
        loops = [x for f in reversed(frames) for x in work.statements.loops_around(f.file, f.line)]
        if block := next((loop.block for loop in loops if loop.is_over_items), None):
            of_stack[stack] = blocks.setdefault(block, len(blocks))
    for number, rows in split_by(of_stack[stacks], np.flatnonzero(times)):
        if number != NEVER and times[rows].sum() >= evidence.min_cost:
            file, first, last = block = list(blocks)[number]
            inside = [
                any(f.file == file and first <= f.line <= last for f in frames)
                for frames in work.process.stacks
            ]
            yield block, np.array(inside)[stacks]


def _in_a_loop(
    evidence: ThreadEvidence, loop: Block, waiting: Mask, in_loop: Mask
) -> Iterator[Finding]:
    work, durations = evidence.work, evidence.work.timeline.durations
    waits, spans = durations * waiting, work.spans(in_loop)
    # A thread that has run out of items is idle from then on, which does not make it a service.
    spans = spans.shared_with(work.spans(waiting).extent)
    whole = work.time_in(spans, in_loop)
    if not mostly_waits(evidence, waits, whole):
        return
    if _holds_the_program_up(evidence, spans, waits, in_loop) < MOST * spans.total:
        return
    threads = max(1, round(whole.sum() / spans.total))
    if threads == 1 and _sleeps_in_its_body(evidence, loop, waits):
        return
    advised = _advised(evidence, threads, waits, spans)
    cost = spans.total - max(spans.total * threads / advised, least_time(evidence, spans))
    if cost < evidence.min_cost:
        return
    line = evidence.line_of(waits)
    advice = (
        f"A thread that waits needs no core, so share the items among {advised} threads."
        if threads > 1
        else "If the items do not depend on each other, handle several at once, with "
        f"ThreadPoolExecutor(max_workers={advised})."
    )
    text = (
        f"{count(threads, 'thread')} spent {share(waits.sum(), whole.sum())} of the loop at line "
        f"{loop.first} {activity(evidence, waits)}{mostly_at(line)} The loop "
        f"took {evidence.of_the_run(spans.total)}. {advice}"
    )
    yield evidence.finding(KIND, cost, line, spans, text, _SAVING)


def _sleeps_in_its_body(evidence: ThreadEvidence, loop: Block, waits: Ints) -> bool:
    """Tell whether the loop's waits are sleeps of its own, which set its pace on purpose."""
    work = evidence.work
    in_body = [
        line.file == loop.file and loop.first <= (line.line or 0) <= loop.last
        for line in work.process.lines
    ]
    return is_mostly(waits, work.on_lines(in_body) & work.doing(Purpose.SLEEP))


def _holds_the_program_up(
    evidence: ThreadEvidence, spans: Spans, waits: Ints, in_loop: Mask
) -> int:
    """Return for how long the program waited for a loop, unless the loop only hands out work."""
    work = evidence.work
    first, last = spans.starts[0], spans.ends[-1]
    if any(((t.submit > first) & (t.submit < last)).any() for t in work.task_sets):
        return 0
    others = work.of_threads(work.by_thread(waits) == 0)
    takes_work = work.doing(Purpose.REQUESTS) & work.has_line & ~work.on_main_thread
    if is_mostly(waits, work.doing(Purpose.SLEEP)):
        # Sleeps may set the pace for other threads, or for requests that this loop sends.
        spans = spans.without(work.spans(others & takes_work))
        if work.time_in(spans, in_loop & work.doing(Purpose.IO)).any():
            return 0
    spans = spans.without(work.spans(others & evidence.computing & work.has_line))
    spans = spans.without(evidence.gpu_in_use)
    # A main thread that waits on a socket is serving. On a queue, it is collecting results.
    on_a_queue = work.doing(Purpose.REQUESTS) & (work.intervals["state"] == LOCK_WAIT)
    collects = work.doing(Purpose.RESULTS) | on_a_queue
    return spans.overlap(work.spans(work.on_main_thread & (in_loop | collects)))


def _advised(evidence: ThreadEvidence, workers: int, waits: Ints, spans: Spans) -> int:
    """Return how many workers to use. More than would fill the cores, or the GIL, do not help."""
    if workers >= _CHOSEN_FOR_WAITS and workers > evidence.cores:
        return workers
    useful = workers * spans.total / max(1, least_time(evidence, spans))
    advised = min(max(_GROWTH * workers, _LEAST_ADVISED), math.ceil(useful))
    if is_mostly(waits, evidence.work.codes == Code.SUBPROCESS):
        advised = min(advised, evidence.cores)  # Other programs may need a core each.
    return max(workers, advised)
