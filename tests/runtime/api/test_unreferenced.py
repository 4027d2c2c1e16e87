"""A runtime that nothing refers to finishes its tasks and lets go of its threads."""

import numpy as np
import pytest
from fake_device import FakeDevice, runtime_on
from support import add, eventually, leftovers, occupy, python

import stardial as sd
from stardial import profiling


@pytest.mark.parametrize("gpu", [False, True])
def test_it_finishes_its_work_and_its_profile(tmp_path, gpu):
    sd.Runtime(1, 0, trace=tmp_path / "first").shutdown()  # CUPTI keeps files open once it is used.
    before, array = leftovers(), np.zeros(1)
    options = {"ncpu": 1, "trace": tmp_path / "run"}
    rt = runtime_on([FakeDevice()], **options) if gpu else sd.Runtime(ncuda=0, **options)
    gate = occupy(rt)
    task = rt.submit(add, rt.register(array))
    del rt
    gate.open()
    eventually(lambda: leftovers() == before)
    assert (task.result(), array[0]) == (None, 1)
    assert len(profiling.load(tmp_path / "run").tasks) == 2


def test_a_part_or_an_executor_keeps_it_running():
    before = leftovers()
    executor = sd.Runtime(ncpu=1, ncuda=0).executor()
    part = sd.Runtime(ncpu=1, ncuda=0).register(np.ones(2)).partition(2)[0]
    assert leftovers()[2] == before[2] + 2
    assert executor.submit(int).result() == 0
    with part.acquire() as host:
        assert host == 1
    del executor, part
    eventually(lambda: leftovers() == before)


def test_its_failure_is_logged_at_exit_unless_it_was_retrieved():
    program = """if True:
        import stardial as sd, time
        sd.Runtime(ncpu=1).submit(int, "lost")
        sd.Runtime(ncpu=1).submit(int, "retrieved").exception()
        def last_reference_is_a_tasks(rt):
            rt.submit(lambda: (time.sleep(0.2), print(len(rt.workers))))
        last_reference_is_a_tasks(sd.Runtime(ncpu=1))"""
    result = python("-c", program)
    assert (result.stdout, result.stderr.count("Traceback")) == ("1\n", 1)
    assert "'lost'" in result.stderr
