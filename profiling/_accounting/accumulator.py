"""A figure that a probe adds to an account, such as energy or a count of CPU events."""

from typing import Any


class Accumulator:
    """A sum over the open window and over all windows. Its account's lock protects it."""

    __slots__ = ("_caveat", "_missed", "_sum", "_total", "_why_empty", "unavailable")

    def __init__(self, unavailable: str | None, why_empty: str | None) -> None:
        """Start an empty sum.

        `why_empty` says why a window with nothing added has no figure. With `None`, that is 0.
        """
        self.unavailable = unavailable
        """Why no window has a figure. The code that runs the probe sets this."""
        self._why_empty = why_empty
        self._total: Any = None if why_empty else 0
        self.reset()

    def reset(self) -> None:
        self._sum: Any = None
        self._caveat: str | None = None
        self._missed: str | None = None

    def add(self, amount: float, caveat: str | None = None) -> None:
        self._sum = amount if self._sum is None else self._sum + amount
        self._total = (self._total or 0) + amount
        self._caveat = self._caveat or caveat

    def total(self) -> Any:
        """Return the sum over all windows, or `None` if there is no figure."""
        return None if self.unavailable else self._total

    def miss(self, reason: str) -> None:
        """Note that part of the open window was not measured, so that it has no figure."""
        self._missed = reason

    def read(self, field: str, unavailable: dict[str, str], estimated: dict[str, str]) -> Any:
        """Return the open window's figure, or `None`.

        The reason for a `None` is put in `unavailable[field]`, and a caveat in `estimated[field]`.
        """
        empty = self._why_empty if self._sum is None else None
        if reason := self.unavailable or self._missed or empty:
            unavailable[field] = reason
            return None
        if self._caveat:
            estimated[field] = self._caveat
        return self._sum or 0
