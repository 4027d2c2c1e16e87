"""Finds the jobs that a GPU can start early, behind predecessors that it has not yet finished.

A GPU runs what is queued on its stream in order. So a job whose remaining predecessors have all
been launched on one GPU need not wait until the host learns that they have ended:

    worker   | launch A | launch B | launch C |             | end A |    | end B |
    device              |========A========|========B========|========C========|

A worker looks for such a job only when the scheduler has nothing ready for it. The job keeps its
edges, and the worker ends its jobs in the order of their launch, so nodes are still released in an
order that respects the edges. A job whose body has raised is never listed here, so nothing starts
behind it.

The graph's lock guards all of this, except that a worker appends to its own list without it.
"""

from typing import Final

from stardial._core import slices
from stardial._core.folds import Folds
from stardial._tasks.nodes import BLOCKED, Job, Node

_MAX_SUCCESSORS: Final = 64
"""Only this many successors of each job are examined. The others become ready in the usual way."""


class Launched:
    """The jobs that one GPU's worker has launched and not ended, oldest first."""

    def __init__(self, worker_bit: int) -> None:
        self.worker_bit = worker_bit
        self.jobs: list[Job] = []
        self.is_paused = False
        """Whether a job could not be started early, and no job has ended since."""

    def unblocked_by_them(self) -> list[Job]:
        """Return the blocked jobs that wait only for these, with the one to start first last."""
        if self.is_paused:
            return []
        edges: dict[Job, int] = {}
        found: list[Job] = []
        for job in self.jobs:
            successors = job.successors
            if successors is not None:
                for n in range(min(len(successors), _MAX_SUCCESSORS)):
                    successor: Node = successors[n]
                    if successor.state == BLOCKED and type(successor) is Job:
                        count = edges[successor] = edges.get(successor, 0) + 1
                        if count == successor.blockers and successor.mask & self.worker_bit:
                            found.append(successor)
        if len(found) > 1:
            found.sort(key=_urgency)
        return found

    def may_follow(self, job: Job, folds: Folds, has_any_failed: bool) -> bool:
        """Return whether a job needs nothing from the launched ones but their kernels' writes."""
        if job.done:
            return False
        if has_any_failed:
            for data in job.accesses:
                if slices.failure_of(data) is not None:
                    return False
        if job.inputs is None:
            return True
        for _, producer in job.inputs:
            if not producer.done or producer.failure is not None:
                return False
        special = job.submission.special
        if special is None:
            return True
        if special.fold is not None:
            return folds.gpu_for(special.fold[0], special.fold[2]) == self.worker_bit
        for result in special.results:
            if result.failure is not None or result.refusal is not None:
                return False
        return not special.turns

    def may_be_all_that_block(self, new: Job) -> bool:
        """Return whether a job that has just been linked seems to wait only for these."""
        edges = 0
        for job in self.jobs:
            successors = job.successors
            if successors is not None and successors[-1] is new:
                edges += 1
        return edges == new.blockers

    def remove(self, job: Job) -> None:
        if self.jobs and self.jobs[0] is job:
            del self.jobs[0]
            self.is_paused = False


def _urgency(job: Job) -> tuple[int, int]:
    return job.rank, -job.number
