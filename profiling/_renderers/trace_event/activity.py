"""The events of one process's GPU activity.

Each stream has a track, and so has each thread that called CUDA. An arrow leads from a call to each
operation that it made. One more track for each GPU says why it was idle.
"""

import functools
import json
from collections.abc import Iterator, Sequence

import numpy as np

from stardial.profiling._accounting.spans import Spans
from stardial.profiling._analysis.arrays import split_by
from stardial.profiling._analysis.gpu.activity import Activity
from stardial.profiling._analysis.gpu.idle import CAUSES
from stardial.profiling._analysis.profile_analysis import GpuAnalysis
from stardial.profiling._format import activity as stored
from stardial.profiling._format.event_kind import NEVER
from stardial.profiling._format.kernels import names
from stardial.profiling._loading.arrays import BATCH_SIZE, Ints
from stardial.profiling._loading.process import SourceLine
from stardial.profiling._renderers.sections.labels import kernel_label
from stardial.profiling._renderers.trace_event.tracks import Tracks

_SHAPE = ("grid_x", "grid_y", "grid_z", "block_x", "block_y", "block_z")
_MEMORY = {0: "", stored.PAGEABLE: ',"memory":"pageable"', stored.PINNED: ',"memory":"pinned"'}


class ActivityEvents:
    def __init__(
        self, activity: Activity, gpus: Sequence[GpuAnalysis], tracks: Tracks, shows_source: bool
    ) -> None:
        self._activity = activity
        self._process = process = activity.process
        self._gpus = gpus
        self._tracks = tracks
        self._kernels = {
            number: json.dumps(kernel_label(names.demangled(symbol), names.short(symbol)))
            for number, symbol in process.kernel_names.items()
        }
        self._lines = [_line_arguments(line, shows_source) for line in process.lines]
        self._lines.append("")  # This one is for NEVER.
        self._task_arguments = functools.lru_cache(maxsize=1024)(self._describe_task)
        self._track_of_call = np.zeros(len(activity.calls), np.int32)

    def events(self) -> Iterator[str]:
        yield from self._calls()
        for gpu in self._gpus:
            yield from self._operations(gpu)
            yield from self._idle(gpu)
        program = self._process.machine["program"] or "stardial"
        yield from self._tracks.titles(f"{self._process.label}{program}: GPU activity")

    def _calls(self) -> Iterator[str]:
        activity, calls = self._activity, self._activity.calls
        functions = {n: json.dumps(name) for n, name in self._process.function_names.items()}
        kinds = [*map(json.dumps, stored.CALL_KINDS)]
        workers = {
            thread: run.label + track.name
            for run in activity.runs
            for thread, track in zip(run.worker_threads, run.workers, strict=False)
        }
        for thread, rows in split_by(calls["thread"], np.arange(len(calls))):
            title = f"CUDA calls of {workers.get(thread, f'thread {thread}')}"
            starts, ends = calls["start"][rows], calls["end"][rows]
            self._track_of_call[rows] = self._tracks.spread(title, starts, ends)
        for tid, start, end, function, kind, line, task in _in_batches(
            np.arange(len(calls)),
            self._track_of_call,
            *(calls[field] for field in ("start", "end", "function", "kind")),
            activity.line_of_call,
            activity.task_of_call,
        ):
            args = self._lines[line] + self._task_arguments(task)
            name = functions.get(function, kinds[kind])
            yield self._tracks.slice(name, "call", tid, start, end, args[1:])

    def _operations(self, gpu: GpuAnalysis) -> Iterator[str]:
        activity, tracks = self._activity, self._tracks
        operations, calls = activity.operations, activity.calls
        track_of_operation = np.zeros(len(operations), np.int32)
        for stream, rows in split_by(operations["stream"], gpu.timeline.rows):
            title = f"CUDA {gpu.timeline.gpu.device} stream {stream}"
            starts, ends = operations["start"][rows], operations["end"][rows]
            track_of_operation[rows] = tracks.spread(title, starts, ends)
        fields = "start", "end", "kind", "name", "nbytes", "host_memory", *_SHAPE
        for tid, call_tid, called, line, task, *values in _in_batches(
            gpu.timeline.rows,
            track_of_operation,
            activity.for_operations(self._track_of_call, NEVER),
            activity.for_operations((calls["start"] + calls["end"]) // 2, 0),
            activity.line_of_operation,
            activity.task_of_operation,
            *(operations[field] for field in fields),
        ):
            start, end, kind, symbol, nbytes, memory, *shape = values
            if kind == stored.KERNEL:
                name, category = self._kernels[symbol], "kernel"
                args = '"grid":"{}x{}x{}","block":"{}x{}x{}"'.format(*shape)
            else:
                name, category = f'"{stored.OPERATION_KINDS[kind]}"', "memory"
                args = f'"bytes":{nbytes}{_MEMORY[memory]}'
            args += self._lines[line] + self._task_arguments(task)
            yield tracks.slice(name, category, tid, start, end, args)
            if call_tid != NEVER:
                source, target = tracks.at(call_tid, called), tracks.at(tid, (start + end) // 2)
                yield from tracks.arrow("launch", source, target)

    def _idle(self, gpu: GpuAnalysis) -> Iterator[str]:
        timeline, pieces = gpu
        tid = self._tracks.add(f"CUDA {timeline.gpu.device} idle")
        stretches = {"preempted": timeline.preempted}
        for number, cause in enumerate(CAUSES):
            chosen = (pieces.causes == number) & (pieces.gaps != NEVER)
            stretches[cause] = Spans.union(pieces.starts[chosen], pieces.ends[chosen])
        for cause, spans in stretches.items():
            if spans is not None:
                for start, end in _in_batches(np.arange(len(spans.starts)), *spans):
                    yield self._tracks.slice(f'"{cause}"', "idle", tid, start, end)

    def _describe_task(self, task: int) -> str:
        if task == NEVER:
            return ""
        number, name = self._activity.tasks.describe(task)
        return f',"task":{json.dumps(name)},"task_id":{number}'


def _line_arguments(line: SourceLine, shows_source: bool) -> str:
    """Return the JSON members that describe a line, each with a comma before it."""
    members = {
        "line": f"{line.file}:{line.line}" if line.file else line.function,
        "source": line.text if shows_source else None,
    }
    return "".join(f',"{key}":{json.dumps(text)}' for key, text in members.items() if text)


def _in_batches(rows: Ints, *columns: Ints) -> Iterator[tuple[int, ...]]:
    """Yield these rows of the columns as Python numbers, converting only a batch at a time."""
    for first in range(0, len(rows), BATCH_SIZE):
        batch = rows[first : first + BATCH_SIZE]
        yield from zip(*(column[batch].tolist() for column in columns), strict=True)
