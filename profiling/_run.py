"""One run of a saved profile, as NumPy columns: a million tasks take 130 MB.

Times count from the start of the run, and are `NEVER` where the file has none.
"""

import json
import sqlite3
from collections.abc import Iterator
from functools import cached_property
from typing import Any, Final, TypeAlias

import attrs
import numpy as np
from numpy.typing import NDArray

from stardial.profiling._states import EXECUTING, FIELDS, PREEMPTED

Ints: TypeAlias = NDArray[np.int64]
Rows: TypeAlias = NDArray[Any]

NEVER: Final = -1
STEP_KINDS: Final = ("acquire", "wait", "wait_all", "partition", "unpartition", "retire", "join")
BLOCKING_STEPS: Final = 3
"""The program itself waits in the kinds before this one."""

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
_EDGES = {"id": ("i8", "id"), "depends_on": ("i8", "depends_on")}


@attrs.frozen(eq=False)
class Track:
    """A worker's life: it was in `states[n]` from `edges[n]` to `edges[n + 1]`."""

    id: int
    """In the whole profile."""
    name: str
    kind: str
    queued: int | None
    unwatched: str | None
    edges: Ints
    states: NDArray[np.int8]

    def totals(self) -> dict[str, int]:
        """As `WorkerInfo.states`, in nanoseconds."""
        durations = np.diff(self.edges)
        totals = [int(durations[self.states == state].sum()) for state in range(len(FIELDS))]
        if self.unwatched:
            totals[EXECUTING] += totals[PREEMPTED]
        unknown = FIELDS[PREEMPTED] if self.unwatched else None
        return {name: ns for name, ns in zip(FIELDS, totals, strict=True) if name != unknown}


@attrs.frozen(eq=False, slots=False)
class Run:
    number: int
    label: str
    """To put before a worker's or bus's name; empty in a profile of one run."""
    offset: int
    """Add it to a time to get one on the profile's clock."""
    first_id: int
    """Add it to a task's id to get one that is unique in the profile."""
    until: int
    written: int
    """The wall clock at its last batch."""
    finished: bool
    machine: dict[str, Any]
    settings: dict[str, Any]
    texts: list[str]
    workers: list[Track]
    tasks: Rows
    """By id, which is also an order in which they could run."""
    steps: Rows
    transfers: Rows
    edges: Rows

    @cached_property
    def ran(self) -> NDArray[np.bool_]:
        return np.asarray(self.tasks["worker"] != NEVER)

    @cached_property
    def extent(self) -> tuple[int, int] | None:
        """From the first submission to the last end."""
        if not len(self.tasks):
            return None
        first = int(self.tasks["submit"].min())
        return first, max(first, int(self.tasks["end"].max()))

    @cached_property
    def copies(self) -> dict[tuple[int, int], Rows]:
        """The transfers of each bus that carried any, by (src, dst) in order."""
        src, dst = self.transfers["src"], self.transfers["dst"]
        buses = np.unique(self.transfers[["src", "dst"]]).tolist()
        return {(a, b): self.transfers[(src == a) & (dst == b)] for a, b in buses}

    @cached_property
    def graph(self) -> "Graph":
        return Graph(self)


class Graph:
    """Tasks and steps as nodes 0 to n - 1, in the order of their ids."""

    def __init__(self, run: Run) -> None:
        ids = np.concatenate([run.tasks["id"], run.steps["id"]])
        order = np.argsort(ids, kind="stable")
        self.ids = ids[order]
        self.task: Ints = np.where(order < len(run.tasks), order, NEVER)
        """For each node, its row in `tasks`; likewise `step`."""
        self.step: Ints = np.where(order < len(run.tasks), NEVER, order - len(run.tasks))
        self.node_of_task = np.flatnonzero(self.task != NEVER)

        # A dependency may be missing: it had not ended when the program died, or was not profiled.
        edges = run.edges[np.isin(run.edges["depends_on"], ids)]
        edges = edges[edges["depends_on"] < edges["id"]]
        self.targets = np.searchsorted(self.ids, edges["id"])
        self.sources = np.searchsorted(self.ids, edges["depends_on"])
        self.first = np.searchsorted(self.targets, np.arange(len(ids) + 1))
        """Node n waits for `sources[first[n] : first[n + 1]]`."""

    def dependents(self) -> Iterator[tuple[int, list[int]]]:
        """Each node that waits for any, in order, with those that it waits for."""
        nodes = np.flatnonzero(np.diff(self.first))
        for batch in np.array_split(nodes, len(nodes) // 50_000 + 1):
            if len(batch):
                base = self.first[batch[0]]
                sources = self.sources[base : self.first[batch[-1] + 1]].tolist()
                lows, highs = (self.first[batch] - base), (self.first[batch + 1] - base)
                for node, low, high in zip(
                    batch.tolist(), lows.tolist(), highs.tolist(), strict=True
                ):
                    yield node, sources[low:high]

    def tasks_before(self, task: int) -> list[int]:
        """The rows of the tasks that one waits for, directly or through steps."""
        found, seen, stack = [], set(), [int(self.node_of_task[task])]
        while stack:
            node = stack.pop()
            for source in self.sources[self.first[node] : self.first[node + 1]].tolist():
                if source not in seen:
                    seen.add(source)
                    if self.task[source] == NEVER:
                        stack.append(source)
                    else:
                        found.append(int(self.task[source]))
        return sorted(found)


def rows_of(table: Rows, *fields: str) -> Iterator[tuple[Any, ...]]:
    """As tuples of Python numbers, a batch at a time."""
    for first in range(0, len(table), 50_000):
        yield from table[list(fields)][first : first + 50_000].tolist()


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
        for column in (tasks["name"], tasks["error"], steps["data"], transfers["data"]):
            column[:] = canonical[column]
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
