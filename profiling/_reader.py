"""Reads a profile's tables into runs."""

import json
import sqlite3
from typing import Any

import numpy as np

from stardial.profiling._bus import HOST
from stardial.profiling._run import NEVER, STEP_KINDS, Ints, Rows, Run, Track
from stardial.profiling._states import FIELDS

# field: (dtype, SQL)
_TASKS = {
    "id": ("i8", "id"),
    "name": ("i4", "name"),
    "runs_on": ("i1", "runs_on"),
    "priority": ("i8", "priority"),
    "outcome": ("i1", "outcome"),
    "error": ("i4", "error"),
    "worker": ("i4", "worker_id"),
    "submit": ("i8", "submit_ns"),
    "ready": ("i8", "ready_ns"),
    "pop": ("i8", "start_ns - pop_to_start"),
    "popped": ("i8", "start_ns - popped_to_start"),
    "start": ("i8", "start_ns"),
    "end": ("i8", "start_ns + start_to_end"),
    "released": ("i8", "start_ns + start_to_end + end_to_released"),
    "callback": ("i8", "ifnull(callback_end_ns - callback_start_ns, 0)"),
    "preempted": ("i8", "preempted"),
    "flops": ("f8", "ifnull(flops, 0)"),
    "cpu": ("i8", "cpu"),
}
_KIND_CODES = " ".join(f"WHEN '{kind}' THEN {code}" for code, kind in enumerate(STEP_KINDS))
_STEPS = {
    "id": ("i8", "id"),
    "kind": ("i1", f"CASE kind {_KIND_CODES} END"),
    "data": ("i4", "data"),
    "submit": ("i8", "submit_ns"),
    "ready": ("i8", "ready_ns"),
    "end": ("i8", "end_ns"),
}
_TRANSFERS = {
    "start": ("i8", "start_ns"),
    "end": ("i8", "end_ns"),
    "src": ("i4", "src"),
    "dst": ("i4", "dst"),
    "data": ("i4", "data"),
    "nbytes": ("i8", "nbytes"),
    "eviction": ("?", "eviction"),
}
_SAMPLE = {"start": ("i8", "start_ns"), "end": ("i8", "end_ns"), "node": ("i4", "node")}
_LINKS = _SAMPLE | {
    "tx": ("i8", "tx_bytes"),
    "rx": ("i8", "rx_bytes"),
    "quality": ("i1", "quality"),
}
_ENERGY = _SAMPLE | {"joules": ("f8", "joules")}
_COUNTS = {"id": ("i8", "id"), "name": ("i4", "name"), "value": ("i8", "value")}
_EDGES = {"id": ("i8", "id"), "depends_on": ("i8", "depends_on")}


def read_runs(connection: sqlite3.Connection, only: int | None) -> list[Run]:
    headers = connection.execute(
        "SELECT run, origin_ns, clock, unix_ns, until_ns, written_unix_ns, finished, machine, "
        "settings FROM runs WHERE ifnull(run = ?, 1) ORDER BY run",
        (only,),
    ).fetchall()
    runs: list[Run] = []
    first_id = first_worker = 0
    for number, origin, clock, unix, until, written, finished, machine, settings in headers:
        _, base_origin, base_clock, base_unix, *_ = headers[0]
        same_clock = clock is not None and clock == base_clock
        texts, canonical = _texts(connection, number)
        tasks = _rows(connection, "task_rows", _TASKS, number)
        steps = _rows(connection, "step_rows", _STEPS, number)
        transfers = _rows(connection, "transfer_rows", _TRANSFERS, number)
        counts = _rows(connection, "counter_rows", _COUNTS, number)
        named = tasks["name"], tasks["error"], steps["data"], transfers["data"], counts["name"]
        for column in named:
            column[:] = canonical[column]
        probes = _probes(connection, number)
        events = probes.get("counters", {}).get(HOST, {}).get("events", ())
        run = Run(
            number=number,
            label=f"run {number}: " if len(headers) > 1 else "",
            offset=origin if same_clock else base_origin + unix - base_unix,
            first_id=first_id,
            until=until,
            written=written,
            finished=bool(finished),
            machine=dict(json.loads(machine)),
            settings=dict(json.loads(settings)),
            texts=texts,
            workers=_tracks(connection, number, first_worker),
            tasks=tasks,
            steps=steps,
            transfers=transfers,
            edges=_rows(connection, "dependencies", _EDGES, number),
            probes=probes,
            links=_rows(connection, "link_samples", _LINKS, number),
            energy=_rows(connection, "energy_samples", _ENERGY, number),
            counters={name: _counts(tasks, counts, texts, name) for name in events},
        )
        if tasks["worker"].max(initial=NEVER) >= len(run.workers) or (steps["kind"] < 0).any():
            raise ValueError("a row refers to a worker or a kind of step that does not exist")
        if not ({"cores", "gpus", "program"} <= run.machine.keys() and "sched" in run.settings):
            raise ValueError("the machine or the settings are not described")
        runs.append(run)
        first_id += int(tasks["id"].max(initial=0))
        first_worker += len(run.workers)
    return runs


def _rows(
    connection: sqlite3.Connection, table: str, fields: dict[str, tuple[str, str]], run: int
) -> Rows:
    """Sorted by the first field."""
    columns = ", ".join(f"ifnull({sql}, {NEVER})" for _, sql in fields.values())
    cursor = connection.execute(f"SELECT {columns} FROM {table} WHERE run = ?", (run,))
    rows = np.fromiter(cursor, np.dtype([(name, dtype) for name, (dtype, _) in fields.items()]))
    return rows[np.argsort(rows[next(iter(fields))], kind="stable")]


def _probes(connection: sqlite3.Connection, run: int) -> dict[str, dict[int, dict[str, Any]]]:
    probes: dict[str, dict[int, dict[str, Any]]] = {}
    for name, node, details in connection.execute(
        "SELECT probe, node, details FROM probes WHERE run = ? ORDER BY node", (run,)
    ):
        probes.setdefault(name, {})[node] = dict(json.loads(details))
    return probes


def _counts(tasks: Rows, counts: Rows, texts: list[str], event: str) -> Ints:
    values = np.full(len(tasks), NEVER)
    if event in texts:
        # A task's counts may be stored a batch before the task is.
        mine = counts[(counts["name"] == texts.index(event)) & np.isin(counts["id"], tasks["id"])]
        values[np.searchsorted(tasks["id"], mine["id"])] = mine["value"]
    return values


def _texts(connection: sqlite3.Connection, run: int) -> tuple[list[str], Ints]:
    """The distinct texts, and for each stored id its place among them. `NEVER` maps to itself."""
    stored = connection.execute("SELECT text_id, text FROM texts WHERE run = ?", (run,)).fetchall()
    places: dict[str, int] = {}
    canonical = np.full(len(stored) + 2, NEVER)
    for text_id, text in stored:
        canonical[text_id] = places.setdefault(text, len(places))
    return list(places), canonical


def _tracks(connection: sqlite3.Connection, run: int, first_id: int) -> list[Track]:
    workers = connection.execute(
        "SELECT name, kind, queued_ns, unwatched, last_state, last_start_ns, last_end_ns "
        "FROM workers WHERE run = ? ORDER BY worker_id",
        (run,),
    ).fetchall()
    chunks: list[list[Ints]] = [[] for _ in workers]
    for worker, text in connection.execute(
        "SELECT worker_id, intervals FROM state_chunks WHERE run = ? ORDER BY rowid", (run,)
    ):
        chunks[worker].append(np.array(json.loads(text), np.int64))
    tracks = []
    for worker, (name, kind, queued, unwatched, state, start, end) in enumerate(workers):
        entries = np.concatenate([*chunks.pop(0), [(end - start) * 10 + state]])
        durations, states = np.divmod(entries[entries >= 10], 10)
        if states.max(initial=0) >= len(FIELDS):
            raise ValueError("an interval has an unknown state")
        edges = np.concatenate([[0], np.cumsum(durations)])
        tracks.append(
            Track(first_id + worker, name, kind, queued, unwatched, edges, states.astype(np.int8))
        )
    return tracks
