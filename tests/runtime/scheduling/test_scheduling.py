"""Where `dmda`, `lws` and a user's own scheduler put tasks, and data that moves early."""

import itertools
import sys
import threading
import time
from collections import Counter

import numpy as np
import pytest
from fake_device import FakeDevice, runtime_on
from kernels import add, axpy, cpu, fill, gpu
from profiles import MS
from support import Gate, await_sleep, eventually, occupy, traffic

import stardial as sd
from stardial._memory import access
from stardial._memory.data import ON_HOST
from stardial._memory.interfaces.arrays import NumpyInterface
from stardial._scheduling import dmda
from stardial._scheduling.dmda import Dmda
from stardial._scheduling.notes import attach_notes
from stardial._scheduling.perfmodel.models import Models
from stardial._scheduling.prefetch import Prefetcher
from stardial._tasks.nodes import READY, RUNNING, Job, Submission, TrackedData
from stardial.profiling._accounting.accounts import Accounts
from stardial.profiling._format.timing import NOT_MEASURED, TaskTiming

LARGE = (1024, 256)  # enough bytes to be moved early


class Simulation:
    """Runs `dmda` on a simulated clock. `times` has each codelet's ms on a core and the GPU."""

    def __init__(self, times, cores=4, file=None, flops=0.0):
        self.times, self.cores, self.flops, self.now, self.preempted = times, cores, flops, 0, 0
        self.models = Models(["core", "card"], Accounts(cores, 1, lambda: 0, False), file)
        self.policy = Dmda(cores, 1, self.models, Prefetcher(cores))
        self.number, self.delays = 0, {}

    def submit(self, name, data=None):
        accesses = {} if data is None else {data: access.R}
        mask, code = (2 << self.cores) - 1, ("cpu code", "cuda code")
        job = Job(Submission(name, id, (), {}, mask, code, accesses=accesses))
        job.number = self.number = self.number + 1
        job.state = READY
        attach_notes(job, self.models)
        self.policy.push(job)

    def run(self, *names):
        """Run the tasks, and return the milliseconds taken and how many of each ran on cores."""
        for name in names:
            self.submit(name)
        began, running, on_cores = self.now, {}, Counter()
        while True:
            for worker in reversed(range(self.cores + 1)):
                if worker not in running:
                    expected = self.policy.workers_with_work() >> worker & 1
                    job = self.policy.pop(1 << worker)
                    assert bool(job) == expected
                    if job:
                        running[worker] = self._start(job, worker)
                        on_cores[job.name] += worker < self.cores
            if not running:
                return (self.now - began) / MS, +on_cores
            job = running.pop(min(running, key=lambda worker: running[worker].timing.end))
            self.now = job.timing.end
            self.policy.finished(job)

    def _start(self, job, worker):
        on_gpu = worker == self.cores
        length = round(MS * (self.times[job.name][on_gpu] + self.delays.pop(on_gpu, 0)))
        lost = on_gpu and round(length * self.preempted)
        job.state, now = RUNNING, self.now
        end = now + length + lost
        job.timing = TaskTiming(
            worker, now, now, now, now, end, end, int(lost), self.flops, NOT_MEASURED
        )
        return job


@pytest.mark.parametrize("flops", [0.0, 17e9])
@pytest.mark.parametrize("start_up", [0, 800])
def test_a_first_run_puts_no_long_task_on_a_slow_core(flops, start_up):
    machine = Simulation({"gemm": (350, 0.4)}, flops=flops)
    machine.delays[True] = start_up  # as when CuPy compiles
    assert machine.run(*["gemm"] * (300 if flops else 60))[1] == {}


@pytest.mark.parametrize("names", [["serial"] * 120 + ["wide"] * 120, ["wide", "serial"] * 120])
def test_a_mix_is_placed_as_well_as_by_hand_once_it_is_known(tmp_path, names):
    times = {"serial": (2, 20), "wide": (30, 0.5)}
    for _ in range(2):  # each is a new process
        machine = Simulation(times, file=tmp_path / "models")
        took, on_cores = machine.run(*names)
        machine.models.save()
    assert took <= 1.1 * 60
    assert on_cores["serial"] >= 119 > 1 >= on_cores["wide"]


def test_slow_workers_help_only_while_that_ends_the_run_sooner():
    machine = Simulation({"work": (10, 1)})
    machine.run(*["work"] * 300)
    assert machine.run(*["work"] * 8) == (8, {})
    assert machine.run(*["work"] * 700)[0] == pytest.approx(700 / (1 + 4 / 10), rel=0.02)


@pytest.mark.parametrize("on_gpu", [False, True])
@pytest.mark.parametrize("when", [0, 30])
def test_one_outlier_starves_no_worker(on_gpu, when):
    times = (1, 0.05) if on_gpu else (0.01, 0.05)
    machine = Simulation({"work": times})
    for n in range(3000):
        if n == when:
            machine.delays[on_gpu] = 5
        placed = machine.run("work")[1]
    assert bool(placed) != on_gpu


def test_a_preempted_gpu_is_predicted_slower_by_its_share():
    machine = Simulation({"work": (0.075, 0.02)})
    machine.run(*["work"] * 50)
    assert machine.run("work")[1] == {}
    machine.preempted = 1
    assert [machine.run("work")[1] for _ in range(20)][-1] == {"work": 1}
    assert machine.models.footprint_of("work", ("cpu code", "cuda code"), []).time(1) == 20_000


def test_copies_count_unless_many_tasks_will_share_them():
    machine, data = (
        Simulation({"work": (1, 0.1)}),
        TrackedData(NumpyInterface(np.zeros(1 << 21)), "x", ON_HOST),
    )
    for _ in range(200):
        machine.submit("work", data)
    machine.run()
    for data.gpu_uses, on_cores in ((1, {"work": 1}), (50, {})):
        machine.submit("work", data)  # 1.7 ms to upload
        assert machine.run()[1] == on_cores


def test_a_task_does_not_wait_for_ever_behind_blocked_workers():
    either = sd.codelet()(lambda: "cpu").cuda(lambda: time.sleep(0.001) or "cuda")
    with runtime_on([FakeDevice()], ncpu=1) as rt:
        for where in ("cpu", "cuda") * 4:
            rt.submit(either.options(where=where)).result()
        assert rt.submit(either).result() == "cpu"
        assert rt.submit(lambda: rt.submit(either).result()).result() == "cuda"


def blocked_gpu(rt):
    """Fill the GPU's pipeline with tasks that block until the returned gate is opened."""
    gate = Gate()
    for _ in range(4):
        rt.submit(sd.codelet(where="cuda")(lambda: sd.current_stream().enqueue(gate)))
    eventually(lambda: len(rt._components.pool.threads[-1]._in_flight) == 4)
    return gate


def uploads(rt):
    return rt.profiler.bus_get_info(0, reset=False).transfer_count


def test_data_is_fetched_while_its_task_is_queued_and_only_once():
    with runtime_on([FakeDevice()], ncpu=1) as rt:
        gate, (x, y) = blocked_gpu(rt), (rt.register(np.ones(LARGE)) for _ in range(2))
        rt.submit(gpu(axpy), x, y, 2)
        eventually(lambda: uploads(rt) == 2)
        gate.open()
        assert (y.get() == 3).all()
        assert traffic(rt) == (2 * x.nbytes, 2)


def test_a_writer_waits_for_a_fetch_that_is_no_longer_wanted():
    device, copying = FakeDevice(), Gate()
    with runtime_on([device], ncpu=1) as rt:
        gate, x = blocked_gpu(rt), rt.register(np.zeros(LARGE))
        device.prefetches.enqueue(copying)
        reader = rt.submit(sd.codelet(sd.R, where="cuda")(id), x)
        eventually(lambda: x._data.replicas)
        assert reader.cancel()
        rt.submit(cpu(add), x, 1)
        copying.open()
        gate.open()
        rt.submit(gpu(add), x, 1)
        assert (x.get() == 2).all()


def test_an_overwrite_on_the_gpu_waits_for_such_a_fetch_too():
    device, copying = FakeDevice(), Gate()
    with runtime_on([device], ncpu=1) as rt:
        gate, x = blocked_gpu(rt), rt.register(np.zeros(LARGE))
        device.prefetches.enqueue(copying)
        reader = rt.submit(sd.codelet(sd.R, where="cuda")(id), x)
        eventually(lambda: device.uploaded)
        assert reader.cancel()
        gate.open()
        writer = rt.submit(gpu(fill), x, 5)
        eventually(lambda: x._data.replicas[rt._components.pool.memories[0]].users)
        with pytest.raises(TimeoutError):
            writer.result(0.05)
        copying.open()
        assert (x.get() == 5).all()


def test_data_that_an_earlier_task_may_still_write_is_not_fetched():
    with runtime_on([device := FakeDevice()], ncpu=1) as rt:
        x, y = (rt.register(np.ones(LARGE)) for _ in range(2))
        with x.acquire() as host:
            rt.submit(gpu(axpy), x, y, 1)
            assert not device.uploaded
            host[...] = 2
        assert (y.get() == 3).all()
    assert len(device.uploaded) == 2


@pytest.mark.parametrize("awaited", [True, False])
def test_a_finished_tile_is_downloaded_early_only_if_the_host_awaits_it(awaited):
    with runtime_on([FakeDevice()], ncpu=1) as rt:
        whole = rt.register(np.zeros((2 * LARGE[0], LARGE[1])))
        first, second = whole.partition(2).flat
        with first.acquire():
            gate = occupy(rt, second)
            done = [rt.submit(gpu(add), first, 1) for _ in range(3)]
            if awaited:
                whole.unpartition()
        done[-1].result()
        eventually(lambda: bool(first._data.replicas) != awaited)
        assert traffic(rt, 1, 0) == ((first.nbytes, 1) if awaited else (0, 0))
        gate.open()
        if not awaited:
            whole.unpartition()
        assert whole.get().sum() == 3 * np.prod(LARGE)


@pytest.mark.parametrize("seed", range(6))
def test_early_copies_and_tight_memory_change_no_result(seed):
    rng, nbytes = np.random.default_rng(seed), 8 * LARGE[0] * LARGE[1]
    devices = [FakeDevice(capacity=(3 + seed) * nbytes, seed=seed + n) for n in range(2)]
    expected = np.zeros(10)
    with runtime_on(devices, ncpu=2) as rt:
        whole = rt.register(np.zeros((10 * LARGE[0], LARGE[1])))
        for _ in range(3):
            parts = whole.partition(10).ravel()
            for a, b, kind in zip(*rng.integers(10, size=(3, 40)), strict=True):
                variant = {"where": ("cpu", "cuda", "any")[kind % 3], "priority": int(kind)}
                if a == b or kind < 4:
                    rt.submit(add.options(**variant), parts[b], 1)
                    expected[b] += 1
                else:
                    rt.submit(axpy.options(**variant), parts[a], parts[b], -1)
                    expected[b] -= expected[a]
            whole.unpartition()
        assert (whole.get().reshape(10, -1) == expected[:, None]).all()
    assert [(d.allocated, d.peak <= d.capacity) for d in devices] == [(0, True)] * 2


def test_lws_keeps_a_task_with_its_data_unless_that_worker_is_busy():
    where = sd.codelet(sd.RW)(lambda x, *wait: ([w() for w in wait] and 0) or threading.get_ident())
    with sd.Runtime(ncpu=3, ncuda=0, sched="lws") as rt:
        handles, together = [rt.register(np.zeros(1)) for _ in range(3)], threading.Barrier(3)
        owners = [t.result() for t in [rt.submit(where, x, together.wait) for x in handles]]
        for x, owner in [*zip(handles, owners, strict=True)] * 2:
            await_sleep(rt)
            assert rt.submit(where, x).result() == owner
        await_sleep(rt)
        gate = occupy(rt, handles[0], mode=sd.R)
        assert rt.submit(sd.codelet(sd.R)(where), handles[0]).result() != owners[0]
        gate.open()


class Stack(sd.Scheduler):
    def __init__(self):
        self.tasks, self.seen = [], []

    def push(self, task):
        self.tasks.append(task)
        self.seen.append((task.name, task.priority, task.predicted_time(task.workers[0])))

    def pop(self, worker):
        return self.tasks.pop() if self.tasks else None


def test_a_scheduler_of_ones_own(clock, tmp_path):
    order, stack = [], Stack()
    work = sd.codelet(name="work", priority=2)(lambda n: order.append(n) or clock.advance(7))
    with sd.Runtime(1, 0, sched=stack, clock=clock, trace=tmp_path / "p") as rt:
        gate = occupy(rt)
        tasks = [rt.submit(work, n) for n in range(4)]
        tasks[1].cancel()
        gate.open()
        rt.wait_all()
        rt.submit(work, 9)
    assert order == [3, 2, 0, 9]
    assert stack.seen[-2:] == [("work", 2, None), ("work", 2, sd.profiling.Timespec(7))]
    assert sd.profiling.load(tmp_path / "p").report()["runs"][0]["settings"]["sched"] == "Stack"


@pytest.mark.parametrize(
    ("method", "body", "said"),
    [
        ("push", lambda task: 1 / 0, "ZeroDivisionError"),
        ("pop", lambda worker: "a task", "which it cannot run"),
        ("pop", lambda worker: [], "TypeError"),
        ("pop", lambda worker: None, "to no worker"),
    ],
)
def test_a_scheduler_that_fails_loses_no_task(method, body, said, caplog):
    setattr(broken := Stack(), method, body)
    with sd.Runtime(2, 0, sched=broken) as rt:
        assert [task.result() for task in [rt.submit(abs, -n) for n in range(5)]] == [*range(5)]
    assert [said in record.message for record in caplog.records] == [True]


def sized(count):
    return [TrackedData(NumpyInterface(np.empty(1 + n)), "x", ON_HOST) for n in range(count)]


@pytest.mark.skipif(not dmda.__file__.endswith(".py"), reason="compiled code cannot be traced")
@pytest.mark.parametrize("vary", ["shapes", "shapes with saved models", "codelets"])
def test_the_work_for_a_task_does_not_grow_with_the_kinds_of_task(vary, tmp_path):
    def run(count):
        names = [f"work {n if vary == 'codelets' else 0}" for n in range(count)]
        file = tmp_path / str(count)
        machine = Simulation(dict.fromkeys(names, (0.002, 0.05)), cores=1, file=file)
        data = [None] * count if vary == "codelets" else sized(count)
        calls = itertools.count()
        sys.setprofile(lambda *_: next(calls))
        try:
            for name, each in [*zip(names, data, strict=True)] * 2:
                machine.submit(name, each)
            machine.run()
        finally:
            sys.setprofile(None)
        machine.models.save()
        return next(calls) / count

    few, many = ([run(n) for _ in range(1 + ("saved" in vary))][-1] for n in (70, 700))
    assert many < 1.5 * few


def test_many_shapes_are_placed_by_their_size(tmp_path):
    """A core is quicker below 400 bytes, and the GPU above."""
    data, on_cores = sized(1000), Counter()
    machine = Simulation({})
    start = machine._start

    def timed(job, worker):
        (each,) = job.accesses
        machine.times["work"] = each.nbytes / 8000, 0.05
        on_cores[each.nbytes > 4000] += worker < machine.cores
        return start(job, worker)

    machine._start = timed
    for _ in range(4):
        on_cores.clear()
        for each in data[:40] + data[-40:]:
            machine.submit("work", each)
        took, _ = machine.run()
    assert on_cores[False] == 40
    assert took <= 1.15 * 40 * 0.05
