"""A GPU worker's account, which combines what the device did with what the worker's thread did.

What the device did is known only afterwards. So from the launch of a task until it is confirmed,
the thread's states are kept as segments instead of totals. Confirming the oldest launch settles
the segments up to its end. Each instant goes to the first of these states that applies:

    1. preempted, in a gap inside the task's span;
    2. compiling, if the task's own body was in the compiler;
    3. executing, anywhere else in the span;
    4. the thread's own state.

A thread that sleeps while its launch has yet to start is not idle. Its time counts as waiting until
the task's data has arrived, and from then on as overhead: the latency of launch and completion.

    thread   | launch |            asleep                 |
    copy     |======upload======|
    device                      |===task===|gap|===task===|
    account  |overhead| waiting |executing |pre|executing |

A read cannot wait for the device. It assumes that the oldest launch has been running ever since it
was made, applies the same rules, and reports that executing time as provisional. When the launch is
confirmed, the totals get all of its true time, and the open window gets the part inside it.
"""

from collections import deque
from collections.abc import Sequence

from stardial.profiling._accounting.kernel_time import AwaitedTask
from stardial.profiling._accounting.readings import Lifetime
from stardial.profiling._accounting.worker_account import WorkerAccount, reported_state
from stardial.profiling._base.clock import Clock, Interval
from stardial.profiling._format.states import (
    COMPILING,
    EXECUTING,
    FIELDS,
    OVERHEAD,
    PREEMPTED,
    SCHEDULING,
    SLEEPING,
    WAITING,
)
from stardial.profiling._format.timing import TaskTiming


class _Launch:
    def __init__(self, time: int) -> None:
        self.time = time
        self.tasks = 1
        self.gaps: list[Interval] | None = None


class _Segment:
    """A stretch of time in one state. It is `measured` if profiling was on."""

    def __init__(
        self, start: int, end: int, state: int, measured: bool, body: _Launch | None = None
    ) -> None:
        self.start = start
        self.end = end
        self.state = state
        self.measured = measured
        self.body = body
        """The launch whose body the thread was in."""


class Span:
    """A task's time on the device."""

    def __init__(
        self, start: int, end: int, gaps: Sequence[Interval] = (), data_ready: int | None = None
    ) -> None:
        self.start = start
        self.end = end
        self.gaps = gaps
        """The intervals in which another process held the GPU, in order and disjoint."""
        self.data_ready = data_ready
        """When the last copy that it waited for ended."""


class DeviceAccount(WorkerAccount):
    """The account of a worker whose thread launches work on one stream."""

    def __init__(self, name: str, clock: Clock, enabled: bool) -> None:
        super().__init__(name, clock, enabled)
        self.unwatched = None
        self._no_cycles = "CPU events are counted on CPU workers only"
        self.kernels.unavailable = "profiling is off"
        self.awaiting_kernels: deque[AwaitedTask] = deque()
        """The tasks that have ended, until the records of their kernels have arrived."""
        self.unawaited_until = 0
        """When the body of the latest task that gets no kernel time returned."""
        self._launches: list[_Launch] = []
        self._segments: list[_Segment] = []
        self._body: _Launch | None = None
        self._device_free = self._since

    def switch(self, state: int) -> int:
        self._acquire()
        try:
            now = self._clock()
            self._advance(now)
            self._state = state
        finally:
            self._release()
        return now

    def begin_body(self) -> int:
        """Note a launch, just before the thread records a task's start event and calls its body."""
        self._acquire()
        try:
            now = self._clock()
            self._advance(now)
            self._state = OVERHEAD
            self._body = _Launch(now)
            self._launches.append(self._body)
        finally:
            self._release()
        return now

    def count_body_as(self, tasks: int) -> list[Interval]:
        """Note that the body which the thread is in launches a CUDA graph of so many tasks.

        Returns a list, which gets the gaps in the launch's span when it is confirmed.
        """
        assert self._body is not None
        gaps: list[Interval] = []
        self._body.tasks, self._body.gaps = tasks, gaps
        return gaps

    def end_body(self) -> int:
        self._acquire()
        try:
            now = self._clock()
            self._advance(now)
            self._body = None
        finally:
            self._release()
        return now

    def confirm(self, span: Span, flops: float) -> tuple[Span, int]:
        """Settle the oldest launch. Return its span as it was counted, and the present instant.

        The device's times are converted to the host's clock with some error. So they are first
        clamped: not before the launch or the previous task's end, and not after now.
        """
        self._acquire()
        try:
            now = self._clock()
            self._advance(now)
            launch = self._launches.pop(0)
            start = min(max(span.start, launch.time, self._device_free), now)
            end = self._device_free = min(max(span.end, start), now)
            gaps = [(max(a, start), min(b, end)) for a, b in span.gaps if a < end and b > start]
            ready = None if span.data_ready is None else min(span.data_ready, start)
            span = Span(start, end, gaps, ready)

            # Nothing that the device does later can touch the time before the next launch.
            until = max(end, self._launches[0].time) if self._launches else now
            for piece in _overlay(self._take_segments(until), launch, span):
                self._settle(piece)
            self._tasks += launch.tasks
            if launch.gaps is not None:
                launch.gaps += gaps
            if self.enabled:
                self._flops += flops
        finally:
            self._release()
        return span, now

    def await_kernels(self, timing: TaskTiming, gaps: Sequence[Interval], returned: int) -> None:
        """Ask for the kernel time of a confirmed task, whose body returned at that instant."""
        if self.enabled and self.kernels.unavailable is None:
            self.awaiting_kernels.append(AwaitedTask(timing, gaps, returned))
        else:
            self.unawaited_until = returned

    def set_kernels_unavailable(self, reason: str | None) -> None:
        with self._lock:
            self.kernels.unavailable = reason
            self.awaiting_kernels.clear()

    def count_kernels(self, time: int, window_start: int) -> None:
        """Add kernel time to the window that began at `window_start`, if that is still open."""
        with self._lock:
            if window_start == self._window_start:
                self.kernels.add(time)

    def window_start(self) -> int:
        return self._window_start

    def is_running(self) -> bool:
        """Tell whether a task has been launched and not yet confirmed."""
        return bool(self._launches)

    def is_launching(self) -> bool:
        """Tell whether the thread is at work on tasks, and not asleep or compiling."""
        return self._state in (SCHEDULING, WAITING, OVERHEAD)

    def lifetime(self) -> Lifetime:
        return super().lifetime()._replace(unwatched=self.unwatched)

    # Called with the lock held.

    def _advance(self, now: int) -> None:
        if not self._launches:
            if self.log is not None:
                self.log.enter(self._since, self._logged_state)
            super()._advance(now)
        elif now > self._since:
            last = self._segments[-1] if self._segments else None
            if (
                last is not None
                and last.state == self._state
                and last.measured == self.enabled
                and last.body is self._body
            ):
                last.end = self._since = now  # Frequent reads must not add segments.
            else:
                segment = _Segment(self._since, now, self._state, self.enabled, self._body)
                self._since = now
                self._segments.append(segment)

    def _kernel_time(self, unavailable: dict[str, str], estimated: dict[str, str]) -> int | None:
        time = super()._kernel_time(unavailable, estimated)
        if time is not None and (self._launches or self.awaiting_kernels):
            estimated["kernel_time"] = "it leaves out tasks whose kernels have yet to be reported"
        return time

    def _log_toggle(self, now: int) -> None:
        """Do nothing, because this account logs time when it settles it."""

    def _certain_until(self) -> int:
        return self._segments[0].start if self._segments else self._since

    def _take_segments(self, until: int) -> list[_Segment]:
        """Remove and return the segments before `until`, splitting the one that crosses it."""
        segments, whole = self._segments, 0
        while whole < len(segments) and segments[whole].end <= until:
            whole += 1
        taken = segments[:whole]
        del segments[:whole]
        if segments and segments[0].start < until:
            cut = segments[0]
            taken.append(_Segment(cut.start, until, cut.state, cut.measured, cut.body))
            cut.start = until
        return taken

    def _settle(self, piece: _Segment) -> None:
        start, end, state, measured = piece.start, piece.end, piece.state, piece.measured
        reported = reported_state(state, measured)
        (self._measured if measured else self._unmeasured)[state] += end - start
        if self.log is not None:
            self.log.enter(start, reported)
        # An earlier window has already reported the part before this one opened.
        opened = self._window_start
        if start < opened:
            self._baseline[reported] += min(end, opened) - start
            start = opened
        if reported == PREEMPTED and start < end:
            if self._intervals and self._intervals[-1][1] == start:
                start = self._intervals.pop()[0]  # The thread's segments cut one gap in two.
            else:
                self._preemptions += 1
            self._intervals.append((start, end))

    def _unsettled(self, start: int | None) -> list[int]:
        totals = [0] * len(FIELDS)
        if self._launches:
            launch = self._launches[0]
            guess = Span(launch.time, self._since)
            for piece in _overlay(self._segments, launch, guess):
                begin = piece.start if start is None else max(piece.start, start)
                totals[reported_state(piece.state, piece.measured)] += max(0, piece.end - begin)
        return totals


def _overlay(segments: list[_Segment], launch: _Launch, span: Span) -> list[_Segment]:
    """Cut the thread's segments where the device changes state, and give each piece its state."""
    # Each layer is an instant and the state that applies before it. WAITING and OVERHEAD apply
    # only while the thread sleeps.
    layers = [] if span.data_ready is None else [(span.data_ready, WAITING)]
    layers.append((span.start, OVERHEAD))
    for gap_start, gap_end in span.gaps:
        layers += [(gap_start, EXECUTING), (gap_end, PREEMPTED)]
    layers.append((span.end, EXECUTING))
    layers.reverse()

    pieces = []
    for segment in segments:
        start, end, own = segment.start, segment.end, segment.state
        while start < end:
            while layers and layers[-1][0] <= start:
                layers.pop()
            until, state = layers[-1] if layers else (end, OVERHEAD)
            if state == EXECUTING:
                if own == COMPILING and segment.body is launch:
                    state = COMPILING
            elif state != PREEMPTED and own != SLEEPING:
                state = own
            until = min(until, end)
            pieces.append(_Segment(start, until, state, segment.measured))
            start = until
    return pieces
