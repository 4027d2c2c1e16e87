"""What the task graph needs of a replay. It cannot import a replay, since replays import it."""

from collections.abc import Sequence
from typing import Protocol

from stardial._tasks.nodes import Job


class Replay(Protocol):
    """Some passes over a captured graph. Only `note_pass` is called without the graph's lock."""

    def begin(self) -> None:
        """Start the tasks, and make the replay's job wait for them. Idempotent."""

    def is_complete(self) -> bool:
        """Return whether it needs no more jobs than it has made."""

    def stop(self) -> Sequence[Job]:
        """Start no more tasks, and return the jobs that must be cancelled. Idempotent."""

    def end(self) -> None:
        """Leave the graph, whether or not it has begun. Idempotent."""

    def note_pass(self, job: Job, error: BaseException) -> None:
        """Add a note to the error that names the job's pass, if the job belongs to this replay."""

    def stop_if_failed(self, job: Job) -> None:
        """Fail with the error of a job that has just failed, if it belongs to this replay."""

    def has_dropped(self, job: Job) -> bool:
        """Return whether it has been stopped, and the job belongs to it."""

    def job_for_idle_worker(self, worker_bit: int) -> Job | None:
        """Return a running job in which a worker helps, if the replay can use one."""

    def numbers_left(self) -> int:
        """Return how many of the numbers that it has reserved stand for work still to come."""

    def flush_trace(self) -> None:
        """Tell the listener of the tasks that it has not yet heard of."""
