"""The user's reference to a registered array, or to some of its elements."""

from __future__ import annotations

import operator
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stardial._core import partition as _partition
from stardial._core.store import Store
from stardial._memory.interfaces import selection as _selection
from stardial._memory.interfaces.arrays import ArrayInterface
from stardial._memory.interfaces.selection import Cuts, Selection
from stardial._memory.modes import RW, Mode, R, W
from stardial._tasks.nodes import TrackedData
from stardial.profiling._base.errors import StardialError


class Handle:
    """An array that a runtime manages. `Runtime.register` and `Runtime.empty` return one.

    While the array is registered, use it only through tasks, `acquire` and `get`. When nothing
    refers to the handle, its parts or its slices any more, the array is brought up to date and
    unregistered.
    """

    __slots__ = ("__weakref__", "_base", "_data", "_parent", "_runtime", "_store")

    __iter__ = None  # or `__getitem__` would make it look like a list of handles

    def __init__(
        self,
        store: Store,
        data: TrackedData,
        parent: Handle | None = None,
        base: tuple[int, ...] = (),
    ) -> None:
        self._store = store
        self._data = data
        self._parent = parent  # a part or a slice keeps the whole registered
        self._base = base
        """The offset of this part, or of the part that this is a slice of."""
        self._runtime: object = None  # a registered array keeps its runtime running

    @property
    def name(self) -> str:
        return self._data.name

    @property
    def shape(self) -> tuple[int, ...]:
        return self._data.interface.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._data.interface.dtype

    @property
    def nbytes(self) -> int:
        return self._data.interface.nbytes

    @property
    def offset(self) -> tuple[int, ...]:
        """The index of its first element in the array that was registered."""
        starts = _selection.starts(self._selection())
        return tuple(map(operator.add, self._base, starts)) if self._base else starts

    def __repr__(self) -> str:
        return f"<Handle {self.name!r} {self.dtype}{list(self.shape)}>"

    def __reduce__(self) -> Any:
        # A copy would go on using the data after dropping the original had unregistered it.
        raise TypeError(f"{self!r} cannot be copied or pickled; get() gives a copy of its array")

    def __getitem__(self, key: Any) -> Handle:
        """Return a handle to the elements that integers and slices select, as NumPy's would."""
        if not isinstance(self._data.interface, ArrayInterface):
            raise TypeError(
                f"handle {self.name!r} is not a dense array, so it has no slices; "
                "partition() cuts a sparse matrix into blocks"
            )
        selection = _selection.narrow(self._selection(), key, self.name)
        return self._slice(selection) if selection else self

    def acquire(self, mode: Mode = RW, timeout: float | None = None) -> AbstractContextManager[Any]:
        """Give a `with` block the host array.

        The block is ordered with the tasks as if it were one of them.
        """
        if not isinstance(mode, Mode) or mode not in (R, W, RW):
            raise TypeError(f"acquire() takes sd.R, sd.W or sd.RW, not {mode!r}")
        self._data.check_mode(mode._access)
        if self._data.irregular:
            root = self._root()
            self._store.expose(root, root._data, mode._access)
        return self._store.acquire(self, self._data, mode._access, timeout)

    def get(self) -> Any:
        """Return a copy on the host, once the tasks submitted so far have written the array."""
        if not self._data.children:
            return self._store.get(self._data)
        with self._store.acquire(self, self._data, R._access, None):
            return self._data.interface.copy_of_host()

    def unregister(self, discard: bool = False) -> None:
        """Wait for the handle's tasks, and stop managing the array. Returns `None`.

        The array that was registered then holds the current contents, unless `discard` is true.
        """
        if self._data.owner is not None:
            raise StardialError(
                f"handle {self.name!r} is a slice; unregister {self._root().name!r}"
            )
        if self._parent is not None:
            raise StardialError(
                f"handle {self.name!r} is a part; unpartition and unregister {self._parent.name!r}"
            )
        self._store.unregister(self._data, bool(discard))

    def partition(self, *counts: Cuts) -> NDArray[np.object_]:
        """Cut the array along each axis, and return an array of the handles of its parts.

        As for `np.array_split`, an axis takes a number of parts or a list of the positions between
        them. Until `unpartition()`, use the parts and not this handle.
        """
        if self._data.owner is not None:
            grid, selections = _selection.grid(self.shape, counts, self.name)
            handles = [self[_selection.as_index(each)] for each in selections]
            parts = [handle._data for handle in handles]
        else:
            (grid, parts), offset = _partition.split(self._data, counts), self.offset
            handles = [
                Handle(self._store, part, self, tuple(map(operator.add, offset, part.starts)))
                for part in parts
            ]
        self._store.partition(self._data, parts)
        return np.fromiter(handles, object, len(parts)).reshape(grid)

    def unpartition(self) -> None:
        """End the partition, and any partitions of its parts, after the tasks submitted on them."""
        self._store.unpartition(self._data)

    def _selection(self) -> Selection:
        data = self._data
        return _selection.everything(self.shape) if data.owner is None else data.selection

    def _slice(self, selection: Selection) -> Handle:
        whole = self if self._data.owner is None else self._parent
        assert whole is not None
        return Handle(self._store, self._store.slice(whole._data, selection), whole, self._base)

    def _root(self) -> Handle:
        handle = self
        while handle._parent is not None:
            handle = handle._parent
        return handle
