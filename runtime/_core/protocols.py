"""What the task graph needs of the trace and of a replay, which both import it."""

from collections.abc import Sequence
from typing import Protocol

from stardial._tasks.nodes import Job, Node, Step
from stardial.profiling._accounting.loop_meter import ReplayedTasks


class Listener(Protocol):
    """An observer of the graph. Only `apply_backpressure` is called without the graph's lock."""

    def apply_backpressure(self) -> None:
        """Delay the calling submitter if the listener is behind. Called every few hundred tasks."""

    def entered(self, node: Node) -> None:
        """Note that a node is entering the graph. Jobs with no data or inputs are left out."""

    def task_ended(self, job: Job) -> None:
        """Note that a job and its callbacks have ended."""

    def step_ended(self, step: Step) -> None: ...

    def replay_step(self, number: int, follows: int | str | None, submitted: int) -> None:
        """Note that a replay has begun, has passed a barrier, or has ended."""

    def replayed(self, number: int, follows: int, submitted: int, tasks: ReplayedTasks) -> None:
        """Note some tasks that a native loop has run."""

    def waited(self, since: int, node: Node | None) -> None:
        """Note that the program has waited for a node, or for all of them if `node` is `None`."""

    def body_waited(self, job: Job, worker_bit: int, since: int, node: Node | None) -> None:
        """Note that a job's body has waited for a node, which is `None` if it gave up."""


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
