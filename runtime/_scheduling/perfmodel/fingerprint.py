"""Hashes a body's code, so that its performance model is dropped exactly when the code changes."""

import contextlib
import functools
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

PLAIN_CALLABLE = "-", "-"
"""The fingerprints of a task with no codelet. A name alone is too little to store a model by."""
_DEPTH = 2  # the body, the kernels and helpers that it names, and theirs
_PLAIN = (int, float, complex, str, bytes, bool, tuple)


def of(body: Any) -> str:
    import hashlib  # It loads OpenSSL, which a runtime without performance models never needs.

    return hashlib.blake2b(ascii([*_parts(body, _DEPTH)]).encode(), digest_size=8).hexdigest()


def function_of(value: Any) -> FunctionType | None:
    """Return the Python function behind a partial, a method or a Numba dispatcher, if any."""
    while isinstance(value, functools.partial):
        value = value.func
    if type(value).__module__.startswith("numba") or type(value).__name__ == "method":
        value = getattr(value, "py_func", None) or getattr(value, "__func__", None)
    return value if isinstance(value, FunctionType) else None


def _parts(body: Any, depth: int) -> Iterator[object]:
    function = function_of(body)
    if function is None:
        yield type(body).__qualname__, str(getattr(body, "__name__", ""))
        return
    nested = list(codes(function.__code__))
    for code in nested:  # without line numbers, and without sets, whose order differs between runs
        yield code.co_code, code.co_names, [c for c in code.co_consts if type(c) in _PLAIN]
    if depth:
        named = [function.__globals__.get(name) for code in nested for name in code.co_names]
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # it is not filled yet
                named.append(cell.cell_contents)
        for value in named:
            if function_of(value) is not None:
                yield from _parts(value, depth - 1)


def codes(code: CodeType) -> Iterator[CodeType]:
    """Yield a code object and all that are nested in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes(constant)
