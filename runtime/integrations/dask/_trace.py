"""Carries a cluster's trace from each worker to the scheduler, and from there into a profile.

The scheduler only appends each batch, as compressed JSON, to a temporary file. All workers' clocks
are aligned to the scheduler's. Each reply carries a reading of that clock, which must lie between
the sending of the message and the arrival of the reply.
"""

import asyncio
import contextlib
import json
import math
import pickle
import sqlite3
import tempfile
import uuid
import zlib
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from distributed import SchedulerPlugin

from stardial import StardialError
from stardial.profiling._base import machine
from stardial.profiling._base.clock import host_clock
from stardial.profiling._format import database
from stardial.profiling._format.events.source import SourceEvent
from stardial.profiling._recording.sinks import Batch, Header, RunWriter

_NAME = "stardial-trace-collector"
_FIRST_READINGS = 8
_CHUNK = 1 << 23
_MAX_WAITING = 2400  # batches: ten minutes


class TraceCollector(SchedulerPlugin):
    """Stores the workers' batches on the Dask scheduler."""

    def start(self, scheduler: Any) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 - it lasts as long as the scheduler
        self._clock = machine.clock_identity(host_clock) or uuid.uuid4().hex
        scheduler.handlers.update(stardial_store=self._store, stardial_read=self._read)

    async def close(self) -> None:
        self._file.close()

    def _store(self, data: bytes) -> tuple[str, int]:
        now = host_clock()
        if data:
            self._file.seek(0, 2)
            self._file.write(len(data).to_bytes(8) + data)
        return self._clock, now

    def _read(self, offset: int) -> tuple[list[bytes], int, int]:
        """Return some batches, the offset of the next one, and the size of the file."""
        file, batches = self._file, []
        end = file.seek(0, 2)
        file.seek(offset)
        while file.tell() < min(end, offset + _CHUNK):
            batches.append(file.read(int.from_bytes(file.read(8))))
        return batches, file.tell(), end


class Offset:
    """Estimates what to add to this host's clock to get the scheduler's."""

    def __init__(self) -> None:
        self._low, self._high, self._round_trip = -math.inf, math.inf, math.inf

    def add(self, sent: int, theirs: int, received: int) -> None:
        self._low, self._high = max(self._low, theirs - received), min(self._high, theirs - sent)
        self._round_trip = min(self._round_trip, received - sent)

    def may_be_zero(self) -> bool:
        return self._low <= 0 <= self._high

    def estimate(self) -> tuple[int, int]:
        """Return the offset and its error. Bounds that have crossed show how far clocks drift."""
        low, high = int(self._low), int(self._high)
        spread = high - low if low <= high else low - high + 2 * int(self._round_trip)
        return (low + high) // 2, max(1, (spread + 1) // 2)


class TraceSender:
    """The trace writer's sink on a Dask worker.

    `write` is called on the writer's thread, and the other methods on the event loop.
    """

    @classmethod
    async def open(cls, worker: Any) -> Self:
        await worker.scheduler.register_scheduler_plugin(
            plugin=pickle.dumps(TraceCollector()), name=_NAME, idempotent=True
        )
        sender = cls(worker)
        for _ in range(_FIRST_READINGS):
            await sender._send(b"")
        sender._sender = asyncio.create_task(sender._serve())
        return sender

    _sender: asyncio.Task[None]
    _aligned: tuple[str, int, int]

    def __init__(self, worker: Any) -> None:
        self._worker = worker
        self._loop = asyncio.get_running_loop()
        self._id = uuid.uuid4().hex
        self._own_clock = machine.clock_identity(host_clock)
        self._offset = Offset()
        self._waiting: asyncio.Queue[bytes] = asyncio.Queue()
        self._failure: Exception | None = None

    def __str__(self) -> str:
        return "the Dask scheduler"

    def write(self, header: Header, batch: Batch, between_steps: Callable[[], None]) -> None:
        if self._failure is not None:
            raise self._failure
        if self._waiting.qsize() > _MAX_WAITING:
            raise TimeoutError("the scheduler has stopped accepting batches")
        clock, offset, error = self._aligned
        name, address = f"worker {self._worker.name}", self._worker.address
        batch.add(SourceEvent(name, address, clock, header.origin + offset, error))
        data = zlib.compress(json.dumps([self._id, header, batch]).encode(), 1)
        with contextlib.suppress(RuntimeError):  # the process is ending, and its loop has closed
            self._loop.call_soon_threadsafe(self._waiting.put_nowait, data)

    def release(self) -> None:
        pass

    async def drain(self) -> None:
        await self._waiting.join()

    async def close(self) -> None:
        await self.drain()
        self._sender.cancel()

    async def _serve(self) -> None:
        while True:
            data = await self._waiting.get()
            try:
                if self._failure is None:
                    await self._send(data)
            except Exception as error:
                self._failure = error
            self._waiting.task_done()

    async def _send(self, data: bytes) -> None:
        sent = host_clock()
        clock, theirs = await self._worker.scheduler.stardial_store(data=data)
        self._offset.add(sent, theirs, host_clock())
        # Clones of a running virtual machine give one name to clocks that differ.
        shared = clock == self._own_clock and self._offset.may_be_zero()
        self._aligned = clock, *((0, 0) if shared else self._offset.estimate())


async def fetch(scheduler: Any, path: Path) -> None:
    """Write everything that the scheduler holds now as a profile."""
    first = await scheduler.stardial_read(offset=0)
    if first is None:  # it has no such handler
        raise StardialError("nothing is recorded; call client.register_plugin(Plugin())")
    batches, offset, end = first
    writers: defaultdict[str, RunWriter] = defaultdict(RunWriter)

    def store(connection: sqlite3.Connection) -> None:
        for data in batches:
            run, header, batch = json.loads(zlib.decompress(data))
            writers[run].write(connection, Header(*header), Batch(*batch))

    with database.replacing(path) as connection:
        await asyncio.to_thread(store, connection)
        while offset < end:
            batches, offset, _ = await scheduler.stardial_read(offset=offset)
            await asyncio.to_thread(store, connection)
