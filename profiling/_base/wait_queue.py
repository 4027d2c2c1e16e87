"""The queue through which a thread learns that what it waits for has happened."""

import contextlib
import threading
from collections import deque
from collections.abc import Callable
from queue import Empty
from typing import Any

_CHECK_INTERVAL = 0.05  # seconds


class WaitQueue:
    """A queue for one reader that stays correct when a signal interrupts the reader.

    The standard ones do not. Before Python 3.13, a `SimpleQueue` waits for ever if a signal handler
    or the loss of its core outlasts its timeout. A `Condition` that Ctrl-C interrupts can stay
    locked.
    """

    def __init__(self) -> None:
        self._items: deque[Any] = deque()
        self._no_news = threading.Lock()
        """The reader sleeps by acquiring it, and `put` wakes the reader by releasing it."""

    def put(self, item: Any) -> None:
        self._items.append(item)
        try:  # noqa: SIM105 (`suppress` would cost five times the rest)
            self._no_news.release()
        except RuntimeError:
            pass

    def get(self, timeout: float = -1) -> Any:
        """Return the oldest item, or raise `Empty` after `timeout` seconds. -1 sets no limit."""
        while not self._items:
            if not self._no_news.acquire(timeout=timeout):
                raise Empty
        return self._items.popleft()

    def get_while(self, may_come: Callable[[], bool]) -> Any:
        """Return the oldest item, or `None` once `may_come` says that it is no use waiting."""
        while may_come():
            with contextlib.suppress(Empty):
                return self.get(_CHECK_INTERVAL)
        return None
