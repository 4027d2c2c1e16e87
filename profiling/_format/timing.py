"""The times that a worker measures of a task. mypyc turns their class into a struct."""

from typing import Final

NOT_MEASURED: Final = -1


class TaskTiming:
    """What a worker measured of one execution of a task, in the order in which it happened."""

    __slots__ = (
        "acquired", "cpu", "end", "flops", "kernel", "pop", "popped", "preempted", "release",
        "start", "worker",
    )  # fmt: skip

    def __init__(
        self,
        worker: int,
        pop: int,
        popped: int,
        acquired: int,
        start: int,
        end: int,
        release: int,
        preempted: int,
        flops: float,
        cpu: int,
    ) -> None:
        self.worker = worker
        self.pop = pop
        """When the worker asked the scheduler for a task."""
        self.popped = popped
        """When it had this task, and began to fetch the task's data."""
        self.acquired = acquired
        """When the data was on the worker's memory node."""
        self.start = start
        self.end = end
        self.release = release
        """When the worker began to release the task's data."""
        self.preempted = preempted
        """How long another process held the GPU during the task, or `NOT_MEASURED`."""
        self.flops = flops
        """The floating-point operations that the codelet declares, or 0."""
        self.cpu = cpu
        """How long the body was on a core, or `NOT_MEASURED`."""
        self.kernel = NOT_MEASURED
        """How long one of its kernels was running. This is set later, and is not stored."""
