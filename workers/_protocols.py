"""What a worker needs of the runtime. The runtime implements these; workers never import it."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

from stardial.profiling._format.timing import TaskTiming
from stardial.workers._call import Call
from stardial.workers._device import Arrays, Upload
from stardial.workers._probe_results import ProbeResults


class Job(Protocol):
    """One execution of a task, as its worker sees it. The worker sets `timing` and `probed`."""

    name: str
    number: int
    started_early: bool
    """Whether it was given to a CUDA worker before its predecessors on that GPU had ended."""
    timing: TaskTiming | None
    probed: ProbeResults | None

    @property
    def submission(self) -> Call: ...


J = TypeVar("J", bound=Job)


class TaskSource(Protocol[J]):
    """Gives jobs to workers, and takes their outcomes."""

    def register_thread(self, worker_id: int) -> None:
        """Register the calling thread as this worker's thread."""

    def take(self, worker_id: int) -> J | None:
        """Return the worker's next job.

        After `None`, an item is put on the worker's wake-up queue when there may be a job.
        """

    def launched(self, job: J, result: Any, worker_id: int) -> None:
        """Note that all of a job's work is on the worker's stream, so others may follow it there.

        The worker must end such jobs in the order in which it launched them.
        """

    def withdraw(self, job: J, worker_id: int) -> Sequence[J]:
        """Take back a job that started early and had no effect. Returns the same as `finish`."""

    def finish(
        self, job: J, result: Any, error: BaseException | None, will_take: int
    ) -> Sequence[J]:
        """End a job, and return the jobs that the caller must now pass to `run_callbacks`.

        `will_take` is the number of jobs, 0 or 1, that the caller is about to take itself. That
        many fewer idle workers are woken.
        """

    def reassign(self, job: J, worker_id: int, error: BaseException) -> Sequence[J]:
        """Offer an unstarted job to the other workers, or fail it with `error` if there are none.

        Returns the same as `finish`.
        """

    def run_callbacks(self, jobs: Sequence[J], switch: Callable[[int], int]) -> None:
        """Run the jobs' callbacks, calling `switch` to charge the time to the worker's account."""

    def report_thread_death(self, thread: str, cause: BaseException) -> None:
        """Report that the calling thread is dying of something other than a task's error."""


class Lease(Protocol):
    """A job's hold on the device memory that it needs."""

    @property
    def args(self) -> Sequence[Any]:
        """The job's arguments, with device arrays in the places of handles."""

    @property
    def uploads(self) -> Sequence[Upload]: ...

    @property
    def has_queued_work(self) -> bool:
        """Whether it has put a wait for an upload, or a kernel, on the compute stream."""

    def after_body(self) -> None:
        """Check a body that has returned, and queue what must follow it on the compute stream."""

    def allow_followers(self) -> bool:
        """Let later jobs on the stream use what this one writes. Returns False if they cannot."""

    def release(self, succeeded: bool) -> BaseException | None:
        """Record the writes of a job that the device has finished, and make its data evictable.

        Returns an error if what the job wrote was lost.
        """


J_contra = TypeVar("J_contra", bound=Job, contravariant=True)


class DeviceMemoryManager(Protocol[J_contra]):
    """Manages the data on one GPU."""

    def stage(self, job: J_contra, arrays: Arrays) -> Lease:
        """Make room for the job's data, start its copies, and keep it there."""

    def await_uploads(self, uploads: Sequence[Upload]) -> int | None:
        """Wait for copies and count them on their bus. Returns when the last ended."""

    def mark_failed(self) -> None:
        """Record that the device has failed, and that its memory is lost."""
