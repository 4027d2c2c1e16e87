"""Describes the machine, its clocks and the running program, for storing in a profile."""

import contextlib
import ctypes
import math
import os
import platform
import sys
import time
from pathlib import Path
from typing import Any

from stardial.profiling._base import containers
from stardial.profiling._base.clock import Clock, host_clock

_UNSYNCHRONISED = 5  # TIME_ERROR
_MAX_ERROR_US = 3  # the place of `maxerror` in `struct timex`
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_TIME_NAMESPACE = Path("/proc/self/timens_offsets")


def core_count() -> int:
    """Return the cores that this process can keep busy, given its affinity and its CPU quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quota = containers.cpu_quota()
    return min(cores or 1, sys.maxsize if quota is None else math.ceil(quota))


def processor() -> str:
    """Return the CPU's model name, under which the performance models of CPU workers are stored."""
    with contextlib.suppress(OSError), open("/proc/cpuinfo", errors="replace") as lines:
        for line in lines:
            if line.startswith(("model name", "CPU part")):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def describe(gpus: list[str]) -> dict[str, Any]:
    return {
        "host": platform.node(),
        "system": f"{platform.system()} {platform.release()} {platform.machine()}",
        "cores": core_count(),
        "gpus": gpus,
        "python": platform.python_version(),
        "numpy": getattr(sys.modules.get("numpy"), "__version__", None),
        "stardial": version("stardial"),
        "gil": has_gil(),
        "wall_clock_error_ns": _wall_clock_error(),
        "pid": os.getpid(),
        "program": _program(),
    }


def _program() -> str:
    """Name the script or the module, but none of its arguments, which may hold secrets."""
    if sys.argv[:1] == ["-m"]:  # Python has yet to find the module.
        return sys.orig_argv[-len(sys.argv)].removeprefix("-m")
    return Path(sys.argv[0]).name if sys.argv else ""


def version(distribution: str) -> str | None:
    from importlib import metadata  # slow to import, and seldom needed

    return next((found.version for found in metadata.distributions(name=distribution)), None)


def has_gil() -> bool:
    return bool(getattr(sys, "_is_gil_enabled", lambda: True)())


def wall_clock_at(instant: int, clock: Clock) -> int:
    """Convert a recent instant to Unix time. With an injected clock, return the present time."""
    return time.time_ns() - (clock() - instant if clock is host_clock else 0)


def _wall_clock_error() -> int | None:
    """Return the kernel's bound on the wall clock's error, or `None` without NTP or PTP."""
    if sys.platform != "linux":
        return None
    timex = (ctypes.c_long * 64)()  # with all fields zero, the call only reads
    state = ctypes.PyDLL(None).adjtimex(timex)
    return 1000 * int(timex[_MAX_ERROR_US]) if 0 <= state < _UNSYNCHRONISED else None


def clock_identity(clock: Clock) -> str | None:
    """Return a string that is equal for two runs if their timestamps can be compared directly."""
    if clock is host_clock and _BOOT_ID.exists():
        identity, offset = f"monotonic {_BOOT_ID.read_text().strip()}", _monotonic_offset()
        return f"{identity} {offset:+}" if offset else identity
    return None


def _monotonic_offset() -> int:
    """Return the nanoseconds that a container's time namespace adds to the clock, or 0."""
    with contextlib.suppress(OSError, ValueError):
        _, seconds, nanoseconds = _TIME_NAMESPACE.read_text().split()[:3]
        return int(seconds) * 10**9 + int(nanoseconds)
    return 0
