"""Tells how far a stream had come when its GPU failed.

After a fault, every call to the driver returns that error, even for an event that had completed
before it. Host memory can still be read, so the stream writes a number there as it passes.
"""

import mmap
from typing import Any

import numpy as np

from stardial.profiling._probes.devices.driver import check, cu


class Progress:
    """A number in host memory that a stream sets. Every call needs the context to be current."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self._page = np.frombuffer(mmap.mmap(-1, mmap.PAGESIZE, access=mmap.ACCESS_COPY), np.uint64)
        address = self._page.ctypes.data
        (refused,) = cu.cuMemHostRegister(address, mmap.PAGESIZE, cu.CU_MEMHOSTREGISTER_DEVICEMAP)
        self._on_device = None if refused else check(cu.cuMemHostGetDevicePointer(address, 0))

    def set_when_reached(self, number: int) -> None:
        """Queue the write. If the system cannot do that, the number only stays behind."""
        if self._on_device is not None:
            cu.cuStreamWriteValue64(self._stream, self._on_device, number, 0)

    def read(self) -> int:
        return int(self._page[0])

    def close(self) -> None:
        if self._on_device is not None:
            cu.cuMemHostUnregister(self._page.ctypes.data)
