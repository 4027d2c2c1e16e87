"""Orders a body's work on streams other than the worker's.

A task starts and ends with an event on the worker's stream. Work on another stream could read an
array before its upload has ended, or still be running when the next task overwrites it. Waiting
for the whole device around every body would prevent that, but it would also end the overlap of
copies and kernels. CUPTI sees every launch, but it is optional, and other profilers need it.

So the libraries that own a body's arrays are watched instead. An array reaches another stream in
one of two ways: Numba or CuPy is given that stream, or the array is exported to another library
through `__cuda_array_interface__` or DLPack. At the first such use the body waits until its data is
ready, and its task then ends only after all the work in the context. Other bodies pay for a few
attribute lookups.
"""

import contextlib
import functools
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, Protocol

import wrapt

from stardial.profiling._probes.devices.driver import check, cu
from stardial.workers._cuda import numba_api

_DEFAULT, _LEGACY, _PER_THREAD = 0, 1, 2  # CUDA's handles for its default streams
_PER_THREAD_VARIABLES = (
    "CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM",
    "CUPY_CUDA_PER_THREAD_DEFAULT_STREAM",
)
_IDLE_WAIT = 0.0005  # seconds; waiting for an idle device, or a sentinel's exit, takes less


def stream_for_per_thread_defaults() -> Any:
    """Return the stream that a worker must use if default streams are per thread, or else `None`.

    That is the legacy default stream, the only one that they are ordered with.
    """
    # Some versions of cuda-bindings take any value for true, even "0".
    return cu.CUstream(_LEGACY) if any(map(os.environ.get, _PER_THREAD_VARIABLES)) else None


no_capture = threading.RLock()
"""A capture holds this lock. So does a call on a whole context, which is an error during one."""


class Watcher(Protocol):
    """Its methods are called before a body uses a stream, or exports an array to a library."""

    def note_stream(self, handle: int) -> None: ...
    def note_use(self) -> None: ...
    def without_own_stream(self, interface: dict[str, Any]) -> dict[str, Any]: ...


class _Running(threading.local):
    body: Watcher | None = None


_running = _Running()


@contextlib.contextmanager
def watched_by(watcher: Watcher | None) -> Iterator[None]:
    """Replace this thread's watcher for the length of a block."""
    previous, _running.body = _running.body, watcher
    try:
        yield
    finally:
        _running.body = previous


class OtherStreams:
    """Implements `StreamOrder` for one GPU. Only its worker's thread may call the methods."""

    def __init__(self, context: Any, compute: Any) -> None:
        _watch_libraries()
        self._context = context
        self._compute = compute
        self._own = self._last = int(compute)
        self._ordered = (_DEFAULT, _LEGACY, _PER_THREAD if self._own == _LEGACY else _LEGACY)
        self._event = check(cu.cuEventCreate(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING))
        self._start: Any = None
        self._used = False

    def begin_body(self, start: Any) -> None:
        self._start, self._last, self._used = start, self._own, False
        _running.body = self

    def end_body(self) -> bool:
        _running.body = None
        return self._used

    def join(self) -> None:
        _wait_for_jax()
        with no_capture:
            check(cu.cuCtxRecordEvent(self._context, self._event))
        check(cu.cuStreamWaitEvent(self._compute, self._event, 0))

    def wait(self) -> bool:
        check(cu.cuStreamSynchronize(self._compute))
        began = time.monotonic()
        _wait_for_jax()
        with no_capture:
            check(cu.cuCtxSynchronize())
        return time.monotonic() - began > _IDLE_WAIT

    def close(self) -> None:
        cu.cuEventDestroy(self._event)

    def note_stream(self, handle: int) -> None:
        if handle != self._last and handle not in self._ordered:
            self._last = handle
            self.note_use()

    def note_use(self) -> None:
        if not self._used:
            self._used = True
            check(cu.cuEventSynchronize(self._start))
        # In a direct call, the default stream would be ordered with every blocking stream. The
        # worker's stream stands in for it, so an event on the default stream restores that order.
        # The query fails while a blocking stream is being captured, when that event is illegal.
        if not cu.cuStreamIsCapturing(_LEGACY)[0]:
            check(cu.cuEventRecord(self._event, _LEGACY))

    def without_own_stream(self, interface: dict[str, Any]) -> dict[str, Any]:
        """Return a CUDA array interface that needs no synchronisation with the worker's stream.

        The interface asks its consumer to wait for the stream that it names. PyTorch ignores that,
        and JAX refuses any stream but a default one or its own. So the wait is made here.
        """
        if interface.get("stream") != self._own or any(cu.cuStreamIsCapturing(self._compute)):
            return interface
        check(cu.cuStreamSynchronize(self._compute))
        return {**interface, "stream": None}


def _wait_for_jax() -> None:
    """Wait for JAX's results. It launches from its own threads, so CUDA may not know of them."""
    bridge = sys.modules.get("jax._src.xla_bridge")
    if bridge is not None and bridge.backends_are_initialized():  # or asking would start them
        for array in sys.modules["jax"].live_arrays():
            # An array that was donated, or whose computation failed, is a matter for its owner.
            with contextlib.suppress(RuntimeError):
                array.block_until_ready()


@functools.cache
def _watch_libraries() -> None:
    stream, array = numba_api.stream_and_array_classes()
    _watch_handle(stream, "handle")
    _watch_exports(array)
    numba_api.call_before_launches(_note_stream)
    wrapt.register_post_import_hook(_watch_cupy, "cupy")


def _watch_cupy(cupy: ModuleType) -> None:
    _watch_handle(cupy.cuda.Stream.__base__, "ptr")
    _watch_exports(cupy.ndarray)


def _note_stream(handle: Any) -> None:
    if (body := _running.body) is not None:
        body.note_stream(int(handle or 0))


def _watch_handle(stream_class: type, name: str) -> None:
    """Notice each use of a stream, by the attribute that holds its handle."""

    def read(stream: Any) -> Any:
        try:
            handle = stream.__dict__[name]
        except KeyError:
            raise AttributeError(name) from None
        _note_stream(handle)
        return handle

    def write(stream: Any, handle: Any) -> None:
        stream.__dict__[name] = handle

    setattr(stream_class, name, property(read, write))


def _watch_exports(array_class: Any) -> None:
    array_class.__cuda_array_interface__ = property(
        _noting_export(array_class.__cuda_array_interface__.__get__)
    )
    for name in ("__dlpack__", "toDlpack"):
        if hasattr(array_class, name):
            method = getattr(array_class, name)
            setattr(array_class, name, functools.wraps(method)(_noting_export(method)))


def _noting_export(export: Callable[..., Any]) -> Callable[..., Any]:
    def noting(*args: Any, **kwargs: Any) -> Any:
        if (body := _running.body) is not None:
            # Numba and CuPy may pass arrays to each other, since their own streams are watched.
            library = sys._getframe(1).f_globals.get("__name__", "").partition(".")[0]
            if library == "cupy":
                _note_stream(sys.modules["cupy"].cuda.get_current_stream().ptr)
            elif library != "numba":
                body.note_use()
                exported = export(*args, **kwargs)
                return body.without_own_stream(exported) if type(exported) is dict else exported
        return export(*args, **kwargs)

    return noting
