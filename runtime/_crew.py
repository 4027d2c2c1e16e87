"""A runtime's workers, from their start to the release of their GPUs."""

from collections.abc import Sequence

from stardial import _coherence
from stardial._coherence import DeviceMemory
from stardial._dispatch import Dispatcher
from stardial._nodes import Job
from stardial._settings import Settings
from stardial._sleepers import Sleepers
from stardial.profiling._bus import HOST
from stardial.profiling._profiler import Books
from stardial.profiling._recorder import Recorder
from stardial.workers import Worker, _blas
from stardial.workers._cpu import CpuWorker
from stardial.workers._cuda import CudaWorker
from stardial.workers._device import Device
from stardial.workers._thread import WorkerThread


class Crew:
    def __init__(
        self,
        settings: Settings,
        devices: Sequence[Device],
        books: Books,
        dispatcher: Dispatcher,
        sleepers: Sleepers,
        recorder: Recorder | None,
    ) -> None:
        self.memories: list[DeviceMemory] = []
        self.threads: list[WorkerThread[Job]] = []
        self._books = books
        self._traced = recorder is not None
        fetch = _coherence.fetch if devices else None
        for account in books.cpus:
            worker = Worker(len(self.threads), account.name, "cpu", HOST)
            bell = sleepers.bells[worker.id]
            self.threads.append(CpuWorker(worker, account, dispatcher, bell, fetch))
        for node, (device, account) in enumerate(zip(devices, books.gpus, strict=True), 1):
            limit = min(device.capacity, settings.limit_cuda_mem or device.capacity)
            memory = DeviceMemory(node, device, limit, books, recorder)
            worker = Worker(len(self.threads), account.name, "cuda", node)
            bell = sleepers.bells[worker.id]
            self.memories.append(memory)
            self.threads.append(
                CudaWorker(worker, account, dispatcher, bell, device, memory, settings.preemption)
            )

    def start(self) -> None:
        if len(self._books.cpus) > 1:
            _blas.limit(self)
        self._books.start(self._traced)
        for thread in self.threads:
            thread.start()

    def stop(self) -> None:
        """Safe to repeat, as is `release_devices`."""
        for thread in self.threads:
            thread.stop()
        _blas.restore(self)

    def release_devices(self) -> None:
        while self.memories:
            memory = self.memories.pop()
            memory.pool.drain()
            memory.device.close()
