"""Hosts a runtime in a Dask worker, to run its tasks and record the data that it receives.

Dask gives an executor an opaque function, and gives a plugin no event for a transfer. So two
methods of the worker are wrapped: `execute`, to learn which task runs, and `gather_dep`, to time
the transfer.
"""

import asyncio
import contextvars
import hashlib
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, Self

from dask.sizeof import sizeof
from dask.utils import key_split

from stardial import Codelet, Runtime
from stardial._tasks.nodes import Job
from stardial.integrations.dask import _internals
from stardial.integrations.dask._kernels import Kernels
from stardial.integrations.dask._pool import StardialThreadPoolExecutor
from stardial.integrations.dask._trace import TraceSender
from stardial.profiling._accounting.bus_account import HOST, BusAccount
from stardial.profiling._format.events.key import KeyEvent
from stardial.profiling._format.events.peer import PeerEvent
from stardial.profiling._format.events.transfer import TransferEvent
from stardial.profiling._recording.writer import TraceWriter

_task: contextvars.ContextVar[Any] = contextvars.ContextVar("stardial_dask_task", default=None)


class _SendingRuntime(Runtime):
    def __init__(self, sender: TraceSender, options: dict[str, Any]) -> None:
        self.trace_writer = TraceWriter(sender)
        super().__init__(**options, profiling=True)
        self._kernels = Kernels()
        self._bind = self._bind_with_known_kernels

    def _bind_with_known_kernels(
        self,
        fn: Callable[..., Any],
        args: Sequence[Any],
        kwargs: dict[str, Any],
        caller: Any = None,
    ) -> Job:
        if isinstance(fn, Codelet) and fn._bodies.cuda is not None:
            self._kernels.reuse(fn._bodies.cuda.function)
            args = [self._kernels.reuse(value) for value in args]
            kwargs = {name: self._kernels.reuse(value) for name, value in kwargs.items()}
        return self._components.binder.bind(fn, args, kwargs, caller)

    def _open_trace_writer(self, *trace: Any) -> TraceWriter:
        return self.trace_writer


class Host:
    """Connects one Dask worker to its runtime. Use it only on the worker's event loop."""

    @classmethod
    async def start(cls, worker: Any, options: dict[str, Any]) -> Self:
        _internals.require(
            worker, "execute", "gather_dep", "executors", "state.nthreads", "state.tasks"
        )
        sender = await TraceSender.open(worker)
        options = options | {"ncpu": max(options.get("ncpu") or 0, worker.state.nthreads)}
        try:
            runtime = await asyncio.to_thread(_SendingRuntime, sender, options)
        except BaseException:
            await sender.close()
            raise
        return cls(worker, runtime, sender)

    def __init__(self, worker: Any, runtime: _SendingRuntime, sender: TraceSender) -> None:
        self.runtime = runtime
        self._worker = worker
        self._trace_sender = sender
        self._peers: dict[str, BusAccount] = {}
        self._original_execute, self._original_gather = worker.execute, worker.gather_dep
        self._original_pool = worker.executors["default"]
        worker.execute, worker.gather_dep = self._execute, self._gather
        pool = StardialThreadPoolExecutor(runtime, self._original_pool, self._submit)
        worker.executors["default"] = pool

    def buses(self) -> list[BusAccount]:
        return [*self.runtime._accounts.buses.values(), *self._peers.values()]

    async def flush(self) -> None:
        await asyncio.to_thread(self.runtime.trace_writer.flush)
        await self._trace_sender.drain()

    async def stop(self) -> None:
        """Give the worker its own pool back, and shut down once the running tasks have ended."""
        worker = self._worker
        worker.execute, worker.gather_dep = self._original_execute, self._original_gather
        worker.executors["default"] = self._original_pool
        closing = asyncio.ensure_future(self._close())
        await asyncio.wait([closing], timeout=1)
        if not closing.done():
            await self.flush()

    async def _close(self) -> None:
        await asyncio.to_thread(self.runtime._life_cycle.close_and_log, cancel_pending=False)
        await self._trace_sender.close()

    async def _execute(self, key: Any, **options: Any) -> Any:
        _task.set(self._worker.state.tasks.get(key))  # this coroutine has a context of its own
        return await self._original_execute(key, **options)

    def _submit(self, job: Job) -> None:
        task = _task.get()
        if task is not None:
            job.name = key_split(task.key)
        self.runtime._graph.submit(job)
        if task is not None:
            needs = [_hash(needed.key) for needed in task.dependencies]
            self.runtime.trace_writer.add(KeyEvent(job.number, _hash(task.key), needs))

    async def _gather(self, peer: str, keys: Collection[Any], *args: Any, **options: Any) -> Any:
        accounts = self.runtime._accounts
        start = accounts.clock()
        event = await self._original_gather(peer, keys, *args, **options)
        if received := getattr(event, "data", None):
            with accounts.warn_once.catching("the traffic between Dask workers"):
                self._count(peer, received, start, accounts.clock())
        return event

    def _count(self, peer: str, received: dict[Any, Any], start: int, end: int) -> None:
        accounts, trace_writer = self.runtime._accounts, self.runtime.trace_writer
        tasks = self._worker.state.tasks
        if peer not in self._peers:
            node = 1 + len(accounts.gpus) + len(self._peers)
            bus = self._peers[peer] = BusAccount(
                node, HOST, 1, accounts.clock, since=accounts.origin
            )
            bus.name, bus.link.unavailable = f"{peer} -> NUMA 0", "this bus is not a PCIe link"
            trace_writer.add(PeerEvent(node, peer))
        bus = self._peers[peer]
        nbytes = sum(
            getattr(tasks.get(key), "nbytes", None) or sizeof(value)
            for key, value in received.items()
        )
        bus.count(nbytes, start, end)
        if accounts.enabled:
            name = _prefixes(received)
            trace_writer.add(TransferEvent(bus.src, HOST, name, nbytes, start, end, eviction=False))


def _hash(key: Any) -> int:
    return int.from_bytes(hashlib.blake2b(ascii(key).encode(), digest_size=8).digest()) >> 1


def _prefixes(keys: Iterable[Any]) -> str:
    return ", ".join(sorted({key_split(key) for key in keys})[:3])
