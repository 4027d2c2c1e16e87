"""Programs with an event loop or with Numba. `common.py` explains their form."""

import asyncio
import hashlib
import json
import os
import subprocess
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
from common import BLOCK, CORES, FORK, connect, main


def download(milliseconds):
    connection = connect()
    connection.request("GET", f"/{milliseconds}")
    return connection.getresponse().read()  # the cause


async def download_without_blocking(milliseconds):
    reader, writer = await asyncio.open_connection("127.0.0.1", int(os.environ["BENCHMARK_PORT"]))
    writer.write(b"GET /%d HTTP/1.0\r\n\r\n" % milliseconds)
    body = await reader.read()
    writer.close()
    return body


def io_bound_a_client_in_coroutines(fix):
    class Catalogue:
        async def price(self, item):
            body = await asyncio.to_thread(download, 40) if fix else download(40)
            return json.dumps({"item": item, "size": len(body)})

        async def prices(self):
            tasks = [asyncio.create_task(self.price(item)) for item in range(36)]
            return [await each for each in asyncio.as_completed(tasks)]

    asyncio.run(Catalogue().prices())


def io_bound_three_parts_of_a_dashboard(fix):
    async def get(milliseconds):
        return await asyncio.to_thread(download, milliseconds) if fix else download(milliseconds)

    async def weather():
        return await get(300)

    async def news():
        return await get(600)

    async def mail():
        return await get(400)

    async def dashboard():
        return await asyncio.gather(weather(), news(), mail())

    asyncio.run(dashboard())


def io_bound_a_blocking_back_off(fix):
    async def send(_):
        await download_without_blocking(5)
        if fix:
            await asyncio.sleep(0.06)
        else:
            time.sleep(0.06)  # the cause

    async def send_all():
        await asyncio.gather(*map(send, range(24)))

    asyncio.run(send_all())


def io_bound_other_programs_in_coroutines(fix):
    def convert():
        subprocess.run(["sleep", "0.05"], check=True)  # the cause

    async def worker(jobs):
        for _ in jobs:
            await asyncio.to_thread(convert) if fix else convert()

    async def convert_all():
        jobs = iter(range(30))
        async with asyncio.TaskGroup() as group:
            for _ in range(10):
                group.create_task(worker(jobs))

    asyncio.run(convert_all())


def _escape_times(side):
    counts = np.zeros((side, side), np.int32)
    for row in range(side):
        for column in range(side):
            z = c = complex(column / side * 3 - 2, row / side * 2 - 1)
            while abs(z) < 2 and counts[row, column] < 100:
                z = z * z + c
                counts[row, column] += 1
    return np.median(counts)


def compilation_a_fractal(fix):
    import numba

    numba.njit(cache=bool(fix))(_escape_times)(1000)  # the cause


def _spread(values):
    return np.cumsum(values).std() + (values * values).mean()


def _simulate(seed, fix, compiled={}):  # noqa: B006
    import numba

    if not compiled:
        compiled["spread"] = numba.njit(cache=bool(fix))(_spread)
    return compiled["spread"](np.random.default_rng(seed).random(1_000_000))  # the cause


def compilation_in_each_worker_process(fix):
    with ProcessPoolExecutor(CORES, FORK) as pool:
        list(pool.map(_simulate, range(40), [fix] * 40))


def compilation_for_each_parameter(fix):
    import numba

    def decay(values, rate):
        total = 0.0
        for value in values:
            total = total * rate + value
        return total

    values, once = np.ones(1_000_000), numba.njit(decay)
    for rate in np.linspace(0, 1, 30):
        (once if fix else numba.njit(decay))(values, rate)  # the cause


def healthy_asynchronous_downloads(_):
    async def fetch_all():
        for _ in range(10):
            await asyncio.gather(*(download_without_blocking(100) for _ in range(20)))

    asyncio.run(fetch_all())


def healthy_downloads_in_to_thread(_):
    async def fetch():
        return hashlib.sha256(await asyncio.to_thread(download, 200) + BLOCK).digest()

    async def fetch_all():
        for _ in range(6):
            await asyncio.gather(*(fetch() for _ in range(4)))

    asyncio.run(fetch_all())


def healthy_one_blocking_call_before_the_others(_):
    async def fetch_all():
        download(800)
        await asyncio.gather(*(download_without_blocking(200) for _ in range(20)))

    asyncio.run(fetch_all())


def _checksum(count):
    state = 1
    for _ in range(count):
        state = (state * 1103515245 + 12345) % 2147483647
    return state


def healthy_numba_that_runs_for_long(_):
    import numba

    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(numba.njit(nogil=True)(_checksum), [50_000_000] * 8 * CORES))


if __name__ == "__main__":
    main(globals())
