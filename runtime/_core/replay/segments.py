"""Joins captured CUDA tasks into *segments*, each of which is one CUDA graph and one job.

A segment is a chain, in the order of capture. A GPU worker has one stream, so its tasks would run
one at a time anyway, and a chain is the shape of graph that the driver launches fastest.

Tasks are joined across the ordinary tasks between them, unless they depend on those:

    gpu1  cpu1(after gpu1)  gpu2  gpu3(after cpu1)     ->     [gpu1 gpu2]  cpu1  [gpu3]
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from stardial._core.replay import order
from stardial._core.replay.as_jobs import JobGraph
from stardial._core.replay.gpu_tasks import Gpu, GpuTask, holders_of, same_places
from stardial._core.replay.plan import Barrier, Captured, Fold, Plan
from stardial._memory.access import R
from stardial._tasks.errors import note_origin
from stardial._tasks.graph_launch import CodeletShare, GraphLaunch
from stardial._tasks.nodes import Special, Submission, nothing
from stardial.workers._device import CudaBody
from stardial.workers._graphs import Launcher

_MAX_TASKS = 4096
_MAX_NS = 50_000_000  # a job cannot be cancelled once it is on the device
_MAX_NS_IF_MIXED = 1_000_000  # a task that follows one of a segment's tasks waits for them all
_RECORDINGS_PER_LAUNCH = 128  # with fewer, the launch itself adds to the cost of each


class Segment(Captured):
    """Stands for a chain among the tasks of a pass."""

    def __init__(self, chain: Chain) -> None:
        submission = chain.for_passes(1, bool)
        super().__init__(submission, len(submission.operands), [], [], chain.accesses)
        self.chain = chain


class Chain:
    """Some CUDA tasks that one job runs, one after another."""

    def __init__(self, gpu: Gpu, members: Sequence[GpuTask]) -> None:
        accesses = order.combined([member.accesses for member in members])
        for member in members:  # an array with no elements may have been left out
            accesses.update(
                {d: R for d in member.accesses if not (d.parent or d in accesses) and not d.nbytes}
            )
        self.members = members
        self.accesses = accesses
        self.codelets = _shares(members)
        self._gpu = gpu
        self._holders = holders_of(accesses)
        self._places: list[object] = []
        self._launchers: dict[int, Launcher] = {}
        """Its CUDA graphs, by the number of passes in each."""
        self._jobs, self._next_timed_job = 0, 1
        self._has_new_times = False

    def for_passes(self, passes: int, is_stopped: Callable[[], bool]) -> Submission:
        """Return the submission of a job that runs the chain so many times."""
        tasks, flops = [each.task for each in self.members], sum(c.flops for c in self.codelets)
        given = [task.submission for task in tasks if isinstance(task, Captured)]
        name = tasks[0].name if len(self.codelets) == 1 else "CUDA graph"
        rank = max([each.rank for each in given], default=0)
        operands = [*self.accesses][:1]  # without any, a lease would hold no data
        made = Submission(name, nothing, operands, {}, self._gpu.bit, None, rank, self.accesses)
        made.cuda = CudaBody(functools.partial(self._run, passes, is_stopped), "numba")
        made.operands, made.flops = operands, lambda *_: flops * passes
        if any(data.irregular for data in self.accesses):
            made.special = Special()
        return made

    def _run(self, passes: int, is_stopped: Callable[[], bool], *views: object) -> Any:
        if passes == len(self.members) == 1 and not self.members[0].is_captured:
            return self._run_member(self.members[0], alone=True)
        is_timed, done = self._is_due_for_timing(), 0
        while done < passes and not (done and is_stopped()):
            if self._is_current() and (done or not is_timed):
                self._launch(passes - done)
                done = passes
            else:
                for member in self.members:
                    self._run_member(member, alone=False)
                done += 1
        gaps = self._gpu.account.count_body_as(done * len(self.members))
        return GraphLaunch(self.codelets, done, gaps)

    def _is_due_for_timing(self) -> bool:
        """Return whether this job's first pass should launch and time each task on its own.

        The codelets' shares of the time come from such passes, which grow ever rarer.
        """
        self._jobs += 1
        if self._has_new_times and all(member.measure() for member in self.members[::-1]):
            self.codelets, self._has_new_times = _shares(self.members), False
        if len(self.codelets) == 1 or self._has_new_times or self._jobs < self._next_timed_job:
            return False
        self._next_timed_job, self._has_new_times = 8 * self._jobs, True
        return True

    def _run_member(self, member: GpuTask, alone: bool) -> Any:
        try:
            return member.run(alone)
        except BaseException as error:
            if isinstance(member.task, Captured):
                note_origin(error, member.task.submission)
            raise
        finally:
            self._gpu.has_new_obstacle |= member.obstacle is not None

    def _is_current(self) -> bool:
        places = self._gpu.places(self._holders)
        if not same_places(self._places, places):
            self._places, self._launchers = [], {}
            if not all([member.is_current() for member in self.members]):  # noqa: C419
                return False
            self._places = places
        return True

    def _launch(self, passes: int) -> None:
        recordings = sum([len(member.recordings) for member in self.members])
        for size in (max(1, _RECORDINGS_PER_LAUNCH // max(1, recordings)), 1):
            launches, passes = divmod(passes, size)
            if launches and size not in self._launchers:
                chained = [each for member in self.members for each in member.recordings] * size
                self._launchers[size] = self._gpu.recorder.chain(chained)
            for _ in range(launches):
                self._launchers[size](self._gpu.call_from_replay)


def arrange(plan: Plan, gpu: Gpu, on_gpu: Mapping[Any, GpuTask]) -> JobGraph:
    """Return the jobs of a pass, in which the tasks of `on_gpu` are in segments."""
    tasks = [task for task in plan.tasks if type(task) is not Barrier]
    is_mixed = len(on_gpu) < len(tasks)
    if is_mixed:
        levels = _levels(plan, on_gpu)
        tasks.sort(key=lambda task: (levels[task], task not in on_gpu))
    limit = _MAX_NS_IF_MIXED if is_mixed else _MAX_NS

    groups: list[Any] = []
    duration = 0
    for task in tasks:
        member, last = on_gpu.get(task), groups[-1] if groups else None
        if member is None:
            groups.append(task)
        elif (
            type(last) is list
            and member.is_captured
            and last[0].is_captured
            and len(last) < _MAX_TASKS
            and duration + member.duration <= limit
        ):
            last.append(member)
            duration += member.duration
        else:
            groups.append([member])
            duration = member.duration
    joined = Plan()
    joined.tasks = [Segment(Chain(gpu, each)) if type(each) is list else each for each in groups]
    joined.mask, joined.inputs, joined.results = plan.mask, plan.inputs, plan.results
    joined.data = plan.data
    joined.close()
    return JobGraph(joined)


def _levels(plan: Plan, on_gpu: Mapping[Any, GpuTask]) -> dict[object, int]:
    """Count, for each task, the returns from ordinary tasks to the GPU that must come before it."""
    uses = [
        [order.Use(data, mode.writes) for data, mode in on_gpu.get(task, task).accesses.items()]
        for task in plan.tasks
    ]
    levels: dict[object, int] = {}
    ordinary = {task for task in plan.tasks if task not in on_gpu and type(task) is not Barrier}
    for index, before in enumerate(order.predecessors(uses)):
        task = plan.tasks[index]
        earlier: list[object] = [plan.tasks[n] for n in before if n < index]
        if isinstance(task, Fold):
            earlier += task.members
        elif isinstance(task, Captured):
            earlier += [producer for _, producer in task.captured_inputs]
        levels[task] = max(
            [levels[each] + (each in ordinary and task not in ordinary) for each in earlier],
            default=0,
        )
    return levels


def _shares(members: Sequence[GpuTask]) -> list[CodeletShare]:
    shares: dict[str, CodeletShare] = {}
    for member in members:
        name = member.task.name
        _, tasks, duration, flops = shares.get(name, (name, 0, 0, 0.0))
        shares[name] = CodeletShare(
            name, tasks + 1, duration + member.duration, flops + member.flops
        )
    return list(shares.values())
