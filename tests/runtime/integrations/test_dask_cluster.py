"""The plugin, on real clusters of two worker processes on 127.0.0.1."""

import contextlib
import itertools
import operator
import os
import signal
import sys
import time
from collections import Counter, namedtuple

import numpy as np
import pytest
from distributed import Client, LocalCluster, Reschedule, get_worker, wait, worker_client
from support import ROOT, eventually, python

import stardial as sd
from stardial._cli import main
from stardial.integrations.dask import Plugin, _kernels, _trace, get_runtime

LOCAL = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
on_numbas_device = pytest.mark.parametrize(
    "backend", ["simulator", pytest.param("gpu", marks=pytest.mark.gpu)], indirect=True
)


@contextlib.contextmanager
def cluster():
    with LocalCluster(n_workers=2, threads_per_worker=1, **LOCAL) as it, Client(it) as client:
        yield client


@pytest.fixture(scope="module")
def shared():
    with cluster() as client:
        yield client


@pytest.fixture
def client(shared):
    """The tests share one profile, so each gives its tasks their own name."""
    shared.register_plugin(Plugin(ncuda=1))
    yield shared
    shared.unregister_worker_plugin("stardial")


def ping_pong(client, name, steps):
    """Submit a chain of tasks that alternate between the two workers."""
    addresses = sorted(client.nthreads())
    links = [client.submit(np.zeros, 1000, key=f"{name}-0", workers=addresses[0])]
    for n in range(1, steps):
        links += [
            client.submit(operator.add, links[-1], 1, key=f"{name}-{n}", workers=addresses[n % 2])
        ]
    assert links[-1].result()[0] == steps - 1
    return links


def check_chain(profile, name, steps):
    tasks = sorted((t for t in profile.tasks if t.name == name), key=lambda t: t.start_time)
    assert [t.dependencies for t in tasks] == [(), *((t.id,) for t in tasks[:-1])]
    assert all(a.end_time <= b.start_time for a, b in itertools.pairwise(tasks))
    assert sorted(Counter(task.run for task in tasks).values()) == [steps // 2] * 2


def test_dasks_own_profiler_runs_only_under_the_gil(shared):
    profiling = shared.run(lambda dask_worker: "profile" in dask_worker.periodic_callbacks)
    assert [*profiling.values()] == ["t" not in sys.abiflags] * 2


def test_without_the_plugin(shared, tmp_path):
    for call in (Plugin().worker_info, lambda client: Plugin().collect(tmp_path / "p", client)):
        with pytest.raises(sd.StardialError, match="register_plugin"):
            call(shared)
    with pytest.raises(sd.StardialError, match="only in a task"):
        get_runtime()
    with pytest.raises(TypeError, match="not 'trace'"):
        Plugin(trace="p")
    with pytest.raises(ValueError, match="sched must be"):
        shared.register_plugin(Plugin(sched="none"))
    shared.unregister_worker_plugin("stardial")


def test_every_task_is_there_once_after_its_dependency(client, tmp_path):
    plugin, links = Plugin(), ping_pong(client, "link", 10)
    live, buses = plugin.worker_info(client), plugin.bus_info(client)
    assert [info["CPU 0"].executed_tasks for info in live.values()] == [5, 5]
    first, second = sorted(live)
    assert buses[second][f"{first} -> NUMA 0"].transferred_bytes == 5 * 8000
    assert [info["CPU 0"].executed_tasks for info in plugin.worker_info().values()] == [0, 0]

    profile = plugin.collect(tmp_path / "p")
    check_chain(profile, "link", len(links))
    report = profile.report()
    assert [(p["name"], p["count"]) for p in report["critical_path"]] == [("link", 10)]
    between = {b["name"]: b["count"] for b in report["buses"] if "CUDA" not in b["name"]}
    assert (sorted(between), sum(between.values())) == (
        ["worker 0 -> worker 1", "worker 1 -> worker 0"],
        9,
    )
    assert {transfer.peer for transfer in profile.transfers} == {"worker 0", "worker 1"}
    assert "share one clock" in str(report)
    for suffix in ("html", "json", "csv", "dot"):
        assert main(["export", str(tmp_path / "p"), "-o", str(tmp_path / f"o.{suffix}")]) == 0
    assert (tmp_path / "o.dot").read_text().count(" -> ") == 9


@on_numbas_device
def test_a_task_can_fail_secede_and_use_its_workers_gpu(backend, client, tmp_path):
    def on_the_gpu():
        from kernels import add, gpu

        assert get_worker().address
        x = get_runtime().register(np.zeros((2, 2)))
        get_runtime().submit(gpu(add), x, 3)
        return x.get().sum()

    def fibonacci(n):
        if n < 2:
            return n
        with worker_client() as inner:
            return sum(inner.gather(inner.map(fibonacci, [n - 1, n - 2])))

    assert client.submit(on_the_gpu).result() == 12
    with pytest.raises(ZeroDivisionError):
        client.submit(divmod, 1, 0).result()
    assert client.submit(fibonacci, 5).result() == 5
    profile = Plugin().collect(tmp_path / "p", client)
    tasks = {task.name: task for task in profile.tasks}
    assert tasks["divmod"].error.startswith("ZeroDivisionError")
    assert any(
        t.name == "add" and profile.workers[t.worker_id].kind == "cuda" for t in profile.tasks
    )


def script_with_a_kernel(step, way):
    """What `__main__` or a notebook defines is pickled by value, and so is this."""
    from numba import cuda

    @cuda.jit
    def kernel(x):
        x[0] += step

    def launch(x, which):
        which[1, 1, sd.current_stream()](x)
        return which

    def helper(x):
        return launch(x, kernel)

    table = {"bump": (kernel,)}
    body, args, kwargs = {
        "helper": (lambda x: helper(x), [], {}),
        "argument": (launch, [kernel], {}),
        "keyword": (launch, [], {"which": kernel}),
        "default": (lambda x, which=kernel: launch(x, which), [], {}),
        "keyword default": (lambda x, *, which=kernel: launch(x, which), [], {}),
        "table": (lambda x: launch(x, table["bump"][0]), [], {}),
        "list": (lambda x, steps: launch(x, steps[0]), [[kernel]], {}),
    }[way]
    bump = sd.codelet(sd.RW, where="cuda", name="bump")(body)

    def task(value):
        x = get_runtime().register(np.full(1, value))
        door = get_runtime().executor() if value % 2 else get_runtime()
        launched = door.submit(bump, x, *args, **kwargs).result()
        seen = vars(get_worker()).setdefault(f"kernels seen by {way}", [])
        seen += [launched] * (launched not in seen)
        return int(x.get()[0]), seen.index(launched)

    return task


@on_numbas_device
def test_a_kernel_that_comes_with_each_task_is_compiled_once(backend, client):
    options = {"workers": min(client.nthreads()), "pure": False}
    for way in ("helper", "argument", "keyword", "default", "keyword default", "table", "list"):
        for number, step in enumerate([1, 1000]):  # the second differs in a constant alone
            task = script_with_a_kernel(step, way)
            found = [client.submit(task, n, **options).result() for n in range(3)]
            assert found == [(n + step, number) for n in range(3)], way


def test_arguments_without_a_kernel_are_handed_on_as_they_are():
    endless = [1]
    endless.append(endless)
    row = (np.zeros(3), "text", endless)
    for value in (row, [row], {"row": row}, namedtuple("Pair", "a b")(1, 2), len, None):
        assert _kernels.Kernels().reuse(value) is value
    assert endless[1] is endless


def test_looking_for_kernels_does_not_undo_what_another_thread_stores(monkeypatch):
    count = 0

    def body():
        return count

    def meanwhile(value, function_of=_kernels.function_of):
        nonlocal count
        count += type(value) is int
        return function_of(value)

    monkeypatch.setattr(_kernels, "function_of", meanwhile)
    _kernels.Kernels().reuse(body)
    assert body() == 1


@pytest.mark.gpu
def test_two_workers_that_share_a_gpu_preempt_each_other(client, tmp_path):
    def churn(count):
        import preemption

        x = get_runtime().register(np.zeros(1024, np.float32))
        for _ in range(count):
            get_runtime().submit(preemption.MANY_WAVES.options(name=f"churn {count}"), x)
        return x.get()[0]

    for count in (1, 8):  # the first compiles
        client.gather(
            [client.submit(churn, count, workers=w, pure=False) for w in client.nthreads()]
        )
    plugin = Plugin()
    for workers in plugin.worker_info(client).values():
        gpu = workers["CUDA 0"]
        assert (gpu.executed_tasks, sum(gpu.states.values())) == (9, gpu.total_time)
        assert gpu.preempted_time.ns > gpu.executing_time.ns / 2
    for buses in plugin.bus_info(client).values():
        assert [buses[name].transferred_bytes for name in buses] == [2 * 4096] * 2
    profile = plugin.collect(tmp_path / "p", client)
    assert sorted(Counter(t.run for t in profile.tasks if t.name == "churn 8").values()) == [8, 8]
    assert "another Dask worker" in str(profile.report()["findings"])


def test_a_task_that_asks_to_be_rescheduled_has_not_failed(client, tmp_path):
    def hesitate(mark):
        if not mark.exists():
            mark.touch()
            raise Reschedule

    client.submit(hesitate, tmp_path / "mark").result()
    profile = Plugin().collect(tmp_path / "p", client)
    assert [task.failed for task in profile.tasks if task.name == "hesitate"] == [False, False]


def test_a_killed_worker_and_clocks_that_differ(tmp_path):
    def on_another_host(dask_worker):
        from stardial.profiling._base import machine

        real, shift = time.monotonic_ns, (dask_worker.name + 1) * 10**15
        time.monotonic_ns = lambda: real() + shift
        if dask_worker.name:  # the other is a clone of the scheduler's machine, with its boot id
            machine.clock_identity = lambda clock: "another host"

    plugin, path = Plugin(ncuda=0), tmp_path / "p"
    with cluster() as client:
        client.run(on_another_host)
        client.register_plugin(plugin)
        links = ping_pong(client, "link", 6)
        before = plugin.collect(path, client)
        check_chain(before, "link", len(links))
        assert "aligned by timed messages, to within" in str(before.report())

        naps = [
            client.submit(lambda n: time.sleep(0.02) or n, n, key=f"nap-{n}") for n in range(60)
        ]
        wait(naps, return_when="FIRST_COMPLETED")
        os.kill(client.run(os.getpid).popitem()[1], signal.SIGKILL)
        assert client.submit(sum, naps).result() == sum(range(60))
        eventually(lambda: len(plugin.collect(path, client).workers) == 3)  # with its successor
        after = plugin.collect(path, client)
    assert sum(task.name == "link" for task in after.tasks) >= 6
    (total,) = [task for task in after.tasks if task.name == "sum"]
    assert len(total.dependencies) >= 30
    assert len({worker.name for worker in after.workers}) == 3


def test_the_offset_between_two_clocks():
    offset = _trace.Offset()
    offset.add(0, 1500, 1000)
    offset.add(2000, 3010, 2020)
    assert offset.estimate() == (1000, 10)
    offset.add(9000, 10_110, 9020)  # it has drifted by 100
    assert offset.estimate() == (1050, 60)


@pytest.mark.parametrize(("theirs", "may"), [(99, False), (100, True), (200, True), (201, False)])
def test_a_reading_outside_the_round_trip_is_of_another_clock(theirs, may):
    offset = _trace.Offset()
    offset.add(100, theirs, 200)
    assert offset.may_be_zero() is may


def test_the_example(tmp_path):
    done = python(ROOT / "examples" / "cluster.py", cwd=tmp_path)
    assert done.stdout.startswith("mean = 1.000\n"), done.stderr
    assert "worker 0 -> worker 1" in done.stdout or "worker 1 -> worker 0" in done.stdout
