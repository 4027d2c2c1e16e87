"""The program allocates and frees device or pinned memory again and again.

A pool that grows at the start allocates too, but it frees nothing, and that time cannot be saved.
A library that starts up frees too, and so does a program that ends, but each does so all at once.
So this rule needs frees with work for the GPU between them, and counts from the second of those.
"""

import re
from collections.abc import Iterator

import numpy as np

from stardial.profiling._analysis.findings.finding import Finding
from stardial.profiling._analysis.findings.gpu.evidence import REPEATED, GpuEvidence, heaviest
from stardial.profiling._analysis.findings.wording import place, quote
from stardial.profiling._analysis.gpu.idle import ALLOCATING
from stardial.profiling._base.text import count
from stardial.profiling._format.activity import ALLOCATE_CALL, COPY_CALL, FREE_CALL
from stardial.profiling._format.event_kind import NEVER

KIND = "gpu_allocation"

_EMPTIES_A_POOL = re.compile(r"empty_cache|free_all_blocks")


def find(evidence: GpuEvidence) -> Iterator[Finding]:
    pieces, kinds, lines = evidence.pieces, evidence.calls["kind"], evidence.line_of_call
    frees = np.flatnonzero((kinds == FREE_CALL) & (lines != NEVER))
    # Frees with no launch, memset or copy between them are one burst. Find the first of each.
    _, firsts = np.unique(np.cumsum(kinds <= COPY_CALL)[frees], return_index=True)
    if len(firsts) < REPEATED:
        return
    chosen = (pieces.causes == ALLOCATING) & (evidence.line_of_piece != NEVER)
    chosen &= (pieces.gaps != NEVER) & (pieces.calls >= frees[firsts[1]])
    if not chosen.any():
        return
    # A free waits until the GPU has no work left, so the rest of that gap is lost to it as well.
    whole_gaps = np.isin(pieces.gaps, pieces.gaps[chosen]) & (pieces.causes <= ALLOCATING)
    cost = evidence.time_of(np.flatnonzero(whole_gaps))

    allocations = np.flatnonzero((kinds == ALLOCATE_CALL) & (lines != NEVER))
    freeing = evidence.process.lines[heaviest(lines[frees], np.ones(len(frees), np.int64))]
    if _EMPTIES_A_POOL.search(freeing.text or "") or not len(allocations):
        line, action = freeing, "gives memory back to the driver"
        advice = "Remove that call, so that the library's pool can use the memory again."
    else:
        times = evidence.calls["end"][allocations] - evidence.calls["start"][allocations]
        line, action = evidence.process.lines[heaviest(lines[allocations], times)], "allocates most"
        advice = "Allocate once, before the loop, and reuse the array; or use a memory pool."
    text = (
        f"{evidence.describe_idle(cost)} during {count(len(allocations), 'allocation')} and "
        f"{count(len(frees), 'free')} of GPU or pinned memory. {place(line)} {action}{quote(line)} "
        f"{advice}"
    )
    yield evidence.finding(KIND, cost, line, evidence.stretch_of(np.flatnonzero(chosen)), text)
