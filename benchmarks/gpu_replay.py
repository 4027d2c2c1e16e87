"""Compares replayed CUDA tasks with the same launches made without a runtime."""

import os
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
from gpu_tasks import SIDE, compare, microseconds
from replay import time_cancelling
from rounds import Target

import stardial as sd
from stardial.profiling._probes.devices import gpus

ITERATIONS = 1000
CHECK_EVERY = 100


def small_tasks(rounds, count=20_000):
    from numba import cuda

    empty, stream = cuda.jit(lambda: None), cuda.stream()

    def ours(rt):
        graph, x = capture_increment(rt)
        found = microseconds(lambda n: graph.replay(n).result(), count)
        assert x.get() == count + count // 10
        return found

    def by_hand(n):
        for _ in range(n):
            empty[1, 1, stream]()
        stream.synchronize()

    work, peer = "Replayed small CUDA tasks", "a bare Numba launch"
    return compare(work, peer, 0.25, ours, lambda: microseconds(by_hand, count), rounds)


def capture_increment(rt):
    from numba import cuda

    @cuda.jit
    def kernel(x):
        x[0] += 1

    increment = sd.codelet(sd.RW, where="cuda")(lambda x: kernel[1, 1, sd.current_stream()](x))
    x = rt.register(np.zeros(1))
    with rt.capture() as graph:
        rt.submit(increment, x)
    return graph, x


def conjugate_gradients(rounds):
    """Both sides read the residual every 100 iterations, and must end with the same one."""
    import solver_on_a_gpu as solver
    from numba import cuda

    residuals, stream, passes = [], cuda.stream(), CHECK_EVERY // 2

    def timed(run, read):
        def loop(n):
            for _ in range(n // CHECK_EVERY):
                run()
                read()

        found = microseconds(loop, ITERATIONS)
        residuals.append(read()[0])
        assert np.isclose(residuals[0], residuals[-1], rtol=1e-3)
        return found

    def ours(rt):
        handles = [rt.register(array) for array in solver.start(SIDE)]
        with rt.capture() as graph:
            solver.two_iterations(solver.submitter(rt, SIDE), SIDE, *handles)
        return timed(lambda: graph.replay(passes), handles[-2].get)

    def theirs():
        arrays = [cuda.to_device(array, stream) for array in solver.start(SIDE)]
        launches = {kernel: kernel[(*solver.grid_for(SIDE), stream)] for kernel in solver.MODES}

        def run():
            for _ in range(passes):
                solver.two_iterations(lambda kernel, *args: launches[kernel](*args), SIDE, *arrays)

        def read():
            value = arrays[-2].copy_to_host(stream=stream)
            stream.synchronize()
            return value

        return timed(run, read)

    work = f"Conjugate gradients, {SIDE**2:,} unknowns, replayed"
    return compare(work, "the same kernels by hand", 0.8, ours, theirs, rounds)


def seconds_to_cancel():
    with sd.Runtime(ncuda=1, profiling=True) as rt:
        graph, _ = capture_increment(rt)
        graph.replay(2).result()
        return time_cancelling(rt, graph.replay(10**12), after=0.3)


def limited_profile(tasks=10_000_000, limit=16):
    """Replay more kernels than a profile has room for. Its report must still count them all."""
    setting = mock.patch.dict(os.environ, STARDIAL_TRACE_LIMIT=str(limit))
    with tempfile.TemporaryDirectory() as folder, setting:
        path = Path(folder, "run.stardial")
        with sd.Runtime(ncuda=1, trace=path) as rt:
            graph, _ = capture_increment(rt)
            graph.replay(tasks).result()
        report, mebibytes = sd.profiling.load(path).report(), path.stat().st_size / 2**20
    counts = report["task_count"], report["gpus"][0]["kernel_count"]
    assert counts == (tasks, tasks), (counts, report["unrecorded"], mebibytes)
    return Target(f"A profile of {tasks:,} CUDA tasks", "its limit", 1, [mebibytes], [limit], "MiB")


def targets(rounds):
    if not gpus.count().gpus:
        yield Target("Replayed CUDA tasks", "there is no GPU", 0.25)
        return
    yield small_tasks(rounds)
    yield conjugate_gradients(rounds)
    times = [seconds_to_cancel() for _ in range(rounds)]
    yield Target("Cancelling a replay on a GPU", "the limit", 1, times, [1] * rounds)
    yield limited_profile()
