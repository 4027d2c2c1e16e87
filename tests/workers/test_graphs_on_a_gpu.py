"""Bodies of Numba, CuPy, PyTorch and JAX in a replay on a real GPU: which are captured, and how."""

import functools
import os
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from kernels import add
from numba import cuda

import stardial as sd

pytestmark = pytest.mark.gpu
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
PASSES, SIZE = 12, 256
cp = torch = state = None


@pytest.fixture
def rt():
    with sd.Runtime(ncpu=1, ncuda=1, profiling=True) as runtime:
        yield runtime


@cuda.jit
def increment(x):
    x[cuda.grid(1)] += 1


def launch(x, stream=None):
    increment[1, SIZE, sd.current_stream() if stream is None else stream](x)


def compile_midway(x):
    launch(x)
    cuda.jit(lambda x: None)[1, 1, sd.current_stream()](x)


def numba_on_its_own_stream(x):
    launch(x, stream := cuda.stream())
    stream.synchronize()


def cupy_cache(x, read):
    if not hasattr(state, "ones"):
        state.ones = cp.ones(SIZE)
    x += state.ones
    if read:
        x.get()


def cupy_state(x):
    state.total = getattr(state, "total", 0) + cp.ones(SIZE)
    x[...] = state.total


def cupy_on_the_null_stream(x):
    with cp.cuda.Stream.null:
        x += 1


def torch_gradient(x):
    weights = torch.ones_like(x, requires_grad=True)
    (eye(x) @ weights).sum().backward()
    x += weights.grad


def torch_gradient_then_reading(x):
    if not hasattr(state, "weights"):
        state.weights = torch.ones_like(x, requires_grad=True)
    (state.weights * 1).sum().backward()
    x.sum().item()
    x += state.weights.grad
    state.weights.grad = None


def torch_state(x):
    state.total = getattr(state, "total", 0) + torch.ones_like(x)
    x.copy_(state.total)


def torch_on_the_default_stream(x):
    with torch.cuda.stream(torch.cuda.default_stream()):
        x += 1


def eye(x):
    return torch.eye(SIZE, dtype=x.dtype, device=x.device)


# Each body adds 1 to its array. The text is part of the reason why it cannot be captured.
BODIES = {
    "numba": (launch, None),
    "numba without a stream": (lambda x: launch(x, 0), None),
    "numba forall": (lambda x: increment.forall(SIZE, SIZE)(x), None),
    "numba compiling midway": (compile_midway, None),
    "numba copying on the device": (lambda x: [launch(x), state.spare.copy_to_device(x)], None),
    "numba reading": (lambda x: [launch(x), x.copy_to_host()], "copies between"),
    "numba reading an element": (lambda x: [launch(x), x[0]], "copies between"),
    "numba with a host array": (lambda x: [launch(x), launch(np.zeros(SIZE), 0)], "copies between"),
    "numba allocating": (lambda x: [launch(x), cuda.device_array(9)], "allocates"),
    "numba calling cupy": (lambda x: cp.add(x := cp.asarray(x), 1, out=x), None),
    "numba allocating through cupy": (lambda x: cupy_cache(cp.asarray(x), True), "through CuPy"),
    "numba synchronising": (lambda x: [launch(x), cuda.synchronize()], "waits for the GPU"),
    "numba on its own stream": (numba_on_its_own_stream, "a stream other than"),
    "cupy": (lambda x: cp.add(x, 1, out=x), None),
    "cupy with temporaries": (lambda x: cp.add(x, (x * 0 + 1).sum() / SIZE, out=x), None),
    "cupy with a numba kernel": (launch, None),
    "cupy with an fft": (lambda x: cp.add(x, cp.fft.fft(x * 0).real + 1, out=x), None),
    "cupy with a cache": (functools.partial(cupy_cache, read=False), None),
    "cupy with a cache, reading": (functools.partial(cupy_cache, read=True), "captur"),
    "cupy with state": (cupy_state, "keeps a device array"),
    "cupy with cublas": (lambda x: cp.add(cp.eye(SIZE) @ x, 1, out=x), "cuBLAS"),
    "cupy uploading": (lambda x: cp.add(x, cp.asarray(np.ones(SIZE)), out=x), ""),
    "cupy synchronising": (lambda x: [cp.add(x, 1, out=x), cp.cuda.Device().synchronize()], "capt"),
    "cupy on the null stream": (cupy_on_the_null_stream, "a stream other than"),
    "torch": (lambda x: x.add_(1), None),
    "torch with cublas": (lambda x: x.copy_(eye(x) @ eye(x) @ x + 1), None),
    "torch with a gradient": (torch_gradient, None),
    "torch with a numba kernel": (launch, None),
    "torch with state": (torch_state, "keeps a device array"),
    "torch reading": (lambda x: x.add_(1).sum().item(), "captur"),
    "torch reading after a gradient": (torch_gradient_then_reading, "captur"),
    "torch with random numbers": (lambda x: x.add_(torch.rand_like(x) < 2), ""),
    "torch on the default stream": (torch_on_the_default_stream, "a stream other than"),
}


@pytest.mark.parametrize("name", BODIES)
def test_a_body_gives_the_same_results_whether_or_not_it_is_captured(rt, name):
    (body, obstacle), arrays, calls = BODIES[name], name.split()[0], []
    library = pytest.importorskip("cupy" if "cupy" in name else arrays)
    globals().update(
        cp=library, torch=library, state=SimpleNamespace(spare=cuda.device_array(SIZE))
    )

    @sd.codelet(sd.RW, where="cuda", arrays=arrays, name=name)
    def call(x):
        calls.append(0)
        body(x)

    x, other = rt.register(np.zeros(SIZE)), rt.register(np.zeros((2, 2)))
    with rt.capture() as graph:
        rt.submit(add, other, 1)
        rt.submit(call, x)
    graph.replay(PASSES).result()
    print(graph)
    np.testing.assert_array_equal(x.get(), PASSES)
    np.testing.assert_array_equal(other.get(), PASSES)
    way = str(graph).splitlines()[2]
    if obstacle is None:
        assert way.endswith("runs in a CUDA graph.")
        assert len(calls) == (1 if arrays == "numba" else 2 + ("cache" in name))
    else:
        assert obstacle in way.partition("runs as an ordinary task, because ")[2]
        assert len(calls) >= PASSES
    rt.submit(call, x)
    np.testing.assert_array_equal(x.get(), PASSES + 1)


def test_jax_runs_as_an_ordinary_task(rt):
    pytest.importorskip("jax")
    x = rt.register(np.zeros((2, 2)))
    with rt.capture() as graph:
        rt.submit(add, x, 1)
        rt.submit(sd.codelet(sd.RW, where="cuda", arrays="jax")(lambda x: x + 1), x)
    graph.replay(5)
    np.testing.assert_array_equal(x.get(), 10)
    assert "JAX launches its work from threads of its own" in str(graph)


@pytest.mark.parametrize("arrays", ["cupy", "torch"])
def test_temporaries_stay_reserved_for_the_graph(rt, arrays):
    library, kept = pytest.importorskip(arrays), []

    @sd.codelet(sd.RW, where="cuda", arrays=arrays)
    def step(x):
        x += x * 0 + 1

    @sd.codelet(sd.R, where="cuda", arrays=arrays)
    def take_memory(x):
        kept.extend(library.full_like(x, 7) for _ in range(20))

    x = rt.register(np.zeros(1 << 20))
    with rt.capture() as graph:
        rt.submit(step, x)
    graph.replay(3).result()
    rt.release_memory()
    rt.submit(take_memory, x)
    graph.replay(3)
    np.testing.assert_array_equal(x.get(), 6)
    assert all(bool((array == 7).all()) for array in kept)


def test_another_thread_may_use_the_default_stream_during_a_capture(rt):
    cupy, results = pytest.importorskip("cupy"), []

    def elsewhere():
        results.append(float(cupy.arange(1 << 22).sum()))
        cupy.get_default_memory_pool().free_all_blocks()

    @sd.codelet(sd.RW, where="cuda")
    def body(x):
        launch(x)
        (thread := threading.Thread(target=elsewhere)).start()
        thread.join()

    x = rt.register(np.zeros(SIZE))
    with rt.capture() as graph:
        rt.submit(body, x)
    graph.replay(5)
    np.testing.assert_array_equal(x.get(), 5)
    assert results == [(1 << 21) * ((1 << 22) - 1)]


def test_a_capture_that_another_thread_interrupts_is_tried_again(rt):
    from stardial.profiling._probes.devices.driver import context_of, cu

    calls = []

    def synchronise():
        cu.cuCtxSetCurrent(context_of(0))
        cu.cuCtxSynchronize()

    @sd.codelet(sd.RW, where="cuda")
    def body(x):
        launch(x)
        calls.append(thread := threading.Thread(target=None if calls else synchronise))
        thread.start()
        thread.join()
        launch(x)

    x = rt.register(np.zeros(SIZE))
    with rt.capture() as graph:
        rt.submit(body, x)
    graph.replay(5)
    np.testing.assert_array_equal(x.get(), 10)
    assert len(calls) == 3
    assert "runs in a CUDA graph" in str(graph)


def test_a_replay_is_watched_for_preemption():
    with sd.Runtime(ncpu=1, ncuda=1, profiling=True, preemption="on") as rt:
        x = rt.register(np.zeros(SIZE))
        with rt.capture() as graph:
            rt.submit(sd.codelet(sd.RW, where="cuda")(compile_midway), x)
        graph.replay(10_000)
        np.testing.assert_array_equal(x.get(), 10_000)
        assert "runs in a CUDA graph" in str(graph)
        assert rt.profiler.worker_get_info(1).preempted_time is not None
