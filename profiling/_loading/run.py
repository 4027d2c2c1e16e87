"""One run of a loaded profile, held in NumPy arrays: a million tasks take 130 MB.

The files in `_format/events` list the fields of each array. Times are nanoseconds from the start of
the run. A value that the file does not have is `NEVER`.
"""

from functools import cached_property
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

from stardial.profiling._accounting.bus_account import HOST, node_name
from stardial.profiling._accounting.spans import Spans
from stardial.profiling._format.event_kind import NEVER
from stardial.profiling._format.events import energy_sample, link_sample
from stardial.profiling._format.events.step import BLOCKING_STEPS, STEP_KINDS
from stardial.profiling._format.kernels.records import Launch
from stardial.profiling._format.states import EXECUTING, FIELDS, PREEMPTED
from stardial.profiling._format.totals import Figures, Totals
from stardial.profiling._loading.alignment import Alignment
from stardial.profiling._loading.arrays import Ints, Rows, rows_of
from stardial.profiling._loading.graph import Graph

# Code that reads a run finds here all that it needs to do so.
__all__ = [
    "BLOCKING_STEPS", "NEVER", "STEP_KINDS", "Alignment", "Graph", "Ints", "Rows", "Run", "Track",
    "rows_of",
]  # fmt: skip


@attrs.frozen(eq=False)
class Track:
    """A worker's timeline: it was in `states[n]` from `edges[n]` to `edges[n + 1]`."""

    id: int
    """The worker's id in the whole profile."""
    name: str
    kind: str
    queued: int | None
    """How long its thread was ready to run, but had no core."""
    unwatched: str | None
    """Why its preemption was not measured, or `None` if it was."""
    edges: Ints
    states: NDArray[np.int8]
    dropped: Figures = attrs.field(factory=dict)
    """The time in each state before `edges[0]`, if the detail of that was dropped."""

    def spans(self, state: int) -> Spans:
        """Return the intervals in which the worker was in this state."""
        places = np.flatnonzero(self.states == state)
        return Spans(self.edges[places], self.edges[places + 1])

    def totals(self) -> dict[str, int]:
        """Return the nanoseconds in each state, under the keys of `WorkerInfo.states`."""
        durations = np.diff(self.edges)
        totals = [
            int(durations[self.states == state].sum()) + int(self.dropped.get(name, 0))
            for state, name in enumerate(FIELDS)
        ]
        if self.unwatched:
            totals[EXECUTING] += totals[PREEMPTED]
        unknown = FIELDS[PREEMPTED] if self.unwatched else None
        return {name: ns for name, ns in zip(FIELDS, totals, strict=True) if name != unknown}


@attrs.frozen(eq=False, slots=False)
class Run:
    """Everything that one trace writer recorded."""

    number: int
    label: str
    """A prefix for the names of its workers and buses. It is empty in a profile of one run."""
    name: str | None
    """The name of the Dask worker, or of the file that the run was merged from."""
    address: str | None
    """The Dask worker's address, if the run is a Dask worker's."""
    alignment: Alignment
    first_id: int
    """Add this to a task's id to get an id that is unique in the profile."""
    until: int
    """The instant up to which the run was recorded."""
    written: int
    """The wall clock at its last batch."""
    finished: bool
    machine: dict[str, Any]
    settings: dict[str, Any]
    texts: list[str]
    """The distinct names and messages. A text field of an array is an index into this list."""
    workers: list[Track]
    tasks: Rows
    """Sorted by id, which is also an order in which they could run."""
    steps: Rows
    waits: Rows
    """The waits inside the bodies of CPU tasks."""
    transfers: Rows
    chains: Rows
    """Tasks that end a run of changes to the whole of one handle. Their ids may be unknown."""
    replayed: Rows
    """The rows of `tasks` that stand for several tasks of a native loop. Ids may be unknown."""
    edges: Rows
    """A row for each dependency: the task or step `id` follows `depends_on`."""
    remote: Rows
    """Like `edges`, for dependencies on other runs. `depends_on` is an id in the whole profile."""
    peers: dict[int, str]
    """The processes that sent data to this one, by memory node."""
    probes: dict[str, dict[int, dict[str, Any]]]
    """The details of each probe that was asked for, by name and memory node."""
    counters: dict[str, Ints]
    """For each CPU event that was asked for, the count of every task."""
    launches: dict[int, list[Launch]]
    """The measured kernel launches, by their task's id."""
    instrumented: NDArray[np.bool_]
    """For each task, whether a kernel probe slowed it."""
    source: dict[str, dict[int, str]]
    """Lines of the kernels' source, by file and line number."""
    other_events: dict[str, Rows]
    """The array of every other kind of event that has `columns`, by the kind's name."""

    kernel_times: Ints = attrs.field(
        default=attrs.Factory(lambda run: np.full(len(run.tasks), NEVER), takes_self=True)
    )
    """For each task, how long one of its kernels was running, or `NEVER` if that is unknown."""
    totals: Totals = attrs.field(factory=dict)
    """Of the detail that was dropped to keep the file within its limit."""

    @property
    def offset(self) -> int:
        return self.alignment.offset

    @property
    def worker_threads(self) -> list[int]:
        """The kernel's id of each worker's thread. A profile from before format 4 has none."""
        ids: list[int] = self.probes.get("threads", {}).get(HOST, {}).get("ids", [])
        return ids[: len(self.workers)]

    @property
    def links(self) -> Rows:
        return self.other_events[link_sample.KIND.name]

    @property
    def energy(self) -> Rows:
        return self.other_events[energy_sample.KIND.name]

    def bus_name(self, src: int, dst: int) -> str:
        if src in self.peers:
            return f"{self.peers[src]} -> {self.label.removesuffix(': ') or self.name}"
        return f"{self.label}{node_name(src)} -> {node_name(dst)}"

    def dependencies(self, row: int) -> list[int]:
        """Return the ids, in the whole profile, of the tasks that the task in `row` depends on."""
        ids = self.tasks["id"]
        found: list[int] = (ids[self.graph.tasks_before(row)] + self.first_id).tolist()
        if len(self.remote):
            low, high = self._remote_ids.searchsorted([ids[row], ids[row] + 1])
            found = sorted(found + self.remote["depends_on"][low:high].tolist())
        return found

    @cached_property
    def _remote_ids(self) -> Ints:
        return self.remote["id"].copy()  # NumPy would copy the strided field at every search.

    @cached_property
    def ran(self) -> NDArray[np.bool_]:
        """For each task, whether a worker ran it."""
        return np.asarray(self.tasks["worker"] != NEVER)

    @cached_property
    def is_total(self) -> NDArray[np.bool_]:
        """For each row of `tasks`, whether it is the total of some tasks of a native loop."""
        return np.isin(self.tasks["id"], self.replayed["id"])

    @cached_property
    def counts(self) -> Ints:
        """For each row of `tasks`, the number of tasks that it stands for."""
        counts = np.ones(len(self.tasks), np.int64)
        places = self.replayed["id"].searchsorted(self.tasks["id"][self.is_total])
        counts[self.is_total] = self.replayed["count"][places]
        return counts

    @property
    def task_count(self) -> int:
        return int(self.counts.sum()) if len(self.replayed) else len(self.tasks)

    @cached_property
    def replay_count(self) -> int:
        steps = self.steps[self.steps["kind"] == STEP_KINDS.index("replay")]
        return len(np.unique(steps["submit"]))  # All the steps of one replay have the same.

    @property
    def has_replays(self) -> bool:
        return self.replay_count > 0

    @cached_property
    def extent(self) -> tuple[int, int] | None:
        """The first submission and the last end of a task, or `None` if there are no tasks."""
        if not len(self.tasks):
            return None
        first = int(self.tasks["submit"].min())
        return first, max(first, int(self.tasks["end"].max()))

    @cached_property
    def copies(self) -> dict[tuple[int, int], Rows]:
        """The transfers of each bus that carried any, sorted by the key (src, dst)."""
        src, dst = self.transfers["src"], self.transfers["dst"]
        buses = np.unique(self.transfers[["src", "dst"]]).tolist()
        return {(a, b): self.transfers[(src == a) & (dst == b)] for a, b in buses}

    @cached_property
    def graph(self) -> Graph:
        return Graph(self.tasks["id"], self.steps["id"], self.edges)
