"""A pool's tasks were so short that handing them over took much of the time."""

from collections.abc import Iterator

import numpy as np

from stardial.profiling._analysis.arrays import median
from stardial.profiling._analysis.findings.finding import Finding
from stardial.profiling._analysis.findings.pools.evidence import PoolEvidence
from stardial.profiling._base.text import count, duration
from stardial.profiling._format import pools
from stardial.profiling._loading.run import Ints

KIND = "tasks_too_small"

_MIN_TASKS = 100
_MIN_SHARE_OF_ROUNDS = 0.3
_SMALL_NS = 1_000_000  # A pool that adds more to each task is copying data, whatever the chunks.
_SLOW_SUBMISSIONS_NS = 200_000  # Submitting alone takes less, so the rest is the program's work.
_LONGEST_GIL_WAIT_NS = 100_000_000
_GOOD_TASK_NS = 20_000_000
_MIN_CHUNKS_PER_WORKER = 4


def find(evidence: PoolEvidence) -> Iterator[Finding]:
    tasks = evidence.tasks
    round_of_task = np.repeat(np.arange(len(evidence.firsts)), evidence.counts)
    for rounds in evidence.rounds_by_line(np.arange(len(evidence.firsts))):
        rows = np.flatnonzero(np.isin(round_of_task, rounds))
        usual = median(evidence.span[rows])
        if len(rows) < _MIN_TASKS or usual > _SMALL_NS:
            continue
        starts = (
            evidence.starts if evidence.pool.uses_processes else tasks["submit"][evidence.firsts]
        )
        length = float((evidence.ends - starts)[rounds].sum())
        cost = length - _needed(evidence, rows)
        if cost < _MIN_SHARE_OF_ROUNDS * length or cost > _SMALL_NS * len(rows):
            continue
        row = evidence.main_row(rows)
        what = (
            f"the overhead is large beside the work of {count(len(rows), 'task')}, mostly "
            f"'{evidence.caller_of(row).name}'. Their median time is {duration(usual)}, and the "
            f"pool added {duration(cost / len(rows))} to the run for each."
        )
        yield evidence.finding(KIND, cost, row, rounds, what, _advice(evidence, rounds, rows, row))


def _needed(evidence: PoolEvidence, rows: Ints) -> float:
    """Return the time that the tasks' own work, and making their arguments, would take anyway."""
    times, cpu = evidence.span[rows], evidence.tasks["cpu"][rows]
    if not evidence.pool.uses_processes:  # A few tasks lose the GIL to the submitting thread.
        usual = np.maximum(cpu, int(np.percentile(times, 95)))
        times = np.where(times < _LONGEST_GIL_WAIT_NS, np.minimum(times, usual), times)
    gap = 0 if evidence.is_joblib else median(np.diff(np.sort(evidence.tasks["submit"][rows])))
    producing = gap * len(rows) if gap > _SLOW_SUBMISSIONS_NS else 0
    return float(
        max(times.sum() / evidence.size, cpu.sum() / evidence.cores, times.max(), producing)
    )


def _advice(evidence: PoolEvidence, rounds: Ints, rows: Ints, row: int) -> str:
    if evidence.is_dask:
        return "Use larger chunks or partitions, or let each delayed call do many items."
    items = int(evidence.tasks["items"][rows].sum())
    # If some rounds are a single task, the program should submit the items of all rounds together.
    items_at_once = items / len(rounds) if evidence.counts[rounds].min() > 1 else items
    largest = items_at_once / (_MIN_CHUNKS_PER_WORKER * evidence.size)
    long_enough = _GOOD_TASK_NS * items / max(1, evidence.span[rows].sum())
    chunk = int(float(f"{max(2, min(largest, long_enough)):.1g}"))  # to one significant digit
    if evidence.is_joblib:
        return f"Pass batch_size={chunk}."
    if evidence.pool.kind == pools.THREAD_EXECUTOR:
        return f"Let each task loop over about {chunk:,} items. This executor ignores chunksize."
    if evidence.caller_of(row).is_map:
        return f"Pass chunksize={chunk}."
    return f"Submit them all with map(), and pass chunksize={chunk}."
