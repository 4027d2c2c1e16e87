"""The workers of a Dask scheduler were idle because each task had to wait for the one before it."""

from collections.abc import Iterator

import numpy as np

from stardial.profiling._analysis.findings.finding import Finding
from stardial.profiling._analysis.findings.pools.evidence import PoolEvidence
from stardial.profiling._analysis.longest_path import longest_path
from stardial.profiling._base.text import count, duration
from stardial.profiling._loading.run import Ints

KIND = "serial_chain"


def find(evidence: PoolEvidence) -> Iterator[Finding]:
    if not len(evidence.pool.edges) or evidence.size < 2:
        return
    for rounds in evidence.rounds_by_line(np.flatnonzero(evidence.counts > 1)):
        chains = [_chain(evidence, evidence.rows_of(number)) for number in rounds.tolist()]
        _, path = max(chains, key=lambda chain: chain[0])
        row = evidence.main_row(path, evidence.span[path])
        what = (
            "workers were idle because each task had to wait for the one before it. A chain of "
            f"{count(len(path), 'task')}, mostly '{evidence.caller_of(row).name}', took "
            f"{duration(evidence.span[path].sum())}, and more workers cannot shorten it."
        )
        advice = "Make those tasks independent of each other, and combine their results at the end."
        _, about_the_gil = evidence.cores_if_concurrent(path)
        total_cost = sum(cost for cost, _ in chains)
        yield evidence.finding(KIND, total_cost, row, rounds, what, advice + about_the_gil)


def _chain(evidence: PoolEvidence, rows: Ints) -> tuple[float, Ints]:
    """Return the time that a graph's longest chain adds to its run, and the rows of that chain."""
    times = evidence.without_stragglers(rows).astype(np.int64)  # Stragglers count as imbalance.
    dependents = sorted(evidence.dependencies(rows).items())
    path = longest_path(times, dependents, prefer_last_end=True)
    cores, _ = evidence.cores_if_concurrent(rows)
    time_if_independent = max(
        evidence.span[rows].sum() / evidence.size,
        evidence.tasks["cpu"][rows].sum() / cores,
        times.max(),
    )
    return max(0.0, float(times[path].sum() - time_if_independent)), rows[path]
