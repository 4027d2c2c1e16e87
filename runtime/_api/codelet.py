"""A codelet is one operation, with its access modes and a body for each kind of worker."""

from __future__ import annotations

import copy
import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any, Final, Generic, Literal, NamedTuple, TypeAlias, TypeVar, overload

import attrs

from stardial._memory.access import AccessMode
from stardial._memory.modes import Mode
from stardial._scheduling.perfmodel import fingerprint
from stardial.workers._device import Arrays, CudaBody

T = TypeVar("T")
Where: TypeAlias = Literal["cpu", "cuda", "any"]

# The kinds of body, as bits.
CPU: Final = 1
CUDA_KINDS: Final[dict[Arrays, int]] = {"numba": 2, "cupy": 4, "torch": 8, "jax": 16}
_KINDS_BY_WHERE = {"cpu": CPU, "cuda": 0b11110, "any": 0b11111}
_ON_CPU_TOO = "torch", "jax"


@attrs.define
class _Bodies:
    """A codelet's bodies. Its variants share them, so a CUDA body added later reaches all."""

    cpu: Callable[..., Any]
    cuda: CudaBody | None
    kinds: int
    cpu_arrays: str | None = None
    """The library whose arrays the CPU body takes, unless that is NumPy."""
    has_framework: bool = False
    """Whether either body takes the arrays of PyTorch or JAX."""
    _code: tuple[str, str] | None = None

    def code(self) -> tuple[str, str]:
        """Return the fingerprints of the CPU body and the CUDA body."""
        if self._code is None:
            self._code = fingerprint.of(self.cpu), fingerprint.of(self.cuda and self.cuda.function)
        return self._code


class _Declaration(NamedTuple):
    """What `submit` needs of a codelet. Compiled code reads a tuple faster than attributes."""

    name: str
    access: tuple[tuple[int, AccessMode, bool], ...]
    """For each data argument: its position, its mode, and whether it is a list."""
    is_plain: bool
    """Whether all the modes are `R`, `W` or `RW`."""
    flops: Callable[..., float] | None
    bodies: _Bodies
    rank: int = 0
    allowed_kinds: int = _KINDS_BY_WHERE["any"]


class Codelet(Generic[T]):
    """A function that `@codelet` has decorated. Calling it directly just calls the function."""

    def __init__(
        self,
        function: Callable[..., T],
        modes: tuple[Mode, ...],
        flops: Callable[..., float] | None,
        cuda_only: Arrays | None,
        cpu_arrays: Arrays | None = None,
    ) -> None:
        if not callable(function):
            raise TypeError(f"a codelet is made of a callable, not {type(function).__name__}")
        refuse_deferred(function, generators=bool(modes))
        # Its __dict__ is not copied, since a Numba dispatcher's would clash with the names below.
        functools.update_wrapper(self, function, updated=())
        name = name_of(function)
        access = tuple((n, mode._access, mode._is_list) for n, mode in enumerate(modes))
        is_plain = not any(mode.private or mode.commutes for _, mode, _ in access)
        self._modes = modes
        self._bodies = _Bodies(function, None, CPU, cpu_arrays, cpu_arrays is not None)
        self._declared = _Declaration(name, access, is_plain, flops, self._bodies)
        self._parameters = _positional_names(function, len(modes), name)
        if cuda_only is not None:
            self._bodies.kinds = 0
            self.cuda(function, arrays=cuda_only)

    @property
    def name(self) -> str:
        return self._declared.name

    @property
    def modes(self) -> tuple[Mode, ...]:
        return self._modes

    @property
    def priority(self) -> int:
        return self._declared.rank >> 1

    def __call__(self, *args: Any, **kwargs: Any) -> T:
        result: T = self._bodies.cpu(*args, **kwargs)
        return result

    def __repr__(self) -> str:
        return f"<Codelet {self.name}({', '.join(map(repr, self._modes))})>"

    def options(
        self, *, priority: int | None = None, where: Where | None = None, name: str | None = None
    ) -> Codelet[T]:
        """Return a variant with the same bodies. Of ready tasks, a higher priority runs first."""
        declared = self._declared
        if priority is not None:
            declared = declared._replace(rank=2 * operator.index(priority))
            if abs(declared.rank >> 1) >= 1 << 63:
                raise ValueError(f"a priority must fit in 64 bits, and {priority} does not")
        if where is not None:
            declared = declared._replace(allowed_kinds=_lookup(_KINDS_BY_WHERE, where, "where"))
        if name is not None:
            if not isinstance(name, str):
                raise TypeError(f"name must be a str, not {type(name).__name__}")
            declared = declared._replace(name=name)
        variant = copy.copy(self)
        variant._declared = declared
        return variant

    @overload
    def cuda(self, function: Callable[..., Any], /, *, arrays: Arrays = "numba") -> Codelet[T]: ...
    @overload
    def cuda(
        self, /, *, arrays: Arrays = "numba"
    ) -> Callable[[Callable[..., Any]], Codelet[T]]: ...
    def cuda(
        self, function: Callable[..., Any] | None = None, /, *, arrays: Arrays = "numba"
    ) -> Codelet[T] | Callable[[Callable[..., Any]], Codelet[T]]:
        """Add the body for CUDA workers, which takes the device arrays of the library `arrays`."""
        kind = _lookup(CUDA_KINDS, arrays, "arrays")
        if function is None:
            return functools.partial(self.cuda, arrays=arrays)
        if not callable(function):
            raise TypeError(f"a CUDA body is a callable, not {function!r}; try arrays={function!r}")
        refuse_deferred(function, generators=True)
        self._bodies.cuda, self._bodies._code = CudaBody(function, arrays), None
        self._bodies.kinds = self._bodies.kinds & CPU | kind
        self._bodies.has_framework |= arrays in _ON_CPU_TOO
        return self


def codelet(
    *modes: Mode,
    flops: Callable[..., float] | float | None = None,
    where: Where | None = None,
    arrays: Arrays = "numba",
    priority: int | None = None,
    name: str | None = None,
) -> Callable[[Callable[..., T]], Codelet[T]]:
    """Make a codelet of a function whose leading parameters are data, used in these `modes`.

    `flops` is the work of one call: a number, or a function of the body's arguments. With
    `where="cuda"` the function is a GPU-only body. `arrays` names the library whose arrays it
    takes: `"torch"` or `"jax"` on any worker, and `"numba"` or `"cupy"` on a GPU.
    """
    for mode in modes:
        if not isinstance(mode, Mode):
            raise TypeError(
                f"codelet() takes modes such as sd.R, sd.W and sd.RW, not {mode!r}; "
                "for a function with no data, write @sd.codelet()"
            )
    _lookup(CUDA_KINDS, arrays, "arrays")
    if arrays == "cupy" and where != "cuda":
        raise ValueError(f'arrays={arrays!r} needs where="cuda"; or add a body with .cuda(arrays=)')
    if flops is None or callable(flops):
        count = flops
    else:
        constant = float(flops)

        def count(*args: Any, **kwargs: Any) -> float:
            return constant

    def decorate(function: Callable[..., T]) -> Codelet[T]:
        on_cpu = arrays if arrays in _ON_CPU_TOO and where != "cuda" else None
        made = Codelet(function, modes, count, arrays if where == "cuda" else None, on_cpu)
        return made.options(priority=priority, where=where, name=name)

    return decorate


def name_of(function: Callable[..., Any]) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__))


def refuse_deferred(function: Callable[..., Any], generators: bool) -> None:
    """Raise `TypeError` if calling the function would only create a coroutine or a generator."""
    while isinstance(function, functools.partial):
        function = function.func
    target = function if inspect.isroutine(function) else type(function).__call__
    target = getattr(function, "py_func", target)  # a Numba dispatcher's
    if inspect.iscoroutinefunction(target) or inspect.isasyncgenfunction(target):
        advice = "is async, so a call would not run it; wrap it in asyncio.run()"
    elif generators and inspect.isgeneratorfunction(target):
        advice = "is a generator function, so a call would not run it; return a list instead"
    else:
        return
    raise TypeError(f"{name_of(function)!r} {advice}")


def _lookup(table: dict[Any, int], key: str, what: str) -> int:
    if key not in table:
        raise ValueError(f"{what} must be one of {', '.join(map(repr, table))}, not {key!r}")
    return table[key]


def _positional_names(function: Callable[..., Any], count: int, name: str) -> list[str]:
    """Return the parameter names under which data may be passed by keyword."""
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):  # many built-ins have none
        return []
    try:
        signature.bind_partial(*range(count))
    except TypeError:
        raise TypeError(f"{name}{signature} has fewer parameters than its {count} modes") from None
    return list(signature.parameters)[:count]
