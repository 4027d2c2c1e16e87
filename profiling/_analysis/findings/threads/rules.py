"""Applies the rules for sampled threads to a process."""

from collections.abc import Iterator

from stardial.profiling._analysis.findings.finding import Finding
from stardial.profiling._analysis.findings.threads import (
    compilation,
    garbage_collection,
    gil_bound,
    io_bound,
    lock_contention,
    memory_growth,
    serial_section,
)
from stardial.profiling._analysis.findings.threads.evidence import ThreadEvidence

_RULES = (
    serial_section.find,
    io_bound.find,
    lock_contention.find,
    gil_bound.find,
    garbage_collection.find,
    compilation.find,
    memory_growth.find,
)


def find_in_threads(evidence: ThreadEvidence) -> Iterator[Finding]:
    for rule in _RULES:
        yield from rule(evidence)
