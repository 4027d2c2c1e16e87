"""Starting, stopping, interrupting and leaving."""

import threading

import numpy as np
import pytest
from support import Gate, add, fail, python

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
