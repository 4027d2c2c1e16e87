"""Makes the task that folds a reduction's partial results into its handle, and places it.

The partial results are known only when the reduction's tasks have ended. So the fold gets its
operands and its worker at the moment when it becomes ready.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from stardial._memory import coherence
from stardial._memory.access import CLOSE, RW, R
from stardial._memory.data import HOST_MEMORY, Data
from stardial._memory.device_memory import DeviceMemory
from stardial._memory.leases import bytes_needed
from stardial._memory.private import Partials, gpus_can_fold
from stardial._tasks.nodes import (
    Accesses,
    Group,
    InternalTask,
    Job,
    Special,
    Submission,
    TrackedData,
)
from stardial.workers._device import CudaBody, Device


class Folds:
    def __init__(self, ncpu: int) -> None:
        self.memories: Sequence[DeviceMemory] = ()
        self._ncpu = ncpu
        self._cpus = (1 << ncpu) - 1

    def make(self, group: Group) -> list[Job | InternalTask]:
        """Return the fold, and the step that then frees the partial results on GPUs."""
        data, token, partials = group.data, group.token, group.partials
        assert token is not None
        assert partials is not None
        body = functools.partial(_on_host, data, partials)
        mask = (1 << self._ncpu + len(self.memories)) - 1
        accesses = {token: CLOSE, data: RW}
        submission = Submission(f"fold({data.name})", body, (), {}, mask, None, group.rank | 1)
        submission.accesses, submission.special = accesses, Special()
        submission.special.fold = data, token, partials
        job = Job(submission)
        job.inputs, job.number = [], 0
        if not self.memories:
            return [job]
        free, is_slow = functools.partial(_free, partials), lambda: bool(_on_gpus(partials))
        return [job, InternalTask("retire", data.name, {token: CLOSE}, free, is_slow)]

    def place(self, job: Job, data: TrackedData, partials: Partials, taken_by: int) -> None:
        """Give a ready fold its worker, and its operands if that is a GPU's.

        `taken_by` is the bit of a GPU that already has it, or 0. Asking `gpu_for` a second time
        could give another answer, since copies go on meanwhile.
        """
        submission, worker_bit = job.submission, taken_by or self.gpu_for(data, partials)
        if worker_bit:
            device = self.memories[worker_bit.bit_length() - 1 - self._ncpu].device
            body = functools.partial(_on_gpu, device, partials.ufunc.__name__)
            submission.cuda = CudaBody(body, "numba")
            submission.args = submission.operands = [data, partials.all()]
            job.accesses.update(_accesses(data, partials))
            job.mask = worker_bit
        elif self._cpus:
            job.mask = self._cpus
        else:  # a CUDA worker can also fold on the host
            submission.cuda = CudaBody(submission.body, "numba")
            job.mask = 1

    def gpu_for(self, data: TrackedData, partials: Partials) -> int:
        """Return the bit of the GPU that should fold, or 0. It is where the handle's value is."""
        chosen = 0
        for n, memory in enumerate(self.memories):
            is_there = not coherence.missing_bytes(data, memory.bit)
            wanted = not self._cpus or (is_there and coherence.missing_bytes(data, HOST_MEMORY.bit))
            if (
                (wanted or (is_there and memory in partials.of_gpus))
                and not memory.failed
                and gpus_can_fold(partials.ufunc, data.interface.dtype)
                and bytes_needed(_accesses(data, partials), [], memory, False) <= memory.pool.limit
            ):
                chosen = 1 << self._ncpu + n
                if is_there:
                    break
        return chosen


def _accesses(data: TrackedData, partials: Partials) -> Accesses:
    return {data: RW, **dict.fromkeys(partials.all(), R)}


def _on_host(data: Data, partials: Partials) -> None:
    parts: list[Data] = partials.all()
    for each in [*parts, data]:
        with each.lock:
            coherence.copy_to_host(each)
    with data.lock:
        coherence.invalidate_others(data, HOST_MEMORY)
    total = np.asarray(data.interface.new_host_view(True))
    for part in parts:
        partials.ufunc(total, part.interface.new_host_view(False), out=total)


def _on_gpu(device: Device, operation: str, total: Any, parts: list[Any]) -> None:
    for part in parts:
        device.fold(total, part, operation)


def _on_gpus(partials: Partials) -> list[Data]:
    return [part for part in partials.all() if part.replicas]


def _free(partials: Partials) -> None:
    for part in _on_gpus(partials):
        coherence.remove_from_devices(part, discard=True)
