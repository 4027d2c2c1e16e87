"""Numba's CUDA simulator as a device, for testing kernels' logic without a GPU."""

import threading
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from stardial.profiling._base.clock import Clock, Interval
from stardial.profiling._base.errors import DeviceError
from stardial.profiling._probes.preemption.watch import Probes
from stardial.workers._cuda import numba_api
from stardial.workers._cuda.graphs.simulated import SimulatedRecorder
from stardial.workers._device import Array, Arrays, Block, Order, Upload, as_window

_launching = threading.RLock()  # the simulator breaks when two threads launch at once


class Simulator:
    """Implements `Device` in host memory. It is synchronous, so an event is a clock reading."""

    name = "Numba's simulator (its figures are simulated)"
    uuid: str | None = None
    context: int | None = None
    capacity = 16 << 30
    other_streams = None

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._progress = 0
        self.stream = numba_api.simulated_stream()
        self.probes: Probes | str = "this GPU is Numba's simulator, and its times are simulated"

    def supports(self, arrays: Arrays) -> bool:
        return arrays == "numba"

    def activate(self) -> None:
        pass

    def allocate(self, nbytes: int) -> Array:
        return np.empty(nbytes, np.uint8)

    def free(self, block: Array) -> None:
        pass

    def borrow(self, address: int, extent: int) -> None:
        return None

    def await_all_work(self) -> None:
        pass

    def release_caches(self, shared: bool) -> None:
        pass

    def jax_device(self) -> Any:
        raise DeviceError("JAX cannot run on Numba's simulator")

    def fill(self, view: Any, value: np.generic) -> None:
        numba_api.memory_of_simulated(view)[...] = value

    def fold(self, target: Any, source: Any, operation: str) -> None:
        total, part = map(numba_api.memory_of_simulated, (target, source))
        getattr(np, operation)(total, part, out=total)

    def copy(self, target: Block, source: Block, like: Array, order: Order) -> None:
        np.copyto(_array_in(target, like, order), _array_in(source, like, order))

    def view(self, block: Array, like: Array, order: Order, arrays: Arrays) -> Any:
        return numba_api.simulated_array(_array_in(block, like, order))

    def allow_pinning(self, host: Array) -> None:
        pass

    def release_pinning(self, host: Array) -> None:
        pass

    def upload(self, block: Array, host: Array, order: Order) -> Upload:
        start = self._clock()
        np.copyto(_array_in(block, host, order), host)
        return Upload(start, self._clock())

    def prefetch(self, block: Array, host: Array, order: Order) -> Interval:
        start, end, _ = self.upload(block, host, order)
        return start, end

    put = prefetch

    def download(self, block: Array, host: Array, order: Order) -> Interval:
        start = self._clock()
        np.copyto(host, _array_in(block, host, order))
        return start, self._clock()

    write_back = download

    def scope(self, arrays: Arrays) -> AbstractContextManager[Any]:
        return _launching

    def record_event(self) -> int:
        return self._clock()

    def synchronize(self) -> None:
        pass

    def mark_progress(self, number: int) -> None:
        self._progress = number

    def progress(self) -> int:
        return self._progress

    def time_of(self, event: int, wait: bool) -> int:
        return event

    def span(self, start: int, end: int) -> Interval:
        return start, end

    def new_recorder(self) -> SimulatedRecorder:
        return SimulatedRecorder(self, self._clock)

    def close(self) -> None:
        pass


def _array_in(block: Block, like: Array, order: Order) -> Array:
    memory, offset, strides = as_window(block, like, order)
    return np.ndarray(like.shape, like.dtype, memory.data, offset if like.size else 0, strides)
