"""Every task adds into the same array, so each waits for the one before."""

import time

import numpy as np

import stardial as sd


@sd.codelet(sd.RW)
def accumulate(total, n):
    time.sleep(0.01)  # stands for work that releases the GIL
    total += n


with sd.Runtime(ncpu=4, ncuda=0) as rt:
    total = rt.register(np.zeros(1), "total")
    for n in range(50):
        rt.submit(accumulate, total, n)
