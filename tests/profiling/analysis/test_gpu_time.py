"""A GPU's states, idle causes and findings, on schedules whose right answers are known."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_traces import AUTOGRAD, MAIN, Trace, imported

US = 1000
STEPS = st.tuples(
    st.sampled_from(["kernel", "copy", "cudaStreamSynchronize", "cudaMalloc", "cudaFree"]),
    st.sampled_from([0, 1, 30, 500]),  # the pause before it
    st.sampled_from([0, 1, 10, 700]),  # its duration
    st.sampled_from([MAIN, AUTOGRAD]),
)


def findings(folder, trace):
    found = imported(folder, trace).report()["findings"]
    return {finding["kind"]: finding["cost_ns"] // US for finding in found}


@settings(max_examples=40)
@given(st.lists(STEPS, max_size=25))
def test_the_states_equal_a_count_of_the_microseconds(tmp_path_factory, steps):
    trace, now, covered = Trace(), 0, {"kernel": set(), "copy": set()}
    for kind, pause, duration, thread in [("kernel", 0, 1, MAIN), *steps]:
        now += pause
        if kind == "kernel":
            trace.kernel(now, duration, thread=thread, stream=thread)
            covered[kind].update(range(now + 5, now + 5 + duration))
        elif kind == "copy":
            trace.copy("HtoD (Pageable -> Device)", now, duration, 1 << 20)
            covered[kind].update(range(now + 2, now + 2 + duration))
        else:
            trace.call(kind, now, duration, thread)
        now += 4
    report = imported(tmp_path_factory.mktemp("trace"), trace).report()
    (gpu,) = report["gpus"]
    assert gpu["states"]["kernel"] == len(covered["kernel"]) * US
    assert gpu["states"]["copy"] == len(covered["copy"] - covered["kernel"]) * US
    assert sum(gpu["states"].values()) == gpu["span_ns"]
    assert sum(gpu["idle"].values()) == gpu["states"]["idle"]
    assert min(gpu["idle"].values()) >= 0
    assert all(finding["cost_ns"] <= report["wall_ns"] for finding in report["findings"])


def test_allocating_in_every_step_costs_all_steps_but_the_first(tmp_path):
    trace = Trace()
    for start in range(0, 20_000, 2000):
        trace.span("cpu_op", "aten::empty", start, 2000)
        trace.kernel(start, 495)
        trace.call("cudaFree", start + 500, 1000)
        trace.call("cudaMalloc", start + 1500, 499)
    trace.kernel(20_000)
    assert findings(tmp_path, trace)["gpu_allocation"] == 9 * 1505


def test_the_frees_with_which_a_library_starts_up_are_start_up(tmp_path):
    trace = Trace()
    trace.kernel(0)
    trace.span("cpu_op", "aten::conv2d", 10, 60_100)
    for start in range(15, 60_000, 10_000):
        trace.call("cudaFree", start, 10_000)
    trace.kernel(60_015)
    assert findings(tmp_path, trace) == {"compilation": 60_000}


def test_a_small_grid_costs_the_share_of_the_gpu_that_it_leaves_unused(tmp_path):
    trace = Trace()
    trace.kernel(0, 108_000, grid=[2, 1, 1])
    trace.call("cudaDeviceSynchronize", 5, 108_010)
    assert findings(tmp_path, trace) == {"small_grid": 106_000}


def test_a_small_grid_beside_another_kernel_costs_nothing(tmp_path):
    trace = Trace()
    trace.kernel(0, 108_010, stream=8)
    trace.kernel(5, 108_000, grid=[2, 1, 1])
    trace.call("cudaDeviceSynchronize", 10, 108_010)
    assert findings(tmp_path, trace) == {}


@pytest.mark.parametrize(("slow", "kind"), [("add", "launch_bound"), ("randperm", "host_bound")])
def test_short_pauses_are_launching_only_in_the_code_that_launches(tmp_path, slow, kind):
    trace = Trace()
    trace.span("python_function", "train.py(3): fit", 0, 30_000)
    for start in range(0, 30_000, 300):
        trace.span("cpu_op", f"aten::{slow}", start + 1, 280)
        trace.span("cpu_op", "aten::add", start + 286, 12)
        trace.kernel(start + 290)
    (finding,) = imported(tmp_path, trace).report()["findings"]
    assert finding["kind"] == kind
    assert finding["cost_ns"] == pytest.approx(99 * 290_000, rel=0.05)
