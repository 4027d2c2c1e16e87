"""The activity probe on a real GPU: whole programs, kernel times of tasks, and other probes."""

import time

import numpy as np
import pytest
from support import ROOT, VISIBLE, python

import stardial as sd
from stardial import profiling

pytestmark = pytest.mark.gpu
PROGRAM = ROOT / "tests" / "programs" / "gpu_libraries.py"
MS = 1_000_000


def run(tmp_path, *program):
    done = python("-m", "stardial", "run", "-o", tmp_path / "p", *program, **VISIBLE)
    assert done.returncode == 0, done.stderr
    return done.stdout, profiling.load(tmp_path / "p").report()


def launches_by_comment(gpu):
    counts = {}
    for line in (line for kernel in gpu["kernels"] for line in kernel["lines"]):
        comment = line["text"].partition("# ")[2]
        counts[comment] = counts.get(comment, 0) + line["count"]
    return counts


@pytest.mark.parametrize("where", ["with_cupy", "in_forked_child"])
def test_each_operation_has_its_line_and_the_sums_are_exact(tmp_path, where):
    _, report = run(tmp_path, PROGRAM, where)
    (gpu,) = report["gpus"]
    assert (gpu["kernel_count"], gpu["copy_count"], gpu["memset_count"]) == (12, 2, 1)
    assert launches_by_comment(gpu) == {"launch": 7, "graph": 5}
    copies = {c["text"].partition("# ")[2]: (c["kind"], c["host_memory"]) for c in gpu["copies"]}
    assert copies == {"pageable": ("upload", "pageable"), "pinned": ("download", "pinned")}
    assert sum(gpu["states"].values()) == gpu["span_ns"]
    assert sum(gpu["idle"].values()) == gpu["states"]["idle"]
    assert [each for each in report["unrecorded"] if each["what"] != "samples"] == []


def test_pytorchs_backward_pass_loader_and_own_profiler_all_work(tmp_path):
    pytest.importorskip("torch")
    printed, report = run(tmp_path, PROGRAM, "with_torch")
    assert printed == f"{12.0 * 256 * 256} True\n"
    launches = launches_by_comment(report["gpus"][0])
    assert min(launches["forward"], launches["backward"]) >= 6
    assert sum(launches.values()) == report["gpus"][0]["kernel_count"]
    assert "PyTorch's profiler took over CUPTI" in [e["reason"] for e in report["unrecorded"]]


def test_jaxs_kernels_get_the_line_that_asked_for_them(tmp_path):
    pytest.importorskip("jax")
    assert launches_by_comment(run(tmp_path, PROGRAM, "with_jax")[1]["gpus"][0])["jax"] == 4


def test_recording_does_not_start_cuda(tmp_path):
    (script := tmp_path / "plain.py").write_text(
        "import ctypes, time; time.sleep(0.3); count = ctypes.c_int()\n"
        "print(ctypes.CDLL('libcuda.so.1').cuDeviceGetCount(ctypes.byref(count)))"
    )
    printed, report = run(tmp_path, script)
    assert (printed, report["gpus"]) == ("3\n", [])  # CUDA_ERROR_NOT_INITIALIZED


def test_a_tasks_kernel_time_is_only_the_time_in_which_its_kernels_ran(tmp_path):
    import preemption

    def body(x, launches, length, pause=0):
        for _ in range(launches):
            preemption.churn[1, 32, sd.current_stream()](x, length)
        time.sleep(pause)

    codelet = sd.codelet(sd.RW, where="cuda")(body)
    with sd.Runtime(ncpu=0, ncuda=1, trace=tmp_path / "p", preemption="on") as rt:
        x = rt.register(np.zeros(32, np.float32))
        cases = (1, 1), (1, 5_000_000), (500, 1), (0, 0, 0.02)
        tasks = []
        for case in cases:  # one at a time, or the tiny kernels would queue up behind the long one
            tasks.append(rt.submit(codelet, x, *case))
            tasks[-1].result()
        infos = [task.profiling_info for task in tasks]
        worker = rt.profiler.worker_get_info(0)
    times = [info.kernel_time.ns for info in infos]
    _, long, tiny, asleep = (
        t / (i.end_time - i.start_time).ns for t, i in zip(times, infos, strict=True)
    )
    assert (long > 0.95, 0 < tiny < 0.3, asleep) == (True, True, 0)
    assert worker.kernel_time.ns == sum(times)
    profile = profiling.load(tmp_path / "p")
    assert [task.kernel_time.ns for task in profile.tasks] == times
    assert profile.report()["gpus"][0]["kernel_count"] == 502  # The sentinel is left out.


def test_a_line_that_waits_for_the_gpu_and_the_gpus_peak_memory_are_seen(tmp_path):
    (script := tmp_path / "waits.py").write_text("""
import cupy
spin = cupy.RawKernel(
    'extern "C" __global__ void spin() { for (long t = clock64(); clock64() - t < 1e9;); }', "spin"
)
held = cupy.empty(2 << 30, cupy.uint8)
spin((1,), (1,), ())
cupy.cuda.Device().synchronize()  # waits
""")
    _, report = run(tmp_path, script)
    (line,) = (line for line in report["lines"] if line["text"].endswith("# waits"))
    assert line["states"]["gpu_wait"] == pytest.approx(report["gpus"][0]["busy_ns"], rel=0.1)
    (memory,) = report["memory"]["gpus"]
    assert memory["peak_bytes"] > 2 << 30
    assert memory["peak_bytes"] < 3 << 30 or memory["caveat"]
