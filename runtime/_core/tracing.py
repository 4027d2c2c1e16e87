"""Records each task, and each other step of the task graph, in the trace.

The graph forgets a node when it ends, but a profile needs every dependency, including those that
were already met at submission. So each piece of data also keeps a `history`: the number of its last
writer, followed by the numbers of the readers since.
"""

from collections.abc import Callable
from typing import Any, Final

from stardial._memory.access import AccessMode
from stardial._memory.boxes import BoxMap
from stardial._tasks.failure import describe_error
from stardial._tasks.graph_launch import GraphLaunch
from stardial._tasks.nodes import InternalTask, Job, Node, Step, TrackedData
from stardial.profiling._accounting.accounts import Accounts
from stardial.profiling._accounting.loop_meter import ReplayedTasks
from stardial.profiling._format.codes import CANCELLED, FAILED, ON_CPU, ON_CUDA, SUCCEEDED
from stardial.profiling._format.events.chain import SHORTEST, ChainEvent
from stardial.profiling._format.events.counter import CounterEvent
from stardial.profiling._format.events.replayed import ReplayedEvent
from stardial.profiling._format.events.step import StepEvent
from stardial.profiling._format.events.wait import WaitEvent
from stardial.profiling._format.json_text import json_set
from stardial.profiling._format.timing import NOT_MEASURED, TaskTiming
from stardial.profiling._recording.writer import TraceWriter

# Compiled code finds a `Final` of its own module without a lookup.
_json_set: Final[Any] = json_set
_GRAPH_LAUNCH: Final[Any] = GraphLaunch
_SHORTEST: Final[int] = SHORTEST

_MAX_READERS: Final = 256
"""With more readers than this, one "join" step replaces them, so that a history stays small."""


class Tracer:
    """The graph's listener. Only `apply_backpressure` is called without the graph's lock."""

    def __init__(
        self, trace_writer: TraceWriter, accounts: Accounts, next_number: Callable[[], int]
    ) -> None:
        self._trace_writer = trace_writer
        self._tasks = trace_writer.tasks
        self._accounts = accounts
        self._cpus = (1 << len(accounts.cpus)) - 1
        self._next_number = next_number

    def apply_backpressure(self) -> None:
        """Delay the calling submitter if the writer is behind. Called every few hundred tasks."""
        self._trace_writer.keep_up()

    def entered(self, node: Node) -> None:
        """Note that a node is entering the graph. Jobs with no data or inputs are left out."""
        # Once compiled, an `int` would be boxed again for each list that it is put in.
        number: Any = node.number
        earlier: list[Any] = []
        for data, mode in node.accesses.items():
            history: list[Any] = data.history
            if data.slicing is not None:
                self._follow_slice(number, data, mode, data.slicing.history, earlier)
            elif not mode.exclusive:
                if history[0]:
                    earlier.append(history[0])
                history.append(number)
                if len(history) > _MAX_READERS:
                    data.history = [history[0], self._join(data, history[1:])]
                if mode.commutes:  # The steps around its group begin and end the chain.
                    self._extend_chain(number, data)
            else:
                has_readers = len(history) > 1
                if history[0] and (mode.reads or not has_readers):
                    earlier.append(history[0])
                while len(history) > 1:
                    earlier.append(history.pop())
                history[0] = number
                if mode.reads and not has_readers and type(node) is Job:
                    self._extend_chain(number, data)
                else:
                    data.chain = 0
        if type(node) is Job:
            if node.inputs is not None:
                earlier += _inputs_of(node)
        elif type(node) is InternalTask and node.after is not None:
            earlier.append(node.after.number)
        if earlier:
            node.follows = earlier[0] if len(earlier) == 1 else _json_set(earlier)

    def task_ended(self, job: Job) -> None:
        """Note that a job and its callbacks have ended."""
        submitted: Any = job.submitted  # An `int` would be boxed again, as in `entered`.
        if submitted is None:
            return
        if type(job.result) is _GRAPH_LAUNCH:
            self._graph_ended(job, submitted, job.result)
            return
        if job.probed is not None and job.probed.counts is not None:
            for name, value in job.probed.counts.values.items():
                if value is not None:
                    self._trace_writer.add(CounterEvent(job.number, name, value))
        outcome, error = SUCCEEDED, None
        if job.error is not None:
            outcome = CANCELLED if job.cancelled else FAILED
            error = None if job.cancelled else describe_error(job.error)
        mask, cpus = job.mask, self._cpus
        self._tasks.add(
            id=job.number,
            name=job.name,
            runs_on=ON_CPU if mask <= cpus else ON_CUDA | (mask & cpus and ON_CPU),
            follows=job.follows,
            submit=submitted,
            ready=job.push_start,
            pushed=job.push_end,
            released=job.released,
            timing=job.timing,
            priority=job.rank >> 1,
            outcome=outcome,
            error=error,
            callback=job.callback_span,
        )

    def step_ended(self, step: Step) -> None:
        self._step(step.number, step.kind, step.label, step.follows, step.submitted, step.ready)

    def replay_step(self, number: int, follows: int | str | None, submitted: int) -> None:
        """Note that a replay has begun, has passed a barrier, or has ended."""
        self._step(number, "replay", None, follows, submitted, self._accounts.clock())

    def replayed(self, number: int, follows: int, submitted: int, tasks: ReplayedTasks) -> None:
        """Note some tasks that a native loop has run."""
        start, end = tasks.start, tasks.end
        self._trace_writer.add(ReplayedEvent(number, tasks.executed))
        self._tasks.add(
            id=number,
            name=tasks.name,
            runs_on=ON_CPU,
            follows=follows,
            submit=submitted,
            ready=start,
            pushed=start,
            released=end,
            timing=TaskTiming(
                tasks.worker, start, start, start, start, end, end,
                NOT_MEASURED, tasks.flops, NOT_MEASURED,
            ),
            outcome=SUCCEEDED if tasks.error is None else FAILED,
            error=tasks.error,
        )  # fmt: skip

    def waited(self, since: int, node: Node | None) -> None:
        """Note that the program has waited for a node, or for all of them if `node` is `None`."""
        if isinstance(node, Step):
            return  # an acquire's own record says that the program waited
        number = self._next_number()
        follows = None if node is None else node.number
        kind = "wait_all" if node is None else "wait"
        self._step(number, kind, None, follows, since, self._accounts.clock())

    def body_waited(self, job: Job, worker_bit: int, since: int, node: Node | None) -> None:
        """Note that a job's body has waited for a node, which is `None` if it gave up."""
        # A GPU task is timed on its stream, so a wait in its body is not part of its time.
        if job.submitted is not None and worker_bit & self._cpus:
            awaited = None if node is None else node.number
            self._trace_writer.add(WaitEvent(job.number, awaited, since, self._accounts.clock()))

    def _extend_chain(self, number: Any, data: TrackedData) -> None:
        """Count a task in its data's chain, which is recorded each time that it has doubled."""
        data.chain = length = data.chain + 1
        if length >= _SHORTEST and not length & (length - 1) and self._accounts.enabled:
            self._trace_writer.add(ChainEvent(number, data.name, length))

    def _graph_ended(self, job: Job, submitted: int, launch: GraphLaunch) -> None:
        """Add a chain of rows, one for each codelet. The last has the job's number."""
        assert job.timing is not None
        number, follows = job.number - len(launch.codelets), job.follows
        ready, pushed = job.push_start, job.push_end
        for codelet, timing in zip(launch.codelets, launch.divide(job.timing), strict=True):
            number += 1
            self._trace_writer.add(ReplayedEvent(number, codelet.tasks * launch.passes))
            self._tasks.add(
                id=number,
                name=codelet.name,
                runs_on=ON_CUDA,
                follows=follows,
                submit=submitted,
                ready=ready,
                pushed=pushed,
                released=job.released if number == job.number else timing.release,
                timing=timing,
                priority=job.rank >> 1,
                outcome=SUCCEEDED,
            )
            follows, ready, pushed = number, timing.popped, timing.popped

    def _follow_slice(
        self,
        number: int,
        data: TrackedData,
        mode: AccessMode,
        histories: BoxMap[tuple[int, ...]],
        earlier: list[int],
    ) -> None:
        box = data.extent()
        for history in histories.values(box):
            users = history if mode.exclusive else history[:1]
            earlier += [user for user in users if user and user != number]
        if mode.exclusive:
            histories.assign(box, (number,))
            return
        joined: dict[tuple[int, ...], int] = {}

        def with_reader(history: tuple[int, ...]) -> tuple[int, ...]:
            if len(history) < _MAX_READERS:
                return (*history, number)
            if history not in joined:
                joined[history] = self._join(data, [*history[1:]])
            return history[0], joined[history], number

        histories.update(box, with_reader)

    def _join(self, data: TrackedData, readers: list[int]) -> int:
        number, now = self._next_number(), self._accounts.clock()
        self._step(number, "join", data.name, str(readers), now, now)
        return number

    def _step(
        self,
        number: int,
        kind: str,
        data: str | None,
        follows: int | str | None,
        submitted: int,
        ready: int,
    ) -> None:
        if self._accounts.enabled:
            end = self._accounts.clock()
            self._trace_writer.add(StepEvent(number, kind, data, follows, submitted, ready, end))


def _inputs_of(job: Job) -> list[int]:
    """Return the numbers of the nodes that a job waits for other than through its data."""
    numbers = [producer.number for _, producer in job.inputs or ()]
    special = job.submission.special
    for result in () if special is None else special.results:
        if result.step is not None and result.step.number:
            numbers.append(result.step.number)
    return numbers
