"""A GPU task is launched behind predecessors that are still queued on its GPU."""

import operator

import numpy as np
import pytest
from fake_device import FakeDevice, runtime_on
from kernels import add, add_in_turn, add_up, axpy, copy, cpu, fill, gpu
from support import Gate, await_sleep, eventually, fail, traffic

import stardial as sd
from stardial._core.folds import Folds


@sd.codelet(sd.RW, where="cuda")
def enqueue(x, function):
    sd.current_stream().enqueue(function)
    return 5


def zeros(rt, count):
    return [rt.register(np.zeros((8, 8))) for _ in range(count)]


def hold(rt, handle):
    """Start a GPU task on the handle, whose kernel runs until the returned gate is opened."""
    kernel = Gate()
    task = rt.submit(enqueue, handle, kernel)
    kernel.await_entry()
    return kernel, task


def await_launches(rt, count):
    eventually(lambda: len(rt._graph.launched[0].jobs) == count)


def assert_waits(rt, task):
    await_sleep(rt)
    assert not task._job.has_started


@pytest.mark.parametrize("sched", ["prio", "eager", "lws", "dmda"])
def test_a_chain_is_launched_before_its_first_task_has_ended(sched):
    with runtime_on([FakeDevice()], ncpu=1, sched=sched) as rt:
        x, y = zeros(rt, 2)
        kernel, first = hold(rt, x)
        await_sleep(rt)
        tasks = [first, rt.submit(gpu(add), x, 1), rt.submit(gpu(copy), x, y)]
        tasks.append(rt.submit(gpu(axpy), y, x, 2))
        await_launches(rt, 4)
        assert not any(task.done() for task in tasks)
        kernel.open()
        assert (x.get() == 3).all()
        assert traffic(rt, 0, 1) == (x.nbytes, 1)  # y was overwritten, and so never uploaded
        times = [(t.profiling_info.start_time, t.profiling_info.end_time) for t in tasks]
        assert list(sum(times, ())) == sorted(sum(times, ()))


def test_slices_that_a_queued_task_overwrites_are_not_uploaded():
    with runtime_on([FakeDevice()], ncpu=1) as rt:
        x, y, other = zeros(rt, 3)
        kernel, _ = hold(rt, other)
        rt.submit(gpu(fill), x[:4], 7)
        rt.submit(gpu(copy), x[2:6], y[:4])
        await_launches(rt, 3)
        kernel.open()
        assert y.get()[:, 0].tolist() == [7, 7, 0, 0, 0, 0, 0, 0]
        assert traffic(rt, 0, 1)[0] == other.nbytes + x[4:6].nbytes


def test_a_reduction_and_its_fold_follow_on_the_gpu():
    with runtime_on([FakeDevice()], ncpu=1) as rt:
        (x,) = zeros(rt, 1)
        kernel, _ = hold(rt, x)
        rt.submit(gpu(add_up), x, 2)
        rt.submit(gpu(axpy), x, x, 1)
        await_launches(rt, 4)
        kernel.open()
        assert (x.get() == 4).all()


def test_commuting_tasks_follow_each_other():
    with runtime_on([FakeDevice()], ncpu=1) as rt:
        x, other = zeros(rt, 2)
        kernel, _ = hold(rt, other)
        for amount in 1, 2, 3:
            rt.submit(gpu(add_in_turn), x, amount)
        await_launches(rt, 4)
        kernel.open()
        assert (x.get() == 6).all()


def test_it_starts_when_its_last_predecessor_on_the_host_ends():
    with runtime_on([FakeDevice()], ncpu=1) as rt:
        x, y = zeros(rt, 2)
        kernel, _ = hold(rt, y)
        body = Gate()
        rt.submit(sd.codelet(sd.RW)(lambda x: body() or x.fill(2)), x)
        rt.submit(gpu(axpy), x, y, 3)
        body.await_entry()
        eventually(lambda: rt._graph._idle_workers.mask == 0b10)
        body.open()
        await_launches(rt, 2)
        kernel.open()
        assert (y.get() == 6).all()


def test_a_task_that_takes_a_result_waits_for_its_task_to_end():
    with runtime_on([FakeDevice()], ncpu=1) as rt:
        (x,) = zeros(rt, 1)
        kernel, first = hold(rt, x)
        assert_waits(rt, rt.submit(gpu(add), x, first))
        kernel.open()
        assert (x.get() == 5).all()


def test_a_users_scheduler_still_places_every_task():
    class Counting(sd.Scheduler):
        def __init__(self):
            self.tasks, self.pushed = [], 0

        def push(self, task):
            self.tasks.append(task)
            self.pushed += 1

        def pop(self, worker):
            return self.tasks.pop() if self.tasks else None

    with runtime_on([FakeDevice()], ncpu=0, sched=(scheduler := Counting())) as rt:
        (x,) = zeros(rt, 1)
        kernel, _ = hold(rt, x)
        assert_waits(rt, rt.submit(add, x, 1))
        kernel.open()
    assert scheduler.pushed == 2


def test_nothing_is_launched_behind_a_body_that_raised():
    with runtime_on([FakeDevice()], ncpu=1) as rt:
        x, y, other = zeros(rt, 3)
        kernel, _ = hold(rt, other)
        failed = rt.submit(sd.codelet(sd.RW, where="cuda")(fail), x)
        reader = rt.submit(gpu(copy), x, y)
        unrelated = rt.submit(gpu(add), other, 1)
        await_launches(rt, 2)
        assert_waits(rt, reader)
        kernel.open()
        assert isinstance(failed.exception(), ValueError)
        assert isinstance(reader.exception(), sd.DependencyError)
        assert unrelated.exception() is None


def test_a_cancelled_task_is_not_launched_and_still_orders_the_others():
    with runtime_on([FakeDevice()], ncpu=1) as rt:
        x, y = zeros(rt, 2)
        kernel, _ = hold(rt, x)
        with y.acquire():
            cancelled = rt.submit(gpu(axpy), y, x, 1)
            assert cancelled.cancel()
        writer = rt.submit(gpu(fill), x, 4)
        assert_waits(rt, writer)
        kernel.open()
        assert (x.get() == 4).all()


def test_a_fault_reaches_exactly_the_tasks_that_read_what_it_spoiled():
    with runtime_on([FakeDevice()], ncpu=1, sched="prio") as rt:
        x, y = zeros(rt, 2)
        kernel = Gate()
        faulty = rt.submit(enqueue, x, lambda: kernel() or fail())
        kernel.await_entry()
        reader, overwriter = rt.submit(copy, x, y), rt.submit(fill, x, 3)
        last = rt.submit(add, x, 1)
        await_launches(rt, 4)
        kernel.open()
        assert isinstance(faulty.exception(), sd.DeviceError)
        assert isinstance(reader.exception(), sd.DependencyError)
        assert (x.get() == 4).all()
        assert [task.profiling_info.worker_id for task in (overwriter, last)] == [0, 0]


def test_a_fault_is_not_blamed_on_the_tasks_before_it():
    device = FakeDevice()
    device.forgets_events = True
    with runtime_on([device], ncpu=1) as rt:
        x = rt.empty((8, 8))
        kernel, first = hold(rt, x)
        second, faulty = rt.submit(gpu(fill), x, 1), rt.submit(enqueue, x, fail)
        reader = rt.submit(gpu(add), x, 1)
        await_launches(rt, 4)
        kernel.open()
        assert (first.result(), second.exception()) == (5, None)
        assert isinstance(faulty.exception(), sd.DeviceError)
        assert isinstance(reader.exception(), sd.DependencyError)


def test_slices_that_go_through_the_host_are_not_launched_early():
    with runtime_on([FakeDevice(capacity=4096)], ncpu=1) as rt:
        (x,), large = zeros(rt, 1), rt.register(np.ones((80, 8)))
        kernel, _ = hold(rt, x)
        through_the_host = rt.submit(gpu(axpy), x, large[:8], 1)
        rt.submit(gpu(add), large[:8], 1)
        rt.submit(gpu(copy), large[:8], x)
        assert_waits(rt, through_the_host)
        kernel.open()
        assert (x.get() == 2).all()


def test_a_task_for_the_host_is_not_taken():
    with runtime_on([FakeDevice()], ncpu=1) as rt:
        (x,) = zeros(rt, 1)
        kernel, _ = hold(rt, x)
        assert_waits(rt, rt.submit(cpu(add), x, 1))
        kernel.open()
        assert (x.get() == 1).all()


def test_a_fold_that_a_gpu_has_taken_early_stays_there(monkeypatch):
    gate = Gate()
    slow = sd.codelet(sd.REDUX, where="cuda")(lambda x: sd.current_stream().enqueue(gate))
    with runtime_on([FakeDevice()], ncpu=1) as rt:
        answers = iter([1 << 1])  # the GPU's worker, and from then on the host
        monkeypatch.setattr(Folds, "gpu_for", lambda *_: next(answers, 0))
        x = rt.register(np.zeros((2, 4)))
        rt.submit(slow, x)
        rt.submit(gpu(add), x, 1)
        eventually(lambda: not operator.length_hint(answers))
        gate.open()
        assert (x.get() == 1).all()
