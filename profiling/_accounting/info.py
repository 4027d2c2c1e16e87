"""The records that users get from the accounts.

The accounts hold plain integers, and a record is built only when it is read.
"""

from collections.abc import Mapping

import attrs

from stardial.profiling._base.text import count, size
from stardial.profiling._base.timespec import Timespec
from stardial.profiling._format.kernels.records import Launch
from stardial.profiling._format.states import FIELDS


@attrs.frozen(kw_only=True, repr=False)
class WorkerInfo:
    """One worker over one window. The values of `states` sum to `total_time`."""

    start_time: Timespec
    """When the window opened."""
    total_time: Timespec
    """The time from `start_time` to the read, or to the shutdown."""
    executing_time: Timespec
    """Time in task bodies. On a GPU, it is the time between each task's two stream events."""
    kernel_time: Timespec | None = None
    """The part of `executing_time` in which one of a task's kernels was running."""
    preempted_time: Timespec | None
    """Time inside a task while another process held the GPU."""
    sleeping_time: Timespec
    """Time with no task to run."""
    waiting_time: Timespec
    """Time spent waiting for a task's data, or for room for it."""
    compiling_time: Timespec
    """Time in Numba's compiler, or waiting for it."""
    scheduling_time: Timespec
    """Time spent asking the scheduler for a task."""
    callback_time: Timespec
    """Time in the functions given to `add_done_callback`."""
    overhead_time: Timespec
    """The runtime's own work: launching a task, and releasing those that waited for it."""
    unmeasured_time: Timespec
    """Time while profiling was off."""
    provisional_time: Timespec
    """The part of `executing_time` that the device has yet to confirm."""
    cpu_time: Timespec | None
    """How long the worker's thread was on a core, by its own CPU clock."""
    executed_tasks: int
    """The number of bodies that ended in the window, including those that failed."""
    flops: float
    """The sum of the codelets' `flops` over the bodies that succeeded with profiling on."""
    energy_consumed: float | None
    """The joules used by a CUDA worker's whole card, or a CPU worker's share of the packages."""
    used_cycles: int | None
    """Counted in the bodies that ended in the window, as are `stall_cycles` and `counters`."""
    stall_cycles: int | None
    counters: Mapping[str, int | None] = attrs.field(factory=dict, hash=False)
    preemption_count: int | None
    preemption_intervals: tuple[tuple[Timespec, Timespec], ...] | None
    """The (start, end) of each preemption on the host clock. Only the latest 65,536 are kept."""
    unavailable: Mapping[str, str] = attrs.field(hash=False)
    """For each field or counter that is `None`, the reason."""
    estimated: Mapping[str, str] = attrs.field(factory=dict, hash=False)
    """For each field that is not exact, the reason."""

    @property
    def states(self) -> dict[str, Timespec]:
        """The exclusive states by field name, leaving out any that could not be measured."""
        return {name: time for name in FIELDS if (time := getattr(self, name)) is not None}

    def __repr__(self) -> str:
        tasks = count(self.executed_tasks, "task")
        return f"<WorkerInfo over {self.total_time}: {tasks}; {summarise(self.states)}>"


@attrs.frozen(kw_only=True, repr=False)
class BusInfo:
    """One bus over one window. A copy counts in full in the window in which its end is seen."""

    start_time: Timespec
    total_time: Timespec
    transferred_bytes: int
    transfer_count: int
    transfer_time: Timespec
    """The sum of the copies' durations."""
    link_bytes: int | None = None
    """All bytes on the PCIe link in this direction, from the samples that ended in the window."""
    unavailable: Mapping[str, str] = attrs.field(factory=dict, hash=False)
    estimated: Mapping[str, str] = attrs.field(factory=dict, hash=False)

    def __repr__(self) -> str:
        copies = f"{size(self.transferred_bytes)} in {count(self.transfer_count, 'transfer')}"
        return f"<BusInfo over {self.total_time}: {copies}, busy for {self.transfer_time}>"


@attrs.frozen(kw_only=True, repr=False)
class TaskInfo:
    """The phases of one task, final after `wait_all()`. One that never happened is `None`."""

    worker_id: int | None = None
    submit_time: Timespec
    push_start_time: Timespec | None = None
    """When its dependencies were met, and it was handed to the scheduler."""
    push_end_time: Timespec | None = None
    pop_start_time: Timespec | None = None
    """When a worker began to take it from the scheduler."""
    pop_end_time: Timespec | None = None
    acquire_data_start_time: Timespec | None = None
    """When its data began to be copied to the worker's memory node."""
    acquire_data_end_time: Timespec | None = None
    start_time: Timespec | None = None
    """When its body began. On a GPU, start and end are its stream events on the host clock."""
    end_time: Timespec | None = None
    release_data_start_time: Timespec | None = None
    """When its data began to be released to the tasks that waited for it."""
    release_data_end_time: Timespec | None = None
    callback_start_time: Timespec | None = None
    """When the callbacks that were added before it ended began to run."""
    callback_end_time: Timespec | None = None
    preempted_time: Timespec | None = None
    """The part of its span in which another process held the GPU, or `None` if not measured."""
    kernel_time: Timespec | None = None
    """The part of its span in which one of its kernels was running, without preemption."""
    counters: Mapping[str, int | None] = attrs.field(factory=dict, hash=False)
    """CPU counters by name. It is empty if none were asked for."""
    unavailable: Mapping[str, str] = attrs.field(factory=dict, hash=False)
    """For `kernel_time` and for each counter, the reason if it is `None`."""
    instrumented: bool = False
    """Whether a kernel probe slowed it, so that its time is not its codelet's usual one."""
    launches: tuple[Launch, ...] = ()
    """Its kernel launches, if it was among the tasks chosen for the kernel probes."""

    def __repr__(self) -> str:
        if self.start_time is None or self.end_time is None:
            return "<TaskInfo: it has not run>"
        parts = [
            f"{self.end_time - self.start_time} on worker {self.worker_id}",
            f"{self.start_time - self.submit_time} after its submission",
            *([] if self.kernel_time is None else [f"kernels {self.kernel_time}"]),
            *([f"preempted for {self.preempted_time}"] if self.preempted_time else []),
            *(["instrumented"] if self.instrumented else []),
            *(f"{name} {value}" for name, value in self.counters.items()),
        ]
        return f"<TaskInfo: {', '.join(parts)}>"


def summarise(states: Mapping[str, Timespec]) -> str:
    """Describe the states that took any time, longest first."""
    longest = sorted(states.items(), key=lambda state: -state[1].ns)
    parts = [f"{name.removesuffix('_time')} {time}" for name, time in longest if time]
    return ", ".join(parts) or "no time"
