"""Compares small GPU tasks with the same launches made without a runtime.

Each case has a runtime of its own, so no baseline runs under the activity probe. `run.py gpu_tasks`
gives the ratios. This script itself tells the probe's part of each time from the runtime's.
"""

import importlib.util
import os
import statistics
import sys
import time
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
from rounds import Target, interleave

import stardial as sd
from stardial.profiling._probes.devices import gpus

sys.path.append(str(Path(__file__).parent.parent / "examples"))

SIDE = 1000  # of the grid whose Laplacian is solved
CHECK_EVERY = 20  # iterations


def microseconds(loop, count):
    """Return the time of one pass of `loop(count)`, after a shorter run that is not timed."""
    loop(max(CHECK_EVERY, count // 10))
    start = time.perf_counter()
    loop(count)
    return (time.perf_counter() - start) / count * 1e6


def in_a_runtime(case):
    with sd.Runtime(ncuda=1, profiling=True) as rt:
        return case(rt)


def compare(work, peer, limit, ours, theirs, rounds):
    found = interleave({"ours": partial(in_a_runtime, ours), "theirs": theirs}, rounds)
    return Target(work, peer, limit, *found.values(), "us")


def break_down(work, peer, limit, ours, theirs, rounds):
    """Time both sides with and without the activity probe, and return a line of text."""
    cases = {
        "plain": theirs,
        "plain, recorded": partial(in_a_runtime, lambda rt: theirs()),
        "tasks": mock.patch.dict(os.environ, STARDIAL_ACTIVITY="0")(partial(in_a_runtime, ours)),
        "tasks, recorded": partial(in_a_runtime, ours),
    }
    found = interleave(cases, rounds)
    return f"{work}: " + "; ".join(f"{n} {statistics.median(t):.1f} us" for n, t in found.items())


def empty_tasks(rounds, compare=compare, count=5000):
    from numba import cuda

    kernel, stream = cuda.jit(lambda: None), cuda.stream()
    empty = sd.codelet(where="cuda")(lambda: kernel[1, 1, sd.current_stream()]())

    def bare(count):
        for _ in range(count):
            kernel[1, 1, stream]()
        stream.synchronize()

    def ours(rt):
        def loop(count):
            for _ in range(count):
                rt.submit(empty)
            rt.wait_all()

        return microseconds(loop, count)

    theirs = partial(microseconds, bare, count)
    return compare("Empty CUDA tasks", "a Numba launch", 2, ours, theirs, rounds)


def dependent_tasks(rounds, count=1000):
    from numba import cuda

    @cuda.jit
    def kernel(x, steps):
        i = cuda.grid(1)
        value = x[i]
        for _ in range(steps):
            value = np.float32(0.5) * value + np.float32(1)
        x[i] = value

    def launch(x, stream, steps):
        kernel[x.size // 256, 256, stream](x, steps)

    def by_hand(steps, count):
        for _ in range(count):
            launch(on_device, stream, steps)
        stream.synchronize()

    def ours(rt):
        def loop(count):
            for _ in range(count):
                rt.submit(step, x)
            rt.wait_all()

        x = rt.register(np.ones(on_device.size, np.float32))
        return microseconds(loop, count)

    stream, on_device = cuda.stream(), cuda.to_device(np.ones(1 << 20, np.float32))
    steps = round(20_000 * 200 / microseconds(partial(by_hand, 20_000), 20))
    step = sd.codelet(sd.RW, where="cuda")(lambda x: launch(x, sd.current_stream(), steps))
    theirs = partial(microseconds, partial(by_hand, steps), count)
    return compare("Dependent GPU tasks of 200 us", "a loop by hand", 1.05, ours, theirs, rounds)


def reading_a_scalar(rounds, compare=compare, count=2000):
    import cupy

    def increment(x):
        x += 1

    def plain(count):
        x = cupy.zeros(())
        for _ in range(count):
            increment(x)
            value = x.get()
        assert value == count

    def ours(rt):
        def loop(count):
            x = rt.register(np.zeros(()))
            for _ in range(count):
                rt.submit(codelet, x)
                value = x.get()
            assert value == count

        return microseconds(loop, count)

    codelet = sd.codelet(sd.RW, where="cuda", arrays="cupy")(increment)
    theirs = partial(microseconds, plain, count)
    return compare("One kernel, then read a scalar", "CuPy", 3, ours, theirs, rounds)


def multiply(matrix, p, q, pq):
    q[...] = matrix @ p
    p.dot(q, out=pq)


def advance(rr, pq, p, q, x, r, new_rr):
    alpha = rr / pq
    x += alpha * p
    r -= alpha * q
    r.dot(r, out=new_rr)


def turn(rr, new_rr, r, p):
    p *= new_rr / rr
    p += r


def conjugate_gradients(rounds, compare=compare, count=400):
    """Time an iteration of three tasks. Both sides read the residual every 20 iterations."""
    import cupy
    import cupyx.scipy.sparse
    from conjugate_gradients import laplacian

    matrix, b = laplacian(SIDE), np.ones(SIDE**2)

    def first_values():
        return [0 * b, b.copy(), b.copy(), 0 * b, np.array(b @ b), np.zeros(()), np.zeros(())]

    def plain():
        def loop(count):
            nonlocal x, r, p, rr
            for iteration in range(1, count + 1):
                q = on_device @ p
                alpha = rr / p.dot(q)
                x += alpha * p
                r -= alpha * q
                rr, old_rr = r.dot(r), rr
                p *= rr / old_rr
                p += r
                if iteration % CHECK_EVERY == 0:
                    residuals["plain"] = rr.get()

        x, r, p, _, rr, _, _ = map(cupy.asarray, first_values())
        return microseconds(loop, count)

    def ours(rt):
        def loop(count):
            nonlocal rr, new_rr
            for iteration in range(1, count + 1):
                rt.submit(multiplying, a, p, q, pq)
                rt.submit(advancing, rr, pq, p, q, x, r, new_rr)
                rt.submit(turning, rr, new_rr, r, p)
                rr, new_rr = new_rr, rr
                if iteration % CHECK_EVERY == 0:
                    residuals["ours"] = rr.get()

        a, x, r, p, q, rr, new_rr, pq = map(rt.register, [matrix, *first_values()])
        return microseconds(loop, count)

    on_gpu = partial(sd.codelet, where="cuda", arrays="cupy")
    multiplying = on_gpu(sd.R, sd.R, sd.W, sd.W)(multiply)
    advancing = on_gpu(sd.R, sd.R, sd.R, sd.R, sd.RW, sd.RW, sd.W)(advance)
    turning = on_gpu(sd.R, sd.R, sd.R, sd.RW)(turn)
    on_device, residuals = cupyx.scipy.sparse.csr_matrix(matrix), {}
    target = compare("Conjugate gradients, 1,000,000 unknowns", "CuPy", 1.2, ours, plain, rounds)
    assert np.isclose(residuals["ours"], residuals["plain"], rtol=1e-3), residuals
    return target


def targets(rounds):
    if not gpus.count().gpus:
        yield Target("Small GPU tasks", "there is no GPU", 2)
        return
    yield empty_tasks(rounds)
    yield dependent_tasks(rounds)
    if all(map(importlib.util.find_spec, ["cupy", "scipy"])):
        yield reading_a_scalar(rounds)
        yield conjugate_gradients(rounds)
    else:
        yield Target("One kernel, then read a scalar", "it needs CuPy and SciPy", 3)
        yield Target("Conjugate gradients", "it needs CuPy and SciPy", 1.2)


if __name__ == "__main__":
    for workload in empty_tasks, reading_a_scalar, conjugate_gradients:
        print(workload(5, break_down))
