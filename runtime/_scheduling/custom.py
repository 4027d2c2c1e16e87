"""Runs a user's `Scheduler`, and falls back on `prio` if it fails."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from threading import current_thread, main_thread

from stardial._scheduling.notes import attach_notes, footprint_of, learn_from, notes_of
from stardial._scheduling.perfmodel.models import Models
from stardial._scheduling.policy import Policy
from stardial._scheduling.queues import CentralQueue
from stardial._scheduling.scheduler import ReadyTask, Scheduler
from stardial._tasks.failure import describe_error
from stardial._tasks.nodes import READY, Job
from stardial.workers import Worker

_log = logging.getLogger("stardial")


class Custom(Policy):
    def __init__(self, scheduler: Scheduler, workers: Sequence[Worker], models: Models) -> None:
        super().__init__(tracks_jobs=True)
        self._scheduler = scheduler
        self._workers = workers
        self._models = models
        self._held: dict[ReadyTask, None] = {}
        """The tasks that the user's scheduler has been given and has not returned."""
        self._masks: dict[int, int] = {}
        """How many of those tasks have each mask."""
        self._declined = self._running = 0
        self._fallback: CentralQueue | None = None

    def submitted(self, job: Job) -> None:
        attach_notes(job, self._models)

    def shapes_known(self, job: Job) -> None:
        notes_of(job).footprint = footprint_of(job, self._models)

    def push(self, job: Job) -> None:
        self._stop_counting(job)
        if self._fallback is not None:
            self._fallback.push(job)
            return
        task = ReadyTask(job, self._workers, self._models)
        try:
            # These are one statement, so that Ctrl-C leaves both done or neither.
            self._masks[job.mask], self._held[task] = self._masks.get(job.mask, 0) + 1, None
            self._scheduler.push(task)
        except BaseException as error:
            self._fall_back(f"its push() raised {describe_error(error)}")
            if not isinstance(error, Exception) and current_thread() is main_thread():
                raise  # Ctrl-C, which may have left its queue in any state

    def pop(self, worker_bit: int) -> Job | None:
        job = self._ask(worker_bit) if self._fallback is None and self._held else None
        return job if self._fallback is None else self._fallback.pop(worker_bit)

    def takes_early(self, job: Job, worker_bit: int) -> bool:
        return False  # the user's scheduler places every task

    def workers_with_work(self) -> int:
        if self._fallback is not None:
            return self._fallback.workers_with_work()
        mask = 0
        for each, count in self._masks.items():
            mask |= each if count else 0
        return mask & ~self._declined

    def finished(self, job: Job) -> None:
        self._stop_counting(job)
        learn_from(job, notes_of(job), self._models)

    def _stop_counting(self, job: Job) -> None:
        self._declined = 0
        notes = notes_of(job)
        if notes.node >= 0:
            self._running -= 1
        notes.node = -1

    def _ask(self, worker_bit: int) -> Job | None:
        worker = self._workers[worker_bit.bit_length() - 1]
        try:
            task = self._scheduler.pop(worker)
            if task is not None and not (task in self._held and task._job.mask & worker_bit):
                raise ValueError(f"{worker.name} was given {task!r}, which it cannot run")
        except BaseException as error:
            self._fall_back(f"its pop() failed with {describe_error(error)}")
            return None
        if task is None:
            self._declined |= worker_bit
            if not (self._running or self.workers_with_work()):
                self._fall_back("it gives its tasks to no worker")
            return None
        del self._held[task]
        job = task._job
        self._masks[job.mask] -= 1
        if job.state == READY:
            notes_of(job).node = worker.memory_node
            self._running += 1
        return job

    def _fall_back(self, why: str) -> None:
        fallback = CentralQueue(use_priority=True)
        for task in self._held:
            fallback.push(task._job)
        self._fallback, self._held = fallback, {}
        _log.warning("stardial: prio replaces %s, since %s", type(self._scheduler).__name__, why)
