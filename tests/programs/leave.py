"""Uses child processes, then exits with its kernel not yet compiled and its data in a file."""

import multiprocessing
import sys
import time

import numpy as np
from numba import cuda

import stardial as sd


@cuda.jit
def add_one_kernel(x):
    x[cuda.grid(1)] += 1


@sd.codelet(sd.RW, where="cuda")
def add_one(x):
    add_one_kernel.forall(x.size, stream=sd.current_stream())(x)


rt = sd.Runtime(ncpu=1, ncuda=1, profiling=True)
mapped = rt.register(np.lib.format.open_memmap(sys.argv[1], "w+", np.int64, (1 << 23,)))
rt.submit(sd.codelet(sd.RW, where="cuda")(id), mapped).result()
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map(abs, [-1, -2]))
rt.submit(sd.codelet(sd.RW)(lambda x: time.sleep(0.3)), mapped)
for _ in range(20):
    rt.submit(add_one, mapped)
