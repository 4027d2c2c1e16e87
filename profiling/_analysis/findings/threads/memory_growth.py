"""Resident memory rose steadily until the end of the run, as it does in a leak.

The run is cut into slices, and each slice's lowest level stands for it, so that temporary data does
not count. Nor does what imports and compilers take. Memory that rises while a program reads its
input, and then stays, is not reported.
"""

import itertools
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stardial.profiling._accounting.spans import Spans
from stardial.profiling._analysis.arrays import Mask, split_by
from stardial.profiling._analysis.findings.finding import Finding
from stardial.profiling._analysis.findings.threads.evidence import ThreadEvidence, is_mostly
from stardial.profiling._analysis.findings.wording import place, quote
from stardial.profiling._analysis.threads import memory
from stardial.profiling._analysis.threads.purposes import Code, Purpose
from stardial.profiling._base.text import duration, rate, size
from stardial.profiling._loading.arrays import Ints
from stardial.profiling._loading.process import SourceLine

KIND = "memory_growth"

_SLICES = 10
_MIN_RISING = 8
_MIN_BYTES = 32 << 20
_MIN_NS = 400_000_000


class _Rise(NamedTuple):
    nbytes: int
    per_slice: float
    """The median rise from one slice to the next."""
    stretch: Spans


def find(evidence: ThreadEvidence) -> Iterator[Finding]:
    work = evidence.work
    starting = work.spans(np.isin(work.codes, (Code.IMPORT, Code.COMPILER)))
    in_program = (work.has_line & ~work.doing(Purpose.RESULTS)) | (work.time_in_tasks > 0)
    spans = work.spans(in_program & (work.codes != Code.COORDINATION))
    spans = spans.extent.without(starting)
    steps = _own_steps(evidence, starting)
    if spans.total < _MIN_NS or not len(steps.times):
        return
    if rise := _steady_rise(steps, spans):
        computing = evidence.computing & (work.codes == Code.PROGRAM)
        amounts = _growth_by_interval(evidence, steps, rise, computing)
        if amounts.sum() < rise.nbytes / 4:  # The program mostly waits, and few samples saw it run.
            amounts = _growth_by_interval(evidence, steps, rise, in_program)
        yield _finding(evidence, rise, amounts)


def _steady_rise(steps: memory.Steps, spans: Spans) -> _Rise | None:
    """Return the rise of memory within the spans, if it was steady and lasted until their end."""
    edges = _equal_parts(spans, _SLICES + 1)
    totals = np.r_[0, steps.totals]
    places = steps.times.searchsorted(edges, "right")
    levels = [totals[first : last + 1].min() for first, last in itertools.pairwise(places)]
    rises = np.diff(levels)
    usual = float(np.median(rises))
    rising = rises > usual / 4
    # The program may free it all in the last slice, as it ends.
    freed_earlier = -rises[:-1].clip(max=0).sum()
    lasted = rising[-1] or (rising[-2] and rises[-1] < -usual)
    is_steady = rising.sum() >= _MIN_RISING and freed_earlier <= 2 * usual
    if usual * _SLICES < _MIN_BYTES or not (is_steady and lasted):
        return None
    first, last = np.flatnonzero(rising)[[0, -1]]
    stretch = Spans(edges[[first]], edges[[last + 1]])
    return _Rise(int(levels[last + 1] - levels[first]), usual, stretch)


def _finding(evidence: ThreadEvidence, rise: _Rise, amounts: Ints) -> Finding:
    line, codelet = evidence.line_of(amounts), evidence.codelet_of(amounts > 0)
    where = ""
    if codelet and is_mostly(amounts, evidence.work.time_in_tasks > 0):
        where += f" in tasks of '{codelet}'"
    if line:
        where += f" at {place(line)}"
    if where:
        where = f", mostly while the program was{where}"
    time = rise.stretch.total
    text = (
        f"Resident memory rose steadily, by {size(rise.nbytes)} in {duration(time)} "
        f"({rate(rise.nbytes * 1e9 / time)}){where}{quote(line)}"
    )
    keeper = _keeper(evidence, amounts)
    if keeper and line and (keeper.file, keeper.line) != (line.file, line.line):
        text += f" What keeps it may be {place(keeper)}{quote(keeper)}"
        line = keeper
    text += (
        " If the program does not need all of that later, drop each result once it has been used, "
        "or limit the size of the list or cache that holds it."
    )
    return evidence.finding(KIND, 0, line, rise.stretch, text)


def _equal_parts(spans: Spans, count: int) -> Ints:
    """Return the instants that divide the spans into parts of equal length, and both ends."""
    reached = np.cumsum(spans.ends - spans.starts)
    wanted = np.linspace(0, spans.total, count + 1).astype(np.int64).clip(max=spans.total)
    places = reached.searchsorted(wanted)
    return np.asarray(spans.ends[places] - (reached[places] - wanted))


def _own_steps(evidence: ThreadEvidence, starting: Spans) -> memory.Steps:
    """Leave out what each process began with, and what changed while the program was starting."""
    steps, period = memory.steps(evidence.process.sampled), round(evidence.work.period)
    kept = starting.within(steps.times - period, steps.times + 1) == 0
    for _, rows in split_by(steps.processes, np.arange(len(kept))):
        kept[rows[0]] = False
    return memory.Steps(*(column[kept] for column in steps))


def _growth_by_interval(
    evidence: ThreadEvidence, steps: memory.Steps, rise: _Rise, at_work: Mask
) -> Ints:
    """Share each rise that was not given back among those of these intervals that saw it."""
    work = evidence.work
    amounts = np.zeros(len(work.intervals))
    inside = (steps.times > rise.stretch.starts[0]) & (steps.times <= rise.stretch.ends[0])
    process_of = np.array([thread.process for thread in work.timeline.threads])
    for process, rows in split_by(steps.processes, np.flatnonzero(inside)):
        totals = np.r_[0, np.cumsum(steps.changes[rows])]
        lowest_from_then_on = np.minimum.accumulate(totals[::-1])[::-1]
        kept = np.diff(lowest_from_then_on).clip(max=rise.per_slice)
        # A sample's time lies within the interval that it made, so each rise falls in its own.
        mine = np.flatnonzero(at_work & work.of_threads(process_of == process))
        times, own = steps.times[rows], work.intervals[mine]
        starts, ends = times.searchsorted(own["start"]), times.searchsorted(own["end"])
        before = np.r_[0, np.cumsum(kept)]
        amounts[mine] = before[ends] - before[starts]
    return amounts.astype(np.int64)


def _keeper(evidence: ThreadEvidence, amounts: Ints) -> SourceLine | None:
    """Return a line that adds to a container, in the innermost function that has one."""
    statements = evidence.work.statements
    found: Counter[SourceLine] = Counter()
    for stack, amount in evidence.work.time_by_stack(amounts).items():
        for frame in evidence.work.user_frames(stack):
            loops = statements.loops_around(frame.file, frame.line)
            stores = statements.stores_near(frame.file, frame.line)
            if loops:
                stores = [n for n in stores if loops[0].block.first <= n <= loops[0].block.last]
            if stores:
                number = min(stores, key=lambda n: (n < frame.line, abs(n - frame.line)))
                text = statements.text(frame.file, number)
                found[SourceLine(frame.file, number, frame.function, text)] += amount
                break
    best = max(found, key=found.__getitem__, default=None)
    return best if best and found[best] >= amounts.sum() / 2 else None
