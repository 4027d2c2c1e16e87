"""Moves data before anyone waits for it: to a GPU whose job is ready, and back once it is final.

Each GPU has a thread for each direction. Both copy with the data's lock held, so whoever needs or
changes that data meanwhile waits for the copy, and neither has to be right about what will happen:
a wasted copy costs only time.
"""

import contextlib
import threading
from collections.abc import Sequence
from heapq import heappop, heappush
from queue import Empty, SimpleQueue
from typing import Any, Final

from stardial._coherence import DeviceMemory
from stardial._data import ON_HOST, Data
from stardial._modes import READS, WRITES
from stardial._nodes import READY, Chore, Job, Node

_SMALLEST: Final = 1 << 18  # bytes; less takes no longer to copy than to hand to a thread
_AWAIT_ROOM: Final = 0.002  # seconds


class Movers:
    """`submitted`, `prefetch` and `finished` are called under the graph's lock."""

    def __init__(self, ncpu: int) -> None:
        self._cpus = (1 << ncpu) - 1
        self._wanted: list[SimpleQueue[Job | None]] = []
        self._final: list[SimpleQueue[tuple[Data, bool] | None]] = []
        self._threads: list[threading.Thread] = []

    def start(self, memories: Sequence[DeviceMemory], graph_lock: threading.Lock) -> None:
        for memory in memories:
            self._wanted.append(SimpleQueue())
            self._final.append(SimpleQueue())
            self._spawn(f"{memory.name} prefetch", _fetch, memory, self._wanted[-1], graph_lock)
            self._spawn(f"{memory.name} write-back", _write_back, memory, self._final[-1])

    def stop(self) -> None:
        for wanted, final in zip(self._wanted, self._final, strict=True):
            wanted.put(None)
            final.put(None)
        for thread in self._threads:
            thread.join()

    def submitted(self, job: Job) -> None:
        if job.mask > self._cpus:
            job.counted = True
            for data, mode in job.accesses.items():
                data.gpu_uses += 1
                data.gpu_writes += mode >> 1

    def prefetch(self, job: Job, node: int) -> None:
        for data, mode in job.accesses.items():
            if _is_worth_fetching(data, mode, node):
                self._wanted[node - 1].put(job)
                return

    def finished(self, job: Job) -> None:
        if job.counted:
            for data, mode in job.accesses.items():
                data.gpu_uses -= 1
                data.gpu_writes -= mode >> 1
                if not data.gpu_writes and data.valid > ON_HOST and data.nbytes >= _SMALLEST:
                    self._send_home(data, bool(mode & WRITES))

    def _send_home(self, data: Data, written: bool) -> None:
        """Only if something is already waiting to read it on the host, so no byte is wasted."""
        leaving = isinstance(data.writer, Chore) and not data.gpu_uses
        if leaving or (
            written and any(self._reads_at_home(n, data) for n in (data.writer, *data.readers))
        ):
            self._final[data.valid.bit_length() - 2].put((data, leaving))

    def _reads_at_home(self, node: Node | None, data: Data) -> bool:
        if node is None or (isinstance(node, Job) and node.mask > self._cpus):
            return False
        return bool(node.accesses.get(data, 0) & READS)

    def _spawn(self, name: str, *call: Any) -> None:
        thread = threading.Thread(
            target=call[0], args=call[1:], name=f"stardial {name}", daemon=True
        )
        thread.start()
        self._threads.append(thread)


def _is_worth_fetching(data: Data, mode: int, node: int) -> bool:
    valid = data.valid
    return mode & READS != 0 and valid != 0 and not valid >> node & 1 and data.nbytes >= _SMALLEST


def _fetch(
    memory: DeviceMemory, wanted: SimpleQueue[Job | None], graph_lock: threading.Lock
) -> None:
    """In the order in which the GPU will take the jobs."""
    memory.device.activate()
    waiting: list[tuple[int, int, Job]] = []
    pause: float | None = None
    while True:
        try:
            job = wanted.get(timeout=pause)
        except Empty:
            full = not _fetch_for(waiting[0][2], memory, graph_lock)
            if not full:
                heappop(waiting)
            pause = _AWAIT_ROOM if full else 0.0 if waiting else None
        else:
            if job is None:
                return
            heappush(waiting, (-job.priority, job.number, job))
            job, pause = None, 0.0  # an idle thread keeps nothing alive


def _fetch_for(job: Job, memory: DeviceMemory, graph_lock: threading.Lock) -> bool:
    """False if it has to wait for room."""

    def is_waiting() -> bool:
        with graph_lock:
            return job.state == READY

    with contextlib.suppress(Exception):  # the job will meet the same failure, and report it
        for data, mode in job.accesses.items():
            wanted = job.state == READY and _is_worth_fetching(data, mode, memory.node)
            if wanted and not memory.prefetch(data, is_waiting):
                return False
    return True


def _write_back(memory: DeviceMemory, final: SimpleQueue[tuple[Data, bool] | None]) -> None:
    memory.device.activate()
    while (item := final.get()) is not None:
        with contextlib.suppress(Exception):  # whoever reads the data will be told
            memory.write_back(*item)
        item = None
