"""`EnergyMonitor` measures the energy of a GPU and of the CPU during a block of code."""

import contextlib
import functools
import time
from collections.abc import Callable

from stardial.profiling._accounting.worker_account import NO_ENERGY_SAMPLE
from stardial.profiling._base.errors import ProbeUnavailable
from stardial.profiling._base.warn_once import WarnOnce
from stardial.profiling._probes.devices import gpus
from stardial.profiling._probes.energy import meter
from stardial.profiling._probes.monitor import Monitor, unavailable_as
from stardial.profiling._probes.poller import Poller


class EnergyMonitor(Monitor):
    """Counts the joules of a GPU and of the CPU packages. It starts if either can be read.

    The figures cover the whole hardware, including its idle draw and other processes' work.
    `stop` first waits for the work that this process has queued on the GPU. A GPU's counter is
    updated every 0.1 s, so `stop` may wait that much longer, and the energy at the two ends of the
    block is estimated.
    """

    def __init__(self, device: int = 0) -> None:
        self._device = gpus.checked(device)
        self._warn_once = WarnOnce()
        self._joules: dict[str, float] = {}
        self._failures: dict[str, str] = {}

    @property
    def gpu_energy(self) -> float | None:
        return None if "gpu_energy" in self._failures else self._joules.get("gpu_energy")

    @property
    def cpu_energy(self) -> float | None:
        return None if "cpu_energy" in self._failures else self._joules.get("cpu_energy")

    @property
    def unavailable(self) -> dict[str, str]:
        """For each figure that is `None`, the reason."""
        missing = [name for name in ("gpu_energy", "cpu_energy") if getattr(self, name) is None]
        return {name: self._failures.get(name, NO_ENERGY_SAMPLE) for name in missing}

    def __repr__(self) -> str:
        gpu, cpu = (
            "n/a" if j is None else f"{j:,.1f} J" for j in (self.gpu_energy, self.cpu_energy)
        )
        return f"<EnergyMonitor: CUDA {self._device} {gpu}, CPU {cpu}>"

    def _start(self) -> None:
        counters: dict[str, Callable[[], meter.Counter]] = {
            "gpu_energy": lambda: meter.GpuCounter(gpus.require(self._device).uuid),
            "cpu_energy": meter.CpuCounter,
        }
        failures = {}
        with contextlib.ExitStack() as stack:
            for name, make in counters.items():
                try:
                    with unavailable_as("energy cannot be read"):
                        counter = stack.enter_context(contextlib.closing(make()))
                        energy_meter = meter.EnergyMeter(counter, time.monotonic_ns)
                except ProbeUnavailable as error:
                    failures[name] = str(error)
                else:
                    step = functools.partial(self._step, name, energy_meter)
                    poller = Poller(name, meter.POLL, step, functools.partial(self._fail, name))
                    stack.callback(poller.stop)
            if len(failures) == len(counters):
                raise ProbeUnavailable("GPU: {gpu_energy}. CPU: {cpu_energy}".format(**failures))
            if "gpu_energy" not in failures:
                stack.callback(gpus.synchronize, self._device)
            self._failures |= failures
            self._cleanup = stack.pop_all()

    def _stop(self) -> None:
        self._cleanup.close()

    def _step(self, name: str, energy_meter: meter.EnergyMeter, last: bool) -> None:
        for used in energy_meter.read(last):
            self._joules[name] = self._joules.get(name, 0.0) + used.joules

    def _fail(self, name: str, error: Exception) -> None:
        self._failures[name] = self._warn_once.not_measured(name, error)
