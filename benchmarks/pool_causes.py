"""Programs that use other libraries' pools, for `pools.py`.

A program's name begins with the kind of finding that it plants, and a comment marks the line to
blame. It is slow if `fix` is 0. Otherwise it follows the finding's advice, and `fix` is the size
of chunk that the advice names, or 1.
"""

import asyncio
import hashlib
import multiprocessing
import random
import time
import zlib
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import dask
import dask.array as da
import joblib
import numpy as np

WORKERS = min(4, joblib.cpu_count())
FORK = multiprocessing.get_context("fork")
BLOCK = random.Random(0).randbytes(1_000_000)


def compute(units):
    """Hold the GIL for about a millisecond for each unit."""
    total = 0
    for n in range(int(units * 20_000)):
        total += n * n
    return total


def digest(units, *_):
    """Compute without the GIL, for about a millisecond for each unit."""
    for _ in range(units):
        hashlib.sha256(BLOCK).digest()
    return units


def fetch(milliseconds):
    time.sleep(milliseconds / 1000)


def imbalance_long_task_last(fix):
    sizes = [30] * (12 * (WORKERS - 1)) + [360]
    with ProcessPoolExecutor(WORKERS, FORK) as pool:
        list(pool.map(compute, sizes[::-1] if fix else sizes))  # the cause


def imbalance_one_large_file(fix):
    sizes = ([600 // WORKERS] * WORKERS if fix else [600]) + [40] * WORKERS
    with ThreadPoolExecutor(WORKERS) as pool:
        futures = [pool.submit(digest, size) for size in sizes]  # the cause
        [future.result() for future in futures]


def imbalance_sorted_items_in_default_chunks(fix):
    sizes = [1] * (60 * WORKERS) + [40] * 16
    with FORK.Pool(WORKERS) as pool:
        pool.map(compute, sizes, fix or None)  # the cause


def imbalance_imap_in_chunks(fix):
    sizes = [1 + n**4 / 400_000 for n in range(64)]
    with FORK.Pool(WORKERS) as pool:
        list(pool.imap(compute, sizes, fix or 64 // WORKERS))  # the cause


def imbalance_joblib_batches(fix):
    calls = [joblib.delayed(compute)(size) for size in [60] * 8 + [5] * 24]
    joblib.Parallel(WORKERS, batch_size=fix or 8, pre_dispatch="all")(calls)  # the cause


def imbalance_dask_partition(fix):
    sizes = ([600 // WORKERS] * WORKERS if fix else [600]) + [20] * (2 * WORKERS)
    total = dask.delayed(sum)([dask.delayed(digest)(size) for size in sizes])
    total.compute(scheduler="threads", num_workers=WORKERS)  # the cause


def imbalance_dask_processes(fix):
    tasks = [dask.delayed(compute)(100) for _ in range(6)]
    options = {"scheduler": "processes", "num_workers": WORKERS, "chunksize": fix or None}
    with dask.config.set({"multiprocessing.context": "fork"}):
        dask.compute(*tasks, **options)  # the cause


def tasks_too_small_executor_map(fix):
    with ProcessPoolExecutor(WORKERS, FORK) as pool:
        list(pool.map(compute, [0.01] * 4000, chunksize=fix or 1))  # the cause


def tasks_too_small_imap(fix):
    with FORK.Pool(WORKERS) as pool:
        list(pool.imap_unordered(compute, [0.005] * 10_000, fix or 1))  # the cause


def tasks_too_small_threads(fix):
    def several(count):
        return [compute(0.002) for _ in range(count)]

    with ThreadPoolExecutor(WORKERS) as pool:
        list(pool.map(several, [fix or 1] * (30_000 // (fix or 1))))  # the cause


def tasks_too_small_joblib(fix):
    calls = (joblib.delayed(compute)(0.01) for _ in range(2000))
    joblib.Parallel(WORKERS, batch_size=fix or 1)(calls)  # the cause


def tasks_too_small_dask_array(fix):
    total = (da.ones((1200, 1200), chunks=400 if fix else 30) + 1).sum()
    total.compute(num_workers=WORKERS)  # the cause


def serial_chain_dask(fix):
    parts = [dask.delayed(digest)(40)]
    for _ in range(15):
        parts.append(dask.delayed(digest)(40, None if fix else parts[-1]))
    dask.compute(*parts, scheduler="threads", num_workers=WORKERS)  # the cause


def submission_bound_result_in_the_loop(fix):
    with ThreadPoolExecutor(8) as pool:
        for _ in range(24):
            future = pool.submit(fetch, 20)  # the cause
            if not fix:
                future.result()


def submission_bound_result_used_in_the_loop(fix):
    with ProcessPoolExecutor(WORKERS, FORK) as pool:
        one_by_one = (pool.submit(compute, 40).result() for _ in range(16))  # the cause
        for _ in pool.map(compute, [40] * 16) if fix else one_by_one:
            compute(25)


def submission_bound_apply(fix):
    with FORK.Pool(WORKERS) as pool:
        for _ in range(0 if fix else 16):
            pool.apply(compute, (30,))  # the cause
        pool.map(compute, [30] * (16 if fix else 0), 1)


def submission_bound_await_in_the_loop(fix):
    async def main():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(8))
        for _ in range(0 if fix else 24):
            await asyncio.to_thread(fetch, 20)  # the cause
        await asyncio.gather(*(asyncio.to_thread(fetch, 20) for _ in range(24 if fix else 0)))

    asyncio.run(main())


def _parse_and_compute(units):
    return compute(units), compute(2)


def _parsed(units):
    compute(units)
    return 2


def submission_bound_slow_generator(fix):
    function, items = compute, map(_parsed, [12] * 40)
    if fix:
        function, items = _parse_and_compute, [12] * 40
    with FORK.Pool(WORKERS) as pool:
        list(pool.imap(function, items))  # the cause


def healthy_executor_map(_):
    sizes = random.Random(0).choices(range(5, 30), k=30 * WORKERS)
    with ProcessPoolExecutor(WORKERS, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(zlib.compress, [BLOCK[: size * 30_000] for size in sizes]))


def healthy_imap_in_chunks(_):
    with FORK.Pool(WORKERS) as pool:
        list(pool.imap(compute, [0.1] * (5000 * WORKERS), 200))


def healthy_steps_of_a_simulation(_):
    with FORK.Pool(WORKERS) as pool:
        for _ in range(20):
            pool.map(compute, [6] * (4 * WORKERS))


def healthy_downloads(_):
    generator = random.Random(0)
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(fetch, [generator.lognormvariate(2.5, 0.5) for _ in range(600)]))


def healthy_service(_):
    generator = random.Random(0)
    with ThreadPoolExecutor(WORKERS) as pool:
        for _ in range(50):
            time.sleep(generator.expovariate(100))
            pool.submit(digest, 3)


def healthy_joblib(_):
    joblib.Parallel(WORKERS)(joblib.delayed(compute)(2) for _ in range(250 * WORKERS))


def healthy_dask_array(_):
    x = da.random.default_rng(0).random((4000 * WORKERS, 4000), chunks=1000)
    (np.sin(x) ** 2).mean(axis=0).compute(num_workers=WORKERS)
