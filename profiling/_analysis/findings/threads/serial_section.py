"""One thread computed alone, in a program that elsewhere uses several workers or cores.

A program that never does two things at once gets no such finding. All of it is serial, and the
report's `lines` say where its time goes.
"""

import re
from collections import Counter
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np

from stardial.profiling._accounting.spans import Spans
from stardial.profiling._analysis.arrays import Mask, split_by
from stardial.profiling._analysis.findings.finding import Finding
from stardial.profiling._analysis.findings.threads.evidence import ThreadEvidence, is_mostly
from stardial.profiling._analysis.findings.wording import place, quote
from stardial.profiling._analysis.threads.purposes import Code, Purpose
from stardial.profiling._base.text import count
from stardial.profiling._format.threads import GPU_WAIT, RUNNABLE
from stardial.profiling._loading.arrays import Ints
from stardial.profiling._loading.process import SourceLine, source_line

KIND = "serial_section"

_MIN_IMPORT_NS = 300_000_000  # Any program that uses a few large packages pays this much.
_IMPORT = re.compile(r"(?:from|import) +(\w+)[\w., ]*(?<=\w)")
_MIN_SHARE_IN_PARALLEL = 0.03
_MAX_SHARE_IDLE = 0.25  # With more, the thread is serving requests as they come.
_LONG_GAP = 10  # times the usual gap between submissions


class Section(NamedTuple):
    times: Ints
    spans: Spans
    is_import: bool


def find(evidence: ThreadEvidence) -> Iterator[Finding]:
    cores = _parallelism(evidence)
    for section in sections(evidence):
        yield _import(evidence, section) if section.is_import else _work(evidence, section, cores)


def sections(evidence: ThreadEvidence) -> Iterator[Section]:
    """Yield the serial work of each statement that has enough of it to matter."""
    work = evidence.work
    if _parallelism(evidence) < 2:
        return
    alone = _time_alone(evidence)
    importing = work.on_main_thread & (work.codes == Code.IMPORT)
    importing &= not evidence.gpu_in_use.total  # GPU libraries always take seconds to import.
    times = _serial_times(evidence, alone, importing)
    statements = _statement_numbers(evidence, times, importing)
    busy = work.spans(work.doing(Purpose.COMPUTING, Purpose.GIL, Purpose.IO))
    for statement, rows in split_by(statements, np.flatnonzero(times)):
        time, is_import = int(times[rows].sum()), bool(importing[rows[0]])
        stack = int(work.intervals["stack"][rows[0]])
        if time < evidence.min_cost:
            continue
        if is_import and (time < _MIN_IMPORT_NS or not _can_be_deferred(evidence, stack)):
            continue
        if _is_divided_already(evidence, rows, time):
            continue
        spans = work.spans(rows).shared_with(alone)
        extent = spans.extent
        idle = extent.without(busy).without(_tasks_running(evidence))
        if idle.total <= _MAX_SHARE_IDLE * extent.total:
            yield Section(times * (statements == statement), spans, is_import)


def _serial_times(evidence: ThreadEvidence, alone: Spans, importing: Mask) -> Ints:
    """Return how long each interval computed or imported alone, unless another rule explains it."""
    work = evidence.work
    computing = (work.codes == Code.PROGRAM) & ~work.collecting
    computing &= work.intervals["state"] != GPU_WAIT
    if work.timeline.durations[work.doing(Purpose.OWN_LOCK)].sum() >= evidence.min_cost:
        computing &= ~work.holding_a_lock  # That is `lock_contention`.
    chosen = evidence.computing & work.has_line
    times = work.time_in(alone.without(_libraries_busy(evidence)), chosen & computing)
    return times + work.time_in(alone, chosen & importing)


def _statement_numbers(evidence: ThreadEvidence, times: Ints, importing: Mask) -> Ints:
    """Give each interval that has some time a number, which is equal within one statement."""
    stacks = evidence.work.intervals["stack"]
    numbers: dict[Hashable, int] = {}
    of_stack = np.zeros(len(evidence.process.stacks), np.int64)
    for stack, rows in split_by(stacks, np.flatnonzero(times)):
        statement = _statement(evidence, stack, bool(importing[rows[0]]))
        of_stack[stack] = numbers.setdefault(statement, len(numbers))
    return np.asarray(of_stack[stacks])


def _is_divided_already(evidence: ThreadEvidence, rows: Ints, time_alone: int) -> bool:
    """Tell whether several threads mostly ran this code together, and one merely finished last."""
    work, stacks = evidence.work, evidence.work.intervals["stack"]
    same = evidence.computing & np.isin(stacks, np.unique(stacks[rows]))
    return work.at_once(same, 2).total >= time_alone


def _parallelism(evidence: ThreadEvidence) -> int:
    """Return how many cores the program is built to use."""
    work = evidence.work
    cores = max((tasks.workers for tasks in work.task_sets if len(tasks.rows) > 1), default=1)
    active = work.has_line & _wanting_a_core(evidence) & (work.codes != Code.COORDINATION)
    least = _MIN_SHARE_IN_PARALLEL * evidence.process.until
    while cores < evidence.cores and work.at_once(active, cores + 1).total >= least:
        cores += 1
    return min(cores, evidence.cores)


def _wanting_a_core(evidence: ThreadEvidence) -> Mask:
    """Return the intervals in which a thread had computing to do.

    The delay in waking up is left out, since a thread has that however little it then does.
    """
    work = evidence.work
    wanting = work.doing(Purpose.COMPUTING, Purpose.GIL, Purpose.OWN_LOCK)
    is_delay = work.doing(Purpose.GIL) | (work.intervals["state"] == RUNNABLE)
    # Each delay looks back, past other delays, to what its thread did before.
    is_first = np.diff(work.intervals["thread"], prepend=-1) != 0
    before = np.maximum.accumulate(np.where(is_delay & ~is_first, 0, np.arange(len(wanting))))
    return np.asarray(wanting & wanting[before])


def _tasks_running(evidence: ThreadEvidence) -> Spans:
    running = Spans.union([], [])
    for tasks in evidence.work.task_sets:
        running = running.joined(tasks.running)
    return running


def _time_alone(evidence: ThreadEvidence) -> Spans:
    """Return when one thread wanted a core, except where a finding about tasks or GPUs applies."""
    work = evidence.work
    wanting = _wanting_a_core(evidence) & (work.has_line | evidence.computing)
    alone = work.spans(wanting).without(work.at_once(wanting, 2))
    alone = alone.without(_tasks_running(evidence)).without(evidence.gpu_in_use)
    for tasks in work.task_sets:  # The usual gap before a task is the time to make its arguments.
        submits = np.sort(tasks.submit)
        if len(gaps := np.diff(submits)) > 2:
            usual = gaps <= _LONG_GAP * np.percentile(gaps, 40, method="lower")
            alone = alone.without(Spans.union(submits[:-1][usual], submits[1:][usual]))
    return alone


def _libraries_busy(evidence: ThreadEvidence) -> Spans:
    """Return when threads that are not Python's, such as BLAS's, kept another core busy."""
    usage = evidence.process.sampled.usage
    starts, ends = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)]
    for _, rows in split_by(usage["process"], np.arange(len(usage))):
        times = usage["time"][rows]
        busy = 2 * np.diff(usage["library_cpu"][rows]) > np.diff(times)
        starts.append(times[:-1][busy])
        ends.append(times[1:][busy])
    return Spans.union(np.concatenate(starts), np.concatenate(ends))


def _statement(evidence: ThreadEvidence, stack: int, is_import: bool) -> Hashable:
    """Name what a fix would replace: the outermost loop or recursion, or else the line."""
    frames = evidence.work.user_frames(stack)
    calls = Counter((frame.file, frame.function) for frame in frames)
    for frame in () if is_import else reversed(frames):
        if loops := evidence.work.statements.loops_around(frame.file, frame.line):
            return loops[0].block
        if calls[frame.file, frame.function] > 1:
            return frame.file, frame.function
    return frames[0].file, frames[0].line, is_import


def _can_be_deferred(evidence: ThreadEvidence, stack: int) -> bool:
    """Tell whether a stack is in a module-level import that the program did not need.

    An import in a function has been deferred already, and the program did call the function.
    """
    is_at_the_top = evidence.work.user_frames(stack)[0].function == "<module>"
    return is_at_the_top and not _is_used(evidence, stack)


def _is_used(evidence: ThreadEvidence, stack: int) -> bool:
    """Tell whether samples show that the program needed what this stack's line imports."""
    work = evidence.work
    statement = _IMPORT.match(work.user_frames(stack)[0].text or "")
    if not statement:
        return True  # A library imports its own parts when they are first called.
    package, name = statement[1], re.split(r"\W+", statement[0])[-1]
    stacks = np.unique(work.intervals["stack"][work.codes != Code.IMPORT]).tolist()
    frames = {frame for each in stacks for frame in work.process.stacks[each]}
    uses = re.compile(rf"\b({package}|{name})[.(]")
    return any(f"/{package}/" in each.file or uses.search(each.text or "") for each in frames)


def _import(evidence: ThreadEvidence, section: Section) -> Finding:
    line, time = evidence.line_of(section.times), int(section.times.sum())
    text = (
        f"One thread worked alone for {evidence.of_the_run(time)}, to import modules at "
        f"{place(line)}{quote(line)} No sample shows them in use. If most runs can do "
        "without them, import them in the function that needs them."
    )
    return evidence.finding(KIND, time, line, section.spans, text, "That would save up to")


def _work(evidence: ThreadEvidence, section: Section, cores: int) -> Finding:
    times, time = section.times, int(section.times.sum())
    line = evidence.line_of(times, _functions_run_in_parallel(evidence, section))
    caller = _caller(evidence, times, line)
    advice = f"Divide that work among {count(cores, 'worker')}, or make it faster."
    if is_mostly(times, evidence.holding_gil):
        advice = (
            f"Divide that work among {cores} processes, since it holds the GIL, or make it faster."
        )
    text = (
        f"One thread computed alone for {evidence.of_the_run(time)}, while the other workers or "
        f"cores were idle. It was mostly at {place(line)}"
        f"{f', called from {place(caller)}' if caller else ''}{quote(line)} {advice}"
    )
    return evidence.finding(KIND, time * (1 - 1 / cores), line, section.spans, text)


def _functions_run_in_parallel(evidence: ThreadEvidence, section: Section) -> set[tuple[str, str]]:
    """Return the file and name of each function in which other threads computed.

    A helper that the workers call too is not what makes this section serial.
    """
    work = evidence.work
    elsewhere = work.of_threads(work.by_thread(section.times) == 0) & evidence.computing
    stacks = np.unique(work.intervals["stack"][elsewhere]).tolist()
    frames = (frame for stack in stacks for frame in work.user_frames(stack))
    return {(frame.file, frame.function) for frame in frames if frame.function != "<module>"}


def _caller(evidence: ThreadEvidence, times: Ints, line: SourceLine | None) -> SourceLine | None:
    """Return the line that most often called the function of `line`."""
    callers: Counter[SourceLine] = Counter()
    for stack, time in evidence.work.time_by_stack(times).items():
        lines = [source_line(frame) for frame in evidence.work.user_frames(stack)]
        if line and line in lines:
            outer = lines[lines.index(line) :]
            others = (each for each in outer if (each.file, each.line) != (line.file, line.line))
            if caller := next(others, None):
                callers[caller] += time
    return max(callers, key=callers.__getitem__, default=None)
