"""Captures bodies on a stream of their own, and launches the graphs on the compute stream."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from stardial.profiling._probes.devices.driver import check, cu
from stardial.workers._cuda import numba_api, views
from stardial.workers._cuda.graphs import libraries
from stardial.workers._cuda.graphs.guard import Capture
from stardial.workers._cuda.graphs.nodes import Executable, count_nodes
from stardial.workers._cuda.other_streams import watched_by
from stardial.workers._device import Array, Arrays, Block, Order, as_window

_USES_CUPY = "it allocates through CuPy; give its codelet arrays='cupy'"


@functools.cache
def _capture_stream(index: int, compute: int) -> tuple[Any, Any]:
    """Return the stream on which one worker captures, as the driver's handle and as Numba's."""
    stream = check(cu.cuStreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING))
    return stream, numba_api.wrap_stream(int(stream))


class CudaRecording:
    def __init__(self, capture: Capture, compute: Any, keeps_memory: bool) -> None:
        self.graphs = [graph for graph in capture.graphs if count_nodes(graph)]
        self.is_empty = not self.graphs
        self.keeps_memory = keeps_memory
        self._kernels = capture.kernels
        self._alone = Executable(self.graphs, compute, timed=True)

    def launch(self) -> None:
        self._alone()

    def duration(self) -> int:
        return self._alone.duration()


class CudaRecorder:
    """Implements `Recorder`."""

    def __init__(self, index: int, compute: Any) -> None:
        self._index = index
        self._compute = compute
        self._captured, self.stream = _capture_stream(index, int(compute))
        self._pools = libraries.Pools(index, self.stream)

    def keeps_memory(self, call: Callable[[], object], arrays: Arrays) -> bool:
        if arrays == "torch":
            libraries.prepare_torch(self._index, int(self._compute))
        with libraries.allocations(int(self._compute)) as alive:
            call()
            return bool(alive())

    def capture(self, call: Callable[[], object], arrays: Arrays) -> CudaRecording:
        if arrays == "torch":
            libraries.prepare_torch(self._index, int(self._captured))
        capture = Capture(self._captured, self.stream)
        # A Numba body has had no earlier call in which to fill a cache.
        allocator = (lambda _: capture.refuse(_USES_CUPY)) if arrays == "numba" else None
        with (
            watched_by(None),
            self._pools.in_use(allocator),
            libraries.allocations(int(self._captured), self._pools.torch_pool) as alive,
        ):
            try:
                capture.run(call)
            except Exception:
                # What the body left behind was never computed. Its next call may add to that, as
                # PyTorch does to a gradient.
                for address, size in alive().items():
                    check(cu.cuMemsetD8Async(address, 0, size, self._compute))
                raise
            return CudaRecording(capture, self._compute, bool(alive()))

    def chain(self, recordings: Sequence[CudaRecording]) -> Executable:
        graphs = [graph for recording in recordings for graph in recording.graphs]
        return Executable(graphs, self._compute, timed=False)

    def view(self, block: Block, like: Array, order: Order, arrays: Arrays) -> Any:
        start, offset, strides = as_window(block, like, order)
        if arrays == "numba":
            # With a stream of its own, the array would make CuPy wait for that stream.
            return numba_api.device_array(start + offset, like, strides, 0)
        of_library = views.of_cupy if arrays == "cupy" else views.of_torch
        return of_library(start + offset, like, strides, self._index)

    def fill(self, view: Any, value: np.generic) -> None:
        numba_api.fill(view, value, self.stream)

    def fold(self, target: Any, source: Any, operation: str) -> None:
        numba_api.fold(target, source, operation, self.stream)

    def scope(self, arrays: Arrays) -> AbstractContextManager[Any]:
        return contextlib.nullcontext()  # `capture` has already entered every library's stream.
