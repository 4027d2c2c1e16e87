"""The public type for times. It holds whole nanoseconds, so that sums are exact."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, overload

import attrs

if TYPE_CHECKING:
    from fractions import Fraction

_SECOND = 1_000_000_000


def _exactly(number: float) -> Fraction:
    from fractions import Fraction  # It is slow to import, and few programs scale a time.

    return Fraction(number)


@attrs.frozen(order=True, repr=False)
class Timespec:
    """An instant on the runtime's clock, or a duration."""

    ns: int = attrs.field(default=0, converter=operator.index)

    @property
    def seconds(self) -> float:
        return self.ns / _SECOND

    @property
    def tv_sec(self) -> int:
        """Whole seconds, rounded down as in C's `struct timespec`."""
        return self.ns // _SECOND

    @property
    def tv_nsec(self) -> int:
        """The nanoseconds beyond `tv_sec`; never negative."""
        return self.ns % _SECOND

    def __add__(self, other: Timespec) -> Timespec:
        if not isinstance(other, Timespec):
            return NotImplemented
        return Timespec(self.ns + other.ns)

    def __radd__(self, other: int) -> Timespec:
        # sum() starts from 0. Any other number has no unit, and is refused.
        return self if other == 0 else NotImplemented

    def __sub__(self, other: Timespec) -> Timespec:
        if not isinstance(other, Timespec):
            return NotImplemented
        return Timespec(self.ns - other.ns)

    def __mul__(self, factor: float) -> Timespec:
        if not isinstance(factor, int | float):
            return NotImplemented
        return Timespec(round(self.ns * _exactly(factor)))

    __rmul__ = __mul__

    @overload
    def __truediv__(self, other: Timespec) -> float: ...
    @overload
    def __truediv__(self, other: float) -> Timespec: ...
    def __truediv__(self, other: Timespec | float) -> Timespec | float:
        if isinstance(other, Timespec):
            return self.ns / other.ns
        if not isinstance(other, int | float):
            return NotImplemented
        return Timespec(round(self.ns / _exactly(other)))

    def __neg__(self) -> Timespec:
        return Timespec(-self.ns)

    def __abs__(self) -> Timespec:
        return Timespec(abs(self.ns))

    def __bool__(self) -> bool:
        return self.ns != 0

    def __repr__(self) -> str:
        return f"Timespec(ns={self.ns:_})"

    def __str__(self) -> str:
        for unit, size in (("s", _SECOND), ("ms", 1_000_000), ("us", 1_000)):
            if abs(self.ns) >= size:
                return f"{self.ns / size:.3f} {unit}"
        return f"{self.ns} ns"

    def __format__(self, spec: str) -> str:
        return format(str(self), spec)
