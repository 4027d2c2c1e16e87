"""The thread that does a runtime's own work, which on a worker would queue behind unrelated tasks.

It runs the steps that may copy data. While it has none, it ticks the scheduler, and gives the
unused device memory of an idle runtime back.
"""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Sequence
from queue import Empty
from typing import TypeAlias

from stardial._core.dispatch import Dispatcher
from stardial._core.graph import Graph
from stardial._core.registry import Entry
from stardial._memory.device_memory import DeviceMemory
from stardial._tasks.nodes import Acquire, InternalTask, nothing
from stardial.profiling._base.wait_queue import WaitQueue

_Item: TypeAlias = Acquire | InternalTask | Entry | Callable[[], None]

_TICK = 0.05  # seconds
_IDLE_TIME = 1.0  # after which unused device memory is given back


class Maintenance:
    """Serves the graph's `maintenance_queue`."""

    def __init__(
        self,
        graph: Graph,
        dispatcher: Dispatcher,
        memories: Sequence[DeviceMemory],
        on_abandoned: Callable[[Acquire | Entry], None],
    ) -> None:
        """Create the thread, without starting it.

        `on_abandoned` is called with each acquire or handle that the garbage collector has ended.
        """
        self._graph = graph
        self._dispatcher = dispatcher
        self._memories = memories
        self._on_abandoned = on_abandoned
        self._idle = 0, math.inf
        """The number of the last node, and since when nothing has been unfinished."""
        self._thread = threading.Thread(
            target=self._serve, name="stardial maintenance", daemon=True
        )

    def start(self, thread_index: int, ticks: bool) -> None:
        """Start the thread. With `ticks`, it also calls the scheduler's `tick`."""
        self._ticks = ticks
        self._timeout = _TICK if ticks else _IDLE_TIME / 4 if self._memories else None
        self._thread_index = thread_index
        self._thread.start()

    def stop(self) -> None:
        self._graph.maintenance_queue.put(None)
        if self._thread.is_alive():
            self._thread.join()

    def release_memory(self) -> int:
        """Free the GPUs' unused memory, with that of the handles that have just been dropped."""
        freed, put = WaitQueue(), self._graph.maintenance_queue.put

        def release() -> None:
            freed.put(self._release_unused(shared=True))

        with self._graph.locked():
            if not self._memories or self._graph.closed is not None:
                return 0
            put(lambda: put(release))  # behind the steps that those handles are about to queue
        if threading.get_ident() == self._thread.ident:
            return 0
        return freed.get_while(self._thread.is_alive) or 0

    def _serve(self) -> None:
        self._dispatcher.register_thread(self._thread_index)
        try:
            while (item := self._next()) is not None:
                self._handle(item)
                del item  # an idle thread keeps nothing alive
        except BaseException as error:
            self._dispatcher.report_thread_death("the maintenance thread", error)

    def _next(self) -> _Item | None:
        while True:
            try:
                item: _Item | None = self._graph.maintenance_queue.get(timeout=self._timeout)
            except Empty:
                if self._ticks:
                    with self._graph.lock:
                        self._graph.tick(1e9 * _TICK)
                self._release_memory_if_idle()
            else:
                return item

    def _handle(self, item: _Item) -> None:
        if isinstance(item, InternalTask):
            item.run()
            # Without a GIL, an object that this thread made is not freed while it sleeps.
            item.run, item.is_slow, item.needs_host_copy = nothing, bool, bool
            self._dispatcher.release_step(item)
        elif isinstance(item, Acquire | Entry):
            self._on_abandoned(item)
        else:
            item()

    def _release_memory_if_idle(self) -> None:
        graph, now = self._graph, time.monotonic()
        numbered, since = self._idle
        if graph.active or graph.numbered != numbered:
            self._idle = graph.numbered, now
        elif now - since >= _IDLE_TIME:
            self._idle = numbered, math.inf
            self._release_unused(shared=False)

    def _release_unused(self, shared: bool) -> int:
        freed = 0
        for memory in self._memories:
            freed += memory.pool.drain()
            with contextlib.suppress(Exception):  # a GPU's fault is reported by its next task
                memory.device.release_caches(shared)
        return freed
