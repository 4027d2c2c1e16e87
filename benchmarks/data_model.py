"""Measures slices, reductions, temporaries and an image pipeline."""

import functools
import importlib.util
import os
import subprocess
import sys
import tempfile
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numba
import numpy as np
from rounds import Target, interleave

import stardial as sd
from stardial.profiling._base import machine
from stardial.profiling._probes.devices import gpus

sys.path.append(str(Path(__file__).parent.parent / "examples"))

BLOCKS, BLOCK_LENGTH = 300, 1 << 20


def bytes_of_a_stencil(rt, size, steps=40):
    """Return the bytes that cross the bus upwards and downwards, and the bytes of the arrays."""
    import stencil

    stencil.simulate(rt, size, 8, steps)
    rt.shutdown()
    buses = [rt.profiler.bus_get_id(*ends) for ends in ((0, 1), (1, 0))]
    up, down = (rt.profiler.bus_get_info(bus).transferred_bytes for bus in buses)
    return up, down, 2 * 8 * size * (size + 2)


@sd.codelet(sd.R, sd.W)
def touch(halo, out):
    pass


def slices(count, tasks=20_000):
    """Return the microseconds for a task that takes two slices, while all the tasks are waiting."""
    with sd.Runtime(ncpu=2, ncuda=0, profiling=True) as rt:
        u, v = (rt.register(np.zeros(4 * count + 2)) for _ in range(2))
        start = time.perf_counter()
        with u.acquire():
            for _ in range(tasks // count):
                for i in range(1, 4 * count, 4):
                    rt.submit(touch, u[i - 1 : i + 5], v[i : i + 4])
                u, v = v, u
        rt.wait_all()
        return (time.perf_counter() - start) / tasks * 1e6


def kept_slices(count, tasks=20_000):
    """Do the same, but make each slice only once."""
    with sd.Runtime(ncpu=2, ncuda=0, profiling=True) as rt:
        u, v = (rt.register(np.zeros(4 * count + 2)) for _ in range(2))
        start = time.perf_counter()
        steps = [
            [(a[i - 1 : i + 5], b[i : i + 4]) for i in range(1, 4 * count, 4)]
            for a, b in ((u, v), (v, u))
        ]
        with u.acquire():
            for step in range(tasks // count):
                for pair in steps[step % 2]:
                    rt.submit(touch, *pair)
        rt.wait_all()
        return (time.perf_counter() - start) / tasks * 1e6


@functools.cache
def adding_up():
    @numba.njit(nogil=True)
    def add_up(block, total):
        for _ in range(200):
            for value in block:
                total[0] += np.sqrt(value)

    return sd.codelet(sd.R, sd.REDUX)(add_up)


def reduction(workers, tasks=240):
    with sd.Runtime(ncpu=workers, ncuda=0, profiling=True) as rt:
        block, total = rt.register(np.ones(8192)), rt.register(np.zeros(1))
        rt.submit(adding_up(), block, total).result()
        start = time.perf_counter()
        for _ in range(tasks):
            rt.submit(adding_up(), block, total)
        assert total.get() == (tasks + 1) * 200 * 8192
        return time.perf_counter() - start


@sd.codelet(sd.R, sd.REDUX)
def add_sum(block, total):
    total += block.sum()


def blocks_on_stardial(paths, workers):
    with sd.Runtime(ncpu=workers, ncuda=0) as rt:
        total, transform = rt.register(np.zeros(())), sd.codelet(sd.R)(lambda x: np.sqrt(x))
        for path in paths:
            rt.submit(add_sum, rt.submit(transform, rt.submit(np.load, path)), total)
        return total.get()


def blocks_on_dask(paths, workers):
    import dask.threaded

    graph = {"total": (sum, [("sum", n) for n in range(len(paths))])}
    for n, path in enumerate(paths):
        graph["load", n] = np.load, path
        graph["sqrt", n] = np.sqrt, ("load", n)
        graph["sum", n] = np.sum, ("sqrt", n)
    return dask.threaded.get(graph, "total", num_workers=workers)


def reduce_blocks(scheduler, folder):
    """Print the seconds taken, and the MiB by which the process's peak memory rose."""
    import dask.threaded  # noqa: F401 (so that both sides start from the same modules)

    def peak():
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024

    files = sorted(map(str, Path(folder).iterdir()))
    paths, workers = [files[n % len(files)] for n in range(BLOCKS)], min(8, machine.core_count())
    before, start = peak(), time.perf_counter()
    total = {"stardial": blocks_on_stardial, "dask": blocks_on_dask}[scheduler](paths, workers)
    print(time.perf_counter() - start, peak() - before)
    assert total == 2 * BLOCKS * BLOCK_LENGTH


def blocks(rounds):
    def in_a_new_process(scheduler):
        output = subprocess.check_output([sys.executable, __file__, scheduler, folder])
        return [*map(float, output.split())]

    with tempfile.TemporaryDirectory() as folder:
        for n in range(10):
            np.save(os.path.join(folder, f"{n}.npy"), np.full(BLOCK_LENGTH, 4.0))
        found = interleave({s: partial(in_a_new_process, s) for s in ("stardial", "dask")}, rounds)
    for n, (what, unit) in enumerate([("time", "s"), ("peak memory", "MiB")]):
        ours, theirs = ([figures[n] for figures in each] for each in found.values())
        yield Target(f"Load, transform and reduce: {what}", "dask.threaded", 1, ours, theirs, unit)


def images_by_hand(files, threads):
    """Label the images with a thread pool, pinned buffers and a stream for the copies."""
    import images
    import torch

    size, side = images.BATCH, images.SIDE
    free = [
        (torch.empty((size, side, side, 3), dtype=torch.uint8, pin_memory=True), torch.cuda.Event())
        for _ in range(2 * threads)
    ]
    copies, pending = torch.cuda.Stream(), deque()
    labels = torch.empty(len(files), dtype=torch.int64, device="cuda")

    def decode(start, buffer, copied):
        copied.synchronize()
        chosen = files[start : start + size]
        images.decode(chosen, buffer.numpy()[: len(chosen)])
        return start, len(chosen), buffer, copied

    def finish_one():
        start, count, buffer, copied = pending.popleft().result()
        with torch.cuda.stream(copies):
            batch = buffer[:count].to("cuda", non_blocking=True)
        copied.record(copies)
        torch.cuda.current_stream().wait_event(copied)
        batch.record_stream(torch.cuda.current_stream())
        images.classify(batch, labels[start : start + count])
        free.append((buffer, copied))

    with ThreadPoolExecutor(threads) as pool, torch.no_grad():
        for start in range(0, len(files), size):
            if not free:
                finish_one()
            pending.append(pool.submit(decode, start, *free.pop()))
        while pending:
            finish_one()
    return labels.cpu().numpy()


def timed(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def image_pipeline(rounds):
    import images

    files = images.make_files(4096)
    with sd.Runtime(ncuda=1, profiling=True) as rt:
        cases = {
            "ours": partial(timed, images.label, rt, files),
            "by hand": partial(timed, images_by_hand, files, len(rt.workers) - 1),
        }
        found = [figures[1:] for figures in interleave(cases, 1 + rounds).values()]
    return Target("An image pipeline", "threads and streams by hand", 1.1, *found)


def targets(rounds):
    has_gpu = gpus.count().gpus > 0
    if has_gpu:
        up, down, size = bytes_of_a_stencil(sd.Runtime(0, 1, profiling=True), 4096)
        for way, moved in ("to", up), ("from", down):
            work = f"A stencil with halos: bytes {way} the GPU"
            yield Target(work, "its arrays", 1, [moved / 2**20], [size / 2**20], "MiB")
    else:
        yield Target("A stencil with halos", "there is no GPU", 1)

    found = interleave({count: partial(slices, count) for count in (10_000, 1000)}, rounds)
    yield Target("A task on one of 10,000 slices", "of 1,000", 1.5, *found.values(), "us")
    found = interleave({each: partial(each, 1000) for each in (kept_slices, slices)}, rounds)
    yield Target("A task on slices that are kept", "made each time", 1, *found.values(), "us")

    workers = min(8, machine.core_count())
    found = interleave({count: partial(reduction, count) for count in (workers, 1)}, rounds)
    yield Target(f"A REDUX sum on {workers} workers", "one", 8 / 7 / workers, *found.values())

    if importlib.util.find_spec("dask") and sys.platform == "linux":
        yield from blocks(rounds)
    else:
        yield Target("Load, transform and reduce", "it needs Dask and Linux", 1)
    if has_gpu and all(map(importlib.util.find_spec, ["torch", "PIL"])):
        yield image_pipeline(rounds)
    else:
        yield Target("An image pipeline", "it needs a GPU, PyTorch and Pillow", 1.1)


if __name__ == "__main__":
    reduce_blocks(*sys.argv[1:])
