"""A piece of registered data, and the memory nodes that can hold a copy of it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final, Protocol, TypeVar

from stardial._memory.access import AccessMode
from stardial._memory.boxes import Box, BoxMap, intersect, volume, whole
from stardial._memory.interfaces.base import DataInterface, HostBuffer
from stardial._memory.interfaces.selection import Selection, bounding_box
from stardial.profiling._accounting.bus_account import HOST, node_name
from stardial.profiling._base.locks import new_lock
from stardial.workers._cuda.pool import Allocation
from stardial.workers._device import Block

ON_HOST: Final = 1
"""The host's bit in `Data.valid`."""
LOST: Final = 1 << 30
"""In `Data.regions`, the value of elements whose only copy was destroyed."""
EVICTED_SHIFT: Final = 31
"""In `Data.regions`, the bits of `Data.evicted` lie this far above those of `Data.valid`."""


class Data:
    """Records where the copies of one piece of data are, and which of them are current.

    `lock` guards all the attributes that change.
    """

    __slots__ = (
        "backup", "box", "by_regions", "evicted", "home", "interface", "lock", "loss_reported",
        "lost", "name", "nbytes", "needs_old_contents", "overwriting", "parent", "regions",
        "replicas", "selection", "starts", "valid",
    )  # fmt: skip

    def __init__(self, interface: DataInterface, name: str, valid: int) -> None:
        self.interface = interface
        self.name = name
        self.nbytes = interface.nbytes
        self.lock = new_lock()
        self.valid = valid
        """Bit n is set if memory node n holds the current contents.

        It is 0 for data that was never written, of which any copy is as good as another.
        """
        self.replicas: dict[MemoryNode, Replica] = {}
        """The memory that nodes have allocated for it. The host uses the interface's buffers."""
        self.overwriting = False
        """Whether an `acquire(W)` block is overwriting the host's stale copy."""
        self.backup: list[HostBuffer] | None = None
        """The old contents, if they had to leave a GPU during such a block."""
        self.evicted = 0
        """The nodes, as bits, that would still hold it if they had not needed the room."""
        self.lost: BaseException | None = None
        """The device error that destroyed the only current copy."""
        self.loss_reported = False
        """Whether a task or an acquire has failed because of that loss."""
        self.home: MemoryNode | None = None
        """The GPU on which the program registered it, and where its final contents belong."""
        self.needs_old_contents = not interface.is_overwritten_by_w()
        """Whether `W` must be treated as `RW`."""
        self.starts: tuple[int, ...] = ()
        """For a part of a partition, the index of its first element in the whole."""
        self.parent: Data | None = None
        """For a slice, the array whose lock and replicas it uses. That is never a slice itself."""
        self.selection: Selection = ()
        self.box: Box = ()
        """For a slice, the smallest box of its parent's elements that holds it."""
        self.regions: BoxMap[int] | None = None
        """Replaces `valid` while slices have left its elements in different places."""
        self.by_regions = False
        """Whether it is a slice or has `regions`. Its `valid` is then 0, and means nothing."""

    def set_interface(self, interface: DataInterface) -> None:
        self.nbytes = interface.nbytes
        self.needs_old_contents = not interface.is_overwritten_by_w()
        self.interface = interface

    def become_slice(self, parent: Data, selection: Selection) -> None:
        self.parent, self.selection, self.box = parent, selection, bounding_box(selection)
        self.lock, self.by_regions = parent.lock, True
        self.needs_old_contents = volume(self.box) * self.interface.dtype.itemsize != self.nbytes

    def extent(self) -> Box:
        """Return the box of a slice, or else of the whole array."""
        return whole(self.interface.shape) if self.parent is None else self.box

    def overlaps(self, other: Data) -> bool:
        """Return whether the two are the same data, or are slices or the whole of one array."""
        if (self.parent or self) is not (other.parent or other):
            return False
        return self is other or intersect(self.extent(), other.extent())

    def check_mode(self, mode: AccessMode) -> None:
        if (mode.writes or mode.ufunc is not None) and not self.interface.writeable:
            raise ValueError(
                f"handle {self.name!r} refers to a read-only array, so its only mode is sd.R"
            )


class Replica:
    """The memory that one node has allocated for a piece of data: a block for each buffer."""

    def __init__(self, allocations: list[Allocation], users: int = 0) -> None:
        self.allocations = allocations
        """It is empty if the blocks are the program's own, which are never freed."""
        self.blocks: list[Block] = [allocation.block for allocation in allocations]
        self.users = users
        """The number of running jobs that use it. While there are any, it cannot be evicted."""
        self.views: dict[object, Any] = {}
        self.is_captured: Callable[[], object] = bool  # `bool()` is False.
        """Returns whether a CUDA graph has its address. It then stays even while it is stale."""


class MemoryNode:
    """A memory that can hold a copy of data: the host's, or one GPU's.

    This is all that coherence knows of a memory. Its methods are called with `data.lock` held.
    """

    def __init__(self, node: int) -> None:
        self.node = node
        self.bit = 1 << node
        self.name = node_name(node)

    def download(self, data: Data, targets: list[HostBuffer], eviction: bool, early: bool) -> None:
        """Copy this node's contents of the data into host buffers, or raise `DeviceError`.

        `eviction` says that the copy is made to free memory, and `early` that nothing is waiting
        for it yet.
        """
        raise NotImplementedError

    def download_box(self, data: Data, box: Box, eviction: bool) -> None:
        """Copy some of an array's elements to its host memory, or raise `DeviceError`."""
        raise NotImplementedError

    def make_current(self, data: Data) -> None:
        """Complete the copy for which this node has memory, or raise `DataLostError`."""
        raise NotImplementedError

    def drop(self, data: Data) -> None:
        """Mark this node's copy stale, and free the memory that was allocated for it."""
        raise NotImplementedError


class HostMemory(MemoryNode):
    """The host's memory. Its copy is the registered buffers themselves, which are never freed."""

    def download(self, data: Data, targets: list[HostBuffer], eviction: bool, early: bool) -> None:
        for source, target in zip(data.interface.host_buffers(), targets, strict=True):
            target.array[...] = source.array

    def drop(self, data: Data) -> None:
        data.valid &= ~self.bit


HOST_MEMORY: Final = HostMemory(HOST)

D = TypeVar("D", bound=Data)


class DataUser(Protocol[D]):
    """A job, as the memory layer sees it."""

    @property
    def accesses(self) -> dict[D, AccessMode]: ...
