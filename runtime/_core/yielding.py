"""Makes a thread that submits many tasks yield the GIL, so that the workers can run meanwhile.

Python lets it keep the GIL for 5 ms, in which it queues a thousand short tasks. Those fall out of
the cache and set off the garbage collector, which adds half to their cost. And a GPU idles for all
that time, since its worker needs the GIL back after each call to the driver.
"""

import time
from collections.abc import Sequence, Sized
from typing import Final

from stardial._core.launched import Launched
from stardial._scheduling.idle_workers import IdleWorkers
from stardial.profiling._accounting.device_account import DeviceAccount

TASKS_BETWEEN_YIELDS: Final = 128
_GPU_TASKS_WHILE_QUEUED: Final = 12
"""A slow host submits this many in the time that three tasks of 100 us take to run."""
_GPU_TASKS_OTHERWISE: Final = 32
"""While kernels are shorter than their launches, pausing more often would only cost time."""
_BACKLOG: Final = 100
"""With more unfinished nodes, a submitter offers the GIL to the workers."""
_MAX_SKIPPED: Final = 32
_PAUSE: Final = 20e-6  # seconds; Linux adds about 50 us
_MAX_PAUSES: Final = 4


class Yielding:
    """Its methods run without the graph's lock. A race between two submitters does no harm."""

    def __init__(
        self, idle_workers: IdleWorkers, launched: Sequence[Launched], gpus: Sequence[DeviceAccount]
    ) -> None:
        self._idle_workers = idle_workers
        self._gpus = list(zip(launched, gpus, strict=True))
        self._to_skip = self._skipped = 0

    def to_shorten(self, unfinished: Sized) -> None:
        """Yield if that is likely to shorten the queue.

        It does not help while tasks are long or blocked, so each yield in vain doubles the number
        of calls that are skipped.
        """
        backlog = len(unfinished)
        if self._to_skip > 0:
            self._to_skip -= 1
        elif backlog > _BACKLOG:
            time.sleep(0)
            has_helped = backlog - len(unfinished) >= TASKS_BETWEEN_YIELDS // 2
            skipped = 0 if has_helped else min(2 * self._skipped + 1, _MAX_SKIPPED)
            self._to_skip = self._skipped = skipped

    def to_gpus(self) -> int:
        """Pause until each GPU's worker has refilled its stream, or for a few pauses at most.

        Returns the number of GPU tasks to submit before calling it again.
        """
        has_queue = False
        for launched, account in self._gpus:
            is_waking = self._idle_workers.waking & launched.worker_bit
            if launched.jobs or is_waking or account.is_launching():
                for _ in range(_MAX_PAUSES):
                    time.sleep(_PAUSE)
                    if not account.is_launching():
                        break
            has_queue = has_queue or len(launched.jobs) > 2
        return _GPU_TASKS_WHILE_QUEUED if has_queue else _GPU_TASKS_OTHERWISE
