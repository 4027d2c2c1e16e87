"""The GPU idles while the host computes, reads or sleeps.

Idle time is grouped by the line that reached the GPU next. The samples that fall in a group say
where its time went, also for its stretches that were too short to get a sample of their own.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from stardial.profiling._analysis.arrays import split_by
from stardial.profiling._analysis.findings.finding import Finding
from stardial.profiling._analysis.findings.gpu.evidence import REPEATED, GpuEvidence
from stardial.profiling._analysis.findings.gpu.pauses import pauses
from stardial.profiling._analysis.findings.wording import place, quote
from stardial.profiling._base.text import count, share
from stardial.profiling._format.activity import STARDIAL_CODE, USER_CODE
from stardial.profiling._format.event_kind import NEVER
from stardial.profiling._format.events.process.frame import FrameEvent
from stardial.profiling._loading.arrays import Ints
from stardial.profiling._loading.process import SourceLine, source_line

KIND = "host_bound"

# A line is blamed for a group if it is on the stack for this share of the group's time.
_MOST = 0.6
_ADVICE = (
    "Move that work to the GPU, do it once before the loop, or run it beside the GPU's work: in "
    "another thread or process, such as a DataLoader's workers."
)
_ADVICE_FOR_WORKERS = (
    "It waited for a DataLoader's workers. Raise num_workers, and pass persistent_workers=True so "
    "that they are started only once."
)
_WAITING_FOR_WORKERS = "torch/utils/data/dataloader.py", "_try_get_data"
_MIN_SHARE_OF_LINE = 0.05
_ADVICE_FOR_SET_UP = "It is not in a loop, so it matters less in a longer run. Make it faster."


def find(evidence: GpuEvidence) -> Iterator[Finding]:
    pieces = evidence.pieces
    costs: dict[tuple[SourceLine, bool], float] = defaultdict(float)
    parts: dict[tuple[SourceLine, bool], list[Ints]] = defaultdict(list)
    for before in pauses(evidence):
        is_dispatch = before.may_be_dispatch(evidence)
        for (line, sampled), fraction in _blame(evidence, before.pieces, before.next_line):
            if is_dispatch and sampled and line == evidence.process.lines[before.next_line]:
                continue
            costs[line, sampled] += fraction * int(before.times.sum())
            parts[line, sampled].append(before.pieces)

    for (line, sampled), cost in costs.items():
        if cost < evidence.min_cost or (sampled and _sends_the_same_data(evidence, line)):
            continue
        group = np.concatenate(parts[line, sampled])
        gaps = len(np.unique(pieces.gaps[group]))
        if sampled:
            what = f"while the host was in {place(line)}{quote(line)}"
            what += _other_lines(evidence, group, line)
        else:
            what = (
                f"while the host ran other code before {place(line)}{quote(line)} No samples of "
                "the stack say which code; `stardial run` takes them."
            )
        advice = _ADVICE if gaps >= REPEATED else _ADVICE_FOR_SET_UP
        if gaps >= REPEATED and _waits_for_workers(evidence, group):
            advice = _ADVICE_FOR_WORKERS
        text = f"{evidence.describe_idle(cost)}, in {count(gaps, 'pause')}, {what} {advice}"
        yield evidence.finding(
            KIND, cost, line, evidence.stretch_of(group), text, "That would save up to"
        )


def _blame(
    evidence: GpuEvidence, group: Ints, next_line: int
) -> Iterator[tuple[tuple[SourceLine, bool], float]]:
    """Yield lines, each with whether samples name it and with its fraction of the group's time."""
    pieces, process = evidence.pieces, evidence.process
    sampled = group[pieces.sampled_stacks[group] > 0]
    if not len(sampled):
        if next_line != NEVER:
            yield (process.lines[next_line], False), 1.0
        return
    whole = max(1, evidence.time_of(sampled))
    innermost: Counter[SourceLine] = Counter()
    on_stack: Counter[tuple[int, SourceLine]] = Counter()
    for stack, rows in split_by(pieces.sampled_stacks, sampled):
        frames = [frame for frame in process.stacks[stack] if frame.owner == USER_CODE]
        if frames and not _waits_for_the_runtime(evidence, stack):
            innermost[source_line(frames[0])] += evidence.time_of(rows)
            for depth, frame in enumerate(reversed(frames)):
                on_stack[depth, source_line(frame)] += evidence.time_of(rows)
    # A function whose time is spread over its lines is blamed at the line that calls it.
    callers = [(depth, line) for (depth, line), time in on_stack.items() if time >= _MOST * whole]
    if callers:
        depth, line = max(callers, key=lambda caller: caller[0])
        next_stack = process.stacks[evidence.calls["stack"][pieces.calls[group[0]]]]
        if line in innermost or line not in map(source_line, next_stack):
            # The other lines of the same function belong to the same piece of work.
            time = sum(
                t for (d, other), t in on_stack.items() if d == depth and _beside(line, other)
            )
            yield (line, True), time / whole
            return
    for line, time in innermost.items():
        yield (line, True), time / whole


def _sends_the_same_data(evidence: GpuEvidence, line: SourceLine) -> bool:
    """Tell whether most of a line's uploads are needless, which `pageable_copy` reports.

    JAX stages the data on that line, before it calls CUDA.
    """
    return any(
        evidence.process.lines[n] == line and 2 * len(repeats) > len(evidence.large_copies[n])
        for n, repeats in evidence.needless_uploads.items()
    )


def _beside(line: SourceLine, other: SourceLine) -> bool:
    return (line.file, line.function) == (other.file, other.function)


def _sampled_times(evidence: GpuEvidence, group: Ints) -> list[tuple[Sequence[FrameEvent], int]]:
    stacks = evidence.pieces.sampled_stacks
    return [
        (evidence.process.stacks[stack], evidence.time_of(rows))
        for stack, rows in split_by(stacks, group[stacks[group] > 0])
    ]


def _other_lines(evidence: GpuEvidence, group: Ints, line: SourceLine) -> str:
    """Name the lines beside `line` whose time is part of its finding, if there are any."""
    sampled = _sampled_times(evidence, group)
    times: Counter[SourceLine] = Counter()
    for frames, time in sampled:
        times.update(dict.fromkeys({source_line(f) for f in frames if f.owner == USER_CODE}, time))
    whole = sum(time for _, time in sampled)
    others = [
        f"{place(other)} ({share(time, whole)})"
        for other, time in times.most_common()
        if other != line and _beside(line, other) and time >= _MIN_SHARE_OF_LINE * whole
    ]
    is_main = times[line] >= _MOST * whole
    return f" That includes {', '.join(others[:3])}." if others and is_main else ""


def _waits_for_workers(evidence: GpuEvidence, group: Ints) -> bool:
    file, function = _WAITING_FOR_WORKERS
    sampled = _sampled_times(evidence, group)
    waiting = sum(
        time
        for frames, time in sampled
        if any(frame.function == function and frame.file.endswith(file) for frame in frames)
    )
    return 2 * waiting > sum(time for _, time in sampled)


def _waits_for_the_runtime(evidence: GpuEvidence, stack: int) -> bool:
    """Tell whether the user's innermost line had called Stardial, as in `handle.get()`."""
    for frame in evidence.process.stacks[stack]:
        if frame.owner in (USER_CODE, STARDIAL_CODE):
            return frame.owner == STARDIAL_CODE
    return False
