"""Reads a profile's file into runs and processes."""

import contextlib
import json
import os
import sqlite3
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from stardial.profiling._accounting.bus_account import HOST
from stardial.profiling._base.errors import ProfileError
from stardial.profiling._format import database, events
from stardial.profiling._format.event_kind import MAX_TIME, NEVER
from stardial.profiling._format.events.source import SourceEvent
from stardial.profiling._format.intervals import decode_intervals, encode_interval
from stardial.profiling._format.kernels.records import Launch
from stardial.profiling._format.states import FIELDS
from stardial.profiling._loading import executions
from stardial.profiling._loading.alignment import Alignment, Start, align
from stardial.profiling._loading.arrays import Ints, Rows
from stardial.profiling._loading.contents import Contents
from stardial.profiling._loading.executions import Execution
from stardial.profiling._loading.linking.dask_keys import resolve_keys
from stardial.profiling._loading.linking.task_kernels import with_kernel_times
from stardial.profiling._loading.run import Run, Track
from stardial.profiling._loading.tables import process_reader, validation
from stardial.profiling._loading.tables.run_tables import RunTables
from stardial.profiling._loading.tables.task_reader import read_tasks


class _Header(NamedTuple):
    """A row of the `runs` table, with the run's source if it has one."""

    run: int
    origin: int
    clock: str | None
    unix: int
    until: int
    written: int
    finished: int
    machine: validation.Machine
    settings: validation.Settings
    source: SourceEvent | None

    @property
    def start(self) -> Start:
        """The run's start, on the clock that its own was compared with if there is one."""
        clock, origin, error = self.clock, self.origin, 0
        if self.source is not None:
            clock, error = self.source.clock or clock, self.source.error or 0
            origin = origin if self.source.start is None else self.source.start
        return Start(clock, origin, error, self.unix, self.machine.get("wall_clock_error_ns"))


def load_contents(
    path: str | os.PathLike[str], only: int | None = None, execution: int | None = None
) -> Contents:
    """Read and validate a profile, or the run with the number `only` and its share of a process.

    Of a program that was repeated, one execution is read: by default, a representative one.
    """
    with _reading(path) as connection:
        found = _executions(connection)
        if execution is not None and execution not in [each.number for each in found]:
            raise ProfileError(f"{path}: the profile has no execution {execution}")
        candidates = [
            each
            for each in found
            if execution in (None, each.number) and only in (None, *each.runs)
        ]
        chosen = executions.representative(candidates) if candidates else None
        contents = _read_contents(connection, only, chosen if len(found) > 1 else None)
    if only is not None and not (contents.runs and (chosen or execution is None)):
        where = "the profile" if execution is None else f"execution {execution}"
        raise ProfileError(f"{path}: {where} has no run {only}")
    return contents._replace(executions=found, execution=chosen and chosen.number)


def load_all_runs(path: str | os.PathLike[str]) -> list[Run]:
    """Read and validate the whole profile, and return the runs of all its executions."""
    with _reading(path) as connection:
        return read_everything(connection).runs


def load_executions(path: str | os.PathLike[str]) -> list[Execution]:
    with _reading(path) as connection:
        return _executions(connection)


def read_everything(connection: sqlite3.Connection) -> Contents:
    """Read all executions of an open profile. Raises `validation.Damage`."""
    return _read_contents(connection, None, None)


@contextlib.contextmanager
def _reading(path: str | os.PathLike[str]) -> Iterator[sqlite3.Connection]:
    try:
        with database.reading(Path(path)) as connection:
            yield connection
    except validation.Damage as damage:
        raise ProfileError(f"{path}: the profile is damaged ({damage})") from damage


def _executions(connection: sqlite3.Connection) -> list[Execution]:
    runs, processes = _headers(connection), process_reader.read_headers(connection)
    offsets = [
        each.offset for each in align([h.start for h in runs] + [h.start for h in processes])
    ]
    return executions.read(
        connection,
        {h.run: (at, at + h.until) for h, at in zip(runs, offsets, strict=False)},
        {
            h.number: (at, at + h.until)
            for h, at in zip(processes, offsets[len(runs) :], strict=True)
        },
    )


def _read_contents(
    connection: sqlite3.Connection, only: int | None, execution: Execution | None
) -> Contents:
    all_headers = _headers(connection)
    process_headers = process_reader.read_headers(connection)
    if execution is not None:
        all_headers = [header for header in all_headers if header.run in execution.runs]
        process_headers = [h for h in process_headers if h.number in execution.processes]
    names = _distinct_names(all_headers)
    peer_names = {h.source.address: names[h.run] for h in all_headers if h.source is not None}
    headers = [header for header in all_headers if only in (None, header.run)]

    alignments = align([*(h.start for h in headers), *(h.start for h in process_headers)])
    runs: list[Run] = []
    keys, needs = [], []
    first_id = first_worker = 0
    for header, alignment in zip(headers, alignments, strict=False):
        tables = RunTables(connection, header.run)
        label = f"{names[header.run]}: " if len(headers) > 1 else ""
        run = _read_run(tables, header, alignment, label, peer_names, first_id, first_worker)
        validation.check_run(run)
        runs.append(run)
        first_id += int(run.tasks["id"].max(initial=0))
        first_worker += len(run.workers)
        keys.append(run.other_events.pop(events.key.KIND.name))
        needs.append(tables.array(events.key.NEEDED_KEYS, events.key.KIND.columns))
    if any(map(len, keys)):
        runs = resolve_keys(runs, keys, needs)
    processes = [
        process_reader.read_process(connection, process_header, alignment.offset)
        for process_header, alignment in zip(process_headers, alignments[len(runs) :], strict=True)
    ]
    runs = [with_kernel_times(run, processes) for run in runs]
    if only is not None:
        processes = [each.during(run) for run in runs for each in processes if each.holds(run)]
    return Contents(runs, process_reader.labelled(processes))


def _headers(connection: sqlite3.Connection) -> list[_Header]:
    headers = []
    for run, *values, machine, settings in connection.execute(
        "SELECT run, origin_ns, clock, unix_ns, until_ns, written_unix_ns, finished, machine, "
        "settings FROM runs ORDER BY run"
    ):
        source = next(events.source.KIND.read_records(connection, run), None)
        with validation.decoding("runs"):
            header = _Header._make(
                [run, *values, json.loads(machine), json.loads(settings), source]
            )
        validation.check_type(header, _Header, "runs")
        headers.append(header)
    return headers


def _distinct_names(headers: list[_Header]) -> dict[int, str]:
    """Return a different name for each run, by its number."""
    given = {header.run: header.source.name for header in headers if header.source is not None}
    uses = Counter(given.values())
    return {header.run: f"run {header.run}" for header in headers} | {
        run: name if uses[name] == 1 else f"{name}, run {run}" for run, name in given.items()
    }


def _read_run(
    tables: RunTables,
    header: _Header,
    alignment: Alignment,
    label: str,
    peer_names: dict[str | None, str],
    first_id: int,
    first_worker: int,
) -> Run:
    tasks, edges = read_tasks(tables)
    arrays = {
        kind.name: tables.array(kind.table, kind.columns)
        for kind in events.KINDS
        if kind.columns and kind is not events.task.KIND
    }
    steps, waits, transfers, counts = (
        arrays.pop(module.KIND.name)
        for module in (events.step, events.wait, events.transfer, events.counter)
    )
    chains, replayed = arrays.pop(events.chain.KIND.name), arrays.pop(events.replayed.KIND.name)
    probes = _probes(tables)
    counted = probes.get("counters", {}).get(HOST, {}).get("events", ())
    launches, instrumented = _launches(tables)
    return Run(
        number=header.run,
        label=label,
        name=None if header.source is None else header.source.name,
        address=None if header.source is None else header.source.address,
        alignment=alignment,
        first_id=first_id,
        until=header.until,
        written=header.written,
        finished=bool(header.finished),
        machine=dict(header.machine),
        settings=dict(header.settings),
        texts=tables.texts,
        workers=_tracks(tables, first_worker),
        tasks=tasks,
        steps=steps,
        waits=waits[np.isin(waits["id"], tasks["id"])],  # A wait is stored before its task ends.
        transfers=transfers,
        chains=chains,
        replayed=replayed,
        edges=edges,
        remote=edges[:0],
        peers={
            peer.node: peer_names.get(peer.address, peer.address)
            for peer in tables.records(events.peer.KIND)
        },
        probes=probes,
        counters={name: _counts(tasks, counts, tables.texts, name) for name in counted},
        launches=launches,
        instrumented=np.isin(tasks["id"], instrumented),
        source=_source_lines(tables),
        other_events=arrays,
        totals=tables.totals,
    )


def _probes(tables: RunTables) -> dict[str, dict[int, dict[str, Any]]]:
    probes: dict[str, dict[int, dict[str, Any]]] = {}
    for event in tables.records(events.probe.KIND):
        validation.check_probe(event)
        probes.setdefault(event.probe, {})[event.node] = event.details
    return probes


def _launches(tables: RunTables) -> tuple[dict[int, list[Launch]], list[int]]:
    """Return the launches by task id, and the ids of the tasks that a kernel probe slowed."""
    launches: dict[int, list[Launch]] = {}
    instrumented = []
    for event in tables.records(events.launch.KIND):
        launches.setdefault(event.task, []).append(event.launch)
        if event.instrumented:
            instrumented.append(event.task)
    return launches, instrumented


def _source_lines(tables: RunTables) -> dict[str, dict[int, str]]:
    source: dict[str, dict[int, str]] = {}
    for event in tables.records(events.source_line.KIND):
        source.setdefault(event.file, {})[event.line] = event.text
    return source


def _counts(tasks: Rows, counts: Rows, texts: list[str], name: str) -> Ints:
    """Return each task's count of one CPU event, or `NEVER` for a task that has none."""
    values = np.full(len(tasks), NEVER)
    if name in texts:
        # A task's counts may be stored one batch before the task is.
        found = counts[(counts["name"] == texts.index(name)) & np.isin(counts["id"], tasks["id"])]
        values[np.searchsorted(tasks["id"], found["id"])] = found["value"]
    return values


def _tracks(tables: RunTables, first_id: int) -> list[Track]:
    workers = list(tables.records(events.worker.KIND))
    chunks: dict[int, list[Ints]] = {number: [] for number in range(len(workers))}
    starts: dict[int, int] = {}
    for chunk in tables.records(events.state_chunk.KIND):
        validation.require(chunk.worker in chunks, "there are states of a worker that is missing")
        starts.setdefault(chunk.worker, chunk.start)
        chunks[chunk.worker].append(np.array(chunk.intervals, np.int64))
    tracks = []
    for number, worker in enumerate(workers):
        validation.check_worker(worker)
        latest = encode_interval(worker.last_end - worker.last_start, worker.last_state)
        durations, states = decode_intervals(np.concatenate([*chunks.pop(number), [latest]]))
        validation.check_intervals(durations, states)
        figures = tables.totals.get("workers", {}).get((number,), {})
        dropped = {name: figures.get(f"states.{name}", 0) for name in FIELDS}
        start = starts.get(number, worker.last_start) if tables.totals else 0
        validation.require(
            all(0 <= ns < MAX_TIME for ns in (start, *dropped.values())), "a total is impossible"
        )
        tracks.append(
            Track(
                id=first_id + number,
                name=worker.name,
                kind=worker.kind,
                queued=worker.queued,
                unwatched=worker.unwatched,
                edges=np.cumsum(np.r_[start, durations]),
                states=states.astype(np.int8),
                dropped=dropped,
            )
        )
    return tracks
