"""What a capture records and refuses, and what `print(graph)` says."""

import gc
import sys
import threading
import weakref

import kernels
import numba
import numpy as np
import pytest
import scipy.sparse
from native_bodies import count_up, native
from support import add, fill, occupy, total

import stardial as sd
from stardial._core.replay import order


def test_a_capture_runs_nothing_and_fixes_the_other_arguments(rt):
    x = rt.register(np.zeros(2))
    with rt.capture() as graph:
        for amount in (1, 10):
            task = rt.submit(add, x, amount=amount)
    assert (len(graph), x.get().tolist(), repr(task)) == (2, [0, 0], "<Task 'add' captured>")
    assert graph.replay(3).result() is None
    graph.replay(0), graph.replay()
    assert x.get().tolist() == [44, 44]
    with pytest.raises(sd.StardialError, match="'add' was captured, so it has no result"):
        task.result()
    with pytest.raises(ValueError, match="'add' was captured"):
        rt.submit(print, task)


def test_an_empty_graph(rt):
    with rt.capture() as graph:
        pass
    assert graph.replay(10**15).result() is None


def test_other_threads_submit_as_usual_meanwhile(rt):
    x = rt.register(np.zeros(1))
    with rt.capture() as graph:
        thread = threading.Thread(target=rt.submit, args=(add, x))
        thread.start(), thread.join()
    assert (len(graph), x.get()[0]) == (0, 1)


def test_results_pass_between_captured_tasks_and_come_from_earlier_ones(rt):
    x, seen = rt.register(np.ones(1)), []
    gate = occupy(rt, x)
    ten, tens = rt.submit(sd.codelet(sd.R)(lambda _: 10), x), rt.submit(np.full, 1, 10.0)
    with rt.capture() as graph:
        rt.submit(add, x, amount=rt.submit(total, x))
        rt.submit(add, x, ten)
        rt.submit(sd.codelet(sd.RW, sd.R)(lambda a, b: seen.append(a[0] + b[0])), tens, x)
    replay = graph.replay(2)
    after = rt.submit(lambda _: seen.copy(), replay)
    gate.open()
    assert after.result() == [22, 44]


def test_each_execution_gets_its_own_lists(rt):
    handles, lengths = [rt.register(np.zeros((1, 1))) for _ in range(2)], []

    @sd.codelet(sd.RW[...])
    def consume(arrays):
        lengths.append(len(arrays))
        arrays.pop()

    for beside_native in (False, True):
        with rt.capture() as graph:
            rt.submit(consume, handles)
            if beside_native:
                rt.submit(count_up, handles[0])
        graph.replay(2).result()
    assert lengths == [2] * 4


def test_a_graph_keeps_its_handles_and_lets_go_of_them(rt):
    host = np.zeros((1, 1))
    with rt.capture() as graph:
        rt.submit(count_up, rt.register(host))
    gc.collect()
    graph.replay(5).result()
    assert host[0, 0] == 5
    alive = weakref.ref(host)
    del graph, host
    rt.shutdown()
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (sd.Handle.unregister, "'x' has been unreg"),
        (lambda x: x.partition(1), "partitioned"),
    ],
)
def test_a_handle_that_is_gone(rt, change, message):
    x = rt.register(np.zeros(2), "x")
    with rt.capture() as graph:
        rt.submit(fill, x[:1], 1)
    change(x)
    with pytest.raises(sd.StardialError, match=message):
        graph.replay()


def test_data_cannot_be_used_as_if_the_captured_tasks_had_run(rt):
    x, summed = rt.register(np.zeros((1, 2)), "x"), rt.register(np.zeros((1, 1)))
    with rt.capture():
        rt.submit(total, x), rt.submit(add, x[:, :1]), rt.submit(kernels.add_up, summed, 1)
        assert x[:, 1:].get() == 0
        for use in (x.get, x.unregister, summed.get, x[:, 1:].acquire(sd.W).__enter__):
            with pytest.raises(sd.StardialError, match=r"cannot be accessed inside capture\(\)"):
                use()
    assert x.get().sum() == 0


def test_wait_all_warns_once_that_it_is_not_recorded(rt, caplog):
    x = rt.register(np.zeros(1))
    earlier = rt.submit(add, x)
    with rt.capture() as graph:
        other_thread = threading.Thread(target=rt.wait_all)
        other_thread.start(), other_thread.join()
        assert not caplog.messages
        for _ in range(2):
            rt.submit(add, x)
            rt.wait_all()
    graph.replay()
    rt.wait_all()
    (message,) = caplog.messages
    assert "wait_all() inside capture() is not recorded" in message
    assert (earlier.done(), x.get()[0]) == (True, 3)


def test_misuse(rt):
    with rt.capture() as graph:
        with pytest.raises(sd.StardialError, match="has not ended"):
            graph.replay()
        with pytest.raises(sd.StardialError, match="already inside capture"):
            rt.capture().__enter__()
    with rt.capture(), pytest.raises(sd.StardialError, match="a replay cannot be captured"):
        graph.replay()
    with pytest.raises(ValueError, match="not -1"):
        graph.replay(-1)
    with pytest.raises(TypeError, match="integer"):
        graph.replay(1e3)
    with pytest.raises(KeyError), rt.capture() as broken:
        raise KeyError
    assert "an exception interrupted" in str(broken)
    assert rt.submit(int).result() == 0
    rt.shutdown()
    for call in (graph.replay, rt.capture().__enter__):
        with pytest.raises(RuntimeError, match="shut down"):
            call()


def test_print_says_how_each_codelet_runs_and_why_not_faster():
    def body(x, extra=0):
        x[0, 0] += 1

    with sd.Runtime(ncpu=2, ncuda=0) as rt:
        x, matrix = rt.register(np.zeros((1, 1))), rt.register(scipy.sparse.eye_array(2).tocsr())
        with rt.capture() as graph:
            rt.submit(count_up, x), rt.submit(count_up, x)
            rt.submit(sd.codelet(sd.RW, name="plain")(body), x)
            rt.submit(sd.codelet(sd.RW, name="with_gil")(numba.njit(body)), x)
            rt.submit(sd.codelet(sd.RW, name="listed")(native(body)), x, [1])
            rt.submit(sd.codelet(sd.R, name="sparse")(native(body)), matrix)
            rt.submit(sd.codelet(sd.RW, name="untyped")(native(body)), x, object())
    slow = "(1 task) is called through Python from the native loop, because"
    assert str(graph).splitlines() == [
        "A graph of 7 tasks.",
        "  'count_up' (2 tasks) runs in the native loop, without the GIL.",
        f"  'plain' {slow} it is not compiled with numba.njit(nogil=True).",
        f"  'with_gil' {slow} it is compiled, but not with numba.njit(nogil=True).",
        f"  'listed' {slow} Numba would copy its list or set; pass a tuple or an array.",
        f"  'sparse' {slow} its data is not all plain arrays.",
        f"  'untyped' {slow} Numba cannot compile this call: Cannot determine Numba type of "
        "<class 'object'>.",
    ]


def test_what_keeps_a_whole_graph_from_the_native_loop(clock, gpu_runtime, monkeypatch):
    def way_of(rt, *more):
        x = rt.register(np.zeros((1, 1)))
        with rt.capture() as graph:
            rt.submit(count_up, x)
            for submit in more:
                submit(x)
        graph.replay(3)
        assert x.get() == 3 + 3 * len(more)
        return str(graph).splitlines()[1].partition("runs as an ordinary task, because ")[2]

    with sd.Runtime(ncpu=1, ncuda=0, clock=clock) as rt:
        assert way_of(rt) == "the native loop cannot read the runtime's own clock."
    with gpu_runtime() as rt:
        assert way_of(rt) == ""
        assert way_of(rt, lambda x: rt.submit(kernels.add, x, 1)).startswith("a GPU may run 'add'")
        takes_a_result = way_of(rt, lambda x: rt.submit(add, x, rt.submit(int, 1)))
        assert takes_a_result == "'add' takes the result of a task; pass a handle instead."
        monkeypatch.setitem(sys.modules, "stardial.workers._replay._native", None)
        assert way_of(rt) == "the native loop needs Linux, and a C compiler at installation."


def test_native_calls_take_what_a_direct_call_takes():
    @sd.codelet(sd.R[...], sd.RW)
    @native
    def gather(parts, out, *weights):
        for n, part in enumerate(parts):
            out[0] += weights[n] * part[0]
        return out.copy()

    @sd.codelet(sd.RW)
    @numba.njit("void(float64[:], float64, unicode_type)", nogil=True)
    def scale(out, factor, word="ab"):
        out[0] = out[0] * factor + len(word)

    with sd.Runtime(ncpu=2, ncuda=0) as rt:
        parts, out = [rt.register(np.full(1, n)) for n in (1.0, 2.0)], rt.empty(100_000)
        rt.submit(fill, out, 0)
        with rt.capture() as graph:
            rt.submit(gather, parts, out, 10, 100)
            rt.submit(scale, out=out, factor=2)
        graph.replay(2)
        assert str(graph).count("without the GIL") == 2
        assert out.get()[0] == (422 + 210) * 2 + 2


def test_cuda_tasks_keep_their_data_on_the_gpu_and_see_changes_between_replays(gpu_runtime):
    with gpu_runtime() as rt:
        x, y = (rt.register(np.ones((1, 2))) for _ in range(2))
        with rt.capture() as graph:
            rt.submit(kernels.gpu(kernels.axpy), x, y, 1)
            rt.submit(kernels.gpu(kernels.add_up), x[:, :1], 1)
        graph.replay(3).result()
        assert rt.profiler.bus_get_info(rt.profiler.bus_get_id(0, 1)).transferred_bytes == 32
        with x.acquire() as host:
            host *= 10
        graph.replay()
        assert y.get().tolist() == [[47, 14]]


@pytest.mark.parametrize("codelet", [count_up, add])
def test_many_readers_of_what_many_slices_write_need_few_edges(codelet):
    with sd.Runtime(ncpu=2, ncuda=0, profiling=True) as rt:
        x, sums = rt.register(np.zeros((100, 1))), []
        with rt.capture() as graph:
            for n in range(100):
                rt.submit(codelet, x[n : n + 1])
            for _ in range(100):
                rt.submit(sd.codelet(sd.R)(lambda array: sums.append(array.sum())), x)
        graph.replay(3)
    assert (len(graph), sums) == (200, [100] * 100 + [200] * 100 + [300] * 100)
    assert sum(rt.profiler.worker_get_info(n).executed_tasks for n in range(2)) == 600
    assert sum(map(len, order.predecessors(graph._plan.uses()))) == 400
