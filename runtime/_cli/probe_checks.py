"""The child process of `stardial doctor`. It prints a line of JSON before and after each check.

A check returns a description of what its probe measured, or raises with the reason why it cannot.
"""

import contextlib
import ctypes
import functools
import json
import logging
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stardial import profiling
from stardial.profiling import ProbeUnavailable
from stardial.profiling._accounting.thread_clock import ThreadClock
from stardial.profiling._base.text import duration, size
from stardial.profiling._base.warn_once import WarnOnce
from stardial.profiling._format import activity
from stardial.profiling._probes.activity import devices, opening
from stardial.profiling._probes.devices import gpus
from stardial.profiling._probes.devices.nvml import NvmlDevice
from stardial.profiling._probes.energy import meter
from stardial.profiling._probes.preemption.neighbours import Neighbours
from stardial.workers._cuda.worker import explained
from stardial.workers._hooks.nvtx import Ranges

PREFIX = "stardial check "
_DURATION = 0.3  # seconds
_MEMSET_BYTES = 1_000_000


def count(identities: Sequence[object]) -> int:
    """Return the number of checks for these GPUs. With no GPU, the GPU checks still run once."""
    return len(_ON_THE_CPU) + len(_ON_A_GPU) * max(1, len(identities))


def main(first: int) -> None:
    """Run the checks, starting with number `first`."""
    logging.disable()
    machine = _describe_cuda()
    _report(machine=machine)
    checks: list[tuple[str, str | None, Callable[[], str]]] = [
        (name, "CPU", run_check) for name, run_check in _ON_THE_CPU.items()
    ]
    for device in range(max(1, len(machine["gpus"]))):
        where = f"CUDA {device}" if machine["gpus"] else None
        checks += [(name, where, functools.partial(f, device)) for name, f in _ON_A_GPU.items()]
    for name, where, run_check in checks[first:]:
        _report(name=name, device=where)
        try:
            _report(name=name, device=where, detail=run_check(), works=True)
        except Exception as error:
            _report(name=name, device=where, detail=str(error) or repr(error), works=False)


def _report(**line: Any) -> None:
    print(f"\n{PREFIX}{json.dumps(line)}", flush=True)


def _describe_cuda() -> dict[str, Any]:
    found, why = gpus.count()
    machine: dict[str, Any] = {"gpus": [], "cuda": _cuda_of_the_driver()}
    if not found:
        unknown = "gpus", "driver", *([] if machine["cuda"] else ["cuda"])
        return machine | {"unavailable": dict.fromkeys(unknown, why)}
    identities = [gpus.identify(device) for device in range(found)]
    machine["gpus"] = [identity._asdict() for identity in identities]
    try:
        with contextlib.closing(NvmlDevice(identities[0].uuid)) as gpu:
            return machine | {"driver": gpu.driver_version()}
    except ProbeUnavailable as error:
        return machine | {"unavailable": {"driver": str(error)}}


def _cuda_of_the_driver() -> str | None:
    """Return the newest CUDA that the driver supports, even if the libraries cannot use it."""
    driver, version = devices.driver(), ctypes.c_int()
    if driver is None or driver.cuDriverGetVersion(ctypes.byref(version)):
        return None
    return gpus.cuda_version(version.value)


def _measure(monitor: Any, name: str) -> Any:
    with monitor:
        time.sleep(_DURATION)
    if name in monitor.unavailable:
        raise ProbeUnavailable(monitor.unavailable[name])
    return getattr(monitor, name)


def _run_queue() -> str:
    clock = ThreadClock()
    clock.start()
    if (queued := clock.queued()) is None:
        raise ProbeUnavailable("the kernel has no schedstat; use Linux with CONFIG_SCHED_INFO")
    return f"this thread has waited {duration(queued)} for a core"


def _events(*names: str) -> str:
    with profiling.CounterMonitor(names) as monitor:
        np.ones(1 << 20).sum()
    return ", ".join(
        f"{name} {'not counted' if value is None else format(value, ',')}"
        for name, value in monitor.counters.items()
    )


def _cpu_energy() -> str:
    counter = meter.CpuCounter()
    time.sleep(_DURATION)
    if not (used := counter.microjoules()):
        raise ProbeUnavailable("the RAPL counters do not move; use a machine that is not virtual")
    return f"the packages draw {used / 1e6 / _DURATION:.0f} W"


def _kernels(device: int) -> str:
    name = gpus.require(device).name
    try:
        from stardial.workers._cuda import numba_api

        if not numba_api.is_nvidias():
            raise ImportError("numba-cuda is missing")
        gpus.require_compiler(device)
        numba_api.try_a_kernel(device)
    except ImportError as error:
        raise ProbeUnavailable(f"{error}; {gpus.INSTALL}") from error
    except AttributeError as error:
        raise explained(error) from error
    return f"Numba compiled and ran a kernel on the {name}"


def _activity(device: int) -> str:
    gpus.require(device)
    stream = opening.open_stream()
    try:
        _run_a_memset(device)
        stream.await_operations(_DURATION)
    finally:
        stream.close()
    if stream.interruption is not None:
        raise ProbeUnavailable(stream.interruption.reason)
    records = b"".join(batch.operations for batch in stream.take())
    layout: Any = activity.OPERATIONS.dtype_spec()
    operations = np.frombuffer(records, np.dtype(layout))
    ours = (operations["kind"] == activity.MEMSET) & (operations["nbytes"] == _MEMSET_BYTES)
    if not ours.any():
        raise ProbeUnavailable("CUPTI did not record a memset; check that it matches the driver")
    memset = operations[ours][0]
    took = duration(int(memset["end"] - memset["start"]))
    return f"recorded a memset of {size(_MEMSET_BYTES)}, which took {took}"


def _run_a_memset(device: int) -> None:
    """Give the GPU some work that needs no compiler, and wait for it."""
    from stardial.profiling._probes.devices.driver import check, context_of, cu, current

    with current(context_of(device)):
        block = check(cu.cuMemAlloc(_MEMSET_BYTES))
        check(cu.cuMemsetD8(block, 0, _MEMSET_BYTES))
        check(cu.cuCtxSynchronize())
        check(cu.cuMemFree(block))


def _preemption(device: int) -> str:
    monitor = profiling.PreemptionMonitor(device)
    share = _measure(monitor, "share")
    return f"{len(monitor.gaps or ())} gaps in {_DURATION} s; {share:.0%} of the GPU received"


def _neighbours(device: int) -> str:
    uuid = gpus.require(device).uuid
    from stardial.profiling._probes.devices.driver import context_of

    context_of(device)
    with contextlib.closing(Neighbours(uuid)) as neighbours:
        return f"NVML shows {'signs' if neighbours.present() else 'no sign'} of another process"


def _pcie(device: int) -> str:
    monitor = profiling.PcieMonitor(device=device)
    received = _measure(monitor, "rx_bytes")
    link = monitor.unavailable.get("capacity") or f"PCIe {monitor.generation} x{monitor.width}"
    return "; ".join([link, f"RX {size(received / _DURATION)}/s", *set(monitor.estimated.values())])


def _gpu_energy(device: int) -> str:
    gpus.require(device)
    joules = _measure(profiling.EnergyMonitor(device), "gpu_energy")
    return f"the GPU draws {joules / _DURATION:.0f} W"


def _stalls(device: int) -> str:
    with profiling.StallSampler(32, device=device) as sampler:
        _kernels(device)
    for reason in sampler.unavailable.values():
        raise ProbeUnavailable(reason)
    return f"{sampler.kernels[0].total_samples:,} samples of a small kernel"


def _metrics(device: int) -> str:
    with profiling.KernelMetrics("instructions occupancy", device=device) as metrics:
        _kernels(device)
    for reason in metrics.launches[0].unavailable.values():
        raise ProbeUnavailable(reason)
    return f"a small kernel ran {metrics.launches[0].instructions:,} instructions"


def _nvtx() -> str:
    with Ranges(WarnOnce()).around_copy("a check", "doctor", 0):
        return "ranges can be made; Nsight Systems shows them"


_ON_THE_CPU: dict[str, Callable[[], str]] = {
    "run queue": _run_queue,
    "software counters": lambda: _events("page-faults", "context-switches", "task-clock"),
    "hardware counters": lambda: _events("PAPI_TOT_CYC"),
    "energy": _cpu_energy,
    "nvtx": _nvtx,
}
_ON_A_GPU: dict[str, Callable[[int], str]] = {
    "kernels": _kernels,
    "activity": _activity,
    "preemption": _preemption,
    "neighbours": _neighbours,
    "pcie": _pcie,
    "energy": _gpu_energy,
    "stalls": _stalls,
    "metrics": _metrics,
}
