"""Replays of CUDA tasks, on the fake device, Numba's simulator and a real GPU."""

import contextlib
import gc
import itertools
import re
import signal
import threading
import time
import weakref
from concurrent.futures import CancelledError

import numpy as np
import pytest
from fake_device import FakeDevice, runtime_on
from kernels import add, add_up, axpy, by_scratch, copy, cpu, fill, gpu, launch_affine
from support import PATIENCE, eventually

import stardial as sd
from stardial._core.replay import on_gpu, segments
from stardial._memory import coherence
from stardial._memory.data import HOST_MEMORY
from stardial._tasks.graph_launch import CodeletShare, GraphLaunch
from stardial.profiling._base import machine
from stardial.profiling._format.timing import TaskTiming

FOR_EVER = 10**15
IN_A_GRAPH = "runs in a CUDA graph"


def counted(calls, then=lambda x: None, arrays="numba"):
    """Return a codelet that adds 1 to its data and then calls `then`. Each call is listed."""

    @sd.codelet(sd.RW, where="cuda", arrays=arrays, name="counted", flops=lambda x: 3)
    def body(x):
        calls.append(len(calls))
        launch_affine(x, True, x, 0, 1)
        return then(x)

    return body


def capture(rt, *calls):
    with rt.capture() as graph:
        for call in calls:
            rt.submit(*call)
    return graph


def zeros(rt, count):
    return [rt.register(np.zeros((2, 4)), f"x{n}") for n in range(count)]


def ways(graph):
    lines = (line.strip(" .").split(") ", 1) for line in str(graph).splitlines()[1:])
    return {name.rpartition(" (")[0].strip("'"): way for name, way in lines}


def executed(rt):
    return [rt.profiler.worker_get_info(worker.id).executed_tasks for worker in rt.workers]


@pytest.fixture
def long_jobs(monkeypatch):
    """Lift the limits on a job's time, so that it gets the same tasks on any machine."""
    monkeypatch.setattr(on_gpu, "_JOB_NS", FOR_EVER)
    monkeypatch.setattr(segments, "_MAX_NS", FOR_EVER)


def test_a_body_is_called_once_and_its_work_is_done_in_every_pass(gpu_runtime):
    calls = []
    with gpu_runtime() as rt:
        x, y = zeros(rt, 2)
        graph = capture(rt, (counted(calls), x), (axpy, x, y, 1))
        assert ways(graph)["axpy"] == "will be captured into a CUDA graph in the first passes"
        for passes in 0, 1, 2, 150, 1:
            graph.replay(passes)
        assert (x.get() == 154).all()
        assert (y.get() == 154 * 155 / 2).all()
        assert calls == [0]
        assert ways(graph) == {"counted": IN_A_GRAPH, "axpy": IN_A_GRAPH}
        rt.wait_all()
        assert executed(rt) == [0, 308]


@pytest.mark.usefixtures("long_jobs")
def test_many_passes_take_few_launches():
    device = FakeDevice()
    with runtime_on([device], ncpu=1) as rt:
        [x] = zeros(rt, 1)
        capture(rt, (add, x, 1), (add, x, 2)).replay(6401)
        assert (x.get() == 3 * 6401).all()
    assert device.graph_launches == 2 + 6400 // 64  # each task alone, then 64 passes at a time


def test_data_that_the_host_changes_between_replays_needs_no_new_capture(gpu_runtime):
    calls = []
    with gpu_runtime() as rt:
        x, y, other = zeros(rt, 3)
        graph = capture(rt, (counted(calls), x), (counted(calls), y))
        for start in 10, 20, 30:
            for handle in x, y:
                with handle.acquire(sd.W) as array:
                    array[...] = start
            rt.submit(gpu(add), other, 1)
            graph.replay(3)
            assert (x.get() == start + 3).all()
            assert (y.get() == start + 3).all()
        assert len(calls) == 2
        assert (other.get() == 3).all()


def test_data_that_has_moved_is_captured_again(gpu_runtime):
    calls = []
    with gpu_runtime() as rt:
        x, y, other = zeros(rt, 3)
        graph = capture(rt, (counted(calls), x), (axpy, x, y, 1))
        graph.replay(2)
        x.partition(2)
        x.unpartition()
        rt.submit(gpu(add), other, 5)
        graph.replay(2).result()
        memory = rt._components.pool.memories[0]
        while memory._evict_one():
            pass
        others = zeros(rt, 3)  # they take the blocks that the graph knows
        for each in others:
            rt.submit(gpu(add), each, 7).result()
        graph.replay(3)
        assert (x.get() == 7).all()
        assert (y.get() == 28).all()
        assert all((each.get() == 7).all() for each in others)
        assert ways(graph) == {"counted": IN_A_GRAPH, "axpy": IN_A_GRAPH}
        assert 2 <= len(calls) <= 3
        y.unregister()
        with pytest.raises(sd.StardialError, match=r"handle 'x1' .*unregistered"):
            graph.replay()


def test_slices_reductions_and_scratch(gpu_runtime):
    with gpu_runtime() as rt:
        x, total = zeros(rt, 2)
        graph = capture(
            rt,
            (gpu(add), x[:, :3], 1),
            (gpu(add), x[:, 2:2], 1),
            (gpu(by_scratch), x[:, 1:], x[:, 1:], 2),
            (gpu(add_up), total, 1),
            (gpu(add_up), total[:, ::2], 2),
            (gpu(axpy), total[:, :1], x[:, 3:], 1),
        )
        graph.replay(10)
        np.testing.assert_array_equal(total.get(), [[30, 10, 30, 10]] * 2)
        np.testing.assert_array_equal(x.get(), [[10, 30, 30, 20 + 165]] * 2)
        assert set(ways(graph).values()) == {IN_A_GRAPH}
        rt.wait_all()
        assert executed(rt) == [0, 10 * len(graph)]


def test_an_empty_slice_needs_nothing_of_its_array_on_the_gpu():
    def overwrite_on_the_host(x):
        with whole._data.lock:
            coherence.invalidate_others(whole._data, HOST_MEMORY)

    with runtime_on([FakeDevice()], ncpu=1) as rt:
        [whole] = zeros(rt, 1)
        graph = capture(rt, (counted([], overwrite_on_the_host), whole[:, 2:2]))
        graph.replay(3).result()
        assert ways(graph) == {"counted": IN_A_GRAPH}


def test_cpu_and_cuda_tasks_together(gpu_runtime):
    calls = []
    with gpu_runtime(ncpu=2) as rt:
        x, y, z, total = zeros(rt, 4)
        graph = capture(
            rt,
            (counted(calls), x),
            (cpu(copy), x, y),
            (cpu(add_up).options(name="add_up on a CPU"), total, 1),
            (gpu(add_up), total, 2),
            (gpu(axpy), y, z, 1),
            (cpu(add), x, 1),
        )
        graph.replay(20)
        assert (z.get() == 400).all()
        assert (total.get() == 60).all()
        assert calls == [0]
        assert [name for name, way in ways(graph).items() if way == IN_A_GRAPH] == [
            "counted", "add_up", "axpy",
        ]  # fmt: skip
        rt.wait_all()
        assert sum(executed(rt)) == 20 * len(graph)


def test_cuda_tasks_are_joined_across_cpu_tasks_that_they_do_not_need():
    device = FakeDevice()
    with runtime_on([device], ncpu=1) as rt:
        xs = zeros(rt, 2)
        graph = capture(rt, *[(place(add), x, 1) for x in xs for place in (gpu, cpu)])
        graph.replay(1).result()
        for body in graph._way._bodies.values():
            body.measure = lambda: True
            body.duration = 1
        graph._way.update()
        before = device.graph_launches
        graph.replay(10).result()
        assert device.graph_launches - before == 10
        assert all((x.get() == 22).all() for x in xs)


def read_back(x):
    if isinstance(x, np.ndarray):
        sd.current_stream().record_event().passed.wait()
    else:
        x.copy_to_host()


@pytest.mark.parametrize(
    ("then", "reason"),
    [(read_back, "it (waits for|copies between the host and) the GPU"), (id, "it returns a value")],
)
def test_a_body_that_cannot_be_captured_runs_as_an_ordinary_task(gpu_runtime, then, reason):
    with gpu_runtime() as rt:
        x, y = zeros(rt, 2)
        graph = capture(rt, (add, x, 1), (counted([], then), x), (axpy, x, y, 1))
        graph.replay(5)
        assert (y.get() == 30).all()
        assert ways(graph)["add"] == ways(graph)["axpy"] == IN_A_GRAPH
        assert re.match(f"runs as an ordinary task, because {reason}", ways(graph)["counted"])
        rt.wait_all()
        assert executed(rt) == [0, 15]


def test_a_body_that_queues_nothing_is_called_in_every_pass(gpu_runtime):
    calls = []
    with gpu_runtime() as rt:
        graph = capture(rt, (sd.codelet(where="cuda", name="idle")(lambda: calls.append(0)),))
        graph.replay(4).result()
    assert len(calls) == 4
    assert ways(graph)["idle"].endswith("it queues nothing on sd.current_stream()")


@pytest.mark.parametrize(("keeping", "expected"), [(0, 2), (1, 3), (99, 6)])
def test_a_library_body_is_captured_only_after_a_call_that_keeps_no_memory(keeping, expected):
    device, calls = FakeDevice(), []
    device.libraries = ("cupy",)

    def keep(x):
        device.kept += calls[-1:] if len(calls) <= keeping else []

    with runtime_on([device], ncpu=1) as rt:
        [x] = zeros(rt, 1)
        graph = capture(rt, (counted(calls, keep, "cupy"), x))
        graph.replay(6)
        assert (x.get() == 6).all()
    assert len(calls) == expected
    assert ("it keeps a device array from each call" in str(graph)) == (keeping == 99)


def test_what_keeps_tasks_from_being_captured(monkeypatch):
    def way_of(*devices, **options):
        with runtime_on(devices or [FakeDevice()], ncpu=1, **options) as rt:
            xs = zeros(rt, 3)
            graph = capture(rt, *[(slow, x) for x in xs])
            graph.replay(3)
            assert all((x.get() == 3).all() for x in xs)
        return ways(graph)["counted"].removeprefix("runs as an ordinary task, because ")

    slow = counted([], lambda x: sd.current_stream().enqueue(time.sleep, 0.001))
    assert way_of() == IN_A_GRAPH
    assert way_of(FakeDevice(capacity=1024)).startswith("the graph's data takes 1.5")
    assert way_of(FakeDevice(), FakeDevice()) == "it is long enough to gain more from several GPUs"
    assert way_of(check_access=True) == "check_access needs a call for each task"


def test_an_exception_is_raised_from_the_replay_and_leaves_the_gpu_usable(gpu_runtime):
    def fail(x):
        if is_broken:
            raise ValueError("no good")

    is_broken = True
    with gpu_runtime() as rt:
        [x] = zeros(rt, 1)
        graph = capture(rt, (add, x, 1), (counted([], fail), x))
        with pytest.raises(ValueError, match="no good") as raised:
            graph.replay(FOR_EVER).result(PATIENCE)
        origin, when = raised.value.__notes__
        assert origin.startswith("Task 'counted' on x0 (RW) was submitted at")
        assert when.startswith("It failed in pass 1 of")
        with pytest.raises(sd.DependencyError):
            x.get()
        is_broken = False
        rt.submit(gpu(fill), x, 0)
        graph.replay(3)
        assert (x.get() == 6).all()


def test_a_fault_of_the_device_stops_the_replay():
    def fault_at_50(x):
        assert x[0, 0] < 50

    with contextlib.suppress(sd.DataLostError), runtime_on([FakeDevice()], ncpu=1) as rt:
        [x] = zeros(rt, 1)
        body = counted([], lambda x: sd.current_stream().enqueue(fault_at_50, x))
        error = capture(rt, (add, x, 1), (body, x)).replay(FOR_EVER).exception(PATIENCE)
    assert isinstance(error, sd.DeviceError)
    passes = re.findall(r"[\d,]+", error.__notes__[-1].partition(" of ")[0])
    assert int(passes[0]) <= 25 <= int(passes[-1].replace(",", ""))


@pytest.mark.parametrize("how", ["cancel", "ctrl-c"])
def test_a_replay_can_be_stopped(gpu_runtime, how):
    with gpu_runtime() as rt:
        [x] = zeros(rt, 1)
        graph = capture(rt, (add, x, 1), (add, x, 1))
        replay = graph.replay(FOR_EVER)
        eventually(lambda: executed(rt)[1] > 2)
        if how == "cancel":
            assert replay.cancel()
        else:
            main = threading.main_thread().ident
            threading.Timer(0.05, signal.pthread_kill, (main, signal.SIGINT)).start()
            with pytest.raises(KeyboardInterrupt):
                replay.result(PATIENCE)
        with pytest.raises(CancelledError):
            replay.result(PATIENCE)
        rt.submit(gpu(fill), x, 0)
        graph.replay(4)
        assert (x.get() == 8).all()


@pytest.mark.usefixtures("long_jobs")
def test_the_accounts_and_the_profile_count_every_task(gpu_runtime, backend, tmp_path):
    passes = 30_000 if backend == "gpu" else 60
    with gpu_runtime(trace=tmp_path / "run.stardial") as rt:
        x, total = zeros(rt, 2)
        graph = capture(rt, (counted([]), x), (add_up, total, 1), (add, x, 1), (add, x, 1))
        replay = graph.replay(passes)
        # Each read counts the kernels of the jobs that have ended, while later jobs are in flight.
        eventually(lambda: rt.profiler.worker_get_info(1, reset=False) and replay.done())
        rt.wait_all()
        info = rt.profiler.worker_get_info(1)
    assert (info.executed_tasks, info.flops) == (5 * passes, 3 * passes)
    profile = sd.profiling.load(tmp_path / "run.stardial")
    report = profile.report()
    counts = {codelet["name"]: codelet["count"] for codelet in report["codelets"]}
    assert counts == {"counted": passes, "add_up": passes, "fold(x1)": passes, "add": 2 * passes}
    if backend == "gpu":
        assert len(profile.tasks) < 200
    else:  # a row for each task of the first pass, and then one for each codelet
        assert [task.count for task in profile.tasks] == [1] * 5 + [59, 59, 2 * 59, 59]
    spent = sum(task.end_time.ns - task.start_time.ns for task in profile.tasks)
    states = report["workers"][1]["states"]
    assert spent == sum(
        states.get(f"{each}_time") or 0 for each in ("executing", "compiling", "preempted")
    )
    ends = {task.id: task.end_time for task in profile.tasks}
    assert all(ends[n] <= task.start_time for task in profile.tasks for n in task.dependencies)
    if backend == "gpu":
        assert report["gpus"][0]["kernel_count"] >= 4 * passes
        assert 0 < info.kernel_time.ns < info.executing_time.ns
        assert report["gpus"][0]["kernels"][0]["lines"][0]["file"] == __file__
        in_profile = report["workers"][1]["kernel_ns"]
        # The profile divides a job's time among its rows, and rounds each down.
        assert in_profile == pytest.approx(info.kernel_time.ns, abs=len(profile.tasks))


@pytest.mark.parametrize(("pass_ms", "passes_per_job"), [(1, 20), (5, 4), (30, 1)])
def test_a_job_runs_as_many_passes_as_take_20_ms(clock, tmp_path, pass_ms, passes_per_job):
    work = lambda: sd.current_stream().enqueue(clock.advance, pass_ms * 1_000_000)  # noqa: E731
    with runtime_on([FakeDevice(clock=clock)], ncpu=1, trace=tmp_path / "p") as rt:
        capture(rt, (sd.codelet(where="cuda", name="step")(work),)).replay(200).result()
    counts = [task.count for task in sd.profiling.load(tmp_path / "p").tasks]
    assert (sum(counts), max(counts)) == (200, passes_per_job)


def test_a_task_after_a_replay_of_many_codelets_follows_them_in_the_profile(tmp_path):
    with runtime_on([FakeDevice()], ncpu=1, trace=tmp_path / "p") as rt:
        [x] = zeros(rt, 1)
        graph = capture(rt, *[(add.options(name=f"add{n}"), x, 1) for n in range(100)])
        graph.replay(1).result()
        graph.replay(1)
        rt.submit(cpu(add), x, 1)
    tasks = sd.profiling.load(tmp_path / "p").tasks
    assert [task.name for task in tasks] == [*[f"add{n}" for n in range(100)] * 2, "add"]
    assert all(before.id in after.dependencies for before, after in itertools.pairwise(tasks))


def test_a_launch_is_divided_among_its_codelets_around_its_gaps():
    shares = [
        CodeletShare(name, 1, duration, 2.0)
        for name, duration in zip("abc", (1, 3, 0), strict=True)
    ]
    whole = TaskTiming(1, 80, 90, 95, 100, 220, 230, 40, 20.0, -1)
    parts = GraphLaunch(shares, 5, [(110, 120), (150, 180)]).divide(whole)
    assert [(each.start, each.end, each.preempted, each.flops) for each in parts] == [
        (100, 130, 10, 10.0), (130, 220, 30, 10.0), (220, 220, 0, 10.0),
    ]  # fmt: skip


def test_one_slow_launch_does_not_skew_the_codelets_times(clock, tmp_path):
    def taking(name, *times):
        times = itertools.chain(times, itertools.repeat(times[-1]))
        work = lambda: clock.advance(next(times))  # noqa: E731
        return sd.codelet(where="cuda", name=name)(lambda: sd.current_stream().enqueue(work))

    with runtime_on([FakeDevice(clock=clock)], ncpu=1, trace=tmp_path / "p") as rt:
        graph = capture(rt, (taking("a", 90_000, 1000),), (taking("b", 3000),))
        for _ in range(4):
            graph.replay(10).result()
    rows = sd.profiling.load(tmp_path / "p").tasks[-2:]
    assert [(row.end_time - row.start_time).ns for row in rows] == [10_000, 30_000]


def test_a_dropped_graph_frees_its_recordings_and_its_private_arrays(gpu_runtime):
    def is_freed():
        if not machine.has_gil():  # what a thread made is then not freed while that thread sleeps
            rt.submit(gpu(add), x, 1).result()
            rt.release_memory()
        return recorder() is None and pool.used == 512

    with gpu_runtime() as rt:
        [x] = zeros(rt, 1)
        graph = capture(rt, (gpu(add_up), x, 1))
        graph.replay(3).result()
        recorder, pool = weakref.ref(graph._way.gpu.recorder), rt._components.pool.memories[0].pool
        gc.collect()
        gc.disable()  # the memory of its temporaries must not wait for the collector
        try:
            del graph
            eventually(is_freed)
        finally:
            gc.enable()
