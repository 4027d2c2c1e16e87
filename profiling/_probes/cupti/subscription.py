"""Shares CUPTI's callbacks between the activity probe and the kernel probes.

CUPTI allows one subscriber in a process. That subscriber is the activity probe's native callback,
which forwards to the kernel probes the callbacks that they have asked for. An install that was
built without a C compiler has no activity probe, and there the kernel probes subscribe directly.
"""

import ctypes
from collections.abc import Iterable, Mapping
from ctypes import c_void_p
from typing import Final

from stardial.profiling._base.errors import ProbeUnavailable
from stardial.profiling._base.locks import new_rlock
from stardial.profiling._probes.cupti import library
from stardial.profiling._probes.extension import native_module

DRIVER_DOMAIN: Final = 1
RESOURCE_DOMAIN: Final = 3
SHUT_DOWN: Final = (
    "CUPTI has shut itself down, as it does if another process has the GPU's sampling hardware"
)
_STATE_DOMAIN, _FATAL_ERROR = 6, 1
_LAUNCH_KERNEL = 307


class Subscription:
    """Subscribes while either user needs it, so that other profilers can attach at other times."""

    def __init__(self) -> None:
        self._native = native_module()
        self._lock = new_rlock()
        self._handle = c_void_p()
        self._recorded: Mapping[int, int] = {}
        self._forward_to = 0
        self._started_cupti = False
        self._forwarded: set[tuple[int, int]] = set()
        self._has_shut_down = False
        self.flush_lock = new_rlock()
        """Held around a flush of activity records, and around a call that may shut CUPTI down."""

    def has_shut_down(self) -> bool:
        """Tell whether CUPTI has met a fatal error. Most calls to it would then crash.

        CUPTI 13.0 does not always announce that, but it does forget its subscriber.
        """
        with self._lock:
            if self._handle and not self._has_shut_down:
                enabled = ctypes.byref(ctypes.c_uint32())
                status = library.load().cuptiGetCallbackState(
                    enabled, self._handle, DRIVER_DOMAIN, _LAUNCH_KERNEL
                )
                self._has_shut_down = bool(status)
            return self._has_shut_down

    def require_running(self) -> None:
        if self.has_shut_down():
            raise ProbeUnavailable(SHUT_DOWN)

    def record(self, flags: Mapping[int, int]) -> None:
        """Have the native callback record these driver functions, by callback id, and no others.

        Raises `ProbeUnavailable` if another profiler has subscribed.
        """
        with self._lock:
            if flags:
                self._subscribe()
            changed, self._recorded = {*self._recorded, *flags}, flags
            self._apply((DRIVER_DOMAIN, function) for function in changed)

    def forward_to(self, callback: int) -> None:
        """Send the callbacks chosen with `forward` to the C function at this address. 0 ends that.

        Raises `ProbeUnavailable` if another profiler has subscribed.
        """
        with self._lock:
            if callback:
                self._subscribe(callback)
            if self._native is not None:
                self._native.set_forwarding(callback)
            changed, self._forwarded, self._forward_to = self._forwarded, set(), callback
            self._apply(changed)

    def forward(self, domain: int, ids: Iterable[int], wanted: bool) -> None:
        with self._lock:
            changed = {(domain, callback_id) for callback_id in ids}
            self._forwarded = self._forwarded | changed if wanted else self._forwarded - changed
            self._apply(changed)

    def suspend(self) -> None:
        """Shut CUPTI down until `resume`. That is safe only while CUDA has not started."""
        with self._lock:
            if self._handle:
                handle, self._handle = self._handle, c_void_p()
                library.call("Unsubscribe", handle)
            if self._started_cupti:  # If another profiler did, it is not ours to shut down.
                self._started_cupti = False
                library.call("Finalize")

    def resume(self) -> None:
        with self._lock:
            if self._recorded or self._forward_to:
                self._subscribe(self._forward_to)
                self._apply({(DRIVER_DOMAIN, each) for each in self._recorded} | self._forwarded)

    def _subscribe(self, without_native: int = 0) -> None:
        self.require_running()
        if not self._handle:
            callback = without_native if self._native is None else self._native.API_CALLBACK
            library.call("Subscribe", ctypes.byref(self._handle), c_void_p(callback), None)
            self._started_cupti = True
            if self._native is not None:  # Early versions of CUPTI 12 lack this callback.
                library.load().cuptiEnableCallback(True, self._handle, _STATE_DOMAIN, _FATAL_ERROR)

    def _apply(self, changed: Iterable[tuple[int, int]]) -> None:
        is_running = not self.has_shut_down()
        for domain, callback_id in changed if self._handle else ():
            forwarded = (domain, callback_id) in self._forwarded
            flags = self._recorded.get(callback_id, 0) if domain == DRIVER_DOMAIN else 0
            if domain == DRIVER_DOMAIN and self._native is not None:
                self._native.set_call_flags(callback_id, flags | forwarded * self._native.FORWARDED)
            if is_running:
                wanted = bool(flags or forwarded)
                library.call("EnableCallback", wanted, self._handle, domain, callback_id)
        if is_running and self._handle and not (self._recorded or self._forward_to):
            handle, self._handle = self._handle, c_void_p()
            library.call("Unsubscribe", handle)


subscription = Subscription()
