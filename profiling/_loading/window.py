"""Cuts a loaded profile down to some stretches of its time, such as those inside a region.

The stretches are pushed together, as if the time between them had never passed:

    recorded    --task--|======task======|  |==task==|    |=task=|
    window                   [.......]         [...............]
    result                   |=task==|=task=|    |task|

So every analysis works on the result as it does on a whole profile. Whatever overlaps the window is
counted, but only with its time inside it. The first stretch stays where it was on the clock.
"""

from collections.abc import Sequence

import attrs
import numpy as np
from numpy.typing import ArrayLike, NDArray

from stardial.profiling._accounting.spans import Spans
from stardial.profiling._format.event_kind import NEVER
from stardial.profiling._loading.arrays import Ints, Rows
from stardial.profiling._loading.contents import Contents
from stardial.profiling._loading.pools import Pool
from stardial.profiling._loading.process import Process
from stardial.profiling._loading.run import Run, Track
from stardial.profiling._loading.threads import ThreadSamples

_Mask = NDArray[np.bool_]


def cut(contents: Contents, window: Spans) -> Contents:
    """Return what happened within a window, which is on the profile's clock and is not empty."""

    def overlapping(recordings: Sequence[Run | Process]) -> list[bool]:
        return [window.clipped(r.offset, r.offset + r.until).total > 0 for r in recordings]

    runs = zip(contents.runs, overlapping(contents.runs), strict=True)
    processes = zip(contents.processes, overlapping(contents.processes), strict=True)
    return contents._replace(
        runs=_without_lost_dependencies([_run(run, window) for run, kept in runs if kept]),
        processes=[_process(process, window) for process, kept in processes if kept],
    )


def original_times(window: Spans, times: Sequence[int], are_ends: bool) -> list[int]:
    """Return when instants in the result of `cut` really were."""
    passed = np.array(times, np.int64) - window.starts[0]
    ends = np.cumsum(window.ends - window.starts)
    places = ends.searchsorted(passed, "left" if are_ends else "right").clip(max=len(ends) - 1)
    originals: list[int] = (window.ends[places] - ends[places] + passed).tolist()
    return originals


class _Clock:
    """Converts the times of one recording."""

    def __init__(self, window: Spans, offset: int) -> None:
        self._spans = Spans(window.starts - offset, window.ends - offset)
        self._at_start = int(self._spans.before(np.zeros(1, np.int64))[0])
        self.offset = int(window.starts[0]) + self._at_start
        """The recording's new offset."""

    def __call__(self, times: ArrayLike) -> Ints:
        return self._spans.before(np.asarray(times, np.int64)) - self._at_start

    def at(self, time: int) -> int:
        return int(self([time])[0])

    def overlaps(self, starts: Ints, ends: Ints | None = None) -> _Mask:
        """Tell which intervals, or which instants, are at least partly inside the window."""
        after = starts + 1
        return self._spans.within(starts, after if ends is None else np.maximum(ends, after)) > 0

    def share(self, starts: Ints, ends: Ints) -> NDArray[np.float64]:
        """Return the part of each interval that is inside the window. An empty one is whole."""
        outside = ends - starts - self._spans.within(starts, ends)
        return np.asarray(1 - outside / np.maximum(1, ends - starts))

    def convert(self, rows: Rows, times: Sequence[str], amounts: Sequence[str] = ()) -> Rows:
        """Change rows in place. `amounts` are taken to accrue evenly from `start` to `end`."""
        share = self.share(rows["start"], rows["end"]) if amounts else 1
        for field in amounts:
            rows[field] = np.where(rows[field] == NEVER, NEVER, rows[field] * share)
        for field in times:
            rows[field] = np.where(rows[field] == NEVER, NEVER, self(rows[field]))
        return rows

    def intervals(self, rows: Rows, *amounts: str) -> Rows:
        inside = rows[self.overlaps(rows["start"], rows["end"])]
        return self.convert(inside, ("start", "end"), amounts)

    def of_tasks(self, tasks: Rows, ran: _Mask) -> _Mask:
        """Tell which tasks are in the window. One that never ran is judged by its submission."""
        return np.where(
            ran, self.overlaps(tasks["start"], tasks["end"]), self.overlaps(tasks["submit"])
        )

    def of_readings(self, times: Ints, owners: Ints) -> _Mask:
        """Tell which readings held inside the window. Each holds until its owner's next."""
        order = np.argsort(owners, kind="stable")
        untils = np.full(len(times), self._spans.ends[-1])
        has_next = np.diff(owners[order]) == 0
        untils[order[:-1][has_next]] = times[order[1:][has_next]]
        return self.overlaps(times, untils)


def _run(run: Run, window: Spans) -> Run:
    clock = _Clock(window, run.offset)
    kept = clock.of_tasks(run.tasks, run.ran)
    times = "submit", "ready", "pop", "popped", "start", "end", "released"
    tasks = clock.convert(run.tasks[kept], times, ("preempted", "flops", "cpu"))
    steps = run.steps[clock.overlaps(run.steps["submit"], run.steps["end"])]
    waits = clock.intervals(run.waits)
    amounts = {"links": ("tx", "rx"), "energy": ("joules",)}
    return attrs.evolve(
        run,
        alignment=run.alignment._replace(offset=clock.offset),
        until=clock.at(run.until),
        workers=[_track(track, clock) for track in run.workers],
        tasks=tasks,
        steps=clock.convert(steps, ("submit", "ready", "end")),
        waits=waits[np.isin(waits["id"], tasks["id"])],
        transfers=clock.intervals(run.transfers),
        edges=run.edges[np.isin(run.edges["id"], np.r_[tasks["id"], steps["id"]])],
        remote=run.remote[np.isin(run.remote["id"], tasks["id"])],
        counters={name: counts[kept] for name, counts in run.counters.items()},
        instrumented=run.instrumented[kept],
        kernel_times=np.minimum(run.kernel_times[kept], tasks["end"] - tasks["start"]),
        other_events={
            name: clock.intervals(rows, *amounts.get(name, ()))
            for name, rows in run.other_events.items()
        },
        totals={},
    )


def _track(track: Track, clock: _Clock) -> Track:
    edges = clock(track.edges)
    nonempty = np.diff(edges) > 0
    share = (edges[-1] - edges[0]) / max(1, track.edges[-1])
    return attrs.evolve(
        track,
        queued=track.queued and round(track.queued * share),
        edges=np.r_[edges[0], edges[1:][nonempty]],
        states=track.states[nonempty],
        dropped={},
    )


def _without_lost_dependencies(runs: list[Run]) -> list[Run]:
    if not any(len(run.remote) for run in runs):
        return runs
    ids = np.concatenate([run.tasks["id"] + run.first_id for run in runs])
    return [attrs.evolve(r, remote=r.remote[np.isin(r.remote["depends_on"], ids)]) for r in runs]


def _process(process: Process, window: Spans) -> Process:
    clock = _Clock(window, process.offset)
    operations, calls, samples = process.operations, process.calls, process.samples
    on_gpu = clock.overlaps(operations["start"], operations["end"])
    # A call from before the window stays, with no length, since it knows its operation's line.
    on_host = np.append(clock.overlaps(calls["start"], calls["end"]), False)
    on_host[process.call_of_operation[on_gpu]] = True
    readings = np.array([(each.time, each.device) for each in process.gpu_memory], np.int64)
    times, devices = readings.reshape(-1, 2).T
    held = zip(
        process.gpu_memory, clock(times).tolist(), clock.of_readings(times, devices), strict=True
    )
    stopped = process.status.stopped
    return attrs.evolve(
        process,
        offset=clock.offset,
        until=clock.at(process.until),
        status=process.status._replace(stopped=stopped and clock.at(stopped)),
        operations=clock.convert(operations[on_gpu], ("start", "end")),
        calls=clock.convert(calls[on_host[:-1]], ("start", "end")),
        samples=clock.convert(samples[clock.overlaps(samples["time"])], ("time",)),
        warm_stacks=process.stacks_launched_before(int(window.starts[0]) - process.offset),
        pools=[part for pool in process.pools if len((part := _pool(pool, clock)).records)],
        sampled=_sampled(process.sampled, clock),
        gpu_memory=[each._replace(time=time) for each, time, kept in held if kept],
        regions=clock.intervals(process.regions),
        uncounted_until=clock.at(process.uncounted_until),
        totals={},
    )


def _pool(pool: Pool, clock: _Clock) -> Pool:
    records = pool.records[clock.of_tasks(pool.records, pool.records["pid"] != 0)]
    records["submitter_cpu"][~clock.overlaps(records["submit"])] = NEVER
    longest = records["start"] + records["before_longest"]
    records["before_longest"] = clock(longest) - clock(records["start"])
    records["longest"] = clock(longest + records["longest"]) - clock(longest)
    edges, ids = pool.edges, records["id"]
    return attrs.evolve(
        pool,
        records=clock.convert(records, ("submit", "start", "end"), ("cpu",)),
        edges=edges[np.isin(edges["id"], ids) & np.isin(edges["depends_on"], ids)],
        offset=clock.offset,
        first_caller=pool.first_caller,
    )


def _sampled(sampled: ThreadSamples, clock: _Clock) -> ThreadSamples:
    usage = sampled.usage.copy()
    lives = np.array([(each.start, each.until) for each in sampled.processes], np.int64)
    starts, untils = lives.reshape(-1, 2).T
    held = clock.of_readings(usage["time"], usage["process"])
    held &= clock.overlaps(usage["time"], untils[usage["process"]])

    # These fields only ever rise, and a rise outside the window does not count.
    order = np.argsort(usage["process"], kind="stable")
    inside = clock.overlaps(usage["time"][order])
    same_process = np.diff(usage["process"][order], prepend=-1) == 0
    peaks = usage["peak"][order]
    usage["peak"][order] = peaks * (inside & (peaks > np.roll(peaks, 1) * same_process))
    for field in ("library_cpu", "python_cpu_ms"):
        usage[field][order] = np.cumsum(
            np.diff(usage[field][order], prepend=0) * (inside & same_process)
        )
    lived = zip(sampled.processes, clock(starts).tolist(), clock(untils).tolist(), strict=True)
    return attrs.evolve(
        sampled,
        processes=[each._replace(start=start, until=until) for each, start, until in lived],
        intervals=clock.intervals(sampled.intervals),
        usage=clock.convert(usage[held], ("time",)),
    )
