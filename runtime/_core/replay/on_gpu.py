"""Replays a graph that has CUDA tasks, as jobs that launch CUDA graphs.

In the first passes each CUDA task is a job of its own, which captures it. From then on they run in
segments, among any ordinary tasks. If one segment is the whole graph, each job runs many passes.
To the worker these are jobs like any other, so data is fetched, held and timed as usual.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

from stardial._core.dispatch import Dispatcher
from stardial._core.graph import Graph
from stardial._core.replay.as_jobs import JobGraph, JobReplay
from stardial._core.replay.gpu_tasks import BodyTask, Gpu, GpuTask, PrivateArrays
from stardial._core.replay.plan import Captured, Fold, Plan
from stardial._core.replay.program import flops_of
from stardial._core.replay.segments import Segment, arrange
from stardial._memory import coherence
from stardial._memory.access import CLOSE, RW, W
from stardial._memory.device_memory import DeviceMemory
from stardial._memory.interfaces.base import UNKNOWN
from stardial._memory.leases import bytes_needed
from stardial._memory.private import Private
from stardial._tasks.graph_launch import GraphLaunch
from stardial._tasks.nodes import Accesses, Continuation, InternalTask, Job, Node, TrackedData
from stardial.profiling._accounting.accounts import Accounts
from stardial.profiling._base.text import size

_JOB_NS = 20_000_000  # long enough to hide the cost of a job, and short enough to cancel
_MAX_TASKS_PER_JOB = 32_768
_LONG_TASK_NS = 200_000  # the launch of a longer task is hidden behind the task before it


class GpuProgram:
    """What every replay of one plan shares. Only the replay that is running changes it."""

    def __init__(
        self,
        plan: Plan,
        memories: Sequence[DeviceMemory],
        accounts: Accounts,
        no_graphs: str | None,
        new_private: Callable[[Private], TrackedData],
    ) -> None:
        """Prepare the tasks. `no_graphs` is a reason why none of them may be captured."""
        self.plan = plan
        ncpu = len(accounts.cpus)
        for_gpus = [t for t in plan.tasks if isinstance(t, Captured) and t.submission.mask >> ncpu]
        memory = min(memories, key=lambda each: _distance(for_gpus, each, ncpu))
        self.gpu = Gpu(memory, accounts.gpus[memory.node - 1], 1 << ncpu + memory.node - 1)
        self._other_gpus = (1 << ncpu + len(memories)) - (1 << ncpu) - self.gpu.bit
        producers = {
            producer for task in plan.tasks for _, producer in getattr(task, "captured_inputs", ())
        }
        reasons = {t: no_graphs or self._obstacle(t, t in producers) for t in for_gpus}
        chosen = [task for task in for_gpus if reasons[task] is None]
        if lack_of_room := _lack_of_room(chosen, memory):
            reasons, chosen = reasons | dict.fromkeys(chosen, lack_of_room), []
        self._obstacles: dict[Any, str | None] = reasons
        privates, warned = PrivateArrays(new_private), set[str]()
        self._bodies = {
            task: BodyTask(task, self.gpu, privates.of(task), flops_of(task, warned))
            for task in chosen
        }
        self.accesses: Accesses = plan.accesses | dict.fromkeys(privates.all.values(), W)
        self.accesses[TrackedData(UNKNOWN, "its graph", 0)] = CLOSE  # its replays take turns
        self._on_gpu: dict[Any, GpuTask] = {}
        self.pass_duration = 0
        """How long a pass lately took on the device, if one segment is the whole graph."""
        self.is_settled = False
        """Whether every task has been captured, or has been found to be an ordinary one."""
        self.jobs = self._arrange()

    def describe(self, task: object) -> str | None:
        """Return how a task runs, unless no GPU can run it."""
        member = self._bodies.get(task) if isinstance(task, Captured) else self._on_gpu.get(task)
        if obstacle := self._obstacles.get(task) or (member and member.obstacle):
            return f"runs as an ordinary task, because {obstacle}"
        if member is None:
            return None
        if member.is_captured:
            return "runs in a CUDA graph"
        return "will be captured into a CUDA graph in the first passes"

    def is_out_of_date(self) -> bool:
        """Return whether the next pass needs other jobs than the last."""
        return not self.is_settled or self.gpu.has_new_obstacle

    def update(self) -> None:
        """Arrange the jobs anew. None of the graph's work may be on the device."""
        for task, body in self._bodies.items():
            body.measure()
            if body.duration > _LONG_TASK_NS and task.submission.mask & self._other_gpus:
                body.obstacle = body.obstacle or "it is long enough to gain more from several GPUs"
        self.jobs = self._arrange()

    def _arrange(self) -> JobGraph:
        on_gpu: dict[Any, GpuTask] = {t: b for t, b in self._bodies.items() if b.obstacle is None}
        for task in self.plan.tasks:
            if isinstance(task, Fold) and all(member in on_gpu for member in task.members):
                on_gpu[task] = GpuTask(task, task.accesses, 0.0)
        self._on_gpu, self.gpu.has_new_obstacle = on_gpu, False
        self.is_settled = all(member.is_captured for member in on_gpu.values())
        self.pass_duration = 2 * sum(member.duration for member in on_gpu.values())
        return arrange(self.plan, self.gpu, on_gpu) if on_gpu else JobGraph(self.plan)

    def _obstacle(self, task: Captured, is_producer: bool) -> str | None:
        submission = task.submission
        assert submission.cuda is not None
        special = submission.special
        if submission.cuda.arrays == "jax":
            return "JAX launches its work from threads of its own"
        if is_producer:
            return "another task takes its result; write to a handle instead"
        if task.earlier_inputs or task.captured_inputs or (special and special.results):
            return "it takes the result of a task; pass a handle instead"
        if any(data.interface.checks_writes and m.writes for data, m in task.accesses.items()):
            return "it writes data that is not a plain array"
        if not submission.mask & self.gpu.bit:
            return f"{self.gpu.memory.name}, which has the graph's other data, cannot run it"
        return None


def _distance(tasks: Sequence[Captured], memory: DeviceMemory, ncpu: int) -> tuple[int, int]:
    """Return the number of tasks that a GPU cannot run, and the bytes that it lacks for them."""
    # A mask has a bit for each worker. The GPUs' workers follow the CPUs', in order of node.
    refused = sum(not (task.submission.mask >> (ncpu + memory.node - 1)) & 1 for task in tasks)
    used = {data for task in tasks for data in task.accesses}
    return refused, sum(coherence.missing_bytes(data, memory.bit) for data in used)


def _lack_of_room(tasks: Sequence[Captured], memory: DeviceMemory) -> str | None:
    used: Accesses = {data: RW for task in tasks for data in task.accesses}
    used.update({fold.data: RW for task in tasks for fold in task.folds.values()})
    privates = PrivateArrays(lambda each: TrackedData(each.new_interface(), "", 0))
    used.update({data: RW for task in tasks for data in privates.of(task).values()})
    if (needed := bytes_needed(used, [], memory, False)) <= memory.pool.limit:
        return None
    return (
        f"the graph's data takes {size(needed)}, and {memory.name} holds {size(memory.pool.limit)}"
    )


@functools.lru_cache(256)
def _caller_at(file: str, name: str, line: int) -> Callable[..., Any]:
    """Return a function like `operator.call`, whose frame is on a line of the user's code.

    A profile gives each kernel the line that launched it, and a worker's stack has no line of the
    user's.
    """
    template = (lambda function, *args: function(*args)).__code__
    moved = template.replace(co_filename=file, co_name=name, co_qualname=name, co_firstlineno=line)
    return FunctionType(moved, {})


class GpuReplay(JobReplay):
    def __init__(
        self, graph: Graph, dispatcher: Dispatcher, program: GpuProgram, passes: int
    ) -> None:
        super().__init__(graph, dispatcher, program.plan, program.jobs, passes, program.accesses)
        self._program = program
        self._call: Callable[..., Any] = operator.call
        self._join = 0
        """The number of the step that follows all the passes with an earlier arrangement."""

    def submit(self, caller: Any) -> None:
        code = caller.f_code
        self._call = _caller_at(code.co_filename, code.co_qualname, caller.f_lineno)
        super().submit(caller)

    def _continue(self, node: Continuation) -> None:
        program = self._program
        program.gpu.call_from_replay = self._call
        for job in self._batches.get(node, (None, ()))[1]:
            if type(job) is Job and type(job.result) is GraphLaunch and job.timing is not None:
                program.pass_duration = (job.timing.end - job.timing.start) // job.result.passes
        if self._batches.keys() <= {node} and not self.is_stopped:
            if program.is_out_of_date():
                program.update()
            if self._jobs is not program.jobs:
                with self.graph.lock:
                    self._switch_to(program.jobs)
        super()._continue(node)

    def _switch_to(self, jobs: JobGraph) -> None:
        if self._latest:
            follows, self._join = str(self._last_numbers()), self._next_number()
            if self.graph.listener is not None:
                self.graph.listener.replay_step(self._join, follows, self.submitted)
        self._jobs, self._latest = jobs, []

    def _start_number(self) -> int:
        return self._join or self.first_step

    def _last_numbers(self) -> list[int]:
        return super()._last_numbers() or [self._start_number()]

    def _wants_a_batch(self) -> bool:
        must_drain = bool(self._batches) and self._program.is_out_of_date()
        return not must_drain and super()._wants_a_batch()

    def _make_passes(self, nodes: list[Node], clean_ups: list[InternalTask]) -> int:
        program, (first, *others) = self._program, self._jobs.plan.tasks
        if not program.is_settled:
            nodes += self._make_pass(clean_ups)
            return 1
        if others or not isinstance(first, Segment):
            return super()._make_passes(nodes, clean_ups)
        limit = min(self._passes_left(), _MAX_TASKS_PER_JOB // len(first.chain.members))
        passes = max(1, min(limit, _JOB_NS // max(1, program.pass_duration)))
        self._jobs.as_captured[0] = first.chain.for_passes(passes, lambda: self.is_stopped)
        nodes += self._make_pass(clean_ups)
        self._jobs.as_captured[0] = first.submission  # or the graph would keep this replay alive
        return passes

    def _number_for(self, task: object) -> int:
        return self._next_number(len(task.chain.codelets) if isinstance(task, Segment) else 1)
