"""The report's `gpus` and `unrecorded`."""

from collections.abc import Iterator

import numpy as np

from stardial.profiling._analysis.arrays import median, split_by
from stardial.profiling._analysis.gpu.idle import IdlePieces
from stardial.profiling._analysis.gpu.timeline import Timeline
from stardial.profiling._analysis.gpu_report_types import (
    CopyEntry,
    GpuEntry,
    GpuKernelEntry,
    LineEntry,
    UnrecordedEntry,
)
from stardial.profiling._format import activity
from stardial.profiling._format.event_kind import NEVER
from stardial.profiling._format.kernels import names
from stardial.profiling._loading.arrays import Ints
from stardial.profiling._loading.process import Process, SourceLine

_MEMORY = {0: None, activity.PAGEABLE: "pageable", activity.PINNED: "pinned"}
_NOT_BY_RUN = "the oldest detail was dropped, and only the report on all runs has its totals"
_NO_LINE = SourceLine(None, None, "", None)


def gpu(timeline: Timeline, idle: IdlePieces, origin: int) -> GpuEntry:
    kinds, process = timeline.kinds, timeline.activity.process
    unavailable = {}
    if timeline.preempted is None:
        unavailable["preempted"] = "only a runtime's CUDA worker watches a GPU for preemption"
    return GpuEntry(
        name=timeline.name,
        model=timeline.gpu.model,
        pid=process.machine.get("pid"),
        kernel_count=int((kinds == activity.KERNEL).sum()),
        copy_count=int((kinds > activity.MEMSET).sum()),
        memset_count=int((kinds == activity.MEMSET).sum()),
        start_ns=timeline.start + process.offset - origin,
        span_ns=timeline.end - timeline.start,
        busy_ns=timeline.busy.total,
        states=timeline.states,
        idle=idle.totals(),
        kernels=sorted(_kernels(timeline), key=lambda kernel: -kernel["total_ns"]),
        copies=sorted(_copies(timeline), key=lambda copy: -copy["total_ns"]),
        unavailable=unavailable,
    )


def _kernels(timeline: Timeline) -> Iterator[GpuKernelEntry]:
    process, rows = timeline.activity.process, timeline.rows
    # A symbol gets a new id when another recording joins, so ids are first mapped to symbols.
    symbols = {symbol: n for n, symbol in enumerate(dict.fromkeys(process.kernel_names.values()))}
    ids = np.array(sorted(process.kernel_names), np.int64)
    places = np.flatnonzero(timeline.kinds == activity.KERNEL)
    symbol_of_id = np.array([symbols[process.kernel_names[n]] for n in ids.tolist()], np.int32)
    keys = np.zeros(len(rows), np.int32)
    keys[places] = symbol_of_id[ids.searchsorted(process.operations["name"][rows[places]])]
    lines, in_order = timeline.activity.line_of_operation[rows], list(symbols)
    for key, group in split_by(keys, places):
        durations = timeline.durations[group]
        longest = process.operations[rows[group[durations.argmax()]]]
        yield GpuKernelEntry(
            name=names.demangled(in_order[key]),
            function=names.short(in_order[key]),
            count=len(group),
            total_ns=int(durations.sum()),
            median_ns=round(median(durations)),
            grid=[int(longest[f"grid_{axis}"]) for axis in "xyz"],
            block=[int(longest[f"block_{axis}"]) for axis in "xyz"],
            lines=_lines(process, lines[group], durations),
        )


def _lines(process: Process, lines: Ints, durations: Ints) -> list[LineEntry]:
    entries = []
    for number, group in split_by(lines, np.flatnonzero(lines != NEVER)):
        file, line, function, text = process.lines[number]
        time = int(durations[group].sum())
        entries.append(
            LineEntry(
                file=file, line=line, function=function, text=text, count=len(group), total_ns=time
            )
        )
    return sorted(entries, key=lambda entry: -entry["total_ns"])


def _copies(timeline: Timeline) -> Iterator[CopyEntry]:
    """Add copies up by their kind, their host memory, and the line that made them."""
    found, process = timeline.activity, timeline.activity.process
    places = np.flatnonzero(timeline.kinds > activity.MEMSET)
    rows = timeline.rows[places]
    own, nbytes = found.is_stardials_operation[rows], process.operations["nbytes"][rows]
    lines = np.where(own, NEVER, found.line_of_operation[rows]).astype(np.int64)
    memory = process.operations["host_memory"][rows]
    in_tasks = (found.task_of_operation[rows] != NEVER) & ~own
    # One integer holds all that tells the groups apart: the line, then 1, 1, 2 and 3 bits.
    keys = (((lines + 1) * 4 + 2 * in_tasks + own) * 4 + memory) * 8 + timeline.kinds[places]
    for _, group in split_by(keys, np.arange(len(rows))):
        first = group[0]
        line = _NO_LINE if lines[first] == NEVER else process.lines[lines[first]]
        yield CopyEntry(
            kind=activity.OPERATION_KINDS[timeline.kinds[places[first]]],
            host_memory=_MEMORY[memory[first]],
            made_by="runtime" if own[first] else "program",
            in_tasks=bool(in_tasks[first]),
            file=line.file,
            line=line.line,
            function=line.function or None,
            text=line.text,
            count=len(group),
            bytes=int(nbytes[group].sum()),
            total_ns=int(timeline.durations[places[group]].sum()),
        )


def unrecorded(process: Process, origin: int) -> Iterator[UnrecordedEntry]:
    """Yield what is missing from a process's record of GPU activity."""
    status, shift = process.status, process.offset - origin

    def entry(what: str, reason: str, count: int | None, start: int = 0) -> UnrecordedEntry:
        return UnrecordedEntry(
            pid=process.machine.get("pid"),
            what=what,
            reason=reason,
            count=count,
            start_ns=start + shift,
            end_ns=process.until + shift,
        )

    if status.stop_reason is not None:
        yield entry("activity", status.stop_reason, None, status.stopped or 0)
    if status.dropped and "imported_from" in process.machine:
        yield entry("records", "their values in the imported trace are impossible", status.dropped)
    elif status.dropped:
        yield entry("records", "they came faster than they could be stored", status.dropped)
    if status.unfinished:
        yield entry("operations", "they had not ended when the recording did", status.unfinished)
    if process.uncounted_until:
        for what, kept in (("activity", process.gpus), ("samples", process.sampled.processes)):
            if kept:
                yield entry(what, _NOT_BY_RUN, None) | {"end_ns": process.uncounted_until + shift}
    if process.sampled.status.failure is not None:
        yield entry("samples", process.sampled.status.failure, None)
