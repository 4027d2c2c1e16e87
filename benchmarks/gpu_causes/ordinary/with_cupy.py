import random

import cupy as cp
import cupyx
import numpy as np

synchronize = cp.cuda.runtime.deviceSynchronize


def launch_bound_heat_equation():
    u = cp.random.rand(128, 128)
    stream = cp.cuda.Stream()

    def advance():
        for _ in range(20):
            around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]  # the cause
            u[1:-1, 1:-1] += 0.1 * (around - 4 * u[1:-1, 1:-1])  # the cause

    with stream:
        advance()
        stream.begin_capture()
        advance()
        graph = stream.end_capture()

    def slow(steps):
        for _ in range(steps):
            advance()

    def fixed(steps):
        for _ in range(steps):
            graph.launch(stream)

    return slow, fixed


def host_sync_conjugate_gradients():
    a = cp.random.rand(7000, 7000)
    a, b = a @ a.T, cp.random.rand(7000)

    def solve(steps, scalar):
        x, r, p = cp.zeros_like(b), b.copy(), b.copy()
        old = scalar(r @ r)
        for _ in range(steps):
            ap = a @ p
            alpha = old / scalar(p @ ap)  # the cause
            x += alpha * p
            r -= alpha * ap
            new = scalar(r @ r)  # the cause
            p, old = r + new / old * p, new

    return lambda steps: solve(steps, float), lambda steps: solve(steps, cp.asarray)


def pageable_copy_snapshots():
    field = cp.random.rand(2048, 2048, dtype=cp.float32)
    pinned = cupyx.empty_pinned(field.shape, field.dtype)

    def smooth():
        return cp.fft.irfft2(cp.fft.rfft2(field) * 0.99)

    def slow(steps):
        for _ in range(steps):
            frame = cp.asnumpy(smooth())  # the cause
            frame[0].max()

    def fixed(steps):
        for _ in range(steps):
            frame = smooth().get(out=pinned)
            frame[0].max()

    return slow, fixed


def gpu_allocation_freed_pool():
    points, centres = cp.random.rand(200_000, 16), cp.random.rand(256, 16)

    def assign(steps, tidy):
        for _ in range(steps):
            cp.exp(points @ centres.T).argmax(1)
            if tidy:
                cp.get_default_memory_pool().free_all_blocks()  # the cause

    return lambda steps: assign(steps, True), lambda steps: assign(steps, False)


def host_bound_monte_carlo():
    def simulate(steps, random):
        prices = cp.ones(300_000)
        for _ in range(steps):
            noise = random.standard_normal(prices.size)  # the cause
            prices *= cp.exp(0.01 * cp.asarray(noise))
        return float(prices.mean())

    return lambda steps: simulate(steps, np.random), lambda steps: simulate(steps, cp.random)


def small_grid_reduction():
    x, y = cp.random.rand(2, 4_000_000, dtype=cp.float32)
    distance = cp.ReductionKernel("T x, T y", "T z", "abs(x - y)", "a + b", "z = a", "0", "l1")

    def slow(steps):
        for _ in range(steps):
            distance(x, 0.5 * y)  # the cause

    def fixed(steps):
        for _ in range(steps):
            cp.abs(x - 0.5 * y).sum()

    return slow, fixed


def compilation_parameter_sweep():
    x = cp.random.rand(1 << 20)
    general = cp.ElementwiseKernel("T x, T rate", "T y", "y = exp(-rate * x)", "decay")

    def slow(steps):
        for _ in range(steps):
            decay = cp.ElementwiseKernel("T x", "T y", f"y = exp(-{random.random()} * x)", "decay")
            decay(x).mean()  # the cause

    def fixed(steps):
        for _ in range(steps):
            general(x, random.random()).mean()

    return slow, fixed


def healthy_split_steps():
    phase = cp.exp(1j * cp.random.rand(4096, 4096))

    def program(steps):
        wave = cp.ones_like(phase)
        for _ in range(steps):
            wave = cp.fft.ifft2(cp.fft.fft2(wave) * phase) * phase
        return float(abs(wave).max())

    return program
