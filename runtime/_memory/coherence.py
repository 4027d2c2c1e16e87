"""Keeps the copies of each piece of data coherent, and copies only when the valid one is elsewhere.

`Data.valid` says which memory nodes hold the current contents. A reader adds its node, after a copy
if one is needed. A writer leaves only its own node. GPUs exchange data through the host.

    register x       host          R on GPU 0    host, GPU 0   (one upload)
    RW on GPU 0      GPU 0         R on a CPU    host, GPU 0   (one download)
    W on a CPU       host          (no copy; the GPU's block goes back to its pool)

The task graph already keeps a writer apart from every other user. What remains is readers that need
the same copy, and eviction, which can happen at any time. `Data.lock` orders those. It is held
throughout a download, since whoever waits for the lock needs that download too. No thread waits for
an upload: the compute stream does, and the job keeps the source unchanged until it ends.

Once a slice of an array is used, `Data.regions` keeps those bits for each box of elements, and only
the boxes that a node lacks are copied. A write to the whole array makes it simple again.

Lock order: a `Data.lock` first, then a device memory's lock or the graph's. Never two of one kind.
"""

import contextlib

import numpy as np

from stardial._memory.access import AccessMode
from stardial._memory.boxes import Box, BoxMap, volume
from stardial._memory.data import (
    EVICTED_SHIFT,
    HOST_MEMORY,
    LOST,
    ON_HOST,
    D,
    Data,
    DataUser,
    MemoryNode,
)
from stardial._memory.interfaces.base import HostBuffer
from stardial.profiling._base.errors import DataLostError, DeviceError


def fetch(job: DataUser[D]) -> None:
    """Prepare the host's copy of all of a job's data, for a CPU worker."""
    accesses = job.accesses
    for data, mode in accesses.items():
        if mode.reads and not data.valid & ON_HOST:
            with data.lock:
                _copy_to_host_for_reader(data)
    # Other copies are dropped only once nothing can fail, or a job could do so and then not run.
    for data, mode in accesses.items():
        if mode.writes and (data.valid != ON_HOST or data.replicas or data.evicted):
            with data.lock:
                invalidate_others(data, HOST_MEMORY)


def begin_host_access(data: Data, mode: AccessMode) -> None:
    """Prepare the host's copy for a user's `acquire` block.

    A write-only block needs no copy, but it may raise before it has written everything. So contents
    that are only on a GPU are kept until the block has ended normally. If the GPU needs the room
    meanwhile, they go to `data.backup`. Sliced data is copied first instead.
    """
    with data.lock:
        if mode.reads:
            _copy_to_host_for_reader(data)
        elif data.by_regions:
            with contextlib.suppress(DataLostError):
                copy_to_host(data)
            data.overwriting = True
            if is_on(data, HOST_MEMORY):
                invalidate_others(data, HOST_MEMORY)
        elif mode.writes:
            data.overwriting = True
        if mode.writes and (mode.reads or data.valid & ON_HOST):
            invalidate_others(data, HOST_MEMORY)


def end_host_access(data: Data, completed: bool) -> None:
    """End an `acquire` block, which `completed` unless it raised. Idempotent."""
    with data.lock:
        if data.overwriting and completed:
            invalidate_others(data, HOST_MEMORY)
        elif data.backup is not None and data.valid & ON_HOST:
            _restore(data, data.backup)
        data.overwriting, data.backup = False, None


def update_the_programs_array(data: Data) -> None:
    """Copy the data to its home, for a caller that passes a `DataLostError` on to the user."""
    with data.lock:
        try:
            copy_home(data)
        except DataLostError:
            data.loss_reported = True
            raise


def remove_from_devices(data: Data, discard: bool = False, to_host: bool = False) -> None:
    """Copy the data to its home or `to_host`, unless `discard`, and free its device copies.

    They are freed even if the copy fails.
    """
    with data.lock:
        try:
            if discard:
                pass
            elif to_host:
                copy_to_host(data)
            else:
                copy_home(data)
        except DataLostError:
            _drop_replicas(data)
            raise
        _drop_replicas(data)


def is_lost(data: Data) -> bool:
    """Return whether a failed GPU kept some of the data from being copied to the host."""
    if data.lost is None:
        return False
    if data.regions is None:
        return not data.valid & ON_HOST
    return any(bits and not bits & ON_HOST for bits in data.regions.values(data.extent()))


def missing_bytes(data: Data, bit: int) -> int:
    """Estimate the bytes of the data that a node lacks. It does not wait for the lock."""
    owner = data if data.parent is None else data.parent
    regions, valid = owner.regions, owner.valid
    if regions is None:
        return data.nbytes if valid and not valid & bit else 0
    if not data.lock.acquire(False):
        return data.nbytes // 2
    try:
        pieces = regions.pieces(data.extent())
    finally:
        data.lock.release()
    lacking = sum([volume(box) for box, bits in pieces if bits and not bits & bit])
    return lacking * data.interface.dtype.itemsize


# All the functions below are called with `data.lock` held.


def regions_of(data: Data) -> BoxMap[int]:
    """Return the regions of sliced data, after making them if this is the first use of a slice."""
    owner = data if data.parent is None else data.parent
    if owner.regions is None:
        bits = LOST if owner.lost and not owner.valid else owner.valid
        regions = BoxMap(owner.interface.shape, bits | owner.evicted << EVICTED_SHIFT)
        owner.regions, owner.by_regions, owner.valid = regions, True, 0
    return owner.regions


def is_on(data: Data, memory: MemoryNode) -> bool:
    """Return whether a node has all that has been written of the data."""
    if not data.by_regions:
        return bool(data.valid & memory.bit)
    return all(not bits or bits & memory.bit for bits in regions_of(data).values(data.extent()))


def copy_home(data: Data) -> None:
    """Make the program's own array current, wherever that is, or raise `DataLostError`."""
    if data.home is None:
        copy_to_host(data)
    else:
        data.home.make_current(data)


def copy_box_to_host(data: Data, box: Box, eviction: bool = False) -> None:
    """Make a box of an array current on the host, or raise `DataLostError`."""
    regions = regions_of(data)
    for piece, bits in regions.pieces(box):
        if bits and not bits & ON_HOST:
            _download_box(data, piece, bits, eviction)
            regions.assign(piece, bits | ON_HOST)


def _download_box(data: Data, box: Box, bits: int, eviction: bool) -> None:
    for memory in data.replicas:
        if bits & memory.bit:
            try:
                memory.download_box(data, box, eviction)
            except DeviceError as error:
                data.lost = error
            else:
                return
    raise lost_error(data)


def lost_error(data: Data) -> DataLostError:
    error = DataLostError(
        f"handle {data.name!r} is lost: its only copy was on a GPU that failed ({data.lost})"
    )
    error.__cause__ = data.lost
    return error


def copy_to_host(data: Data, eviction: bool = False, early: bool = False) -> None:
    """Make the host's copy current, or raise `DataLostError`. The flags go to `download`."""
    if data.by_regions:
        if data.nbytes:
            copy_box_to_host(data.parent or data, data.extent())
        return
    if data.valid & ON_HOST or not (data.valid or data.lost):
        return
    if data.overwriting and data.valid:
        data.backup = [_empty_like(buffer) for buffer in data.interface.host_buffers()]
    for memory in data.replicas:
        if data.valid & memory.bit:
            try:
                targets = data.backup or data.interface.host_buffers()
                memory.download(data, targets, eviction, early)
            except DeviceError as error:
                data.lost = error
            else:
                data.valid |= ON_HOST
                data.lost = None
                return
    raise lost_error(data)


def expect_write(data: Data, writer: MemoryNode) -> None:
    """Record that a queued job will fill a GPU's copy, so that jobs behind it upload nothing.

    The other copies stay valid until the job has ended, since its GPU may still fail.
    """
    bit = writer.bit
    if not data.by_regions:
        data.valid |= bit
    elif data.nbytes:
        regions_of(data).update(data.extent(), lambda bits: bits | bit)


def after_failed_write(data: Data, writer: MemoryNode) -> None:
    """Make the writer's copy the only valid one, wherever it was valid before the write.

    A failed `W` leaves garbage in a fresh block, which must not replace the old contents.
    """
    if not data.by_regions:
        if data.valid & writer.bit:
            invalidate_others(data, writer)
    elif data.nbytes:
        bit = writer.bit
        regions_of(data).update(data.extent(), lambda bits: bit if bits & bit else bits)


def forget_copy(data: Data, memory: MemoryNode, evicted: bool) -> None:
    """Record that a node no longer has the data. If it was `evicted`, others must have it."""
    bit = memory.bit

    def without(bits: int) -> int:
        if not bits & bit:
            return bits
        if not bits & ~bit & (LOST - 1):  # No other node has a valid copy.
            return LOST if data.lost else 0
        return bits & ~bit | (bit << EVICTED_SHIFT if evicted else 0)

    if data.regions is not None:
        data.regions.update(data.extent(), without)
    else:
        data.evicted |= data.valid & bit if evicted else 0
        data.valid &= ~bit


def invalidate_others(data: Data, writer: MemoryNode) -> None:
    """Record that `writer` holds the only current copy, and free the copies on other devices."""
    if data.parent is not None:
        if data.nbytes:
            regions_of(data).assign(data.box, writer.bit)
        return
    data.valid, data.regions, data.by_regions = writer.bit, None, False
    data.lost, data.loss_reported, data.evicted = None, False, 0
    for memory, replica in list(data.replicas.items()):
        if memory is not writer and not replica.is_captured():
            memory.drop(data)


def _copy_to_host_for_reader(data: Data) -> None:
    """Copy to the host for a caller that passes a `DataLostError` on to the user."""
    try:
        copy_to_host(data)
    except DataLostError:
        (data.parent or data).loss_reported = True
        raise


def _drop_replicas(data: Data) -> None:
    for memory in list(data.replicas):
        if memory is not data.home:
            memory.drop(data)


def _empty_like(buffer: HostBuffer) -> HostBuffer:
    return HostBuffer(np.empty(buffer.array.shape, buffer.array.dtype, buffer.order), buffer.order)


def _restore(data: Data, backup: list[HostBuffer]) -> None:
    for saved, buffer in zip(backup, data.interface.host_buffers(), strict=True):
        buffer.array[...] = saved.array
