"""Finds the machine's cores and GPUs. Without a driver, nothing of CUDA is imported."""

import ctypes
import functools
import logging
import os
import sys
from typing import NamedTuple

from stardial.profiling._clock import Clock
from stardial.profiling._errors import DeviceError
from stardial.workers._device import Device

_log = logging.getLogger("stardial")
_INSTALL = "install Stardial with its cuda extra"


class _Found(NamedTuple):
    gpus: int
    why_no_more: str


def open_devices(wanted: int | None, clock: Clock) -> list[Device]:
    """That many GPUs, or all that there are."""
    if wanted == 0:
        return []
    simulated = os.environ.get("NUMBA_ENABLE_CUDASIM", "").strip() not in ("", "0")
    found = _Found(1, "Numba's simulator has one device") if simulated else _find_gpus()
    if wanted is not None and wanted > found.gpus:
        raise DeviceError(
            f"{wanted} CUDA worker(s) asked for, but {found.gpus} GPU(s) can be used: "
            f"{found.why_no_more}"
        )
    if not found.gpus:
        _say_once(f"no GPU is used ({found.why_no_more}); every task runs on CPU workers")
        return []
    if simulated:
        from stardial.workers._simulator import Simulator

        _say_once("CUDA 0 is Numba's simulator; its figures are simulated")
        return [Simulator(clock)]

    from stardial.workers._gpu import Gpu

    devices: list[Device] = []
    try:
        for index in range(wanted or found.gpus):
            devices.append(Gpu(index, clock))
    except DeviceError as error:
        problem = f"CUDA {len(devices)} cannot be opened: {error}"
        if wanted is None:
            _say_once(f"{problem}; going on with {len(devices)} GPU(s)")
            return devices
        for device in devices:
            device.close()
        raise DeviceError(problem) from error
    return devices


def _find_gpus() -> _Found:
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return _Found(0, "no NVIDIA driver is installed")
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    hidden = "" if visible is None else f" with CUDA_VISIBLE_DEVICES={visible!r}"
    try:
        from stardial.profiling._driver import check, cu

        check(cu.cuInit(0))
        gpus = check(cu.cuDeviceGetCount())

        from stardial.workers import _numba
    except ImportError as error:
        return _Found(0, f"{error}; {_INSTALL}")
    except DeviceError as error:
        return _Found(0, f"the driver answers {error}{hidden}")
    if not _numba.is_nvidias():
        return _Found(0, f"numba-cuda is missing; {_INSTALL}")
    return _Found(gpus, f"the driver lists no more{hidden}")


@functools.cache
def _say_once(message: str) -> None:
    _log.warning("stardial: %s", message)
