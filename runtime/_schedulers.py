"""Which ready task a worker gets next.

A scheduler sees only ready jobs, and is called under the graph's lock. It knows workers as bits:
`job.mask` has the bit of each worker that can run the job. It never wakes anyone; after each push
and pop the dispatcher asks `takers` and wakes sleepers among them.

Both policies here keep one queue per distinct mask (CPU only, GPU only, either), so a worker never
searches past jobs that it cannot run. It takes the best of the heads of its queues:

    either: gemm#4 (priority 0)     CPU only: print#2 (0), potrf#5 (9)
    `prio` gives a CPU worker potrf#5, and `eager` print#2; both give a GPU worker gemm#4.
"""

import heapq
from collections import deque
from collections.abc import Callable
from typing import Protocol

from stardial._nodes import Job


class Scheduler(Protocol):
    def push(self, job: Job) -> None: ...

    def pop(self, worker_bit: int) -> Job | None:
        """The worker's next job. One cancelled since its push may be returned; it is skipped."""

    def takers(self) -> int:
        """The workers for which `pop` would return a job."""


class _Queue:
    """Most jobs have no priority, and skip the heap."""

    __slots__ = ("mask", "plain", "ranked")

    def __init__(self, mask: int) -> None:
        self.mask = mask
        self.plain: deque[Job] = deque()
        self.ranked: list[tuple[int, int, Job]] = []

    def head(self) -> tuple[int, int]:
        if self.ranked and (self.ranked[0][0] < 0 or not self.plain):
            return self.ranked[0][:2]
        return 0, self.plain[0].number


class CentralQueue:
    """Jobs leave in the order in which they became ready; by priority first, if that is used."""

    def __init__(self, use_priority: bool) -> None:
        self._use_priority = use_priority
        self._by_mask: dict[int, _Queue] = {}
        self._queues: list[_Queue] = []
        self._pushes = 0

    def push(self, job: Job) -> None:
        queue = self._by_mask.get(job.mask)
        if queue is None:
            self._queues.append(queue := _Queue(job.mask))
            self._by_mask[job.mask] = queue
        if job.priority and self._use_priority:
            self._pushes += 1
            heapq.heappush(queue.ranked, (-job.priority, self._pushes, job))
        else:
            queue.plain.append(job)

    def pop(self, worker_bit: int) -> Job | None:
        best = None
        for queue in self._queues:
            if (
                queue.mask & worker_bit
                and (queue.plain or queue.ranked)
                and (best is None or queue.head() < best.head())
            ):
                best = queue
        if best is None:
            return None
        ranked = best.ranked
        if ranked and (ranked[0][0] < 0 or not best.plain):
            return heapq.heappop(ranked)[2]
        return best.plain.popleft()

    def takers(self) -> int:
        mask = 0
        for queue in self._queues:
            if queue.plain or queue.ranked:
                mask |= queue.mask
        return mask


SCHEDULERS: dict[str, Callable[[], Scheduler]] = {
    "eager": lambda: CentralQueue(use_priority=False),
    "prio": lambda: CentralQueue(use_priority=True),
}
DEFAULT = "prio"
