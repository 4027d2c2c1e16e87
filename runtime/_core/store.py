"""Registers, acquires, partitions and retires a runtime's data."""

import contextlib
import functools
import gc
import logging
import threading
import weakref
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from stardial._core import partition as _partition
from stardial._core import registry, results, slices
from stardial._core.buffer_index import Layout
from stardial._core.dispatch import Dispatcher
from stardial._core.graph import Graph
from stardial._core.maintenance import Maintenance
from stardial._core.registry import Entry, Registry
from stardial._core.waits import Waits
from stardial._memory import access, coherence, heap
from stardial._memory.access import AccessMode
from stardial._memory.data import HOST_MEMORY
from stardial._memory.device_memory import DeviceMemory
from stardial._memory.interfaces.arrays import DeferredInterface
from stardial._memory.interfaces.base import DataInterface
from stardial._memory.interfaces.selection import Selection
from stardial._memory.recognition import Found, recognise
from stardial._tasks.nodes import BLOCKED, RUNNING, Acquire, InternalTask, Job, Result, TrackedData
from stardial.profiling._base.errors import (
    DataLostError,
    DeadlockError,
    ShutDownError,
    StardialError,
)
from stardial.profiling._base.interrupts import reentrancy_guard, retry_until_complete
from stardial.profiling._base.locks import new_lock

if TYPE_CHECKING:
    from stardial._core.replay.plan import Plan

_log = logging.getLogger("stardial")

_PARTITIONED = "is partitioned; use its parts, or call unpartition() first"
_UNPARTITIONED = "was a part of a partition that has ended; use the parent, or partition it again"
_UNREGISTERED = "has been unregistered"
_OVERLAPS_HERE = "; use that handle, unregister it, or drop every reference to it and its parts"
_OVERLAPS_ELSEWHERE = (
    ", which belongs to another runtime; unregister that handle or shut its runtime down first, "
    "or register a copy"
)


class Store:
    def __init__(
        self, graph: Graph, dispatcher: Dispatcher, waits: Waits, memories: Sequence[DeviceMemory]
    ) -> None:
        self.loss: DataLostError | None = None
        """The first loss that left a user's array stale, unless the program was already told."""
        self.plans: dict[int, Plan] = {}
        """What each thread that is inside `capture()` has recorded."""
        self._graph = graph
        self._dispatcher = dispatcher
        self._waits = waits
        self._memories = memories
        # A handle can be collected at any instruction, under any lock. Only a queue is safe then.
        self._registry = Registry(graph.maintenance_queue.put)
        self._closing = new_lock()
        self.maintenance = Maintenance(graph, dispatcher, memories, self._clean_up)

    def recognise(self, value: Any) -> Found:
        self._check_open("register an array")
        return recognise(value, self._memories)

    def register(self, handle: object, data: TrackedData) -> None:
        """Register data, unless a handle of this or any other runtime has some of its memory.

        If that handle has been dropped, wait for its last tasks and its write-back instead.
        """
        layouts, collected = registry.layouts_of(data.interface), False
        shared: set[TrackedData] = set()
        while (clash := self._try_to_register(handle, data, layouts, shared)) is not None:
            if clash.owner is not self and clash.owner.lends(data.interface):
                shared.add(clash.data)
            elif not clash.owner.give_up(clash):
                if collected:
                    advice = _OVERLAPS_HERE if clash.owner is self else _OVERLAPS_ELSEWHERE
                    raise ValueError(
                        f"this array overlaps the memory of handle {clash.data.name!r}{advice}"
                    )
                gc.collect()  # the old handle may be alive only through a reference cycle
                collected = True

    def add_temporary(self, handle: object, data: TrackedData) -> None:
        """Take data whose host memory is yet to be allocated.

        Without a GPU there is nothing to retire, so it is freed with its last reference.
        """
        data.holder = weakref.ref(handle)
        heap.expect_temporaries(data.nbytes)
        with self._graph.locked():
            self._check_open("register an array")
        if self._memories or data.interface.dtype.hasobject:
            self.register(handle, data)

    def expose(self, handle: object, data: TrackedData, mode: AccessMode) -> None:
        """Prepare for the program to get at a root handle's host memory."""
        with self._graph.locked(), reentrancy_guard(), registry.lock:
            if self._graph.closed is None:
                if data.holder is not None and data.unusable != _UNREGISTERED:
                    data.interface.host_buffers()
                    layouts = registry.layouts_of(data.interface)
                    self._graph.atomically(functools.partial(self._remember, handle, data, layouts))
            elif data.home is not None and mode.writes:
                self._check_open(f"change {data.name!r}, which is on a GPU")

    def add_result(self, task: object, result: Result) -> None:
        """Add the step that makes a task's result into data, unless that has been done."""
        graph, step = self._graph, result.step
        assert step is not None

        def add() -> None:
            if self._memories:
                self._registry.add(self, task, result.data, [])
            graph.add(step)

        with graph.locked(), reentrancy_guard(), registry.lock:
            self._check_open(f"use the {result.data.name}")
            graph.atomically(add)

    def new_result(self, producer: Job) -> Result:
        return results.new_result(self._graph, producer, self._memories)

    def bring_up_to_date(self, data: TrackedData, timeout: float | None) -> None:
        """Wait for the tasks that write a result, and copy it to where its own task left it."""
        acquire = Acquire(data.name, {data: access.R}, threading.get_ident())
        try:
            self._wait_for_access(acquire, timeout)
            if data.failure is not None:
                raise data.failure.dependency_error("result()", f"the {data.name}")
            with reentrancy_guard():
                coherence.update_the_programs_array(data)
            self._end_acquire(acquire)
        except BaseException:
            retry_until_complete(lambda: self._end_acquire(acquire))
            raise

    def slice(self, owner: TrackedData, selection: Selection) -> TrackedData:
        if owner.slicing is None:
            graph = self._graph

            def begin() -> None:
                if owner.slicing is None:
                    graph.groups.close_around(owner, access.RW)
                slices.begin(owner)

            with graph.locked():
                graph.atomically(begin)
        return slices.new_slice(owner, selection)

    def lends(self, interface: DataInterface) -> bool:
        """Return whether the calling thread is in a body or `acquire` block that has this memory.

        It may then use the memory as it likes, even in another runtime.
        """
        with self._graph.locked():
            return self._lends(interface)

    def _lends(self, interface: DataInterface) -> bool:
        thread, dispatcher = threading.get_ident(), self._dispatcher
        nodes = [node for node, holder in self._graph.held.items() if holder == thread]
        if (running := dispatcher.running.get(dispatcher.bits.get(thread, 0))) is not None:
            nodes.append(running)
        return any(
            (mode.writes or not interface.writeable) and interface.overlaps(data.interface)
            for node in nodes
            for data, mode in node.accesses.items()
        )

    def give_up(self, entry: Entry) -> bool:
        """Write back and forget data that another handle wants. Returns False if it is in use."""
        graph = self._graph
        with graph.locked():
            if self._registry.entries.get(entry.data) is not entry:
                return True
            closed = graph.closed is not None
            if graph.broken is not None or not (closed or entry() is None):
                return False
            if not closed:
                graph.atomically(functools.partial(self._retire, entry))
        if closed:  # another thread is shutting the runtime down, or Ctrl-C has interrupted that
            with reentrancy_guard():
                self._write_back_after_closing(entry.data)
        else:
            assert entry.retirement is not None
            self._waits.until_done(entry.retirement, None, f"the last tasks on {entry.data.name!r}")
        return True

    @contextlib.contextmanager
    def acquire(
        self, handle: object, data: TrackedData, mode: AccessMode, timeout: float | None
    ) -> Iterator[Any]:
        """Yield a host view of the data, after the tasks that were submitted before.

        `handle` is an argument only to keep it alive, so that the data is not retired inside the
        block.
        """
        with self._graph.locked():
            # After shutdown nobody can unpartition, and the parts are all on the host.
            whole_again = self._graph.closed is not None and data.unusable == _PARTITIONED
            parts = _partition.leaves(data) if whole_again else [data]
        if mode is access.W and data.needs_old_contents:
            mode = access.RW
        acquire = Acquire(data.name, dict.fromkeys(parts, mode), threading.get_ident())
        try:
            self._begin_acquire(acquire, parts, mode, timeout)
            view = data.interface.new_host_view(writeable=mode.writes)
            yield view
            if mode.writes:
                data.interface.check_written(view, data.name)
            acquire.completed = True
            self._end_acquire(acquire)
        except BaseException:
            retry_until_complete(lambda: self._end_acquire(acquire))
            raise

    def get(self, data: TrackedData) -> Any:
        """Return a copy of the data on the host. It is quicker than an `acquire` block."""
        self._graph.locked()  # refuses a call from inside another
        acquire = Acquire(data.name, {data: access.R}, threading.get_ident())
        try:
            self._begin_acquire(acquire, [data], access.R, None)
            copy = data.interface.copy_of_host()
            self._dispatcher.release_step(acquire)
            return copy
        except BaseException:
            retry_until_complete(lambda: self._end_acquire(acquire))
            raise

    def unregister(self, data: TrackedData, discard: bool) -> None:
        with self._graph.locked():
            if self._graph.closed is not None and data.unusable == _PARTITIONED:
                return
        mode = access.W if discard else access.RW
        acquire = Acquire(data.name, {data: mode}, threading.get_ident())

        def end() -> None:
            if acquire.completed:
                with reentrancy_guard():
                    coherence.remove_from_devices(data, discard=True)
                    self._forget(data)
            elif acquire.added and data.unusable == _UNREGISTERED:
                data.unusable = None
            self._end_acquire(acquire)

        try:
            self._wait_for_access(acquire, None, then=_UNREGISTERED)
            try:
                if not discard:
                    with reentrancy_guard():
                        coherence.update_the_programs_array(data)
                acquire.completed = True
            except DataLostError:
                acquire.completed = True
                raise
            end()
        except BaseException:
            retry_until_complete(end)
            raise

    def partition(self, data: TrackedData, parts: list[TrackedData]) -> None:
        task = _partition.split_step(data, parts)

        def step() -> None:
            data.unusable, data.children = _PARTITIONED, parts
            self._graph.add(task)

        with self._graph.locked():
            self._check_open(f"partition {data.name!r}")
            data.check_usable()
            self._graph.atomically(step)

    def unpartition(self, data: TrackedData) -> None:
        def step() -> None:
            for whole, parts, task in joins:
                for part in parts:
                    part.unusable = _UNPARTITIONED
                whole.unusable, whole.children = None, []
                self._graph.add(task)

        with self._graph.locked():
            if data.unusable != _PARTITIONED:
                data.check_usable()
                raise StardialError(f"handle {data.name!r} is not partitioned")
            joins = _partition.joins(data)
            self._graph.atomically(step)

    def stop(self) -> None:
        """Stop the maintenance thread and copy all data to the host.

        The graph must be closed and idle, and the caller inside a `reentrancy_guard`.
        """
        self.maintenance.stop()
        with self._graph.lock:
            roots = list(self._registry.entries)
        for root in roots:
            self._write_back_after_closing(root)

    def _try_to_register(
        self, handle: object, data: TrackedData, layouts: list[Layout], shared: set[TrackedData]
    ) -> Entry | None:
        """Register the data, or return an entry in its way. Data in `shared` may overlap it."""
        interface = data.interface

        def is_in_the_way(entry: Entry) -> bool:
            written = interface.writeable or entry.data.interface.writeable
            return entry.owner is self or (written and entry.data not in shared)

        with self._graph.locked(), reentrancy_guard(), registry.lock:
            self._check_open("register an array")
            clash = registry.first_overlap(interface, layouts, is_in_the_way)
            if clash is None:
                self._graph.atomically(functools.partial(self._remember, handle, data, layouts))
            return clash

    def _wait_for_access(
        self, acquire: Acquire, timeout: float | None, then: str | None = None
    ) -> None:
        """Add an acquire to the graph and wait for it.

        `then` is the reason why the data is unusable for later submissions, if it is.
        """
        parts = list(acquire.accesses)
        if acquire.thread in self.plans:
            for data, mode in acquire.accesses.items():
                self.plans[acquire.thread].refuse_conflict(data, mode)

        def step() -> None:
            self._graph.add(acquire)
            for data in parts:
                data.unusable = then

        with self._graph.lock:
            for data in parts:
                data.check_usable()
            self._graph.atomically(step)
        self._waits.until_done(acquire, timeout, f"handle {acquire.label!r}")

    def _begin_acquire(
        self, acquire: Acquire, parts: list[TrackedData], mode: AccessMode, timeout: float | None
    ) -> None:
        """Wait for an acquire to be granted, and prepare the host's copy of each of its parts."""
        self._wait_for_access(acquire, timeout)
        with self._graph.lock:
            failure = next(filter(None, map(slices.failure_of, parts)), None)
        if mode.reads and failure is not None:
            raise failure.dependency_error("acquire", f"handle {acquire.label!r}")
        with reentrancy_guard():
            for part in parts:
                coherence.begin_host_access(part, mode)

    def _end_acquire(self, acquire: Acquire) -> None:
        """End an acquire, whether or not it was granted. Idempotent."""
        try:
            lock = self._graph.locked()
        except DeadlockError:  # the collector is closing a generator that was left in its block
            self._graph.maintenance_queue.put(acquire)
            return
        with lock:
            acquire.abandoned = acquire.state == BLOCKED  # it stays in the graph, and is skipped
            if acquire.state == RUNNING and acquire.completed:
                _note_overwritten(acquire)
        if acquire.state == RUNNING:
            with reentrancy_guard():
                for data in acquire.accesses:
                    coherence.end_host_access(data, acquire.completed)
            self._dispatcher.release_step(acquire)

    def _remember(self, handle: object, data: TrackedData, layouts: list[Layout]) -> None:
        self._registry.add(self, handle, data, layouts)
        if isinstance(data.interface, DeferredInterface):
            data.interface.on_allocation = self._allow_pinning
        self._allow_pinning(data.interface)

    def _allow_pinning(self, interface: DataInterface) -> None:
        for memory in self._memories:
            for buffer in interface.buffers:
                memory.device.allow_pinning(buffer.array)

    def _retire(self, entry: Entry) -> None:
        """Schedule the write-back of data whose handles are all gone. The caller holds the lock."""
        data = entry.data

        def run() -> None:
            with reentrancy_guard():
                self._write_back(data, discard=not data.is_seen_by_program)

        if entry.retirement is None:
            entry.retirement = InternalTask(
                "retire",
                data.name,
                dict.fromkeys([data, *_partition.leaves(data)], access.RW),
                run,
                is_slow=lambda: True,
            )
            if data.is_seen_by_program and data.home is None:
                entry.retirement.needs_host_copy = lambda: True
        self._graph.add(entry.retirement)

    def _write_back_after_closing(self, root: TrackedData) -> None:
        with self._closing:  # keeps `stop` from returning while `give_up` still needs the GPUs
            if root in self._registry.entries:
                self._write_back(root)

    def _write_back(self, root: TrackedData, discard: bool = False) -> None:
        copied = [self._copy_back(root, data, discard) for data in _partition.leaves(root)]
        if root.home is not None and root.children and all(copied):
            with root.lock:  # the parts have left all of it on the host
                coherence.invalidate_others(root, HOST_MEMORY)
            self._copy_back(root, root, discard)
        self._forget(root)

    def _copy_back(self, root: TrackedData, data: TrackedData, discard: bool) -> bool:
        try:
            coherence.remove_from_devices(data, discard)
        except DataLostError as error:
            _log.error("stardial: %s; its host array is stale", error)
            # Nobody can read a stale array from `Runtime.empty` without getting an error.
            is_known = data.loss_reported or slices.failure_of(data) is not None
            if root.is_seen_by_program and not is_known:
                self.loss = self.loss or error
            return False
        return True

    def _forget(self, data: TrackedData) -> None:
        if isinstance(data.interface, DeferredInterface):
            data.interface.on_allocation = None
        for memory in self._memories:
            for buffer in data.interface.buffers:
                memory.device.release_pinning(buffer.array)
        with self._graph.lock, registry.lock:
            self._graph.atomically(lambda: self._registry.remove(data))

    def _check_open(self, what: str) -> None:
        if self._graph.closed is not None:
            raise ShutDownError(f"cannot {what}: {self._graph.closed}")

    def _clean_up(self, item: Acquire | Entry) -> None:
        if isinstance(item, Acquire):
            self._end_acquire(item)
            return
        with self._graph.lock:
            if self._graph.closed is None and item.data in self._registry.entries:
                self._retire(item)


def _note_overwritten(acquire: Acquire) -> None:
    for data in acquire.accesses:
        if data.overwriting:
            slices.set_failure(data, None)
