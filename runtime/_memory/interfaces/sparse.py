"""The data interface of a SciPy matrix in CSR or CSC form. Tasks may change only its values."""

from __future__ import annotations

import copy
import importlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from stardial._memory.interfaces.base import DataInterface
from stardial._memory.interfaces.composite import CompositeInterface
from stardial._memory.interfaces.selection import Cuts, grid, starts
from stardial.profiling._base.errors import StardialError
from stardial.workers._device import Array, Arrays, DeviceQueue


class SparseArrays(NamedTuple):
    """What a Numba body receives for a sparse matrix. The fields are named as SciPy's are."""

    data: Any
    indices: Any
    indptr: Any
    shape: tuple[int, ...]


class SparseInterface(CompositeInterface):
    def __init__(self, matrix: Any) -> None:
        """Describe a matrix, which must be in canonical form and not the program's own object."""
        structure = [matrix.indices.view(), matrix.indptr.view()]
        for array in structure:
            array.flags.writeable = False
        super().__init__(matrix, [matrix.data.view(), *structure], _with_arrays)
        self.shape, self.writeable = matrix.shape, self.members[0].writeable
        self.checks_writes = True
        self._cupy_template: Any = None
        """A matrix to copy for each body, since its constructor takes as long as ten launches."""
        # Matrices with about as many values share a performance model.
        values = 1 << len(matrix.data).bit_length() >> 1  # rounded down to a power of two
        self.shape_key = f"{matrix.format} {self.dtype.str[1:]}{list(self.shape)} {values}+"

    @classmethod
    def of(cls, matrix: Any) -> SparseInterface:
        matrix.sum_duplicates()  # or SciPy would try it later, in a body that may only read
        count = matrix.nnz
        return cls(
            _with_arrays(matrix, [matrix.data[:count], matrix.indices[:count], matrix.indptr])
        )

    def extents(self) -> list[Any]:
        return self.buffers[:1]  # matrices may share their structure, which never changes

    def is_overwritten_by_w(self) -> bool:
        return False

    def new_device_view(self, device: DeviceQueue, view: Any, arrays: Arrays) -> Any:
        members = self.member_views(device, view, arrays)
        data, indices, indptr = members
        if arrays != "cupy":
            return SparseArrays(data, indices, indptr, self.shape)
        if self._cupy_template is None:
            matrix = self._new_cupy_matrix(device, members)
        else:
            matrix = _with_arrays(self._cupy_template, members)
        matrix._stardial_arrays = data, matrix.indices
        return matrix

    def _new_cupy_matrix(self, device: DeviceQueue, members: list[Any]) -> Any:
        kind = getattr(importlib.import_module("cupyx.scipy.sparse"), f"{self.value.format}_matrix")
        with device.scope("cupy"):
            matrix = kind(tuple(members), shape=self.shape, copy=False)
        matrix.has_canonical_format = True
        # If CuPy has had to convert an array, it must do so for every task.
        taken = matrix.data, matrix.indices, matrix.indptr
        if [array.dtype for array in taken] == [array.dtype for array in members]:
            self._cupy_template = copy.copy(matrix)
        return matrix

    def new_host_view(self, writeable: bool) -> Any:
        matrix = super().new_host_view(writeable)
        matrix._stardial_arrays = matrix.data, matrix.indices
        return matrix

    def check_written(self, view: Any, name: str) -> None:
        if type(view) is SparseArrays:
            return
        for given, now in zip(view._stardial_arrays, (view.data, view.indices), strict=True):
            if _place(now) != _place(given):
                raise StardialError(
                    f"the arrays of the sparse matrix {name!r} were replaced, so the change would "
                    "be lost; only its values can change, and in place, as in `matrix.data *= 2`"
                )

    def split(
        self, cuts: Sequence[Cuts], name: str
    ) -> tuple[tuple[int, ...], list[tuple[tuple[int, ...], DataInterface]]]:
        matrix = self.value
        counts, selections = grid(self.shape, cuts, name)
        axis = int(matrix.format == "csc")
        if counts[1 - axis] > 1:
            how = "columns, with partition(1, n)" if axis else "rows, with partition(n)"
            raise ValueError(f"handle {name!r} is a {matrix.format} matrix, so cut it into {how}")
        parts: list[tuple[tuple[int, ...], DataInterface]] = []
        for selection in selections:
            ranges: Any = selection
            pointers = matrix.indptr[ranges[axis].start : ranges[axis].stop + 1]
            taken = slice(pointers[0], pointers[-1])
            arrays = [matrix.data[taken], matrix.indices[taken], pointers - pointers[0]]
            part = _with_arrays(matrix, arrays)
            part._shape = tuple(map(len, ranges))
            parts.append((starts(selection), SparseInterface(part)))
        return counts, parts


def _with_arrays(matrix: Any, arrays: list[Array]) -> Any:
    """Return a matrix over other arrays. SciPy's constructor would copy views of larger ones."""
    other: Any = object.__new__(type(matrix))
    other.__dict__.update(matrix.__dict__)  # `copy.copy` takes five times as long
    other.data, other.indices, other.indptr = arrays
    return other


def _place(array: Any) -> tuple[int, int]:
    address = array.ctypes.data if hasattr(array, "ctypes") else array.data.ptr
    return address if array.size else 0, array.size
