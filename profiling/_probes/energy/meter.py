"""Measures the energy of a GPU with NVML, and of the CPU packages with Linux's RAPL files.

Both count all that the hardware draws, whichever process causes it, and even when it is idle.
"""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Final, NamedTuple, Protocol

from stardial.profiling._base.clock import Clock
from stardial.profiling._base.errors import ProbeUnavailable
from stardial.profiling._probes.devices.nvml import NvmlDevice

POLL: Final = 0.05  # seconds; NVML takes 4 ms to answer

POWERCAP = Path("/sys/class/powercap")


class Counter(Protocol):
    """A hardware energy counter, which only ever increases."""

    step: int
    """The nanoseconds between the counter's updates."""

    def microjoules(self) -> int:
        """Return the energy used since some fixed instant."""

    def close(self) -> None: ...


class GpuCounter:
    step = 100_000_000

    def __init__(self, uuid: str) -> None:
        self._gpu = NvmlDevice(uuid)

    def close(self) -> None:
        self._gpu.close()

    def microjoules(self) -> int:
        return 1000 * int(self._gpu.ask("TotalEnergyConsumption"))


class CpuCounter:
    """Adds up the CPU packages. Sub-zones and the platform zone would count energy twice."""

    step = 1_000_000

    def __init__(self) -> None:
        try:
            zones = [
                zone
                for zone in sorted(POWERCAP.glob("intel-rapl:*"))  # AMD's zones have this name too
                if (zone / "name").read_text().startswith("package")
            ]
            self._ranges = {z / "energy_uj": _number(z / "max_energy_range_uj") for z in zones}
            self._last = {path: _number(path) for path in self._ranges}
        except PermissionError as error:
            raise ProbeUnavailable(
                f"{error.filename} is readable only by root; an administrator can chmod it"
            ) from error
        if not zones:
            raise ProbeUnavailable(
                f"{POWERCAP} has no RAPL zone; that takes Linux on Intel or AMD hardware, not "
                "a virtual machine, with the intel_rapl_msr module"
            )
        self._total = 0

    def microjoules(self) -> int:
        for path, limit in self._ranges.items():
            now = _number(path)
            self._total += (now - self._last[path]) % (limit + 1)
            self._last[path] = now
        return self._total

    def close(self) -> None:
        pass


def _number(path: Path) -> int:
    return int(path.read_text())


class Consumption(NamedTuple):
    start: int
    end: int
    joules: float


class EnergyMeter:
    """Turns a counter's updates into the energy used in consecutive intervals.

    The first and last updates cover some time outside the meter's own, so they are prorated.
    """

    def __init__(self, counter: Counter, clock: Clock) -> None:
        self._counter = counter
        self._clock = clock
        self._count, self._since = counter.microjoules(), clock()
        self._polled = self._since
        self._last_update: int | None = None

    def read(self, last: bool) -> Iterator[Consumption]:
        """Yield the energy of a new update, if any. The `last` reading waits for one more."""
        if (used := self._next(until=None)) is not None:
            yield used
        if last and (used := self._next(until=self._polled)) is not None:
            yield used

    def _next(self, until: int | None) -> Consumption | None:
        step = self._counter.step
        deadline = time.monotonic() + 2 * step / 1e9
        while True:
            before, self._polled = self._polled, self._clock()
            count = self._counter.microjoules()
            if count != self._count:
                break
            if until is None or time.monotonic() >= deadline:
                return None
            time.sleep(POLL / 10)
        if count < self._count:
            raise ProbeUnavailable("the energy counter went backwards; was the driver reloaded?")
        # The counter was updated at some time between the last two polls.
        updated = self._polled - min(self._polled - before, step) // 2
        # This update covers the time since the previous one. The first is taken to cover a step.
        began = min(self._since, updated - step) if self._last_update is None else self._last_update
        end = updated if until is None else until
        part = (end - self._since) / (updated - began) if updated > began else 1
        used = Consumption(self._since, end, part * (count - self._count) / 1e6)
        self._count, self._since, self._last_update = count, end, updated
        return used
