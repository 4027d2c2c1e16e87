"""Groups of Linux's perf events, which count for the thread that opened them."""

import ctypes
import errno
import functools
import os
import platform
import sys
from collections.abc import Sequence
from typing import Any

from stardial.profiling._base.errors import ProbeUnavailable
from stardial.profiling._probes.counters.events import MIGRATIONS, SOFTWARE, Event

_SYSCALL = {"x86_64": 298, "aarch64": 241, "riscv64": 241, "s390x": 331}
_READ_FORMAT = 1 | 2 | 8  # time enabled, time running, and the whole group at once
_USER_ONLY = 1 << 5 | 1 << 6  # exclude_kernel, exclude_hv
_CLOSE_ON_EXEC = 8
_ENABLE, _DISABLE = 0x2400, 0x2401
_HEADER = 3  # the words in a reading that come before its values


class _Attributes(ctypes.Structure):
    """The first version of perf_event_attr, which has 64 bytes and which every kernel accepts."""

    _fields_ = (
        ("type", ctypes.c_uint32),
        ("size", ctypes.c_uint32),
        *((name, ctypes.c_uint64) for name in ("config", "period", "sample", "format", "flags")),
        ("rest", ctypes.c_uint64 * 2),
    )


@functools.cache
def _libc() -> Any:
    # A PyDLL keeps the GIL. In a busy program, getting it back after a reading takes 5 ms.
    libc = ctypes.PyDLL(None, use_errno=True)
    libc.read.argtypes = ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t
    return libc


class Group:
    """Events that the kernel schedules onto the CPU's counters all together or not at all."""

    def __init__(self) -> None:
        self.events: list[Event] = []
        self._descriptors: list[int] = []

    def add(self, event: Event) -> None:
        leader = self._descriptors[0] if self._descriptors else -1
        try:
            self._descriptors.append(_open(event, leader))
        except ProbeUnavailable:
            # Open it alone. This raises the real cause, unless the group was simply full.
            os.close(_open(event, -1))
            raise ProbeUnavailable("the CPU has no counter left for it; ask for fewer") from None
        # An event that joins a running group would count nothing until the thread next slept.
        for request in (_DISABLE, _ENABLE):
            _libc().ioctl(self._descriptors[0], ctypes.c_ulong(request), 0)
        self.events.append(event)
        self._buffer = (ctypes.c_uint64 * (_HEADER + len(self.events)))()

    def read(self) -> Sequence[int]:
        """Return the nanoseconds for which the group was not counting, and then each count."""
        buffer = self._buffer
        if _libc().read(self._descriptors[0], buffer, 8 * len(buffer)) != 8 * len(buffer):
            raise OSError(ctypes.get_errno(), "a perf event could not be read")
        return [buffer[1] - buffer[2], *buffer[_HEADER:]]

    def close(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.pop())


def _open(event: Event, leader: int) -> int:
    number = _SYSCALL.get(platform.machine())
    if sys.platform != "linux" or number is None:
        raise ProbeUnavailable("this system has no perf_event_open; use Linux on x86-64 or Arm")
    # As in PAPI, only user-space code is counted. Migrations happen only in the kernel.
    in_kernel = event == MIGRATIONS
    attributes = _Attributes(
        event.type,
        ctypes.sizeof(_Attributes),
        event.config,
        format=_READ_FORMAT,
        flags=0 if in_kernel else _USER_ONLY,
    )
    this_thread_on_any_core = map(ctypes.c_long, (0, -1, leader, _CLOSE_ON_EXEC))
    found = _libc().syscall(
        ctypes.c_long(number), ctypes.byref(attributes), *this_thread_on_any_core
    )
    if found >= 0:
        return int(found)
    code = ctypes.get_errno()
    name = errno.errorcode.get(code, code)
    raise ProbeUnavailable(f"perf_event_open answers {name}: {_advice(code, event, in_kernel)}")


def _advice(code: int, event: Event, in_kernel: bool) -> str:
    if code in (errno.EACCES, errno.EPERM):
        level = 1 if in_kernel else 2
        return f"set kernel.perf_event_paranoid to {level}, or give a container CAP_PERFMON"
    if code == errno.ENOSYS:
        return "this kernel or sandbox lacks the call; use one that has perf events"
    if code == errno.EBUSY:
        return "another profiler has the CPU's counters to itself; stop it"
    if code not in (errno.ENOENT, errno.ENODEV, errno.EOPNOTSUPP, errno.EINVAL):
        return "ask for fewer events or workers, or raise `ulimit -n`"
    if event.type == SOFTWARE:
        return "this kernel does not have the event"
    return "this CPU does not count it, and a virtual machine needs its PMU passed through"
