"""The thread and process pools that are not Stardial's, each loaded as a `Run`.

A program may make a pool in a loop, thousands of times. So all pools of one kind and size that got
their first task from the same line are loaded as one. Their workers share tracks: a thread takes
over the track of one that has run its last task.
"""

import heapq
from functools import cached_property
from typing import Any

import attrs
import numpy as np

from stardial.profiling._format import events, pools
from stardial.profiling._format.codes import ON_CPU
from stardial.profiling._format.event_kind import NEVER, EventKind
from stardial.profiling._format.events.process.pool_caller import PoolCallerEvent
from stardial.profiling._format.states import EXECUTING, SLEEPING
from stardial.profiling._loading.alignment import Alignment
from stardial.profiling._loading.arrays import Ints, Rows
from stardial.profiling._loading.run import Run, Track

_MAX_IDLE_TRACKS = 256
_NOT_WATCHED = "the worker is not Stardial's"
# These start a thread only when a task finds none free.
_GROW_ON_DEMAND = (pools.THREAD_EXECUTOR, f"{pools.DASK} threads")


@attrs.frozen(eq=False, slots=False, kw_only=True)
class Pool:
    """The tasks of the pools of one kind and size that got their first task from one line.

    Its times count from the start of the recording of the process that it belongs to.
    """

    records: Rows
    """In the layout of `pools.TASKS`, sorted by id. Row n here is row n of `run.tasks`.

    A record has its worker's `pid` and `thread`. Its `caller` is an index into `callers`.
    """
    callers: list[PoolCallerEvent]
    edges: Rows
    offset: int
    """Add it to a time to get one on the profile's clock."""
    machine: dict[str, Any]
    first_caller: PoolCallerEvent = attrs.field(
        default=attrs.Factory(lambda pool: pool.callers[pool.records["caller"][0]], takes_self=True)
    )

    @property
    def kind(self) -> str:
        return self.first_caller.kind

    @property
    def size(self) -> int:
        """The most workers that the pool may use."""
        return self.first_caller.size

    @cached_property
    def uses_processes(self) -> bool:
        pids = self.records["pid"]
        return bool(((pids != 0) & (pids != self.machine.get("pid"))).any())

    @cached_property
    def run(self) -> Run:
        """The pool as a run with the number 0. It is not one of the profile's runs."""
        records, ran = self.records, self.records["pid"] != 0
        texts = list(dict.fromkeys(caller.name for caller in self.callers))
        place_of = {text: place for place, text in enumerate(texts)}
        tasks = _no_rows(events.task.KIND, len(records))
        for field in ("id", "outcome", "submit"):
            tasks[field] = records[field]
        tasks["name"] = np.array([place_of[each.name] for each in self.callers])[records["caller"]]
        tasks["runs_on"] = ON_CPU
        tasks["error"] = tasks["preempted"] = tasks["worker"] = NEVER
        tasks["worker"][ran] = _track_of_tasks(records[ran], self.size)
        for field in ("pop", "popped", "start"):
            tasks[field] = np.where(ran, records["start"], NEVER)
        tasks["end"] = tasks["released"] = np.where(ran, records["end"], NEVER)
        tasks["cpu"] = np.where(ran, records["cpu"], NEVER)
        tasks["ready"] = np.where(ran, self._ready(), NEVER)
        return Run(
            number=0,
            label="",
            name=self.kind,
            address=None,
            alignment=Alignment(self.offset, 0, "a shared clock"),
            first_id=0,
            until=int(max(records["submit"].max(), records["end"].max())),
            written=0,
            finished=True,
            machine=self.machine,
            settings={"sched": "eager"},
            texts=texts,
            workers=self._tracks(tasks),
            tasks=tasks,
            steps=_no_rows(events.step.KIND),
            waits=_no_rows(events.wait.KIND),
            transfers=_no_rows(events.transfer.KIND),
            chains=_no_rows(events.chain.KIND),
            replayed=_no_rows(events.replayed.KIND),
            edges=self.edges,
            remote=self.edges[:0],
            peers={},
            probes={},
            counters={},
            launches={},
            instrumented=np.zeros(len(tasks), bool),
            source={},
            other_events={
                kind.name: _no_rows(kind)
                for kind in (events.link_sample.KIND, events.energy_sample.KIND)
            },
        )

    def _ready(self) -> Ints:
        ids, ready = self.records["id"], self.records["submit"].copy()
        ends = self.records["end"][ids.searchsorted(self.edges["depends_on"])]
        np.maximum.at(ready, ids.searchsorted(self.edges["id"]), ends)
        return np.asarray(ready)

    def _tracks(self, tasks: Rows) -> list[Track]:
        """Return a track for each worker.

        Each lasts from the pool's first submission to its end, and sleeps between tasks.
        """
        count = int(tasks["worker"].max()) + 1
        if self.kind not in _GROW_ON_DEMAND:
            count = max(count, min(self.size, _MAX_IDLE_TRACKS))
        noun = "process" if self.uses_processes else "thread"
        first = int(tasks["submit"].min())
        last = int(max(tasks["submit"].max(), tasks["end"].max()))
        order = np.lexsort((tasks["start"], tasks["worker"]))
        bounds = tasks["worker"][order].searchsorted(np.arange(count + 1))
        times = np.column_stack([tasks["start"][order], tasks["end"][order]])
        tracks = []
        for number in range(count):
            own = times[bounds[number] : bounds[number + 1]].ravel()
            edges = np.maximum.accumulate(np.r_[first, own, last])
            states = np.resize(np.array([SLEEPING, EXECUTING], np.int8), len(edges) - 1)
            nonempty = np.diff(edges) > 0
            edges = np.r_[first, edges[1:][nonempty]]
            name = f"{noun} {number}"
            tracks.append(Track(number, name, "cpu", None, _NOT_WATCHED, edges, states[nonempty]))
        return tracks


def _no_rows(kind: EventKind, length: int = 0) -> Rows:
    return np.zeros(length, [(name, column.dtype) for name, column in kind.columns.items()])


def _track_of_tasks(records: Rows, size: int) -> Ints:
    """Give each worker a track that is free from the start of its first task.

    Tracks are shared only once there are `size` of them, or as many as any pool object had workers.
    """
    if not len(records):
        return np.zeros(0, np.int64)
    keys = [records[field] for field in ("thread", "pid", "instance")]
    order = np.lexsort(keys)
    is_first = np.r_[True, np.any([np.diff(key[order]) != 0 for key in keys], axis=0)]
    firsts = np.flatnonzero(is_first)
    starts = np.minimum.reduceat(records["start"][order], firsts)
    ends = np.maximum.reduceat(records["end"][order], firsts)
    most = np.unique(records["instance"][order][firsts], return_counts=True)[1].max()
    tracks = np.zeros(len(firsts), np.int64)
    free_from: list[tuple[int, int]] = []
    for worker in np.argsort(starts, kind="stable").tolist():
        if len(free_from) >= min(size, most) and free_from[0][0] <= starts[worker]:
            tracks[worker] = heapq.heappop(free_from)[1]
        else:
            tracks[worker] = len(free_from)
        heapq.heappush(free_from, (int(ends[worker]), int(tracks[worker])))
    of_task = np.zeros(len(records), np.int64)
    of_task[order] = tracks[np.cumsum(is_first) - 1]
    return of_task
