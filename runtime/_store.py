"""The life of a runtime's data: registering, acquiring, partitioning and retiring it.

Steps that may copy, and that no caller waits for, run on the store's own thread, the *steward*.
On a worker they would queue behind unrelated tasks.
"""

import contextlib
import gc
import logging
import threading
from collections.abc import Iterator, Sequence
from queue import Empty

from stardial import _coherence, _partition
from stardial._coherence import DeviceMemory
from stardial._data import Data
from stardial._dispatch import Dispatcher
from stardial._errors import DataLostError, ShutDownError
from stardial._graph import Graph
from stardial._modes import READS, WRITES
from stardial._nodes import BLOCKED, RUNNING, Acquire, Chore
from stardial._registry import Entry, Registry
from stardial._waits import Waits
from stardial.profiling._errors import StardialError
from stardial.workers._device import Array

_log = logging.getLogger("stardial")

_TICK = 0.05  # seconds
_PARTITIONED = "is partitioned; use its parts, or call unpartition() first"
_UNPARTITIONED = "was a part of a partition that has ended; use the parent, or partition it again"
_UNREGISTERED = "has been unregistered"


class Store:
    def __init__(
        self, graph: Graph, dispatcher: Dispatcher, waits: Waits, memories: Sequence[DeviceMemory]
    ) -> None:
        self._graph = graph
        self._dispatcher = dispatcher
        self._waits = waits
        self._memories = memories
        # A handle can be collected at any instruction, under any lock. Only a queue is safe then.
        self._registry = Registry(graph.chores.put)
        self._steward = threading.Thread(target=self._serve, name="stardial steward", daemon=True)

    def start(self, steward_id: int, ticks: bool) -> None:
        """With `ticks`, the steward also tells the scheduler that time passes."""
        self._tick = _TICK if ticks else None
        self._steward_id = steward_id
        self._steward.start()

    def register(self, handle: object, data: Data) -> None:
        collected = False
        while True:
            with self._graph.lock:
                self._refuse_if_closed("register an array")
                clash = next(self._registry.overlapping(data.array), None)
                if clash is None:
                    self._registry.add(handle, data)
                    for memory in self._memories:
                        memory.device.adopt(data.array)
                    return
                retirement = self._retire(clash) if clash() is None else None
            if retirement is not None:
                self._waits.until_done(retirement, None, f"the last tasks on {clash.data.name!r}")
            elif collected:
                raise ValueError(
                    f"this array overlaps the memory of handle {clash.data.name!r}; use that "
                    "handle, unregister it, or drop every reference to it and its parts"
                )
            else:
                gc.collect()  # nothing but a reference cycle may be keeping it
                collected = True

    @contextlib.contextmanager
    def acquire(
        self, handle: object, data: Data, mode: int, timeout: float | None
    ) -> Iterator[Array]:
        """`handle` is only kept alive, so that the data is not retired inside the block."""
        with self._graph.lock:
            # After shutdown nobody can unpartition, and the parts are all at home.
            whole_again = self._graph.closed is not None and data.unusable == _PARTITIONED
            parts = data.leaves() if whole_again else [data]
        with self._turn(parts, mode, timeout, data.name):
            for part in parts:
                if mode & READS:
                    if part.poison is not None:
                        raise part.poison.error("acquire", f"handle {data.name!r}")
                    _coherence.bring_home(part)
            if mode != WRITES:
                for part in parts if mode & WRITES else ():
                    _coherence.keep_only_host(part)
                yield data.array.view() if mode & WRITES else data.readonly.view()
                return
            overwritten = False
            try:
                for part in parts:
                    _coherence.claim(part)
                yield data.array.view()
                overwritten = True
            finally:
                for part in parts:
                    _coherence.unclaim(part, overwritten)
                    if overwritten:
                        part.poison = None

    def unregister(self, data: Data, discard: bool) -> None:
        with self._graph.lock:
            if self._graph.closed is not None and data.unusable == _PARTITIONED:
                return
        try:
            with self._turn(
                [data], WRITES if discard else READS | WRITES, None, data.name, _UNREGISTERED
            ):
                _coherence.vacate(data, discard)
        except DataLostError:
            self._forget(data)
            raise
        self._forget(data)

    def partition(self, data: Data, parts: list[Data]) -> None:
        with self._graph.lock:
            self._refuse_if_closed(f"partition {data.name!r}")
            _refuse_if_unusable(data)
            data.unusable, data.children = _PARTITIONED, parts
            self._graph.add(_partition.hand_over("partition", data, [data], parts))

    def unpartition(self, data: Data) -> None:
        with self._graph.lock:
            if data.unusable != _PARTITIONED:
                _refuse_if_unusable(data)
                raise StardialError(f"handle {data.name!r} is not partitioned")
            self._join(data)

    def stop(self) -> None:
        """Bring everything home. The graph is closed and idle."""
        self._graph.chores.put(None)
        if self._steward.is_alive():
            self._steward.join()
        with self._graph.lock:
            roots = list(self._registry.entries)
        for root in roots:
            self._write_back(root)

    @contextlib.contextmanager
    def _turn(
        self,
        parts: list[Data],
        mode: int,
        timeout: float | None,
        name: str,
        then: str | None = None,
    ) -> Iterator[None]:
        """Take a place in the order. `then` makes the data unusable, unless the turn fails."""
        graph = self._graph
        node = Acquire(name, dict.fromkeys(parts, mode), threading.get_ident())
        added = False
        try:
            with graph.lock:
                for data in parts:
                    _refuse_if_unusable(data)
                added = True
                graph.add(node)
                if then is not None:
                    parts[0].unusable = then
            self._waits.until_done(node, timeout, f"handle {name!r}")
            yield
        except BaseException as error:
            if added and then is not None and not isinstance(error, DataLostError):
                parts[0].unusable = None
            raise
        finally:
            with graph.lock:
                node.abandoned = node.state == BLOCKED  # it keeps its place, and passes its turn
            if node.state == RUNNING:
                self._dispatcher.let_go(node)

    def _join(self, data: Data) -> None:
        """With the lock held."""
        parts, data.children = data.children, []
        for part in parts:
            if part.children:
                self._join(part)
            part.unusable = _UNPARTITIONED
        data.unusable = None
        self._graph.add(_partition.hand_over("unpartition", data, parts, [data]))

    def _retire(self, entry: Entry) -> Chore:
        """With the lock held. Nobody refers to the handle, or to a part of it."""
        if entry.retirement is None:
            data = entry.data
            entry.retirement = Chore(
                "retire",
                data.name,
                dict.fromkeys([data, *data.leaves()], READS | WRITES),
                lambda: self._write_back(data),
                is_slow=lambda: True,
            )
            self._graph.add(entry.retirement)
        return entry.retirement

    def _write_back(self, root: Data) -> None:
        for data in root.leaves():
            try:
                _coherence.vacate(data)
            except DataLostError as error:
                _log.error("stardial: %s; its host array is stale", error)
        self._forget(root)

    def _forget(self, data: Data) -> None:
        with self._graph.lock:
            known = self._registry.remove(data)
        for memory in self._memories if known else ():
            memory.device.disown(data.array)

    def _refuse_if_closed(self, what: str) -> None:
        if self._graph.closed is not None:
            raise ShutDownError(f"cannot {what}: {self._graph.closed}")

    def _next(self) -> Chore | Entry | None:
        while True:
            try:
                item: Chore | Entry | None = self._graph.chores.get(timeout=self._tick)
            except Empty:
                with self._graph.lock:
                    self._graph.tick(1e9 * _TICK)
            else:
                return item

    def _serve(self) -> None:
        self._dispatcher.enlist(self._steward_id)
        while (item := self._next()) is not None:
            if isinstance(item, Chore):
                item.run()
                # Without a GIL, an object that this thread made is not freed while it sleeps.
                item.run, item.is_slow = lambda: None, bool
                self._dispatcher.let_go(item)
            else:
                with self._graph.lock:
                    if self._graph.closed is None and item.data in self._registry.entries:
                        self._retire(item)
            del item  # an idle thread keeps nothing alive


def _refuse_if_unusable(data: Data) -> None:
    if data.unusable is not None:
        raise StardialError(f"handle {data.name!r} {data.unusable}")
