"""A real GPU, through the CUDA driver, in the primary context that Numba and CuPy also use."""

import contextlib
import importlib
import sys
import threading
from collections import defaultdict
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import numpy as np

from stardial.profiling._base.clock import Clock, Interval
from stardial.profiling._base.locks import new_lock
from stardial.profiling._probes.devices import gpus
from stardial.profiling._probes.devices.driver import check, cu, current
from stardial.profiling._probes.preemption.neighbours import Neighbours
from stardial.profiling._probes.preemption.sentinel import Sentinel
from stardial.profiling._probes.preemption.watch import Probes
from stardial.workers._cuda import numba_api, views
from stardial.workers._cuda.events import Events
from stardial.workers._cuda.graphs.recorder import CudaRecorder
from stardial.workers._cuda.other_streams import (
    OtherStreams,
    no_capture,
    stream_for_per_thread_defaults,
)
from stardial.workers._cuda.progress import Progress
from stardial.workers._cuda.transfer import pinning
from stardial.workers._cuda.transfer.copies import Downloads, Uploads, download_strided
from stardial.workers._device import Array, Arrays, Block, Order, Region, Upload, as_window

Copier = TypeVar("Copier", Uploads, Downloads)

_NO_SCOPE = contextlib.nullcontext()
# The share of the free memory that data may use. The rest is left for bodies' temporary arrays and
# libraries' workspaces.
_USABLE_SHARE = 0.9

# A compute stream is never destroyed: a device array that a body returned may be bound to it.
_spare_streams: defaultdict[int, list[Any]] = defaultdict(list)


class Gpu:
    """Implements `Device` for a real GPU."""

    def __init__(self, index: int, clock: Clock) -> None:
        self._index = index
        device = check(cu.cuDeviceGet(index))
        self.name, uuid = gpus.identify(index)
        self.uuid: str | None = uuid
        # The context is never released. As with Numba and CuPy, it lasts until the process ends.
        self._context = context = check(cu.cuDevicePrimaryCtxRetain(device))
        self.context: int | None = int(context)
        with current(context):
            self.capacity = int(check(cu.cuMemGetInfo())[0] * _USABLE_SHARE)
            self._compute = compute = _compute_stream(index)
            self.other_streams = OtherStreams(context, compute)
            self.stream = numba_api.wrap_stream(int(compute))
            self._events = Events(clock)
            self._progress = Progress(compute)
            self._uploads = Uploads(context, self._events, background=False)
            self._downloads = Downloads(context, self._events, background=False)
        self._background: dict[int, Any] = {}
        """The copier of each thread that prefetches or writes back, by thread id."""
        self.probes: Probes | str = Probes(
            lambda: Sentinel(context, compute, clock), lambda: Neighbours(uuid)
        )
        self._cupy_stream: Any = None
        self._torch_stream: Any = None
        self._puts: Uploads | None = None
        self._putting = new_lock()
        self._clock = clock
        self._closed = False

    def supports(self, arrays: Arrays) -> bool:
        # Import it now, at the first submission, so that no task is charged the half second.
        try:
            importlib.import_module(arrays)
        except ImportError:
            return False
        return views.has_cuda(arrays)

    def activate(self) -> None:
        check(cu.cuCtxSetCurrent(self._context))

    def allocate(self, nbytes: int) -> int:
        if not nbytes:
            return 0
        with current(self._context):
            result = cu.cuMemAlloc(nbytes)
        if result[0] == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            raise MemoryError
        return int(check(result))

    def free(self, block: int) -> None:
        with current(self._context):
            cu.cuMemFree(block)  # fails only after a fault, which has been reported

    def borrow(self, address: int, extent: int) -> int | None:
        if not extent:
            return 0
        attribute = cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        with current(self._context):
            failed, index = cu.cuPointerGetAttribute(attribute, address)
        return None if failed or index != self._index else address

    def await_all_work(self) -> None:
        with current(self._context), no_capture:
            check(cu.cuCtxSynchronize())

    def jax_device(self) -> Any:
        return sys.modules["jax"].devices("gpu")[self._index]

    def release_caches(self, shared: bool) -> None:
        if shared and self._torch_stream is not None:
            sys.modules["torch"].cuda.empty_cache()
        if self._cupy_stream is not None:
            cupy = sys.modules["cupy"]
            with cupy.cuda.Device(self._index):
                cupy.get_default_memory_pool().free_all_blocks(self._cupy_stream)

    def view(self, block: Block, like: Array, order: Order, arrays: Arrays) -> Any:
        start, offset, strides = window = as_window(block, like, order)
        if arrays == "jax":
            return Region(self, window, like)
        if arrays == "cupy":
            return views.of_cupy(start + offset, like, strides, self._index)
        if arrays == "torch":
            return views.of_torch(start + offset, like, strides, self._index)
        return numba_api.device_array(start + offset, like, strides, self.stream)

    def fill(self, view: Any, value: np.generic) -> None:
        if view.nbytes and not any(value.tobytes()) and view.is_c_contiguous():
            address = numba_api.address_of(view)
            check(cu.cuMemsetD8Async(address, 0, view.nbytes, self._compute))
        else:
            numba_api.fill(view, value, self.stream)

    def fold(self, target: Any, source: Any, operation: str) -> None:
        numba_api.fold(target, source, operation, self.stream)

    def copy(self, target: Block, source: Block, like: Array, order: Order) -> None:
        with current(self._context):
            ends = as_window(target, like, order), as_window(source, like, order)
            self._downloads.within_device(ends[0], ends[1], like)

    def allow_pinning(self, host: Array) -> None:
        pinning.allow(host)

    def release_pinning(self, host: Array) -> None:
        with current(self._context):
            pinning.release(host)

    def upload(self, block: Block, host: Array, order: Order) -> Upload:
        upload = self._uploads.start(block, host, order)
        check(cu.cuStreamWaitEvent(self._compute, upload.end, 0))
        return upload

    def prefetch(self, block: Block, host: Array, order: Order) -> Interval:
        upload = self._background_copier(Uploads).start(block, host, order)
        return self._events.span(upload.start, upload.end)

    def put(self, block: Block, host: Array, order: Order) -> Interval:
        with current(self._context), self._putting:
            if self._puts is None:
                self._puts = Uploads(self._context, self._events, background=False)
            upload = self._puts.start(block, host, order)
            return self._events.span(upload.start, upload.end)

    def write_back(self, block: Block, host: Array, order: Order) -> Interval:
        return self._background_copier(Downloads).run(block, host, order)

    def _background_copier(self, kind: type[Copier]) -> Copier:
        thread = threading.get_ident()
        if thread not in self._background:
            self._background[thread] = kind(self._context, self._events, background=True)
        copier: Copier = self._background[thread]
        return copier

    def download(self, block: Block, host: Array, order: Order) -> Interval:
        with current(self._context):
            if not self._closed:
                return self._downloads.run(block, host, order)
            start = self._clock()
            download_strided(as_window(block, host, order), host, cu.CUstream(0))
            return start, self._clock()

    def scope(self, arrays: Arrays) -> AbstractContextManager[Any]:
        if arrays == "numba" or arrays == "jax":
            return _NO_SCOPE
        if arrays == "torch":
            cuda = sys.modules["torch"].cuda
            if self._torch_stream is None:
                cuda.set_device(self._index)
                self._torch_stream = views.torch_stream(int(self._compute), self._index)
            scope: AbstractContextManager[Any] = cuda.stream(self._torch_stream)
            return scope
        if self._cupy_stream is None:
            import cupy

            cupy.cuda.Device(self._index).use()
            self._cupy_stream = cupy.cuda.Stream.from_external(self.stream)
        stream: AbstractContextManager[Any] = self._cupy_stream
        return stream

    def record_event(self) -> Any:
        return self._events.record_event(self._compute)

    def synchronize(self) -> None:
        self.other_streams.wait()

    def mark_progress(self, number: int) -> None:
        self._progress.set_when_reached(number)

    def progress(self) -> int:
        return self._progress.read()

    def time_of(self, event: Any, wait: bool) -> int | None:
        return self._events.time_of(event, wait)

    def span(self, start: Any, end: Any) -> Interval:
        return self._events.span(start, end)

    def new_recorder(self) -> Any:
        return CudaRecorder(self._index, self._compute)

    def close(self) -> None:
        self._closed = True
        with current(self._context):
            if self._puts is not None:
                self._puts.close()
            for copier in (self._uploads, self._downloads, *self._background.values()):
                copier.close()
            self._events.close()
            self._progress.close()
            self.other_streams.close()
        if int(self._compute) != cu.CU_STREAM_LEGACY:
            _spare_streams[self._index].append(self._compute)


def _compute_stream(index: int) -> Any:
    """Return a stream that is ordered with the default stream, for bodies that omit `stream=`."""
    if (legacy := stream_for_per_thread_defaults()) is not None:
        return legacy
    try:
        return _spare_streams[index].pop()
    except IndexError:
        return check(cu.cuStreamCreate(0))
