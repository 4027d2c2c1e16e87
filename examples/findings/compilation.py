"""The first call of a Numba function compiles it, and every worker waits for that."""

import numba
import numpy as np

import stardial as sd


@numba.njit(nogil=True)
def norm(x):
    return np.sqrt((x * x).sum())


with sd.Runtime(ncpu=2, ncuda=0) as rt:
    for _ in range(20):
        rt.submit(norm, np.ones(500_000))
