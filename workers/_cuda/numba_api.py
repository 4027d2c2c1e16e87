"""Holds every call to Numba's host API, which numba-cuda's successor deprecates."""

import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from numba import cuda

from stardial.profiling._base.errors import DeviceError
from stardial.workers._device import Array, extent_of

_THREADS = 256
_MAX_BLOCKS = 4096


def is_nvidias() -> bool:
    """Return whether `numba.cuda` is the numba-cuda package, and not Numba's retired target."""
    return getattr(cuda, "implementation", None) == "NVIDIA"


def try_a_kernel(device: int) -> None:
    """Compile and run a trivial kernel, and raise if its result is wrong."""

    def write_one(out: Any) -> None:
        out[0] = 1

    with cuda.gpus[device]:
        out = cuda.to_device(np.zeros(1))
        cuda.jit(write_one)[1, 1](out)
        if out.copy_to_host()[0] != 1:
            raise DeviceError("a kernel gave a wrong result; check the GPU with nvidia-smi")


def wrap_stream(handle: int) -> Any:
    return cuda.external_stream(handle)


def stream_and_array_classes() -> tuple[type, type]:
    from numba.cuda.cudadrv import devicearray, driver

    return driver.Stream, devicearray.DeviceNDArrayBase


def call_before_launches(function: Callable[[Any], None]) -> None:
    """Call `function` with the stream's handle before each launch of a kernel.

    Numba caches launch configurations, so a launch may never touch the stream that it was given.
    """
    from numba.cuda.dispatcher import _LaunchConfiguration

    launch = _LaunchConfiguration.__call__

    def noting(configuration: Any, *args: Any) -> Any:
        function(getattr(configuration.stream, "handle", 0))
        return launch(configuration, *args)

    _LaunchConfiguration.__call__ = noting


def intercept_launches(intercept: Callable[[Callable[..., Any], Any, Sequence[Any]], Any]) -> None:
    """Replace each `launch(configuration, *args)` by `intercept(launch, configuration, args)`."""
    from numba.cuda.dispatcher import _LaunchConfiguration

    launch = _LaunchConfiguration.__call__
    _LaunchConfiguration.__call__ = lambda self, *args: intercept(launch, self, args)


def intercept_driver(name: str, intercept: Callable[..., Any]) -> None:
    """Replace each of Numba's calls to a driver function by `intercept(function, *args)`."""
    from numba.cuda.cudadrv.driver import driver

    setattr(driver, name, functools.partial(intercept, getattr(driver, name)))


def on_stream(configuration: Any, stream: Any) -> Any:
    """Return a launch configuration like the given one, but for another stream."""
    from numba.cuda.cudadrv import driver

    moved = object.__new__(type(configuration))
    vars(moved).update(vars(configuration), stream=driver._to_core_stream(stream))
    return moved


def without_waiting(argument: Any) -> Any:
    """Convert another library's array for a launch. Numba's own conversion synchronises."""
    if hasattr(argument, "__cuda_ndarray__") or not cuda.is_cuda_array(argument):
        return argument
    return cuda.as_cuda_array(argument, sync=False)


def compile_inside(block: Callable[[], AbstractContextManager[object]]) -> None:
    """Make each compilation of a kernel, and the loading of its code, run inside `block()`."""
    from numba.cuda.dispatcher import CUDADispatcher

    compile_kernel = CUDADispatcher.compile

    @functools.wraps(compile_kernel)
    def inside(*args: Any, **kwargs: Any) -> Any:
        with block():
            return compile_kernel(*args, **kwargs)

    CUDADispatcher.compile = inside


def device_array(pointer: int, like: Array, strides: tuple[int, ...], stream: Any) -> Any:
    """Return a Numba device array over memory that Numba does not own."""
    from numba.cuda.cudadrv import devicearray, driver

    memory = driver.MemoryPointer(
        cuda.current_context(), driver.binding.CUdeviceptr(pointer), extent_of(like, strides)
    )
    return devicearray.DeviceNDArray(
        like.shape, strides, like.dtype, stream=stream, gpu_data=memory
    )


def address_of(view: Any) -> int:
    return int(view.gpu_data.device_pointer_value or 0)


def fill(view: Any, value: np.generic, stream: Any) -> None:
    if view.size:
        _fill_kernel()[_grid(view.size, stream)](_with_an_axis(view), value)


def fold(target: Any, source: Any, operation: str, stream: Any) -> None:
    if target.size:
        kernel = _fold_kernel(operation)
        kernel[_grid(target.size, stream)](_with_an_axis(target), _with_an_axis(source))


def _grid(size: int, stream: Any) -> tuple[int, int, Any]:
    # Numba warns of any grid with fewer than 128 blocks.
    return min(_MAX_BLOCKS, max(128, -(-size // _THREADS))), _THREADS, stream


def _with_an_axis(view: Any) -> Any:
    if view.ndim:
        return view
    return device_array(address_of(view), np.empty(1, view.dtype), (view.nbytes,), view.stream)


_OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "add": lambda a, b: a + b,
    "multiply": lambda a, b: a * b,
    "maximum": lambda a, b: a if a >= b or a != a else b,
    "minimum": lambda a, b: a if a <= b or a != a else b,
    "fmax": lambda a, b: a if a >= b or b != b else b,
    "fmin": lambda a, b: a if a <= b or b != b else b,
    "logical_and": lambda a, b: a & b,
    "logical_or": lambda a, b: a | b,
    "logical_xor": lambda a, b: a ^ b,
    "bitwise_and": lambda a, b: a & b,
    "bitwise_or": lambda a, b: a | b,
    "bitwise_xor": lambda a, b: a ^ b,
}


@functools.cache
def _fill_kernel() -> Any:
    def stardial_fill(target: Any, value: Any) -> None:
        for i in range(cuda.grid(1), target.size, cuda.gridsize(1)):
            target.flat[i] = value

    return cuda.jit(stardial_fill)


@functools.cache
def _fold_kernel(operation: str) -> Any:
    combine = cuda.jit(_OPERATIONS[operation], device=True)

    def stardial_fold(target: Any, source: Any) -> None:
        for i in range(cuda.grid(1), target.size, cuda.gridsize(1)):
            target.flat[i] = combine(target.flat[i], source.flat[i])

    return cuda.jit(stardial_fold)


def simulated_stream() -> Any:
    return cuda.stream()


def simulated_array(memory: Array) -> Any:
    """Return a device array of the simulator that shares `memory`."""
    return cuda.devicearray.FakeCUDAArray(memory)


def memory_of_simulated(array: Any) -> Array:
    memory: Array = array._ary
    return memory


def simulator_classes() -> tuple[Any, Any]:
    """Return the simulator's classes of kernels and of device arrays."""
    from numba.cuda.simulator import kernel

    return kernel.FakeCUDAKernel, cuda.devicearray.FakeCUDAArray
