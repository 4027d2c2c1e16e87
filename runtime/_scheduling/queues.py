"""The policies that predict nothing: `eager`, `prio` and `lws`.

The central queue consists of one queue for each distinct mask (CPU only, GPU only, either), so a
worker never searches past jobs that it cannot run. It takes the best head among its queues:

    either: gemm#4 (priority 0)     CPU only: print#2 (0), potrf#5 (9)
    `prio` gives a CPU worker potrf#5, and `eager` print#2; both give a GPU worker gemm#4.
"""

from collections import deque
from heapq import heappop, heappush

from stardial._scheduling.idle_workers import IdleWorkers
from stardial._scheduling.policy import Policy
from stardial._tasks.nodes import Job


class JobQueue:
    """Orders jobs by rank, then by arrival. Most jobs have the rank 0, and skip the heap."""

    def __init__(self, mask: int, use_priority: bool = True) -> None:
        self.mask = mask
        self.size = 0
        self._use_priority = use_priority
        self._plain: deque[Job] = deque()
        self._append, self._popleft = self._plain.append, self._plain.popleft
        self._ranked: list[tuple[int, int, Job]] = []
        self._arrivals = 0

    def push(self, job: Job) -> None:
        # The size changes first, because a signal's handler can run just after the call below.
        self.size += 1
        if job.rank and self._use_priority:
            self._arrivals += 1
            heappush(self._ranked, (-job.rank, self._arrivals, job))
        else:
            self._append(job)

    def head(self) -> Job:
        return self._ranked[0][2] if self._ranked and self._is_ranked_first() else self._plain[0]

    def pop(self) -> Job:
        ranked = self._ranked  # usually empty, which saves the call
        job = heappop(ranked)[2] if ranked and self._is_ranked_first() else self._popleft()
        self.size -= 1
        return job

    def pop_last(self) -> Job:
        """Remove and return one of the jobs that `pop` would reach last."""
        job = self._ranked.pop()[2] if self._is_ranked_last() else self._plain.pop()
        self.size -= 1
        return job

    def last_rank(self) -> int:
        """Return the rank of the job that `pop_last` would return."""
        return -self._ranked[-1][0] if self._ranked and self._is_ranked_last() else 0

    def fraction_before(self, rank: int) -> float:
        """Estimate the fraction of these jobs that would run before a new one of that rank."""
        if not self.size or self.head().rank < rank:
            return 0.0
        return 1.0 if self.last_rank() >= rank else 0.5

    def goes_before(self, other: "JobQueue") -> bool:
        mine, theirs = self.head(), other.head()
        if self._use_priority and mine.rank != theirs.rank:
            return mine.rank > theirs.rank
        return mine.number < theirs.number

    def _is_ranked_first(self) -> bool:
        ranked = self._ranked
        return len(ranked) > 0 and (len(ranked) == self.size or ranked[0][0] < 0)

    def _is_ranked_last(self) -> bool:
        ranked = self._ranked
        return len(ranked) > 0 and (len(ranked) == self.size or ranked[-1][0] > 0)


class CentralQueue(Policy):
    def __init__(self, use_priority: bool) -> None:
        super().__init__(tracks_jobs=False)
        self._use_priority = use_priority
        self._queues: list[JobQueue] = []

    def push(self, job: Job) -> None:
        for queue in self._queues:
            if queue.mask == job.mask:
                queue.push(job)
                return
        self._queues.append(JobQueue(job.mask, self._use_priority))
        self._queues[-1].push(job)

    def best(self, worker_bit: int) -> JobQueue | None:
        """Return the queue whose head the worker should take, if there is one."""
        best = None
        for queue in self._queues:
            if queue.size and queue.mask & worker_bit and (best is None or queue.goes_before(best)):
                best = queue
        return best

    def pop(self, worker_bit: int) -> Job | None:
        if len(self._queues) == 1:  # all jobs have had the same mask, as they do without a GPU
            only = self._queues[0]
            return only.pop() if only.size and only.mask & worker_bit else None
        queue = self.best(worker_bit)
        return None if queue is None else queue.pop()

    def workers_with_work(self) -> int:
        mask = 0
        for queue in self._queues:
            if queue.size:
                mask |= queue.mask
        return mask


class LocalQueues(Policy):
    """The `lws` policy: locality-aware work stealing.

    A job queues at the worker that last wrote its data, whose cache or memory still holds that
    data. A worker takes the best of its own jobs and of the jobs that have no such worker. If there
    are none, it steals the job that another worker would reach last.
    """

    def __init__(self, idle_workers: IdleWorkers) -> None:
        super().__init__(tracks_jobs=False)
        self._idle_workers = idle_workers
        self._shared = CentralQueue(use_priority=True)
        self._queues: dict[int, CentralQueue] = {}
        """The queues that have jobs, by their worker's bit."""
        self._spare: list[CentralQueue] = []

    def push(self, job: Job) -> None:
        owner = greatest = 0
        for data, mode in job.accesses.items():
            weight = 1 + data.nbytes * (2 if mode.writes else 1)
            if data.written_by & job.mask and weight > greatest:
                owner, greatest = data.written_by, weight
        if not owner:
            self._shared.push(job)
            return
        if owner not in self._queues:
            self._queues[owner] = self._spare.pop() if self._spare else CentralQueue(True)
            self._idle_workers.preferred |= owner
        self._queues[owner].push(job)

    def pop(self, worker_bit: int) -> Job | None:
        queue, own = self._shared.best(worker_bit), self._queues.get(worker_bit)
        mine = None if own is None else own.best(worker_bit)
        if mine is not None and (queue is None or mine.head().rank >= queue.head().rank):
            return self._taken(mine.pop(), worker_bit, worker_bit)
        if queue is not None:
            return self._taken(queue.pop(), worker_bit, 0)
        for owner, theirs in self._queues.items():
            if (queue := theirs.best(worker_bit)) is not None:
                return self._taken(queue.pop_last(), worker_bit, owner)
        return None

    def takes_early(self, job: Job, worker_bit: int) -> bool:
        _note_writer(job, worker_bit)
        return True

    def workers_with_work(self) -> int:
        mask = self._shared.workers_with_work()
        for queue in self._queues.values():
            mask |= queue.workers_with_work()
        return mask

    def _taken(self, job: Job, worker_bit: int, owner: int) -> Job:
        if owner and not self._queues[owner].workers_with_work():
            self._spare.append(self._queues.pop(owner))
            self._idle_workers.preferred &= ~owner
        _note_writer(job, worker_bit)
        return job


def _note_writer(job: Job, worker_bit: int) -> None:
    for data, mode in job.accesses.items():
        if mode.writes:
            data.written_by = worker_bit
