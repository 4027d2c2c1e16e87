"""What only hardware can show: libraries, device time, faults, and the real sentinel."""

import time

import numpy as np
import pytest
from kernels import add, gpu
from numba import cuda
from support import ROOT, VISIBLE, python, traffic

import stardial as sd

pytestmark = pytest.mark.gpu
MS = 1_000_000


@pytest.fixture(scope="module")
def bench():
    import preemption

    return preemption


@pytest.fixture
def watched():
    with sd.Runtime(ncpu=0, ncuda=1, profiling=True, preemption="on") as rt:
        yield rt


def span(task):
    task.result()
    return (task.profiling_info.end_time - task.profiling_info.start_time).ns


@pytest.mark.parametrize("order", ["C", "F"])
def test_cupy_bodies_get_views_on_the_workers_stream(watched, order):
    import cupy

    @sd.codelet(sd.RW, where="cuda", arrays="cupy")
    def double(x):
        x *= 2
        assert cupy.cuda.get_current_stream().ptr == int(sd.current_stream())
        return x.flags.f_contiguous, x.sum()

    x = watched.register(np.asarray(np.arange(6).reshape(2, 3), order=order))
    fortran, summed = watched.submit(double, x).result()
    watched.submit(gpu(add), x, 1)
    assert (fortran, int(summed)) == (order == "F", 30)
    assert x.get().tolist() == [[1, 3, 5], [7, 9, 11]]


def test_a_body_that_forgets_its_stream_is_still_ordered_and_timed(watched, bench):
    @sd.codelet(sd.RW, where="cuda")
    def forgetful(x):
        bench.churn[1, 32](x, 10_000_000)

    x = watched.register(np.zeros(32, np.float32))
    watched.submit(forgetful, x).result()
    assert span(watched.submit(forgetful, x)) > 10 * MS
    assert x.get() == pytest.approx(500, rel=1e-3)


def test_a_device_array_that_a_body_returned_outlives_the_runtime(watched):
    make = sd.codelet(where="cuda")(lambda: cuda.to_device(np.ones(4), stream=sd.current_stream()))
    array = watched.submit(make).result()
    watched.shutdown()
    assert array.copy_to_host().tolist() == [1, 1, 1, 1]


def test_a_cooperative_kernel_that_needs_the_whole_gpu_gets_it(watched):
    import cupy

    source = """#include <cooperative_groups.h>
    extern "C" __global__ void meet(int *x) {
        atomicAdd(x, 1);
        cooperative_groups::this_grid().sync();
    }"""
    meet = cupy.RawKernel(source, "meet", enable_cooperative_groups=True)
    card = cuda.get_current_device()
    threads = card.MULTIPROCESSOR_COUNT * card.MAX_THREADS_PER_MULTIPROCESSOR
    body = sd.codelet(sd.RW, where="cuda", arrays="cupy")(
        lambda x: meet((threads // 256,), (256,), (x,))
    )
    x = watched.register(np.zeros(1, np.int32))
    for _ in range(3):
        print("span", span(watched.submit(body, x)) / MS)
    assert x.get() == 3 * threads


def test_the_users_own_pinned_array(watched):
    array = cuda.pinned_array((1024, 1024), np.int64)
    array[...] = 1
    x = watched.register(array)
    watched.submit(gpu(add), x, 1)
    x.unregister()
    assert (array == 2).all()


def test_compilation_is_not_execution(watched):
    @cuda.jit
    def fresh(x):
        x[0] = 1

    x = watched.register(np.zeros(1))
    watched.submit(
        sd.codelet(sd.RW, where="cuda")(lambda x: fresh[1, 1, sd.current_stream()](x)), x
    )
    watched.wait_all()
    info = watched.profiler.worker_get_info(0)
    assert info.compiling_time > 3 * info.executing_time


def test_device_times_agree_with_the_host_clock(watched):
    """The times are read without clamping, over several renewals of the clock pairing."""
    device = watched._components.pool.memories[0].device
    device.activate()
    for _ in range(25):
        time.sleep(0.1)
        before = time.monotonic_ns()
        first, mark = device.record_event(), device.record_event()
        while (end := device.time_of(mark, False)) is None:
            pass
        after = time.monotonic_ns()
        start = device.time_of(first, True)
        assert before - 10_000 <= start <= end <= after + 10_000


def test_copies_overlap_kernels_and_make_no_false_gaps(watched, bench):
    small = [watched.empty(1024, np.float32) for _ in range(4)]
    large = [watched.register(np.ones(1 << 26)) for _ in range(4)]
    look = sd.codelet(sd.R, where="cuda")(lambda x: None)
    watched.submit(bench.MANY_WAVES, small[0]).result()
    pairs = [
        (watched.submit(bench.MANY_WAVES, x), watched.submit(look, y))
        for x, y in zip(small, large, strict=True)
    ]
    watched.wait_all()
    kernel, copy = (task.profiling_info for task in pairs[0])
    assert copy.acquire_data_start_time < copy.acquire_data_end_time < kernel.end_time
    assert traffic(watched) == (4 << 29, 4)
    info = watched.profiler.worker_get_info(0)
    assert info.preempted_time / info.executing_time < 0.005


def test_alone_on_the_gpu_next_to_nothing_is_preempted(bench):
    run = bench.measure(bench.MANY_WAVES, "on")
    assert run.preempted < 0.005 * run.executing


def test_a_sentinel_that_starts_behind_a_busy_kernel_sees_no_gaps(bench):
    """A kernel this long outlives the first sentinel, and its warps starve the second."""
    run = bench.measure(bench.compute(1, 6_000_000), "on", tasks=1)
    assert run.executing > 300 * MS
    assert run.preempted < 0.005 * run.executing


def test_a_busy_neighbour_shows_as_preemption(bench):
    @sd.codelet(sd.RW, where="cuda")
    def waits_for_its_kernel(x):
        bench.MANY_WAVES(x)
        sd.current_stream().synchronize()

    @sd.codelet(sd.RW, where="cuda")
    def outlives_a_sentinel(x):
        for _ in range(5):
            bench.MANY_WAVES(x)

    alone = bench.measure(bench.MANY_WAVES, "off").executing
    assert 40 * MS < alone < 200 * MS
    with bench.busy_neighbour():
        for codelet, kernels in [
            (bench.MANY_WAVES, 1),
            (waits_for_its_kernel, 1),
            (outlives_a_sentinel, 5),
        ]:
            shared = bench.measure(codelet, "auto", tasks=3)
            assert shared.executing == pytest.approx(kernels * alone, rel=0.05), codelet
            assert shared.preempted > 0.5 * kernels * alone

        with sd.Runtime(ncpu=0, ncuda=1, profiling=True) as rt:
            tasks = [rt.submit(bench.MANY_WAVES, rt.empty(1024, np.float32)) for _ in range(6)]
            while not tasks[-1].done():
                live = rt.profiler.worker_get_info(0, reset=False)
                assert sum(live.states.values()) == live.total_time
                time.sleep(0.005)
        info = rt.profiler.worker_get_info(0)
    for task in tasks:
        assert span(task) - task.profiling_info.preempted_time.ns == pytest.approx(alone, rel=0.05)
        assert task.profiling_info.kernel_time.ns == pytest.approx(alone, rel=0.02)
    edges = [edge for interval in info.preemption_intervals for edge in interval]
    assert edges == sorted(edges)
    assert (
        tasks[0].profiling_info.start_time
        <= edges[0]
        < edges[-1]
        <= tasks[-1].profiling_info.end_time
    )
    assert sum(end - start for start, end in info.preemption_intervals) == info.preempted_time
    assert sum(task.profiling_info.preempted_time for task in tasks) == info.preempted_time


def test_the_sentinel_does_not_run_while_the_worker_is_idle_or_on_the_host(watched):
    sentinel = watched._components.pool.threads[0]._watch._sentinel

    @sd.codelet(where="cuda")
    def dawdle():
        time.sleep(0.05)
        return sentinel._running

    assert watched.submit(dawdle).result() is False
    time.sleep(0.05)
    assert not sentinel._running


@pytest.mark.parametrize("ncpu", ["0", "4"])
def test_the_cholesky_example(ncpu):
    done = python(ROOT / "examples" / "cholesky.py", "--size", 1500, STARDIAL_NCPU=ncpu, **VISIBLE)
    assert done.returncode == 0, done.stderr
    assert float(done.stdout.split("residual: ")[1].split()[0]) < 1e-14
    assert "nanosecond: yes" in done.stdout


def test_the_bytes_of_a_small_cholesky_match_a_count_by_hand(watched):
    """3 x 3 tiles of 100 x 100: each of the 6 lower tiles goes up once and comes down once."""
    import cholesky
    import matrices

    matrix = matrices.make(300)
    cholesky.factorise(watched, matrix, 100)
    assert np.tril(matrix) == pytest.approx(np.linalg.cholesky(matrices.make(300)))
    assert traffic(watched, 0, 1) == (6 * 100 * 100 * 8, 6)
    assert traffic(watched, 1, 0) == (6 * 100 * 100 * 8, 3)  # Adjacent tiles come down together.
    with pytest.raises(np.linalg.LinAlgError):
        cholesky.factorise(watched, -matrices.make(300), 100)


@pytest.mark.parametrize("limit", [None, 200])
def test_tiles_staged_by_several_threads_early_and_on_demand(limit):
    shape = 3 * 2100, 3 * 2200  # tiles of 35 MiB, in memory that cannot be pinned
    host = np.frombuffer(bytearray(8 * shape[0] * shape[1])).reshape(shape)
    host[...] = expected = np.random.default_rng(0).integers(1000, size=shape)
    with sd.Runtime(ncpu=1, ncuda=1, limit_cuda_mem=limit) as rt:
        whole = rt.register(host)
        rt.submit(gpu(add), rt.register(np.zeros((1, 1))), 1).result()
        for _ in range(2):
            tiles = whole.partition(3, 3)
            for tile in [*tiles.flat] * 2:
                rt.submit(gpu(add), tile, 1)
            whole.unpartition()
        if limit is None:
            rt.submit(gpu(add), whole, 1)
    assert np.array_equal(host, expected + (5 if limit is None else 4))
    assert limit or traffic(rt)[0] == host.nbytes + 8  # Partitioning leaves it on the GPU.
