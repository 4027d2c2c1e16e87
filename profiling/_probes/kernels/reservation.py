"""Checks that a GPU's sampling hardware is free before the kernel probes are set up on it.

CUPTI takes the hardware at the first launch after that, and keeps it until the process exits. If
another process has it, CUPTI shuts itself down in the middle of that launch. So Stardial asks
first, and its processes also agree among themselves, in case two of them ask at once.
"""

import ctypes
import errno
import os
import socket
import time

from stardial.profiling._base.errors import ProbeUnavailable
from stardial.profiling._probes import cupti
from stardial.profiling._probes.cupti import kernel_structures

HELD_ELSEWHERE = (
    "another process has the GPU's sampling hardware until it exits; stop that process, which may "
    "be DCGM, Nsight or one with Stardial's kernel probes"
)
_HARDWARE_BUSY = 26
_RETRY_AFTER = 5.0  # seconds


class Reservation:
    def __init__(self, gpu: str) -> None:
        """`gpu` is a name that every process has for this GPU."""
        self._address = f"\0stardial-sampler-{gpu}"  # An abstract socket ends with its process.
        self._claim: socket.socket | None = None
        self._refused_until = 0.0
        os.register_at_fork(after_in_child=self.close)

    def take(self, context: int) -> None:
        """Claim the hardware, or raise `ProbeUnavailable`. Safe to call again."""
        if self._claim is not None:
            return
        if time.monotonic() < self._refused_until:
            raise ProbeUnavailable(HELD_ELSEWHERE)
        self._claim = socket.socket(socket.AF_UNIX)
        try:
            if not (self._is_first(self._claim) and _is_free(context)):
                self._refused_until = time.monotonic() + _RETRY_AFTER
                raise ProbeUnavailable(HELD_ELSEWHERE)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if self._claim is not None:
            self._claim.close()
            self._claim = None

    def _is_first(self, claim: socket.socket) -> bool:
        try:
            claim.bind(self._address)
        except OSError as error:
            return error.errno != errno.EADDRINUSE
        return True


def _is_free(context: int) -> bool:
    """Ask which counters are available. That needs the hardware too, but fails harmlessly."""
    cupti.call_with("ProfilerInitialize", kernel_structures.Initialize)
    query = cupti.call_with(
        "ProfilerGetCounterAvailability", kernel_structures.Availability, ctx=context
    )
    image = ctypes.create_string_buffer(query.counterAvailabilityImageSize)
    query.pCounterAvailabilityImage = ctypes.addressof(image)
    status = cupti.load().cuptiProfilerGetCounterAvailability(ctypes.byref(query))
    return bool(status != _HARDWARE_BUSY)
