"""Profiles for tests: one recorded on a fake clock, and any number written from a schedule."""

import itertools
import json
from typing import NamedTuple
from unittest import mock

import numpy as np
from fake_device import FakeDevice, runtime_on
from support import ROOT, FakeClock, Gate, await_sleep, fail

import stardial as sd
from stardial.profiling import KernelStalls, Launch, Site, load
from stardial.profiling._base import machine as _machine
from stardial.profiling._format import database
from stardial.profiling._format import states as S
from stardial.profiling._format.buffer import EventBuffer
from stardial.profiling._format.events.counter import CounterEvent
from stardial.profiling._format.events.energy_sample import EnergySampleEvent
from stardial.profiling._format.events.launch import LaunchEvent
from stardial.profiling._format.events.link_sample import LinkSampleEvent
from stardial.profiling._format.events.probe import ProbeEvent
from stardial.profiling._format.events.source_line import SourceLineEvent
from stardial.profiling._format.events.state_chunk import StateChunkEvent
from stardial.profiling._format.events.step import StepEvent
from stardial.profiling._format.events.transfer import TransferEvent
from stardial.profiling._format.events.wait import WaitEvent
from stardial.profiling._format.events.worker import WorkerEvent
from stardial.profiling._format.intervals import encode_interval
from stardial.profiling._format.kernels import records
from stardial.profiling._format.timing import NOT_MEASURED, TaskTiming
from stardial.profiling._recording.sinks import Batch, Header, RunWriter

MS = 1_000_000
FIXTURE = ROOT / "tests" / "fixtures" / "profile-1.stardial"
PROBED_FIXTURE = FIXTURE.with_name("profile-2.stardial")
NESTED_FIXTURE = FIXTURE.with_name("profile-3.stardial")
GB = 10**9
NASTY = "=1+1\"'\\</script><img src=x onerror=alert(1)>[red]\x1b[31m\r\n&lt;é"


def machine(cores=8):
    return {"cores": cores, "gpus": [], "program": "sample.py"}


def record_sample(path):
    """Record a real run on a fake clock, and return the runtime and its tasks.

    In ms: idle 5, load 10, kernel 40 (10 of them preempted), NASTY 20, its callback 2, idle 3.
    """
    clock, running = FakeClock(7 * MS), Gate()
    device = FakeDevice(clock=clock)
    load_data = sd.codelet(sd.W, name="load", flops=2e7)(lambda x: clock.advance(10 * MS))
    kernel = sd.codelet(sd.RW, where="cuda", name="kernel", priority=3)(
        lambda x: sd.current_stream().enqueue(running)
    )
    nasty = sd.codelet(sd.R, name=NASTY)(lambda x: fail(clock.advance(20 * MS)))
    with mock.patch.object(_machine, "describe", return_value=machine()):
        rt = runtime_on([device], ncpu=1, preemption="on", trace=path)
    with rt:
        x = rt.register(np.zeros(1024), NASTY)
        clock.advance(5 * MS)
        with x.acquire(sd.W):
            tasks = [rt.submit(codelet, x) for codelet in (load_data, kernel, nasty)]
            tasks[2].add_done_callback(lambda _: clock.advance(2 * MS))
            tasks += [rt.submit(abs, tasks[2]), rt.submit(abs, tasks[0])]
            tasks[4].cancel()
        running.await_entry()
        await_sleep(rt)
        device.sentinel.planted = [(clock.now + 5 * MS, clock.now + 15 * MS)]
        clock.advance(40 * MS)
        running.open()
        assert tasks[2].exception()
        assert tasks[3].exception()
        rt.wait_all()
        await_sleep(rt)
        clock.advance(3 * MS)
    return rt, tasks


class T(NamedTuple):
    """A task of a schedule, in ms. `after` holds the indices of the tasks that it depends on."""

    name: str
    worker: int
    start: float
    length: float
    after: tuple = ()
    submit: float = 0
    runs_on: int | None = None
    cpu: float | None = None
    waiting: float = 0
    """The wait comes before its start. Compiling or preemption comes first in its span."""
    compiling: float = 0
    preempted: float = 0
    overhead: float = 0
    priority: int = 0


def write(
    path,
    schedule,
    ncpu,
    ncuda=0,
    *,
    cores=8,
    queued=0,
    copies=(),
    sched="prio",
    events=(),
):
    """Write a profile in which the schedule was followed, add `events` to it, and load it.

    An entry `("wait", start, end, index)` says that the program waited for the task at that index
    of the schedule, or for all tasks if the index is None.
    """

    def ns(ms):
        return round(ms * MS)

    buffer = EventBuffer()
    busy = [[] for _ in range(ncpu + ncuda)]
    until = max((ns(t.start + t.length + t.overhead) for t in schedule if type(t) is T), default=MS)

    for number, t in enumerate(schedule, 1):
        if type(t) is not T:
            _, since, ended, place = t
            kind, follows = ("wait_all", None) if place is None else ("wait", place + 1)
            buffer.add(StepEvent(number, kind, None, follows, ns(since), ns(ended), ns(ended)))
            continue
        ready = ns(max([t.submit, *(schedule[n].start + schedule[n].length for n in t.after)]))
        pop, start, end = ns(t.start - t.waiting), ns(t.start), ns(t.start + t.length)
        on_gpu, released = t.worker >= ncpu, end + ns(t.overhead)
        cpu = NOT_MEASURED if on_gpu or t.length < 0.1 else ns(t.length if t.cpu is None else t.cpu)
        buffer.tasks.add(
            id=number,
            name=t.name,
            runs_on=t.runs_on or 1 + on_gpu,
            follows=str([n + 1 for n in t.after]),
            submit=ns(t.submit),
            ready=ready,
            pushed=ready,
            released=released,
            timing=TaskTiming(t.worker, pop, pop, start, start, end, end, NOT_MEASURED, 0, cpu),
            priority=t.priority,
        )
        lost = start + ns(t.compiling + t.preempted)
        busy[t.worker] += [(pop, S.WAITING), (start, S.COMPILING if t.compiling else S.PREEMPTED)]
        busy[t.worker] += [(lost, S.EXECUTING), (end, S.OVERHEAD), (released, S.SLEEPING)]
    for worker, changes in enumerate(busy):
        changes = sorted([(0, S.SLEEPING), *changes], key=lambda change: change[0])
        entries = [
            encode_interval(b - a, state) for (a, state), (b, _) in itertools.pairwise(changes)
        ]
        buffer.add(StateChunkEvent(worker, 0, entries))
        name, kind = (
            (f"CPU {worker}", "cpu") if worker < ncpu else (f"CUDA {worker - ncpu}", "cuda")
        )
        waited = None if queued is None else ns(queued)
        buffer.add(
            WorkerEvent(worker, name, kind, 0, waited, None, S.SLEEPING, changes[-1][0], until)
        )
    for src, dst, name, start, end, eviction in copies:
        buffer.add(TransferEvent(src, dst, name, 1 << 20, ns(start), ns(end), eviction))
    for event in events:
        buffer.add(event)

    connection = database.open_for_writing(path)
    header = Header(0, None, 0, json.dumps(machine(cores)), json.dumps({"sched": sched}))
    RunWriter().write(connection, header, Batch(buffer.take(), until, 0, True))
    database.close(connection)
    return load(path)


SAMPLED = Launch(
    name="_ZN8__main__6gatherB2v1Ex",
    grid=(4, 1, 1),
    block=(256, 1, 1),
    shared_memory=0,
    occupancy=0.5,
    occupancy_limit="registers",
    stalls=KernelStalls(
        name="_ZN8__main__6gatherB2v1Ex",
        launches=1,
        period=4096,
        total_samples=110,
        dropped_samples=10,
        pcs=tuple(
            Site(pc=pc, function="f", file="gather.py", line=line, stalls=records.stalls_of(counts))
            for pc, line, counts in (
                (0x40, 8, {"long_scoreboard": (70, 60), "selected": (5, 0)}),
                (0x10, 7, {"imc_miss": (20, 20)}),
                (0x50, 8, {"long_scoreboard": (5, 5)}),
            )
        ),
    ),
)


def write_probed(path):
    """Write a run on two cores and a GPU, with 100 ms of samples and something from each probe."""
    counted = {"events": ["page-faults", "cycles"], "reasons": {"cycles": "no PMU"}}
    events = [
        ProbeEvent("pcie", 1, {"generation": 5, "width": 16, "bytes_per_second": 40 * GB}),
        ProbeEvent("energy", 0, {}),
        ProbeEvent("energy", 1, {}),
        ProbeEvent("counters", 0, counted),
        LinkSampleEvent(1, 0, 50 * MS, GB // 10, GB, 0),
        LinkSampleEvent(1, 50 * MS, 100 * MS, 0, 0, 0),
        EnergySampleEvent(0, 0, 100 * MS, 10),
        EnergySampleEvent(1, 0, 50 * MS, 5),
        EnergySampleEvent(1, 50 * MS, 100 * MS, 15),
        LaunchEvent(3, True, SAMPLED),
        SourceLineEvent("gather.py", 7, "def gather(out, x, at):"),
        SourceLineEvent("gather.py", 8, f"    out[0] = x[at[0]]  # {NASTY}"),
        CounterEvent(1, "page-faults", 12345),
        CounterEvent(2, "page-faults", 0),
    ]
    schedule = [T("long", 0, 0, 40), T("short", 1, 10, 10), T("kernel", 2, 25, 50)]
    return write(path, schedule, 2, 1, copies=[(0, 1, "x", 20, 25, 0)], events=events)


def write_nested(path):
    """Write tasks that compute for 10 ms, then wait 30 ms for a kernel and its upload."""
    schedule, waits = [], []
    for n in range(20):
        start = 10 * n
        schedule += [
            T("outer", n % 4, start, 40, cpu=10),
            T("kernel", 4, start + 32.5, 7.5, submit=start + 10, waiting=2.5),
        ]
        waits.append(WaitEvent(2 * n + 1, 2 * n + 2, (start + 10) * MS, (start + 40) * MS))
    copies = [(0, 1, "x", 10 * n + 30, 10 * n + 32.5, 0) for n in range(20)]
    return write(path, schedule, 4, 1, cores=5, copies=copies, events=waits)


def side_by_side(count, workers, length=10, **options):
    return [T("work", n % workers, n // workers * length, length, **options) for n in range(count)]


def chain(count, length=10, period=None, workers=(0,), name="link", **options):
    period = period or length
    return [
        T(
            name,
            workers[n % len(workers)],
            (n + 1) * period - length,
            length,
            (n - 1,) * (n > 0),
            **options,
        )
        for n in range(count)
    ]
