"""Shares each device's measured energy among the tasks that ran on it."""

import numpy as np

from stardial.profiling._accounting.bus_account import HOST, node_name
from stardial.profiling._accounting.spans import Spans
from stardial.profiling._analysis.arrays import Floats
from stardial.profiling._loading.run import Ints, Run


def device_name(run: Run, node: int) -> str:
    return run.label + ("CPU packages" if node == HOST else node_name(node))


def task_joules(run: Run) -> Floats:
    """Estimate each task's energy. The estimate is NaN if the samples do not cover the task.

    Power is taken to be constant within a sample. The energy that the device used while any task
    ran on it is shared among those tasks, in proportion to their time in that sample.
    """
    joules = np.full(len(run.tasks), np.nan)
    # CPU workers come first, on node 0. Each CUDA worker after them has the next node.
    node_of_worker = np.cumsum([track.kind == "cuda" for track in run.workers])
    for node in np.unique(run.energy["node"]).tolist():
        samples = run.energy[run.energy["node"] == node]
        low, high = samples["start"], samples["end"]  # the bounds of each sample
        rows = np.flatnonzero(run.ran & (node_of_worker[run.tasks["worker"]] == node))
        starts, ends = run.tasks["start"][rows], run.tasks["end"][rows]
        busy_share = Spans.union(starts, ends).within(low, high) / np.maximum(1, high - low)
        task_time = _time_before(starts, ends, high) - _time_before(starts, ends, low)
        joules_per_task_ns = samples["joules"] * busy_share / np.maximum(1, task_time)
        # The energy that one task would have used up to each edge, had it run all the time.
        cumulative = np.cumsum(np.c_[np.zeros(len(low)), joules_per_task_ns * (high - low)])
        edges = np.c_[low, high].ravel()
        covered = Spans.union(low, high).within(starts, ends) == ends - starts
        used = np.interp(ends, edges, cumulative) - np.interp(starts, edges, cumulative)
        joules[rows[covered]] = used[covered]
    return joules


def _time_before(starts: Ints, ends: Ints, instants: Ints) -> Ints:
    """Return, for each instant, the total time before it of intervals that may overlap."""

    def time_since(edges: Ints) -> Ints:
        edges = np.sort(edges)
        passed = np.searchsorted(edges, instants)
        # This may overflow, but the overflows cancel in the difference below.
        return np.asarray(passed * instants - np.r_[0, np.cumsum(edges)][passed])

    return time_since(starts) - time_since(ends)
