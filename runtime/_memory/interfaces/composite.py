"""The data interface of an object that is made of several NumPy arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stardial._memory.interfaces.added_types import ADDED
from stardial._memory.interfaces.arrays import NumpyInterface
from stardial._memory.interfaces.base import DataInterface
from stardial._memory.interfaces.selection import Cuts
from stardial.workers._device import Array, Arrays, Block, DeviceQueue


def interface_of(value: Any) -> CompositeInterface | None:
    """Return the interface of an object whose class, or a base class, has been added."""
    for cls in type(value).__mro__:
        if cls in ADDED:
            arrays_of, rebuild = ADDED[cls]
            arrays = arrays_of(value)
            is_list = isinstance(arrays, list | tuple) and len(arrays) > 0
            if not (is_list and all(type(array) is np.ndarray for array in arrays)):
                raise TypeError(f"arrays_of for {cls.__name__} must return a list of NumPy arrays")
            return CompositeInterface(value, [array.view() for array in arrays], rebuild)
    return None


class CompositeInterface(DataInterface):
    """An object whose arrays move together. It has the shape and the dtype of the first array."""

    def __init__(
        self, value: Any, arrays: Sequence[Array], rebuild: Callable[[Any, list[Any]], Any]
    ) -> None:
        self.value = value
        self.members = members = [NumpyInterface(array) for array in arrays]
        self._rebuild = rebuild
        self.shape, self.dtype = members[0].shape, members[0].dtype
        self.nbytes = sum(member.nbytes for member in members)
        self.shape_key = f"{type(value).__name__}({' '.join(m.shape_key for m in members)})"
        self.buffers = [member.buffers[0] for member in members]
        self.writeable = all(member.writeable for member in members)
        self.can_go_to_device = all(member.can_go_to_device for member in members)
        self.owned_by_user = True
        self.checks_writes = False

    def new_host_view(self, writeable: bool) -> Any:
        return self._rebuild(self.value, [each.new_host_view(writeable) for each in self.members])

    def device_view(self, device: DeviceQueue, blocks: Sequence[Block], arrays: Arrays) -> Any:
        pairs = zip(self.members, blocks, strict=True)
        return [member.device_view(device, [block], arrays) for member, block in pairs]

    def new_device_view(self, device: DeviceQueue, view: Any, arrays: Arrays) -> Any:
        with device.scope(arrays):
            return self._rebuild(self.value, self.member_views(device, view, arrays))

    def member_views(self, device: DeviceQueue, view: Any, arrays: Arrays) -> list[Any]:
        pairs = zip(self.members, view, strict=True)
        return [member.new_device_view(device, each, arrays) for member, each in pairs]

    def copy_of_host(self) -> Any:
        return self._rebuild(self.value, [member.copy_of_host() for member in self.members])

    def split(
        self, cuts: Sequence[Cuts], name: str
    ) -> tuple[tuple[int, ...], list[tuple[tuple[int, ...], DataInterface]]]:
        raise TypeError(f"handle {name!r} is a {type(self.value).__name__}, which has no parts")
