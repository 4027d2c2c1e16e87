"""Feeds the trace with the process's GPU activity."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from stardial.profiling._base.clock import host_clock
from stardial.profiling._format import activity
from stardial.profiling._format.events import Event
from stardial.profiling._format.events.process.chunk import chunks_of
from stardial.profiling._format.events.process.name import OF_FUNCTION, OF_KERNEL, NameEvent
from stardial.profiling._format.events.process.stack import StackEvent
from stardial.profiling._format.events.process.status import StatusEvent
from stardial.profiling._probes.activity import devices
from stardial.profiling._probes.activity.code_owners import owner_of
from stardial.profiling._probes.activity.gpu_memory import GpuMemoryWatch
from stardial.profiling._recording.sources.source_files import SourceFiles

if TYPE_CHECKING:
    from stardial.profiling._probes.activity.probe import ActivityBatch, ActivityStream


class ActivitySource:
    """An `EventSource` that adds nothing until the program has started CUDA."""

    def __init__(
        self, stream: "ActivityStream | str", origin: int, source_files: SourceFiles
    ) -> None:
        """Take activity from `stream`. If none can be recorded, `stream` is the reason."""
        self._stream = stream
        self._origin = origin
        self._source_files = source_files
        self._end: int | None = None
        self._has_begun = False
        self._described: set[int] = set()
        self._dropped = self._unfinished = 0
        self._memory = GpuMemoryWatch()

    def stop(self, patience: float) -> None:
        """Wait up to `patience` seconds for the operations in flight. The last poll closes."""
        self._end = host_clock()
        if not isinstance(self._stream, str):
            self._stream.await_operations(patience)

    def close(self) -> None:
        """Stop listening. Closing again does nothing."""
        if not isinstance(self._stream, str):
            self._stream.close()

    def poll(
        self, add: Callable[[Event], None], last: bool, between_steps: Callable[[], None]
    ) -> int:
        now, stream = self._end or host_clock(), self._stream
        if isinstance(stream, str):
            if devices.cuda_has_started():
                add(StatusEvent(stopped=self._origin, stop_reason=stream))
            return now
        if last:
            self.close()
        batches = stream.take()
        for event in self._events(batches):
            add(event)
            between_steps()
        for event in self._memory.read(self._described, now):
            add(event)
        if last:
            self._memory.close()
        if not self._has_begun and any(batch.calls or batch.operations for batch in batches):
            self._has_begun = True
            for number, name in stream.function_names.items():
                add(NameEvent(OF_FUNCTION, number, name))
        if self._has_begun or stream.interruption:
            counts = self._dropped, self._unfinished
            stop = stream.interruption or (None, None)
            add(StatusEvent(*counts, *stop))
        return now

    def _events(self, batches: list["ActivityBatch"]) -> Iterator[Event]:
        for batch in batches:
            self._dropped += batch.dropped
            self._unfinished += batch.unfinished
            symbols, frames, stacks = batch.definitions
            for number, symbol in symbols.items():
                yield NameEvent(OF_KERNEL, number, symbol)
            for number, frame in frames.items():
                owner = owner_of(frame.file, frame.function)
                yield from self._source_files.describe(number, frame, owner)
            for number, stack in stacks.items():
                yield StackEvent(number, stack.parent, list(stack.frames))
            yield from map(devices.describe, set(batch.devices) - self._described)
            self._described.update(batch.devices)
        yield from chunks_of(b"".join(batch.operations for batch in batches), activity.OPERATIONS)
        yield from chunks_of(b"".join(batch.calls for batch in batches), activity.CALLS)
        yield from chunks_of(b"".join(batch.samples for batch in batches), activity.SAMPLES)
