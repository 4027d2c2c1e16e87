"""Reports a graph's progress to Dask's local callbacks (`ProgressBar`, `Profiler`, `Cache`).

They expect the state of Dask's own scheduler, so that state is maintained here just for them.
"""

import contextlib
import threading
from collections.abc import Callable, Iterable
from typing import Any, Self

from stardial.integrations.dask import _internals
from stardial.profiling._base.locks import new_lock

# Positions in the tuple of functions that makes up a Dask callback.
_START_STATE, _PRETASK, _POSTTASK = 1, 2, 3


class _Ready(dict[Any, None]):
    """Stands in for Dask's list of ready keys, but can remove any key in constant time."""

    def append(self, key: Any) -> None:
        self[key] = None


class Callbacks:
    def __init__(self, callbacks: Iterable[Any], graph: dict[Any, Any], wanted: set[Any]) -> None:
        self._callbacks = list(callbacks)
        self.graph = graph
        self._wanted = wanted
        self._state: dict[str, Any] = {}
        self._lock = new_lock()
        self._open = True
        self._start_state = _internals.function(
            "dask.local:start_state_from_dask", "dsk", "cache", "sortkey", "keys"
        )
        self._finish_task = _internals.function(
            "dask.local:finish_task", "dsk", "key", "state", "results", "sortkey"
        )

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            self._start(stack)
            self.graph = _internals.convert_legacy_graph(self.graph)  # a cache puts its values in
            self._state = self._start_state(
                dsk=self.graph, cache={}, sortkey=hash, keys=self._wanted
            )
            if not {"cache", "ready", "running"} <= self._state.keys():
                raise _internals.changed("the state of the local scheduler")
            self._state["ready"] = _Ready.fromkeys(self._state["ready"])
            self._notify(_START_STATE, self.graph, self._state)
            self._finish_callbacks = stack.pop_all()
        return self

    def __exit__(self, *exception: Any) -> None:
        with self._lock:
            self._open = False
        self._finish_callbacks.__exit__(*exception)

    def _start(self, stack: contextlib.ExitStack) -> None:
        for start, *_, finish in self._callbacks:
            if start:
                start(self.graph)
            if finish:
                stack.push(self._finisher(finish))

    def around(self, key: Any, node: Callable[[Any], Any], needed: dict[Any, Any]) -> Any:
        """Run one Dask task between its pretask and posttask callbacks."""
        state = self._state
        with self._lock:
            del state["ready"][key]
            state["running"].add(key)
            self._notify(_PRETASK, key, self.graph, state)
        result = node(needed)
        with self._lock:
            state["cache"][key] = result
            self._finish_task(
                dsk=self.graph, key=key, state=state, results=self._wanted, sortkey=hash
            )
            self._notify(_POSTTASK, key, result, self.graph, state, threading.get_ident())
        return result

    def _notify(self, event: int, *args: Any) -> None:
        for callback in self._callbacks if self._open else ():
            if callback[event]:
                callback[event](*args)

    def _finisher(self, finish: Callable[..., Any]) -> Callable[..., None]:
        def finished(kind: object, *_: object) -> None:
            finish(self.graph, self._state, kind is not None)

        return finished
