"""Solve Poisson's equation on a square by conjugate gradients, replayed as a CUDA graph.

Each kernel takes a few microseconds, which is less than it costs to launch one from Python. So two
iterations are captured once, and the program waits only to test for convergence.
"""

import argparse
import time

import numpy as np
from numba import cuda

import stardial as sd

THREADS, MAX_BLOCKS = 256, 1024
CHECK_EVERY = 100  # iterations


@cuda.jit(device=True)
def add_to(total, value):
    """Add the values of all the threads of a block to `total[0]`."""
    values, thread = cuda.shared.array(THREADS, np.float64), cuda.threadIdx.x
    values[thread] = value
    half = cuda.blockDim.x // 2
    while half:
        cuda.syncthreads()
        if thread < half:
            values[thread] += values[thread + half]
        half //= 2
    if thread == 0:
        cuda.atomic.add(total, 0, values[0])


@cuda.jit(device=True)
def ratio(a, b):
    return a[0] / b[0] if b[0] else 0.0  # both are 0 once the solution is exact


@cuda.jit
def multiply(p, q, pq, new_rr, side):
    """Apply the Laplacian to vectors that have a border of zeros."""
    total = 0.0
    for row in range(1 + cuda.blockIdx.x, side + 1, cuda.gridDim.x):
        for column in range(1 + cuda.threadIdx.x, side + 1, cuda.blockDim.x):
            i = row * (side + 2) + column
            q[i] = value = 4 * p[i] - p[i - 1] - p[i + 1] - p[i - side - 2] - p[i + side + 2]
            total += p[i] * value
    add_to(pq, total)
    if cuda.grid(1) == 0:
        new_rr[0] = 0


@cuda.jit
def advance(rr, pq, p, q, x, r, new_rr):
    alpha, total = ratio(rr, pq), 0.0
    for i in range(cuda.grid(1), len(p), cuda.gridsize(1)):
        x[i] += alpha * p[i]
        r[i] = value = r[i] - alpha * q[i]
        total += value * value
    add_to(new_rr, total)


@cuda.jit
def turn(rr, new_rr, r, p, pq):
    beta = ratio(new_rr, rr)
    for i in range(cuda.grid(1), len(p), cuda.gridsize(1)):
        p[i] = r[i] + beta * p[i]
    if cuda.grid(1) == 0:
        pq[0] = 0


MODES = {
    multiply: (sd.R, sd.RW, sd.RW, sd.W),
    advance: (sd.R, sd.R, sd.R, sd.R, sd.RW, sd.RW, sd.RW),
    turn: (sd.R, sd.R, sd.R, sd.RW, sd.W),
}


def grid_for(side):
    return (min(side, MAX_BLOCKS), THREADS) if side > 32 else (1, 2)


def start(side):
    """Return the arrays x, r, p, q, pq, rr and new_rr, for a right-hand side of ones."""
    b = np.pad(np.ones((side, side)), 1).ravel()
    return 0 * b, b, b.copy(), 0 * b, np.zeros(1), np.array([b @ b]), np.zeros(1)


def two_iterations(call, side, x, r, p, q, pq, rr, new_rr):
    for old, new in (rr, new_rr), (new_rr, rr):
        call(multiply, p, q, pq, new, side)
        call(advance, old, pq, p, q, x, r, new)
        call(turn, old, new, r, p, pq)


def submitter(rt, side):
    """Return a function that submits the launch of a kernel as a task."""

    def codelet_of(kernel):
        def launch(*args):
            kernel[(*grid_for(side), sd.current_stream())](*args)

        return sd.codelet(*MODES[kernel], where="cuda", name=kernel.__name__)(launch)

    codelets = {kernel: codelet_of(kernel) for kernel in MODES}
    return lambda kernel, *args: rt.submit(codelets[kernel], *args)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--side", type=int, default=1000, help="the square root of the unknowns")
    parser.add_argument("--no-replay", action="store_true", help="submit every task instead")
    options = parser.parse_args(arguments)
    if (side := options.side) < 1:
        parser.error("--side must be at least 1")

    began, iterations, passes = time.perf_counter(), 0, min(side, CHECK_EVERY // 2)
    with sd.Runtime() as rt:
        if not any(worker.kind == "cuda" for worker in rt.workers):
            parser.exit(1, "solver_on_a_gpu: this needs a GPU\n")
        submit = submitter(rt, side)
        x, *_, rr, _ = handles = [rt.register(array) for array in start(side)]
        with rt.capture() as graph:
            two_iterations(submit, side, *handles)
        while rr.get()[0] > (1e-8 * side) ** 2:
            if options.no_replay:
                for _ in range(passes):
                    two_iterations(submit, side, *handles)
            else:
                graph.replay(passes)
            iterations += 2 * passes
        u = x.get().reshape(side + 2, side + 2)
        if not options.no_replay:
            print(graph)
    seconds = time.perf_counter() - began
    applied = 4 * u[1:-1, 1:-1] - u[:-2, 1:-1] - u[2:, 1:-1] - u[1:-1, :-2] - u[1:-1, 2:]
    residual = np.linalg.norm(applied - 1) / side
    print(
        f"{side**2:,} unknowns, {iterations:,} iterations, {seconds:.2f} s, residual {residual:.0e}"
    )


if __name__ == "__main__":
    main()
