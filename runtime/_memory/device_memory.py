"""Manages the data on one GPU: allocation, uploads and eviction.

A job's data is in use from `use` until `unuse`, and cannot be evicted meanwhile. To make room,
the least recently used of the rest is evicted, after a copy to the host if this GPU has its only
current copy. If everything is in use, the worker waits for a running job to end. If there is none,
the job fails with `MemoryError`. An array that the program registered on this GPU stays in its own
memory, which does not count against the limit and is never evicted.

coherence.py decides which copies are valid, and gives the order of the locks.
"""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING

from stardial._memory import coherence
from stardial._memory.boxes import Box
from stardial._memory.coherence import copy_to_host
from stardial._memory.data import EVICTED_SHIFT, LOST, ON_HOST, Data, MemoryNode, Replica
from stardial._memory.interfaces.arrays import ArrayInterface
from stardial._memory.interfaces.base import HostBuffer
from stardial._memory.interfaces.selection import as_index
from stardial.profiling._accounting.accounts import Accounts
from stardial.profiling._accounting.bus_account import HOST, BusAccount
from stardial.profiling._base.errors import DeviceError
from stardial.profiling._base.interrupts import retry_until_complete
from stardial.profiling._base.locks import new_lock
from stardial.workers._cuda.pool import Pool
from stardial.workers._device import Block, Device, Upload

if TYPE_CHECKING:
    from stardial.profiling._recording.writer import TraceWriter

_PREFETCH_SHARE = 0.75  # the fraction of the memory limit that prefetching may fill


def _no_annotation(*copy: object) -> AbstractContextManager[None]:
    return nullcontext()


def _ends(data: Data, replica: Replica, box: Box) -> tuple[Block, HostBuffer]:
    """Return where a box of an array's elements is on the device and on the host."""
    interface, selection = data.interface, tuple([range(start, stop) for start, stop in box])
    assert isinstance(interface, ArrayInterface)
    host = HostBuffer(interface.host_buffers()[0].array[as_index(selection)], interface.order)
    return interface.window(replica.blocks[0], selection), host


class DeviceMemory(MemoryNode):
    """The memory node of one GPU."""

    def __init__(
        self,
        node: int,
        device: Device,
        limit: int,
        accounts: Accounts,
        trace_writer: TraceWriter | None,
    ) -> None:
        super().__init__(node)
        self.device = device
        self.pool = Pool(device, limit)
        self._upload_bus = accounts.buses[HOST, node]
        self._download_bus = accounts.buses[node, HOST]
        self._accounts = accounts
        self._trace_writer = trace_writer
        self.around_copy: Callable[[str, str, int], AbstractContextManager[None]] = _no_annotation
        """Wraps each copy. It is called with the bus's name, the data's name and the bytes."""
        self.on_copy: Callable[[int, int, int, int], None] | None = None
        """Called after each copy with the source and target nodes, the bytes and the duration."""
        self.failed = False
        self.blocks_of: Callable[[Data], list[Block]] | None = None
        """Returns where the running body's data is. It is set only in the checking mode."""
        self.checks_access = False
        self._prefetching = 0
        self._resident: OrderedDict[Data, Replica] = OrderedDict()
        """The data that has memory here, least recently used first."""
        self._in_flight = 0
        self._changes = 0
        """Counts the events that may have freed memory, so that a waiter misses none."""
        self._lock = new_lock()
        self._wants_room = False
        self._changed = threading.Condition(self._lock)

    def use(self, accessed: Collection[Data], used: dict[Data, Replica]) -> None:
        """Mark the replicas of a job's data, or of their parents, in use and put them in `used`.

        Only the worker's thread may call this.
        """
        with self._lock:  # first, so that making room cannot evict the job's own data
            for data in accessed:
                holder = data if data.parent is None else data.parent
                if holder in self._resident and holder not in used:
                    used[holder] = self._use(holder)
        for data in accessed:
            holder = data if data.parent is None else data.parent
            if holder not in used:
                home = holder.home is self
                used[holder] = holder.replicas[self] if home else self._allocate_for_job(holder)

    def job_began(self) -> None:
        with self._lock:
            self._in_flight += 1

    def unuse(self, used: dict[Data, Replica], jobs_ended: int) -> None:
        with self._lock:
            for replica in used.values():
                replica.users -= 1
            self._in_flight -= jobs_ended
            self._note_change()

    def upload(self, data: Data, uploads: list[Upload]) -> None:
        """Start the copies that data in use lacks, and add them to `uploads`."""

        def start(block: Block, buffer: HostBuffer, eviction: bool) -> None:
            with self.around_copy(self._upload_bus.name, data.name, buffer.nbytes):
                upload = self.device.upload(block, buffer.array, buffer.order)
            uploads.append(upload._replace(note=(data.name, buffer.nbytes, eviction)))

        with data.lock:
            self._make_current(data, start)

    def make_current(self, data: Data) -> None:
        def put(block: Block, buffer: HostBuffer, eviction: bool) -> None:
            with self.around_copy(self._upload_bus.name, data.name, buffer.nbytes):
                start, end = self.device.put(block, buffer.array, buffer.order)
            self._count(self._upload_bus, data.name, buffer.nbytes, False, start, end)

        try:
            if self.failed:
                raise DeviceError(f"{self.name} failed earlier")
            self._make_current(data, put)
        except DeviceError as error:
            data.lost = data.lost or error
            raise coherence.lost_error(data) from data.lost

    def make_home(self, data: Data, block: Block) -> None:
        """Record that the program's own array is in `block`, for data that nothing uses yet."""
        replica = Replica([])
        replica.blocks = [block]
        data.replicas[self], data.home, data.valid = replica, self, self.bit

    @contextmanager
    def reserved(self, targets: Sequence[Data]) -> Iterator[dict[Data, Replica]]:
        """Give a block a new replica for each target, or none at all if that needs eviction.

        Those that are still in the dictionary when the block ends are freed.
        """
        replicas: dict[Data, Replica] = {}
        with self._lock:
            self._prefetching += 1
        try:
            yield replicas if self._reserve(targets, replicas) else {}
        finally:
            self._end_reservation(replicas)

    def adopt(self, data: Data, replica: Replica) -> None:
        """Give a reserved replica to its data. The caller holds `data.lock`."""
        if data.home is not self:
            with self._lock:
                data.replicas[self] = self._resident[data] = replica

    def _reserve(self, targets: Sequence[Data], replicas: dict[Data, Replica]) -> bool:
        try:
            for target in targets:
                home = target.home is self
                replicas[target] = target.replicas[self] if home else self._allocate(target, 0)
        except (MemoryError, DeviceError):
            return False
        return True

    def _end_reservation(self, replicas: dict[Data, Replica]) -> None:
        with self._lock:
            for replica in replicas.values():
                self._free(replica)
            self._prefetching -= 1
            self._note_change()

    def await_uploads(self, uploads: Sequence[Upload]) -> int | None:
        end = None
        for upload in uploads:
            start, end = self.device.span(upload.start, upload.end)
            name, nbytes, eviction = upload.note
            self._count(self._upload_bus, name, nbytes, eviction, start, end)
        return end

    def has_room_to_prefetch(self, data: Data) -> bool:
        """Return whether the data fits while leaving room for the jobs that run before it."""
        return self.pool.used + data.nbytes <= _PREFETCH_SHARE * self.pool.limit

    def prefetch(self, data: Data, is_waiting: Callable[[], bool]) -> None:
        """Upload data for a job that has not started, without evicting anything.

        While `is_waiting()` is true the job is still in the graph, so no writer can change the
        data.
        """
        if self.failed:
            return
        with self._lock:
            self._prefetching += 1
        try:
            self._prefetch(data, is_waiting)
        finally:
            with self._lock:
                self._prefetching -= 1
                self._note_change()

    def _prefetch(self, data: Data, is_waiting: Callable[[], bool]) -> None:
        replica = self._allocate(data, users=0)
        with data.lock:
            if self in data.replicas or data.by_regions:
                self._free(replica)
                return
            with self._lock:
                data.replicas[self] = self._resident[data] = replica
                self._resident.move_to_end(data, last=False)  # the first to be evicted, until used
                self._note_change()
            # Checked only now, when any later writer will see the replica and wait for the lock.
            if not is_waiting():
                self._drop_if_idle(data)
                return
            copy_to_host(data)
            bus, eviction = self._upload_bus, bool(data.evicted & self.bit)
            for block, buffer in zip(replica.blocks, data.interface.host_buffers(), strict=True):
                if buffer.nbytes:
                    with self.around_copy(bus.name, data.name, buffer.nbytes):
                        start, end = self.device.prefetch(block, buffer.array, buffer.order)
                    self._count(bus, data.name, buffer.nbytes, eviction, start, end)
            data.valid |= self.bit

    def write_back(self, data: Data, then_drop: bool) -> None:
        """Copy data to the host before anything waits for it, and perhaps free its memory here."""
        with data.lock:
            if self in data.replicas and not (data.overwriting or data.by_regions):
                copy_to_host(data, early=data.valid == self.bit)
                if then_drop:
                    self._drop_if_idle(data)

    def mark_failed(self) -> None:
        self.failed = True

    def download(self, data: Data, targets: list[HostBuffer], eviction: bool, early: bool) -> None:
        bus, copy = self._download_bus, self.device.write_back if early else self.device.download
        for block, buffer in zip(data.replicas[self].blocks, targets, strict=True):
            if buffer.nbytes and buffer.array.flags.writeable:  # or else no task can change it
                with self.around_copy(bus.name, data.name, buffer.nbytes):
                    start, end = copy(block, buffer.array, buffer.order)
                self._count(bus, data.name, buffer.nbytes, eviction, start, end)

    def download_box(self, data: Data, box: Box, eviction: bool) -> None:
        bus, (window, buffer) = self._download_bus, _ends(data, data.replicas[self], box)
        with self.around_copy(bus.name, data.name, buffer.nbytes):
            start, end = self.device.download(window, buffer.array, buffer.order)
        self._count(bus, data.name, buffer.nbytes, eviction, start, end)

    def drop(self, data: Data) -> None:
        replica = data.replicas[self]
        if data.home is self:
            coherence.forget_copy(data, self, evicted=False)
            return

        def step() -> None:
            coherence.forget_copy(data, self, evicted=False)
            data.replicas.pop(self, None)
            with self._lock:
                self._resident.pop(data, None)
                self._free(replica)
                self._note_change()

        retry_until_complete(step)

    def _drop_if_idle(self, data: Data) -> None:
        """Drop the data unless a job is using it. The caller holds `data.lock`."""
        with self._lock:
            if data.home is self or self._resident[data].users:
                return
            del self._resident[data]  # at once, so that no job begins to use it
        self.drop(data)

    def _count(
        self, bus: BusAccount, name: str, nbytes: int, eviction: bool, start: int, end: int
    ) -> None:
        bus.count(nbytes, start, end)
        if self.on_copy is not None:
            self.on_copy(bus.src, bus.dst, nbytes, max(0, end - start))
        if self._trace_writer is not None and self._accounts.enabled:
            self._trace_writer.add_transfer(bus.src, bus.dst, name, nbytes, start, end, eviction)

    def _note_change(self) -> None:
        self._changes += 1
        if self._wants_room:
            self._changed.notify()

    def _use(self, data: Data) -> Replica:
        self._resident.move_to_end(data)
        replica = self._resident[data]
        replica.users += 1
        return replica

    def _make_current(self, data: Data, copy: Callable[[Block, HostBuffer, bool], None]) -> None:
        """Call `copy` for all that this node lacks of the data. The caller holds `data.lock`."""
        if data.parent is not None and not data.nbytes:
            return  # It orders nothing, so a writer may have dropped its parent's replica.
        holder = data if data.parent is None else data.parent
        replica = holder.replicas[self]
        if not data.by_regions:
            if data.valid & self.bit:
                return
            copy_to_host(data)
            if data.valid:
                buffers = data.interface.host_buffers()
                for block, buffer in zip(replica.blocks, buffers, strict=True):
                    if buffer.nbytes:
                        copy(block, buffer, bool(data.evicted & self.bit))
                data.valid |= self.bit
        elif data.nbytes:
            regions = coherence.regions_of(data)
            for box, bits in regions.pieces(data.extent()):
                if bits and not bits & self.bit:
                    coherence.copy_box_to_host(holder, box)
                    window, buffer = _ends(holder, replica, box)
                    copy(window, buffer, bool(bits >> EVICTED_SHIFT & self.bit))
                    regions.assign(box, bits | ON_HOST | self.bit)

    def _allocate(self, data: Data, users: int) -> Replica:
        """Take a block for each of the data's buffers, or take none and raise `MemoryError`."""
        allocations = []
        try:
            for size in data.interface.sizes():
                allocations.append(self.pool.take(size))
        except BaseException:
            self._free(Replica(allocations))
            raise
        return Replica(allocations, users)

    def _free(self, replica: Replica) -> None:
        for allocation in replica.allocations:
            self.pool.give(allocation)

    def _allocate_for_job(self, data: Data) -> Replica:
        """Return a replica that is marked in use, evicting or waiting until there is room."""
        while True:
            changes = self._changes
            with self._lock:
                if data in self._resident:  # it has been prefetched meanwhile
                    return self._use(data)
            try:
                replica = self._allocate(data, users=1)
                break
            except MemoryError:
                pass
            if not self._evict_one():
                self._await_change(changes, data)
        with data.lock, self._lock:
            if data in self._resident:
                self._free(replica)
                return self._use(data)
            data.replicas[self] = self._resident[data] = replica
        return replica

    def _await_change(self, seen: int, data: Data) -> None:
        with self._lock:
            if self._changes == seen:
                if not (self._in_flight or self._prefetching):
                    raise MemoryError(
                        f"{self.name} has no room for handle {data.name!r} ({data.nbytes:,} bytes)"
                        f", with nothing left to evict; its limit is {self.pool.limit:,} bytes"
                    )
                self._wants_room = True
                self._changed.wait()
                self._wants_room = False

    def _evict_one(self) -> bool:
        """Evict the least recently used idle data. Returns False if there is none."""
        with self._lock:
            idle = (data for data, replica in self._resident.items() if not replica.users)
            victim = next(idle, None)
        if victim is None:
            return False
        with victim.lock:
            # Only this thread adds users, but a writer may have dropped it.
            if self in victim.replicas:
                if victim.regions is not None:
                    for box, bits in victim.regions.pieces(victim.extent()):
                        if bits & (LOST - 1) == self.bit:  # This is the only valid copy.
                            coherence.copy_box_to_host(victim, box, eviction=True)
                elif victim.valid == self.bit:
                    copy_to_host(victim, eviction=True)
                coherence.forget_copy(victim, self, evicted=True)
                self.drop(victim)
        return True
