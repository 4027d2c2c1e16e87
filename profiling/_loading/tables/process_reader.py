"""Reads and validates the recordings of whole processes."""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import attrs
import numpy as np

from stardial.profiling._format import activity, threads
from stardial.profiling._format.event_kind import MAX_TIME, EventKind
from stardial.profiling._format.events.process import (
    chunk,
    frame,
    gpu,
    gpu_memory,
    name,
    sampled_process,
    sampling,
    source_file,
    stack,
    status,
    thread_name,
    unrecorded_pool,
)
from stardial.profiling._format.regions import REGIONS
from stardial.profiling._loading.alignment import Start
from stardial.profiling._loading.arrays import Rows
from stardial.profiling._loading.process import Process
from stardial.profiling._loading.tables import validation
from stardial.profiling._loading.tables.pickled_frames import with_files
from stardial.profiling._loading.tables.pool_reader import read_pools
from stardial.profiling._loading.tables.thread_reader import thread_samples
from stardial.profiling._loading.tables.totals_reader import read_totals

_MAX_DEPTH = 1024


class ProcessHeader(NamedTuple):
    number: int
    origin: int
    clock: str | None
    unix: int
    until: int
    written: int
    finished: int
    machine: validation.ProcessMachine

    @property
    def start(self) -> Start:
        return Start(self.clock, self.origin, 0, self.unix, self.machine.get("wall_clock_error_ns"))


def read_headers(connection: sqlite3.Connection) -> list[ProcessHeader]:
    headers = []
    for *values, machine in connection.execute(
        "SELECT process, origin_ns, clock, unix_ns, until_ns, written_unix_ns, finished, machine "
        "FROM processes ORDER BY process"
    ):
        with validation.decoding("processes"):
            header = ProcessHeader._make([*values, json.loads(machine)])
        validation.check_type(header, ProcessHeader, "processes")
        validation.require(0 <= header.until < MAX_TIME, "a process's length is impossible")
        headers.append(header)
    return headers


def read_process(connection: sqlite3.Connection, header: ProcessHeader, offset: int) -> Process:
    def records(kind: EventKind) -> list[Any]:
        with validation.decoding(kind.table):
            found = list(kind.read_records(connection, header.number))
        for record in found:
            validation.check_type(record, kind.record, kind.table)
        return found

    validation.require(abs(offset) <= validation.MAX_OFFSET, "a process's start is out of range")
    chunks, names = records(chunk.KIND), records(name.KIND)
    operations, calls, samples = (
        _array(chunks, layout, header.origin) for layout in activity.LAYOUTS.values()
    )
    sources = dict(records(source_file.KIND))
    stacks, stack_ids = _stacks(with_files(records(frame.KIND), sources), records(stack.KIND))
    changes = _array(chunks, threads.STATE_CHANGES, header.origin)
    for rows in (calls, samples, changes):
        places = np.searchsorted(stack_ids, rows["stack"]).clip(max=len(stack_ids) - 1)
        # A call that began before the recording did has a stack that was never stored.
        rows["stack"] = np.where(stack_ids[places] == rows["stack"], places, 0)

    kernel_names = {each.id: each.name for each in names if each.kind == name.OF_KERNEL}
    gpus = {each.device: each for each in records(gpu.KIND)}
    state: status.StatusEvent = next(iter(records(status.KIND)), status.StatusEvent())
    _check(operations, calls, kernel_names, gpus)
    region_names = {each.id: each.name for each in names if each.kind == name.OF_REGION}
    totals = read_totals(connection, "process", header.number)
    return Process(
        number=header.number,
        label="",
        offset=offset,
        until=max(header.until, int(operations["end"].max(initial=0))),
        written=header.written,
        finished=bool(header.finished),
        machine=dict(header.machine),
        status=state,
        gpus=gpus,
        operations=operations,
        calls=calls,
        samples=samples,
        kernel_names=kernel_names,
        function_names={each.id: each.name for each in names if each.kind == name.OF_FUNCTION},
        stacks=stacks,
        sampled=thread_samples(
            next(iter(records(sampling.KIND)), sampling.SamplingEvent()),
            records(sampled_process.KIND),
            records(thread_name.KIND),
            changes,
            _array(chunks, threads.USAGE, header.origin),
        ),
        gpu_memory=records(gpu_memory.KIND),
        regions=_regions(_array(chunks, REGIONS, header.origin), region_names),
        region_names=region_names,
        source_files=sources,
        pools=read_pools(records, header.origin, offset, dict(header.machine)),
        unrecorded_pools=dict(records(unrecorded_pool.KIND)),
        totals=totals,
        warm_stacks=np.arange(len(stacks) if totals else 0),
    )


def labelled(processes: list[Process]) -> list[Process]:
    """Give the processes labels, if several of them used GPUs."""
    if sum(len(process.operations) > 0 for process in processes) < 2:
        return processes
    pids = [process.machine.get("pid") for process in processes]
    names = pids if len(set(pids)) == len(pids) else [process.number for process in processes]
    return [
        attrs.evolve(process, label=f"process {name}: ")
        for process, name in zip(processes, names, strict=True)
    ]


def _array(chunks: Sequence[chunk.ChunkEvent], layout: activity.Layout, origin: int) -> Rows:
    """Join one layout's chunks, in order of time, and count the times from `origin`."""
    with validation.decoding(chunk.KIND.table):
        parts = list(_unpacked(chunks, layout))
    rows = np.concatenate([np.zeros((0, layout.size), np.uint8), *parts])
    del parts
    dtype: Any = layout.dtype_spec()
    records: Rows = np.ascontiguousarray(rows).view(dtype).ravel()
    times = [field for field in ("start", "end", "time") if field in layout.fields]
    for field in times:
        records[field] -= origin
        low, high = records[field].min(initial=0), records[field].max(initial=0)
        validation.require(-MAX_TIME < low <= high < MAX_TIME, "a record's time is impossible")
    first = records[times[0]]
    if (first[1:] < first[:-1]).any():
        order = np.argsort(first, kind="stable")
        records = records.view(f"V{layout.size}")[order].view(dtype)  # Faster than field by field.
    return records


def _unpacked(chunks: Sequence[chunk.ChunkEvent], layout: activity.Layout) -> Iterator[Rows]:
    for each in chunks:
        if each.layout == layout.name:
            planes = activity.unpack_planes(each.records, layout, each.length)
            yield np.frombuffer(planes, np.uint8).reshape(layout.size, each.length).T.copy()


def _regions(regions: Rows, names: dict[int, str]) -> Rows:
    """Validate the regions, and cut those that began before this recording at its start."""
    validation.require(
        np.isin(regions["name"], list(names)).all() and (regions["start"] <= regions["end"]).all(),
        "a region is impossible",
    )
    for field in ("start", "end"):
        regions[field] = regions[field].clip(min=0)
    return regions


def _stacks(
    frames: Sequence[frame.FrameEvent], stored: Sequence[stack.StackEvent]
) -> tuple[list[tuple[frame.FrameEvent, ...]], Rows]:
    """Return the stacks, each followed by its parent's frames, and their stored ids."""
    by_id = {each.id: each for each in frames}
    stacks: dict[int, tuple[frame.FrameEvent, ...]] = {0: ()}
    for each in stored:
        validation.require(each.id > 0, "a stack's id is impossible")
        own = [by_id[number] for number in each.frames if number in by_id]
        outer = stacks.get(each.parent, ())
        # The outermost frame of all may be the program itself, as under `python -c`.
        own = [*map(_as_called, own[:-1]), *(map(_as_called, own[-1:]) if outer else own[-1:])]
        stacks[each.id] = (*own, *outer)[:_MAX_DEPTH]
    return list(stacks.values()), np.array(list(stacks), np.int64)


def _as_called(each: frame.FrameEvent) -> frame.FrameEvent:
    """Mark a frame of `exec` or `eval` as library code, so that its caller gets its time."""
    return each._replace(owner=activity.LIBRARY_CODE) if each.file == "<string>" else each


def _check(
    operations: Rows, calls: Rows, kernel_names: dict[int, str], gpus: dict[int, gpu.GpuEvent]
) -> None:
    for rows, kinds in ((operations, activity.OPERATION_KINDS), (calls, activity.CALL_KINDS)):
        validation.require(rows["kind"].max(initial=0) < len(kinds), "a GPU record has no kind")
        validation.require(
            (rows["end"] >= rows["start"]).all(), "a GPU record ends before it starts"
        )
    validation.require(
        0 <= operations["nbytes"].min(initial=0) <= operations["nbytes"].max(initial=0) < 2**48
        and operations["host_memory"].max(initial=0) <= activity.PINNED,
        "a copy is impossible",
    )
    used = operations["name"][operations["kind"] == activity.KERNEL]
    validation.require(np.isin(used, list(kernel_names)).all(), "a kernel's name is missing")
    validation.require(np.isin(operations["device"], list(gpus)).all(), "a GPU is not described")
    validation.require(
        all(figure is None or figure > 0 for each in gpus.values() for figure in each[2:]),
        "a GPU's description is impossible",
    )
