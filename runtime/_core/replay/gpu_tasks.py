"""Captures the work of one CUDA task, while running that task for one pass.

A capture records work without running it, so whatever a body keeps from a capture that fails was
never computed. Libraries keep a lot at their first call: caches, workspaces, an optimiser's state.
So a CuPy or PyTorch body is first called as usual, and is captured only after a call that has kept
no device memory. A Numba body is captured at once, since Numba's allocations are refused.

All this runs on the GPU's worker, inside a job whose lease holds the task's data.
"""

from __future__ import annotations

import functools
import operator
import statistics
import weakref
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from stardial._core.replay.plan import Captured, Fold
from stardial._memory.access import RW, W
from stardial._memory.data import Data
from stardial._memory.device_memory import DeviceMemory
from stardial._memory.interfaces.arrays import ArrayInterface
from stardial._memory.private import Private
from stardial._tasks.errors import release_locals
from stardial._tasks.failure import describe_error
from stardial._tasks.late import replace
from stardial._tasks.nodes import Accesses, TrackedData
from stardial.profiling._accounting.device_account import DeviceAccount
from stardial.workers._device import Arrays, DeviceQueue
from stardial.workers._graphs import CaptureInterrupted, NotCapturable, Recorder, Recording
from stardial.workers._worker import current

_WARM_UPS = 2
_MAX_ATTEMPTS = 8  # captures in a row that served for one pass only
_MAX_INTERRUPTIONS = 4
_KEEPS_MEMORY = "it keeps a device array from each call; write to a handle instead"
_RETURNS = "it returns a value; write to a handle instead"


class Gpu:
    """What the tasks of one graph share on the GPU that replays them."""

    def __init__(self, memory: DeviceMemory, account: DeviceAccount, bit: int) -> None:
        self.memory = memory
        self.account = account
        self.bit = bit
        """Its worker's bit."""
        self.has_new_obstacle = False
        """Whether a task that is still in a segment has turned out to be an ordinary one."""
        self.call_from_replay: Callable[..., Any] = operator.call
        """Calls a function as if from the replay's line, so that a profile charges that line."""
        self._recorders: list[Recorder] = []

    @property
    def recorder(self) -> Recorder:
        if not self._recorders:
            self.replace_recorder()
        return self._recorders[-1]

    def replace_recorder(self) -> None:
        """Make every recording out of date. Their memory is kept, since they may be running."""
        self._recorders.append(self.memory.device.new_recorder())

    def places(self, holders: Iterable[Data]) -> list[object]:
        """Return what a recording on this data depends on, to be compared with `same_places`."""
        places: list[object] = [self.recorder]
        for holder in holders:
            replica = holder.replicas[self.memory]
            replica.is_captured = weakref.ref(self)
            places += replica.blocks
        return places

    def view(self, data: Data, queue: DeviceQueue, arrays: Arrays) -> Any:
        if data.parent is None:
            blocks = data.replicas[self.memory].blocks
        elif data.nbytes:
            assert isinstance(data.parent.interface, ArrayInterface)
            whole = data.parent.replicas[self.memory].blocks[0]
            blocks = [data.parent.interface.window(whole, data.selection)]
        else:
            blocks = [self.memory.device.allocate(0)]
        view = data.interface.device_view(queue, blocks, arrays)
        return data.interface.new_device_view(queue, view, arrays)


def same_places(old: list[object], new: list[object]) -> bool:
    # A real GPU's blocks are addresses, and those of the simulator are arrays.
    return len(old) == len(new) and all(
        a is b or (type(a) is int and a == b) for a, b in zip(old, new, strict=True)
    )


def holders_of(accesses: Iterable[Data]) -> list[Data]:
    """Return the arrays that hold this data. An empty slice does not keep its own on the GPU."""
    return list({data.parent or data: None for data in accesses if data.nbytes or not data.parent})


class PrivateArrays:
    """The arrays for `SCRATCH` and `REDUX`. Tasks share them, since they run one at a time."""

    def __init__(self, new: Callable[[Private], TrackedData]) -> None:
        self._new = new
        self.all: dict[Hashable, TrackedData] = {}

    def of(self, task: Captured) -> dict[Private, TrackedData]:
        found, taken = {}, Counter[Hashable]()
        for private in task.privates:
            kind = private.like.shape, private.like.dtype, private.order
            taken[kind] += 1
            if (kind, taken[kind]) not in self.all:
                self.all[kind, taken[kind]] = self._new(private)
            found[private] = self.all[kind, taken[kind]]
        return found


class GpuTask:
    """A task in a CUDA graph. As it is, it stands for a fold, which has nothing left to do there.

    The tasks of a graph run one at a time, so each folds its result straight into the handle.
    """

    def __init__(self, task: Captured | Fold, accesses: Accesses, flops: float) -> None:
        self.task = task
        self.accesses = accesses
        self.flops = flops
        self.obstacle: str | None = None
        """Why it has to run as an ordinary task from now on."""
        self.is_captured = isinstance(task, Fold)
        self.recordings: list[Recording] = []
        self.duration = 0

    def is_current(self) -> bool:
        """Return whether its recordings can be launched, with the data where it is now."""
        return True

    def run(self, alone: bool) -> Any:
        """Queue its work for one pass, capturing it if that is due. Returns the body's result."""

    def measure(self) -> bool:
        """Update `duration` from its last `run`. Returns False if that is still on the device."""
        return True


class BodyTask(GpuTask):
    task: Captured

    def __init__(
        self, task: Captured, gpu: Gpu, privates: dict[Private, TrackedData], flops: float
    ) -> None:
        reduced: Accesses = {fold.data: RW for fold in task.folds.values()}
        super().__init__(task, task.accesses | reduced | dict.fromkeys(privates.values(), W), flops)
        assert task.submission.cuda is not None
        self._function, self._arrays = task.submission.cuda
        self._gpu = gpu
        self._privates = privates
        self._holders = holders_of(self.accesses)
        self._places: list[object] = []
        self._warm_ups_left = 0 if self._arrays == "numba" else _WARM_UPS
        self._body: Recording | None = None
        self._is_unmeasured = False
        self._durations: deque[int] = deque(maxlen=5)
        self._result: Any = None
        self._attempts = 0
        """How often it has been captured since a recording was last reused."""

    def is_current(self) -> bool:
        if self.obstacle is not None or not self.is_captured:
            return False
        is_current = same_places(self._places, self._gpu.places(self._holders))
        if is_current:
            self._attempts = 0
        return is_current

    def run(self, alone: bool) -> Any:
        if self.is_current():
            for recording in self.recordings:
                recording.launch()
            self._is_unmeasured = True
            return None
        device = self._gpu.memory.device
        self._fill(device)
        if self.obstacle is not None or self._warm_ups_left or not self._capture():
            self._call_as_usual(alone and not self.task.folds)
        self._fold(device)
        result, self._result = self._result, None
        if result is not None:
            self.obstacle = self.obstacle or _RETURNS
        elif self.obstacle is None and self._body is not None:
            self._complete_capture(self._body)
        return result

    def measure(self) -> bool:
        if self._is_unmeasured and self._body and (duration := self._body.duration()):
            self._is_unmeasured = False
            self._durations.append(duration)
            self.duration = statistics.median_low(self._durations)
        return not self._is_unmeasured

    def _call_as_usual(self, is_whole_job: bool) -> None:
        device = self._gpu.memory.device
        # A body's other streams are ordered only with the two ends of its job.
        if not is_whole_job:
            device.synchronize()
        with device.scope(self._arrays):
            if self.obstacle is not None or not self._warm_ups_left:
                self._call(device)
            elif not self._gpu.recorder.keeps_memory(
                functools.partial(self._call, device), self._arrays
            ):
                self._warm_ups_left = 0
            elif self._warm_ups_left > 1:
                self._warm_ups_left -= 1
            else:
                self.obstacle = _KEEPS_MEMORY if self._result is None else _RETURNS
        if not is_whole_job:
            device.synchronize()

    def _capture(self) -> bool:
        """Capture the body and launch it, or else note the obstacle and return False."""
        gpu, recorder = self._gpu, self._gpu.recorder
        self._body, self._attempts = None, self._attempts + 1
        if self._attempts > _MAX_ATTEMPTS:
            self.obstacle = "its data keeps being evicted from the GPU"
            return False
        try:
            body = recorder.capture(functools.partial(self._call, recorder), self._arrays)
        except CaptureInterrupted as error:
            self.obstacle = str(error) if self._attempts >= _MAX_INTERRUPTIONS else None
            return False
        except Exception as error:
            refusal = isinstance(error, NotCapturable)
            cause = describe_error(error).partition("\n")[0].rstrip(".")
            self.obstacle = str(error) if refusal else f"capturing it raised {cause}"
            release_locals(error)
            return False
        body.launch()
        self._body, self._is_unmeasured = body, True
        if body.keeps_memory:
            self.obstacle = _KEEPS_MEMORY if self._result is None else _RETURNS
            gpu.replace_recorder()
        elif body.is_empty and self._result is None:
            self.obstacle = "it queues nothing on sd.current_stream()"
        return True

    def _complete_capture(self, body: Recording) -> None:
        recorder, recordings = self._gpu.recorder, [body]
        if self.task.folds:
            steps = (functools.partial(step, recorder) for step in (self._fill, self._fold))
            try:
                fill, fold = (recorder.capture(step, "numba") for step in steps)
            except CaptureInterrupted:
                return
            recordings = [fill, body, fold]
        self.recordings, self.is_captured = recordings, True
        self._places = self._gpu.places(self._holders)

    def _call(self, queue: DeviceQueue) -> None:
        submission = self.task.submission

        def view(operand: Any) -> Any:
            return self._gpu.view(self._privates.get(operand, operand), queue, self._arrays)

        count = len(submission.operands)
        args = [*replace(submission.operands, count, view), *submission.args[count:]]
        previous, current.stream = current.stream, queue.stream
        try:
            self._result = submission.call(self._function, args)
        finally:
            current.stream = previous

    def _fill(self, queue: DeviceQueue) -> None:
        for private in self.task.folds:
            queue.fill(self._gpu.view(self._privates[private], queue, "numba"), private.identity)

    def _fold(self, queue: DeviceQueue) -> None:
        for private, fold in self.task.folds.items():
            ends = [self._gpu.view(d, queue, "numba") for d in (fold.data, self._privates[private])]
            queue.fold(ends[0], ends[1], fold.mode.ufunc.__name__)
