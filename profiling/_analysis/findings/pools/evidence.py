"""What the rules for pools share: a pool's rounds, and how fast a round could have been.

A *round* is a stretch in which one pool object always had an unfinished task, such as one `map`.
One call of joblib's, or one graph of Dask's, is always one round. The time between rounds is the
program's own, so an idle pool costs nothing.
"""

import heapq
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import PurePath

import numpy as np

from stardial.profiling._accounting.spans import Spans
from stardial.profiling._analysis.arrays import Floats, split_by
from stardial.profiling._analysis.findings.finding import Finding, Tasks
from stardial.profiling._analysis.threads.task_states import TaskStates, unusual_delays
from stardial.profiling._format import pools
from stardial.profiling._format.events.process.pool_caller import PoolCallerEvent
from stardial.profiling._loading.pools import Pool
from stardial.profiling._loading.run import Ints

_IN_PARALLEL = 1.3  # Threads that together used more cores than this did not all hold the GIL.
_MIN_OVERLAP = 0.02  # Tasks that overlapped for less of their time say nothing about the GIL.


class PoolEvidence:
    """The tasks and rounds of one pool, with the figures that several rules need.

    A *row* is an index into `tasks`, which holds the tasks that ran, round after round.
    """

    def __init__(self, pool: Pool, sampled: TaskStates | None) -> None:
        self.pool = pool
        self.size = pool.size
        self.is_dask, self.is_joblib = map(pool.kind.startswith, (pools.DASK, pools.JOBLIB))
        order = np.lexsort([pool.records[field] for field in ("id", "submit", "instance")])
        order = order[pool.records["pid"][order] != 0]
        self._row_in_run = order
        self.tasks = pool.records[order]
        self.sampled = sampled and TaskStates(*(times[order] for times in sampled))
        self.span: Ints = self.tasks["end"] - self.tasks["start"]
        self.own_time: Floats = self.span - (
            unusual_delays(self.span, self.sampled.held_up) if self.sampled else 0.0
        )
        """Each task's time, less any unusual delay by other threads, as when it lost its core."""
        self.firsts = self._first_rows_of_rounds()
        self.counts: Ints = np.diff(self.firsts, append=len(self.tasks))
        """The number of tasks in each round."""
        self.starts: Ints = np.minimum.reduceat(self.tasks["start"], self.firsts)
        """The first start in each round, which leaves out the start of the worker processes."""
        self.ends: Ints = np.maximum.reduceat(self.tasks["end"], self.firsts)

    def _first_rows_of_rounds(self) -> Ints:
        tasks = self.tasks
        is_first = np.r_[True, np.diff(tasks["instance"]) != 0]
        if not (self.is_dask or self.is_joblib):
            # Shift the pool objects' times apart, so that one running maximum serves them all.
            firsts = np.flatnonzero(is_first)
            began = tasks["submit"][firsts]
            lengths = np.maximum.reduceat(tasks["end"], firsts) - began
            shifts = (np.cumsum(lengths) - lengths - began)[np.cumsum(is_first) - 1]
            latest_end = np.maximum.accumulate(tasks["end"] + shifts)
            is_first[1:] |= (tasks["submit"] + shifts)[1:] > latest_end[:-1]
        return np.flatnonzero(is_first)

    def rows_of(self, round_number: int) -> Ints:
        return np.arange(self.counts[round_number]) + int(self.firsts[round_number])

    def sums(self, values: Ints | Floats) -> Floats:
        """Sum a value of each task over each round."""
        return np.add.reduceat(values.astype(float), self.firsts)

    def caller_of(self, row: int) -> PoolCallerEvent:
        return self.pool.callers[int(self.tasks["caller"][row])]

    def main_row(self, rows: Ints, weights: Ints | None = None) -> int:
        """Return the first of these rows whose caller has the most rows, or the most weight."""
        callers = self.tasks["caller"][rows]
        return int(rows[callers == np.bincount(callers, weights).argmax()][0])

    @cached_property
    def line_of_task(self) -> Ints:
        """For each task, a number that is equal for all that one line submitted."""
        lines: dict[object, int] = {}
        numbers = [lines.setdefault((c.file, c.line), len(lines)) for c in self.pool.callers]
        return np.asarray(np.array(numbers)[self.tasks["caller"]])

    def rounds_by_line(self, chosen: Ints) -> Iterator[Ints]:
        """Group these rounds by the line that submitted the first task of each."""
        return (rounds for _, rounds in split_by(self.line_of_task[self.firsts], chosen))

    @cached_property
    def cores(self) -> float:
        """How many cores the tasks can keep busy.

        Threads are limited by the time that they held the GIL. Without samples to show that, they
        get as many cores as they were seen to use.
        """
        cores = float(self.pool.machine["cores"])
        if not self._shares_a_gil:
            return cores
        if self.sampled:
            return self._cores_within_the_gil(self.sampled, np.arange(len(self.tasks)))
        alone, together = self._alone_and_together
        used = (self.tasks["cpu"].sum() - alone) / together if together else 0
        return min(cores, float(used)) if used > _IN_PARALLEL else 1.0

    def cores_if_concurrent(self, rows: Ints) -> tuple[float, str]:
        """Return the cores that tasks which took turns could use, and a sentence for the advice.

        Without samples, threads that never overlapped have not shown whether they hold the GIL.
        """
        if self.sampled and self._shares_a_gil:
            if self.sampled.holding_gil[rows].sum() > self.span[rows].sum() / 2:
                advice = " They hold the GIL, so also run them in processes."
                return float(self.pool.machine["cores"]), advice
            return self._cores_within_the_gil(self.sampled, rows), ""
        alone, together = self._alone_and_together
        if not self._shares_a_gil or together > _MIN_OVERLAP * alone:
            return self.cores, ""
        computes = self.tasks["cpu"][rows].sum() > self.span[rows].sum() / self.size
        advice = " If they hold the GIL, as pure Python does, also run them in processes."
        return float(self.pool.machine["cores"]), advice if computes else ""

    def _cores_within_the_gil(self, sampled: TaskStates, rows: Ints) -> float:
        most = self.tasks["cpu"][rows].sum() / max(1, sampled.holding_gil[rows].sum())
        return float(np.clip(most, 1, self.pool.machine["cores"]))

    @property
    def _shares_a_gil(self) -> bool:
        return not self.pool.uses_processes and bool(self.pool.machine.get("gil", True))

    @cached_property
    def _alone_and_together(self) -> tuple[int, int]:
        """The time in which exactly one task ran, and that in which several did."""
        starts, ends = np.sort(self.tasks["start"]), np.sort(self.tasks["end"])
        together = Spans.union(starts[1:], ends[:-1]).total
        return Spans.union(starts, ends).total - together, together

    def dependencies(self, rows: Ints) -> dict[int, list[int]]:
        """Map each task of one round to the tasks that it waits for, all as places in `rows`."""
        ids, edges = self.tasks["id"][rows].tolist(), self.pool.edges
        low, high = self._edge_ids.searchsorted([min(ids), max(ids) + 1])
        place_of = {task: place for place, task in enumerate(ids)}
        found: dict[int, list[int]] = {}
        for task, earlier in edges[low:high].tolist():
            if task in place_of and place_of.get(earlier, len(ids)) < place_of[task]:
                found.setdefault(place_of[task], []).append(place_of[earlier])
        return found

    @cached_property
    def _edge_ids(self) -> Ints:
        return self.pool.edges["id"].copy()

    def without_stragglers(self, rows: Ints) -> Floats:
        """Return the tasks' times if those far above their function's median were split up."""
        times = self.own_time[rows]
        for _, places in split_by(self.tasks["caller"][rows], np.arange(len(rows))):
            usual = np.median(times[places])
            long = places[times[places] > 2 * usual]
            times[long] = np.maximum(usual, times[long] / self.size)
        return times

    def finding(
        self, kind: str, cost: float, row: int, rounds: Ints, what: str, advice: str
    ) -> Finding:
        """Blame the line that submitted the task in `row`. `what` continues "In the pool, "."""
        caller = self.caller_of(row)
        where = f" that {PurePath(caller.file).name}:{caller.line} uses" if caller.file else ""
        if caller.library not in (None, "asyncio"):
            advice += (
                f" The tasks were submitted by {caller.library}, so this is possible only if it "
                "has a setting for it."
            )
        start, end = int(self.starts[rounds].min()), int(self.ends[rounds].max())
        run = self.pool.run
        alike = run.ran & (run.tasks["name"] == run.tasks["name"][self._row_in_run[row]])
        within = (run.tasks["start"] >= start) & (run.tasks["end"] <= end)
        return Finding(
            kind=kind,
            cost_ns=cost,
            message=f"In the {self._title}{where}, {what} {advice}",
            file=caller.file,
            line=caller.line,
            start_ns=self.pool.offset + start,
            end_ns=self.pool.offset + end,
            tasks=Tasks(run, np.flatnonzero(alike & within)),
        )

    @property
    def _title(self) -> str:
        kind = self.pool.kind
        if self.is_dask or self.is_joblib:
            library, _, variant = kind.partition(" ")
            return f"Dask scheduler ({variant})" if self.is_dask else f"{library} pool ({variant})"
        return "loky executor" if kind == pools.LOKY_EXECUTOR else kind


def schedule(
    times: Sequence[float], workers: int, dependencies: dict[int, list[int]] | None = None
) -> float:
    """Return how long these tasks take if each, in turn, goes to the first worker that is free."""
    free = [0.0] * min(workers, len(times))
    ends: list[float] = []
    for place, time in enumerate(times):
        start = free[0]
        if dependencies and place in dependencies:
            start = max(start, *(ends[earlier] for earlier in dependencies[place]))
        ends.append(start + time)
        heapq.heapreplace(free, start + time)
    return max(ends)
