"""Writes the profile of a made-up service that has every kind of detail, a batch at a time."""

import itertools
import json
import random

import numpy as np
from profiles import MS, machine

from stardial.profiling._format import activity, pools, regions, threads
from stardial.profiling._format import states as S
from stardial.profiling._format.buffer import EventBuffer
from stardial.profiling._format.events.counter import CounterEvent
from stardial.profiling._format.events.energy_sample import EnergySampleEvent
from stardial.profiling._format.events.link_sample import LinkSampleEvent
from stardial.profiling._format.events.probe import ProbeEvent
from stardial.profiling._format.events.process.chunk import chunks_of
from stardial.profiling._format.events.process.frame import FrameEvent
from stardial.profiling._format.events.process.gpu import GpuEvent
from stardial.profiling._format.events.process.gpu_memory import GpuMemoryEvent
from stardial.profiling._format.events.process.name import OF_KERNEL, OF_REGION, NameEvent
from stardial.profiling._format.events.process.pool_caller import PoolCallerEvent
from stardial.profiling._format.events.process.pool_chunk import PoolChunkEvent
from stardial.profiling._format.events.process.sampled_process import SampledProcessEvent
from stardial.profiling._format.events.process.sampling import SamplingEvent
from stardial.profiling._format.events.process.stack import StackEvent
from stardial.profiling._format.events.process.thread_name import ThreadNameEvent
from stardial.profiling._format.events.state_chunk import StateChunkEvent
from stardial.profiling._format.events.step import StepEvent
from stardial.profiling._format.events.transfer import TransferEvent
from stardial.profiling._format.events.wait import WaitEvent
from stardial.profiling._format.events.worker import WorkerEvent
from stardial.profiling._format.intervals import encode_interval
from stardial.profiling._format.timing import NOT_MEASURED, TaskTiming
from stardial.profiling._recording.sinks import PROCESSES, Batch, FileSink, Header

ORIGIN = 5 * 10**9
REQUEST_NS = 10 * MS
PID, CPU_THREAD, CUDA_THREAD, POOL_THREAD = 50, 51, 53, 60
WORKERS = ("CPU 0", "cpu"), ("CPU 1", "cpu"), ("CUDA 0", "cuda")


class Service:
    """Request n takes the 10 ms from n * 10 ms. It runs a task on CPU 0 and then one on the GPU.

    CPU 1 only sleeps. The first requests, which are in the region "warm-up", have a codelet, a
    kernel, a line and a peak of memory that never come again. Each batch has a thread of its own.
    """

    def __init__(self, path, seed=0):
        self.sinks = FileSink(path), FileSink(path, PROCESSES)
        self.requests = 0
        self._random = random.Random(seed)
        self._run, self._process = EventBuffer(), EventBuffer()
        self._ids = itertools.count(1)
        self._changes = [[(ORIGIN, S.SLEEPING)] for _ in WORKERS]
        self._records = {}
        self._describe()

    def serve(self, count, last=False):
        """Write one batch of this many requests."""
        began = self._now
        for _ in range(count):
            self._request(self._now, is_first=self.requests < 3)
            self.requests += 1
        self._end_batch(began)
        described = json.dumps(machine() | {"pid": PID, "host": "here"})
        header = Header(ORIGIN, "clock", 10**18, described, json.dumps({"sched": "prio"}))
        for sink, buffer in zip(self.sinks, (self._run, self._process), strict=True):
            sink.write(header, Batch(buffer.take(), self._now, 10**18, last), lambda: None)

    def close(self):
        for sink in self.sinks:
            sink.close()

    @property
    def _now(self):
        return ORIGIN + self.requests * REQUEST_NS

    def _describe(self):
        for event in (
            ProbeEvent("threads", 0, {"ids": [CPU_THREAD, CPU_THREAD + 1, CUDA_THREAD]}),
            ProbeEvent("counters", 0, {"events": ["page-faults"]}),
            ProbeEvent("pcie", 1, {}),
            ProbeEvent("energy", 1, {}),
        ):
            self._run.add(event)
        for event in (
            GpuEvent(0, "Fake", 132),
            SamplingEvent(200),
            *(NameEvent(OF_KERNEL, n, name) for n, name in enumerate(("fill", "add", "mul"), 1)),
            *(NameEvent(OF_REGION, n, name) for n, name in enumerate(("warm-up", "parse"), 1)),
            *(FrameEvent(n, "/app.py", n, "serve", activity.USER_CODE, "f()") for n in range(1, 6)),
            *(StackEvent(n, 0, [n]) for n in range(1, 6)),
            *(
                PoolCallerEvent(n, pools.THREAD_EXECUTOR, 2, f"f{n}", False, None, "/app.py", n, "")
                for n in (1, 2)
            ),
            ThreadNameEvent(0, PID, "MainThread"),
        ):
            self._process.add(event)
        self._record(
            threads.STATE_CHANGES, time=ORIGIN, native_id=CPU_THREAD + 1, state=threads.LOCK_WAIT
        )

    def _request(self, at, is_first):
        rand = self._random.randrange
        parsed = at + MS + rand(2 * MS)
        self._record(regions.REGIONS, start=at, end=parsed, name=1 if is_first else 2)
        stack = 1 if is_first else rand(2, 4)
        for time, state in ((at, threads.RUNNING), (parsed, threads.IO_WAIT)):
            self._record(threads.STATE_CHANGES, time=time, native_id=PID, stack=stack, state=state)
        held = (900 if is_first else rand(100, 200)) << 20
        self._record(threads.USAGE, time=at, resident=held)

        failed = rand(20) == 0
        first = self._task("load" if is_first else "parse", 0, at, at + 1000, parsed, None, failed)
        self._run.add(CounterEvent(first, "page-faults", rand(9)))
        self._run.add(WaitEvent(first, None, at + 2000, at + 2000 + rand(1, 1000)))
        start, end = parsed + MS // 2, at + 9 * MS
        self._run.add(TransferEvent(0, 1, f"x{rand(4)}", rand(1 << 20), parsed, start, False))
        second = self._task("infer", 2, at, start, end, first, False)
        self._run.add(StepEvent(next(self._ids), "wait", None, second, at + 10, end, end))

        for n, called in enumerate((start + MS, start + 2 * MS, start + 3 * MS)):
            shared = {"correlation": 3 * self.requests + n + 1}
            kind = activity.COPY_CALL if n == 2 else activity.LAUNCH_CALL
            times = {"start": called, "end": called + 5000}
            self._record(
                activity.CALLS, thread=CUDA_THREAD, stack=4 + n % 2, kind=kind, **times, **shared
            )
            what = {"name": 1 if is_first else 2 + n, "grid_x": 999 + n, "block_x": 256}
            if n == 2:
                what = {"kind": activity.DOWNLOAD, "nbytes": rand(999), "host_memory": 2}
            times = {"start": called + 9000, "end": called + 9000 + rand(1, 3 * MS // 2)}
            self._record(activity.OPERATIONS, stream=n, **times, **what, **shared)

        self._record(
            pools.TASKS, id=self.requests, caller=1 if is_first else 2, items=2,
            submit=at, start=at + MS, end=at + MS + rand(12 * MS), instance=self.requests // 100,
            pid=PID, thread=POOL_THREAD + self.requests % 2, outcome=failed, submitter_cpu=-1,
        )  # fmt: skip

    def _task(self, name, worker, submit, start, end, follows, failed):
        number, ready = next(self._ids), start - 500
        timing = TaskTiming(worker, ready, ready, start, start, end, end, NOT_MEASURED, 0, -1)
        self._run.tasks.add(
            id=number, name=name, runs_on=1 + worker // 2, follows=follows, submit=submit,
            ready=ready, pushed=ready, released=end, timing=timing, outcome=int(failed),
            error=f"ValueError: {number % 4}" if failed else None,
        )  # fmt: skip
        self._changes[worker] += [(ready, S.WAITING), (start, S.EXECUTING), (end, S.SLEEPING)]
        return number

    def _end_batch(self, began):
        now, rand = self._now, self._random.randrange
        for worker, changes in enumerate(self._changes):
            pairs = itertools.pairwise(changes)
            if intervals := [encode_interval(b - a, state) for (a, state), (b, _) in pairs]:
                self._run.add(StateChunkEvent(worker, changes[0][0], intervals))
            del changes[:-1]
            since, state = changes[0]
            self._run.add(WorkerEvent(worker, *WORKERS[worker], 0, 0, None, state, since, now))
        self._run.add(LinkSampleEvent(1, began, now, rand(10**9), rand(10**9), 0))
        self._run.add(EnergySampleEvent(1, began, now, float(rand(1, 99))))

        thread = 1000 + self.requests
        self._process.add(ThreadNameEvent(0, thread, f"handler {thread}"))
        for time, state in ((began, threads.SLEEPING), (now - 1, threads.ENDED)):
            self._record(threads.STATE_CHANGES, time=time, native_id=thread, stack=3, state=state)
        self._process.add(SampledProcessEvent(0, PID, ORIGIN, now, self.requests, 0))
        self._process.add(GpuMemoryEvent(0, began, 10**9 - self.requests, None))
        for name, (layout, records) in self._records.items():
            rows = np.zeros(len(records), layout.dtype_spec())
            for field in layout.fields:
                rows[field] = [record.get(field, 0) for record in records]
            for chunk in chunks_of(rows.tobytes(), layout):
                self._process.add(PoolChunkEvent(*chunk) if name == pools.TASKS.name else chunk)
        self._records.clear()

    def _record(self, layout, **fields):
        self._records.setdefault(layout.name, (layout, []))[1].append(fields)


def write(path, batches=10, requests=10):
    service = Service(path)
    for number in range(batches):
        service.serve(requests, last=number == batches - 1)
    service.close()
    return path
