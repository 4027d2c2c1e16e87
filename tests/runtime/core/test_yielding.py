"""A submitter pauses more often for a GPU whose kernels outlast their launches."""

from fake_device import FakeDevice, runtime_on
from support import Gate, await_sleep, eventually

import stardial as sd


def test_a_gpu_with_a_queue_of_tasks_gets_more_frequent_pauses():
    kernel = Gate()
    enqueue = sd.codelet(where="cuda")(lambda: sd.current_stream().enqueue(kernel))
    with runtime_on([FakeDevice()], ncpu=1) as rt:
        when_idle = rt._graph._yielding.to_gpus()
        for _ in range(3):
            rt.submit(enqueue)
        eventually(lambda: len(rt._graph.launched[0].jobs) == 3)
        await_sleep(rt)
        assert rt._graph._yielding.to_gpus() < when_idle
        kernel.open()
        rt.wait_all()
        assert rt._graph._yielding.to_gpus() == when_idle
