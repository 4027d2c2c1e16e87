"""The data interfaces of dense arrays, whose host memory exists or is yet to be allocated."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, Final

import numpy as np

from stardial._memory.interfaces.base import DataInterface, HostBuffer
from stardial._memory.interfaces.selection import Cuts, Selection, as_index, grid, starts
from stardial.workers._device import Array, Arrays, Block, DeviceQueue, Order, Window, as_window

_ONE_ELEMENT: Final = bytes(64)
_MAX_DEFERRED_DEPTH: Final = 32  # each level of parts adds to the recursion that finds the memory


class ArrayInterface(DataInterface):
    """An array of any number of axes. It is the only kind of data that can be sliced."""

    def __init__(self, like: Array, order: Order) -> None:
        self.like = like
        """An array of the same shape and dtype, whose contents mean nothing."""
        self.order: Order = order
        """The layout of device copies."""
        self.shape = like.shape
        self.dtype = like.dtype
        self.nbytes = like.nbytes
        self.shape_key = f"{like.dtype.str[1:]}{list(like.shape)}"
        self.can_go_to_device = not like.dtype.hasobject
        self.checks_writes = False

    def sizes(self) -> list[int]:
        return [self.nbytes]

    def select(self, selection: Selection) -> ArrayInterface:
        """Return the interface of some of the elements, which shares this one's host memory."""
        raise NotImplementedError

    def window(self, block: Block, selection: Selection) -> Window:
        """Return where some of the elements are, in a block that holds all of them."""
        memory, offset, strides = as_window(block, self.like, self.order)
        kept = []
        for taken, stride in zip(selection, strides, strict=True):
            if isinstance(taken, range):
                offset += taken.start * stride
                kept.append(taken.step * stride)
            else:
                offset += taken * stride
        return Window(memory, offset, tuple(kept))

    def device_view(self, device: DeviceQueue, blocks: Sequence[Block], arrays: Arrays) -> Any:
        return device.view(blocks[0], self.like, self.order, arrays)

    def new_device_view(self, device: DeviceQueue, view: Any, arrays: Arrays) -> Any:
        if arrays == "cupy":
            return view.view()
        return view.detach() if arrays == "torch" else view  # Numba's cannot be reshaped in place

    def split(
        self, cuts: Sequence[Cuts], name: str
    ) -> tuple[tuple[int, ...], list[tuple[tuple[int, ...], DataInterface]]]:
        counts, selections = grid(self.shape, cuts, name)
        return counts, [(starts(each), self.select(each)) for each in selections]


class NumpyInterface(ArrayInterface):
    def __init__(self, array: Array, order: Order | None = None) -> None:
        """Describe a host array. By default, its device copies are laid out in the same order."""
        plain = np.asarray(array)
        super().__init__(plain, order or order_of(plain.shape, plain.strides))
        self._is_subclass = plain is not array
        self.host_view: Any = array
        self.readonly_host_view = view_of(array)
        self.readonly_host_view.flags.writeable = False
        self.buffers = [HostBuffer(plain, self.order)]
        self.writeable = plain.flags.writeable
        self.owned_by_user = plain.base is not None  # `Runtime.register` always takes a view

    def new_host_view(self, writeable: bool) -> Any:
        array = self.host_view if writeable else self.readonly_host_view
        return view_of(array) if self._is_subclass else array.view()

    def select(self, selection: Selection) -> ArrayInterface:
        # An integer would not remove an axis of `np.matrix`.
        keeps_class = self._is_subclass and int not in map(type, selection)
        array = self.host_view if keeps_class else self.like
        selected = NumpyInterface(array[as_index(selection)], self.order)
        selected.writeable = self.writeable
        return selected


class DeferredInterface(ArrayInterface):
    """An array that gets its host memory only when something needs that."""

    def __init__(
        self,
        like: Array,
        order: Order,
        writeable: bool = True,
        find_memory: Callable[[], Array] | None = None,
    ) -> None:
        """Describe an array shaped as `like`. Without `find_memory`, it gets memory of its own."""
        super().__init__(like, order)
        self.buffers = []
        self.writeable = writeable
        self.owned_by_user = False
        self.on_allocation: Callable[[DataInterface], None] | None = None
        self._find_memory = find_memory
        self._depth = 0
        self._host: dict[None, NumpyInterface] = {}

    def host_buffers(self) -> list[HostBuffer]:
        return self._on_host().buffers

    def new_host_view(self, writeable: bool) -> Any:
        return self._on_host().new_host_view(writeable)

    def select(self, selection: Selection) -> ArrayInterface:
        index = as_index(selection)
        if self.buffers or self._depth >= _MAX_DEFERRED_DEPTH:
            return self._on_host().select(selection)
        find = functools.partial(self._view, index)
        deferred = DeferredInterface(self.like[index], self.order, self.writeable, find)
        deferred._depth = self._depth + 1
        return deferred

    def _view(self, index: Any) -> Array:
        view: Array = self._on_host().like[index]
        return view

    def _on_host(self) -> NumpyInterface:
        if not self.buffers:
            find = self._find_memory
            array = np.empty(self.shape, self.dtype, self.order) if find is None else find()
            # Of two threads that get here at once, both use the first one's array.
            host = self._host.setdefault(None, NumpyInterface(array, self.order))
            host.writeable = self.writeable
            self.buffers = host.buffers
            if self.on_allocation is not None:
                self.on_allocation(self)
        return self._host[None]


def without_memory(shape: Any, dtype: Any) -> Array:
    """Return an array like `np.empty`'s, but whose elements all share one place."""
    lengths = (shape,) if type(shape) is int else shape
    if type(lengths) is tuple and np.dtype(dtype).kind in "biufc":
        # This is six times as quick as `broadcast_to`.
        return np.ndarray(lengths, dtype, _ONE_ELEMENT, 0, (0,) * len(lengths))
    element = np.empty((), dtype)
    return np.broadcast_to(element, np.broadcast_shapes(shape) + element.shape)


def view_of(array: Any) -> Any:
    """Return a view of the same class, with the attributes that the instance has been given."""
    view = array.view()
    if type(array) is not np.ndarray and hasattr(array, "__dict__"):
        view.__dict__.update(array.__dict__)
    return view


def order_of(shape: Sequence[int], strides: Sequence[int]) -> Order:
    """Return "F" if the first axis varies fastest, even in a strided slice, and otherwise "C"."""
    steps = [abs(step) for step, size in zip(strides, shape, strict=True) if size > 1]
    return "F" if len(steps) > 1 and all(a < b for a, b in itertools.pairwise(steps)) else "C"
