"""The kernel probes on a real GPU, with kernels whose figures are known beforehand.

They run last. A process that has used these probes keeps the GPU's sampling hardware, and can no
longer record kernels that run at the same time.
"""

import ctypes
import importlib.util
import inspect
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from live_control import start_up_file, take_measurements
from numba import cuda
from support import ROOT, VISIBLE, eventually, python

import stardial as sd
from stardial import profiling
from stardial.profiling import KernelMetrics, StallSampler
from stardial.profiling._probes.cupti import kernel_structures, library

pytestmark = [pytest.mark.gpu, pytest.mark.last]
N = 1 << 20
LINEINFO = {} if os.getenv("NUMBA_ENABLE_CUDASIM") else {"lineinfo": True}


@cuda.jit
def copy(out, x, stride):
    i = cuda.grid(1)
    out[i] = x[i * stride]


@cuda.jit
def branch(out, by_lane):
    i = cuda.grid(1)
    x = out[i]
    if (cuda.threadIdx.x if by_lane else cuda.blockIdx.x) % 2:
        for _ in range(out.size >> 18):
            x = x * x + np.float32(1)
    out[i] = x


@cuda.jit(**LINEINFO)
def gather(out, x, at):
    i = cuda.grid(1)
    place = (i * 7919 + at) * 104729 % x.size
    value = x[place]  # planted
    out[i] = value + value  # its first use


@pytest.fixture(scope="module")
def arrays():
    return cuda.to_device(np.zeros(N, np.float32)), cuda.to_device(np.ones(64 * N, np.float32))


def test_the_command_on_an_unmodified_program():
    """This test comes first, before this process takes the GPU's only PC sampler."""
    done = python("-m", "stardial", "kernels", "--json", ROOT / "examples" / "gather.py", **VISIBLE)
    assert (done.returncode, done.stderr) == (0, "")
    (kernel,) = json.loads(done.stdout.splitlines()[-1])["kernels"]
    assert kernel["stalls"]["reasons"][0]["reason"] == "long_scoreboard"
    assert 0 < kernel["coalescence"] < 0.5
    assert (kernel["timing"]["count"], kernel["timing"]["slowed_by"]) == (4, None)


def test_activity_is_recorded_beside_the_sampler_and_the_metrics(tmp_path):
    program = ROOT / "tests" / "programs" / "probed_kernels.py"
    done = python("-m", "stardial", "run", "-o", tmp_path / "p", program, **VISIBLE)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert found["sectors"] == [2 * (4 << 22) // 32] * 4  # One array is read and one is written.
    assert found["samples"] > 0
    report = profiling.load(tmp_path / "p").report()
    assert report["gpus"][0]["kernel_count"] == 8
    assert [each for each in report["unrecorded"] if each["what"] != "samples"] == []


def test_a_runtime_times_its_kernels_while_it_counts_their_instructions(tmp_path):
    program = ROOT / "tests" / "programs" / "probed_tasks.py"
    settings = {"STARDIAL_PROBES": "stalls,metrics", "STARDIAL_PREEMPTION": "off"}
    done = python(program, tmp_path / "p", **VISIBLE, **settings)
    assert (done.returncode, done.stdout) == (0, "20.0\n"), done.stderr
    profile = profiling.load(tmp_path / "p")
    assert [task.kernel_time.ns > 0 for task in profile.tasks] == [True] * 20
    (kernel,) = profile.report()["kernels"]
    assert (kernel["coalescence"], kernel["stalls"] is not None) == (1, True)
    assert (kernel["timing"]["count"], kernel["timing"]["slowed_by"]) == (20, None)


def test_preemption_is_still_measured_while_instructions_are_counted(tmp_path):
    program = ROOT / "tests" / "programs" / "probed_tasks.py"
    settings = {"STARDIAL_PROBES": "metrics", "STARDIAL_PREEMPTION": "on"}
    done = python(program, tmp_path / "p", **VISIBLE, **settings)
    assert (done.returncode, done.stdout) == (0, "20.0\n"), done.stderr
    profile = profiling.load(tmp_path / "p")
    assert profile.tasks[-1].preempted_time is not None
    assert "STARDIAL_PREEMPTION=off" in profile.report()["unrecorded"][0]["reason"]


def test_coalescence_instructions_and_divergence(arrays):
    out, x = arrays
    with KernelMetrics() as metrics:
        for blocks, stride in ((N // 256, 1), (N // 256, 32), (N // 512, 1)):
            copy[blocks, 256](out, x, stride)
        for by_lane in (True, False):
            branch[N // 256, 256](out, by_lane)
    dense, strided, half, by_lane, by_block = metrics.launches
    warps = N // 32
    assert [(k.counts["global_accesses"], k.counts["cache_lines"]) for k in (dense, strided)] == [
        (2 * warps, 2 * warps),
        (2 * warps, 33 * warps),
    ]
    # A warp needs 4 sectors to read and 4 to write; with the stride it reads 32.
    assert (dense.coalescence, strided.coalescence) == (1, (4 + 4) / (32 + 4))
    assert dense.counts["sectors"] == 2 * N * 4 // 32
    assert dense.instructions == 2 * half.instructions
    assert dense.counts["thread_instructions"] == 32 * dense.instructions
    assert 0 < dense.counts["warp_instructions_on"] <= dense.instructions
    assert by_lane.divergence > by_block.divergence == 0


@pytest.mark.parametrize(
    ("threads", "shared", "limit"),
    [
        (32, 0, "blocks per SM"),
        (256, 0, "none"),
        (768, 0, "block size"),
        (64, 40_000, "shared memory"),
    ],
)
def test_occupancy_matches_the_drivers_calculator(arrays, threads, shared, limit):
    with KernelMetrics("occupancy") as metrics:
        copy[1, threads, 0, shared](*arrays, 1)
    (kernel,) = copy.overloads.values()
    context, (launch,) = cuda.current_context(), metrics.launches
    blocks = context.get_active_blocks_per_multiprocessor(
        kernel.library.get_cufunc(), threads, shared
    )
    assert launch.occupancy == blocks * threads / context.device.MAX_THREADS_PER_MULTIPROCESSOR
    assert (launch.occupancy_limit, launch.shared_memory) == (limit, shared)


def test_a_planted_gather_is_the_top_line(arrays):
    gather[N // 256, 256](*arrays, 0)  # loaded before the sampler starts
    with StallSampler(1024) as sampler:
        for at in range(3):
            gather[N // 256, 256](*arrays, at)
        copy[N // 256, 256](*arrays, 1)
    found, plain = sampler.kernels
    lines, first = inspect.getsourcelines(gather.py_func)
    assert re.search("planted|first use", lines[found.lines[0].line - first])
    assert (found.lines[0].file, found.stalls[0].reason) == (__file__, "long_scoreboard")
    assert (
        sum(stall.samples for stall in found.stalls) == found.total_samples - found.dropped_samples
    )
    assert all(stall.latency_samples <= stall.samples for stall in found.stalls)
    assert (found.launches, found.period, plain.lines) == (3, 1024, ())
    assert ("# planted" in str(sampler), "lineinfo=True" in str(sampler)) == (True, True)


def test_other_libraries_kernels_and_graphs():
    import cupy

    x, stream = cupy.ones((1024, 1024), np.float32), cupy.cuda.Stream(non_blocking=True)
    with StallSampler() as sampler, KernelMetrics() as metrics:
        for _ in range(2):
            y = (x + x) @ x
        with stream:
            stream.begin_capture()
            cupy.add(x, x, out=x)
            stream.end_capture().launch()
    stream.synchronize()
    assert (float(y[0, 0]), float(x[0, 0]), len(sampler.kernels)) == (2048, 2, 2)
    add, gemm, graph = metrics.launches[2:]
    assert (add.function.startswith("cupy_add"), add.coalescence) == (True, 1)
    assert gemm.counts["thread_instructions"] > 1024**3
    assert gemm.occupancy_limit == "registers"
    assert "launch them directly" in graph.unavailable["instructions"]


@pytest.mark.parametrize("probes", ["metrics", "stalls,metrics"])
def test_a_hundred_alternating_tasks_each_get_their_own_figures(tmp_path, probes):
    @sd.codelet(sd.RW, sd.R, where="cuda")
    def strided(out, x, stride, blocks):
        copy[blocks, 256, sd.current_stream()](out, x, stride)

    @sd.codelet(sd.RW, sd.R, where="cuda")
    def random(out, x):
        gather[N // 256, 256, sd.current_stream()](out, x, 0)

    with sd.Runtime(
        0, 1, probes=probes, probe_share=1, preemption="on", trace=tmp_path / "p"
    ) as rt:
        out, x = rt.register(np.zeros(N, np.float32)), rt.register(np.ones(64 * N, np.float32))
        for n in range(50):
            rt.submit(strided, out, x, 32, 2000 + n)
            rt.submit(random, out, x)
    assert (out.get() == 2).all()
    profile = profiling.load(tmp_path / "p")
    for n, task in enumerate(profile.tasks):
        (launch,) = task.launches
        assert (task.instrumented, launch.function) == (True, ("copy", "gather")[n % 2])
        if "stalls" in probes and n // 2 % 2 == 0:
            assert {pc.function for pc in launch.stalls.pcs} == {launch.name}
        else:
            assert launch.counts["sectors"] == (N // 32 if n % 2 else 8 * (2000 + n // 2)) * 36
    assert ("# planted" in str(profile.report())) == ("stalls" in probes)


def test_live_control_beside_the_sentinel(tmp_path, monkeypatch, arrays):
    start_up_file(tmp_path, monkeypatch)
    body = sd.codelet(where="cuda")(lambda: copy[4096, 256, sd.current_stream()](*arrays, 32))
    with sd.Runtime(0, 1, preemption="on") as rt:
        for orders, expected in (("2", ["2:6.06\n"]), ("", []), ("1,2", ["1:100.00\n2:6.06\n"])):
            (tmp_path / "orders").write_text(f"{os.getpid()}:{orders}")
            eventually(lambda: len(rt._components.pool._live.metrics) == (len(orders) + 1) // 2)  # noqa: B023
            tasks = [rt.submit(body) for _ in range(20)]
            rt.wait_all()
            assert take_measurements(tmp_path) == expected
            assert tasks[-1].profiling_info.preempted_time.ns == 0


def test_a_program_survives_another_process_having_the_sampler(arrays):
    with StallSampler():
        copy[1, 32](*arrays, 1)
        program = ROOT / "examples" / "gather.py"
        done = python("-m", "stardial", "kernels", "--stalls", program, **VISIBLE)
    assert (done.returncode, done.stdout) == (0, f"sum = {1 << 24}\n"), done.stderr
    assert "another process has" in done.stderr


@pytest.mark.parametrize(
    ("obstacle", "recording", "told"),
    [
        ("claimed", "recorded", "another process has"),
        ("busy", "recorded", "another process has"),
        ("lost", "recorded", "CUPTI"),
        ("lost", "unrecorded", "CUPTI"),
    ],
)
def test_a_block_survives_another_process_having_the_sampler(
    arrays, tmp_path, obstacle, recording, told
):
    with StallSampler():
        copy[1, 32](*arrays, 1)
        program = ROOT / "tests" / "programs" / "sampler_taken.py"
        done = python(program, obstacle, recording, tmp_path / "p", **VISIBLE)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert (found["value"], told in found["reason"]) == (3, True), found
    if recording == "recorded":
        report = profiling.load(tmp_path / "p").report()
        missing = [each["reason"] for each in report["unrecorded"] if each["what"] == "activity"]
        assert len(missing) == (obstacle == "lost")
        assert missing or report["gpus"][0]["kernel_count"] == 3


def test_another_subscriber_is_named():
    other, callback = ctypes.c_void_p(), ctypes.CFUNCTYPE(None)(lambda: None)
    library.call("Subscribe", ctypes.byref(other), callback, None)
    try:
        with pytest.raises(profiling.ProbeUnavailable, match="another profiler"):
            StallSampler().start()
    finally:
        library.call("Unsubscribe", other)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_the_structures_match_cuptis_headers(tmp_path):
    wheels = importlib.util.find_spec("nvidia").submodule_search_locations
    include = next(
        path.parent for wheel in wheels for path in Path(wheel).rglob("cupti_pcsampling.h")
    )
    headers = "cupti", "cupti_pcsampling", "cupti_sass_metrics", "cupti_target"
    lines = [f"#include <{header}.h>" for header in headers]
    for name, structure in library.STRUCTURES.items():
        for field, _ in structure._fields_:
            ours = getattr(structure, field)
            size = f"sizeof((({name} *)0)->{field}) == {ours.size}"
            lines += [f"static_assert(offsetof({name}, {field}) == {ours.offset} && {size});"]
        for macro in (
            (f"{name}Size", f"{name}_STRUCT_SIZE") if "ize" in structure._fields_[0][0] else ()
        ):
            said = getattr(library.sized(structure), structure._fields_[0][0])
            lines += [f"#ifdef {macro}", f"static_assert({macro} == {said});", "#endif"]
    for structure in (
        kernel_structures.PcData,
        kernel_structures.Attribute,
        kernel_structures.MetricConfig,
        kernel_structures.MetricData,
    ):  # in arrays
        lines += [f"static_assert(sizeof({structure.__name__}) == {ctypes.sizeof(structure)});"]
    (source := tmp_path / "check.cpp").write_text("\n".join(lines))
    compiled = subprocess.run(
        ["nvcc", "-c", f"-I{include}", source], cwd=tmp_path, capture_output=True
    )
    assert (compiled.returncode, compiled.stderr) == (0, b"")
