"""`PreemptionMonitor` finds the gaps in which another process had the GPU during a block of code.

A kernel that ran for the whole block would make every module load, free and device-wide
synchronisation in the block wait for ever, and there is no way to know when the block makes such a
call. So a thread launches a series of short, overlapping kernels, and such a call waits only for
those that were running when it began. Time that no kernel covered, because that thread lacked the
GIL or the GPU had no room, is counted as unwatched.
"""

from __future__ import annotations

import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

from stardial.profiling._base.clock import ClockMap, Interval
from stardial.profiling._base.locks import new_lock
from stardial.profiling._base.timespec import Timespec
from stardial.profiling._base.warn_once import WarnOnce
from stardial.profiling._probes.activity import opening
from stardial.profiling._probes.devices import gpus
from stardial.profiling._probes.monitor import Monitor, unavailable_as
from stardial.profiling._probes.poller import Poller
from stardial.profiling._probes.preemption.watch import SLEEP_NS, THRESHOLD_NS

if TYPE_CHECKING:
    from stardial.profiling._probes.preemption.spinner import Slice

_RELAUNCH_EVERY = 0.001  # seconds
# A kernel exits after this long if no other replaces it. It spans two GIL switch intervals.
_LIFETIME_NS = 12_000_000
_PAIR_EVERY = 1.0


class PreemptionMonitor(Monitor):
    """Finds the gaps in which another process held a GPU. Its figures are final after `stop`.

    While it runs, this process takes its time slices on the GPU even if the block has no GPU work.
    """

    def __init__(self, device: int = 0) -> None:
        self._device = gpus.checked(device)
        self._lock = new_lock()
        self._gaps: list[Interval] = []
        self._covered = self._elapsed = 0
        self._failure: str | None = None

    @property
    def gaps(self) -> tuple[tuple[Timespec, Timespec], ...] | None:
        """The (start, end) of each gap on `time.monotonic_ns`, ordered and disjoint."""
        with self._lock:
            return (
                None if self._failure else tuple((Timespec(a), Timespec(b)) for a, b in self._gaps)
            )

    @property
    def preempted_time(self) -> Timespec | None:
        with self._lock:
            return None if self._failure else Timespec(sum(b - a for a, b in self._gaps))

    @property
    def total_time(self) -> Timespec:
        return Timespec(self._elapsed + (time.monotonic_ns() - self._began if self._running else 0))

    @property
    def unwatched_time(self) -> Timespec:
        """The part of `total_time` in which a gap would not have been seen."""
        return Timespec(max(0, self.total_time.ns - self._covered))

    @property
    def share(self) -> float | None:
        """The part of the watched time in which this process had the GPU, from 0 to 1."""
        lost = self.preempted_time
        return None if lost is None or not self._covered else 1 - lost.ns / self._covered

    @property
    def unavailable(self) -> dict[str, str]:
        """For each figure that is `None`, the reason."""
        if self._failure:
            return dict.fromkeys(("gaps", "preempted_time", "share"), self._failure)
        return {} if self._covered else {"share": "no time has been watched"}

    def __repr__(self) -> str:
        if (share := self.share) is None:
            return f"<PreemptionMonitor of CUDA {self._device}: {self.unavailable['share']}>"
        found = f"{len(self._gaps):,} gaps, {share:.1%} of the GPU received"
        return f"<PreemptionMonitor of CUDA {self._device}: {found}>"

    def _start(self) -> None:
        gpus.require(self._device)
        with unavailable_as("preemption cannot be watched"):
            from stardial.profiling._probes.preemption.spinner import Spinner

            self._spinner = spinner = Spinner(self._device, time.monotonic_ns)
            self._clock_map = ClockMap()
            try:
                self._clock_map.add(spinner.calibrate())
                self._launch()
            except BaseException:
                spinner.close()
                raise
        self._gap_starts: dict[int, int] = {}  # for each ring, the start of an unfinished gap
        self._paired = time.monotonic()
        self._began = self._covered_until = time.monotonic_ns()
        self._ended: int | None = None
        self._poller = Poller("preemption monitor", _RELAUNCH_EVERY, self._relaunch, self._fail)

    def _stop(self) -> None:
        try:
            gpus.synchronize(self._device)
        finally:
            self._stop_watching()

    def _stop_watching(self) -> None:
        self._ended = time.monotonic_ns()
        self._elapsed += self._ended - self._began
        try:
            self._poller.stop()
        finally:
            self._close_spinner()

    def _close_spinner(self) -> None:
        try:
            self._spinner.close()
        except Exception as error:
            self._fail(error)

    def _launch(self) -> None:
        opening.allow_concurrent_kernels()
        self._spinner.launch(THRESHOLD_NS, sleep_ns=SLEEP_NS, lifetime=_LIFETIME_NS)

    def _relaunch(self, last: bool) -> None:
        spinner = self._spinner
        if last:
            spinner.stop()
        elif spinner.started:
            self._launch()
            if time.monotonic() - self._paired > _PAIR_EVERY:
                self._paired = time.monotonic()
                if (pair := spinner.pair(2 * _RELAUNCH_EVERY)) is not None:
                    self._clock_map.add(pair)
        self._note(spinner.take())

    def _note(self, slices: Iterable[Slice]) -> None:
        pieces = []
        for ring, *times, last in slices:
            start, end = map(self._clock_map.to_host, times)
            if ring in self._gap_starts:
                pieces.append((self._gap_starts.pop(ring), start, True))
            pieces.append((start, end, False))
            if not last:
                self._gap_starts[ring] = end
        with self._lock:
            # Launches overlap, so two may see the same gap. Time already covered is cut off.
            for start, end, is_gap in sorted(pieces):
                start, end = max(start, self._covered_until), min(end, self._ended or end)
                if start < end:
                    self._covered += end - start
                    self._covered_until = end
                    if is_gap and end - start > THRESHOLD_NS:
                        self._gaps.append((start, end))

    def _fail(self, error: Exception) -> None:
        if not self._failure:
            self._failure = WarnOnce().not_measured(f"preemption on CUDA {self._device}", error)
