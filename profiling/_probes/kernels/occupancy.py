"""Computes a launch's occupancy with the driver's calculator, and finds what limits it."""

from typing import Any

from stardial.profiling._probes.devices.driver import check, cu

_WARP = 32
_REGISTER_UNIT = 256  # a warp's registers are allocated in multiples of this
_REGISTER_FILES = 4  # per SM; all of a warp's registers are in one file


def of_launch(handle: int, threads: int, shared_memory: int) -> tuple[float, str]:
    """Return the occupancy, from 0 to 1, and the name of the resource that limits it."""
    function, device = _function(handle), check(cu.cuCtxGetDevice())

    def sm_limit(name: str) -> int:
        attribute = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}_PER_MULTIPROCESSOR")
        return int(check(cu.cuDeviceGetAttribute(attribute, device)))

    blocks = check(cu.cuOccupancyMaxActiveBlocksPerMultiprocessor(function, threads, shared_memory))
    warps, max_warps = -(-threads // _WARP), sm_limit("MAX_THREADS") // _WARP
    registers = check(cu.cuFuncGetAttribute(_NUM_REGS, function))
    units = max(1, -(-registers * _WARP // _REGISTER_UNIT))
    warps_per_file = sm_limit("MAX_REGISTERS") // _REGISTER_FILES // (units * _REGISTER_UNIT)
    warps_with_one_more_block = (blocks + 1) * warps
    limits = {
        "none": blocks * warps == max_warps,
        "block size": warps_with_one_more_block > max_warps,
        "blocks per SM": blocks == sm_limit("MAX_BLOCKS"),
        "registers": warps_with_one_more_block > warps_per_file * _REGISTER_FILES,
        "shared memory": True,
    }
    return blocks * warps / max_warps, next(name for name, reached in limits.items() if reached)


_NUM_REGS = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_NUM_REGS


def _function(handle: int) -> Any:
    """Return the `CUfunction` for a launch's handle, which may be a `CUkernel` instead."""
    function = cu.CUfunction(handle)
    if cu.cuFuncGetAttribute(_NUM_REGS, function)[0]:
        return check(cu.cuKernelGetFunction(cu.CUkernel(handle)))
    return function
