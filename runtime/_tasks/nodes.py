"""The nodes of the task graph, and the data that orders them.

A `Job` is one execution of a task, and a `Step` is any other node: a user's `Acquire`, or one of
the runtime's own `InternalTask`s. Nodes and data refer to each other, so they share this module.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextvars import Context
from typing import Any, Final, TypeAlias

from stardial._memory.access import AccessMode
from stardial._memory.boxes import BoxMap
from stardial._memory.data import Data
from stardial._memory.interfaces.base import DataInterface
from stardial._memory.private import Partials, Private
from stardial._tasks.failure import Failure
from stardial.profiling._base.errors import StardialError
from stardial.profiling._base.wait_queue import WaitQueue
from stardial.profiling._format.timing import TaskTiming
from stardial.workers._call import Call
from stardial.workers._device import CudaBody
from stardial.workers._probe_results import ProbeResults

BLOCKED: Final = 0
READY: Final = 1
RUNNING: Final = 2
RELEASED: Final = 3
"""The node has left the graph, and no longer holds up its data or its successors."""
CAPTURED: Final = 4
"""The job was recorded for replay, and never enters the graph itself."""


class TrackedData(Data):
    """Data together with its place in the task graph. The graph's lock guards what this class adds.

    Tasks refer to this and not to its `Handle`, so that the runtime can notice when the program
    drops the handle.
    """

    __slots__ = (
        "chain", "children", "depth", "failure", "gpu_uses", "gpu_writes", "group", "history",
        "holder", "irregular", "is_seen_by_program", "owner", "readers", "slicing", "unusable",
        "was_split_on_gpu", "writer", "written_by",
    )  # fmt: skip

    def __init__(self, interface: DataInterface, name: str, valid: int) -> None:
        super().__init__(interface, name, valid)
        self.writer: Node | None = None
        """The last writer that was submitted, until it ends."""
        self.readers: dict[Node, None] = {}
        """The readers that were submitted after that writer, until they end."""
        self.failure: Failure | None = None
        """Set if its last writer failed. Its readers then fail too."""
        self.unusable: str | None = None
        """The reason why no task may be submitted on it, if there is one."""
        self.children: list[TrackedData] = []
        """Its parts, while it is partitioned."""
        self.depth = 0
        """The number of partitions between it and the data that was registered."""
        self.history = [0]
        """For the trace: the number of its last writer, then those of the readers since."""
        self.chain = 0
        """For the trace: how many tasks in a row have changed it, with no other use between."""
        self.written_by = 0
        """For `lws`: the bit of the worker that was last given a job that writes it."""
        self.gpu_uses = self.gpu_writes = 0
        """For `dmda`: how many unfinished jobs that a GPU could run use it, and write it."""
        self.irregular = self.needs_old_contents or len(interface.buffers) != 1
        """Whether its tasks must take the general path. It is never cleared.

        That is so unless it is a whole array on the host that is used only with `R`, `W` and `RW`.
        """
        self.owner: TrackedData | None = None
        """For a slice, the same as `parent`."""
        self.slicing: Slicing | None = None
        """An array and its slices share it, in place of `writer`, `readers` and `history`."""
        self.group: Group | None = None
        """The open group of `COMMUTE` or `REDUX` tasks on it, unless it has `slicing`."""
        self.holder: Callable[[], object] | None = None
        """For a large temporary, returns its handle, or `None` once that has been dropped."""
        self.is_seen_by_program = interface.owned_by_user
        """Whether its contents still matter once the program has dropped its handle."""
        self.was_split_on_gpu = False

    def check_usable(self) -> None:
        if self.unusable is not None:
            raise StardialError(f"handle {self.name!r} {self.unusable}")
        if self.owner is not None:
            self.owner.check_usable()


class Slicing:
    """What the graph knows of each element of an array that has been sliced."""

    def __init__(
        self, shape: tuple[int, ...], users: tuple[Any, ...], history: tuple[int, ...]
    ) -> None:
        self.users: BoxMap[tuple[Any, ...]] = BoxMap(shape, users)
        self.history: BoxMap[tuple[int, ...]] = BoxMap(shape, history)
        self.groups: BoxMap[tuple[Any, ...]] = BoxMap(shape, ())
        self.failures: BoxMap[Failure | None] | None = None
        """Replaces the array's `failure` once that differs between its elements."""


class Group:
    """Consecutive tasks that use some data with `COMMUTE`, or with one kind of `REDUX`."""

    def __init__(self, data: TrackedData, mode: AccessMode) -> None:
        self.data = data
        self.mode = mode
        self.last: Job | None = None
        """For `COMMUTE`, the member that most recently began to wait for its turn."""
        self.token: TrackedData | None = None
        """For `REDUX`, what the members access in place of the data."""
        self.partials: Partials | None = None
        self.rank = 0
        """The rank of its fold, which is at least that of every member."""
        self.to_enter: list[Job | InternalTask] = []
        """The nodes that open or close it, until they are in the graph."""


class Result:
    """The data that a task's result becomes when the task is passed in the place of a handle."""

    def __init__(self, data: TrackedData) -> None:
        self.data = data
        self.step: InternalTask | None = None
        """The step that examines the result. The data's interface is unknown until it has run."""
        self.failure: Failure | None = None
        """Set if the task failed."""
        self.refusal: str | None = None
        """Says why the result cannot be data, if it cannot."""
        self.is_written = False


class Special:
    """What only a submission with irregular data needs."""

    def __init__(self) -> None:
        self.privates: list[Private] = []
        self.results: list[Result] = []
        self.commutes = False
        self.turns: list[Group] = []
        """The `COMMUTE` groups whose queues the job has yet to join."""
        self.fold: tuple[TrackedData, TrackedData, Partials] | None = None
        """For a fold: the handle's data, the group's token and its partial results."""


Accesses: TypeAlias = dict[TrackedData, AccessMode]
Operands: TypeAlias = Sequence[Any]
"""Each is a `TrackedData` or a `Private`, or a list of those."""
NO_ACCESSES: Final[Accesses] = {}
NO_KEYWORDS: Final[dict[str, Any]] = {}
_EMPTY_CONTEXT: Final[Any] = Context()


class Submission(Call):
    """What the program asked to run. It never changes, so any number of jobs can execute it."""

    __slots__ = (
        "accesses", "caller", "code", "instruction", "mask", "name", "operands", "rank", "special",
    )  # fmt: skip

    def __init__(
        self,
        name: str,
        body: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        mask: int,
        code: tuple[str, str] | None = None,
        rank: int = 0,
        accesses: Accesses = NO_ACCESSES,
        flops: Callable[..., float] | None = None,
        cuda: CudaBody | None = None,
        operands: Operands = (),
    ) -> None:
        self.name = name
        self.body = body
        self.args = args
        # Each object that a queued task keeps makes the garbage collector run more often.
        self.kwargs = kwargs or NO_KEYWORDS
        self.mask = mask
        """The workers that can run it. Worker n is bit n."""
        self.code = code
        """The fingerprints of the CPU and CUDA bodies, or `None` if it has no performance model."""
        self.rank = rank
        """Twice its priority. A job whose end will free a temporary gets one more."""
        self.accesses = accesses
        self.flops = flops
        self.cuda = cuda
        self.operands = operands
        """The data behind the leading arguments, if a GPU may run it."""
        self.special: Special | None = None
        self.context = _EMPTY_CONTEXT
        self.caller: Any = None
        """The code object that submitted it, if known."""
        self.instruction = 0
        """The offset of the call in that code."""
        self.loop = None

    def with_arguments(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Submission:
        """Return a copy that has other arguments."""
        copy = Submission(
            self.name, self.body, args, kwargs, self.mask, self.code, self.rank,
            self.accesses, self.flops, self.cuda, self.operands,
        )  # fmt: skip
        copy.context, copy.caller, copy.instruction = self.context, self.caller, self.instruction
        copy.special = self.special
        return copy


NO_SUBMISSION: Final = Submission("", id, (), {}, 0)
"""Replaces the submission of a job that has run, so that its body and arguments can be freed."""


class Node:
    """Anything that takes a place in the task graph. The graph's lock guards every field."""

    __slots__ = (
        "accesses", "blockers", "done", "follows", "mask", "number", "state", "successors",
        "waiters",
    )  # fmt: skip

    number: int
    """Its position in submission order, which the graph assigns."""

    def __init__(self, accesses: Accesses) -> None:
        self.accesses = accesses
        """The data that it holds, until it is released."""
        self.state = BLOCKED
        self.blockers = 0
        """The number of its predecessors that have not been released."""
        self.successors: list[Node] | None = None
        self.mask = 0
        """The threads that can run it, one bit each."""
        self.done = False
        """Whether a wait for it is over: a task has its outcome, or an acquire has its data."""
        self.waiters: list[WaitQueue] | None = None
        self.follows: int | str | None = None
        """For the trace: the number of its one dependency, or a JSON list of several."""

    def also_follows(self, number: int) -> None:
        follows = self.follows
        self.follows = number if follows is None else f"[{str(follows).strip('[]')}, {number}]"


def add_edge(first: Node, second: Node) -> None:
    # The edges into one node are made together, so a duplicate is nearly always the last edge.
    successors = first.successors
    if successors is None:
        second.blockers += 1
        first.successors = [second]
    elif successors[-1] is not second:
        second.blockers += 1
        successors.append(second)


def nothing() -> None:
    pass


class Join(Node):
    """Stands for many readers of a slice, and ends when they all have."""


class Continuation(Node):
    """A node at which the maintenance thread calls `run`, which must then release the node."""

    def __init__(self, run: Callable[[Continuation], None]) -> None:
        super().__init__(NO_ACCESSES)
        self.run = run


class Step(Node):
    """A node that is not a task. The trace records its `kind`, and its data's name as `label`."""

    # The graph sets these times.
    submitted: int
    ready: int

    def __init__(self, kind: str, label: str, accesses: Accesses) -> None:
        super().__init__(accesses)
        self.kind = kind
        self.label = label
        self.number = 0
        self.added = False


class Acquire(Step):
    """Gives a user's thread access to data after the tasks before it, until the thread ends it."""

    def __init__(self, label: str, accesses: Accesses, thread: int) -> None:
        super().__init__("acquire", label, accesses)
        self.thread = thread
        self.abandoned = False
        """Whether the thread stopped waiting before it got the data."""
        self.completed = False
        """Whether the thread finished what it acquired the data for."""


class InternalTask(Step):
    """A step of the runtime's own.

    If `is_slow()` is true when it becomes ready, it runs on the maintenance thread. Otherwise it
    runs at once, under the graph's lock. A step that is never slow is given `bool`, since `bool()`
    is False.
    """

    def __init__(
        self,
        kind: str,
        label: str,
        accesses: Accesses,
        run: Callable[[], None],
        is_slow: Callable[[], bool],
    ) -> None:
        super().__init__(kind, label, accesses)
        self.run = run
        self.is_slow = is_slow
        self.after: Job | None = None
        """A job that it waits for, besides those on its data."""
        self.needs_host_copy: Callable[[], bool] = bool
        """Returns whether it is expected to copy its data to the host."""


class SchedulerNotes:
    """The base class of what a scheduling policy remembers about one job."""

    __slots__ = ()


class Job(Node):
    """One execution of a `Submission`. The user's `Task` is a view of it.

    Times are plain integer nanoseconds. A `TaskInfo` is built only if the user asks for it.
    """

    __slots__ = (
        "callback_span", "callbacks", "error", "failure", "inputs", "name", "notes", "probed",
        "push_end", "push_start", "rank", "released", "result", "started_early", "submission",
        "submitted", "timing",
    )  # fmt: skip

    submitted: int | None
    """When the graph accepted it, or `None` if profiling was off."""

    def __init__(self, submission: Submission) -> None:
        self.submission = submission
        # The name and rank are copied because the job drops its submission once it has run.
        self.name = submission.name
        self.rank = submission.rank
        # Node's fields are set here because calling its __init__ would add 5% to a task's cost.
        self.accesses = submission.accesses
        self.mask = submission.mask
        self.state = BLOCKED
        self.blockers = 0
        self.done = False
        self.successors = self.waiters = self.follows = None
        self.inputs: list[tuple[int | str, Job]] | None = None
        """The jobs whose results are its arguments, each with its position or keyword.

        Until the job is ready, it is a list, even an empty one, if the submission is `special`.
        """
        self.notes: SchedulerNotes | None = None
        self.started_early = False
        """Whether a GPU took it while its predecessors were still queued there."""

        self.result: Any = None
        self.error: BaseException | None = None
        self.failure: Failure | None = None
        """The original cause of `error`, which may be an earlier task's failure."""
        self.callbacks: list[Callable[[], object]] | None = None

        self.push_start: int | None = None
        self.push_end: int | None = None
        self.timing: TaskTiming | None = None
        self.released: int | None = None
        self.callback_span: tuple[int, int] | None = None
        self.probed: ProbeResults | None = None

    @property
    def cancelled(self) -> bool:
        failure = self.failure
        return failure is not None and failure.cancelled and self.error is failure.cause

    @property
    def has_started(self) -> bool:
        return self.state >= RUNNING
