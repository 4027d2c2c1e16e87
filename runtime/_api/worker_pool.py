"""Creates, starts and stops a runtime's workers, with their device memories and hooks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from stardial._api.settings import Settings
from stardial._core.dispatch import Dispatcher
from stardial._memory import coherence
from stardial._memory.device_memory import DeviceMemory
from stardial._memory.leases import Leases
from stardial._scheduling.idle_workers import IdleWorkers
from stardial._tasks.nodes import Job
from stardial.profiling._accounting.accounts import Accounts
from stardial.profiling._accounting.bus_account import HOST
from stardial.profiling._probes.preemption.watch import PreemptionWatch
from stardial.workers import Worker, _blas
from stardial.workers._cpu import CpuWorker
from stardial.workers._cuda.worker import CudaWorker
from stardial.workers._device import Device
from stardial.workers._hooks.base import Hook, Hooks
from stardial.workers._thread import WorkerThread

if TYPE_CHECKING:
    from stardial.profiling._probes.kernels.live import LiveControl
    from stardial.profiling._recording.attached_probes import AttachedProbes
    from stardial.profiling._recording.writer import TraceWriter


def describe_workers(accounts: Accounts) -> tuple[Worker, ...]:
    cpus = [Worker(n, account.name, "cpu", HOST) for n, account in enumerate(accounts.cpus)]
    return *cpus, *(
        Worker(len(cpus) + n, a.name, "cuda", 1 + n) for n, a in enumerate(accounts.gpus)
    )


class WorkerPool:
    def __init__(
        self,
        settings: Settings,
        workers: Sequence[Worker],
        devices: Sequence[Device],
        accounts: Accounts,
        dispatcher: Dispatcher,
        idle_workers: IdleWorkers,
        trace_writer: TraceWriter | None,
    ) -> None:
        self.memories: list[DeviceMemory] = []
        self.threads: list[WorkerThread[Job]] = []
        self._accounts = accounts
        self._settings = settings
        self._trace_writer = trace_writer
        self._probes: AttachedProbes | None = None
        if settings.probes or devices:
            from stardial.profiling._recording.attached_probes import AttachedProbes

            self._probes = AttachedProbes(accounts, trace_writer)
        self._live: LiveControl | None = None
        if settings.conf is not None:
            from stardial.profiling._probes.kernels.live import LiveControl

            self._live = LiveControl(settings.conf, accounts.warn_once)
        self._on_kernels = {"stalls", "metrics"} & set(settings.probes)
        if self._on_kernels and not devices:
            from stardial.workers._hooks.kernels import KernelHook

            accounts.warn_once.warn(f"{KernelHook.what} is not measured: the runtime has no GPU")
        self._ranges = None
        if "nvtx" in settings.probes:
            from stardial.workers._hooks.nvtx import Ranges

            with accounts.warn_once.catching(Ranges.what):
                self._ranges = Ranges(accounts.warn_once)
        fetch, several = coherence.fetch if devices else None, len(accounts.cpus) > 1
        self.has_cpu_hooks = self._ranges is not None or bool(settings.counters)
        self.no_graphs = None
        """The reason why CUDA bodies must be called in every pass of a replay, if there is one."""
        if settings.check_access:
            self.no_graphs = "check_access needs a call for each task"
        elif self._ranges or self._live or self._on_kernels:
            self.no_graphs = (
                "the kernel probes or NVTX ranges that are on need a call for each task"
            )
        for account in accounts.cpus:
            worker = workers[len(self.threads)]
            wakeups = idle_workers.wakeups[worker.id]
            hooks = self._hooks(worker)
            self.threads.append(
                CpuWorker(worker, account, dispatcher, wakeups, hooks, fetch, several)
            )
        for node, (device, account) in enumerate(zip(devices, accounts.gpus, strict=True), 1):
            limit = min(device.capacity, settings.limit_cuda_mem or device.capacity)
            memory = DeviceMemory(node, device, limit, accounts, trace_writer)
            memory.checks_access = settings.check_access
            if self._ranges is not None:
                memory.around_copy = self._ranges.around_copy
            worker = workers[len(self.threads)]
            wakeups = idle_workers.wakeups[worker.id]
            self.memories.append(memory)
            watch = PreemptionWatch(account, settings.preemption, device.probes, accounts.warn_once)
            hooks = self._hooks(worker, device)
            leases = Leases(memory)
            self.threads.append(
                CudaWorker(worker, account, dispatcher, wakeups, hooks, device, leases, watch)
            )

    def start(self) -> None:
        if len(self._accounts.cpus) > 1:
            _blas.limit(self)
        self._accounts.start(self._trace_writer is not None)
        if self._probes is not None:
            self._probes.start(self._settings.probes, [each.device.uuid for each in self.memories])
        for thread in self.threads:
            thread.start()

    def stop(self) -> None:
        """Stop the worker threads. Idempotent, as is `release_devices`."""
        for thread in self.threads:
            thread.stop()
        _blas.restore(self)
        if self._live is not None:
            self._live.stop()

    def stop_probes(self) -> None:
        if self._probes is not None:
            self._probes.stop()

    def release_devices(self) -> None:
        while self.memories:
            memory = self.memories.pop()
            memory.pool.drain()
            memory.device.close()

    def _hooks(self, worker: Worker, device: Device | None = None) -> Hooks | None:
        accounts, hooks = self._accounts, list[Hook]()
        if self._ranges is not None:
            hooks.append(self._ranges)
        if self._settings.counters and worker.kind == "cpu":
            from stardial.workers._hooks.counters import CounterHook

            account = accounts.workers[worker.id]
            hooks.append(
                CounterHook(
                    self._settings.counters, account, accounts.warn_once, self._trace_writer
                )
            )
        if device is not None and (self._live or self._on_kernels):
            hooks.append(self._kernel_hook(worker, device))
        return Hooks(hooks, accounts.warn_once) if hooks else None

    def _kernel_hook(self, worker: Worker, device: Device) -> Hook:
        from stardial.profiling._probes.kernels.conf import Conf
        from stardial.profiling._probes.kernels.figures import METRICS, Request
        from stardial.workers._hooks.kernels import KernelHook

        settings, accounts = self._settings, self._accounts
        conf = settings.conf or Conf()
        request = Request(
            frozenset(METRICS if "metrics" in settings.probes else ()),
            settings.stall_period if "stalls" in settings.probes else None,
            conf.count_warp_level,
            conf.exclude_pred_off,
        )
        where = device.context, worker.memory_node, accounts.workers[worker.id]
        return KernelHook(
            request,
            settings.probe_share,
            self._live,
            *where,
            accounts.warn_once,
            self._trace_writer,
        )
