"""A scheduler of the user's own."""

from __future__ import annotations

import logging
from collections.abc import Sequence

from stardial._modes import READS
from stardial._nodes import READY, Job
from stardial._scheduling.estimates import UNKNOWN
from stardial._scheduling.models import Models
from stardial._scheduling.policy import Policy
from stardial._scheduling.queues import CentralQueue
from stardial.profiling._timespec import Timespec
from stardial.workers import Worker

_log = logging.getLogger("stardial")


class ReadyTask:
    """A task whose dependencies are met, as a `Scheduler` sees it."""

    def __init__(self, job: Job, workers: Sequence[Worker], models: Models) -> None:
        self._job = job
        self._workers = workers
        self._models = models

    @property
    def name(self) -> str:
        return self._job.name

    @property
    def priority(self) -> int:
        return self._job.priority

    @property
    def workers(self) -> tuple[Worker, ...]:
        """Those that can run it."""
        return tuple(worker for worker in self._workers if self._job.mask >> worker.id & 1)

    def predicted_time(self, worker: Worker) -> Timespec | None:
        """Of its body there, by the performance models; `None` until they have something."""
        case, node = self._job.case, worker.memory_node
        time = UNKNOWN if case is None else case.time(node)
        return None if time == UNKNOWN else Timespec(round(time / self._models.shares[node]))

    def predicted_transfer_time(self, worker: Worker) -> Timespec:
        """For the data that it reads and the worker lacks. An untimed bus counts as 10 GB/s."""
        read = (data for data, mode in self._job.accesses.items() if mode & READS)
        return Timespec(round(sum(self._models.transfer_time(d, worker.memory_node) for d in read)))

    def __repr__(self) -> str:
        return f"<ReadyTask {self.name!r}>"


class Scheduler:
    """Subclass it, and pass an instance as `Runtime(sched=...)`.

    Its methods are called one at a time, with the runtime locked: they must be quick, and must not
    call the runtime. If one raises, or tasks are left that no worker is given, there is a warning
    and `prio` takes over.
    """

    def push(self, task: ReadyTask) -> None:
        """Keep a task that has become ready."""
        raise NotImplementedError

    def pop(self, worker: Worker) -> ReadyTask | None:
        """Give up a task that has this among its `workers`.

        After `None`, the worker asks again when a task has become ready or has ended.
        """
        raise NotImplementedError


class Custom(Policy):
    def __init__(self, scheduler: Scheduler, workers: Sequence[Worker], models: Models) -> None:
        super().__init__(follows=True)
        self._scheduler = scheduler
        self._workers = workers
        self._models = models
        self._held: dict[ReadyTask, None] = {}
        self._masks: dict[int, int] = {}
        """How many of those have each."""
        self._declined = self._running = 0
        self._fallback: CentralQueue | None = None

    def push(self, job: Job) -> None:
        self._leave(job)
        if self._fallback is not None:
            self._fallback.push(job)
            return
        task = ReadyTask(job, self._workers, self._models)
        self._held[task] = None
        self._masks[job.mask] = self._masks.get(job.mask, 0) + 1
        try:
            self._scheduler.push(task)
        except Exception as error:
            self._give_up(f"its push() raised {error!r}")

    def pop(self, worker_bit: int) -> Job | None:
        job = self._ask(worker_bit) if self._fallback is None and self._held else None
        return job if self._fallback is None else self._fallback.pop(worker_bit)

    def takers(self) -> int:
        if self._fallback is not None:
            return self._fallback.takers()
        mask = 0
        for each, count in self._masks.items():
            mask |= each if count else 0
        return mask & ~self._declined

    def finished(self, job: Job) -> None:
        self._leave(job)
        if job.timing is not None and job.error is None and not job.instrumented and job.case:
            self._models.ran(job.case, job.timing)

    def _leave(self, job: Job) -> None:
        self._declined = 0
        self._running -= job.place >= 0
        job.place = -1

    def _ask(self, worker_bit: int) -> Job | None:
        worker = self._workers[worker_bit.bit_length() - 1]
        try:
            task = self._scheduler.pop(worker)
            if task is not None and not (task in self._held and task._job.mask & worker_bit):
                raise ValueError(f"{worker.name} was given {task!r}, which is not its to run")
        except Exception as error:
            self._give_up(f"its pop() failed with {error!r}")
            return None
        if task is None:
            self._declined |= worker_bit
            if not (self._running or self.takers()):
                self._give_up("it gives its tasks to no worker")
            return None
        del self._held[task]
        job = task._job
        self._masks[job.mask] -= 1
        if job.state == READY:
            job.place = worker.memory_node
            self._running += 1
        return job

    def _give_up(self, why: str) -> None:
        _log.warning("stardial: prio replaces %s, since %s", type(self._scheduler).__name__, why)
        self._fallback = CentralQueue(use_priority=True)
        for task in self._held:
            self._fallback.push(task._job)
        self._held.clear()
