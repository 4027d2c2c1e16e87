"""How failures and cancellations spread, and which error is raised where."""

import weakref
from concurrent.futures import CancelledError

import numpy as np
import pytest
from support import Gate, add, eventually, fail, fill, occupy, total

import stardial as sd

bad_writer = sd.codelet(sd.RW)(fail)


def test_readers_fail_after_a_failed_writer_until_a_write_succeeds(rt):
    x, y = rt.register(np.zeros(2), "x"), rt.register(np.zeros(2), "y")
    cause = rt.submit(bad_writer, x).exception()
    followers = [rt.submit(sd.codelet(sd.R, sd.W)(np.copyto), x, y), rt.submit(add, y)]
    for task in [*followers, rt.submit(print, followers[0])]:
        assert isinstance(task.exception(), sd.DependencyError)
        assert task.exception().__cause__ is cause
    with pytest.raises(
        sd.DependencyError, match="'y', but task 'fail' failed with ValueError: planted"
    ):
        y.get()
    rt.submit(fill, x, 1)
    with y.acquire(sd.W) as host:
        host[...] = 2
    assert (x.get() + y.get()).tolist() == [3, 3]


def test_a_failed_reader_fails_no_other_task(rt):
    x = rt.register(np.ones(2))
    assert rt.submit(sd.codelet(sd.R)(fail), x).exception()
    assert rt.submit(total, x).result() == 2


def test_a_failure_passes_from_a_part_to_the_whole_and_back(rt):
    x = rt.register(np.zeros(2))
    rt.submit(bad_writer, x).exception()
    parts = x.partition(2)
    rt.submit(fill, parts[0], 1)
    assert parts[0].get() == 1
    with pytest.raises(sd.DependencyError):
        parts[1].get()
    x.unpartition()
    with pytest.raises(sd.DependencyError):
        x.get()
    for part in x.partition(2):
        rt.submit(fill, part, 2)
    x.unpartition()
    assert x.get().tolist() == [2, 2]


@pytest.mark.parametrize("wait", ["wait_all", "shutdown"])
def test_the_first_submitted_unretrieved_failure_is_raised_once(rt, wait):
    def throw(error, gate=None):
        if gate:
            gate()
        raise error

    gate = Gate()
    retrieved = rt.submit(throw, KeyError())
    rt.submit(throw, SystemExit("first"), gate)
    rt.submit(throw, OSError()).add_done_callback(lambda _: gate.open())
    retrieved.exception()
    with pytest.raises(SystemExit, match="first"):
        getattr(rt, wait)()
    rt.wait_all()


def test_cancelling(rt):
    x = rt.register(np.zeros(1))
    gate, called = occupy(rt, x), []
    task = rt.submit(add, x)
    task.add_done_callback(called.append)
    reader, writer = rt.submit(total, x), rt.submit(fill, x, 5)
    assert (task.cancel(), task.cancel(), task.cancelled(), task.done()) == (True,) * 4
    assert called == [task]
    for wait in (task.result, task.exception):
        with pytest.raises(CancelledError):
            wait()
    rt.submit(int).result()
    assert not writer.done()  # it still waits for the task ahead of the cancelled one
    gate.open()
    assert isinstance(reader.exception().__cause__, CancelledError)
    assert not reader.cancelled()
    assert x.get() == 5
    assert not writer.cancel()


def test_a_cancelled_ready_task_never_runs_and_needs_no_worker(rt):
    gates, ran = [occupy(rt), occupy(rt)], []
    task = rt.submit(ran.append, 1)
    follower = rt.submit(print, task)
    task.cancel()
    assert isinstance(follower.exception(0), sd.DependencyError)
    for gate in gates:
        gate.open()
    rt.wait_all()
    assert ran == []


def test_a_long_chain_fails_without_recursion(rt):
    gate = Gate()
    first = last = rt.submit(lambda: fail(gate()))
    for _ in range(20_000):
        last = rt.submit(abs, last)
    gate.open()
    assert last.exception().__cause__ is first.exception()
    with pytest.raises(sd.DependencyError):
        rt.wait_all()


def test_the_end_of_a_failed_chain_does_not_keep_the_rest(rt):
    argument = np.zeros(1)
    kept, last = weakref.ref(argument), rt.submit(print, rt.submit(fail), argument)
    last = rt.submit(abs, last)
    del argument
    with pytest.raises(ValueError, match="planted"):
        rt.wait_all()
    assert type(last.exception()) is sd.DependencyError
    eventually(lambda: kept() is None)  # A finaliser may run only once the graph is unlocked.


@pytest.mark.parametrize("how", ["fails", "is cancelled"])
def test_a_wide_fan_with_callbacks_ends_when_its_root(rt, how):
    x, ended = rt.register(np.zeros(1)), []
    with x.acquire():
        root = rt.submit(sd.codelet(sd.RW)(fail), x)
        fan = [rt.submit(total, x) for _ in range(5000)]
        for _ in fan:
            root.add_done_callback(ended.append)
        join = rt.submit(max, *fan)
        assert how == "fails" or root.cancel()
    with pytest.raises(ValueError if how == "fails" else sd.DependencyError):
        rt.wait_all()
    assert len(ended) == 5000
    assert {type(task.exception()) for task in [*fan, join]} == {sd.DependencyError}
