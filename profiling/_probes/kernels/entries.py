"""The types of the entries under a report's `kernels` key."""

from typing import TypedDict


class SampleCounts(TypedDict):
    samples: int
    latency_samples: int
    """The samples in which the warp's scheduler issued nothing, so that the stall cost time."""


class ReasonEntry(SampleCounts):
    """The samples of one stall reason."""

    reason: str
    explanation: str
    cure: str


class LineEntry(SampleCounts):
    """The samples on one source line."""

    file: str | None
    line: int | None
    reasons: dict[str, int]
    """The number of samples for each stall reason."""


class PcEntry(LineEntry):
    """The samples at one instruction."""

    pc: int | None


class SourceEntry(TypedDict):
    """Consecutive lines of source code."""

    file: str
    first_line: int
    text: list[str]


class StallsEntry(TypedDict):
    """The stall samples of one kernel. Each list has the entry with the most samples first."""

    launches: int
    period: int
    total_samples: int
    dropped_samples: int
    reasons: list[ReasonEntry]
    lines: list[LineEntry]
    pcs: list[PcEntry]
    source: list[SourceEntry]


class TimingEntry(TypedDict):
    """The times of all launches of one kernel, whether or not a kernel probe measured them."""

    count: int
    total_ns: int
    """A probed launch counts as the median of the less disturbed ones with its grid and block."""
    median_ns: int
    slowed_by: str | None
    """The probe, "stalls" or "metrics", if the times had to be taken from launches under it."""
    blocks: int
    """Of its longest launch, as are the GPU's `multiprocessors`, `file` and `line`."""
    multiprocessors: int | None
    file: str | None
    line: int | None


class KernelEntry(TypedDict):
    """All measured launches of one kernel by one codelet. The four metrics are means."""

    name: str
    function: str
    codelet: str | None
    launches: int
    occupancy_limit: str | None
    instructions: float | None
    occupancy: float | None
    coalescence: float | None
    divergence: float | None
    stalls: StallsEntry | None
    timing: TimingEntry | None
    """It is `None` unless its launches were timed."""
    unavailable: dict[str, str]
    """Why each figure that was asked for is `None`."""
    estimated: dict[str, str]
    """Why each figure that is not exact is an estimate."""
