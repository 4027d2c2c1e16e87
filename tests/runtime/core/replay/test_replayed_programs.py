"""Random graphs, replayed between ordinary tasks, against the same calls made in order."""

import numpy as np
import pytest
from fake_device import FakeDevice, FakeStream, runtime_on
from hypothesis import given, settings
from hypothesis import strategies as st
from native_bodies import MODES, mixer

import stardial as sd
from stardial._core.replay import barriers, program

pytestmark = pytest.mark.usefixtures("threads_switch_often")
ARRAYS, SHAPE = 4, (2, 6)
columns = st.sampled_from([None, (0, 2), (1, 4), (3, 6), (4, 5), (2, 2)])
calls = st.tuples(
    st.sampled_from(list(MODES)),
    st.permutations(range(ARRAYS)),
    columns,
    columns,
    st.integers(0, 9),
)
actions = st.lists(calls | st.sampled_from([0, 1, 2, 5, 40]), min_size=1, max_size=5)


@pytest.fixture(autouse=True)
def barriers_are_common(monkeypatch):
    monkeypatch.setattr(barriers, "_MANY", 1)


def arguments(arrays, call):
    kind, order, *cuts, shift = call
    pairs = zip(order, cuts, strict=False)
    data = [arrays[n] if cut is None else arrays[n][:, slice(*cut)] for n, cut in pairs]
    return *data, kind in ("change", "scratch"), float(shift)


def call_directly(models, call):
    kind, (source, target, *rest) = call[0], arguments(models, call)
    if kind in ("sum", "maximum"):
        private = np.empty(target.shape)
        mixer(kind, True)(source, private, *rest)
        (np.add if kind == "sum" else np.maximum)(target, private, out=target)
    else:
        mixer(kind, True)(source.copy() if kind == "scratch" else source, target, *rest)


def check(rt, codelet_of, captured, script):
    """`script` has ordinary calls, and numbers of passes to replay."""
    models = [np.arange(12.0).reshape(SHAPE) + n for n in range(ARRAYS)]
    handles = [rt.register(model.copy()) for model in models]
    with rt.capture() as graph:
        for call in captured:
            rt.submit(codelet_of(call), *arguments(handles, call))
    for action in script:
        if isinstance(action, int):
            graph.replay(action)
        else:
            rt.submit(codelet_of(action), *arguments(handles, action))
        for call in captured * action if isinstance(action, int) else [action]:
            call_directly(models, call)
    for handle, model in zip(handles, models, strict=True):
        np.testing.assert_array_equal(handle.get(), model)
    rt.wait_all()
    return graph


@pytest.mark.parametrize("bodies", ["python", "native", "both", "sharing private arrays"])
def test_on_cpu_workers(bodies, monkeypatch, tmp_path):
    monkeypatch.setattr(program.machine, "core_count", lambda: 4)
    if bodies == "sharing private arrays":
        monkeypatch.setattr(program, "_PRIVATE_BYTES", 0)

    def codelet_of(call):
        return mixer(call[0], call[-1] % 2 if bodies == "both" else bodies != "python")

    @settings(max_examples=settings().max_examples // 2)
    @given(st.lists(calls, min_size=1, max_size=12), actions)
    def replay(captured, script):
        graph = check(rt, codelet_of, captured, script)
        if bodies != "both":
            assert ("ordinary task" in str(graph)) == (bodies == "python")

    ncpu = 1 if bodies == "sharing private arrays" else 3
    with sd.Runtime(ncpu, 0, profiling=True, trace=tmp_path / "run.stardial") as rt:
        replay()
    profile = sd.profiling.load(tmp_path / "run.stardial")
    executed = [rt.profiler.worker_get_info(worker.id).executed_tasks for worker in rt.workers]
    assert [worker["task_count"] for worker in profile.report()["workers"]] == executed
    ends = {task.id: task.end_time for task in profile.tasks}
    assert all(ends[n] <= task.start_time for task in profile.tasks for n in task.dependencies)


@pytest.mark.parametrize("sched", ["prio", "lws", "dmda"])
def test_on_gpus_that_must_evict_and_cpu_workers_together(sched):
    def codelet_of(call):
        kind, shift = call[0], call[-1]
        codelet, body = mixer(kind, True), mixer(kind, True)

        def launch(*args):
            stream = sd.current_stream()
            assert isinstance(stream, FakeStream)
            stream.enqueue(body, *args)

        return codelet.cuda(launch).options(where=["cpu", "cpu", "cuda", "any"][shift % 4])

    @settings(max_examples=settings().max_examples // 3)
    @given(st.lists(calls, min_size=1, max_size=6), actions)
    def replay(captured, script):
        check(rt, codelet_of, captured, script)

    devices = [FakeDevice(capacity=4 * 512, seed=seed) for seed in range(2)]
    with runtime_on(devices, ncpu=2, sched=sched) as rt:
        replay()
    assert [device.allocated for device in devices] == [0, 0]
    assert all(device.uploaded and device.downloaded for device in devices)


@pytest.mark.parametrize("share_on_gpu", [6, 10])
def test_in_cuda_graphs_among_ordinary_tasks(share_on_gpu, tmp_path):
    def codelet_of(call):
        kind, shift = call[0], call[-1]
        codelet, body = mixer(kind, True), mixer(kind, True)

        def launch(*args):
            sd.current_stream().enqueue(body, *args)
            return "no capture" if shift == 5 else None

        return codelet.cuda(launch).options(where="cuda" if shift < share_on_gpu else "cpu")

    @given(st.lists(calls, min_size=1, max_size=12), actions)
    def replay(captured, script):
        check(rt, codelet_of, captured, script)

    device = FakeDevice(seed=0)
    with runtime_on([device], ncpu=2, trace=tmp_path / "run.stardial") as rt:
        replay()
    assert device.graph_launches > 100
    assert device.allocated == 0
    profile = sd.profiling.load(tmp_path / "run.stardial")
    executed = [rt.profiler.worker_get_info(worker.id).executed_tasks for worker in rt.workers]
    assert [worker["task_count"] for worker in profile.report()["workers"]] == executed
