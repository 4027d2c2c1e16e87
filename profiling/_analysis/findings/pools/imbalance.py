"""Some of a pool's workers ran out of tasks while others were still busy with long ones.

Each round is scheduled again with each of three fixes, and the easiest good one is recommended.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stardial.profiling._analysis.arrays import median
from stardial.profiling._analysis.findings.finding import Finding
from stardial.profiling._analysis.findings.pools.evidence import PoolEvidence, schedule
from stardial.profiling._analysis.findings.wording import LONGER, MORE_TASKS
from stardial.profiling._base.text import count, duration
from stardial.profiling._format.pools import MAX_PIECES
from stardial.profiling._loading.run import Ints

KIND = "imbalance"

_GOOD_ENOUGH = 0.6  # An easier fix is preferred if it saves this share of what the best one does.
_MIN_SHARE_OF_ROUNDS = 0.1  # Any real tasks differ a little, and leave a short tail.
_TASK_OVERHEAD_NS = 100_000  # about what one more task adds to a worker process's time


class _Savings(NamedTuple):
    """The time that each fix would save in one round, with the easiest fix first."""

    smaller_chunks: float = 0
    longest_first: float = 0
    split_tasks: float = 0


def find(evidence: PoolEvidence) -> Iterator[Finding]:
    lengths = evidence.ends - evidence.starts
    for rounds in evidence.rounds_by_line(_candidates(evidence)):
        savings = np.array([_savings(evidence, number) for number in rounds.tolist()]).clip(0)
        totals = savings.sum(axis=0)
        column = int(np.argmax(totals >= _GOOD_ENOUGH * totals.max()))  # the first that is good
        fix, cost = _Savings._fields[column], float(totals[column])
        if cost < _MIN_SHARE_OF_ROUNDS * lengths[rounds].sum():
            continue
        rows = evidence.rows_of(rounds[savings[:, column].argmax()])
        row = int(rows[evidence.own_time[rows].argmax()])
        example, advice = _explain(evidence, rows, row, fix)
        what = f"some workers ran out of tasks while others were still busy. {example}"
        yield evidence.finding(KIND, cost, row, rounds, what, advice)


def _candidates(evidence: PoolEvidence) -> Ints:
    """Return the rounds that were submitted as a batch, and have a task long enough to matter."""
    tasks, firsts, lengths = evidence.tasks, evidence.firsts, evidence.ends - evidence.starts
    sent_together = evidence.span * tasks["items"] if evidence.is_dask else evidence.span
    is_map = np.array([caller.is_map for caller in evidence.pool.callers], bool)[tasks["caller"]]
    last_submit = np.maximum.reduceat(tasks["submit"], firsts)
    is_batch = is_map[firsts] | (last_submit - evidence.starts < lengths / 4)
    has_long_task = np.maximum.reduceat(sent_together, firsts) > lengths / 50
    has_several_items = evidence.sums(tasks["items"]) > 1
    return np.flatnonzero(is_batch & has_long_task & has_several_items & (evidence.size > 1))


def _savings(evidence: PoolEvidence, round_number: int) -> _Savings:
    rows, size = evidence.rows_of(round_number), evidence.size
    tasks, times = evidence.tasks[rows], evidence.own_time[rows].tolist()
    length = evidence.ends[round_number] - evidence.starts[round_number]
    in_chunks = tasks["items"].max() > 1
    dependencies = evidence.dependencies(rows) if evidence.is_dask else None
    one_by_one = schedule(times, size, dependencies)
    current = length if evidence.is_dask and in_chunks else min(length, one_by_one)
    if current < length / 2:
        return _Savings()  # The round was slow for another reason than the lengths of its tasks.

    def saving(new_length: float) -> float:
        return float(current - max(new_length, tasks["cpu"].sum() / evidence.cores))

    if dependencies is not None:
        chain = schedule(evidence.without_stragglers(rows).tolist(), len(rows), dependencies)
        even = max(chain, sum(times) / min(size, len(rows)))
        unchunked = saving(one_by_one) if in_chunks else 0
        return _Savings(smaller_chunks=unchunked, split_tasks=saving(even))
    even = sum(times) / min(size, tasks["items"].sum())
    if in_chunks:
        in_pieces = schedule(_pieces(evidence, rows), size)
        return _Savings(smaller_chunks=saving(in_pieces), split_tasks=saving(even))
    reordered = schedule(sorted(times, reverse=True), size)
    return _Savings(longest_first=saving(reordered), split_tasks=saving(even))


def _pieces(evidence: PoolEvidence, rows: Ints) -> list[float]:
    """Cut each chunk into the pieces in which it was timed. Only the longest is known exactly."""
    overhead = _TASK_OVERHEAD_NS if evidence.pool.uses_processes else 0
    pieces: list[float] = []
    fields = ["items", "start", "end", "before_longest", "longest"]
    scales = (evidence.own_time[rows] / evidence.span[rows].clip(1)).tolist()
    chunks = evidence.tasks[fields][rows].tolist()
    for (items, start, end, before, longest), scale in zip(chunks, scales, strict=True):
        items_per_piece = math.ceil(items / MAX_PIECES)
        others = math.ceil(items / items_per_piece) - 1
        usual = max(0, end - start - longest) / max(1, others)
        earlier = min(others, max(0, round(before / usual))) if usual else 0
        times = [usual] * earlier + [longest] + [usual] * (others - earlier)
        pieces += [scale * time for time in times]
    return [piece + overhead for piece in pieces]


def _explain(evidence: PoolEvidence, rows: Ints, row: int, fix: str) -> tuple[str, str]:
    """Return an example and advice, given one round and its longest task."""
    name, items = evidence.caller_of(row).name, int(evidence.tasks["items"][row])
    # Compare it with its own kind, since Dask's graphs have many tasks that only pass data on.
    alike = rows[evidence.tasks["caller"][rows] == evidence.tasks["caller"][row]]
    times = evidence.own_time[alike if len(alike) > 1 else rows]
    usual, tasks, workers = median(times), count(len(times), "task"), count(evidence.size, "worker")
    if fix == "split_tasks" and evidence.own_time[row] < LONGER * usual:
        example = f"{tasks} of about {duration(usual)} ran on {workers}."
        return f"No task is much longer than the others: {example}", MORE_TASKS
    advice = _advice(evidence, rows, fix)
    if evidence.is_dask and fix == "smaller_chunks":
        most = int(evidence.tasks["items"][rows].max())
        return f"Dask sent up to {most:,} tasks of '{name}' to one worker at a time.", advice
    task = "task of"
    if items > 1 and not evidence.is_dask:
        task = f"{'batch' if evidence.is_joblib else 'chunk'} of {count(items, 'call')} of"
    example = (
        f"One {task} '{name}' took {duration(evidence.own_time[row])}, against a median of "
        f"{duration(usual)} over {tasks} on {workers}."
    )
    return example, advice


def _advice(evidence: PoolEvidence, rows: Ints, fix: str) -> str:
    if fix == "longest_first":
        return "Submit the longest tasks first, so that the short ones fill the gaps."
    if fix == "split_tasks":
        return "Split the long tasks into several shorter ones."
    if evidence.is_dask:
        return "Pass chunksize=1 to compute(), so that each task goes to a free worker."
    setting = "batch_size" if evidence.is_joblib else "chunksize"
    items = math.ceil(evidence.tasks["items"][rows].max() / MAX_PIECES)
    return f"Pass {setting}={items}, so that the workers share the slow items."
