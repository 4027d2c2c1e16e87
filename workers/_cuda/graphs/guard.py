"""Runs one capture, and keeps the body's work on the stream that is being captured.

That stream does not synchronise with the default stream. If it did, any use of the default stream,
by any thread, would be an error during a capture. The price is that the driver lets work on other
streams run at once, and leaves it out of the graph. So Numba's launches and copies on the default
stream are moved to the captured one, and any other escape is refused before it happens.

A device-wide synchronisation is an error in every thread while a stream is being captured. So the
capture is interrupted while Numba compiles, which is most of its time.
"""

import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from stardial.profiling._probes.devices.driver import check, cu
from stardial.workers._cuda import numba_api
from stardial.workers._cuda.graphs import nodes
from stardial.workers._cuda.graphs.nodes import Owned
from stardial.workers._cuda.other_streams import no_capture, watched_by
from stardial.workers._graphs import CaptureInterrupted, NotCapturable

_DEFAULT_STREAMS = 0, 1, 2
# In the stricter modes a body could neither load a kernel nor grow a memory pool.
_MODE = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
_OTHER_STREAM = "it uses a stream other than sd.current_stream()"
_SYNCHRONISES = "it waits for the GPU"
_ALLOCATES = "it allocates memory through Numba; use sd.SCRATCH instead"
_REFUSED = {
    **dict.fromkeys(("cuMemcpyHtoD", "cuMemcpyHtoDAsync"), nodes.COPIES),
    **dict.fromkeys(("cuMemcpyDtoH", "cuMemcpyDtoHAsync"), nodes.COPIES),
    **dict.fromkeys(("cuCtxSynchronize", "cuStreamSynchronize"), _SYNCHRONISES),
    **dict.fromkeys(("cuMemAlloc", "cuMemAllocManaged", "cuMemHostAlloc"), _ALLOCATES),
}


class _ThisThread(threading.local):
    capture: "Capture | None" = None


_this_thread = _ThisThread()


class Capture:
    """Implements the `Watcher` of other_streams.py."""

    def __init__(self, stream: Any, numba_stream: Any) -> None:
        _intercept_numba()
        if "torch" in sys.modules:
            _intercept_torch()
        self.graphs: list[Owned] = []
        """What has been captured, in order. There are several if Numba compiled in between."""
        self.kernels: list[object] = []
        """The kernels that it launched, whose code is unloaded when they are dropped."""
        self.stream = stream
        self._numba_stream = numba_stream
        self._refusal: str | None = None
        self._was_interrupted = False

    def run(self, call: Callable[[], object]) -> None:
        self._begin()
        try:
            with watched_by(self):
                call()
        except Exception as error:
            message = str(error).strip().partition("\n")[0].rstrip(".")
            if "previous error during capture" in message or "CAPTURE_INVALIDATED" in message:
                self._was_interrupted = True
            elif "captur" in message.lower():
                self._refusal = self._refusal or f"it cannot be captured ({message})"
            elif self._refusal is None:
                raise
        finally:
            self._end()
        if self._refusal is not None:  # even if the body has caught it
            raise NotCapturable(self._refusal)
        if self._was_interrupted:
            raise CaptureInterrupted("a wait for the whole GPU keeps interrupting its capture")

    def refuse(self, reason: str) -> NoReturn:
        self._refusal = self._refusal or reason
        raise NotCapturable(reason)

    def note_stream(self, handle: int) -> None:
        if handle != int(self.stream):
            self.refuse(_OTHER_STREAM)

    def note_use(self) -> None:
        self.refuse("it passes an array to another library, whose stream is unknown")

    def without_own_stream(self, interface: dict[str, Any]) -> dict[str, Any]:
        return interface

    def launch(self, launch: Callable[..., Any], configuration: Any, given: Sequence[Any]) -> Any:
        if int(configuration.stream.handle or 0) in _DEFAULT_STREAMS:
            configuration = numba_api.on_stream(configuration, self._numba_stream)
        if any(isinstance(argument, np.ndarray) for argument in given):
            self.refuse(nodes.COPIES)
        self.kernels.append(configuration.dispatcher)
        return launch(configuration, *map(numba_api.without_waiting, given))

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        self._end()
        try:
            with watched_by(None):
                yield
        finally:
            self._begin()

    def _begin(self) -> None:
        no_capture.acquire()
        if status := cu.cuStreamBeginCapture(self.stream, _MODE)[0]:
            no_capture.release()
            check((status,))
        _this_thread.capture = self

    def _end(self) -> None:
        if _this_thread.capture is None:
            return
        _this_thread.capture = None
        failed, graph = cu.cuStreamEndCapture(self.stream)
        no_capture.release()
        if failed:
            self._was_interrupted = True
        else:
            self.graphs.append(Owned(graph, cu.cuGraphDestroy))


@functools.cache
def _intercept_numba() -> None:
    numba_api.intercept_launches(_launch)
    numba_api.compile_inside(_pause)
    for name, reason in _REFUSED.items():
        numba_api.intercept_driver(name, functools.partial(_refuse, reason))
    numba_api.intercept_driver("cuMemcpyDtoD", functools.partial(_queue, cu.cuMemcpyDtoDAsync))
    numba_api.intercept_driver("cuMemsetD8", functools.partial(_queue, cu.cuMemsetD8Async))


def _launch(launch: Callable[..., Any], configuration: Any, args: Sequence[Any]) -> Any:
    if (capture := _this_thread.capture) is None:
        return launch(configuration, *args)
    return capture.launch(launch, configuration, args)


def _pause() -> contextlib.AbstractContextManager[None]:
    capture = _this_thread.capture
    return contextlib.nullcontext() if capture is None else capture.paused()


def _refuse(reason: str, function: Callable[..., Any], *args: Any) -> Any:
    if (capture := _this_thread.capture) is not None:
        capture.refuse(reason)
    return function(*args)


def _queue(asynchronous: Callable[..., Any], function: Callable[..., Any], *args: Any) -> Any:
    if (capture := _this_thread.capture) is None:
        return function(*args)
    return check(asynchronous(*args, capture.stream))


@functools.cache
def _intercept_torch() -> None:
    cuda = sys.modules["torch"].cuda
    set_stream = cuda.set_stream

    @functools.wraps(set_stream)
    def noting(stream: Any) -> None:
        if stream is not None and (capture := _this_thread.capture) is not None:
            capture.note_stream(stream.cuda_stream)
        set_stream(stream)

    cuda.set_stream = noting
