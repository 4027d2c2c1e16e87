"""Binds the data arguments of a codelet in the general case.

binding.py has a quicker path for whole host arrays in the modes `R`, `W` and `RW`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from stardial._api.codelet import Codelet
from stardial._api.handle import Handle
from stardial._api.task import Task
from stardial._core.store import Store
from stardial._memory.access import RW, AccessMode, W
from stardial._memory.interfaces.base import UNKNOWN
from stardial._memory.private import Private
from stardial._tasks.late import Placeholder
from stardial._tasks.nodes import Accesses, Result, Special, TrackedData


class Operands:
    """Collects what one submission does with its data."""

    def __init__(
        self,
        codelet: Codelet[Any],
        store: Store,
        result_of: Callable[[Task[Any]], Result],
        needs_host_views: bool,
    ) -> None:
        self.accesses: Accesses = {}
        self.operands: list[Any] = []
        self.special = Special()
        self.is_late = False
        """Whether some of the arguments are placeholders."""
        self._codelet = codelet
        self._store = store
        self._result_of = result_of
        self._needs_host_views = needs_host_views

    def bind(self, args: list[Any]) -> None:
        """Replace the handles and tasks among the arguments with host views or placeholders."""
        for position, mode, is_list in self._codelet._declared.access:
            if is_list:
                items = handles_in(self._codelet, position, args[position])
                bound = [self._use(position, mode, item) for item in items]
                self.operands.append([operand for operand, _ in bound])
                args[position] = [argument for _, argument in bound]
            else:
                operand, args[position] = self._use(position, mode, args[position])
                self.operands.append(operand)
        if self.special.commutes:
            self._exclude_overlapping_turns()
        if len(self.special.privates) > 1:
            self._refuse_mixed_reductions()
        for private in self.special.privates:  # the graph removes these again
            assert isinstance(private.data, TrackedData)
            self.accesses.setdefault(private.data, private.mode)

    def _use(self, position: int, mode: AccessMode, value: Any) -> tuple[Any, Any]:
        """Record one access, and return its operand and the CPU body's argument."""
        data = self._data_of(position, mode, value)
        is_known = data.interface is not UNKNOWN
        data.check_mode(mode)
        if mode.private:
            private = Private(data, mode)
            if is_known:
                private.check()
            self.special.privates.append(private)
            data.irregular = self.is_late = True
            return private, private
        access = mode
        if mode is W and (data.needs_old_contents or not is_known):
            access = RW
        elif mode.commutes:
            data.irregular = self.special.commutes = True
        accesses = self.accesses
        accesses[data] = access.combine(accesses[data]) if data in accesses else access
        if not self._needs_host_views:
            return data, None
        if data.interface.buffers and not (mode.writes and data.interface.checks_writes):
            return data, data.interface.new_host_view(mode.writes)
        self.is_late = True
        return data, Placeholder(data, mode)

    def _data_of(self, position: int, mode: AccessMode, value: Any) -> TrackedData:
        if type(value) is Task:
            result = self._result_of(value)
            result.is_written |= mode.writes or mode.ufunc is not None
            self.special.results.append(result)
            return result.data
        if type(value) is not Handle:
            raise TypeError(_not_a_handle(self._codelet, position, value))
        if value._store is not self._store:
            raise ValueError(f"handle {value.name!r} belongs to another runtime")
        return value._data

    def _exclude_overlapping_turns(self) -> None:
        """Treat `COMMUTE` as `RW` where the task also uses those elements in another way."""
        others = [*self.accesses, *[each.data for each in self.special.privates if each.mode.ufunc]]
        by_array: dict[object, list[Any]] = {}
        for other in others:
            by_array.setdefault(other.parent or other, []).append(other)
        for data, mode in self.accesses.items():
            if mode.commutes:
                overlapping = sum(map(data.overlaps, by_array[data.parent or data]))
                if overlapping > 1 or (data.parent is not None and not data.nbytes):
                    self.accesses[data] = RW

    def _refuse_mixed_reductions(self) -> None:
        reductions = [each for each in self.special.privates if each.mode.ufunc is not None]
        for first in reductions if len({each.mode for each in reductions}) > 1 else ():
            for second in reductions:
                if first.mode is not second.mode and first.data.overlaps(second.data):
                    raise ValueError(
                        f"{self._codelet.name!r} cannot reduce into {first.data.name!r} with both "
                        f"{first.mode} and {second.mode}"
                    )


def handles_in(codelet: Codelet[Any], position: int, value: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, np.ndarray) and value.dtype == object:
        return list(value.flat)
    raise TypeError(
        f"{_argument(codelet, position)}, so it takes a list of handles, not {type(value).__name__}"
    )


def _not_a_handle(codelet: Codelet[Any], position: int, value: Any) -> str:
    mode = codelet.modes[position]
    if isinstance(value, list | tuple) or getattr(value, "dtype", None) == np.dtype(object):
        advice = f"for a list of handles, declare the mode as sd.{repr(mode).rstrip('[.]')}[...]"
    else:
        advice = "pass rt.register(array)"
    given = type(value).__name__
    return f"{_argument(codelet, position)}, so it takes a Handle, not {given}; {advice}"


def _argument(codelet: Codelet[Any], position: int) -> str:
    return f"argument {position + 1} of {codelet.name!r} has the mode {codelet.modes[position]}"
