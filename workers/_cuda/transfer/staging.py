"""Copies pageable memory piece by piece through a few pinned buffers.

One core fills buffers at a sixth of the link's speed, so a large copy that someone is waiting for
is split among threads. The pieces are large because each one hands the GIL over several times, and
with many threads that takes longer than copying a small piece.
"""

import ctypes
import functools
import threading
from collections.abc import Callable, Iterator
from queue import SimpleQueue
from typing import Any

import numpy as np

from stardial.profiling._base.interrupts import retry_until_complete
from stardial.profiling._probes.devices.driver import check, cu
from stardial.workers._cuda.transfer import layout
from stardial.workers._device import Array

_Share = list[tuple[int, Array]]
"""The pieces that one thread copies, each with its address on the device."""


class PinnedBuffer:
    """A pinned buffer, and an event for the last copy that used it.

    If no more memory can be pinned, it uses pageable memory. That is slower, but data must still be
    able to get back to the host.
    """

    def __init__(self, size: int) -> None:
        self._event = check(cu.cuEventCreate(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING))
        refused, self.address = cu.cuMemHostAlloc(size, 0)
        self._pinned = not refused
        memory = ctypes.c_char * size
        self._memory = memory.from_address(self.address) if self._pinned else memory()
        self.address = ctypes.addressof(self._memory)
        self._in_use = False

    def used_by(self, stream: Any) -> None:
        check(cu.cuEventRecord(self._event, stream))
        self._in_use = True

    def shaped_as(self, piece: Array) -> Array:
        """Wait for the buffer's last copy, and return it as an array shaped like `piece`."""
        if self._in_use:
            check(cu.cuEventSynchronize(self._event))
            self._in_use = False
        return np.ndarray(piece.shape, piece.dtype, memoryview(self._memory))

    def close(self) -> None:
        cu.cuEventDestroy(self._event)
        if self._pinned:
            cu.cuMemFreeHost(self.address)


class Stager:
    """Stages copies on one stream, for one caller at a time.

    Its threads and buffers are created when they are first needed.
    """

    def __init__(self, context: Any, stream: Any, threads: int, piece_size: int) -> None:
        self._context = context
        self._stream = stream
        self._max_threads = threads
        self._piece_size = piece_size
        self._buffers: list[list[PinnedBuffer]] = []
        self._extra_threads: list[_StagingThread] = []

    def upload(self, pointer: int, host: Array) -> None:
        """Queue the copy on the stream. On return, the host array has been read in full."""
        self._copy_in_parallel(self._send, pointer, host)

    def download(self, pointer: int, host: Array) -> None:
        self._copy_in_parallel(self._receive, pointer, host)

    def close(self) -> None:
        for thread in self._extra_threads:
            thread.stop()
        for buffer in (buffer for pair in self._buffers for buffer in pair):
            buffer.close()

    def _copy_in_parallel(
        self, move: Callable[[_Share, list[PinnedBuffer]], None], pointer: int, host: Array
    ) -> None:
        pieces = list(_pieces(pointer, host, self._piece_size))
        threads = min(self._max_threads, len(pieces))
        while len(self._buffers) < threads:
            self._buffers.append([PinnedBuffer(self._piece_size), PinnedBuffer(self._piece_size)])
        while len(self._extra_threads) < threads - 1:
            try:
                self._extra_threads.append(_StagingThread(self._context))
            except RuntimeError:  # Python cannot start a thread at exit
                threads = 1 + len(self._extra_threads)
        extra_threads, errors = self._extra_threads[: threads - 1], list[Exception]()

        def do_share(n: int) -> None:
            try:
                move(pieces[n::threads], self._buffers[n])
            except Exception as error:
                errors.append(error)

        try:
            for n, thread in enumerate(extra_threads, 1):
                thread.submit(functools.partial(do_share, n))
            move(pieces[::threads], self._buffers[0])
            _wait_until_idle(extra_threads)
        except BaseException:  # even after Ctrl-C, no thread may touch the array later
            retry_until_complete(lambda: _wait_until_idle(extra_threads))
            raise
        if errors:
            raise errors[0]

    def _send(self, share: _Share, buffers: list[PinnedBuffer]) -> None:
        for pointer, piece in share:
            buffers.reverse()
            buffer = buffers[0]
            np.copyto(buffer.shaped_as(piece), piece)
            check(cu.cuMemcpyHtoDAsync(pointer, buffer.address, piece.nbytes, self._stream))
            buffer.used_by(self._stream)

    def _receive(self, share: _Share, buffers: list[PinnedBuffer]) -> None:
        """Download pieces, emptying one buffer while the GPU fills the other."""
        for n in range(len(share) + 1):
            if n < len(share):
                (pointer, piece), buffer = share[n], buffers[n % 2]
                check(cu.cuMemcpyDtoHAsync(buffer.address, pointer, piece.nbytes, self._stream))
                buffer.used_by(self._stream)
            if n:
                piece = share[n - 1][1]
                np.copyto(piece, buffers[(n - 1) % 2].shaped_as(piece))


class _StagingThread:
    """A thread that runs submitted calls in order.

    A `ThreadPoolExecutor` would not do: it refuses work at exit, when data is still being copied
    back to the host.
    """

    def __init__(self, context: Any) -> None:
        self._calls: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self.submit = self._calls.put
        self._thread = threading.Thread(
            target=self._serve, args=(context,), name="stardial staging", daemon=True
        )
        self._thread.start()

    def stop(self) -> None:
        self._calls.put(None)
        self._thread.join()

    def _serve(self, context: Any) -> None:
        cu.cuCtxSetCurrent(context)
        while (call := self._calls.get()) is not None:
            call()
            del call


def _wait_until_idle(extra_threads: list[_StagingThread]) -> None:
    """Wait until the threads have run every call submitted so far. Idempotent."""
    idle: SimpleQueue[None] = SimpleQueue()
    for thread in extra_threads:
        thread.submit(functools.partial(idle.put, None))
    for _ in extra_threads:
        idle.get()


def _pieces(pointer: int, host: Array, size: int) -> Iterator[tuple[int, Array]]:
    if host.itemsize > size:  # one record would not fit in a buffer
        host = host[..., np.newaxis].view(np.uint8)
    for piece in layout.pieces(host, size):
        yield pointer, piece
        pointer += piece.nbytes
