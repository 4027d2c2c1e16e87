"""Compares `dmda` with placing a mix of codelets by hand."""

import itertools
import time
from functools import partial

import numba
import numpy as np
from rounds import Target, interleave

import stardial as sd
from stardial.profiling._probes.devices import gpus

CORES = 4
EACH = 120  # tasks of each codelet


def recurrence(x):
    """Compute each element from the one before, which suits a CPU core."""
    for i in range(1, x.size):
        x[i] = np.float32(0.5) * x[i - 1] + np.float32(0.25) * x[i] / (np.float32(2) + x[i - 1])


def codelets():
    from numba import cuda

    @cuda.jit
    def iterate_kernel(x):
        i = cuda.grid(1)
        value = x[i]
        for _ in range(400):
            value = np.float32(0.5) * value / (np.float32(2) + value) + np.float32(1)
        x[i] = value

    @numba.njit(nogil=True)
    def iterate(x):
        for _ in range(400):
            for i in range(x.size):
                x[i] = np.float32(0.5) * x[i] / (np.float32(2) + x[i]) + np.float32(1)

    recurrence_kernel = cuda.jit(recurrence)
    serial = sd.codelet(sd.RW)(numba.njit(nogil=True)(recurrence))
    serial.cuda(lambda x: recurrence_kernel[1, 1, sd.current_stream()](x))
    parallel = sd.codelet(sd.RW)(iterate)
    parallel.cuda(lambda x: iterate_kernel[x.size // 256, 256, sd.current_stream()](x))
    return serial, parallel


def mix(rt, both, places):
    """Time the mix from host arrays to host arrays.

    All the tasks of one codelet are submitted first, which misleads a greedy scheduler.
    """
    arrays = [[np.ones(1 << 17, np.float32) for _ in range(EACH)] for _ in both]
    start = time.perf_counter()
    handles = []
    for codelet, group, wheres in zip(both, arrays, places, strict=True):
        variants = {where: codelet.options(where=where) for where in set(wheres)}
        for array, where in zip(group, itertools.cycle(wheres), strict=False):
            handles.append(rt.register(array))
            rt.submit(variants[where], handles[-1])
    for handle in handles:
        handle.unregister()
    return time.perf_counter() - start


def placing(rounds):
    both = codelets()
    any_, cpu, gpu = ["any"], ["cpu"], ["cuda"]
    by_hand = {
        "each at its best": (cpu, gpu),
        "some serial ones on the GPU": (cpu * 39 + gpu, gpu),
        "some parallel ones on cores": (cpu, gpu * 39 + cpu),
    }
    with (
        sd.Runtime(CORES, 1, profiling=True) as rt,
        sd.Runtime(CORES, 1, profiling=True, sched="prio") as told,
    ):
        cases = {"dmda": partial(mix, rt, both, (any_, any_))}
        cases |= {name: partial(mix, told, both, places) for name, places in by_hand.items()}
        found = interleave(cases, 2 + rounds)
        found = {name: figures[2:] for name, figures in found.items()}
        alone = min(mix(told, both, (where, where)) for where in (cpu, gpu))
    best = min((found[name] for name in by_hand), key=np.median)
    yield Target("A mix of codelets", "the best by hand", 1.1, found["dmda"], best)
    yield Target("A mix of codelets", "the better kind alone", 1, found["dmda"], [alone] * rounds)


def targets(rounds):
    if gpus.count().gpus:
        yield from placing(rounds)
    else:
        yield Target("A mix of codelets", "there is no GPU", 1.1)
