"""Measures how much other programs use the cores that this process and its children may run on."""

import os
import sys

_BUSY_COLUMNS = 0, 1, 2, 5, 6  # user, nice, system, irq and softirq


def cpu_time() -> int | None:
    """Return the CPU time of other programs so far in nanoseconds, or `None` if it is unknown.

    A child counts as another program until it has ended and been waited for.
    """
    if sys.platform != "linux":
        return None
    cores = {f"cpu{number}" for number in os.sched_getaffinity(0)}
    try:
        with open("/proc/stat") as file:
            rows = [row for name, *row in map(str.split, file) if name in cores]
        ticks = sum(int(row[column]) for row in rows for column in _BUSY_COLUMNS)
    except (OSError, ValueError, IndexError):
        return None
    times = os.times()
    ours = times.user + times.system + times.children_user + times.children_system
    return round((ticks / os.sysconf("SC_CLK_TCK") - ours) * 1e9) if ticks else None
