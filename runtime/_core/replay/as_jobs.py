"""Replays any captured graph, by making a job of each task in each pass.

The jobs are scheduled, timed and traced like any others, and may run on GPUs. What is saved is the
checking of arguments and the search for dependencies. The maintenance thread makes them in batches
of whole passes, and keeps two batches in the graph, so the workers never wait for it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from stardial._core.dispatch import Dispatcher
from stardial._core.graph import Graph
from stardial._core.groups import new_reduction
from stardial._core.replay import order
from stardial._core.replay.execution import Execution
from stardial._core.replay.plan import Captured, Fold, Plan
from stardial._memory.private import Private
from stardial._tasks.late import replace
from stardial._tasks.nodes import (
    NO_ACCESSES,
    READY,
    RELEASED,
    Accesses,
    Continuation,
    Group,
    InternalTask,
    Job,
    Join,
    Node,
    Special,
    Submission,
    add_edge,
)

_BATCH = 256  # tasks, unless one pass has more
_BATCHES_IN_FLIGHT = 2


class JobGraph:
    """What every replay of one plan shares."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.predecessors = order.predecessors(plan.uses())
        self.as_captured: list[Submission | None] = []
        """Each task's submission, unless every execution needs a new one."""
        self.index_of = {task: index for index, task in enumerate(plan.tasks)}
        for task, before in zip(plan.tasks, self.predecessors, strict=True):
            if isinstance(task, Captured):
                before += [self.index_of[producer] for _, producer in task.captured_inputs]
                arguments = task.submission.args[: task.data_arguments]
                is_reusable = not task.privates and list not in map(type, arguments)
                self.as_captured.append(task.submission if is_reusable else None)
            else:
                members = getattr(task, "members", ())  # those in a CUDA graph fold for themselves
                before += [self.index_of[each] for each in members if each in self.index_of]
                self.as_captured.append(None)


class JobReplay(Execution):
    def __init__(
        self,
        graph: Graph,
        dispatcher: Dispatcher,
        plan: Plan,
        jobs: JobGraph,
        passes: int,
        accesses: Accesses,
    ) -> None:
        """Prepare to replay `plan` by making `jobs`, in which some of its tasks may be joined."""
        super().__init__(graph, plan, passes, accesses)
        self._dispatcher = dispatcher
        self._jobs = jobs
        self._passes_made = 0
        self._latest: list[Node] = []
        """The nodes of the last pass that was made."""
        self._first: Continuation | None = Continuation(self._continue)
        self._batches: dict[Continuation, tuple[range, list[Node]]] = {}
        """The passes and the nodes of each batch in flight, by the node that follows them."""

    def is_complete(self) -> bool:
        return self._first is None

    def stop(self) -> Sequence[Job]:
        self.is_stopped = True
        return [job for _, jobs in self._batches.values() for job in jobs if type(job) is Job]

    def end(self) -> None:
        super().end()
        self._first, self._latest = None, []

    def note_pass(self, job: Job, error: BaseException) -> None:
        for passes, jobs in list(self._batches.values()):
            if jobs == [job]:
                self._note_pass(error, passes.start, len(passes))
            elif job in jobs:
                self._note_pass(error, passes[jobs.index(job) * len(passes) // len(jobs)])

    def _owns(self, job: Job) -> bool:
        return any(job in jobs for _, jobs in self._batches.values())

    def _passes_left(self) -> int:
        return self.passes - self._passes_made

    def _last_numbers(self) -> list[int]:
        return [job.number for job in self._latest]

    def _start_tasks(self) -> None:
        first = self._first
        assert first is not None
        self._wait_for(first)
        first.state = READY
        self.graph.maintenance_queue.put(lambda: self._continue(first))

    def _wait_for(self, node: Continuation) -> None:
        node.mask = self.graph.maintenance_bit
        self.graph.active[node] = None
        add_edge(node, self.job)

    def _continue(self, node: Continuation) -> None:
        """Replace a batch that has ended. After Ctrl-C it may be called twice for one node."""
        graph = self.graph
        if (listener := graph.listener) is not None:
            listener.apply_backpressure()
        with graph.lock:
            self._first = None
            self._batches.pop(node, None)
            self._make_batches()
        self._dispatcher.release_step(node)

    def _make_batches(self) -> None:
        """This loop has a function of its own for the reason that `interrupts.py` gives."""
        while self._wants_a_batch():
            self._make_batch()

    def _wants_a_batch(self) -> bool:
        has_more = self._passes_made < self.passes and self.plan.tasks and not self.is_stopped
        return bool(has_more) and len(self._batches) < _BATCHES_IN_FLIGHT

    def _make_batch(self) -> None:
        graph, end = self.graph, Continuation(self._continue)
        nodes: list[Node] = []
        clean_ups: list[InternalTask] = []
        first = self._passes_made
        self._passes_made += self._make_passes(nodes, clean_ups)
        self._batches[end] = range(first, self._passes_made), nodes
        self._wait_for(end)
        for node in nodes:
            if node.successors is None:
                add_edge(node, end)
        unblocked_barriers = [each for each in nodes if type(each) is Join and not each.blockers]
        for node in nodes:
            if type(node) is Job:
                graph.enter_replayed(node)
        for node in unblocked_barriers:
            graph.release(node)
        for clean_up in clean_ups:
            graph.enter_own(clean_up)
        graph.wake_workers(sum([node.state == READY for node in nodes]))

    def _make_passes(self, nodes: list[Node], clean_ups: list[InternalTask]) -> int:
        """Add the nodes of one batch to the lists, and return how many passes they make."""
        passes = min(self._passes_left(), max(1, _BATCH // len(self._jobs.plan.tasks)))
        for _ in range(passes):
            nodes += self._make_pass(clean_ups)
        return passes

    def _start_number(self) -> int:
        """Return the number of the step that a task follows in the trace, if it follows no task."""
        return self.first_step

    def _number_for(self, task: object) -> int:
        return self._next_number()

    def _make_pass(self, clean_ups: list[InternalTask]) -> list[Node]:
        submitted = self.submitted if self.graph.accounts.enabled else None
        previous, listener, shared = self._latest, self.graph.listener, self._jobs
        groups: dict[Fold, Group] = {}
        nodes: list[Any] = []
        for index, task in enumerate(shared.plan.tasks):
            node: Job | Join
            if isinstance(task, Captured):
                node = Job(shared.as_captured[index] or _for_one_execution(task, groups))
                if task.submission.special or task.earlier_inputs or task.captured_inputs:
                    inputs = [(p, nodes[shared.index_of[t]]) for p, t in task.captured_inputs]
                    node.inputs = task.earlier_inputs + inputs
            elif isinstance(task, Fold):
                node = self._fold(groups.pop(task), clean_ups)
            else:
                node = Join(NO_ACCESSES)
            node.number = self._number_for(task)
            earlier = [
                nodes[n] if n < index else previous[n]
                for n in shared.predecessors[index]
                if previous or n < index
            ]
            for other in earlier:
                if other.state != RELEASED:
                    add_edge(other, node)
            if listener is not None:
                numbers = list({other.number for other in earlier}) or [self._start_number()]
                node.follows = numbers[0] if len(numbers) == 1 else str(numbers)
            if type(node) is Job:
                node.submitted = submitted
            elif listener is not None:
                listener.replay_step(node.number, node.follows, self.submitted)
            nodes.append(node)
        self._latest = nodes
        return nodes

    def _fold(self, group: Group, clean_ups: list[InternalTask]) -> Job:
        fold, *others = self.graph.folds.make(group)
        assert isinstance(fold, Job)
        for step in others:
            assert isinstance(step, InternalTask)
            step.after = fold
            clean_ups.append(step)
        return fold


def _for_one_execution(task: Captured, groups: dict[Fold, Group]) -> Submission:
    """Copy a submission, with lists of its own, and with this pass's partial results."""
    original, accesses = task.submission, task.accesses.copy()
    privates = {each: Private(each.data, each.mode) for each in task.privates}
    for private, fold in task.folds.items():
        if fold not in groups:
            groups[fold] = new_reduction(fold.data, fold.mode)
            groups[fold].rank = fold.rank
        group = groups[fold]
        assert group.token is not None
        accesses[group.token], privates[private].partials = fold.mode, group.partials

    def renew(item: Any) -> Any:
        return privates[item] if type(item) is Private else item

    count = task.data_arguments
    made = original.with_arguments(replace(original.args, count, renew), original.kwargs)
    made.accesses, made.operands = accesses, replace(original.operands, count, renew)
    if original.special is not None:
        made.special = Special()
        made.special.privates, made.special.results = [*privates.values()], original.special.results
    return made
