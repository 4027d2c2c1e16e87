"""Gives a job what it needs on a GPU: memory, current contents, and views for its body.

A slice is a view of its parent's memory there, so neighbouring slices share their halos without a
copy. Only if the parents of a job's slices would not fit do the slices get blocks of their own.
Those are filled from the host before the job, and copied back and freed after it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Final, Protocol

from stardial._memory import coherence
from stardial._memory.access import RW, AccessMode, W
from stardial._memory.data import HOST_MEMORY, ON_HOST, Data, Replica
from stardial._memory.device_memory import DeviceMemory
from stardial._memory.interfaces.arrays import ArrayInterface
from stardial._memory.private import Private
from stardial.profiling._base.errors import DataLostError, NoWorkerError
from stardial.workers._cuda.pool import footprint
from stardial.workers._device import Arrays, Block, Upload

_MAX_CACHED_VIEWS: Final = 1 << 14


class Arguments(Protocol):
    """The arguments of a task, and what stands behind the leading ones."""

    @property
    def args(self) -> Sequence[Any]: ...
    @property
    def operands(self) -> Sequence[Any]: ...
    @property
    def special(self) -> object:
        """What irregular operands need, or `None` if each is a whole array that is known to fit."""


class GpuJob(Protocol):
    """A job, as a lease sees it."""

    @property
    def name(self) -> str: ...
    @property
    def started_early(self) -> bool: ...
    @property
    def accesses(self) -> dict[Any, AccessMode]: ...
    @property
    def submission(self) -> Arguments: ...


class Leases:
    """Implements the worker's `DeviceMemoryManager`."""

    def __init__(self, memory: DeviceMemory) -> None:
        self._memory = memory

    def stage(self, job: GpuJob, arrays: Arrays) -> Lease:
        memory, submission = self._memory, job.submission
        if submission.special is None:
            lease = Lease(memory, job.accesses, submission.args)
        else:
            lease = _GeneralLease(memory, job)
        if submission.operands:
            lease.begin(submission.operands, arrays)
        memory.job_began()
        return lease

    def await_uploads(self, uploads: Sequence[Upload]) -> int | None:
        return self._memory.await_uploads(uploads)

    def mark_failed(self) -> None:
        self._memory.mark_failed()


class Lease:
    """The lease of a job whose operands are all whole arrays."""

    def __init__(
        self, memory: DeviceMemory, accesses: dict[Any, AccessMode], args: Sequence[Any]
    ) -> None:
        self.args = args
        self.uploads: list[Upload] = []
        self.has_queued_work = False
        self._memory = memory
        self._accesses: dict[Data, AccessMode] = accesses
        self._used: dict[Data, Replica] = {}

    def begin(self, operands: Sequence[Any], arrays: Arrays) -> None:
        memory = self._memory
        try:
            memory.use(self._accesses, self._used)
            for data, mode in self._accesses.items():
                if data.valid & memory.bit:
                    pass
                elif mode.reads:
                    memory.upload(data, self.uploads)
                else:
                    with data.lock:  # a prefetch that is no longer wanted may be filling its block
                        pass
            self.has_queued_work = len(self.uploads) > 0
            self._make_arguments(operands, arrays)
        except BaseException:
            self._abandon()
            raise

    def after_body(self) -> None:
        pass

    def allow_followers(self) -> bool:
        memory = self._memory
        for data, mode in self._accesses.items():
            if not (mode.reads or data.valid & memory.bit):
                with data.lock:
                    coherence.expect_write(data, memory)
        return True

    def release(self, succeeded: bool) -> BaseException | None:
        memory = self._memory
        for data, mode in self._accesses.items():
            if mode.writes:
                with data.lock:
                    if succeeded:
                        coherence.invalidate_others(data, memory)
                    elif not memory.failed:
                        coherence.after_failed_write(data, memory)
        return self._end(succeeded)

    def _make_arguments(self, operands: Sequence[Any], arrays: Arrays) -> None:
        args = list(self.args)
        for position, operand in enumerate(operands):
            if type(operand) is list:
                args[position] = [self._view(item, arrays) for item in operand]
            else:
                args[position] = self._view(operand, arrays)
        self.args = args

    def _view(self, operand: Any, arrays: Arrays) -> Any:
        data: Data = operand
        device, replica = self._memory.device, self._used[data]
        view = replica.views.get(arrays)
        if view is None:
            view = replica.views[arrays] = data.interface.device_view(
                device, replica.blocks, arrays
            )
        return data.interface.new_device_view(device, view, arrays)

    def _end(self, succeeded: bool) -> BaseException | None:
        self._memory.unuse(self._used, 1)
        return None

    def _abandon(self) -> None:
        try:
            self._memory.await_uploads(self.uploads)  # no job will keep their sources unchanged
        finally:
            self._memory.unuse(self._used, 0)


class _GeneralLease(Lease):
    """The lease of a job that may have slices, private arrays or the results of other tasks."""

    def __init__(self, memory: DeviceMemory, job: GpuJob) -> None:
        operands = job.submission.operands
        # A job with no operands is a fold that copies its data to the host by itself.
        given = {data: mode for data, mode in job.accesses.items() if operands and not mode.private}
        super().__init__(memory, given, job.submission.args)
        self._stand_ins: dict[Any, Data] = {}
        """The data that lasts only for this job, by the operand that it replaces."""
        self._reductions: list[tuple[Private, Data]] = []
        """Each `REDUX` argument, and this GPU's partial result."""
        self._to_check: list[tuple[Data, Any]] = []

        privates = privates_among(operands)
        for private in privates:
            private.check()
        for data, mode in given.items():
            data.check_mode(mode)
        if problem := why_not_on(memory, given, privates):
            raise NoWorkerError(f"{memory.name} cannot run {job.name!r}: {problem}")
        if bytes_needed(given, privates, memory, False) > memory.pool.limit:
            if job.started_early:  # its slices would come from the host
                raise MemoryError(f"{job.name!r} must wait for the tasks before it to end")
            for data in [data for data in given if _can_stand_apart(data, given, memory)]:
                self._set_apart(data)
        for private in privates:
            self._add_private(private)

    def after_body(self) -> None:
        self._memory.blocks_of = None
        for data, view in self._to_check:
            data.interface.check_written(view, data.name)
        for private, partial in self._reductions:
            ends = self._view(partial, "numba"), self._view(private, "numba")
            self._memory.device.fold(ends[0], ends[1], private.mode.ufunc.__name__)

    def allow_followers(self) -> bool:
        for operand in self._stand_ins:
            if isinstance(operand, Data):  # what it writes there goes back by way of the host
                return False
        return super().allow_followers()

    def _set_apart(self, data: Data) -> None:
        mode = self._accesses.pop(data)
        if mode.reads:
            with data.lock:
                coherence.copy_to_host(data)
        stand_in = Data(data.interface, data.name, ON_HOST if mode.reads else 0)
        self._stand_ins[data], self._accesses[stand_in] = stand_in, mode

    def _add_private(self, private: Private) -> None:
        stand_in = Data(private.new_interface(), private.data.name, 0)
        self._stand_ins[private], self._accesses[stand_in] = stand_in, W
        if private.partials is not None:
            partial = private.partials.on_gpu(self._memory, private)
            self._accesses[partial] = RW
            self._reductions.append((private, partial))

    def _make_arguments(self, operands: Sequence[Any], arrays: Arrays) -> None:
        super()._make_arguments(operands, arrays)
        memory = self._memory
        for private, partial in self._reductions:
            self.has_queued_work = True
            memory.device.fill(self._view(private, "numba"), private.identity)
            if not partial.valid:
                memory.device.fill(self._view(partial, "numba"), private.identity)
                partial.valid = memory.bit
        if memory.checks_access:
            memory.blocks_of = self._blocks

    def _view(self, operand: Any, arrays: Arrays) -> Any:
        data: Data = self._stand_ins.get(operand, operand)
        if data.parent is None:
            view = super()._view(data, arrays)
            if data.interface.checks_writes and self._accesses[data].writes:
                self._to_check.append((data, view))
            return view
        device, views = self._memory.device, self._used[data.parent].views
        view = views.get((arrays, data.selection))
        if view is None:
            if len(views) > _MAX_CACHED_VIEWS:
                views.clear()
            view = data.interface.device_view(device, self._blocks(data), arrays)
            views[arrays, data.selection] = view
        return data.interface.new_device_view(device, view, arrays)

    def _blocks(self, data: Data) -> list[Block]:
        data = self._stand_ins.get(data, data)
        parent = data.parent
        if parent is None:
            return self._used[data].blocks
        assert isinstance(parent.interface, ArrayInterface)
        return [parent.interface.window(self._used[parent].blocks[0], data.selection)]

    def _end(self, succeeded: bool) -> BaseException | None:
        error = None
        try:
            if succeeded:
                self._copy_slices_back()
        except (DataLostError, MemoryError) as lost:
            error = lost
        self._drop_stand_ins()
        super()._end(succeeded)
        return error

    def _abandon(self) -> None:
        try:
            self._memory.await_uploads(self.uploads)
            if self._reductions:  # the kernels that fill them must not outlast their blocks
                self._memory.device.synchronize()
        finally:
            self._drop_stand_ins()
            self._memory.unuse(self._used, 0)

    def _copy_slices_back(self) -> None:
        for operand, stand_in in self._stand_ins.items():
            if isinstance(operand, Data) and self._accesses[stand_in].writes:
                with operand.lock:  # first, so that no eviction overwrites what is copied next
                    coherence.invalidate_others(operand, HOST_MEMORY)
                with stand_in.lock:
                    coherence.copy_to_host(stand_in)

    def _drop_stand_ins(self) -> None:
        for stand_in in self._stand_ins.values():
            coherence.remove_from_devices(stand_in, discard=True)


def privates_among(operands: Sequence[Any]) -> list[Private]:
    found: list[Private] = []
    for operand in operands:
        for item in operand if type(operand) is list else [operand]:
            if type(item) is Private:
                found.append(item)
    return found


def why_not_on(
    memory: DeviceMemory, accesses: dict[Any, AccessMode], privates: list[Private]
) -> str | None:
    """Return why a GPU cannot run a job with this data, or `None` if it can."""
    for data in accesses:
        if not data.interface.can_go_to_device:
            return "its data holds Python objects, which cannot go to a GPU"
    for private in privates:
        if problem := private.why_not_on_a_gpu():
            return problem
    needed, limit = bytes_needed(accesses, privates, memory, False), memory.pool.limit
    if needed > limit and not _has_written_overlap(accesses):
        needed = bytes_needed(accesses, privates, memory, True)
    if needed > limit:
        return f"its data takes {needed:,} bytes, and {memory.name} holds {limit:,}"
    return None


def bytes_needed(
    accesses: dict[Any, AccessMode], privates: list[Private], memory: DeviceMemory, apart: bool
) -> int:
    """Return what a job takes of a GPU's limit, with its slices `apart` or in their parents."""
    holders: dict[Data, None] = {}
    for data in accesses:
        alone = data.parent is None or (apart and _can_stand_apart(data, accesses, memory))
        holders[data if alone else data.parent] = None
    needed = 0
    for holder in holders:
        if holder.home is not memory:
            for size in holder.interface.sizes():
                needed += footprint(size)
    for private in privates:
        needed += footprint(private.data.nbytes) * (1 if private.mode.ufunc is None else 2)
    return needed


def _can_stand_apart(data: Data, accesses: dict[Any, AccessMode], memory: DeviceMemory) -> bool:
    parent = data.parent
    return parent is not None and parent not in accesses and parent.home is not memory


def _has_written_overlap(accesses: dict[Any, AccessMode]) -> bool:
    """Return whether the job writes data that overlaps another of its arguments.

    In separate blocks, a write to one slice would not show in another that overlaps it.
    """
    for written, mode in accesses.items():
        for other in accesses if mode.writes else ():
            if other is not written and written.overlaps(other):
                return True
    return False
