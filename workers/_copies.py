"""Moves arrays between host and device, on one stream each way so that they overlap kernels.

Pinned memory whose rows are wide enough is copied where it lies. Anything else passes in pieces
through a few pinned buffers, the host filling (or emptying) one while the link moves another.
"""

import ctypes
import threading
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from stardial.profiling._clock import Interval
from stardial.profiling._driver import check, cu, side_stream
from stardial.workers import _layout, _pinning
from stardial.workers._device import Array, Upload
from stardial.workers._events import Events

_BUFFER_BYTES = 2 << 20
_BUFFERS = 4
_NARROWEST_ROW = 512  # bytes; the copy engine pays for each row
_WIDEST_PITCH = (1 << 31) - 1


class _Buffer:
    """Pinned memory, and an event for the last copy that used it."""

    def __init__(self) -> None:
        self.address = check(cu.cuMemHostAlloc(_BUFFER_BYTES, 0))
        self.event = check(cu.cuEventCreate(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING))
        self._bytes = memoryview((ctypes.c_char * _BUFFER_BYTES).from_address(self.address))

    def shaped_as(self, piece: Array) -> Array:
        check(cu.cuEventSynchronize(self.event))
        return np.ndarray(piece.shape, piece.dtype, self._bytes)

    def close(self) -> None:
        cu.cuEventDestroy(self.event)
        cu.cuMemFreeHost(self.address)


class _Lane:
    """One direction's stream and buffers."""

    def __init__(self, events: Events) -> None:
        self._events = events
        self._stream = side_stream()
        self._buffers = deque(_Buffer() for _ in range(_BUFFERS))

    def close(self) -> None:
        cu.cuStreamSynchronize(self._stream)
        cu.cuStreamDestroy(self._stream)
        for buffer in self._buffers:
            buffer.close()

    def _next_buffer(self) -> _Buffer:
        self._buffers.rotate(-1)
        return self._buffers[-1]


class Uploads(_Lane):
    """For the worker's thread only."""

    def start(self, pointer: int, host: Array) -> Upload:
        rows = _direct_rows(host)
        start = self._events.mark(self._stream)
        if rows is None:
            self._staged(pointer, host)
        elif rows.height == 1:
            check(cu.cuMemcpyHtoDAsync(pointer, host.ctypes.data, rows.width, self._stream))
        else:
            request = _request(rows)
            request.srcMemoryType, request.dstMemoryType = _HOST, _DEVICE
            request.srcHost, request.srcPitch = host.ctypes.data, rows.pitch
            request.dstDevice, request.dstPitch = pointer, rows.width
            check(cu.cuMemcpy2DAsync(request, self._stream))
        return Upload(start, self._events.mark(self._stream))

    def _staged(self, pointer: int, host: Array) -> None:
        for piece in _pieces(host):
            buffer = self._next_buffer()
            np.copyto(buffer.shaped_as(piece), piece)
            check(cu.cuMemcpyHtoDAsync(pointer, buffer.address, piece.nbytes, self._stream))
            check(cu.cuEventRecord(buffer.event, self._stream))
            pointer += piece.nbytes


class Downloads(_Lane):
    """For any thread."""

    def __init__(self, events: Events) -> None:
        super().__init__(events)
        self._lock = threading.Lock()  # keeps a copy next to its marks, and guards the buffers

    def run(self, pointer: int, host: Array) -> Interval:
        rows = _direct_rows(host)
        try:
            with self._lock:
                start = self._events.mark(self._stream)
                if rows is None:
                    self._staged(pointer, host)
                elif rows.height == 1:
                    check(cu.cuMemcpyDtoHAsync(host.ctypes.data, pointer, rows.width, self._stream))
                else:
                    request = _request(rows)
                    request.srcMemoryType, request.dstMemoryType = _DEVICE, _HOST
                    request.srcDevice, request.srcPitch = pointer, rows.width
                    request.dstHost, request.dstPitch = host.ctypes.data, rows.pitch
                    check(cu.cuMemcpy2DAsync(request, self._stream))
                end = self._events.mark(self._stream)
            ended = self._events.wait(end)
        except BaseException:
            cu.cuStreamSynchronize(self._stream)  # after Ctrl-C, no copy may land later
            raise
        return self._events.wait(start), ended

    def _staged(self, pointer: int, host: Array) -> None:
        moving: deque[tuple[Array, _Buffer]] = deque()
        for piece in _pieces(host):
            if len(moving) == _BUFFERS:
                _unload(*moving.popleft())
            buffer = self._next_buffer()
            check(cu.cuMemcpyDtoHAsync(buffer.address, pointer, piece.nbytes, self._stream))
            check(cu.cuEventRecord(buffer.event, self._stream))
            moving.append((piece, buffer))
            pointer += piece.nbytes
        for piece, buffer in moving:
            _unload(piece, buffer)


_HOST = cu.CUmemorytype.CU_MEMORYTYPE_HOST
_DEVICE = cu.CUmemorytype.CU_MEMORYTYPE_DEVICE


def _pieces(host: Array) -> Iterator[Array]:
    if host.itemsize > _BUFFER_BYTES:  # one record would not fit in a buffer
        host = host[..., np.newaxis].view(np.uint8)
    return _layout.pieces(host, _BUFFER_BYTES)


def _unload(piece: Array, buffer: _Buffer) -> None:
    np.copyto(piece, buffer.shaped_as(piece))


def _direct_rows(host: Array) -> _layout.Rows | None:
    rows = _layout.rows(host)
    if rows is None:
        return None
    if rows.height > 1 and (rows.width < _NARROWEST_ROW or rows.pitch > _WIDEST_PITCH):
        return None
    return rows if _pinning.is_pinned(host) else None


def _request(rows: _layout.Rows) -> Any:
    request = cu.CUDA_MEMCPY2D()
    request.WidthInBytes, request.Height = rows.width, rows.height
    return request
