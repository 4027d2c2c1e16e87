"""A thread that polls a probe at a fixed interval."""

import threading
import time
from collections.abc import Callable
from queue import Empty

from stardial.profiling._base.wait_queue import WaitQueue

_STOP = object()
_LONGEST_WAIT = 5.0  # seconds; a signal handler may ask for a step that its own thread holds up


class Poller:
    """Calls `step(last)` on its own thread every `interval` seconds, until it is stopped.

    If a step raises, `failed` is called with the exception and the thread ends.
    """

    def __init__(
        self,
        name: str,
        interval: float,
        step: Callable[[bool], None],
        failed: Callable[[Exception], None],
    ) -> None:
        self._requests = WaitQueue()
        """Each is `_STOP`, or a queue on which to report that a step has been run."""
        self._ending = WaitQueue()
        """Gets an item when the thread has run its last step."""
        self._thread = threading.Thread(
            target=self._serve, args=(interval, step, failed), name=f"stardial {name}", daemon=True
        )
        self._thread.start()

    def poll_now(self) -> None:
        """Have the thread run a step, and wait for it. Ctrl-C ends the wait, but not the step."""
        self._requests.put(reply := WaitQueue())
        deadline = time.monotonic() + _LONGEST_WAIT
        reply.get_while(lambda: self._thread.is_alive() and time.monotonic() < deadline)

    def stop(self) -> None:
        """Run one more step, with `last` true, and wait for the thread to end. Idempotent.

        One Ctrl-C is raised only after that, so the caller can close whatever the step uses. A
        second one ends the wait.
        """
        try:
            self._stop()
        except BaseException:
            self._stop()
            raise

    def _stop(self) -> None:
        self._requests.put(_STOP)
        # Before Python 3.13, an interrupted `join` makes a running thread look as if it had ended.
        self._ending.get_while(self._thread.is_alive)
        self._thread.join()

    def _serve(
        self, interval: float, step: Callable[[bool], None], failed: Callable[[Exception], None]
    ) -> None:
        request, due = None, time.monotonic() + interval
        try:
            while request is not _STOP:
                try:
                    request = self._requests.get(max(0, due - time.monotonic()))
                except Empty:
                    request, due = None, max(due + interval, time.monotonic())
                step(request is _STOP)
                if isinstance(request, WaitQueue):
                    request.put(None)
        except Exception as error:
            failed(error)
        finally:
            self._ending.put(None)
