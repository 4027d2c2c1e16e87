"""The interface through which a CUDA worker uses a GPU: a real one, a simulator or a fake."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from stardial.profiling._base.clock import Interval
from stardial.profiling._base.errors import DeviceError
from stardial.profiling._probes.preemption.watch import Probes

Array: TypeAlias = NDArray[Any]
Order: TypeAlias = Literal["C", "F"]
Arrays: TypeAlias = Literal["numba", "cupy", "torch", "jax"]
"""The kind of array that a CUDA body takes."""

Block: TypeAlias = Any
"""An allocation of device memory. Except for `free`, whatever takes one also takes a `Window`."""
Event: TypeAlias = Any
"""A point in a stream, like a CUDA event. Its time must be taken exactly once."""

FOLDS = {
    "add": "biufc",
    "multiply": "biufc",
    "maximum": "biuf",
    "minimum": "biuf",
    "fmax": "biuf",
    "fmin": "biuf",
    "logical_and": "b",
    "logical_or": "b",
    "logical_xor": "b",
    "bitwise_and": "biu",
    "bitwise_or": "biu",
    "bitwise_xor": "biu",
}
"""The NumPy ufuncs by which a GPU can reduce, and the kinds of dtype for which it can."""


class CudaBody(NamedTuple):
    function: Callable[..., Any]
    arrays: Arrays


class Window(NamedTuple):
    """An array that lies inside a block, in place of one that fills it densely."""

    block: Block
    offset: int
    strides: tuple[int, ...]
    """They are in bytes, as is the offset, and are never negative."""


def as_window(block: Block, like: Array, order: Order) -> Window:
    """Return where the elements are, if a block holds an array with the shape of `like`."""
    if type(block) is Window:
        return block
    strides, step = [0] * like.ndim, like.itemsize
    for axis in range(like.ndim) if order == "F" else reversed(range(like.ndim)):
        strides[axis], step = step, step * max(1, like.shape[axis])
    return Window(block, 0, tuple(strides))


def extent_of(like: Array, strides: tuple[int, ...]) -> int:
    """Return the bytes from a strided array's first element to the end of its last."""
    reach = sum((length - 1) * stride for length, stride in zip(like.shape, strides, strict=True))
    return reach + like.itemsize if like.size else 0


class Region(NamedTuple):
    """The view of device memory for a JAX body, which works on copies in JAX's own memory."""

    device: "Device"
    window: Window
    like: Array

    def copy_to(self, address: int) -> None:
        """Copy the elements to a dense array in C order, as `copy_from` does from one."""
        if self.like.size:
            self.device.copy(self._dense(address), self.window, self.like, "C")

    def copy_from(self, address: int) -> None:
        if self.like.size:
            self.device.copy(self.window, self._dense(address), self.like, "C")

    def _dense(self, address: int) -> Block:
        block = self.device.borrow(address, self.like.nbytes)
        if block is None:
            raise DeviceError("JAX has put an array on another device than the worker's")
        return block


class Upload(NamedTuple):
    """The events before and after an asynchronous copy to the device."""

    start: Event
    end: Event
    note: Any = None
    """Anything that the requester of the copy wants to keep with it."""


class StreamOrder(Protocol):
    """Orders the work that a body starts on streams other than the compute stream."""

    def begin_body(self, start: Event) -> None:
        """Make the body that this thread calls next wait for `start` before it uses one."""

    def end_body(self) -> bool:
        """Return whether the body may have used one, so that `join` or `wait` must follow."""

    def join(self) -> None:
        """Make the compute stream wait for all the work that is now on the device."""

    def wait(self) -> bool:
        """Wait for all the work on the device. Returns whether any outlasted the compute stream."""


class DeviceQueue(Protocol):
    """A stream of one GPU, and what a body needs in order to queue work on it."""

    stream: Any

    def view(self, block: Block, like: Array, order: Order, arrays: Arrays) -> Any:
        """Return the block as a device array with the shape and dtype of `like`."""

    def fill(self, view: Any, value: np.generic) -> None:
        """Queue a kernel on the stream that sets every element of a Numba view."""

    def fold(self, target: Any, source: Any, operation: str) -> None:
        """Queue `target = operation(target, source)`, for Numba views and a name in `FOLDS`."""

    def scope(self, arrays: Arrays) -> AbstractContextManager[Any]:
        """Return the context manager that a body taking this kind of array must run in."""


class Device(DeviceQueue, Protocol):
    """One GPU, whose `stream` is the compute stream.

    Only the worker's thread may call `upload`, `fill`, `fold`, `scope` and `record_event`.
    """

    name: str
    uuid: str | None
    """The UUID by which NVML knows the GPU, or `None` if it is simulated."""
    context: int | None
    """The CUDA context, or `None` if the GPU is simulated."""
    capacity: int
    """The bytes of device memory that data may use, unless a setting lowers the limit."""
    probes: Probes | str
    """The GPU's preemption probes, or the reason why it has none."""

    @property
    def other_streams(self) -> StreamOrder | None:
        """The ordering of work on the device's other streams, or `None` if it has none."""

    def supports(self, arrays: Arrays) -> bool: ...

    def activate(self) -> None:
        """Make this the calling thread's current GPU from now on."""

    def allocate(self, nbytes: int) -> Block:
        """Allocate device memory. Raises `MemoryError` if the GPU is full."""

    def free(self, block: Block) -> None: ...

    def borrow(self, address: int, extent: int) -> Block | None:
        """Return a block for memory that another library owns, unless it is on another GPU."""

    def await_all_work(self) -> None:
        """Wait, on any thread, for all the work that the process has started on this GPU."""

    def release_caches(self, shared: bool) -> None:
        """Make the bodies' libraries free the unused memory that they keep for this stream.

        With `shared`, also a cache that cannot be emptied for one stream alone.
        """

    def jax_device(self) -> Any: ...

    def copy(self, target: Block, source: Block, like: Array, order: Order) -> None:
        """Copy within the device, and wait for that copy only."""

    def allow_pinning(self, host: Array) -> None:
        """Allow a host array to be pinned, since it may now be copied. Idempotent."""

    def release_pinning(self, host: Array) -> None:
        """Undo `allow_pinning`, and unpin the array if nothing else uses it. Idempotent."""

    def upload(self, block: Block, host: Array, order: Order) -> Upload:
        """Start a copy on the upload stream. Later work on the compute stream waits for it."""

    def prefetch(self, block: Block, host: Array, order: Order) -> Interval:
        """Copy to the device on this thread's own stream, and wait for that copy only."""

    def write_back(self, block: Block, host: Array, order: Order) -> Interval:
        """Copy to the host on this thread's own stream, and wait for that copy only.

        One thread must not call both this and `prefetch`.
        """

    def download(self, block: Block, host: Array, order: Order) -> Interval:
        """Copy to the host on the download stream, and wait for that copy only.

        It still works after `close`, for a borrowed block.
        """

    def put(self, block: Block, host: Array, order: Order) -> Interval:
        """Copy to the device from any thread, and wait for that copy only."""

    def record_event(self) -> Event:
        """Record an event after the work that is now queued on the compute stream."""

    def synchronize(self) -> None:
        """Wait for all the work that bodies have started, on any stream."""

    def mark_progress(self, number: int) -> None:
        """Make `progress` return this once the work now queued on the compute stream is done."""

    def progress(self) -> int:
        """Return the last number that the compute stream has reached, even after a fault."""

    def time_of(self, event: Event, wait: bool) -> int | None:
        """Return the host time at which an event completed. Raises if the device has failed.

        Without `wait`, it returns `None` for a pending event, which must then be passed again.
        """

    def span(self, start: Event, end: Event) -> Interval:
        """Wait for two events of one stream, and return the host times at which they completed."""

    def new_recorder(self) -> Any:
        """Return a `Recorder`, as _graphs.py defines it."""

    def close(self) -> None: ...
