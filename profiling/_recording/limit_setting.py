"""Reads `STARDIAL_TRACE_LIMIT`. Every runtime checks it, so it does not load the trace writer."""

from stardial.profiling._base import environment

_DEFAULT_MIB = 2048
_MAX_MIB = 2**30


def in_bytes() -> int:
    """Return the limit, or raise `ValueError`."""
    return min(environment.count("TRACE_LIMIT", 1) or _DEFAULT_MIB, _MAX_MIB) * 2**20
