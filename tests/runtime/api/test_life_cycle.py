"""Starting, stopping, breaking down and leaving. Interruptions are in test_signals.py."""

import asyncio
import concurrent.futures
import contextlib
import itertools
import sys
import threading
import time
import weakref

import numpy as np
import pytest
from fake_device import FakeDevice, runtime_on
from support import PATIENCE, Gate, add, await_sleep, eventually, fail, leftovers, python, total

import stardial as sd


def test_after_shutdown():
    before = threading.active_count()
    rt = sd.Runtime(ncpu=2, ncuda=0)
    x = rt.register(np.zeros(4))
    parts = x.partition(2)
    rt.submit(lambda: rt.submit(add, parts[0]))
    rt.shutdown()
    rt.shutdown()
    assert (x.get().tolist(), parts[0].get().tolist()) == ([1, 1, 0, 0], [1, 1])
    for call in (lambda: rt.submit(int), lambda: rt.empty(1), parts[0].partition):
        with pytest.raises(sd.StardialError, match="has shut down"):
            call()
    assert threading.active_count() <= before


def test_cancel_pending_cancels_and_nothing_fails(rt):
    x = rt.register(np.zeros(1))
    gate = Gate()
    running = rt.submit(sd.codelet(sd.RW)(lambda x: (gate(), rt.submit(int))[1]), x)
    gate.await_entry()
    pending = [rt.submit(add, x) for _ in range(3)]
    pending[-1].add_done_callback(lambda _: gate.open())
    rt.shutdown(cancel_pending=True)
    assert all(task.cancelled() for task in [*pending, running.result()])


def test_leaving_the_block_raises_a_failure():
    with pytest.raises(ValueError, match="planted"), sd.Runtime(ncpu=1, ncuda=0) as rt:
        rt.submit(fail)


def test_an_exception_in_the_block_cancels_and_is_not_masked(caplog):
    rt, gate = sd.Runtime(ncpu=1, ncuda=0), Gate()
    rt.submit(lambda: fail(gate()))
    gate.await_entry()
    pending = rt.submit(int)
    pending.add_done_callback(lambda _: gate.open())
    with pytest.raises(KeyError), rt:
        raise KeyError
    assert pending.cancelled()
    assert "planted" in caplog.text


def test_exit_waits_and_logs_an_unretrieved_failure():
    done = python(
        "-c",
        "import stardial as sd, time\n"
        "rt = sd.Runtime(ncpu=1, ncuda=0)\n"
        "rt.submit(time.sleep, 0.05); rt.submit(print, 'ran'); rt.submit(int, 'planted')",
    )
    assert (done.returncode, done.stdout) == (0, "ran\n")
    assert "nobody retrieved" in done.stderr
    assert "planted" in done.stderr


def test_a_forked_child_neither_submits_nor_hangs():
    done = python(
        "-c",
        "import stardial as sd, os, sys, time\n"
        "with sd.Runtime(ncpu=1, ncuda=0) as rt:\n"
        "    rt.submit(time.sleep, 0.2)\n"
        "    if os.fork() == 0:\n"
        "        try: rt.submit(int)\n"
        "        except sd.StardialError as error: print(error)\n"
        "        sys.exit()\n"
        "    os.wait()",
    )
    assert done.returncode == 0
    assert "belongs to the parent process" in done.stdout


def test_a_blas_loaded_later_is_limited_too():
    done = python(
        "-c",
        "import stardial as sd, threadpoolctl\n"
        "with sd.Runtime(ncpu=2, ncuda=0) as rt:\n"
        "    import scipy.linalg\n"
        "    print({i['num_threads'] for i in rt.submit(threadpoolctl.threadpool_info).result()})",
    )
    assert done.stdout == "{1}\n", done.stderr


@pytest.mark.parametrize("through", ["submit", "executor"])
def test_a_fast_producer_is_held_back_but_never_one_that_the_tasks_wait_for(through, monkeypatch):
    monkeypatch.setenv("STARPU_LIMIT_MAX_SUBMITTED_TASKS", "10")
    with sd.Runtime(ncpu=1, ncuda=0) as rt:
        submit, most = rt.submit if through == "submit" else rt.executor().submit, 0
        for _ in range(500):
            submit(abs, 1)
            most = max(most, len(rt._graph.active))
        assert most <= 10
        rt.submit(lambda: [submit(abs, 1) for _ in range(50)]).result()
        x = rt.register(np.zeros(1))
        with x.acquire():
            for _ in range(50):
                submit(add, x)
        assert x.get() == 50


class Unprintable(Exception):
    """Whatever is asked of it raises."""

    args = property(fail)
    __str__ = __repr__ = fail


def throw(error, *_):
    raise error


ERRORS = [
    SystemExit(3),
    KeyboardInterrupt(),
    GeneratorExit(),
    StopIteration(),
    MemoryError(),
    concurrent.futures.CancelledError(),
    asyncio.CancelledError(),
    BaseExceptionGroup("both", [SystemExit(), ValueError()]),
    Unprintable(),
    type("HostileAttribute", (Unprintable, AttributeError), {})(),
]


@pytest.mark.parametrize("where", ["cpu", "cuda"])
@pytest.mark.parametrize("error", ERRORS, ids=lambda error: type(error).__name__)
def test_any_exception_of_a_task_or_a_callback_is_only_its_own(error, where, tmp_path, caplog):
    gate, called = Gate(), []
    body = sd.codelet(sd.RW, where=where, flops=lambda x: throw(error))(
        lambda x: throw(error, gate())
    )
    with runtime_on([FakeDevice()], ncpu=1, trace=tmp_path / "run.stardial") as rt:
        x = rt.register(np.zeros(1))
        task, follower = rt.submit(body, x), rt.submit(total, x)
        task.add_done_callback(lambda _: throw(error))
        task.add_done_callback(called.append)
        gate.open()
        assert (task.exception() is error, task.cancelled()) == (True, False)
        assert follower.exception().__cause__ is error
        assert rt.executor().submit(throw, error).exception() is error
        rt.wait_all()
        assert called == [task]
        assert rt.submit(sd.codelet(where=where)(int)).result() == 0
    assert sd.profiling.load(tmp_path / "run.stardial").report()["failed_count"] == 3
    assert sum("callback" in record.msg for record in caplog.records) == 1


@pytest.mark.parametrize("thread", ["CPU 0", "CUDA 0", "CUDA 0 completion", "maintenance"])
def test_a_thread_that_dies_makes_waits_raise_and_data_still_reaches_the_host(thread, caplog):
    def clock():
        if dying and threading.current_thread().name == f"stardial {thread}":
            raise MemoryError
        return time.monotonic_ns()

    dying, host, kernel = False, np.zeros(4), Gate()
    on_gpu = sd.codelet(sd.RW, where="cuda")(lambda x, f: sd.current_stream().enqueue(f, x))
    rt = runtime_on([FakeDevice()], ncpu=1, clock=clock, trace=None)
    x, y = rt.register(host), rt.register(np.zeros(4))
    for handle in (x, y):
        rt.submit(on_gpu, handle, lambda x: x.fill(1)).result()
    await_sleep(rt)
    rt.submit(on_gpu, y, kernel)
    kernel.await_entry()
    eventually(lambda: rt._components.pool.threads[1]._asleep)
    dying = True
    with pytest.raises(sd.StardialError, match=f"{thread}( thread)? died of MemoryError"):  # noqa: PT012
        rt.submit(add, y.partition(1)[0])
        kernel.open()
        rt.wait_all()
        rt.submit(on_gpu, x, id).result()
    for call in (lambda: rt.submit(int), rt.shutdown):
        with pytest.raises(sd.StardialError, match="has broken down"):
            call()
    assert (host == 1).all()
    assert "has broken down" in caplog.text


@pytest.mark.parametrize("act", [lambda rt: sys.exit(), lambda rt: rt.submit(int)])
def test_a_scheduler_that_exits_or_calls_the_runtime_is_replaced(act, caplog):
    class Misbehaving(sd.Scheduler):
        def push(self, task):
            pass

        def pop(self, worker):
            act(rt)

    with sd.Runtime(ncpu=1, ncuda=0, sched=Misbehaving()) as rt:
        assert rt.submit(abs, -1).result(PATIENCE) == 1
    assert "prio replaces Misbehaving" in caplog.text


def test_each_task_that_was_accepted_runs_while_threads_submit_through_a_shutdown(rt):
    def produce():
        accepted = 0
        with contextlib.suppress(sd.StardialError):
            while True:
                task = rt.submit(add, x)
                accepted += 1
                task.result()
                started.set()
        return accepted

    x, started = rt.register(np.zeros(())), threading.Event()
    with concurrent.futures.ThreadPoolExecutor(34) as pool:
        producers = [pool.submit(produce) for _ in range(32)]
        started.wait(PATIENCE)
        for closer in [pool.submit(rt.shutdown) for _ in range(2)]:
            closer.result(PATIENCE)
    assert x.get() == sum(producer.result() for producer in producers)


@pytest.mark.parametrize(("count", "everything"), [(1000, False), (30, True)])
def test_runtimes_leave_no_thread_descriptor_or_object(count, everything, tmp_path):
    options = {"trace": tmp_path / "run.stardial", "counters": "task-clock"} if everything else {}

    def one():
        devices = [FakeDevice()] if everything else None
        with runtime_on(devices, ncpu=2, **options) if devices else sd.Runtime(2, 0) as rt:
            rt.submit(add, rt.register(host := np.zeros(1)))
        return weakref.ref(rt), weakref.ref(host)

    one()
    before = leftovers()
    references = [reference for _ in range(count) for reference in one()]
    assert all(now <= then for now, then in zip(leftovers(), before, strict=True))
    assert [reference() for reference in references] == [None] * 2 * count


def test_a_runtime_that_cannot_start_a_thread_leaves_nothing(monkeypatch, tmp_path, cupti):
    start, before = threading.Thread.start, leftovers()

    def start_a_few(thread):
        if next(starts) >= allowed:
            raise RuntimeError("can't start new thread")
        start(thread)

    for allowed in itertools.count():  # noqa: B007
        device, starts = FakeDevice(), itertools.count()
        with monkeypatch.context() as patch, contextlib.suppress(RuntimeError):
            patch.setattr(threading.Thread, "start", start_a_few)
            runtime_on([device], ncpu=2, trace=tmp_path / "run.stardial").shutdown()
            break
        assert (device.closed, cupti.subscriber) == (True, None)
    assert allowed > 5
    assert all(now <= then for now, then in zip(leftovers(), before, strict=True))


CHILDREN = """
import multiprocessing, os, subprocess, sys, threading, time
import numpy as np, stardial as sd

def in_a_child(n):
    with sd.Runtime(2, 0, profiling=True) as own:
        return own.submit(abs, -n).result()

def use_a_pool():
    with multiprocessing.get_context("fork").Pool(2) as pool:
        return sum(pool.map(in_a_child, range(4)))

with sd.Runtime(3, 0, profiling=True) as rt:
    go, x = threading.Event(), rt.register(np.zeros(1))
    pending = rt.submit(sd.codelet(sd.RW)(lambda x: go.wait()), x)
    for _ in range(20_000):
        rt.submit(int)
    print(use_a_pool(), rt.submit(use_a_pool).result(), flush=True)
    print(rt.submit(subprocess.call, [sys.executable, "-c", "exit(3)"]).result(), flush=True)
    if os.fork() == 0:
        for wait in (pending.result, x.get, rt.wait_all):
            try:
                wait()
            except sd.StardialError as error:
                print("parent" in str(error), flush=True)
        os._exit(0)
    os.wait()
    go.set()
"""


def test_child_processes_of_a_busy_program_and_of_its_tasks():
    done = python("-c", CHILDREN)
    assert done.stdout.split() == ["6", "6", "3", "True", "True", "True"], done.stderr
