"""Finds the dependencies between Dask tasks, within a run and across runs, from their keys."""

import bisect
from collections import defaultdict
from collections.abc import Iterable, Sequence

import attrs
import numpy as np

from stardial.profiling._format.codes import SUCCEEDED
from stardial.profiling._loading.run import Rows, Run, rows_of


def resolve_keys(runs: Sequence[Run], keys: Sequence[Rows], needs: Sequence[Rows]) -> list[Run]:
    """Return the runs with the dependencies that their keys imply.

    `keys` has, for each run, the key that each task computed, and `needs` has the keys that each
    task read. Dask computes a key again after its worker dies, so several tasks may have made it.
    A task depends on the last of them, in any run, to end before the task started.
    """
    makers: dict[int, list[tuple[int, int, int]]] = defaultdict(list)
    for place, (run, made) in enumerate(zip(runs, keys, strict=True)):
        for number, key, end in _with_times(run, made, "end", run.tasks["outcome"] == SUCCEEDED):
            makers[key].append((end - (run.alignment.error or 0), place, number))
    for found in makers.values():
        found.sort()

    resolved = []
    for place, (run, needed) in enumerate(zip(runs, needs, strict=True)):
        local, remote = [], []
        for number, key, start in _with_times(run, needed, "start", run.ran):
            found = makers.get(key, [])
            # Each maker is an end, a run and an id. `len(runs)` sorts after any with an equal end.
            if before := bisect.bisect(found, (start + (run.alignment.error or 0), len(runs))):
                _, other, maker = found[before - 1]
                if other == place:
                    local.append((number, maker))
                else:
                    remote.append((number, runs[other].first_id + maker))
        edges = np.sort(np.concatenate([run.edges, np.array(local, run.edges.dtype)]), order="id")
        resolved.append(attrs.evolve(run, edges=edges, remote=np.array(remote, run.edges.dtype)))
    return resolved


def _with_times(run: Run, rows: Rows, time: str, wanted: Rows) -> Iterable[tuple[int, int, int]]:
    """Yield (id, key, time on the profile's clock) for the rows whose task ran and is wanted."""
    tasks = run.tasks[["id", time]][wanted & run.ran]
    rows = rows[np.isin(rows["id"], tasks["id"])]
    times = tasks[time][np.searchsorted(tasks["id"], rows["id"])] + run.offset
    return ((*row, at) for row, at in zip(rows_of(rows, "id", "key"), times.tolist(), strict=True))
