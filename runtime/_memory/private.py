"""The arrays that one task has to itself, for `SCRATCH` and `REDUX`, and a reduction's totals.

A `REDUX` task writes into a new array that is filled with the identity. When its body has
returned, its worker folds that array into the worker's own *partial result*. So tasks never wait
for each other, and a reduction holds at most one array for each worker. A last task, which the
graph adds, folds the partial results into the handle.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from stardial._memory.access import AccessMode
from stardial._memory.data import ON_HOST, Data, MemoryNode
from stardial._memory.interfaces.arrays import (
    ArrayInterface,
    DeferredInterface,
    NumpyInterface,
    without_memory,
)
from stardial._memory.interfaces.base import DataInterface
from stardial.workers._device import FOLDS, Array, Order

# A GPU can fold booleans, integers, and real and complex numbers of single or double precision.
_ON_DEVICE = {np.dtype(code) for code in "?bhilBHILfdFD"}


class Private:
    """One argument in the mode `SCRATCH` or `REDUX`. Each execution gets an array of its own.

    If the data is the result of a task, nothing is known of it until that task has ended.
    """

    def __init__(self, data: Data, mode: AccessMode) -> None:
        self.data = data
        self.mode = mode
        self.partials: Partials | None = None
        """The reduction that it contributes to, which the graph chooses."""

    @property
    def like(self) -> Array:
        return without_memory(self.data.interface.shape, self.data.interface.dtype)

    @property
    def order(self) -> Order:
        interface = self.data.interface
        return interface.order if isinstance(interface, ArrayInterface) else "C"

    @property
    def identity(self) -> Any:
        return identity_of(self.mode.ufunc, self.data.interface.dtype)

    def check(self) -> None:
        """Raise `TypeError` or `ValueError` if the data cannot be used in this mode."""
        data, mode = self.data, self.mode
        if not isinstance(data.interface, ArrayInterface):
            raise TypeError(f"{mode} needs a dense array, and handle {data.name!r} is not one")
        data.check_mode(mode)
        if mode.ufunc is not None:
            identity_of(mode.ufunc, data.interface.dtype)

    def why_not_on_a_gpu(self) -> str | None:
        dtype, ufunc = self.data.interface.dtype, self.mode.ufunc
        if dtype.hasobject:
            return "its data holds Python objects, which cannot go to a GPU"
        if ufunc is None or gpus_can_fold(ufunc, dtype):
            return None
        return f"a GPU cannot reduce {dtype} with {ufunc.__name__}"

    def new_on_host(self) -> Array:
        self.check()
        interface = self.data.interface
        array = np.empty(interface.shape, interface.dtype, self.order)
        if self.mode.ufunc is not None:
            array[...] = self.identity
        return array

    def contribute_on_host(self, array: Array) -> None:
        if self.partials is not None:
            self.partials.add_on_host(array, self.order)

    def new_interface(self) -> DataInterface:
        return DeferredInterface(self.like, self.order)


class Partials:
    """The partial results of one reduction. Each is changed only by the worker that made it."""

    def __init__(
        self, ufunc: Any, name: str, new_data: Callable[[DataInterface, str, int], Any]
    ) -> None:
        self.ufunc = ufunc
        self.of_threads: dict[int, Any] = {}
        self.of_gpus: dict[MemoryNode, Any] = {}
        self._new_data = new_data
        self._name = f"{name} (partial)"

    def all(self) -> list[Any]:
        return [*self.of_threads.values(), *self.of_gpus.values()]

    def add_on_host(self, array: Array, order: Order) -> None:
        thread = threading.get_ident()
        if thread in self.of_threads:
            total = self.of_threads[thread].interface.like
            self.ufunc(total, array, out=total)
        else:
            interface = NumpyInterface(array, order)
            self.of_threads[thread] = self._new_data(interface, self._name, ON_HOST)

    def on_gpu(self, memory: MemoryNode, private: Private) -> Data:
        """Return a GPU's partial result. Its `valid` is 0 until it has been filled."""
        if memory not in self.of_gpus:
            self.of_gpus[memory] = self._new_data(private.new_interface(), self._name, 0)
        data: Data = self.of_gpus[memory]
        return data


def gpus_can_fold(ufunc: Any, dtype: np.dtype[Any]) -> bool:
    is_numpys = getattr(np, ufunc.__name__, None) is ufunc
    return is_numpys and dtype.kind in FOLDS.get(ufunc.__name__, "") and dtype in _ON_DEVICE


@functools.lru_cache(256)
def identity_of(ufunc: Any, dtype: np.dtype[Any]) -> Any:
    """Return the value that leaves any other unchanged, or raise `TypeError`."""
    try:
        identity = _identity(ufunc, dtype)
        if dtype.kind in "biufcmO" and ufunc(identity, identity).dtype == identity.dtype:
            return identity[0]
    except (TypeError, ValueError):
        pass
    raise TypeError(f"REDUX({ufunc.__name__}) cannot keep its result in an array of {dtype}")


def _identity(ufunc: Any, dtype: np.dtype[Any]) -> Array:
    value: Any = ufunc.identity
    if value is None:
        lowest = ufunc is np.maximum or ufunc is np.fmax
        if dtype.kind == "f":
            ignores_nan = ufunc is np.fmax or ufunc is np.fmin
            value = np.nan if ignores_nan else -np.inf if lowest else np.inf
        elif dtype.kind == "b":
            value = not lowest
        else:
            value = np.iinfo(dtype).min if lowest else np.iinfo(dtype).max
    return np.array([value]).astype(dtype.newbyteorder("="))
