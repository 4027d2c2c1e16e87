"""Copies arrays between host and device, on streams of their own so that they overlap kernels.

Pinned memory whose rows are wide enough is copied directly. Anything else is staged through pinned
buffers. An array that is strided on the device is copied by the driver, row by row.
"""

from typing import Any

import numpy as np

from stardial.profiling._base import machine
from stardial.profiling._base.clock import Interval
from stardial.profiling._base.locks import new_lock
from stardial.profiling._probes.devices.driver import check, cu, side_stream
from stardial.workers._cuda.events import Events
from stardial.workers._cuda.transfer import layout, pinning
from stardial.workers._cuda.transfer.staging import PinnedBuffer, Stager
from stardial.workers._device import Array, Block, Order, Upload, Window

_NARROWEST_ROW = 512  # bytes; the copy engine has a fixed cost for each row
_SMALL = 1 << 14  # bytes; up to here, the calls around a copy take longer than the copy


class _CopyStream:
    """A stream of copies in one direction."""

    def __init__(self, context: Any, events: Events, background: bool) -> None:
        """Create the stream and its stager.

        Several `background` streams work side by side, so each stages on only one thread.
        """
        self._events = events
        self._stream = side_stream()
        threads = min(8, max(1, machine.core_count() // 2))
        self._stager = Stager(
            context, self._stream, *((1, 16 << 20) if background else (threads, 4 << 20))
        )

    def close(self) -> None:
        cu.cuStreamSynchronize(self._stream)
        self._stager.close()
        cu.cuStreamDestroy(self._stream)


class Uploads(_CopyStream):
    """Starts copies to the device. Only one thread may use it."""

    def start(self, block: Block, host: Array, order: Order) -> Upload:
        pointer, strides, host = _ends(block, host, order)
        rows = _direct_rows(host)
        start = self._events.record_event(self._stream)
        if strides is not None:
            # The driver has read pageable memory in full when the call returns.
            source = host if rows else np.ascontiguousarray(host)
            plan = layout.planes(host, strides, source.strides)
            _copy_planes(plan, _DEVICE, pointer, _HOST, source.ctypes.data, self._stream)
        elif rows is None:
            self._stager.upload(pointer, host)
        elif rows.height == 1:
            check(cu.cuMemcpyHtoDAsync(pointer, host.ctypes.data, rows.width, self._stream))
        else:
            request = _request(rows)
            request.srcMemoryType, request.dstMemoryType = _HOST, _DEVICE
            request.srcHost, request.srcPitch = host.ctypes.data, rows.pitch
            request.dstDevice, request.dstPitch = pointer, rows.width
            check(cu.cuMemcpy2DAsync(request, self._stream))
        return Upload(start, self._events.record_event(self._stream))


class Downloads(_CopyStream):
    """Copies to the host and waits for the copy. Any thread may use it."""

    def __init__(self, context: Any, events: Events, background: bool) -> None:
        super().__init__(context, events, background)
        self._lock = new_lock()  # keeps a copy between its two events, and guards the buffers
        self._small: PinnedBuffer | None = None

    def within_device(self, target: Window, source: Window, like: Array) -> None:
        plan = layout.planes(like, target.strides, source.strides)
        target_address, source_address = target.block + target.offset, source.block + source.offset
        with self._lock:
            _copy_planes(plan, _DEVICE, target_address, _DEVICE, source_address, self._stream)
        check(cu.cuStreamSynchronize(self._stream))

    def run(self, block: Block, host: Array, order: Order) -> Interval:
        pointer, strides, host = _ends(block, host, order)
        if strides is None and host.nbytes <= _SMALL:
            return self._run_small(pointer, host)
        rows = _direct_rows(host)
        try:
            with self._lock:
                start = self._events.record_event(self._stream)
                if strides is not None:
                    download_strided(Window(pointer, 0, strides), host, self._stream)
                elif rows is None:
                    self._stager.download(pointer, host)
                elif rows.height == 1:
                    check(cu.cuMemcpyDtoHAsync(host.ctypes.data, pointer, rows.width, self._stream))
                else:
                    request = _request(rows)
                    request.srcMemoryType, request.dstMemoryType = _DEVICE, _HOST
                    request.srcDevice, request.srcPitch = pointer, rows.width
                    request.dstHost, request.dstPitch = host.ctypes.data, rows.pitch
                    check(cu.cuMemcpy2DAsync(request, self._stream))
                end = self._events.record_event(self._stream)
            return self._events.span(start, end)
        except BaseException:
            # After Ctrl-C, the copy must not write to the array once this call has ended.
            cu.cuStreamSynchronize(self._stream)
            raise

    def _run_small(self, pointer: int, host: Array) -> Interval:
        """Copy by way of one small pinned buffer, with as few calls as possible."""
        events, stream = self._events, self._stream
        with self._lock:
            if self._small is None:
                self._small = PinnedBuffer(_SMALL)
            start = events.record_event(stream)
            check(cu.cuMemcpyDtoHAsync(self._small.address, pointer, host.nbytes, stream))
            span = events.span(start, events.record_event(stream))
            host[...] = self._small.shaped_as(host)
        return span

    def close(self) -> None:
        super().close()
        if self._small is not None:
            self._small.close()


_HOST = cu.CUmemorytype.CU_MEMORYTYPE_HOST
_DEVICE = cu.CUmemorytype.CU_MEMORYTYPE_DEVICE


def download_strided(source: Window, host: Array, stream: Any) -> None:
    """Copy a strided device array to the host, and wait for the stream."""
    target = host if layout.rows(host) else np.empty(host.shape, host.dtype)
    plan = layout.planes(host, target.strides, source.strides)
    _copy_planes(plan, _HOST, target.ctypes.data, _DEVICE, source.block + source.offset, stream)
    check(cu.cuStreamSynchronize(stream))
    if target is not host:
        host[...] = target


def _ends(block: Block, host: Array, order: Order) -> tuple[int, tuple[int, ...] | None, Array]:
    """Return the device's address, its strides unless it is dense, and the host's array.

    The last two are transposed if the order is Fortran's.
    """
    host = layout.in_order(host, order)
    if type(block) is not Window:
        return block, None, host
    strides = block.strides[::-1] if order == "F" else block.strides
    return block.block + block.offset, None if layout.is_dense(host, strides) else strides, host


def _copy_planes(
    plan: layout.Planes, to_kind: Any, target: int, from_kind: Any, source: int, stream: Any
) -> None:
    """Queue a strided copy. The kinds say whether each end is in host or in device memory."""
    request = cu.CUDA_MEMCPY2D()
    request.WidthInBytes, request.Height = plan.width, plan.height
    request.dstMemoryType, request.dstPitch = to_kind, plan.target_pitch
    request.srcMemoryType, request.srcPitch = from_kind, plan.source_pitch
    for target_offset, source_offset in plan.offsets:
        if plan.height == 1:  # it may be wider than any pitch
            ends = target + target_offset, source + source_offset
            check(cu.cuMemcpyAsync(*ends, plan.width, stream))
        else:
            setattr(request, "dstHost" if to_kind == _HOST else "dstDevice", target + target_offset)
            setattr(
                request, "srcHost" if from_kind == _HOST else "srcDevice", source + source_offset
            )
            check(cu.cuMemcpy2DAsync(request, stream))


def _direct_rows(host: Array) -> layout.Rows | None:
    """Return the array's rows if the GPU can copy it directly, or `None` if it must be staged."""
    rows = layout.rows(host)
    if rows is None:
        return None
    if rows.height > 1 and (rows.width < _NARROWEST_ROW or rows.pitch > layout.WIDEST_PITCH):
        return None
    return rows if pinning.is_pinned(host) else None


def _request(rows: layout.Rows) -> Any:
    request = cu.CUDA_MEMCPY2D()
    request.WidthInBytes, request.Height = rows.width, rows.height
    return request
