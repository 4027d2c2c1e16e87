"""The public interface for a scheduler of the user's own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from stardial._scheduling.notes import notes_of
from stardial._tasks.nodes import Job
from stardial.profiling._base.timespec import Timespec
from stardial.workers import Worker

if TYPE_CHECKING:
    from stardial._scheduling.perfmodel.models import Models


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
        return self._job.rank >> 1  # The lowest bit only breaks ties.

    @property
    def workers(self) -> tuple[Worker, ...]:
        """The workers that can run the task."""
        return tuple(worker for worker in self._workers if self._job.mask >> worker.id & 1)

    def predicted_time(self, worker: Worker) -> Timespec | None:
        """Predict the time of the body on that worker, or return `None` if nothing is known yet."""
        from stardial._scheduling.perfmodel.estimates import UNKNOWN  # loaded with the models

        footprint, node = notes_of(self._job).footprint, worker.memory_node
        time = UNKNOWN if footprint is None else footprint.time(node)
        return None if time == UNKNOWN else Timespec(round(time / self._models.shares[node]))

    def predicted_transfer_time(self, worker: Worker) -> Timespec:
        """Predict the time to copy the data that the task reads and the worker lacks.

        A bus that has not been measured counts as 10 GB/s.
        """
        read = (data for data, mode in self._job.accesses.items() if mode.reads)
        return Timespec(round(sum(self._models.transfer_time(d, worker.memory_node) for d in read)))

    def __repr__(self) -> str:
        return f"<ReadyTask {self.name!r}>"


class Scheduler:
    """The base class of custom schedulers. Pass an instance as `Runtime(sched=...)`.

    Its methods are called one at a time, with the runtime locked, so they must be quick and must
    not call the runtime. If one raises, or if tasks are left that no worker is given, Stardial logs
    a warning and `prio` takes over.
    """

    def push(self, task: ReadyTask) -> None:
        """Keep a task that has become ready."""
        raise NotImplementedError

    def pop(self, worker: Worker) -> ReadyTask | None:
        """Remove and return a task that has `worker` among its `workers`, or return `None`.

        After `None`, the worker asks again when a task has become ready or has ended.
        """
        raise NotImplementedError
