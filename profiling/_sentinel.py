"""Sees the gaps in which another process held the GPU, by J. Bakita's method.

One GPU thread on a side stream reads `%globaltimer` in a loop. It shares a context with the
tasks, so when the timer jumps they were switched out too. It talks to the host through a board
of mapped memory.

A running kernel holds up module loads, frees and device-wide synchronisation, and claims time
slices from the neighbour. So the sentinel stays only while it has a reason:

- *Sealed work.* Once a body has returned, the watched stream is told to write the task's ticket
  on the board. The sentinel stays until the last ticket handed out appears there.
- *A lease.* While a body is still running on the host, the sentinel stays for 2 ms, and `keep`
  renews that only if the stream is busy. A body that loads a kernel or synchronises the device
  therefore waits 2 ms at most, and one that waits for its own kernels stays watched.

Whatever the reason, it leaves when no task has ended for 250 ms, since a cooperative kernel that
needs the whole card would wait for it for ever. `keep` then starts another.
"""

import ctypes
import threading
import time
from collections import deque
from importlib import resources
from typing import Any

import numpy as np
from cuda.core import Program, ProgramOptions

from stardial.profiling._clock import Clock, ClockMap, Interval
from stardial.profiling._driver import check, cu, current, finished, side_stream
from stardial.profiling._errors import ProbeUnavailable

# Words of the board. Each writer has its own cache line.
_ORDERS = 0  # host: last ticket * _LEASES + lease, in one word so that they are read together
_DONE = 8  # watched stream: the last ticket that has ended
_NOW, _SEEN, _COUNT, _EXITED = 16, 17, 18, 19  # sentinel
_GAPS = 24
_CAPACITY = 4096
_LEASES = 1 << 16

_DEFINES = {
    "ORDERS": _ORDERS,
    "DONE": _DONE,
    "NOW": _NOW,
    "SEEN": _SEEN,
    "COUNT": _COUNT,
    "EXITED": _EXITED,
    "GAPS": _GAPS,
    "CAPACITY": _CAPACITY,
    "LEASES": _LEASES,
    # Without a nap it slows its neighbours on the SM and reports gaps that never were.
    "NAP_NS": 10_000,
    # On an H100, busy warps keep it from running for up to 82 us, and the shortest real gap (two
    # context switches around an empty kernel) is 300 us.
    "THRESHOLD_NS": 150_000,
    "LEASE_NS": 2_000_000,
    "STUCK_NS": 250_000_000,
}
_PATIENCE = 0.02  # seconds: several of a neighbour's time slices
_PAIR_EVERY = 1.0


class Sentinel:
    """Watches one stream. `open` and `seal` bracket each body; `gaps` follows in their order."""

    def __init__(self, context: Any, stream: Any, clock: Clock) -> None:
        self._context = context
        self._watched = stream
        self._clock = clock
        self._lock = threading.Lock()
        self._map = ClockMap()
        self._paired = 0.0
        self._generation = self._ticket = self._lease = self._renewals = self._read = 0
        self._gaps: deque[Interval] = deque()  # in GPU time
        with current(context):
            self._module = check(cu.cuModuleLoadData(_compile()))
            self._kernel = check(cu.cuModuleGetFunction(self._module, b"sentinel"))
            self._stream = side_stream()
            words = _GAPS + 2 * _CAPACITY
            self._host = check(cu.cuMemHostAlloc(8 * words, cu.CU_MEMHOSTALLOC_DEVICEMAP))
            self._device = int(check(cu.cuMemHostGetDevicePointer(self._host, 0)))
            self._board = (ctypes.c_uint64 * words).from_address(self._host)
            ctypes.memset(self._host, 0, 8 * words)
            self._calibrate()

    @property
    def busy(self) -> bool:
        """Whether there is work for `keep` to look after."""
        return self._lease != 0 or self._board[_DONE] < self._ticket

    def open(self, after: Any) -> None:
        """A body is about to run. Its work cannot start before the event `after`, if any."""
        with self._lock:
            self._renew()
            if after is not None and not self._running:
                check(cu.cuStreamWaitEvent(self._stream, after, 0))
            self._start()
            if after is None:
                self._pair_if_due()

    def seal(self) -> tuple[int, int]:
        """The body has returned, and its end is marked on the stream. Returns a receipt."""
        with self._lock:
            self._lease = 0
            ticket = self._ticket + 1
            check(cu.cuStreamWriteValue64(self._watched, self._device + 8 * _DONE, ticket, 0))
            self._ticket = ticket
            self._board[_ORDERS] = ticket * _LEASES
            if self.busy:
                self._start()
            return ticket, self._generation

    def keep(self) -> None:
        """Renew the lease and replace a sentinel that has left; call it within each lease."""
        with current(self._context):
            working = not finished(cu.cuStreamQuery(self._watched))
            with self._lock:
                self._collect()
                if working and self.busy:
                    if self._lease:
                        self._renew()
                    self._start()
                    self._pair_if_due()

    def gaps(self, receipt: tuple[int, int], end: int) -> list[Interval]:
        """On the host clock, the gaps not yet returned that began before a task's `end`."""
        ticket, generation = receipt
        board = self._board
        # The task may have ended in the instant between a gap and its entry on the board.
        deadline = time.monotonic() + _PATIENCE
        while board[_SEEN] < ticket and board[_EXITED] < generation and time.monotonic() < deadline:
            time.sleep(0)
        found = []
        with self._lock:
            self._collect()
            while self._gaps:
                start, stop = map(self._map.to_host, self._gaps[0])
                if start < end:
                    found.append((start, stop))
                if stop > end:
                    break  # the rest of it may belong to the next task
                self._gaps.popleft()
        return found

    def close(self) -> None:
        """Statuses are ignored: after a kernel fault every call fails, and nothing can be done."""
        self._board[_ORDERS] = 0
        with current(self._context):
            cu.cuStreamSynchronize(self._stream)
            cu.cuStreamDestroy(self._stream)
            cu.cuModuleUnload(self._module)
            cu.cuMemFreeHost(self._host)

    # Under the lock.

    @property
    def _running(self) -> bool:
        return bool(self._board[_EXITED] < self._generation)

    def _renew(self) -> None:
        self._renewals += 1
        self._lease = 1 + self._renewals % (_LEASES - 1)
        self._board[_ORDERS] = self._ticket * _LEASES + self._lease

    def _start(self) -> None:
        if not self._running:
            arguments = (self._device, self._generation + 1), (ctypes.c_uint64, ctypes.c_uint64)
            check(cu.cuLaunchKernel(self._kernel, 1, 1, 1, 1, 1, 1, 0, self._stream, arguments, 0))
            self._generation += 1

    def _collect(self) -> None:
        count = self._board[_COUNT]
        if count - self._read > _CAPACITY:
            raise ProbeUnavailable(f"over {_CAPACITY} gaps came before the host could read them")
        for number in range(self._read, count):
            at = _GAPS + 2 * (number % _CAPACITY)
            self._gaps.append((self._board[at], self._board[at + 1]))
        self._read = count

    def _calibrate(self) -> None:
        deadline = time.monotonic() + 100 * _PATIENCE
        while not self._map.ready and time.monotonic() < deadline:
            self._renew()
            self._start()
            self._pair()
        self._lease = self._board[_ORDERS] = 0
        if not self._map.ready:
            self.close()
            raise ProbeUnavailable("the sentinel kernel did not answer through mapped memory")

    def _pair_if_due(self) -> None:
        if time.monotonic() - self._paired > _PAIR_EVERY:
            self._pair()

    def _pair(self) -> None:
        """Catch the running sentinel's timer as it changes, between two host readings."""
        board, clock = self._board, self._clock
        self._paired = time.monotonic()
        deadline = self._paired + _PATIENCE / 4
        before, last = clock(), board[_NOW]
        caught = 0
        while caught < 3 and time.monotonic() < deadline:
            looked, now = clock(), board[_NOW]
            if now != last:
                self._map.pair(now, before, clock())
                caught += 1
            before, last = looked, now


def _compile() -> Any:
    device = check(cu.cuCtxGetDevice())
    attributes = (
        cu.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
        cu.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
    )
    major, minor = (check(cu.cuDeviceGetAttribute(name, device)) for name in attributes)
    source = "".join(f"#define {name} {value}ULL\n" for name, value in _DEFINES.items())
    source += resources.files(__package__).joinpath("sentinel.cu").read_text(encoding="utf-8")
    cubin = Program(source, "c++", ProgramOptions(arch=f"sm_{major}{minor}")).compile("cubin")
    return np.frombuffer(bytes(cubin.code), np.uint8)
