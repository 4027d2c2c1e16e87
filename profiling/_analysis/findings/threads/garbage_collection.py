"""Python's cycle collector ran for long, and no other Python code ran in its process meanwhile."""

from collections.abc import Iterator

import numpy as np

from stardial.profiling._analysis.arrays import Mask
from stardial.profiling._analysis.findings.finding import Finding
from stardial.profiling._analysis.findings.threads.evidence import ThreadEvidence
from stardial.profiling._analysis.findings.wording import mostly_at
from stardial.profiling._analysis.threads.purposes import Code
from stardial.profiling._base.text import duration

KIND = "garbage_collection"

_ADVICE = (
    "It runs after every few hundred new lists, dicts, tuples and instances, and now and then "
    "looks through all that exist. Call gc.set_threshold(1_000_000) at the start, or keep the data "
    "in fewer objects, such as NumPy arrays."
)
_ADVICE_FOR_CALLS = (
    "Each call looks through all the objects that exist. Call it less often, or call gc.freeze() "
    "once the long-lived objects have been made."
)


def find(evidence: ThreadEvidence) -> Iterator[Finding]:
    work = evidence.work
    # The program can do little about collections while a library is imported, or compiles.
    collecting = work.collecting & ~np.isin(work.codes, (Code.IMPORT, Code.COMPILER))
    collecting &= work.has_line | (work.time_in_tasks > 0)
    calls = [line.text is not None and "collect(" in line.text for line in work.process.lines]
    is_called = work.on_lines(calls)
    yield from _of_one_kind(evidence, collecting & is_called, _ADVICE_FOR_CALLS)
    yield from _of_one_kind(evidence, collecting & ~is_called, _ADVICE)


def _of_one_kind(evidence: ThreadEvidence, collecting: Mask, advice: str) -> Iterator[Finding]:
    work = evidence.work
    if not collecting.any():
        return
    spans, times = work.spans(collecting), work.timeline.durations * collecting
    # Other processes go on meanwhile, and so do threads that do not need the GIL.
    cost = spans.total * (times.sum() / work.time_in(spans, evidence.computing).sum())
    if cost < evidence.min_cost:
        return
    line = evidence.line_of(times)
    if times.sum() > spans.total:  # Several processes collected at once.
        took = f"{duration(times.sum())} in all"
    else:
        took = evidence.of_the_run(spans.total)
    text = f"Python's garbage collector ran for {took}{mostly_at(line)} {advice}"
    yield evidence.finding(KIND, float(cost), line, spans, text)
