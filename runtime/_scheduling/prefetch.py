"""Copies data before anything waits for it.

Data goes to a GPU when a job there becomes ready, and back to the host when no GPU job will write
it again. Each GPU has a few threads for each direction, since one thread cannot fill the link. They
copy with the data's lock held, so whoever needs or changes that data meanwhile waits for the copy.
A wrong guess is therefore safe, and costs only time.
"""

import contextlib
import functools
import threading
from collections.abc import Sequence
from heapq import heappop, heappush
from queue import Empty, SimpleQueue
from typing import Any, Final

from stardial._memory.access import AccessMode
from stardial._memory.data import ON_HOST
from stardial._memory.device_memory import DeviceMemory
from stardial._scheduling.notes import ModelNotes
from stardial._tasks.nodes import READY, InternalTask, Job, Node, TrackedData
from stardial.profiling._base import machine

_MIN_BYTES: Final = 1 << 21  # bytes; a smaller copy is not worth passing the GIL between threads
_MAX_THREADS: Final = 8
_POLL_FOR_ROOM: Final = 0.002  # seconds


class Prefetcher:
    """Owns the threads that upload and write back data ahead of need.

    `submitted`, `prefetch` and `finished` are called under the graph's lock.
    """

    def __init__(self, ncpu: int) -> None:
        self._cpus = (1 << ncpu) - 1
        self._threads_per_direction = min(_MAX_THREADS, max(1, machine.core_count() // 2))
        self._uploads: list[_UploadQueue] = []
        self._downloads: list[SimpleQueue[tuple[TrackedData, bool] | None]] = []
        self._threads: list[threading.Thread] = []

    def start(self, memories: Sequence[DeviceMemory], graph_lock: Any) -> None:
        for memory in memories:
            self._uploads.append(_UploadQueue(memory, graph_lock))
            self._downloads.append(SimpleQueue())
            for _ in range(self._threads_per_direction):
                self._spawn(f"{memory.name} prefetch", self._uploads[-1].serve)
                self._spawn(f"{memory.name} download", _write_back, memory, self._downloads[-1])

    def stop(self) -> None:
        for uploads, downloads in zip(self._uploads, self._downloads, strict=True):
            for _ in range(self._threads_per_direction):
                uploads.inbox.put(None)
                downloads.put(None)
        for thread in self._threads:
            thread.join()

    def submitted(self, job: Job, notes: ModelNotes) -> None:
        if job.mask > self._cpus:  # A GPU can run it, since the GPUs have the highest bits.
            notes.counted = True
            for data, mode in job.accesses.items():
                data = data if data.owner is None else data.owner
                data.gpu_uses += 1
                data.gpu_writes += mode.writes

    def prefetch(self, job: Job, node: int) -> None:
        for data, mode in job.accesses.items():
            if _is_worth_fetching(data, mode, node):
                self._uploads[node - 1].inbox.put((job, data))

    def finished(self, job: Job, notes: ModelNotes) -> None:
        if notes.counted:
            for data, mode in job.accesses.items():
                data = data if data.owner is None else data.owner
                data.gpu_uses -= 1
                data.gpu_writes -= mode.writes
                if not data.gpu_writes and data.valid > ON_HOST and data.nbytes >= _MIN_BYTES:
                    self._write_back_if_awaited(data, mode.writes)

    def _write_back_if_awaited(self, data: TrackedData, written: bool) -> None:
        """Start a download if something already waits to read the data on the host."""
        if data.home is not None:  # what waits for it most likely wants it on that GPU
            return
        writer = data.writer
        then_drop = (
            isinstance(writer, InternalTask) and not data.gpu_uses and writer.needs_host_copy()
        )
        if then_drop or (
            written and any(self._reads_on_host(n, data) for n in (writer, *data.readers))
        ):
            node = data.valid.bit_length() - 1
            self._downloads[node - 1].put((data, then_drop))

    def _reads_on_host(self, node: Node | None, data: TrackedData) -> bool:
        if node is None or (isinstance(node, Job) and node.mask > self._cpus):
            return False
        if isinstance(node, InternalTask):
            return node.needs_host_copy()
        mode = node.accesses.get(data)
        return mode is not None and mode.reads

    def _spawn(self, name: str, *call: Any) -> None:
        thread = threading.Thread(
            target=call[0], args=call[1:], name=f"stardial {name}", daemon=True
        )
        thread.start()
        self._threads.append(thread)


def _is_worth_fetching(data: TrackedData, mode: AccessMode, node: int) -> bool:
    valid = data.valid
    return mode.reads and valid != 0 and not valid >> node & 1 and data.nbytes >= _MIN_BYTES


class _UploadQueue:
    """The data that one GPU's ready jobs lack, in the order in which the GPU will take them."""

    def __init__(self, memory: DeviceMemory, graph_lock: Any) -> None:
        self.inbox: SimpleQueue[tuple[Job, TrackedData] | None] = SimpleQueue()
        self._memory = memory
        self._graph_lock = graph_lock
        self._choosing = threading.Lock()
        self._heap: list[tuple[int, int, Job, TrackedData]] = []
        self._arrivals = 0

    def serve(self) -> None:
        self._memory.device.activate()
        while self._fetch_next():
            pass

    def _fetch_next(self) -> bool:
        with self._choosing:
            chosen = self._choose()
        if chosen is None:
            return False
        job, data = chosen
        with contextlib.suppress(Exception):  # the job will hit the same error and report it
            self._memory.prefetch(data, functools.partial(self._is_waiting, job))
        return True

    def _is_waiting(self, job: Job) -> bool:
        with self._graph_lock:
            return job.state == READY

    def _choose(self) -> tuple[Job, TrackedData] | None:
        """Wait for the next upload that has room, or return `None` when it is time to stop."""
        heap, memory = self._heap, self._memory
        while True:
            # Each entry is the negated rank, the order of arrival, the job and the data.
            while heap and (heap[0][2].state != READY or memory in heap[0][3].replicas):
                heappop(heap)
            if heap and self.inbox.empty() and memory.has_room_to_prefetch(heap[0][3]):
                _, _, job, data = heappop(heap)
                return job, data
            if not self._receive(_POLL_FOR_ROOM if heap else None):
                return None

    def _receive(self, timeout: float | None) -> bool:
        try:
            item = self.inbox.get(timeout=timeout)
        except Empty:
            return True
        if item is not None:
            self._arrivals += 1
            heappush(self._heap, (-item[0].rank, self._arrivals, item[0], item[1]))
        return item is not None


def _write_back(
    memory: DeviceMemory, downloads: SimpleQueue[tuple[TrackedData, bool] | None]
) -> None:
    memory.device.activate()
    while (item := downloads.get()) is not None:
        with contextlib.suppress(Exception):  # whoever reads the data will be told
            memory.write_back(*item)
        item = None  # Otherwise the data would stay alive while this thread waits.
