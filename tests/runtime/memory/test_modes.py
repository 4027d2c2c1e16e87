"""`REDUX`, `COMMUTE` and `SCRATCH`, on CPU workers and on each kind of GPU."""

import itertools
import threading

import numpy as np
import pytest
from fake_device import FakeDevice, runtime_on
from kernels import add, add_in_turn, add_up, by_scratch, cpu, fill, gpu, on_both
from support import Gate, fail, occupy, query, traffic

import stardial as sd
from stardial import profiling


@sd.codelet(sd.REDUX)
def contribute(total, value):
    total += value


@sd.codelet(sd.R, sd.COMMUTE)
def append(_, digits, digit):
    digits[...] = 10 * digits + digit


def test_the_tasks_of_a_reduction_run_together_and_even_before_an_earlier_writer(rt):
    meeting = threading.Barrier(2, timeout=30)

    @sd.codelet(sd.REDUX)
    def meet(total):
        assert (total == 0).all()
        total += 1 + meeting.wait()

    total = rt.register(np.full(3, 100.0))
    with total.acquire() as host:
        for task in [rt.submit(meet, total) for _ in range(2)]:
            task.result()
        host *= 2
    assert total.get().tolist() == [203] * 3


@pytest.mark.parametrize(
    ("ufunc", "dtype", "identity"),
    [
        (np.add, "c16", 0),
        (np.multiply, "f4", 1),
        (np.maximum, "f8", -np.inf),
        (np.minimum, "i2", 32767),
        (np.maximum, "?", False),
        (np.bitwise_and, "u1", 255),
        (np.logical_and, "?", True),
        (np.logaddexp, "f8", -np.inf),
        (np.add, "O", 0),
    ],
)
def test_other_ufuncs(rt, ufunc, dtype, identity):
    @sd.codelet(sd.REDUX(ufunc))
    def offer(total, value):
        assert (total == identity).all()
        total[...] = value

    values = np.array([[3, 0], [6, 1], [7, 5], [2, 9]]).astype(dtype)
    total = rt.register(values[0].copy())
    for value in values[1:]:
        rt.submit(offer, total, value)
    assert np.allclose(total.get().astype("c16"), ufunc.reduce(values).astype("c16"))


def test_any_other_use_ends_a_reduction(rt):
    largest = sd.codelet(sd.REDUX(np.maximum))(lambda x, value: x.fill(value))
    doubled = sd.codelet(sd.R, sd.REDUX)(lambda x, total: np.copyto(total, x))
    x = rt.register(host := np.ones(4))
    rt.submit(contribute, x, 2)
    rt.submit(largest, x[2:], 5)
    rt.submit(contribute, x[1:3], 1)
    rt.submit(contribute, x[::2], 10)
    rt.submit(doubled, x, x)
    rt.submit(contribute, x.partition(2)[0], 1)
    rt.shutdown()
    assert host.tolist() == [27, 9, 32, 10]


@pytest.mark.parametrize("how", ["fails", "is cancelled"])
@pytest.mark.parametrize("mode", [sd.REDUX, sd.COMMUTE], ids=repr)
def test_one_bad_task_invalidates_the_handle_until_it_is_overwritten(rt, mode, how):
    x, gate = rt.register(np.zeros((1, 1))), rt.register(np.zeros(1))
    good = sd.codelet(mode)(lambda x: x.fill(1))
    with gate.acquire():
        bad = rt.submit(sd.codelet(sd.R, mode)(fail), gate, x)
        rt.submit(good, x).result()
        assert how == "fails" or bad.cancel()
    with pytest.raises(
        sd.DependencyError, match=f"task 'fail' {'failed' if how == 'fails' else 'was'}"
    ):
        x.get()
    assert bad.cancelled() or isinstance(bad.exception(), ValueError)
    rt.wait_all()  # the fold has no error of its own
    rt.submit(fill, x, 5)
    rt.submit(contribute, x, 1)
    assert x.get() == 6


def test_cancelling_at_shutdown_keeps_what_has_been_reduced(rt):
    x = rt.register(host := np.zeros(1))
    rt.submit(contribute, x, 3).result()
    rt.shutdown(cancel_pending=True)
    assert host == 3


def test_commuting_tasks_go_in_the_order_in_which_they_become_ready(rt):
    digits, late, early = (rt.register(np.zeros((), int)) for _ in range(3))
    rt.submit(sd.codelet(sd.W)(lambda x: x.fill(9)), digits)
    with late.acquire():
        rt.submit(append, late, digits, 1)
        rt.submit(append, early, digits, 2).result()
        after = rt.submit(sd.codelet(sd.R)(int), digits)
        blocked = rt.submit(append, early, digits, 3)
        assert not after.done()
    assert (after.result(), blocked.result(), digits.get()) == (921, None, 9213)


def test_commuting_tasks_exclude_each_other_on_every_handle(rt):
    @sd.codelet(sd.COMMUTE[...])
    def count(counters):
        before = [int(counter) for counter in counters]
        threading.Event().wait(1e-5)
        for counter, value in zip(counters, before, strict=True):
            counter[...] = value + 1

    handles = [rt.register(np.zeros((), int)) for _ in range(3)]
    for pair in [*itertools.permutations(handles, 2)] * 20:
        rt.submit(count, pair)
    assert [handle.get() for handle in handles] == [80] * 3


def test_a_task_that_waits_for_a_later_turn_is_a_deadlock(rt):
    x = rt.register(np.zeros(1))
    inner = sd.codelet(sd.COMMUTE)(lambda x: None)
    outer = rt.submit(sd.codelet(sd.COMMUTE)(lambda _: rt.submit(inner, x).result()), x)
    assert isinstance(outer.exception(), sd.DeadlockError)
    with pytest.raises(sd.DependencyError):
        rt.wait_all()


def test_scratch_is_private_and_orders_nothing(rt):
    @sd.codelet(sd.SCRATCH, flops=lambda work: work.size)
    def use(work):
        work.fill(7)
        return work.shape, work.dtype, work.flags.f_contiguous

    x = rt.register(np.zeros((2, 3), "f4", "F"))
    gate = occupy(rt, x)
    assert rt.submit(use, x).result() == ((2, 3), "f4", True)
    assert isinstance(rt.submit(sd.codelet(sd.SCRATCH)(fail), x).exception(), ValueError)
    gate.open()
    assert not x.get().any()


def test_what_is_refused(rt):
    for bad in (np.subtract, np.negative, max, None):
        with pytest.raises(TypeError, match="has an identity"):
            sd.REDUX(bad)
    with pytest.raises(TypeError, match="only REDUX"):
        sd.R(np.add)
    x = rt.register(np.zeros(2))
    with pytest.raises(TypeError, match="cannot keep its result in an array of float64"):
        rt.submit(sd.codelet(sd.REDUX(np.logical_or))(fail), x)
    with pytest.raises(ValueError, match=r"both REDUX and REDUX\(maximum\)"):
        rt.submit(sd.codelet(sd.REDUX, sd.REDUX(np.maximum))(fail), x, x[1:])
    with pytest.raises(ValueError, match="read-only"):
        rt.submit(contribute, rt.register(np.broadcast_to(1.0, 2)), 1)
    with pytest.raises(TypeError, match=r"acquire\(\) takes"):
        x.acquire(sd.REDUX)
    x.unregister()
    with pytest.raises(sd.StardialError, match="unregistered"):
        rt.submit(contribute, x, 1)


@pytest.mark.parametrize("order", "CF")
def test_a_reduction_on_a_gpu_stays_there(gpu_runtime, order):
    with gpu_runtime(ncpu=1, sched="prio") as rt:
        total = rt.empty((4, 6), order=order)
        rt.submit(gpu(fill), total, 1)
        for value in range(4):
            rt.submit(gpu(add_up), total, value)
        rt.submit(gpu(add_up), total[1:3, 2:5], 10)
        rt.submit(gpu(add_in_turn), total, 100)
        rt.submit(gpu(by_scratch), total, total, 1000)
        rt.wait_all()
        assert (traffic(rt, 0, 1), traffic(rt, 1, 0)) == ((0, 0), (0, 0))
        expected = np.full((4, 6), 1107)
        expected[1:3, 2:5] += 10
        assert np.array_equal(total.get(), expected)


@pytest.mark.parametrize("ncpu", [0, 2])
def test_both_kinds_of_worker_reduce_into_one_handle(gpu_runtime, ncpu):
    largest = on_both("largest", [sd.REDUX(np.maximum)], lambda x, value: (x, False, x, 0, value))
    with gpu_runtime(ncpu=ncpu) as rt:
        x = rt.register(np.array([[1.0, 50.0]]))
        for n in range(8):
            rt.submit(cpu(add_up) if n % 2 and ncpu else gpu(add_up), x, n)
        for value in (-3, 40, 35):
            rt.submit(gpu(largest), x, value)
        assert x.get().tolist() == [[40, 78]]


def test_a_ufunc_that_no_gpu_has_keeps_the_task_on_a_cpu():
    where = sd.codelet(sd.REDUX(np.hypot))(lambda x: "cpu").cuda(lambda x: "gpu")
    with runtime_on([FakeDevice()], ncpu=1) as rt:
        x = rt.register(np.zeros(1))
        assert rt.submit(where, x).result() == "cpu"
        with pytest.raises(sd.NoWorkerError, match="cannot reduce float64 with hypot"):
            rt.submit(gpu(where), x)


def test_partial_results_are_evicted_and_freed():
    devices = [FakeDevice(capacity=1024) for _ in range(2)]
    with runtime_on(devices, ncpu=0) as rt:
        x, y = (rt.register(np.zeros((8, 8))) for _ in range(2))
        for _ in range(10):
            rt.submit(add_up, x, 1)
            rt.submit(add_up, y, 2)
            rt.submit(add, rt.register(np.zeros((8, 8))), 1)
        assert ((x.get() == 10) & (y.get() == 20)).all()
    assert [device.allocated for device in devices] == [0, 0]


def test_the_fold_is_a_task_of_the_profile(tmp_path):
    gate = Gate()
    with sd.Runtime(ncpu=2, ncuda=0, trace=tmp_path / "run.stardial") as rt:
        x = rt.register(np.zeros((1, 1)), "total")
        rt.submit(fill, x, 0)
        for n in range(3):
            rt.submit(contribute, x, n)
        rt.submit(sd.codelet(sd.COMMUTE, name="first")(gate), x)
        rt.submit(add_in_turn, x, 1)
        gate.open()
    tasks = profiling.load(tmp_path / "run.stardial").tasks
    names = {task.id: task.name for task in tasks}
    before = {task.name: sorted(names[n] for n in task.dependencies) for task in tasks}
    assert before["contribute"] == []
    assert before["fold(total)"] == ["contribute"] * 3 + ["fill"]
    assert before["add_in_turn"] == ["first", "fold(total)"]


@pytest.mark.parametrize("cure", [None, "REDUX", "slices"])
def test_the_report_names_the_handle_of_a_chain_and_its_cures_remove_it(tmp_path, cure):
    @sd.codelet(sd.REDUX if cure == "REDUX" else sd.RW)
    def slowly_add(x):
        threading.Event().wait(0.01)
        x[-1] += 1

    with sd.Runtime(ncpu=4, ncuda=0, trace=(path := tmp_path / "run.stardial")) as rt:
        x = rt.register(np.zeros(20), "<total>")
        for n in range(20):
            rt.submit(slowly_add, x[n : n + 1] if cure == "slices" else x)
    messages = [finding["message"] for finding in profiling.load(path).report()["findings"]]
    advised = [
        each for each in messages if "At least 16 of them change the whole of '<total>'" in each
    ]
    chains = query(path, "SELECT id, length FROM chains")
    assert (len(advised), chains) == ((0, []) if cure else (1, [(4, 4), (8, 8), (16, 16)]))


def test_tasks_that_take_turns_at_a_handle_are_a_chain_too(tmp_path):
    in_turn = sd.codelet(sd.COMMUTE)(lambda x: None)
    with sd.Runtime(ncpu=2, ncuda=0, trace=(path := tmp_path / "run.stardial")) as rt:
        x = rt.register(np.zeros(1), "total")
        for count in 8, 3, 4:
            for _ in range(count):
                rt.submit(in_turn, x)
            x.get()
    assert query(path, "SELECT data, length FROM chains") == [("total", n) for n in (4, 8, 4)]
