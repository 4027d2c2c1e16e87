"""Keeps a Dask worker from compiling the same Numba-CUDA kernel for every task.

A kernel of the user's script or notebook arrives pickled with each task, as a new object with no
machine code. Its pickle holds its code, its options and every value that it refers to, so two that
pickle alike compile alike, and the first can stand for the rest.
"""

import contextlib
import hashlib
from collections.abc import Callable
from typing import Any

import cloudpickle

from stardial._scheduling.fingerprint import codes, function_of
from stardial.profiling._locks import new_lock

_KEPT = 128
_DEPTH = 2  # the body, its helpers, and theirs


class Kernels:
    def __init__(self) -> None:
        self._lock = new_lock()
        self._known: dict[bytes, Any] = {}

    def reuse_in(self, body: Callable[..., Any], depth: int = _DEPTH) -> None:
        """Where the body names a kernel that has been here before, make it name the earlier one."""
        function = function_of(body)
        if function is None:
            return
        scope = function.__globals__
        for name in {name for code in codes(function.__code__) for name in code.co_names}:
            if (earlier := self._earlier(scope.get(name), depth)) is not None:
                scope[name] = earlier
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # it is not filled yet
                if (earlier := self._earlier(cell.cell_contents, depth)) is not None:
                    cell.cell_contents = earlier

    def _earlier(self, value: Any, depth: int) -> Any:
        module = type(value).__module__
        if depth and not module.startswith("numba"):
            self.reuse_in(value, depth - 1)
        if not (module.startswith("numba.cuda") and hasattr(value, "py_func")):
            return None
        with self._lock:
            if getattr(value, "signatures", None) or value in self._known.values():
                return None
        try:
            key = hashlib.blake2b(cloudpickle.dumps(value)).digest()
        except Exception:  # then it has not arrived pickled
            return None
        with self._lock:
            self._known[key] = earlier = self._known.pop(key, value)
            if len(self._known) > _KEPT:
                del self._known[next(iter(self._known))]
        return earlier
