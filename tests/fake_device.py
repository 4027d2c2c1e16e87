"""A fake GPU made of threads. It is asynchronous, so a missing wait gives a wrong result.

Its arrays are NumPy arrays, which a body must touch only in `sd.current_stream().enqueue(...)`.
"""

import contextlib
import ctypes
import random
import sys
import threading
import time
from queue import SimpleQueue
from unittest import mock

import numpy as np

import stardial as sd
from stardial.profiling._probes.preemption.neighbours import Neighbours
from stardial.profiling._probes.preemption.watch import Probes
from stardial.workers._cuda import discovery
from stardial.workers._device import Region, Upload, as_window
from stardial.workers._graphs import NotCapturable


def runtime_on(devices, **options):
    with mock.patch.object(discovery, "open_devices", return_value=devices):
        return sd.Runtime(**{"profiling": True, "clock": devices[0].clock} | options)


class FakeEvent:
    def __init__(self):
        self.passed = threading.Event()
        self.time = None


class FakeStream:
    def __init__(self, device):
        self._device = device
        self._queue = SimpleQueue()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def enqueue(self, function, *args):
        """Queue a call. An exception in it acts as a kernel fault, and the device stays failed."""
        self._queue.put((function, args))

    def record_event(self):
        event = FakeEvent()
        self._queue.put(event)
        return event

    def close(self):
        self._queue.put(None)
        self._thread.join()

    def _run(self):
        device = self._device
        while (item := self._queue.get()) is not None:
            if isinstance(item, FakeEvent):
                item.time = None if device.fault else device.clock()
                item.passed.set()
            elif device.fault is None:
                if device.jitter and device.jitter.random() < 0.3:
                    time.sleep(0)
                try:
                    item[0](*item[1])
                except Exception as error:
                    device.fault = error
            del item


class FakeRecording(FakeStream):
    """Is also the stream that a body gets during its capture."""

    keeps_memory = False

    def __init__(self, device):
        self.device, self.steps, self.events = device, [], None

    @property
    def is_empty(self):
        return not self.steps

    def enqueue(self, function, *args):
        self.steps.append((function, args))

    def record_event(self):
        raise NotCapturable("it waits for the GPU")

    def queue(self):
        self.device.graph_launches += 1
        self.device.stream.enqueue(lambda: [function(*args) for function, args in self.steps])

    def launch(self):
        start = self.device.record_event()
        self.queue()
        self.events = start, self.device.record_event()

    def duration(self):
        start, end = self.events or (FakeEvent(), FakeEvent())
        return 0 if end.time is None else max(1, end.time - start.time)


class FakeRecorder:
    """A body keeps device memory by appending to its device's `kept`."""

    def __init__(self, device):
        self.device, self.view, self.scope = device, device.view, device.scope
        self.stream = None

    def keeps_memory(self, call, arrays):
        before = len(self.device.kept)
        call()
        return len(self.device.kept) > before

    def capture(self, call, arrays):
        self.stream = FakeRecording(self.device)
        self.stream.keeps_memory = self.keeps_memory(call, arrays)
        return self.stream

    def chain(self, recordings):
        whole = FakeRecording(self.device)
        whole.steps = [step for recording in recordings for step in recording.steps]
        return lambda call: call(whole.queue)

    def fill(self, view, value):
        FakeDevice.fill(self, view, value)

    def fold(self, target, source, operation):
        FakeDevice.fold(self, target, source, operation)


class FakeArray:
    """An array that another library has put on a fake GPU. `memory` is its contents there."""

    def __init__(self, device, memory, stream=None):
        self.memory = memory
        owner = memory if memory.base is None else memory.base
        low, high = np.lib.array_utils.byte_bounds(owner)
        device.foreign.append((low, high))
        if stream is not None:
            device.foreign_streams.append(stream)

    @property
    def __cuda_array_interface__(self):
        return self.memory.__array_interface__


class FakeSentinel:
    """Reports the gaps that the test puts in `planted`, and fails in the call named `broken`."""

    busy = False

    def __init__(self):
        self.planted = []
        self.opened = 0
        self.broken = None

    def _call(self, name):
        if self.broken == name:
            raise RuntimeError(f"{name} broke")

    def make(self):
        self._call("make")
        return self

    def before_body(self, after):
        self._call("before_body")
        self.opened += 1

    def after_body(self):
        self._call("after_body")
        return self.opened

    def gaps(self, token, end):
        self._call("gaps")
        return [gap for gap in self.planted if gap[0] < end]

    def close(self):
        self._call("close")


class FakeNeighbours:
    here = False

    def present(self):
        return self.here

    def close(self):
        pass


class FakeDevice:
    name = "a fake GPU (its figures are simulated)"
    uuid = "GPU-fake"
    context = 1
    other_streams = None
    libraries = ("numba",)
    reached = 0
    forgets_events = False
    """Whether a fault also hides the events that came before it, as it does on a real GPU."""

    def __init__(
        self, capacity=1 << 30, clock=time.monotonic_ns, seed=None, neighbours_from_nvml=False
    ):
        self.capacity = self.physical = capacity
        self.clock = clock
        self.jitter = None if seed is None else random.Random(seed)
        self.fault = None
        self.allocated = self.peak = self.allocations = 0
        self.adopted = set()
        self.foreign, self.foreign_streams = [], []
        self.uploaded, self.downloaded = [], []
        self.closed = False
        self.graph_launches, self.kept = 0, []
        self.stream, self.uploads, self.downloads = (FakeStream(self) for _ in range(3))
        self.prefetches = FakeStream(self)
        self.sentinel, self.neighbours = FakeSentinel(), FakeNeighbours()
        self.probes = Probes(
            self.sentinel.make,
            lambda: Neighbours(self.uuid) if neighbours_from_nvml else self.neighbours,
        )

    def supports(self, arrays):
        return arrays in self.libraries

    def activate(self):
        pass

    def allocate(self, nbytes):
        self._check()
        if self.allocated + nbytes > self.physical:
            raise MemoryError
        self.allocations += 1
        self.allocated += nbytes
        self.peak = max(self.peak, self.allocated)
        return np.full(nbytes, 0xEE, np.uint8)

    def free(self, block):
        self.allocated -= block.nbytes
        block[...] = 0xDD

    def view(self, block, like, order, arrays="numba"):
        memory, offset, strides = window = as_window(block, like, order)
        if arrays == "jax":
            return Region(self, window, like)
        array = np.ndarray(like.shape, like.dtype, memory, offset if like.size else 0, strides)
        return sys.modules["torch"].from_numpy(array) if arrays == "torch" else array

    def borrow(self, address, extent):
        is_jaxs = "jax" in self.libraries
        if is_jaxs or not extent or any(low <= address < high for low, high in self.foreign):
            return np.frombuffer((ctypes.c_char * extent).from_address(address), np.uint8)
        return None

    def await_all_work(self):
        for stream in (self.stream, *self.foreign_streams):
            self.wait(stream.record_event())

    def release_caches(self, shared):
        pass

    def jax_device(self):
        return sys.modules["jax"].devices("cpu")[0]

    def fill(self, view, value):
        self.stream.enqueue(view.fill, value)

    def fold(self, target, source, operation):
        self.stream.enqueue(lambda: getattr(np, operation)(target, source, out=target))

    def copy(self, target, source, like, order):
        ends = (self.view(block, like, order) for block in (target, source))
        self.downloads.enqueue(np.copyto, *ends)
        self.wait(self.downloads.record_event())

    def allow_pinning(self, host):
        self.adopted.add(id(host))

    def release_pinning(self, host):
        self.adopted.discard(id(host))

    def upload(self, block, host, order):
        self._check()
        self.uploaded.append(host.nbytes)
        start = self.uploads.record_event()
        self.uploads.enqueue(np.copyto, self.view(block, host, order), host)
        end = self.uploads.record_event()
        self.stream.enqueue(end.passed.wait)
        return Upload(start, end)

    def prefetch(self, block, host, order):
        self.uploaded.append(host.nbytes)
        start = self.prefetches.record_event()
        self.prefetches.enqueue(np.copyto, self.view(block, host, order), host)
        return self.wait(start), self.wait(self.prefetches.record_event())

    put = prefetch

    def download(self, block, host, order):
        if self.closed:
            np.copyto(host, self.view(block, host, order))
            return self.clock(), self.clock()
        self.downloaded.append(host.nbytes)
        start = self.downloads.record_event()
        try:
            self.downloads.enqueue(np.copyto, host, self.view(block, host, order))
            return self.wait(start), self.wait(self.downloads.record_event())
        except KeyboardInterrupt:
            # As on a real GPU, the copy must not write to the array after this call.
            self.downloads.record_event().passed.wait()
            raise

    write_back = download

    def scope(self, arrays):
        return contextlib.nullcontext()

    def record_event(self):
        self._check()
        return self.stream.record_event()

    def synchronize(self):
        self.wait(self.record_event())

    def mark_progress(self, number):
        self.stream.enqueue(setattr, self, "reached", number)

    def progress(self):
        return self.reached

    def time_of(self, event, wait):
        if self.forgets_events:
            self._check()
        return self.wait(event) if wait or event.passed.is_set() else None

    def span(self, start, end):
        return self.wait(start), self.wait(end)

    def wait(self, event):
        event.passed.wait()
        if event.time is None:
            self._check()
        return event.time

    def new_recorder(self):
        return FakeRecorder(self)

    def close(self):
        self.closed = True
        for stream in (self.stream, self.uploads, self.downloads, self.prefetches):
            stream.close()

    def _check(self):
        if self.fault is not None:
            raise sd.DeviceError(f"the device has faulted: {self.fault}")
