"""A kernel faults in the middle of a chain of tasks that are all queued on the GPU."""

from numba import cuda

import stardial as sd


@cuda.jit
def write_later(x, index, naps):
    for _ in range(naps):
        cuda.nanosleep(500_000)
    x[index] = 1


@sd.codelet(sd.RW, where="cuda")
def write(x, index, naps=0):
    write_later[1, 1, sd.current_stream()](x, index, naps)


with sd.Runtime(ncpu=1, ncuda=1, profiling=True, preemption="off") as rt:
    x = rt.empty(4)
    rt.submit(write, x, 0).result()
    with x.acquire(sd.RW):
        tasks = [rt.submit(write, x, 0, 100), rt.submit(write, x, 1)]
        tasks += rt.submit(write, x, 1 << 40), rt.submit(write, x, 2)
    print(*[type(task.exception()).__name__ for task in tasks], tasks[2]._job.started_early)
