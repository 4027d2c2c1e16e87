"""Shuts a runtime down: when asked to, when nothing refers to it any more, or at exit."""

from __future__ import annotations

import _thread
import atexit
import contextlib
import logging
import os
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any

from stardial._api.components import RuntimeComponents
from stardial.profiling._api import current
from stardial.profiling._base.child_exit import at_child_exit
from stardial.profiling._base.errors import DeadlockError, StardialError

_log = logging.getLogger("stardial")
running: dict[LifeCycle, None] = {}
"""The life cycles of the runtimes that have not stopped, oldest first."""


class LifeCycle:
    """The part of a runtime that outlives the `Runtime`, to which it refers only weakly."""

    def __init__(
        self, runtime: object, components: RuntimeComponents, after_stop: Callable[[], None]
    ) -> None:
        self._components = components
        self._graph = components.engine.graph
        self._after_stop = after_stop
        self._closing_unreferenced = threading.Lock()
        self.runtime: Callable[[], Any] = weakref.ref(runtime, self._on_collected)
        running[self] = None
        self._child_exit = at_child_exit(self._at_exit, priority=100)
        # Registered after the GPUs were opened, so that it runs before Numba's own clean-up.
        atexit.register(self._at_exit)

    def close(self, cancel_pending: bool) -> None:
        self._stop(cancel_pending)
        self._forget()

    def raise_first_failure(self) -> None:
        with self._graph.locked():
            failed, self._graph.failures = self._graph.failures, {}
        if failed:
            error = min(failed, key=lambda job: job.number).error
            assert error is not None
            try:
                raise error
            finally:
                del error, failed  # Otherwise the traceback would keep them in a reference cycle.

    def close_and_log(self, cancel_pending: bool) -> None:
        try:
            self.close(cancel_pending)
        except Exception:
            _log.exception("stardial: the runtime could not shut down")
        try:
            self.raise_first_failure()
        except BaseException:
            _log.exception("stardial: a task failed, and nobody retrieved its error")

    def _stop(self, cancel_pending: bool) -> None:
        graph, dispatcher, waits = self._components.engine
        graph.locked()  # refuses a call from within another
        if graph.closed is None and threading.get_ident() in dispatcher.bits:
            raise DeadlockError("shutdown() waits for every task and callback, so none may call it")
        try:
            if cancel_pending:
                dispatcher.cancel(None)
            waits.until_closed("the runtime has shut down")
        except StardialError as error:
            if error is not graph.broken:  # a broken runtime still copies its data to the host
                raise
        finally:
            graph.cancelling = False
        if self._components.stop():
            self._after_stop()

    def _forget(self) -> None:
        running.pop(self, None)
        atexit.unregister(self._at_exit)
        if self._child_exit is not None:
            self._child_exit.cancel()

    def _on_collected(self, _: object) -> None:
        # The collector may run under any lock, even one that `Thread.start` needs.
        if not self._components.stopped:
            with contextlib.suppress(RuntimeError):  # Python is exiting, so `_at_exit` will do it
                _thread.start_new_thread(self._start_closing, ())

    def _start_closing(self) -> None:
        with contextlib.suppress(RuntimeError):
            threading.Thread(
                target=self._close_unreferenced, name="stardial shutdown", daemon=True
            ).start()

    def _close_unreferenced(self) -> None:
        with self._closing_unreferenced:
            self._stop(cancel_pending=False)
            # A `Task` may yet retrieve a failure. Those that none does are logged at exit.
            if not self._graph.failures:
                self._forget()

    def _at_exit(self) -> None:
        """Shut down. After Ctrl-C, cancel the pending tasks, except in an interactive session."""
        interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
        self.close_and_log(cancel_pending=interrupted and not hasattr(sys, "ps1"))
        with self._closing_unreferenced:  # that thread may still be writing the summaries
            pass
        # Python has already waited for the program's threads, but the last tasks may start more.
        if not (interrupted or threading.main_thread().is_alive()):
            for thread in threading.enumerate():
                if not thread.daemon and thread.is_alive():
                    thread.join()


def _disown_after_fork() -> None:
    """Close every runtime in a forked child, which has no threads to submit to or wait for."""
    for life_cycle in running:
        atexit.unregister(life_cycle._at_exit)
        life_cycle._components.abandon()
    running.clear()
    current.make_newest(None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_after_fork)
