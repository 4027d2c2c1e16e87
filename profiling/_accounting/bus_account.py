"""A bus's account: the copies from one memory node to another."""

from typing import Any, NamedTuple

from stardial.profiling._accounting.accumulator import Accumulator
from stardial.profiling._accounting.info import BusInfo
from stardial.profiling._base.clock import Clock
from stardial.profiling._base.locks import new_lock
from stardial.profiling._base.timespec import Timespec

HOST = 0
"""The memory node of host RAM. GPU n is node n + 1."""


def node_name(node: int) -> str:
    return "NUMA 0" if node == HOST else f"CUDA {node - 1}"


class _Reading(NamedTuple):
    time: int
    nbytes: int
    copies: int
    busy: int


class BusAccount:
    """Keeps running totals. A window is the difference between the totals and a baseline."""

    def __init__(self, src: int, dst: int, ngpus: int, clock: Clock, since: int) -> None:
        self.src = src
        self.dst = dst
        self.name = f"{node_name(src)} -> {node_name(dst)}"
        self.direct = HOST in (src, dst)
        self.ngpus = ngpus
        off = "the PCIe probe is off; add pcie to PROBES"
        self.link = Accumulator(
            off if self.direct else "its copies pass through the host, and show on those buses",
            why_empty="no sample of the link has ended in this window",
        )
        self._lock = new_lock()
        self._clock = clock
        self._nbytes = self._copies = self._busy = 0
        self._first = self._baseline = _Reading(since, 0, 0, 0)

    def start(self) -> None:
        with self._lock:
            self._first = self._baseline = self._reading()

    def count(self, nbytes: int, start: int, end: int) -> None:
        """Count a copy that has ended."""
        with self._lock:
            self._nbytes += nbytes
            self._copies += 1
            self._busy += max(0, end - start)

    def count_link(self, nbytes: int, caveat: str | None) -> None:
        with self._lock:
            self.link.add(nbytes, caveat)

    def read(self, reset: bool) -> BusInfo:
        unavailable: dict[str, str] = {}
        estimated: dict[str, str] = {}
        with self._lock:
            base, now = self._baseline, self._reading()
            link = self.link.read("link_bytes", unavailable, estimated)
            if reset:
                self._baseline = now
                self.link.reset()
        return _between(base, now, link_bytes=link, unavailable=unavailable, estimated=estimated)

    def lifetime(self) -> BusInfo:
        with self._lock:
            return _between(self._first, self._reading(), link_bytes=self.link.total())

    def close(self) -> None:
        """Stop the account: later reads end at this instant."""
        with self._lock:
            end = self._clock()
            self._clock = lambda: end

    def _reading(self) -> _Reading:
        return _Reading(self._clock(), self._nbytes, self._copies, self._busy)


def _between(first: _Reading, last: _Reading, **link: Any) -> BusInfo:
    return BusInfo(
        start_time=Timespec(first.time),
        total_time=Timespec(last.time - first.time),
        transferred_bytes=last.nbytes - first.nbytes,
        transfer_count=last.copies - first.copies,
        transfer_time=Timespec(last.busy - first.busy),
        **link,
    )
