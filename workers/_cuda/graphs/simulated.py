"""Imitates the capture of CUDA graphs on Numba's simulator, by recording launches of kernels.

So a body's Python runs as seldom as on a GPU, and a body that touches a device array from the host
is an ordinary task in both places.
"""

import copy
import functools
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from stardial.profiling._base.clock import Clock
from stardial.workers._cuda import numba_api
from stardial.workers._device import Array, Arrays, Block, DeviceQueue, Order
from stardial.workers._graphs import Launcher, NotCapturable

_COPIES = "it copies between the host and the GPU"
_TOUCH_CONTENTS = "copy_to_host", "copy_to_device", "__setitem__", "__array__"


class SimulatedRecording:
    keeps_memory = False

    def __init__(self, clock: Clock) -> None:
        self.steps: list[Callable[[], object]] = []
        self.refusal: str | None = None
        self.is_empty = True
        self._clock = clock
        self._duration = 0

    def launch(self) -> None:
        start = self._clock()
        for step in self.steps:
            step()
        self._duration = max(1, self._clock() - start)

    def duration(self) -> int:
        return self._duration


class _ThisThread(threading.local):
    recording: SimulatedRecording | None = None


_this_thread = _ThisThread()


class SimulatedRecorder:
    """Implements `Recorder`."""

    def __init__(self, device: DeviceQueue, clock: Clock) -> None:
        _intercept_simulator()
        self.stream = device.stream
        self._device = device
        self._clock = clock

    def keeps_memory(self, call: Callable[[], object], arrays: Arrays) -> bool:
        call()
        return False

    def capture(self, call: Callable[[], object], arrays: Arrays) -> SimulatedRecording:
        recording = _this_thread.recording = SimulatedRecording(self._clock)
        try:
            call()
        finally:
            _this_thread.recording = None
        if recording.refusal is not None:  # even if the body has caught it
            raise NotCapturable(recording.refusal)
        recording.is_empty = not recording.steps
        return recording

    def chain(self, recordings: Sequence[SimulatedRecording]) -> Launcher:
        whole = SimulatedRecording(self._clock)
        whole.steps = [step for recording in recordings for step in recording.steps]
        return lambda call: call(whole.launch)

    def view(self, block: Block, like: Array, order: Order, arrays: Arrays) -> Any:
        return self._device.view(block, like, order, arrays)

    def fill(self, view: Any, value: np.generic) -> None:
        _record(self._device.fill, view, value)

    def fold(self, target: Any, source: Any, operation: str) -> None:
        _record(self._device.fold, target, source, operation)

    def scope(self, arrays: Arrays) -> AbstractContextManager[Any]:
        return self._device.scope(arrays)


def _record(function: Callable[..., object], *args: Any) -> None:
    assert _this_thread.recording is not None
    _this_thread.recording.steps.append(functools.partial(function, *args))


def _refuse() -> None:
    if (recording := _this_thread.recording) is not None:
        recording.refusal = _COPIES
        raise NotCapturable(_COPIES)


@functools.cache
def _intercept_simulator() -> None:
    kernel_class, array_class = numba_api.simulator_classes()
    launch, get_item, get_attribute = (
        kernel_class.__call__,
        array_class.__getitem__,
        array_class.__getattr__,
    )

    def launching(kernel: Any, *args: Any) -> Any:
        if _this_thread.recording is None:
            return launch(kernel, *args)
        if any(isinstance(argument, np.ndarray) for argument in args):
            _refuse()
        return _record(launch, copy.copy(kernel), *args)  # a kernel holds its latest grid

    def getting_item(array: Any, index: Any) -> Any:
        item = get_item(array, index)
        if not isinstance(item, array_class):
            _refuse()
        return item

    def getting_attribute(array: Any, name: str) -> Any:
        value = get_attribute(array, name)  # that of the NumPy array behind it
        if callable(value) or isinstance(value, np.ndarray) or name.startswith("__array"):
            _refuse()
        return value

    def refusing(method: Callable[..., Any]) -> Callable[..., Any]:
        def checked(*args: Any, **kwargs: Any) -> Any:
            _refuse()
            return method(*args, **kwargs)

        return checked

    kernel_class.__call__ = launching
    array_class.__getitem__, array_class.__getattr__ = getting_item, getting_attribute
    for name, method in list(vars(array_class).items()):
        is_operator = name.startswith("__") and hasattr(float, name) and not hasattr(object, name)
        if name in _TOUCH_CONTENTS or is_operator:
            setattr(array_class, name, refusing(method))
