"""A thread's own CPU clock, readable from any thread."""

import time


class ThreadClock:
    """CPU nanoseconds between `start()` and `stop()`, both called on the thread itself."""

    SUPPORTED = hasattr(time, "pthread_getcpuclockid")

    def __init__(self) -> None:
        self._id: int | None = None
        self._final = 0

    def start(self, thread_id: int) -> None:
        if self.SUPPORTED:
            self._id = time.pthread_getcpuclockid(thread_id)

    def stop(self) -> None:
        """Keep the last reading: the clock goes when the thread does."""
        self._final = self.read()
        self._id = None

    def read(self) -> int:
        return self._final if self._id is None else time.clock_gettime_ns(self._id)
