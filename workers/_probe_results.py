"""What the hooks measure about one execution of a task."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from stardial.profiling._format.kernels.records import Launch
    from stardial.profiling._probes.counters.thread_counters import Counts


class ProbeResults(NamedTuple):
    counts: Counts | None = None
    """The CPU events, on a CPU worker."""
    instrumented: bool = False
    """Whether a kernel probe slowed the body down."""
    launches: Sequence[Launch] = ()
