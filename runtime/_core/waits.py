"""Implements every wait that a user's call makes.

Each wait can time out, be interrupted by Ctrl-C, or find that it is deadlocked.
"""

import math
import threading
import time
from collections.abc import Callable, Collection
from queue import Empty
from typing import Any, NamedTuple

from stardial._core.deadlock import Waiter, is_deadlocked
from stardial._core.dispatch import Dispatcher
from stardial._core.graph import Graph
from stardial._tasks.nodes import RUNNING, Acquire, Job, Node
from stardial.profiling._base.errors import DeadlockError, TimedDeadlockError
from stardial.profiling._base.wait_queue import WaitQueue

_FIRST_CHECK = 0.01  # seconds; then doubling, so that a long wait costs next to nothing
_MAX_CHECK_INTERVAL = 0.25
_CALLBACK_PATIENCE = 0.5  # seconds; a callback may be waiting for the very thread that waits for it


class _Wait(NamedTuple):
    wants: Collection[Node] | None
    timed: bool


def deadline_after(timeout: float | None) -> float:
    if timeout is not None and math.isnan(timeout):
        raise ValueError("timeout must be a number of seconds or None, not nan")
    return math.inf if timeout is None else time.monotonic() + timeout


class Waits:
    def __init__(self, graph: Graph, dispatcher: Dispatcher) -> None:
        self._graph = graph
        self._dispatcher = dispatcher
        self._waiting: dict[int, _Wait] = {}

    def until_done(self, node: Node, timeout: float | None, what: str) -> None:
        """Wait for one node. `what` names it in error messages."""
        deadline = deadline_after(timeout)
        queue = WaitQueue()
        try:
            if self.subscribe(node, queue):
                self.block(queue, (node,), deadline, what)
        finally:
            self.unsubscribe(node, queue)

    def until_traced(self) -> None:
        """Wait until the tasks whose results can be read are in the trace.

        A task is traced under the graph's lock, once its callbacks have run. Futures, `await` and
        Dask learn of its end from one of those callbacks, and so before it is traced.
        """
        graph = self._graph
        deadline = deadline_after(_CALLBACK_PATIENCE)
        with graph.lock:
            ending = self._in_callbacks(list(graph.active))
        while ending and time.monotonic() < deadline:
            time.sleep(1e-4)
            with graph.lock:
                ending = self._in_callbacks(ending)

    def _in_callbacks(self, nodes: list[Node]) -> list[Node]:
        """Return the ended tasks among `nodes` whose callbacks another thread has yet to finish.

        The caller holds the graph's lock. The loop is kept apart from that `with` block, so that
        Ctrl-C cannot skip its exit (see interrupts.py).
        """
        graph, thread = self._graph, threading.get_ident()
        return [
            node
            for node in nodes
            if node.done
            and type(node) is Job
            and node in graph.active
            and graph.held.get(node) != thread
        ]

    def until_idle(self, what: str, tick: Callable[[], None] | None = None) -> None:
        graph = self._graph
        queue = WaitQueue()
        lock = graph.locked()
        try:
            with lock:
                graph.close_groups()
                if graph.active:
                    graph.idle_waiters.append(queue)
                else:
                    queue.put(None)
            self.block(queue, None, math.inf, what, tick)
            self._raise_if_broken()
        finally:
            with lock:
                if queue in graph.idle_waiters:
                    graph.idle_waiters.remove(queue)

    def until_closed(self, reason: str) -> None:
        """Close the graph once it is idle. Until the last task has ended, tasks may submit more."""
        graph = self._graph
        while graph.closed is None:
            self.until_idle("all tasks")
            with graph.lock:
                if not (graph.active or graph.groups.open):
                    graph.closed = reason

    def subscribe(self, node: Node, queue: WaitQueue) -> bool:
        """Have the node put on `queue`, at least once, when it is done.

        Returns False if it is done already.
        """
        with self._graph.locked():
            if not node.done:
                node.waiters = [*(node.waiters or ()), queue]
            return not node.done

    def unsubscribe(self, node: Node, queue: WaitQueue) -> None:
        if queue in (node.waiters or ()):
            with self._graph.lock:
                node.waiters = (
                    list(filter(lambda other: other is not queue, node.waiters or ())) or None
                )

    def block(
        self,
        queue: WaitQueue,
        wants: Collection[Node] | None,
        deadline: float,
        what: str,
        tick: Callable[[], None] | None = None,
    ) -> Any:
        """Wait for the next item on `queue`, and return it.

        `wants` is as in `Waiter`. `tick` is called several times a second.
        """
        thread, pause, since = threading.get_ident(), _FIRST_CHECK, self._graph.clock()
        wait, lock, received = _Wait(wants, deadline < math.inf), self._graph.locked(), None
        try:
            with lock:
                self._waiting[thread] = wait
            while True:
                try:
                    received = queue.get(timeout=max(0, min(pause, deadline - time.monotonic())))
                except Empty:
                    pass
                else:
                    with lock:
                        self._report(since, received)
                    return received
                self._raise_if_broken()
                if tick is not None:
                    tick()
                began = time.monotonic()
                self._raise_if_deadlocked(thread, wait, what)
                if began >= deadline:
                    raise TimeoutError(f"timed out waiting for {what}")
                # On a huge graph the check itself takes time, with the workers locked out.
                pause = max(min(2 * pause, _MAX_CHECK_INTERVAL), 50 * (time.monotonic() - began))
        except KeyboardInterrupt:
            if self._graph.replays:  # they may run for hours, and the user may have no Task
                self._dispatcher.cancel(list(self._graph.replays))
            raise
        finally:
            with lock:
                self._waiting.pop(thread, None)
                if bit := self._dispatcher.bits.get(thread):
                    self._report_of_body(bit, since, received)

    def _report(self, since: int, node: Node | None) -> None:
        graph = self._graph
        by_the_program = threading.get_ident() not in self._dispatcher.bits
        if graph.listener is not None and by_the_program and graph.closed is None:
            graph.listener.waited(since, node)

    def _report_of_body(self, bit: int, since: int, node: Node | None) -> None:
        job, listener = self._dispatcher.running.get(bit), self._graph.listener
        if listener is not None and type(job) is Job and job.state == RUNNING:  # not in a callback
            listener.body_waited(job, bit, since, node)

    def _raise_if_broken(self) -> None:
        if self._graph.broken is not None:
            raise self._graph.broken.with_traceback(None)

    def _raise_if_deadlocked(self, thread: int, wait: _Wait, what: str) -> None:
        with self._graph.lock:
            self._waiting[thread] = wait  # a signal handler's own wait may have taken its place
            me = self._waiter(thread)
            if not (me.holds or me.bit):
                return
            if not is_deadlocked(me, self._others(thread), self._graph.active):
                return
            # Removed before unlocking, since an error in one thread is enough to free the rest.
            del self._waiting[thread]
        acquired = [
            repr(data.name) for node in me.holds if type(node) is Acquire for data in node.accesses
        ]
        if acquired:
            cause = f"it is held up by this thread's own acquire of {', '.join(acquired)}"
        else:
            cause = (
                "this is a task or callback, and the work that it waits for needs it to end, or "
                "needs a worker when none is free; pass the Task as an argument to another task "
                "instead of waiting for it"
            )
        error = TimedDeadlockError if wait.timed else DeadlockError
        raise error(f"the wait for {what} can never end: {cause}")

    def _others(self, thread: int) -> list[Waiter]:
        """Return the other waiting threads, except those with a timeout, which will move again."""
        return [
            self._waiter(other)
            for other, wait in self._waiting.items()
            if other != thread and not wait.timed
        ]

    def _waiter(self, thread: int) -> Waiter:
        holds = [node for node, holder in self._graph.held.items() if holder == thread]
        bit = self._dispatcher.bits.get(thread, 0)
        running = self._dispatcher.running.get(bit)
        if running is not None and running.state == RUNNING:
            holds.append(running)
        return Waiter(self._waiting[thread].wants, holds, bit)
