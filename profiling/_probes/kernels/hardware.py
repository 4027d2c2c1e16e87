"""Measures launches on a real GPU. CUPTI calls back before and after each launch."""

import atexit
import contextlib
import ctypes
import functools
import os
from collections.abc import Callable, Iterator, Mapping
from ctypes import c_uint32, c_void_p
from typing import Any

from stardial.profiling._format.kernels.records import KernelStalls, Site, stalls_of
from stardial.profiling._probes import cupti
from stardial.profiling._probes.activity import opening
from stardial.profiling._probes.cupti import kernel_structures
from stardial.profiling._probes.cupti.source_lines import cubin_crc, source_line
from stardial.profiling._probes.cupti.subscription import (
    DRIVER_DOMAIN,
    RESOURCE_DOMAIN,
    subscription,
)
from stardial.profiling._probes.devices.driver import check, cu, current
from stardial.profiling._probes.kernels import occupancy
from stardial.profiling._probes.kernels.instruments import LaunchCall
from stardial.profiling._probes.kernels.reservation import Reservation
from stardial.profiling._probes.kernels.sampling import PcSampling
from stardial.profiling._probes.kernels.sass import SassMetrics

# Callback ids. These four are cuLaunchKernel and cuLaunchCooperativeKernel, each with its _ptsz
# variant.
_LAUNCH_KERNEL = 307, 442, 477, 478
_LAUNCH_KERNEL_EX = 652, 653
_LAUNCH_GRAPH = 514, 515
_CONTEXT_ENDING, _MODULE_PROFILED = 2, 8
_PER_THREAD_VARIANTS = 442, 478, 653  # in these, stream 0 is the thread's default stream
_PER_THREAD_STREAM = 2
_MAX_CUBINS = 256
_Callback = ctypes.CFUNCTYPE(None, c_void_p, c_uint32, c_uint32, c_void_p)


class Hardware:
    """Implements `Instruments` with CUPTI and the CUDA driver."""

    def __init__(
        self,
        before_launch: Callable[[Callable[[], LaunchCall | None]], None],
        after_launch: Callable[[bool], None],
    ) -> None:
        cupti.load()
        self._before_launch = before_launch
        self._after_launch = after_launch
        self._callback = _Callback(self._on_callback)
        self._samplers: dict[int, PcSampling] = {}
        self._counters: dict[int, SassMetrics] = {}
        self._reservations: dict[int, Reservation] = {}
        self._modules: set[int] = set()
        self._cubins: dict[int, bytes] = {}
        self._locate = functools.lru_cache(maxsize=1 << 17)(self._correlate)
        self._sampling = False
        self._pid = os.getpid()

    def attach(self) -> None:
        subscription.forward_to(ctypes.cast(self._callback, c_void_p).value or 0)
        subscription.forward(RESOURCE_DOMAIN, (_CONTEXT_ENDING, _MODULE_PROFILED), True)
        self._register_exit_handler()

    def detach(self) -> None:
        subscription.forward_to(0)

    def listen(self, wanted: bool) -> None:
        launches = *_LAUNCH_KERNEL, *_LAUNCH_KERNEL_EX, *_LAUNCH_GRAPH
        subscription.forward(DRIVER_DOMAIN, launches, wanted)

    def has_shut_down(self) -> bool:
        return subscription.has_shut_down()

    def prepare(self, context: int, counting: bool) -> None:
        subscription.require_running()
        with current(context):
            if context not in self._samplers:
                self._reserve(context)
                self._samplers[context] = PcSampling(context)
                self._register_exit_handler()
            if counting and (device := _current_device()) not in self._counters:
                opening.serialise_kernels()
                self._counters[device] = SassMetrics(device)

    def occupancy(self, call: LaunchCall) -> tuple[float, str]:
        x, y, z = call.block
        return occupancy.of_launch(call.function, x * y * z, call.shared_memory)

    def synchronize(self) -> None:
        check(cu.cuCtxSynchronize())

    def start_counting(self, call: LaunchCall) -> None:
        with _while_cupti_runs():
            self._counters[_current_device()].start(call.context)

    def stop_counting(self, call: LaunchCall) -> Mapping[str, int] | None:
        with _while_cupti_runs():
            return self._counters[_current_device()].stop(call.context)

    def start_sampling(self, call: LaunchCall, period: int) -> None:
        with _while_cupti_runs():
            self._samplers[call.context].start(period)
        self._sampling = True

    def stop_sampling(self, call: LaunchCall, period: int) -> KernelStalls:
        self._sampling = False
        with _while_cupti_runs():
            total, dropped, pcs = self._samplers[call.context].stop()
        sites = []
        for crc, function, offset, reasons in pcs:
            file, line = (
                self._locate(crc, function, offset) if crc in self._cubins else (None, None)
            )
            name = function.decode(errors="replace")
            sites.append(
                Site(pc=offset, function=name, file=file, line=line, stalls=stalls_of(reasons))
            )
        return KernelStalls(
            name=call.name,
            launches=1,
            period=period,
            total_samples=total,
            dropped_samples=dropped,
            pcs=tuple(sorted(sites, key=lambda site: -site.samples)),
        )

    def _reserve(self, context: int) -> None:
        if (device := _current_device()) not in self._reservations:
            identity = check(cu.cuDeviceGetUuid(device))
            self._reservations[device] = Reservation(bytes(identity.bytes).hex())
        self._reservations[device].take(context)

    def _on_callback(self, _: object, domain: int, event: int, address: int) -> None:
        if domain == RESOURCE_DOMAIN:
            # If this fails, the only loss is a kernel's source lines.
            with contextlib.suppress(Exception):
                self._on_resource(event, kernel_structures.ResourceData.from_address(address))
            return
        data = kernel_structures.CallbackData.from_address(address)
        if data.callbackSite:
            self._after_launch(data.functionReturnValue[0] == 0)
        else:
            self._before_launch(functools.partial(_decode_launch, event, data))

    def _on_resource(self, event: int, data: Any) -> None:
        if event == _CONTEXT_ENDING:
            if data.context in self._samplers and not self.has_shut_down():
                self._samplers.pop(data.context).close()
        elif self._sampling:
            # CUPTI reports the module of each sampled launch, even one loaded long ago.
            module = kernel_structures.ModuleData.from_address(data.resourceDescriptor)
            if module.moduleId not in self._modules:
                if len(self._cubins) >= _MAX_CUBINS:
                    self._modules, self._cubins = set(), {}
                self._modules.add(module.moduleId)
                cubin = ctypes.string_at(module.pCubin, module.cubinSize)
                if b".debug_line" in cubin:
                    self._cubins[cubin_crc(cubin)] = cubin

    def _correlate(self, crc: int, function: bytes, pc: int) -> tuple[str | None, int | None]:
        return source_line(self._cubins[crc], function, pc)

    def _register_exit_handler(self) -> None:
        """Register `_close` again, so that it runs before the context's creator cleans up.

        Exit handlers run in the reverse order of their registration.
        """
        atexit.unregister(self._close)
        atexit.register(self._close)

    def _close(self) -> None:
        closers: list[SassMetrics | PcSampling] = [
            *self._counters.values(),
            *self._samplers.values(),
        ]
        self._counters, self._samplers = {}, {}
        if self._pid != os.getpid():  # A forked child must leave its parent's probes alone.
            return
        probes = [] if self.has_shut_down() else [each.close for each in closers]
        claims = [each.close for each in self._reservations.values()]
        for close in (self.detach, *probes, *claims):
            with contextlib.suppress(Exception):  # the process is ending
                close()


@contextlib.contextmanager
def _while_cupti_runs() -> Iterator[None]:
    """Guard calls in which CUPTI may shut itself down. A flush at the same time would crash."""
    with subscription.flush_lock:
        subscription.require_running()
        yield


def _current_device() -> int:
    return int(check(cu.cuCtxGetDevice()))


def _decode_launch(event: int, data: Any) -> LaunchCall | None:
    """Read a launch's arguments. Returns `None` during graph capture, when nothing runs."""
    if event in _LAUNCH_GRAPH:
        return LaunchCall("a CUDA graph", (0, 0, 0), (0, 0, 0), 0, 0, data.context)
    if event in _LAUNCH_KERNEL_EX:
        launch = kernel_structures.LaunchEx.from_address(data.functionParams)
        shape = launch.config[0]
    else:
        shape = launch = kernel_structures.Launch.from_address(data.functionParams)
    stream = shape.hStream or (_PER_THREAD_STREAM if event in _PER_THREAD_VARIANTS else 0)
    status, capturing = cu.cuStreamIsCapturing(stream)
    if status or capturing or not data.context or not data.symbolName:
        return None
    return LaunchCall(
        data.symbolName.decode(errors="replace"),
        (shape.gridDimX, shape.gridDimY, shape.gridDimZ),
        (shape.blockDimX, shape.blockDimY, shape.blockDimZ),
        shape.sharedMemBytes,
        launch.f,
        data.context,
    )
