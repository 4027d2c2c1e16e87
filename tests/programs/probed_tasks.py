"""Runs 20 GPU tasks that each add 1 to an array, with the settings in the environment."""

import sys

import numpy as np
from numba import cuda

import stardial as sd


@cuda.jit
def add_one(x):
    x[cuda.grid(1)] += np.float32(1)


@sd.codelet(sd.RW, where="cuda")
def step(x):
    add_one[x.size // 256, 256, sd.current_stream()](x)


with sd.Runtime(ncpu=0, ncuda=1, trace=sys.argv[1]) as rt:
    x = rt.register(np.zeros(1 << 24, np.float32))
    for _ in range(20):
        rt.submit(step, x)
    print(x.get()[0])
