"""Wraps the bodies that take PyTorch's tensors or JAX's arrays, so that workers can call them."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from stardial._memory.access import AccessMode
from stardial._tasks.late import replace
from stardial.workers._device import Device, Region
from stardial.workers._worker import current

_DEVICE_TYPES = "cpu", "cuda"


def wrap(
    function: Callable[..., Any],
    arrays: str,
    modes: Sequence[AccessMode],
    name: str,
    gpus: dict[int, Device],
) -> Callable[..., Any]:
    """Return the body to call with a worker's own views. Call it on the submitter's thread.

    `gpus` has the runtime's devices, by the ids of their compute streams.
    """
    if arrays == "torch":
        return _TorchBody(function, len(modes))
    return _JaxBody(function, modes, name, gpus) if arrays == "jax" else function


class _TorchBody:
    """Passes on the settings that PyTorch keeps for each thread."""

    def __init__(self, function: Callable[..., Any], count: int) -> None:
        self._torch = torch = importlib.import_module("torch")
        self.__wrapped__, self._count = function, count
        self._grad, self._inference = torch.is_grad_enabled(), torch.is_inference_mode_enabled()
        self._autocast = [
            (kind, torch.get_autocast_dtype(kind))
            for kind in _DEVICE_TYPES
            if torch.is_autocast_enabled(kind)
        ]

    def __call__(self, /, *given: Any, **kwargs: Any) -> Any:
        torch, args = self._torch, replace(given, self._count, self._as_tensor)
        with contextlib.ExitStack() as stack:
            stack.enter_context(torch.inference_mode(self._inference))
            stack.enter_context(torch.set_grad_enabled(self._grad))
            for kind, dtype in self._autocast:
                stack.enter_context(torch.autocast(kind, dtype))
            return self.__wrapped__(*args, **kwargs)

    def _as_tensor(self, view: Any) -> Any:
        if isinstance(view, self._torch.Tensor):
            return view
        array = _dense(view, "torch")
        if not array.flags.writeable:  # PyTorch has no read-only tensors, and would warn
            fields = array.__array_interface__
            fields["data"] = fields["data"][0], False
            array = np.asarray(SimpleNamespace(__array_interface__=fields, owner=array))
        return self._torch.from_numpy(array)


class _JaxBody:
    """Gives the body copies, and stores what it returns, since JAX's arrays cannot change.

    JAX launches its work later and from its own threads, so this waits on both sides of the body.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        modes: Sequence[AccessMode],
        name: str,
        gpus: dict[int, Device],
    ) -> None:
        self._jax = importlib.import_module("jax")
        self.__wrapped__, self._modes, self._name = function, modes, name
        self._gpus = gpus
        self._x64 = bool(self._jax.config.jax_enable_x64)

    def __call__(self, /, *given: Any, **kwargs: Any) -> Any:
        jax, count = self._jax, len(self._modes)
        views = [view for arg in given[:count] for view in (arg if type(arg) is list else [arg])]
        with contextlib.ExitStack() as stack:
            # JAX would otherwise round 64-bit data to 32 bits, silently.
            if self._x64 or any(_is_wide(_like(view).dtype) for view in views):
                stack.enter_context(jax.enable_x64(True))
            stack.enter_context(jax.default_device(self._device()))
            returned = self.__wrapped__(*replace(given, count, self._load), **kwargs)
            jax.block_until_ready(returned)
            pairs = zip(given, self._modes, strict=False)
            written = [arg for arg, mode in pairs if mode.writes or mode.ufunc is not None]
            if not written:
                return returned
            for view, value in self._match(written[0] if len(written) == 1 else written, returned):
                self._store(view, value)
            return None

    def _device(self) -> Any:
        gpu = self._gpus.get(id(current.stream))
        if gpu is None:
            return self._jax.devices("cpu")[0]
        gpu.span(gpu.record_event(), gpu.record_event())  # waits for the uploads
        return gpu.jax_device()

    def _load(self, view: Any) -> Any:
        numpy = self._jax.numpy
        if type(view) is not Region:
            return numpy.array(_dense(view, "jax"), copy=True)
        array = numpy.zeros(view.like.size, view.like.dtype).reshape(view.like.shape)
        view.copy_to(array.block_until_ready().unsafe_buffer_pointer())
        return array

    def _match(self, target: Any, value: Any) -> list[tuple[Any, Any]]:
        """Pair each written view with its new value, or raise before any has been stored."""
        if type(target) is list:
            if not isinstance(value, list | tuple) or len(value) != len(target):
                raise TypeError(
                    f"{self._name!r} takes JAX's arrays, so it must return a new value for each "
                    f"of the {len(target)} that it writes"
                )
            return [pair for each in zip(target, value, strict=True) for pair in self._match(*each)]
        like = _like(target)
        if value is None or isinstance(value, list | tuple) or np.shape(value) != like.shape:
            got = f"the shape {value.shape}" if hasattr(value, "shape") else type(value).__name__
            raise TypeError(
                f"{self._name!r} takes JAX's arrays, so it must return the new value of what it "
                f"writes, with the shape {like.shape}, and not {got}"
            )
        return [(target, value)]

    def _store(self, view: Any, value: Any) -> None:
        if type(view) is not Region:
            view[...] = value
            return
        jax = self._jax
        value = jax.device_put(jax.numpy.asarray(value, view.like.dtype), view.device.jax_device())
        view.copy_from(value.block_until_ready().unsafe_buffer_pointer())


def _dense(view: Any, arrays: str) -> Any:
    if not isinstance(view, np.ndarray):
        raise TypeError(
            f"a body with arrays={arrays!r} takes dense arrays, not {type(view).__name__}"
        )
    return np.asarray(view)


def _like(view: Any) -> Any:
    return view.like if type(view) is Region else _dense(view, "jax")


def _is_wide(dtype: np.dtype[Any]) -> bool:
    return dtype.itemsize >= (16 if dtype.kind == "c" else 8)
