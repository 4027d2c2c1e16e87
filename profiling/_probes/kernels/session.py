"""Measures kernel launches on behalf of listeners: the monitors and the workers' kernel hooks.

A process has one session, because CUPTI allows only one subscriber. At the start of each launch,
every listener says what it wants measured. If that needs stall sampling or instruction counting,
the session waits for the GPU to go idle, lets the kernel run alone and waits for it to end.
Launches from other threads are held back meanwhile.

This code runs inside the user's call to the driver, so it must never raise. A failure is recorded
as the reason why a figure is missing.
"""

import _thread
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Final, Protocol

import attrs

from stardial.profiling._base.locks import new_lock
from stardial.profiling._base.warn_once import WarnOnce
from stardial.profiling._format.kernels.records import Launch
from stardial.profiling._probes.kernels import figures
from stardial.profiling._probes.kernels.alternation import Alternation
from stardial.profiling._probes.kernels.figures import COUNTED, Request
from stardial.profiling._probes.kernels.instruments import Instruments, LaunchCall
from stardial.profiling._probes.monitor import unavailable_as

OWN_KERNELS: Final = "stardial_"
"""The prefix of the names of Stardial's own kernels, which are never measured."""
_GRAPH_NOT_MEASURED = "a graph's kernels are not measured; launch them directly"
_INTERRUPT_DELAY = _CHECK_CUPTI_EVERY = 0.05  # seconds


class Listener(Protocol):
    """Asks for launches to be measured. Its methods are called on the launching thread."""

    warn_once: WarnOnce

    def wants(self, call: LaunchCall) -> Request | None:
        """Return what to measure of the launch that is starting, or `None` to skip it."""

    def take(self, launch: Launch) -> None:
        """Receive the figures of a launch that has ended."""


@attrs.define
class _Measurement:
    """The measurement of one launch, from `before_launch` to `after_launch`."""

    call: LaunchCall
    requests: list[tuple[Listener, Request]]
    counting: bool
    period: int | None
    is_probed: bool = False
    """Whether sampling or counting was started for the launch."""
    error: Exception | None = None


class _ThreadState(threading.local):
    measurement: _Measurement | None = None
    in_callback = False


class Session:
    def __init__(self, make: Callable[..., Instruments]) -> None:
        self._instruments = make(self.before_launch, self.after_launch)
        self._lock = threading.Lock()
        self._users = 0
        self.listeners: tuple[Listener, ...] = ()
        self._alternation = Alternation()
        self._thread_state = _ThreadState()
        self._paused_until = 0.0

    def hold(self, context: int | None, counting: bool) -> None:
        """Keep CUPTI attached until `release` is called, or raise `ProbeUnavailable`.

        If a context is given, the probes are set up in it now, so that a failure shows at once.
        """
        with self._locked(), unavailable_as("CUPTI cannot start"):
            if not self._users:
                self._instruments.attach()
            self._users += 1
        try:
            with self._locked(), unavailable_as("CUPTI cannot start"):
                if context is not None:
                    self._instruments.prepare(context, counting)
        except BaseException:
            self.release()
            raise

    def release(self) -> None:
        """Undo one `hold`. The last one detaches from CUPTI, so that other profilers can attach."""
        with self._locked(), WarnOnce().catching("the end of CUPTI's work"):
            self._users -= 1
            if not self._users:
                self._instruments.detach()

    def add(self, listener: Listener) -> None:
        with self._locked():
            if not self.listeners:
                self._instruments.listen(True)
            self.listeners += (listener,)

    def remove(self, listener: Listener) -> None:
        self.after_launch(launched=True)  # CUPTI leaves that call out if it shuts down in a launch.
        with self._locked(), listener.warn_once.catching("the end of CUPTI's work"):
            self.listeners = tuple(other for other in self.listeners if other is not listener)
            if not self.listeners:
                self._instruments.listen(False)

    def before_launch(self, decode: Callable[[], LaunchCall | None]) -> None:
        """Start measuring a launch. If it is measured, the lock is held until `after_launch`."""
        state = self._thread_state
        if state.in_callback or state.measurement or time.monotonic() < self._paused_until:
            return
        with self._catching_everything():
            if not self._acquire():
                return
            try:
                state.measurement = self._plan(decode())
            finally:
                if state.measurement is None:
                    self._lock.release()
            if state.measurement is not None:
                self._begin(state.measurement)

    def after_launch(self, launched: bool) -> None:
        """Give the listeners their figures. `launched` is false if the launch was refused."""
        state = self._thread_state
        if (measurement := state.measurement) is not None and not state.in_callback:
            with self._catching_everything():
                try:
                    self._end(measurement, launched)
                finally:
                    state.measurement = None
                    self._lock.release()

    def _acquire(self) -> bool:
        """Take the lock, unless CUPTI has shut down and so its holder may never release it."""
        while not self._lock.acquire(timeout=_CHECK_CUPTI_EVERY):
            if self._instruments.has_shut_down():
                return False
        return True

    @contextmanager
    def _locked(self) -> Iterator[None]:
        acquired = self._acquire()
        try:
            yield
        finally:
            if acquired:
                self._lock.release()

    @contextmanager
    def _catching_everything(self) -> Iterator[None]:
        self._thread_state.in_callback = True
        try:
            yield
        # An exception cannot pass through the driver, so the interrupt is sent again later.
        except KeyboardInterrupt:
            self._paused_until = time.monotonic() + 2 * _INTERRUPT_DELAY
            threading.Timer(_INTERRUPT_DELAY, _thread.interrupt_main).start()
        except Exception as error:
            for listener in self.listeners[:1]:
                listener.warn_once.not_measured("a kernel", error)
        finally:
            self._thread_state.in_callback = False

    def _plan(self, call: LaunchCall | None) -> _Measurement | None:
        """Ask the listeners what to measure. Returns `None` if the launch is not measured."""
        if call is None or call.name.startswith(OWN_KERNELS):
            return None
        requests = [
            (each, request) for each in self.listeners if (request := each.wants(call)) is not None
        ]
        counting = any(request.metrics & COUNTED for _, request in requests)
        period = min((request.period for _, request in requests if request.period), default=None)
        counting, period = self._alternation.choose(call.name, counting, period)
        return _Measurement(call, requests, counting, period) if requests else None

    def _begin(self, measurement: _Measurement) -> None:
        instruments, call = self._instruments, measurement.call
        if call.function and (measurement.counting or measurement.period):
            try:
                instruments.synchronize()
                instruments.prepare(call.context, measurement.counting)
                if measurement.period:
                    instruments.start_sampling(call, measurement.period)
                else:
                    instruments.start_counting(call)
                measurement.is_probed = True
            except Exception as error:
                measurement.error = error

    def _end(self, measurement: _Measurement, launched: bool) -> None:
        instruments, call = self._instruments, measurement.call
        found: dict[str, Any] = {}
        error = measurement.error
        try:
            if measurement.is_probed:
                try:
                    instruments.synchronize()
                finally:
                    if measurement.period:
                        found["stalls"] = instruments.stop_sampling(call, measurement.period)
                    else:
                        found["counts"] = instruments.stop_counting(call)
            if (
                launched
                and call.function
                and any("occupancy" in r.metrics for _, r in measurement.requests)
            ):
                found["occupancy"] = instruments.occupancy(call)
        except Exception as raised:
            error, found = raised, {}
        blank = Launch(
            name=call.name, grid=call.grid, block=call.block, shared_memory=call.shared_memory
        )
        for listener, request in measurement.requests if launched else ():
            reason = None if call.function else _GRAPH_NOT_MEASURED
            if error is not None:
                reason = listener.warn_once.not_measured("a kernel", error)
            listener.take(figures.fill(blank, request, found, reason))


_creation_lock = new_lock()
_session: Session | None = None


def the_session() -> Session:
    """Return the process's session, creating it on first use."""
    global _session
    with _creation_lock, unavailable_as("CUPTI cannot start"):
        if _session is None:
            from stardial.profiling._probes.kernels.hardware import Hardware

            _session = Session(Hardware)
        return _session


def anyone_listening() -> bool:
    """Return whether a probe may slow down a kernel that is launched now."""
    return _session is not None and bool(_session.listeners)
