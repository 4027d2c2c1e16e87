"""Runs a runtime's polling probes, and passes their samples to its accounts and trace.

Each probe of each device has its own thread, so a slow or failed one does not affect the others.
"""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

from stardial.profiling._accounting.accounts import Accounts
from stardial.profiling._accounting.bus_account import HOST
from stardial.profiling._base.errors import ProbeUnavailable
from stardial.profiling._format.events.energy_sample import EnergySampleEvent
from stardial.profiling._format.events.link_sample import LinkSampleEvent
from stardial.profiling._probes.devices.nvml import NvmlDevice
from stardial.profiling._probes.energy.meter import (
    POLL,
    Counter,
    CpuCounter,
    EnergyMeter,
    GpuCounter,
)
from stardial.profiling._probes.pcie import link
from stardial.profiling._probes.poller import Poller
from stardial.profiling._recording.kernel_timer import KernelTimer
from stardial.profiling._recording.writer import TraceWriter

_SHARED = "this worker's share, by CPU time, of the energy of the CPU packages"
_Step = Callable[[bool], None]
"""Takes one sample. Its argument is true for the last one."""


class AttachedProbes:
    def __init__(self, accounts: Accounts, trace_writer: TraceWriter | None) -> None:
        self._accounts = accounts
        self._trace_writer = trace_writer
        self._to_stop: list[Callable[[], None]] = []

    def start(self, names: Collection[str], cards: Sequence[str | None]) -> None:
        """Start the kernel timer and the named probes. `cards` has each real GPU's UUID."""
        if cards:
            timer = KernelTimer(self._accounts, simulated=None in cards)
            self._to_stop.append(timer.stop)
            if self._accounts.enabled:
                timer.start()
        for node, uuid in enumerate(cards, 1):
            if "pcie" in names:
                self._attach(
                    "pcie", node, link.POLL, functools.partial(self._open_link, node, uuid)
                )
            if "energy" in names:
                self._attach(
                    "energy",
                    node,
                    POLL,
                    functools.partial(self._open_gpu_energy, node, uuid),
                )
        if "energy" in names:
            self._attach("energy", HOST, POLL, self._open_cpu_energy)
        if "pcie" in names and not cards:
            self._accounts.warn_once.warn("PCIe traffic is not measured: the runtime has no GPU")

    def stop(self) -> None:
        """Stop the probes, the newest first. Each step is idempotent, and so is the whole."""
        while self._to_stop:
            self._to_stop[-1]()
            self._to_stop.pop()

    def _attach(self, probe: str, node: int, interval: float, make: Callable[[], _Step]) -> None:
        failed = functools.partial(self._fail, probe, node)
        try:
            step = make()
            self._to_stop.append(Poller(probe, interval, step, failed).stop)
        except Exception as error:
            failed(error)

    def _fail(self, probe: str, node: int, error: Exception) -> None:
        accounts = self._accounts
        if probe == "pcie":
            reason = accounts.warn_once.not_measured(f"PCIe traffic of CUDA {node - 1}", error)
            accumulators = [accounts.buses[HOST, node].link, accounts.buses[node, HOST].link]
        elif node != HOST:
            reason = accounts.warn_once.not_measured(f"the energy of CUDA {node - 1}", error)
            accumulators = [accounts.gpus[node - 1].energy]
        else:
            # Few machines let users read RAPL, so warn only if no GPU's energy is measured.
            reason = (
                str(error)
                if accounts.gpus
                else accounts.warn_once.not_measured("the CPU's energy", error)
            )
            accumulators = [account.energy for account in accounts.cpus]
        for accumulator in accumulators:
            accumulator.unavailable = reason
        self._describe(probe, node, unavailable=reason)

    def _describe(self, probe: str, node: int, **details: Any) -> None:
        if self._trace_writer is not None:
            self._trace_writer.describe_probe(probe, node, details)

    def _open_link(self, node: int, uuid: str | None) -> _Step:
        accounts, trace_writer = self._accounts, self._trace_writer

        def no_capacity(error: Exception) -> None:
            reason = accounts.warn_once.not_measured(
                f"the capacity of CUDA {node - 1}'s link", error
            )
            self._describe("pcie", node, no_capacity=reason)

        card = NvmlDevice(_require_real_gpu(uuid))
        self._to_stop.append(card.close)
        meter = link.LinkMeter(card, accounts.clock, no_capacity)
        self._describe("pcie", node, **({} if meter.capacity is None else meter.capacity._asdict()))
        up, down = accounts.buses[HOST, node], accounts.buses[node, HOST]
        up.link.unavailable = down.link.unavailable = None

        def step(last: bool) -> None:
            traffic = meter.read()
            up.count_link(traffic.rx, link.CAVEATS.get(traffic.quality))
            down.count_link(traffic.tx, link.CAVEATS.get(traffic.quality))
            if trace_writer is not None and accounts.enabled:
                trace_writer.add(LinkSampleEvent(node, *traffic))

        return step

    def _open_gpu_energy(self, node: int, uuid: str | None) -> _Step:
        account = self._accounts.gpus[node - 1]
        step = self._open_meter(node, GpuCounter(_require_real_gpu(uuid)), account.count_energy)
        account.energy.unavailable = None
        return step

    def _open_cpu_energy(self) -> _Step:
        cpus = self._accounts.cpus
        before = [account.cpu_time() for account in cpus]

        def share_out(joules: float) -> None:
            """Divide the energy among the CPU workers by their CPU time since the last sample."""
            now = [account.cpu_time() for account in cpus]
            weights = [1 + new - old for new, old in zip(now, before, strict=True)]
            before[:], whole = now, sum(weights)
            for account, weight in zip(cpus, weights, strict=True):
                account.count_energy(joules * weight / whole, _SHARED)

        step = self._open_meter(HOST, CpuCounter(), share_out)
        for account in cpus:
            account.energy.unavailable = None
        return step

    def _open_meter(self, node: int, counter: Counter, count: Callable[[float], None]) -> _Step:
        accounts, trace_writer = self._accounts, self._trace_writer
        self._to_stop.append(counter.close)
        meter = EnergyMeter(counter, accounts.clock)
        self._describe("energy", node)

        def step(last: bool) -> None:
            for used in meter.read(last):
                count(used.joules)
                if trace_writer is not None and accounts.enabled:
                    trace_writer.add(EnergySampleEvent(node, *used))

        return step


def _require_real_gpu(uuid: str | None) -> str:
    if uuid is None:
        raise ProbeUnavailable("this GPU is simulated; use a real one")
    return uuid
