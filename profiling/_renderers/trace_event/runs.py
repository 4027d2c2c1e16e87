"""The events of one run. Each worker has a track for its tasks and one for its states."""

import json
import math
from collections.abc import Iterator

import numpy as np

from stardial.profiling._analysis.probes.task_metrics import task_metrics
from stardial.profiling._analysis.probes.time_series import time_series
from stardial.profiling._format.codes import FAILED
from stardial.profiling._format.states import EXECUTING, NAMES, OVERHEAD, SCHEDULING, SLEEPING
from stardial.profiling._loading.run import NEVER, Ints, Run, rows_of
from stardial.profiling._renderers.trace_event.tracks import Tracks

_MAX_COUNTER_POINTS = 20_000
# Every task adds a slice of scheduling and one of overhead, so those below this are left out.
_BRIEF_NS = 50_000


class RunEvents:
    def __init__(self, run: Run, tracks: Tracks) -> None:
        self._run = run
        self._tracks = tracks
        self._texts = [json.dumps(text) for text in run.texts]
        self._task_tids, self._state_tids = [], []
        for worker in run.workers:
            self._task_tids.append(tracks.add(worker.name))
            self._state_tids.append(tracks.add(f"{worker.name} states"))

    def events(self) -> Iterator[str]:
        yield from self._tasks()
        yield from self._states()
        yield from self._flows()
        yield from self._transfers()
        yield from self._time_series()
        tasks = self._run.tasks
        ready, popped, start, end = (
            tasks[f][self._run.ran] for f in ("ready", "popped", "start", "end")
        )
        yield from self._task_count("ready tasks", ready, popped)
        yield from self._task_count("running tasks", start, end)
        program = self._run.machine["program"] or "stardial"
        yield from self._tracks.titles(self._run.label + program)

    def _tasks(self) -> Iterator[str]:
        run = self._run
        fields = "id", "name", "worker", "start", "end", "outcome", "error", "priority"
        metrics = {json.dumps(name): column.data for name, column in task_metrics(run).items()}
        kernel_times = run.kernel_times.data
        for row, values in enumerate(rows_of(run.tasks, *fields)):
            number, name, worker, start, end, outcome, error, priority = values
            if worker != NEVER:
                args = f'"id":{number + run.first_id},"priority":{priority}'
                for metric, column in metrics.items():
                    args += "" if math.isnan(column[row]) else f",{metric}:{column[row]:.15g}"
                if kernel_times[row] != NEVER:
                    args += f',"kernel_ns":{kernel_times[row]}'
                if outcome == FAILED:
                    args += f',"error":{self._texts[error]}'
                yield self._tracks.slice(
                    self._texts[name], "task", self._task_tids[worker], start, end, args
                )

    def _states(self) -> Iterator[str]:
        for worker, track in enumerate(self._run.workers):
            is_short = np.diff(track.edges) < _BRIEF_NS
            hidden = np.isin(track.states, (SCHEDULING, OVERHEAD)) & is_short
            hidden |= np.isin(track.states, (EXECUTING, SLEEPING))
            tid = self._state_tids[worker]
            for n in np.flatnonzero(~hidden).tolist():
                start, end = int(track.edges[n]), int(track.edges[n + 1])
                yield self._tracks.slice(f'"{NAMES[track.states[n]]}"', "state", tid, start, end)

    def _flows(self) -> Iterator[str]:
        """Yield an arrow for each dependency.

        A step such as a partition makes every later task wait for every earlier one. To keep the
        arrows few, those through a step come only from the earlier task that ended last.
        """
        run, graph = self._run, self._run.graph
        worker, start, end = (run.tasks[f].copy().data for f in ("worker", "start", "end"))
        task_of_node = graph.task.copy().data  # for a step, the last task to end before it
        for node, sources in graph.dependents():
            awaited = map(task_of_node.__getitem__, sources)
            earlier = {row for row in awaited if row != NEVER and end[row] > start[row]}
            task = task_of_node[node]
            if task == NEVER:
                task_of_node[node] = max(earlier, key=end.__getitem__, default=NEVER)
            elif end[task] > start[task]:
                for source in sorted(earlier):
                    ends = (
                        self._tracks.at(self._task_tids[worker[row]], (start[row] + end[row]) // 2)
                        for row in (source, task)
                    )
                    yield from self._tracks.arrow("dependency", *ends)

    def _transfers(self) -> Iterator[str]:
        for (src, dst), copies in self._run.copies.items():
            bus = self._run.bus_name(src, dst)
            tids = self._tracks.spread(bus, copies["start"].copy(), copies["end"].copy())
            rows = rows_of(copies, "start", "end", "data", "nbytes")
            for tid, (start, end, data, nbytes) in zip(tids.data, rows, strict=True):
                yield self._tracks.slice(
                    self._texts[data], "copy", tid, start, end, f'"bytes":{nbytes}'
                )
            yield from self._counter(bus, "bytes", copies["end"], copies["nbytes"])

    def _time_series(self) -> Iterator[str]:
        for series in time_series(self._run):
            changes = np.diff(np.r_[0, series.values.round(), 0]).astype(np.int64)
            times = np.r_[series.starts, series.ends[-1]]
            yield from self._counter(series.name, series.unit, times, changes)

    def _task_count(self, name: str, ups: Ints, downs: Ints) -> Iterator[str]:
        """Yield a counter that rises by one at each of `ups`, and falls at each of `downs`."""
        changes = np.repeat([1, -1], len(ups))
        return self._counter(name, "count", np.r_[ups, downs], changes)

    def _counter(self, name: str, unit: str, times: Ints, changes: Ints) -> Iterator[str]:
        """Yield the running sum of `changes`. If points must be dropped, the last one is kept."""
        order = np.argsort(times, kind="stable")
        times, values = times[order], np.cumsum(changes[order])
        points = np.flatnonzero(np.diff(times, append=times[-1:] + 1))  # the last at each instant
        step = len(points) // _MAX_COUNTER_POINTS + 1
        for n in points[(len(points) - 1) % step :: step].tolist():
            at = self._tracks.at(next(iter(self._task_tids), 0), int(times[n]))
            yield f'{{"ph":"C","name":{json.dumps(name)},{at},"args":{{"{unit}":{values[n]}}}}}'
