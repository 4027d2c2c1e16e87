"""A kernel fault ruins the process's CUDA context, so this runs in a process of its own."""

import numpy as np
import pytest
from numba import cuda

import stardial as sd


@cuda.jit
def write_at(x, index):
    x[index] = 1


@sd.codelet(sd.RW)
def write(x, index):
    x[index] = 1


@write.cuda
def write(x, index):
    write_at[1, 1, sd.current_stream()](x, index)


on_gpu = write.options(where="cuda")
unaware = sd.Runtime(ncpu=1, ncuda=1)
unread = unaware.register(np.zeros(4), name="unread")
unaware.submit(on_gpu, unread, 0).result()
with sd.Runtime(ncpu=1, ncuda=1, profiling=True, preemption="on") as rt:
    only_there, target, at_home = (rt.register(np.zeros(4)) for _ in range(3))
    rt.submit(on_gpu, only_there, 0).result()
    with pytest.raises(sd.DeviceError, match="ILLEGAL_ADDRESS"):
        rt.submit(on_gpu, target, 1 << 40).result()
    with pytest.raises(sd.DataLostError):
        only_there.get()
    with pytest.raises(sd.DeviceError):
        rt.submit(on_gpu, rt.register(np.zeros(4)), 0).result()
    rt.submit(write, at_home, 2)
    assert at_home.get().tolist() == [0, 0, 1, 0]
with pytest.raises(sd.DataLostError, match="unread"):
    unaware.shutdown()
with sd.Runtime(ncpu=1) as later:
    assert [worker.kind for worker in later.workers] == ["cpu"]
print("survived")
