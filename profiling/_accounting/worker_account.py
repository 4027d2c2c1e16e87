"""A worker's account: every nanosecond of its life goes to exactly one state.

The account holds running totals, the current state and the instant it began. `switch` reads the
clock once, and that reading both ends the old state and begins the new, so the totals sum to the
elapsed time by construction. A read closes the state in progress in the same way.

    t=0 switch(SLEEPING)   t=70 switch(EXECUTING)   t=100 read   t=130 switch(OVERHEAD), read
    first window:  sleeping 70 + executing 30 = 100
    second window: executing 30 = 30

The totals never reset. A window is the totals less a baseline, so a read moves only the baseline
and cannot disturb the summaries. The clock is read under the account's lock. Otherwise a switch
could carry an instant older than that of a read that overtook it, and a state would go negative.
"""

from collections import deque
from collections.abc import Iterable, Mapping
from typing import Any

from stardial.profiling._accounting.accumulator import Accumulator
from stardial.profiling._accounting.info import WorkerInfo
from stardial.profiling._accounting.loop_meter import LoopMeter
from stardial.profiling._accounting.readings import Drained, Lifetime, Totals
from stardial.profiling._accounting.state_log import StateLog
from stardial.profiling._accounting.thread_clock import ThreadClock
from stardial.profiling._base.clock import Clock, Interval
from stardial.profiling._base.locks import new_lock
from stardial.profiling._base.timespec import Timespec
from stardial.profiling._format.intervals import encode_interval
from stardial.profiling._format.states import (
    COMPILING,
    EXECUTING,
    FIELDS,
    NAMES,
    OVERHEAD,
    PREEMPTED,
    SCHEDULING,
    SLEEPING,
    UNMEASURED,
)

NO_ENERGY_SAMPLE = "the energy counter moves about ten times a second, and has not in this time"
_MAX_INTERVALS = 65_536  # This keeps a window small even if nobody ever reads it.
_PREEMPTION_FIELDS = ("preempted_time", "preemption_count", "preemption_intervals")
_CYCLE_FIELDS = {"used_cycles": "PAPI_TOT_CYC", "stall_cycles": "PAPI_RES_STL"}


def reported_state(state: int, measured: bool) -> int:
    """Return the state under which time is reported: `UNMEASURED` if profiling was off."""
    return state if measured else UNMEASURED


class WorkerAccount:
    """The account of a worker whose thread does the work itself."""

    # The open window.
    _window_start: int
    _baseline: list[int]
    _cpu_base: int
    _tasks_base: int
    _flops: float
    _preemptions: int
    _intervals: deque[Interval]

    def __init__(self, name: str, clock: Clock, enabled: bool) -> None:
        self.name = name
        self.enabled = enabled
        self.unwatched: str | None = "a CPU worker has no GPU to lose"
        """Why preemption is not measured, or `None` if it is."""
        self.energy = Accumulator("the energy probe is off; add energy to PROBES", NO_ENERGY_SAMPLE)
        self.kernels = Accumulator("only a CUDA worker's kernels are timed", why_empty=None)
        self._no_cycles = "it is not counted; add {} to PROF_PAPI_EVENTS"
        self._counters: dict[str, Accumulator] = {}
        self._cycle_names: Mapping[str, str] = {}
        self._lock = new_lock()
        # On a task's path these replace `with`, which is slow once compiled.
        self._acquire, self._release = self._lock.acquire, self._lock.release
        self._clock = clock
        self.thread_clock = ThreadClock()
        self._measured = [0] * len(FIELDS)
        self._unmeasured = [0] * len(FIELDS)
        # Toggling swaps the list of totals, so a switch need not test whether profiling is on.
        self._totals = self._measured if enabled else self._unmeasured
        self._state = SLEEPING
        self._since = clock()
        self.log: StateLog | None = None
        self._compilations = 0
        self.compiled_at = -1
        """When the thread last left the compiler."""
        self._before_compiling = OVERHEAD
        self._meter: LoopMeter | None = None
        self._paused_meter: LoopMeter | None = None
        self._tasks = 0
        self._flops = self._earlier_flops = 0.0
        self._open_window(self._since)

    def start(self, now: int, logged: bool) -> None:
        """Start counting at `now`, so that setting up the runtime is not the worker's time."""
        with self._lock:
            self._since = now
            self._open_window(now)
            if logged:
                self.log = StateLog(now, self._logged_state)

    # Called by the worker's thread.

    def thread_started(self) -> None:
        with self._lock:
            self.thread_clock.start()

    def thread_ending(self) -> None:
        with self._lock:
            self.thread_clock.stop()

    def switch(self, state: int) -> int:
        """Enter a state, and return the instant."""
        self._acquire()
        try:
            now = self._clock()
            self._totals[self._state] += now - self._since
            self._since = now
            self._state = state
            if (log := self.log) is not None and self.enabled:
                log.entries.append(encode_interval(now - log.since, log.state))
                log.since, log.state = now, state
        finally:
            self._release()
        return now

    def end_task(self, flops: float) -> int:
        """Count a body that has just ended, and enter OVERHEAD at the same instant."""
        self._acquire()
        try:
            now = self._clock()
            self._totals[self._state] += now - self._since
            self._since = now
            self._state = OVERHEAD
            self._tasks += 1
            if (log := self.log) is not None and self.enabled:
                log.entries.append(encode_interval(now - log.since, log.state))
                log.since, log.state = now, OVERHEAD
            if flops and self.enabled:
                self._flops += flops
        finally:
            self._release()
        return now

    def enter_loop(self, meter: LoopMeter) -> None:
        """Take the states and tasks from a native loop's counters, until `leave_loop`."""
        now = self.switch(SCHEDULING)
        with self._lock:
            meter.skip(now)
            self._meter = meter

    def leave_loop(self) -> int:
        with self._lock:
            self._advance(self._clock())
            self._meter = None
            return self._since

    def begin_compiling(self) -> None:
        self._compilations += 1  # The compiler's lock is re-entrant.
        if self._compilations == 1:
            if self._meter is not None:  # The loop has called a body in Python.
                self._paused_meter = self._meter
                self.leave_loop()
            self._before_compiling = self._state
            self.switch(COMPILING)

    def end_compiling(self) -> None:
        if self._compilations == 1:
            self.compiled_at = self.switch(self._before_compiling)
            if self._paused_meter is not None:
                self.enter_loop(self._paused_meter)
                self._paused_meter = None
        # The listener may have been installed in the middle of a compilation.
        self._compilations = max(0, self._compilations - 1)

    # Called by the probes.

    def count_energy(self, joules: float, caveat: str | None = None) -> None:
        with self._lock:
            if self.enabled:
                self.energy.add(joules, caveat)
            else:
                self.energy.miss("profiling is off")

    def open_counters(
        self, names: Iterable[str], reasons: Mapping[str, str], cycles: Mapping[str, str]
    ) -> None:
        """Begin to count the CPU events with these names.

        `reasons` says why some of them cannot be counted. `cycles` maps the fields `used_cycles`
        and `stall_cycles` to the names under which they are counted.
        """
        with self._lock:
            self._counters = {
                name: Accumulator(reasons.get(name), why_empty=None) for name in names
            }
            self._cycle_names = {**self._cycle_names, **cycles}

    def count_events(self, values: Mapping[str, int | None], reasons: Mapping[str, str]) -> None:
        with self._lock:
            for name, value in values.items():
                if value is None:
                    self._counters[name].miss(reasons[name])
                else:
                    self._counters[name].add(value)

    # Called by any thread.

    def cpu_time(self) -> int:
        with self._lock:
            return self.thread_clock.read()

    def set_enabled(self, enabled: bool) -> None:
        with self._lock:
            now = self._clock()
            self._advance(now)
            self.enabled = enabled
            self._totals = self._measured if enabled else self._unmeasured
            self._log_toggle(now)
            if enabled:
                self._open_window(now)

    def close(self) -> None:
        """Stop the account: later reads end at this instant."""
        with self._lock:
            end = self._clock()
            self._clock = lambda: end

    def read(self, reset: bool) -> WorkerInfo:
        """Return the open window up to now. With `reset`, open a new one."""
        unavailable: dict[str, str] = {}
        estimated: dict[str, str] = {}
        with self._lock:
            now = self._clock()
            self._advance(now)
            start = self._window_start
            unsettled = self._unsettled(start)
            totals = [
                settled - base + rest
                for settled, base, rest in zip(
                    self._settled(), self._baseline, unsettled, strict=True
                )
            ]
            cpu, cpu_base = self.thread_clock.read(), self._cpu_base
            tasks, flops = self._tasks - self._tasks_base, self._flops
            preemptions, intervals = self._preemptions, tuple(self._intervals)
            probed = self._probed(unavailable, estimated)
            kernel = self._kernel_time(unavailable, estimated)
            if reset:
                self._open_window(now)
                self._cpu_base = cpu

        if not ThreadClock.SUPPORTED:
            unavailable["cpu_time"] = "this system has no per-thread CPU clock"
        if unwatched := self.unwatched:
            unavailable |= dict.fromkeys(_PREEMPTION_FIELDS, unwatched)
            # A preemption watch may have counted some time before it failed.
            totals[EXECUTING] += totals[PREEMPTED]
        values: dict[str, Any] = dict(zip(FIELDS, map(Timespec, totals), strict=True))
        values |= {
            "start_time": Timespec(start),
            "total_time": Timespec(now - start),
            "provisional_time": Timespec(unsettled[EXECUTING]),
            "kernel_time": Timespec(min(kernel or 0, totals[EXECUTING])),
            "cpu_time": Timespec(cpu - cpu_base),
            "executed_tasks": tasks,
            "flops": flops,
            "preemption_count": preemptions,
            "preemption_intervals": tuple((Timespec(a), Timespec(b)) for a, b in intervals),
        }
        values.update(dict.fromkeys(unavailable.keys() & values.keys()))
        return WorkerInfo(**values, **probed, unavailable=unavailable, estimated=estimated)

    def lifetime(self) -> Lifetime:
        with self._lock:
            self._advance(self._clock())
            totals = [a + b for a, b in zip(self._settled(), self._unsettled(None), strict=True)]
            flops, energy = self._earlier_flops + self._flops, self.energy.total()
            cycles = {field: self._counters[n].total() for field, n in self._cycle_names.items()}
            return Lifetime(self.name, self._tasks, totals, None, flops, energy, cycles)

    def totals(self) -> Totals:
        with self._lock:
            self._advance(self._clock())
            states = dict(zip(NAMES, self._settled(), strict=True))
            if self.unwatched:
                states[NAMES[EXECUTING]] += states.pop(NAMES[PREEMPTED])
            events = {name: counter.total() for name, counter in self._counters.items()}
            flops = self._earlier_flops + self._flops
            return Totals(states, self._tasks, flops, self.energy.total(), events)

    def drain_log(self) -> tuple[Drained, int | None]:
        """Return the states since the last call, as far as they are certain, and the CPU time."""
        assert self.log is not None
        with self._lock:
            self._advance(self._clock())
            cpu = self.thread_clock.read() if ThreadClock.SUPPORTED else None
            return self.log.drain(self._certain_until()), cpu

    # Called with the lock held.

    def _probed(self, unavailable: dict[str, str], estimated: dict[str, str]) -> dict[str, Any]:
        notes = unavailable, estimated
        values = {
            "energy_consumed": self.energy.read("energy_consumed", *notes),
            "counters": {
                name: counter.read(name, *notes) for name, counter in self._counters.items()
            },
        }
        for field, preset in _CYCLE_FIELDS.items():
            if field in self._cycle_names:
                values[field] = self._counters[self._cycle_names[field]].read(field, *notes)
            else:
                values[field], unavailable[field] = None, self._no_cycles.format(preset)
        return values

    def _kernel_time(self, unavailable: dict[str, str], estimated: dict[str, str]) -> int | None:
        time: int | None = self.kernels.read("kernel_time", unavailable, estimated)
        return time

    @property
    def _logged_state(self) -> int:
        return reported_state(self._state, self.enabled)

    def _log_toggle(self, now: int) -> None:
        if self.log is not None:
            self.log.enter(now, self._logged_state)

    def _certain_until(self) -> int:
        return self._since

    def _advance(self, now: int) -> None:
        if self._meter is not None:
            self._advance_in_loop(self._meter, now)
        self._totals[self._state] += now - self._since
        self._since = now

    def _advance_in_loop(self, meter: LoopMeter, now: int) -> None:
        reading = meter.read(self._since, now)
        totals, log = self._totals.copy(), self.log if self.enabled else None
        for state, start, end in reading.intervals:
            totals[state] += end - start
        # These are not calls, so Ctrl-C on a reading thread leaves all of them done, or none.
        self._totals[:], self._since, meter.counted = totals, now, reading.counted
        self._tasks += reading.executed
        self._flops += reading.flops if self.enabled else 0.0
        if log is not None:
            meter.for_trace.extend(reading.tasks)
            for state, start, _ in reading.intervals:
                log.enter(start, state)
            log.enter(now, self._state)

    def _settled(self) -> list[int]:
        return [*self._measured[:UNMEASURED], sum(self._unmeasured)]

    def _unsettled(self, start: int | None) -> list[int]:
        """Return the best guess, from `start` on, for the time that is not in the totals yet."""
        return [0] * len(FIELDS)

    def _open_window(self, now: int) -> None:
        # The calls come first, so that Ctrl-C leaves either the old window or the new one.
        baseline, cpu = self._settled(), self.thread_clock.read()
        intervals: deque[Interval] = deque(maxlen=_MAX_INTERVALS)
        self._window_start, self._baseline, self._cpu_base = now, baseline, cpu
        self._tasks_base = self._tasks
        self._earlier_flops += self._flops
        self._flops = 0.0
        self._preemptions = 0
        self._intervals = intervals
        for accumulator in (self.energy, self.kernels, *self._counters.values()):
            accumulator.reset()
