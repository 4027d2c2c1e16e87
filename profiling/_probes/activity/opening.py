"""Decides whether GPU activity can be recorded in this process, and says why if it cannot."""

import contextlib
from typing import TYPE_CHECKING

from stardial.profiling._base import environment
from stardial.profiling._base.errors import ProbeUnavailable
from stardial.profiling._probes.activity import devices
from stardial.profiling._probes.extension import NO_COMPILER, native_module

if TYPE_CHECKING:
    from stardial.profiling._probes.activity.probe import ActivityStream

_MAX_SAMPLE_RATE = 10_000
_NEEDS_CONCURRENCY = (
    "a process that counts instructions can record activity or measure preemption, but not both; "
    "to keep the record, set STARDIAL_PREEMPTION=off and use no PreemptionMonitor"
)
_is_serial = False


def open_stream() -> "ActivityStream":
    """Start recording GPU activity, and return a stream of the records.

    Raises `ProbeUnavailable` with the reason, or `ValueError` for a wrong setting.
    """
    wanted, _ = settings()
    if not wanted:
        raise ProbeUnavailable("the ACTIVITY setting is off")
    if devices.driver() is None:
        raise ProbeUnavailable("this machine has no CUDA driver")
    if native_module() is None:
        raise ProbeUnavailable(NO_COMPILER)
    from stardial.profiling._probes.activity.probe import ActivityStream

    return ActivityStream()


def serialise_kernels() -> None:
    """Have every recording in this process, from now on, run kernels one at a time.

    CUPTI counts no instructions while it records concurrent kernels. Once it is set up for
    counting, it refuses to record them ever again.
    """
    global _is_serial
    if native_module() is not None:
        from stardial.profiling._probes.activity.probe import the_probe

        with contextlib.suppress(ProbeUnavailable):
            the_probe().serialise_kernels()
            _is_serial = True


def allow_concurrent_kernels() -> None:
    """End for good any recording that runs kernels one at a time. Cheap if there is none.

    A kernel that watches for preemption would hold up the kernels that it is to run beside.
    """
    global _is_serial
    if _is_serial:
        from stardial.profiling._probes.activity.probe import the_probe

        the_probe().end_for_good(_NEEDS_CONCURRENCY, _NEEDS_CONCURRENCY)
        _is_serial = False


def settings(default_sample_rate: int = 0) -> tuple[bool, int]:
    """Return `STARDIAL_ACTIVITY` and `STARDIAL_SAMPLE_RATE`."""
    rate = environment.count("SAMPLE_RATE", 0)
    if rate is not None and rate > _MAX_SAMPLE_RATE:
        raise environment.refuse("SAMPLE_RATE", f"at most {_MAX_SAMPLE_RATE}")
    return environment.switch(
        "ACTIVITY"
    ) is not False, default_sample_rate if rate is None else rate
