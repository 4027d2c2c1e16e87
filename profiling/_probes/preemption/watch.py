"""Decides which of a GPU worker's tasks are watched for preemption.

The mode `on` watches every task. `auto` watches those launched while NVML lists another process on
the GPU, since nothing can preempt a process that is alone. The first failure of the sentinel or of
NVML gives one warning, and preemption is unknown from then on. The tasks are not affected.
"""

import contextlib
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from stardial.profiling._accounting.device_account import DeviceAccount
from stardial.profiling._base.clock import Interval
from stardial.profiling._base.warn_once import WarnOnce
from stardial.profiling._probes.activity import opening

MODES = ("auto", "on", "off")
SLEEP_NS = 10_000
"""How long a probe kernel sleeps in each pass of its loop.

Without the sleep it slows the other warps on its SM, and reports gaps that never happened.
"""
THRESHOLD_NS = 150_000
"""The shortest jump of the timer that counts as a gap.

On an H100, busy warps can keep a sentinel from running for up to 82 us, and the shortest real gap
(two context switches around an empty kernel) is 300 us.
"""
_HEARTBEAT_EVERY = 0.0005  # seconds; a quarter of the time that a heartbeat lasts
_LOOK_EVERY = 0.1
_ALONE = object()
"""The token of a task that was not watched, because no other process was on the GPU."""


class GapSource(Protocol):
    """The part of `Sentinel` that a watch uses."""

    @property
    def busy(self) -> bool: ...
    def before_body(self, after: Any) -> None: ...
    def after_body(self) -> Any: ...
    def keep_alive(self) -> None: ...
    def gaps(self, token: Any, end: int) -> list[Interval]: ...
    def close(self) -> None: ...


class NeighbourSource(Protocol):
    """The part of `Neighbours` that a watch uses."""

    def present(self) -> bool: ...
    def close(self) -> None: ...


class Probes(NamedTuple):
    """Factories for a device's two preemption probes. Either may raise."""

    sentinel: Callable[[], GapSource]
    neighbours: Callable[[], NeighbourSource]


class PreemptionWatch:
    """Watches one GPU worker's tasks.

    The worker calls `before_body` and `after_body` for each task, and `gaps` in the same order.
    """

    def __init__(
        self, account: DeviceAccount, mode: str, probes: Probes | str, warn_once: WarnOnce
    ) -> None:
        """Prepare to watch a device. If it cannot be watched, `probes` is the reason."""
        self._account = account
        self._warn_once = warn_once
        self._always = mode == "on"
        self._sentinel: GapSource | None = None
        self._neighbours: NeighbourSource | None = None
        self._shared = False
        self._last_checked = -_LOOK_EVERY
        self._watching_task = self._closed = False
        self._wanted = threading.Event()
        self._heartbeat_thread = threading.Thread(
            target=self._keep_sentinel_alive, name=f"stardial {account.name} watch", daemon=True
        )
        if mode == "off":
            account.unwatched = "the PREEMPTION setting is off"
        elif isinstance(probes, str):
            account.unwatched = probes
        else:
            self._probes = probes
            self._prepare()

    def start(self) -> None:
        if not self._account.unwatched:
            self._heartbeat_thread.start()

    @property
    def uses_sentinel(self) -> bool:
        """Whether the sentinel was started for the latest task."""
        return self._watching_task

    def before_body(self, after: Any) -> None:
        """Start watching a task. Its work cannot start before the event `after`, if given."""
        sentinel = self._prepare()
        self._watching_task = sentinel is not None
        if sentinel is not None:
            self._attempt(sentinel.before_body, after)
            self._wanted.set()

    def after_body(self) -> Any:
        """Note that the body has returned. Returns a token to pass to `gaps`."""
        if self._watching_task and self._sentinel is not None:
            return self._attempt(self._sentinel.after_body)
        # A task that had the GPU to itself has no gaps. With profiling off, that is unknown.
        return _ALONE if self._account.enabled else None

    def gaps(self, token: Any, end: int) -> Sequence[Interval] | None:
        """Return the gaps up to a finished task's `end`, or `None` if they are unknown."""
        if token is None or self._account.unwatched:
            return None
        if token is _ALONE:  # another process may have arrived while the task ran
            alone = self._is_still_alone() or self._attempt(self._has_neighbours) is False
            return () if alone else None
        assert self._sentinel is not None
        gaps: list[Interval] | None = self._attempt(self._sentinel.gaps, token, end)
        return gaps

    def close(self) -> None:
        self._closed = True
        self._wanted.set()
        if self._heartbeat_thread.is_alive():
            self._heartbeat_thread.join()
        for probe in (self._sentinel, self._neighbours):
            if probe is not None:
                with contextlib.suppress(Exception):  # its figures have already been read
                    probe.close()
        self._sentinel = self._neighbours = None

    def _prepare(self) -> GapSource | None:
        """Return the sentinel if the next task is to be watched, creating it on first use."""
        if self._account.unwatched or not self._account.enabled or self._is_still_alone():
            return None
        if not (self._always or self._attempt(self._has_neighbours)):
            return None
        self._attempt(opening.allow_concurrent_kernels)
        if self._sentinel is None:
            self._sentinel = self._attempt(self._probes.sentinel)
        return self._sentinel

    def _is_still_alone(self) -> bool:
        return (
            not (self._always or self._shared)
            and time.monotonic() - self._last_checked < _LOOK_EVERY
        )

    def _has_neighbours(self) -> bool:
        if time.monotonic() - self._last_checked >= _LOOK_EVERY:
            if self._neighbours is None:
                self._neighbours = self._probes.neighbours()
            self._shared = self._neighbours.present()
            self._last_checked = time.monotonic()
        return self._shared

    def _keep_sentinel_alive(self) -> None:
        while not self._closed:
            self._wanted.wait()
            self._wanted.clear()
            sentinel = self._sentinel
            while sentinel and sentinel.busy and not (self._closed or self._account.unwatched):
                time.sleep(_HEARTBEAT_EVERY)
                self._attempt(opening.allow_concurrent_kernels)  # Counting may have begun since.
                self._attempt(sentinel.keep_alive)

    def _attempt(self, call: Callable[..., Any], *args: Any) -> Any:
        """Call a probe. If it raises, warn, stop watching for good and return `None`."""
        try:
            return call(*args)
        except Exception as error:
            if not self._account.unwatched:
                what = f"preemption on {self._account.name}"
                self._account.unwatched = self._warn_once.not_measured(what, error)
            return None
