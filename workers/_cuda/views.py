"""Presents device memory that Stardial manages as the arrays of other libraries."""

import sys
from typing import Any

import numpy as np

from stardial.workers._device import Array, Arrays, extent_of

_LEGACY = 1  # the handle of CUDA's legacy default stream


def has_cuda(arrays: Arrays) -> bool:
    """Return whether a library that has been imported was built for CUDA."""
    if arrays == "torch":
        return bool(sys.modules["torch"].cuda.is_available())
    return arrays != "jax" or sys.modules["jax"].default_backend() == "gpu"


def of_cupy(address: int, like: Array, strides: tuple[int, ...], index: int) -> Any:
    cupy = sys.modules["cupy"]
    memory = cupy.cuda.UnownedMemory(address, extent_of(like, strides), None, index)
    return cupy.ndarray(like.shape, like.dtype, cupy.cuda.MemoryPointer(memory, 0), strides)


def of_torch(address: int, like: Array, strides: tuple[int, ...], index: int) -> Any:
    torch, device = sys.modules["torch"], f"cuda:{index}"
    if not like.size:
        return torch.from_numpy(np.empty(like.shape, like.dtype)).to(device)
    return torch.as_tensor(Exported(address, like, strides), device=device)


def torch_stream(handle: int, index: int) -> Any:
    """Return a stream as PyTorch's, which takes CUDA's legacy stream only as its own default."""
    cuda = sys.modules["torch"].cuda
    return cuda.default_stream(index) if handle == _LEGACY else cuda.ExternalStream(handle, index)


class Exported:
    """Describes device memory through the CUDA array interface, with no stream to wait for."""

    def __init__(self, address: int, like: Array, strides: tuple[int, ...] | None) -> None:
        self.__cuda_array_interface__ = {
            "shape": like.shape,
            "typestr": like.dtype.str,
            "data": (address, False),
            "strides": strides,
            "version": 2,
        }
