"""Assembles a runtime's components, and starts and stops them in the right order.

What only a trace, a GPU, a probe or a performance model needs is imported where that is set up,
here and in worker_pool.py. tests/project/test_imports.py lists those modules.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import attrs

from stardial._api.binding import Binder
from stardial._api.settings import Settings
from stardial._api.task import Engine
from stardial._api.worker_pool import WorkerPool, describe_workers
from stardial._core.dispatch import Dispatcher
from stardial._core.graph import Graph
from stardial._core.store import Store
from stardial._core.waits import Waits
from stardial._scheduling import choice
from stardial._scheduling.idle_workers import IdleWorkers
from stardial._scheduling.prefetch import Prefetcher
from stardial.profiling._accounting.accounts import Accounts
from stardial.profiling._base import machine
from stardial.profiling._base.clock import Clock, host_clock
from stardial.profiling._base.interrupts import reentrancy_guard
from stardial.profiling._base.locks import new_lock
from stardial.workers._cuda import discovery
from stardial.workers._device import Device

if TYPE_CHECKING:
    from stardial.profiling._recording.process import Share
    from stardial.profiling._recording.writer import TraceWriter


def start_components(
    settings: Settings, clock: Clock, trace_writer: TraceWriter | None
) -> RuntimeComponents:
    """Create and start the components. If that fails, no thread or GPU resource is left behind."""
    devices = discovery.open_devices(settings.ncuda, clock)
    components = None
    try:
        components = RuntimeComponents(settings, clock, devices, trace_writer)
        components.start()
    except BaseException:
        if components is None:
            for device in devices:
                device.close()
        else:
            components.stop()  # it closes the devices too
        raise
    return components


class RuntimeComponents:
    def __init__(
        self,
        settings: Settings,
        clock: Clock,
        devices: Sequence[Device],
        trace_writer: TraceWriter | None,
    ) -> None:
        ncpu = settings.ncpu
        if ncpu is None:
            ncpu = max(1, machine.core_count() - len(devices))
        if not (ncpu or devices):
            raise ValueError("a runtime needs a worker, but ncpu is 0 and no GPU is used")
        sched = settings.sched or choice.default(len(devices))
        self._settings = settings = attrs.evolve(settings, sched=sched)
        self._trace_writer = trace_writer
        self._gpu_names = [device.name for device in devices]
        self._recording: Share | None = None
        self._stopping = new_lock()
        self.stopped = False

        self.accounts = accounts = Accounts(ncpu, len(devices), clock, settings.profiling)
        self.workers = workers = describe_workers(accounts)
        idle_workers, self._prefetcher = IdleWorkers(len(workers)), Prefetcher(ncpu)
        self.idle_workers = idle_workers
        scheduler, self._models = choice.make(
            sched, workers, self._gpu_names, accounts, idle_workers, self._prefetcher
        )
        graph = Graph(scheduler, idle_workers, accounts)
        graph.counted = settings.counters
        dispatcher = Dispatcher(graph, scheduler, idle_workers, clock, settings.max_submitted)
        self.engine = Engine(graph, dispatcher, Waits(graph, dispatcher))
        self.pool = WorkerPool(
            settings, workers, devices, accounts, dispatcher, idle_workers, trace_writer
        )
        graph.folds.memories = tuple(self.pool.memories)
        self.store = Store(*self.engine, tuple(self.pool.memories))
        self.binder = Binder(
            self.engine,
            self.store,
            ncpu,
            self.pool.memories,
            self._models is not None,
            settings.check_access,
        )

    def start(self) -> None:
        graph, accounts, memories = self.engine.graph, self.accounts, self.pool.memories
        predicts = self._settings.sched == "dmda"
        nodes = len(accounts.gpus) + bool(accounts.cpus)
        self.store.maintenance.start(len(self.workers), ticks=predicts and nodes > 1)
        for memory in memories:
            memory.on_copy = None if self._models is None else self._models.record_copy
        if predicts:
            self._prefetcher.start(memories, graph.lock)
        trace = self._settings.trace
        if trace and self._trace_writer and accounts.clock is host_clock:
            from stardial.profiling._recording import process  # only a trace needs its probes

            self._recording = process.Share(trace)
        self.pool.start()
        if self._trace_writer is not None:
            self._start_tracing(self._trace_writer)

    def _start_tracing(self, trace_writer: TraceWriter) -> None:
        from stardial._core.replay.execution import ReplaySource
        from stardial._core.tracing import Tracer
        from stardial.profiling._recording.sinks import Header
        from stardial.profiling._recording.sources.worker_states import WorkerStates

        graph, accounts = self.engine.graph, self.accounts
        graph.listener = Tracer(trace_writer, accounts, graph.next_number)
        trace_writer.await_pending_events = self.engine.waits.until_traced
        header = Header.of_this_process(
            accounts.clock, accounts.origin, self._gpu_names, self._settings.recorded()
        )
        trace_writer.start_run(header, [WorkerStates(accounts), ReplaySource(graph)])

    def stop(self) -> bool:
        """Stop all threads and release the GPUs.

        It is safe to call again after Ctrl-C. Returns False if everything was already stopped.
        """
        with reentrancy_guard(), self._stopping:
            if self.stopped:
                return False
            self.pool.stop()
            self._prefetcher.stop()
            self.store.stop()
            self.pool.release_devices()
            self.accounts.close()
            self.pool.stop_probes()  # after the accounts, since its last samples may take a while
            if self._trace_writer is not None:
                self.engine.graph.listener = None
                self._trace_writer.close()
            if self._recording is not None:
                self._recording.release()
            if self._models is not None:
                self._models.save()
            self.stopped = True
            return True

    def abandon(self) -> None:
        """Mark the runtime as stopped in a forked child, which has none of its threads."""
        self.engine.graph.abandon(
            "the runtime belongs to the parent process; create one in the child"
        )
        self._stopping = new_lock()
        self.stopped = self.accounts.closed = True
