"""Four workers for each core."""

import os

import numpy as np

import stardial as sd


def multiply(a):
    return (a @ a).sum()


workers = 4 * os.cpu_count()
with sd.Runtime(ncpu=workers, ncuda=0) as rt:
    a = np.ones((600, 600))
    for _ in range(8 * workers):
        rt.submit(multiply, a)
