"""The checking mode, which fails a task whose body changes an argument that it may only read.

A CPU body gets a private copy of each such argument, so that a reader beside it is neither harmed
nor blamed. A CUDA body's arguments are downloaded before and after it, and restored if they differ.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from stardial._memory.device_memory import DeviceMemory
from stardial._memory.interfaces.arrays import ArrayInterface, view_of
from stardial._memory.interfaces.base import HostBuffer
from stardial._tasks.nodes import Operands, Submission, TrackedData
from stardial.profiling._base.errors import StardialError
from stardial.workers._device import Array, Block, CudaBody
from stardial.workers._worker import current


class _ReadOnly(NamedTuple):
    position: int
    item: int | None
    """Its index in the argument, if that is a list."""
    data: TrackedData


class AccessCheck:
    """Runs the bodies of one submission."""

    def __init__(
        self,
        submission: Submission,
        operands: Operands,
        parameters: Sequence[str],
        memories: Sequence[DeviceMemory],
    ) -> None:
        self._name, self._cpu, self._cuda = submission.name, submission.body, submission.cuda
        self._parameters = parameters
        self._memories = memories
        written = [data for data, mode in submission.accesses.items() if mode.writes]
        self._checked = [
            _ReadOnly(position, item if isinstance(operand, list) else None, data)
            for position, operand in enumerate(operands)
            for item, data in enumerate(operand if isinstance(operand, list) else [operand])
            if isinstance(data, TrackedData) and not any(map(data.overlaps, written))
        ]

    def bodies(self) -> tuple[Callable[..., Any], CudaBody | None]:
        return self._on_cpu, self._cuda and self._cuda._replace(function=self._on_gpu)

    def _on_cpu(self, /, *given: Any, **kwargs: Any) -> Any:
        args, copies = list(given), []
        # The views of other kinds of data are made of read-only arrays, and are not compared.
        dense = [each for each in self._checked if isinstance(each.data.interface, ArrayInterface)]
        for position, item, _ in dense:
            place, index = (args, position) if item is None else (args[position], item)
            copies.append(place[index].copy(order="K"))
            getattr(copies[-1], "__dict__", {}).update(getattr(place[index], "__dict__", {}))
            place[index] = view_of(copies[-1])
            place[index].flags.writeable = False
        before = [_contents(copy) for copy in copies]
        try:
            return self._cpu(*args, **kwargs)
        except ValueError as error:
            if self._checked and "read-only" in str(error):
                arguments = ", ".join(map(self._describe, self._checked))
                error.add_note(f"{self._name!r} may only read {arguments}")
            raise
        finally:
            changed = [_contents(copy) != old for copy, old in zip(copies, before, strict=True)]
            self._refuse([each for each, differs in zip(dense, changed, strict=True) if differs])

    def _on_gpu(self, /, *args: Any, **kwargs: Any) -> Any:
        assert self._cuda is not None
        (memory,) = [each for each in self._memories if each.device.stream is current.stream]
        memory.device.synchronize()
        before = [_download(memory, each.data) for each in self._checked]
        try:
            return self._cuda.function(*args, **kwargs)
        finally:
            memory.device.synchronize()
            changed = []
            for each, old in zip(self._checked, before, strict=True):
                if [*map(_contents, _download(memory, each.data))] != [*map(_contents, old)]:
                    changed.append(each)
                    _upload(memory, each.data, old)
            self._refuse(changed)

    def _refuse(self, changed: Sequence[_ReadOnly]) -> None:
        if changed:
            raise StardialError(
                f"{self._name!r} changed {', '.join(map(self._describe, changed))}, which it may "
                "only read; declare the mode sd.RW, or work on a copy"
            )

    def _describe(self, each: _ReadOnly) -> str:
        names = self._parameters
        argument = repr(names[each.position]) if each.position < len(names) else each.position + 1
        item = "" if each.item is None else f"item {each.item} of "
        return f"{item}argument {argument} (handle {each.data.name!r})"


def _contents(dense: Array) -> bytes:
    """Return an array's bytes. Unlike its values, they equal themselves even if some are NaN."""
    return np.asarray(dense).ravel("K").tobytes()


def _blocks(memory: DeviceMemory, data: TrackedData) -> list[tuple[Block, HostBuffer]]:
    assert memory.blocks_of is not None
    return list(zip(memory.blocks_of(data), data.interface.host_buffers(), strict=True))


def _download(memory: DeviceMemory, data: TrackedData) -> list[Array]:
    copies = []
    for block, buffer in _blocks(memory, data):
        copies.append(np.zeros(buffer.array.shape, buffer.array.dtype, buffer.order))
        if buffer.nbytes:
            memory.device.download(block, copies[-1], buffer.order)
    return copies


def _upload(memory: DeviceMemory, data: TrackedData, contents: Sequence[Array]) -> None:
    for (block, buffer), array in zip(_blocks(memory, data), contents, strict=True):
        if buffer.nbytes:
            upload = memory.device.upload(block, array, buffer.order)
            memory.device.span(upload.start, upload.end)
