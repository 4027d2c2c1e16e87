"""A line copies much data through memory that is not pinned, or sends the same data many times."""

from collections.abc import Iterator

import numpy as np

from stardial.profiling._accounting.spans import Spans
from stardial.profiling._analysis.findings.finding import Finding
from stardial.profiling._analysis.findings.gpu.evidence import REPEATED, GpuEvidence
from stardial.profiling._analysis.findings.wording import place, quote
from stardial.profiling._analysis.gpu.idle import DISPATCH_NS, HOST_CODE
from stardial.profiling._base.text import count, duration, rate, size
from stardial.profiling._format.activity import PAGEABLE, PINNED, UPLOAD
from stardial.profiling._format.event_kind import NEVER
from stardial.profiling._loading.arrays import Ints

KIND = "pageable_copy"

_PINNED_SHARE_OF_LINK = 0.8  # Pinned copies reached 44 to 54 GB/s on a link of 63 GB/s.
_SLOW_LINK = 15.75e9  # PCIe 3 x16, assumed when the link is unknown, so as not to promise too much
_ENOUGH_BYTES = 16 << 20


def find(evidence: GpuEvidence) -> Iterator[Finding]:
    for line, copies in evidence.large_copies.items():
        found = [*_same_data(evidence, line, copies), *_pageable(evidence, line, copies)]
        yield from sorted(found, key=lambda finding: finding.cost_ns)[-1:]


def _same_data(evidence: GpuEvidence, line: int, copies: Ints) -> Iterator[Finding]:
    if (repeats := evidence.needless_uploads.get(line)) is None:
        return
    distinct = evidence.operations["nbytes"][np.setdiff1d(copies, repeats)].sum()
    source, cost = evidence.process.lines[line], _time_lost(evidence, line, repeats)
    text = (
        f"The GPU spent {duration(cost)} on {size(evidence.operations['nbytes'][repeats].sum())} "
        f"that it seems to have had already, going by samples of the bytes. {place(source)} sent "
        f"data again in {len(repeats):,} of its {count(len(copies), 'upload')}{quote(source)} "
        f"Copy those {size(distinct)} once, and keep them on the GPU."
    )
    yield evidence.finding(KIND, cost, source, _stretch(evidence, repeats), text)


def _pageable(evidence: GpuEvidence, line: int, copies: Ints) -> Iterator[Finding]:
    copies = copies[evidence.operations["host_memory"][copies] == PAGEABLE]
    if not len(copies):
        return
    rows, source = evidence.operations[copies], evidence.process.lines[line]
    nbytes, lost = rows["nbytes"].sum(), _time_lost(evidence, line, copies)
    pinned_rate, basis = _pinned_rate(evidence)
    uploads = 2 * rows["nbytes"][rows["kind"] == UPLOAD].sum() > nbytes
    if uploads:
        advice = (
            "Put the data in pinned memory to begin with: DataLoader(pin_memory=True) in PyTorch, "
            "cupyx.empty_pinned in CuPy, or cuda.pinned_array in Numba."
        )
    else:
        advice = (
            "Copy into one pinned array that you reuse: out.copy_(x) in PyTorch, x.get(out=out) in "
            "CuPy, or x.copy_to_host(out) in Numba."
        )
    text = (
        f"The GPU ran no kernel for {duration(lost)} while {place(source)} copied {size(nbytes)} "
        f"{'from' if uploads else 'to'} host memory that is not pinned{quote(source)} That is "
        f"{rate(nbytes * 1e9 / max(1, lost))}, against {rate(pinned_rate)} for pinned memory "
        f"({basis}). {advice}"
    )
    cost = lost - nbytes * 1e9 / pinned_rate
    if len(copies) >= REPEATED:  # Pinning memory takes longer than one copy does.
        yield evidence.finding(KIND, cost, source, _stretch(evidence, copies), text)


def _time_lost(evidence: GpuEvidence, line: int, copies: Ints) -> int:
    """Return the time in these copies, and in the line that made them, while no kernel ran."""
    calls = evidence.calls[evidence.activity.call_of_operation[copies]]
    rows, pieces = evidence.operations[copies], evidence.pieces
    # A library may stage the data, or fault the pages of a new array in, outside the copy itself.
    own = (evidence.line_of_piece == line) & (pieces.gaps != NEVER)
    own &= (pieces.causes != HOST_CODE) | (pieces.sampled_stacks > 0)
    own &= (pieces.starts >= calls["start"].min() - DISPATCH_NS) & (
        pieces.ends <= rows["end"].max()
    )
    spent = Spans.union(
        np.r_[calls["start"], rows["start"], pieces.starts[own]],
        np.r_[calls["end"], rows["end"], pieces.ends[own]],
    )
    return spent.total - evidence.timeline.kernels.overlap(spent)


def _pinned_rate(evidence: GpuEvidence) -> tuple[float, str]:
    """Return the bytes a second that pinned memory would reach, and where that figure is from."""
    rows = evidence.operations[np.concatenate([*evidence.large_copies.values()])]
    pinned = rows[rows["host_memory"] == PINNED]
    if pinned["nbytes"].sum() >= _ENOUGH_BYTES:
        time = max(1, (pinned["end"] - pinned["start"]).sum())
        return pinned["nbytes"].sum() * 1e9 / time, "measured in this run"
    if link := evidence.timeline.gpu.link_bytes_per_second:
        return _PINNED_SHARE_OF_LINK * link, "estimated from the PCIe link"
    return _PINNED_SHARE_OF_LINK * _SLOW_LINK, "assuming PCIe 3, since the link is unknown"


def _stretch(evidence: GpuEvidence, copies: Ints) -> tuple[int, int]:
    return int(evidence.operations["start"][copies[0]]), int(evidence.operations["end"][copies[-1]])
