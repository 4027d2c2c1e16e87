"""Times the tiled Cholesky of examples/ against its peers, warm, from host array to host array."""

import contextlib
import importlib.util
import queue
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import scipy.linalg
from rounds import Target, interleave

import stardial as sd
from stardial.profiling._base import machine
from stardial.profiling._probes.devices import gpus

sys.path.append(str(Path(__file__).parent.parent / "examples"))
import cholesky

SMALL, SMALL_TILE = 8192, 512
LARGE, TILE = 32_768, 2048


class Matrix:
    """The matrix n I + u u'. Its factor's diagonal is known, so each case's result is checked."""

    def __init__(self, n):
        self._u = np.random.default_rng(0).uniform(0.5, 1, n)
        self._array = np.empty((n, n))
        sums = n + np.r_[0, np.cumsum(self._u**2)]
        self._diagonal = np.sqrt(n * sums[1:] / sums[:-1])

    def time(self, factorise):
        array, u = self._array, self._u
        with ThreadPoolExecutor(machine.core_count()) as pool:
            for rows in (slice(first, first + 256) for first in range(0, len(u), 256)):
                pool.submit(np.multiply.outer, u[rows], u, out=array[rows])
        np.einsum("ii->i", array)[:] += len(u)
        start = time.perf_counter()
        factorise(array)
        seconds = time.perf_counter() - start
        np.testing.assert_allclose(array.diagonal(), self._diagonal, rtol=1e-11)
        return seconds


def with_scipy(a):
    scipy.linalg.cholesky(a.T, overwrite_a=True, check_finite=False)


def with_cupy(a):
    import cupy

    cupy.linalg.cholesky(cupy.asarray(a)).get(out=a)


class ByHand:
    """Runs the same bodies in a plain loop, while threads move tiles through pinned memory."""

    def __init__(self):
        import cupy
        import cupyx

        self._count = count = LARGE // TILE
        self._tiles = {
            (i, j): cupy.empty((TILE, TILE)) for j in range(count) for i in range(j, count)
        }
        channels = [
            (cupy.cuda.Stream(non_blocking=True), cupyx.empty_pinned((TILE, TILE)))
            for _ in range(2 * _THREADS)
        ]
        self._channels = queue.SimpleQueue()
        for channel in channels:
            self._channels.put(channel)

    def __call__(self, a):
        import cupy

        tiles, count = self._tiles, self._count
        potrf, trsm, syrk, gemm = (
            getattr(cholesky, name)._bodies.cuda.function
            for name in ("potrf", "trsm", "syrk", "gemm")
        )
        with ThreadPoolExecutor(_THREADS) as ups, ThreadPoolExecutor(_THREADS) as downs:
            arrived = {at: ups.submit(self._move, a, at, None) for at in tiles}
            left = []
            for j in range(count):
                for i in range(j, count):
                    arrived[i, j].result()
                    for k in range(j):
                        if i == j:
                            syrk(tiles[j, k], tiles[j, j])
                        else:
                            gemm(tiles[i, k], tiles[j, k], tiles[i, j])
                    potrf(tiles[j, j]) if i == j else trsm(tiles[j, j], tiles[i, j])
                    done = cupy.cuda.get_current_stream().record()
                    left.append(downs.submit(self._move, a, (i, j), done))
        for future in left:
            future.result()

    def _move(self, a, at, done):
        stream, pinned = channel = self._channels.get()
        host = a[tuple(slice(n * TILE, (n + 1) * TILE) for n in at)]
        if done is None:
            np.copyto(pinned, host)
            self._tiles[at].set(pinned, stream)
            stream.synchronize()
        else:
            stream.wait_event(done)
            self._tiles[at].get(stream, out=pinned)
            np.copyto(host, pinned)
        self._channels.put(channel)


_THREADS = 8


def on_cores(rounds):
    matrix = Matrix(SMALL)

    def ours():
        with sd.Runtime(ncuda=0, profiling=True) as rt:  # SciPy must have its threads back
            return matrix.time(partial(cholesky.factorise, rt, tile=SMALL_TILE))

    found = interleave({"ours": ours, "scipy": partial(matrix.time, with_scipy)}, 1 + rounds)
    return Target("Cholesky 8,192 on cores", "SciPy", 1 / 0.9, *(f[1:] for f in found.values()))


def on_the_gpu(rounds):
    work = "Cholesky 32,768"
    if not (gpus.count().gpus and importlib.util.find_spec("cupy")):
        yield Target(work, "there is no GPU, or no CuPy", 1 / 3)
        return
    matrix, third = Matrix(LARGE), LARGE**2 * 8 // 3 >> 20
    options = {"default": {}, "alone": {"ncpu": 0}, "limited": {"limit_cuda_mem": third}}
    with contextlib.ExitStack() as stack:
        runtimes = {
            n: stack.enter_context(sd.Runtime(profiling=True, **o)) for n, o in options.items()
        }
        cases = {name: partial(cholesky.factorise, rt, tile=TILE) for name, rt in runtimes.items()}
        cases |= {"hand": ByHand(), "cupy": with_cupy}
        found = interleave({name: partial(matrix.time, c) for name, c in cases.items()}, 1 + rounds)
    found = {name: figures[1:] for name, figures in found.items()}
    yield Target(work, "CuPy, with its copies", 1 / 3, found["default"], found["cupy"])
    yield Target(work, "a loop by hand", 1.05, found["default"], found["hand"])
    yield Target(work, "no CPU workers", 1.05, found["default"], found["alone"])
    yield Target(
        f"{work} in a third of its size", "unlimited", 2, found["limited"], found["default"]
    )


def targets(rounds):
    yield on_cores(rounds)
    yield from on_the_gpu(rounds)
