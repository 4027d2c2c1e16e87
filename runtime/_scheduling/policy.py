"""The interface between the task graph and a scheduling policy.

A policy chooses among ready jobs only, and is called under the graph's lock. It knows workers as
bits: `job.mask` has the bit of each worker that can run the job. It never wakes a worker itself.
After each push and pop, the core calls `workers_with_work` and wakes the idle ones among them.
"""

from stardial._tasks.nodes import Job


class Policy:
    def __init__(self, tracks_jobs: bool) -> None:
        self.tracks_jobs = tracks_jobs
        """Whether `submitted`, `finished` and `tick` are called."""

    def push(self, job: Job) -> None:
        """Queue a ready job. After Ctrl-C a job may be pushed twice; the core runs it only once."""
        raise NotImplementedError

    def pop(self, worker_bit: int) -> Job | None:
        """Return the worker's next job. The core skips one that was cancelled after its push."""
        raise NotImplementedError

    def takes_early(self, job: Job, worker_bit: int) -> bool:
        """Decide whether an idle GPU takes a job whose predecessors are all queued on it.

        If it does, the job counts as pushed and popped.
        """
        return True

    def workers_with_work(self) -> int:
        """Return the mask of the workers for which `pop` would return a job."""
        raise NotImplementedError

    def submitted(self, job: Job) -> None:
        """Note a new job, which may still be blocked."""

    def shapes_known(self, job: Job) -> None:
        """Note that the tasks whose results are a job's data have ended."""

    def finished(self, job: Job) -> None:
        """Note that a job has ended, whether or not it ran. It still has its accesses."""

    def tick(self, elapsed: float) -> None:
        """Note that `elapsed` nanoseconds have passed. Called about twenty times a second."""
