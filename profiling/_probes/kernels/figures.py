"""Defines what can be asked of a launch, and computes its figures from the raw readings."""

import operator
from collections.abc import Iterable, Mapping
from typing import Any, Final, NamedTuple

import attrs

from stardial.profiling._base.environment import names_in
from stardial.profiling._format.kernels.records import Launch

METRICS: Final[tuple[str, ...]] = ("instructions", "occupancy", "coalescence", "divergence")
"""The metrics, in the order of their ids in the control files."""
COUNTED: Final = frozenset(METRICS) - {"occupancy"}
"""The metrics that need instruction counting, which slows the kernel down."""
PERIOD: Final = 4096
"""The default number of cycles between an SM's stall samples."""

_OTHER_PROBE = "the two probes take turns, and the other measured this launch; launch it again"
_NO_RECORDS = "CUPTI gave no records; launch the kernel once before the probe starts, and try again"
_NO_SAMPLES = "the kernel ended before any sample was taken; give it more work, or a shorter period"
_UPPER_BOUND = "an upper bound: CUPTI counts the threads that were on, and not their warps"


class Request(NamedTuple):
    """What one listener wants measured of a launch."""

    metrics: frozenset[str] = frozenset()
    period: int | None = None
    """The cycles between stall samples, or `None` for no sampling."""
    warp_level: bool = True
    exclude_pred_off: bool = False


def checked_metrics(given: str | Iterable[str]) -> frozenset[str]:
    names = frozenset(name.lower() for name in names_in(given, "metrics"))
    if not names or not names <= set(METRICS):
        raise ValueError(f"metrics must be some of {', '.join(METRICS)}, not {given!r}")
    return names


def checked_period(cycles: int) -> int:
    if operator.index(cycles) not in (1 << power for power in range(5, 32)):
        raise ValueError(f"period must be a power of two, from 32 to 2**31 cycles, not {cycles}")
    return operator.index(cycles)


def fill(launch: Launch, request: Request, found: Mapping[str, Any], failure: str | None) -> Launch:
    """Return `launch` with the requested figures, and a reason for each one that is missing.

    `found` holds the raw readings: possibly `occupancy`, and either `stalls` or `counts`.
    """
    fields: dict[str, Any] = {}
    unavailable: dict[str, str] = {}
    if request.period:
        if (stalls := found.get("stalls")) is not None and stalls.total_samples:
            fields["stalls"] = stalls
        else:
            unavailable["stalls"] = failure or (_NO_SAMPLES if "stalls" in found else _OTHER_PROBE)
    if "occupancy" in request.metrics:
        if "occupancy" in found:
            fields["occupancy"], fields["occupancy_limit"] = found["occupancy"]
        else:
            unavailable["occupancy"] = failure or _NO_RECORDS
    if wanted := [name for name in METRICS if name in request.metrics & COUNTED]:
        if (counts := found.get("counts")) is not None and counts["warp_instructions"]:
            fields |= {"counts": counts} | _from_counts(counts, request, wanted, unavailable)
        else:
            reason = failure or (_NO_RECORDS if "counts" in found else _OTHER_PROBE)
            unavailable |= dict.fromkeys(wanted, reason)
    return attrs.evolve(launch, **fields, unavailable=unavailable)


def is_from_alternation(reason: str) -> bool:
    """Return whether a figure is missing only because the other probe measured the launch."""
    return reason == _OTHER_PROBE


def _from_counts(
    counts: Mapping[str, int], request: Request, wanted: list[str], unavailable: dict[str, str]
) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    if "instructions" in wanted:
        level = "warp" if request.warp_level else "thread"
        fields["instructions"] = counts[f"{level}_instructions{'_on' * request.exclude_pred_off}"]
        if request.warp_level and request.exclude_pred_off and counts["warp_instructions_unsure"]:
            fields["estimated"] = {"instructions": _UPPER_BOUND}
    if "coalescence" in wanted:
        if counts["sectors"]:
            fields["coalescence"] = counts["ideal_sectors"] / counts["sectors"]
        else:
            unavailable["coalescence"] = "the kernel made no access to global memory"
    if "divergence" in wanted:
        branches = counts["divergent_branches"] + counts["uniform_branches"]
        fields["divergence"] = counts["divergent_branches"] / max(1, branches)
    return fields
