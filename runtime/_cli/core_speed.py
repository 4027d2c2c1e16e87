"""Measures how fast the cores are while a program runs on them.

A virtual core shares its hardware with other machines, and can run Python at half its usual speed
for seconds at a time. Nothing in the system's accounts shows that. So `stardial run --repeat` times
a fixed loop many times during each execution, and `diff` takes the result into account.

Each core slows down on its own, so the loop runs on a core that the program is using at that
moment. It is written in Python because a native loop of arithmetic hardly notices a neighbour: one
took 1.2 times as long while Python code took twice as long.
"""

import bisect
import contextlib
import os
import random
import time
from array import array

from stardial.profiling._base.clock import host_clock

_PERIOD = 0.01  # seconds
_MAX_SHARE_OF_A_CORE = 0.03
_MIN_TIMINGS = 5
_LOOK_FOR_CHILDREN_EVERY = 10  # measurements
_STATE, _PARENT, _CORE = 0, 1, 36  # fields of a `stat` file, counted from the end of the name


class SpeedProbe:
    """Times the loop on the cores of one program and its descendants. It needs Linux's /proc."""

    def __init__(self) -> None:
        self._instants, self._timings = array("q"), array("q")
        self._is_ours: dict[int, bool] = {}
        self._processes: list[int] = []
        self._calls = 0

    def measure(self, pid: int) -> float:
        """Time the loop if the program is computing. Return the seconds until the next call."""
        began = time.thread_time()
        with contextlib.suppress(OSError):
            if self._calls % _LOOK_FOR_CHILDREN_EVERY == 0:
                self._find_descendants(pid)
            if (core := _core_in_use(self._processes)) is not None:
                self._timings.append(_time_loop_on(core))
                self._instants.append(host_clock())
        self._calls += 1
        cost = time.thread_time() - began
        return max(_PERIOD, cost / _MAX_SHARE_OF_A_CORE) * random.uniform(0.5, 1.5)

    def loop_time(self, start: int, end: int) -> int | None:
        """Return the loop's time at the average speed between two instants, if that is known."""
        first, last = (bisect.bisect(self._instants, instant) for instant in (start, end))
        if last - first < _MIN_TIMINGS:
            return None
        return round((last - first) / sum(1 / timing for timing in self._timings[first:last]))

    def _find_descendants(self, pid: int) -> None:
        known, self._is_ours = self._is_ours | {pid: True}, {}
        for process in sorted(int(name) for name in os.listdir("/proc") if name.isdigit()):
            if process not in known and (fields := _stat(f"/proc/{process}")):
                known[process] = known.get(int(fields[_PARENT]), False)
            self._is_ours[process] = known.get(process, False)
        self._processes = [process for process, is_ours in self._is_ours.items() if is_ours]


def _core_in_use(processes: list[int]) -> int | None:
    """Return the core of one thread, chosen by chance, that is running or ready to."""
    threads = [folder for process in processes for folder in _threads(process)]
    random.shuffle(threads)
    running = (fields for fields in map(_stat, threads) if fields and fields[_STATE] == b"R")
    return next((int(fields[_CORE]) for fields in running), None)


def _threads(process: int) -> list[str]:
    try:
        return [f"/proc/{process}/task/{name}" for name in os.listdir(f"/proc/{process}/task")]
    except OSError:  # It has ended.
        return []


def _stat(folder: str) -> list[bytes]:
    try:
        with open(f"{folder}/stat", "rb", buffering=0) as file:
            fields = file.read(2048).rpartition(b") ")[2].split()
    except OSError:
        return []
    return fields if len(fields) > _CORE else []


def _time_loop_on(core: int) -> int:
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [core])
    try:
        return min(_time_loop(), _time_loop())  # The first finds the caches cold.
    finally:
        os.sched_setaffinity(0, allowed)


def _time_loop() -> int:
    """Return the nanoseconds that the fixed reference loop takes.

    Profiles store this time, so another loop would need another name in them.
    """
    began = time.perf_counter_ns()
    total = 0
    for number in range(400):
        total += number * number
    return max(1, time.perf_counter_ns() - began)
