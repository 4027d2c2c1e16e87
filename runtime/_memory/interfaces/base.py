"""The data interface, which hides the layout of registered data from the rest of the runtime."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Final

import numpy as np

from stardial._memory.interfaces.selection import Cuts
from stardial.workers._device import Array, Arrays, Block, DeviceQueue, Order


class HostBuffer:
    """A host array that one copy moves. On a device it is a dense block, laid out in `order`."""

    def __init__(self, array: Array, order: Order) -> None:
        self.array = array
        self.order = order
        self.nbytes: int = array.nbytes


class DataInterface:
    """Describes one piece of data. There is a subclass for each kind that can be registered.

    A subclass sets all of these attributes in its constructor. Only `buffers` ever changes.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    nbytes: int
    shape_key: str
    """Data with equal keys shares a performance model. Stored models contain this text."""
    buffers: list[HostBuffer]
    """The host memory that holds the contents. It is empty until that has been allocated."""
    writeable: bool
    can_go_to_device: bool
    owned_by_user: bool
    """Whether the program can reach the host memory without going through the runtime."""
    checks_writes: bool
    """Whether `check_written` must be called after each write."""

    def sizes(self) -> list[int]:
        """Return the bytes of the blocks that it needs on a device, one for each buffer."""
        return [buffer.nbytes for buffer in self.buffers]

    def host_buffers(self) -> list[HostBuffer]:
        """Return `buffers`, after allocating them if necessary."""
        return self.buffers

    def extents(self) -> list[HostBuffer]:
        """Return the memory that no other handle may have. Only its addresses may be used."""
        return self.buffers

    def is_overwritten_by_w(self) -> bool:
        """Return whether a body that overwrites it needs nothing of the old contents."""
        return True

    def new_host_view(self, writeable: bool) -> Any:
        """Return a view that the caller may reshape without affecting any other."""
        raise NotImplementedError

    def device_view(self, device: DeviceQueue, blocks: Sequence[Block], arrays: Arrays) -> Any:
        """Return a view that can be kept, given one device block for each of `buffers`."""
        raise NotImplementedError

    def new_device_view(self, device: DeviceQueue, view: Any, arrays: Arrays) -> Any:
        """Return what one body receives, given `device_view`'s result. It may reshape that."""
        return view

    def check_written(self, view: Any, name: str) -> None:
        """Raise if a body has changed its host or device view in a way that would be lost."""

    def copy_of_host(self) -> Any:
        """Return an object like a host view, which shares no memory with the data."""
        return self.new_host_view(False).copy(order="K")

    def split(
        self, cuts: Sequence[Cuts], name: str
    ) -> tuple[tuple[int, ...], list[tuple[tuple[int, ...], DataInterface]]]:
        """Cut the data along each axis. `name` is for error messages.

        Returns the shape of the grid of parts, and the parts in C order, each with the position
        of its first element. The parts share the host memory of the whole.
        """
        raise NotImplementedError

    def overlaps(self, other: DataInterface) -> bool:
        """Return whether the two share a byte. Two columns of one matrix interleave, but do not."""
        pairs = [(mine, theirs) for mine in self.extents() for theirs in other.extents()]
        return any(np.shares_memory(mine.array, theirs.array) for mine, theirs in pairs)


class UnknownInterface(DataInterface):
    """Stands for the result of a task that has not ended, or that failed."""

    def __init__(self) -> None:
        self.shape, self.dtype, self.nbytes, self.shape_key = (), np.dtype(np.void), 0, "?"
        self.buffers = []
        self.writeable = self.can_go_to_device = True
        self.owned_by_user = self.checks_writes = False


UNKNOWN: Final = UnknownInterface()
