"""Stands in for CUPTI and the CUDA driver, and calls the probe's native code as they would."""

import ctypes
import functools
import itertools
import struct
import time
from ctypes import CFUNCTYPE, POINTER, byref, c_int, c_size_t, c_uint32, c_void_p
from types import SimpleNamespace

from stardial.profiling._format.events.process.gpu import GpuEvent
from stardial.profiling._probes import _native, cupti
from stardial.profiling._probes.activity import devices, opening, other_profilers, probe
from stardial.profiling._probes.cupti import library, subscription
from stardial.profiling._probes.devices.nvml import NvmlDevice

FUNCTIONS = {307: "cuLaunchKernel", 276: "cuMemcpyHtoD_v2", 126: "cuStreamSynchronize", 2: "cuFoo"}
RECORD_SIZE, STATE_DOMAIN = 256, 6
Requested = CFUNCTYPE(None, POINTER(c_void_p), POINTER(c_size_t), POINTER(c_size_t))
Completed = CFUNCTYPE(None, c_void_p, c_uint32, c_void_p, c_size_t, c_size_t)
ApiCallback = CFUNCTYPE(None, c_void_p, c_uint32, c_uint32, c_void_p)


class FakeCupti:
    def __init__(self, monkeypatch):
        self.kinds, self.callbacks, self.records = set(), set(), []
        self.subscriber = None
        self.taken = self.started = self.has_a_thread = self._tells_of_errors = False
        self.dropped, self.has_shut_down = 0, False
        self.crashes = []
        """The calls that would have crashed the real CUPTI."""
        self._ids, self._names = itertools.count(1), []
        native = {
            "RegisterTimestampCallback": CFUNCTYPE(c_int, c_void_p)(lambda clock: 0),
            "RegisterCallbacks": CFUNCTYPE(c_int, Requested, Completed)(self._register),
            "Enable": CFUNCTYPE(c_int, c_int)(self._enable),
            "Disable": CFUNCTYPE(c_int, c_int)(self._disable),
            "GetNextRecord": CFUNCTYPE(c_int, c_void_p, c_size_t, POINTER(c_void_p))(self._next),
            "GetNumDroppedRecords": CFUNCTYPE(c_int, c_void_p, c_uint32, POINTER(c_size_t))(
                self._count_dropped
            ),
            "FlushAll": self._flush,
        }
        loaded = SimpleNamespace(
            **{f"cuptiActivity{name}": function for name, function in native.items()},
            cuptiGetCallbackName=self._name,
            cuptiSubscribe=self._subscribe,
            cuptiUnsubscribe=lambda handle: setattr(self, "subscriber", None) or 0,
            cuptiFinalize=self._finalize,
            cuptiEnableCallback=self._enable_callback,
            cuptiGetCallbackState=lambda *_: int(self.has_shut_down),
            cuptiGetResultString=lambda status, text: 1,
        )
        for module in (cupti, library):
            monkeypatch.setattr(module, "load", lambda: loaded)
        monkeypatch.setattr(devices, "driver", functools.cache(lambda: loaded))
        monkeypatch.setattr(devices, "cuda_has_started", lambda: self.started)
        monkeypatch.setattr(devices, "open_in_nvml", lambda n: NvmlDevice("GPU-fake"))
        monkeypatch.setattr(devices, "describe", lambda n: GpuEvent(n, "Fake", 132, 1 << 36, 63e9))
        monkeypatch.setattr(
            other_profilers, "call_before_any_starts", lambda f: setattr(self, "make_way", f)
        )
        monkeypatch.setattr(probe, "subscription", subscription.Subscription())
        monkeypatch.setattr(opening, "_is_serial", False)
        monkeypatch.setattr(probe, "_create", functools.cache(probe._Probe))
        _native.take(True)  # The new probe knows none of the ids that an earlier one was given.

    def call(self, name, correlation=None, arguments=None, inside=lambda: None):
        """Enter and leave a driver function, and return the call's correlation id."""
        function = next(n for n, known in FUNCTIONS.items() if known == name)
        self.started, correlation = True, correlation or next(self._ids)
        for leaving in (0, 1) if function in self.callbacks else ():
            data = struct.pack("IPPPPPIPI", leaving, 0, arguments or 0, 0, 0, 0, 0, 0, correlation)
            self.subscriber(None, 1, function, data)
            if not leaving:
                inside()
        return correlation

    def launch(self, name="kernel", duration=1000):
        """Launch a kernel of one block, which runs at once."""
        correlation, start = self.call("cuLaunchKernel"), time.monotonic_ns()
        times = start, start + duration, 0
        shape = 0, 1, 7, 1, 1, 1, 32, 1, 1, 0, 0, 0, 0
        kind = 3 if 3 in self.kinds else 10
        self.report(struct.pack("4I3Q14I", kind, 0, 0, 0, *times, *shape, correlation), name)

    def fail(self, silently=False):
        """Meet a fatal error, after which CUPTI makes no more callbacks."""
        self.has_shut_down = True
        if self._tells_of_errors and not silently:
            self.subscriber(None, STATE_DOMAIN, 1, struct.pack("iP", 999, 0))
        self._finalize()

    def report(self, record, name=None):
        """Queue a record for the next flush. A kernel's gets a pointer to `name`."""
        record = bytearray(record.ljust(RECORD_SIZE, b"\0"))
        if name is not None:
            self._names.append(ctypes.create_string_buffer(name.encode()))
            struct.pack_into("P", record, 104, ctypes.addressof(self._names[-1]))
        if record[0] in self.kinds:
            self.records.append(bytes(record))

    def _enable(self, kind):
        self.crashes += ["enable"] * self.has_shut_down
        self.kinds.add(kind)
        return 0

    def _disable(self, kind):
        self.crashes += ["disable"] * self.has_shut_down
        self.kinds.discard(kind)
        return 0

    def _register(self, requested, completed):
        self._requested, self._completed = requested, completed
        return 0

    def _flush(self, flags):
        self.crashes += ["flush"] * self.has_shut_down
        while records := self.records[:1000]:
            del self.records[: len(records)]
            buffer, size, used = c_void_p(), c_size_t(), len(records) * RECORD_SIZE
            self._requested(byref(buffer), byref(size), byref(c_size_t()))
            ctypes.memmove(buffer, b"".join(records), used)
            self._completed(None, 0, buffer, size, used)
        return 0

    def _next(self, buffer, used, record):
        record[0] = record[0] + RECORD_SIZE if record[0] else buffer
        return 12 if record[0] >= buffer + used else 0  # CUPTI_ERROR_MAX_LIMIT_REACHED

    def _count_dropped(self, context, stream, dropped):
        dropped[0], self.dropped = self.dropped, 0
        return 0

    def _name(self, domain, function, name):
        name._obj.value = FUNCTIONS.get(function, "").encode()
        return 0

    def _subscribe(self, handle, callback, user_data):
        if self.taken:
            return 39  # CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED
        handle._obj.value, self.subscriber = 1, ApiCallback(callback.value)
        self.has_a_thread = True
        return 0

    def _finalize(self):
        self.has_a_thread, self.callbacks = False, set()
        return 0

    def _enable_callback(self, enable, handle, domain, function):
        if self.has_shut_down:
            return 1
        if domain == STATE_DOMAIN:
            self._tells_of_errors = enable
        else:
            (self.callbacks.add if enable else self.callbacks.discard)(function)
        return 0
