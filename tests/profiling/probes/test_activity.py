"""The activity probe's native code, driven by a fake CUPTI and by records from a real one."""

import ctypes
import json
import os
import struct
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest
from fake_device import FakeDevice, runtime_on
from support import PATIENCE, ROOT, eventually, python

import stardial as sd
from stardial import profiling
from stardial.profiling._accounting.kernel_time import time_of_each_task
from stardial.profiling._accounting.spans import Spans
from stardial.profiling._format.activity import LIBRARY_CODE, USER_CODE
from stardial.profiling._probes.activity import opening, probe
from stardial.profiling._probes.activity.code_owners import owner_of
from stardial.profiling._recording import kernel_timer

_native = pytest.importorskip("stardial.profiling._probes._native", reason="it needs a C compiler")
RECORDED = json.loads((ROOT / "tests" / "fixtures" / "cupti-records.json").read_text())


@pytest.fixture
def path(tmp_path):
    return tmp_path / "p"


def missing(path):
    entries = profiling.load(path).report()["unrecorded"]
    return [
        (each["what"], each["count"], each["reason"])
        for each in entries
        if each["what"] != "samples"
    ]


def user_frames(process, call):
    frames = process.stacks[call["stack"]]
    return [(frame.function, frame.text) for frame in frames if frame.file == __file__]


@pytest.mark.parametrize("version", RECORDED)
def test_the_records_of_a_real_gpu_are_decoded(cupti, path, version):
    with profiling.record(path):
        cupti.call("cuLaunchKernel")
        for record in map(bytearray.fromhex, RECORDED[version]):
            cupti.report(record, "on CUPTI's own clock" if record[0] == 10 else None)
            (start, end), now = struct.unpack_from("2Q", record, 16), time.monotonic_ns()
            struct.pack_into("2Q", record, 16, now, now + end - start)
            cupti.report(record, "nothing" if record[0] == 10 else None)
    process = profiling.load(path)._contents.processes[0]
    found = process.operations[["kind", "nbytes", "host_memory"]].tolist()
    assert found == [(0, 0, 0), (1, 1000, 0), (2, 1000, 1), (3, 1000, 2), (4, 500, 0)]
    shape = ["grid_x", "grid_y", "grid_z", "block_x", "block_y", "block_z"]
    assert process.operations[shape][0].tolist() == (3, 2, 1, 32, 4, 1)
    assert process.kernel_names[process.operations["name"][0]] == "nothing"
    assert process.status.dropped == 5
    durations = process.operations["end"] - process.operations["start"]
    assert ((durations > 500) & (durations < 20_000)).all()


def test_a_call_has_the_whole_stack_of_its_thread(cupti, path):
    def größe():
        yield cupti.launch()

    with profiling.record(path):
        list(größe())
    (process,) = profiling.load(path)._contents.processes
    assert user_frames(process, process.calls[0]) == [
        ("größe", "yield cupti.launch()"),
        ("test_a_call_has_the_whole_stack_of_its_thread", "list(größe())"),
    ]
    assert process.calls["thread"].tolist() == [threading.get_native_id()]
    assert process.call_of_operation.tolist() == [0]


def test_a_librarys_thread_works_for_the_line_that_waits_for_it(cupti, path):
    libc, thread = ctypes.PyDLL(None), ctypes.c_void_p()
    began, ended = threading.Lock(), threading.Lock()
    began.acquire(), ended.acquire()

    @ctypes.CFUNCTYPE(None, ctypes.c_void_p)
    def autograd(_):
        began.acquire()
        cupti.launch()
        ended.release()

    with profiling.record(path):
        libc.pthread_create(ctypes.byref(thread), None, autograd, None)
        began.release(), ended.acquire()  # backward
        ctypes.CDLL(None).pthread_join(thread, None)
    (process,) = profiling.load(path)._contents.processes
    (call,) = process.calls
    assert call["thread"] == threading.get_native_id()
    assert user_frames(process, call)[-1][1].endswith("# backward")


def test_uploads_of_the_same_bytes_have_the_same_fingerprint(cupti, path):
    arrays = [np.arange(1 << 16), np.arange(1 << 16), np.arange(1, 1 << 16), np.zeros(1 << 16)]
    with profiling.record(path):
        for array in arrays:
            arguments = ctypes.create_string_buffer(
                struct.pack("3P", 0, array.ctypes.data, array.nbytes)
            )
            cupti.call("cuMemcpyHtoD_v2", arguments=ctypes.addressof(arguments))
    first, same, other, zeros = profiling.load(path)._contents.processes[0].calls["fingerprint"]
    assert (first == same, first == other, zeros) == (True, False, 0)


def test_cupti_is_enabled_by_the_first_call_and_released_at_the_end(cupti, path):
    with profiling.record(path):
        assert (cupti.kinds, cupti.callbacks) == (set(), {126, 276, 307})
        cupti.launch()
        assert cupti.kinds == {1, 2, 10, 22}
    assert (cupti.kinds, cupti.callbacks, cupti.subscriber) == (set(), set(), None)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("cuda_started", [False, True])
def test_cupti_has_no_thread_at_a_fork_whose_child_can_use_a_gpu(cupti, path, cuda_started):
    with profiling.record(path):
        if cuda_started:
            cupti.launch()
        if (child := os.fork()) == 0:
            os._exit(cupti.has_a_thread)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == cuda_started
        cupti.launch()
    assert profiling.load(path).report()["gpus"][0]["kernel_count"] == 1 + cuda_started


def test_blocks_inside_one_another_each_get_their_own_kernels(cupti, path, tmp_path):
    with profiling.record(path):
        cupti.launch()
        with profiling.record(tmp_path / "inner"):
            cupti.launch()
        cupti.launch("stardial_sentinel")
        cupti.launch()
    reports = [profiling.load(each).report() for each in (path, tmp_path / "inner")]
    kernels = [[(k["name"], k["count"]) for k in r["gpus"][0]["kernels"]] for r in reports]
    assert kernels == [[("kernel", 3)], [("kernel", 1)]]


def test_dropped_records_are_counted(cupti, path):
    with profiling.record(path):
        cupti.dropped = 17
        cupti.launch()
    assert missing(path) == [("records", 17, "they came faster than they could be stored")]


@pytest.mark.parametrize(("silently", "told"), [(False, "999"), (True, "shut itself down")])
def test_after_a_fatal_error_cupti_is_left_alone_for_good(cupti, path, silently, told):
    for expected in (told, "shut itself down"):
        with profiling.record(path):
            cupti.launch()
            if not cupti.has_shut_down:
                with probe.subscription.flush_lock:
                    cupti.fail(silently)
        ((what, _, reason),) = missing(path)
        assert (what, expected in reason, cupti.crashes) == ("activity", True, [])


@pytest.mark.parametrize("launches_before", [0, 1])
def test_once_instructions_are_counted_kernels_are_recorded_one_at_a_time(
    cupti, path, tmp_path, caplog, launches_before
):
    with profiling.record(path):
        for _ in range(launches_before):
            cupti.launch()
        opening.allow_concurrent_kernels()
        opening.serialise_kernels()
        opening.serialise_kernels()
        cupti.launch()
        assert cupti.kinds == {1, 2, 3, 22}
    assert cupti.kinds == set()
    with profiling.record(later := tmp_path / "later"):
        cupti.launch()
        assert cupti.kinds == {1, 2, 3, 22}
    counts = [profiling.load(each).report()["gpus"][0]["kernel_count"] for each in (path, later)]
    assert (counts, missing(path), missing(later)) == ([launches_before + 1, 1], [], [])
    assert caplog.text.count("one at a time") == 1


@pytest.mark.parametrize("preemption", ["on", "off"])
def test_a_sentinel_ends_a_recording_that_runs_kernels_one_at_a_time(cupti, path, preemption):
    opening.serialise_kernels()
    cupti.started = True
    options = {"trace": path, "clock": time.monotonic_ns, "preemption": preemption}
    with runtime_on([FakeDevice()], ncpu=0, **options) as rt:
        task = rt.submit(sd.codelet(where="cuda")(lambda: cupti.launch() or 3 in cupti.kinds))
        assert task.result() == (preemption == "off")
    assert (task.profiling_info.kernel_time is None) == (preemption == "on")
    told = ["STARDIAL_PREEMPTION=off" in reason for _, _, reason in missing(path)]
    assert told == [True] * (preemption == "on")


def test_another_profiler_gets_cupti_and_the_report_says_from_when(cupti, path):
    with profiling.record(path):
        cupti.launch()
        cupti.make_way("PyTorch's profiler")
        assert cupti.subscriber is None
        cupti.launch()
    report = profiling.load(path).report()
    assert missing(path) == [("activity", None, "PyTorch's profiler took over CUPTI")]
    assert report["gpus"][0]["kernel_count"] == 1
    assert report["unrecorded"][0]["start_ns"] > report["gpus"][0]["start_ns"]


@pytest.mark.parametrize(
    ("obstacle", "reason"),
    [
        (lambda cupti, patch: setattr(cupti, "taken", True), "cuptiSubscribe answers 39"),
        (lambda cupti, patch: patch.setenv("NSYS_PROFILING_SESSION_ID", "1"), "Nsight Systems"),
        (lambda cupti, patch: patch.setenv("STARDIAL_ACTIVITY", "off"), "ACTIVITY setting is off"),
        (lambda cupti, patch: patch.setattr(opening, "native_module", lambda: None), "C compiler"),
    ],
)
def test_the_program_runs_unrecorded_and_the_report_says_why(
    cupti, path, monkeypatch, obstacle, reason
):
    obstacle(cupti, monkeypatch)
    with profiling.record(path):
        cupti.launch()
    ((what, _, why),) = missing(path)
    assert (what, reason in why, profiling.load(path).report()["gpus"]) == ("activity", True, [])


def test_a_task_gets_the_time_of_the_kernels_that_it_launched(cupti, path):
    @sd.codelet(where="cuda")
    def launch(*durations):
        for duration in durations:
            cupti.launch(duration=duration)
            time.sleep(0.001)

    cupti.started = True  # Otherwise one thread's first launch may overtake the other's set-up.
    with runtime_on(
        [FakeDevice()], ncpu=1, trace=path, clock=time.monotonic_ns, preemption="off"
    ) as rt:
        tasks = [rt.submit(launch, *durations) for durations in ((300, 400), (), (50,))]
        cupti.launch(duration=9999)  # This is no task's.
        on_cpu = rt.submit(abs, 1)
        rt.wait_all()
        assert [task.profiling_info.kernel_time.ns for task in tasks] == [700, 0, 50]
        assert [rt.profiler.worker_get_info(1).kernel_time.ns for _ in "12"] == [750, 0]
        for info in (on_cpu.profiling_info, rt.profiler.worker_get_info(0)):
            assert info.kernel_time is None
            assert "CUDA worker" in info.unavailable["kernel_time"]
    stored = [task.kernel_time for task in profiling.load(path).tasks]
    assert stored == [*map(profiling.Timespec, (700, 0, 50)), None]


@pytest.fixture
def timed_runtime(cupti):
    """A runtime whose only worker is a fake GPU, and whose kernels the fake CUPTI reports."""
    cupti.started = True
    with runtime_on([FakeDevice()], ncpu=0, clock=time.monotonic_ns, preemption="off") as rt:
        yield rt


def test_a_task_that_is_still_running_keeps_the_kernels_that_it_launched(cupti, timed_runtime):
    gates, launched = [threading.Event(), threading.Event()], []

    @sd.codelet(where="cuda")
    def launch(number, duration):
        cupti.launch(duration=duration)
        sd.current_stream().enqueue(gates[number].wait, PATIENCE)
        launched.append(number)

    tasks, times = [timed_runtime.submit(launch, *each) for each in enumerate((300, 400))], []
    eventually(lambda: len(launched) == 2)
    for gate, task in zip(gates, tasks, strict=True):
        gate.set()
        task.result(PATIENCE)
        times.append(task.profiling_info.kernel_time.ns)
    assert times == [300, 400]
    assert timed_runtime.profiler.worker_get_info(0).kernel_time.ns == 700


def test_no_launch_is_kept_while_profiling_is_off(cupti, timed_runtime):
    launch = sd.codelet(where="cuda")(lambda duration: cupti.launch(duration=duration))
    timer = timed_runtime._engine.graph.accounts.update_kernel_times.__self__
    timed_runtime.profiler.status_set(False)
    timed_runtime.submit(launch, 300).result(PATIENCE)
    timer._poller.poll_now()
    assert (timer._tasks[0]._launches.size, timer._tasks[0]._kernels.size) == (0, 0)
    timed_runtime.profiler.status_set(True)
    timed_runtime.submit(launch, 400).result(PATIENCE)
    assert timed_runtime.profiler.worker_get_info(0).kernel_time.ns == 400


@pytest.mark.parametrize(("polls_held_back", "expected"), [(1, 300), (2, None)])
def test_a_read_tries_again_after_a_slow_poll(cupti, clock, monkeypatch, polls_held_back, expected):
    def slow_take(stream, real=probe.ActivityStream.take):
        clock.advance(10**9)
        is_held_back = clock() - began <= polls_held_back * 10**9
        return [each._replace(complete_until=0) if is_held_back else each for each in real(stream)]

    began, cupti.started = clock(), True
    fake_time = SimpleNamespace(monotonic=lambda: clock() / 1e9, sleep=lambda seconds: None)
    monkeypatch.setattr(kernel_timer, "time", fake_time)
    monkeypatch.setattr(kernel_timer, "_POLL", 3600)
    monkeypatch.setattr(probe.ActivityStream, "take", slow_take)
    with runtime_on([FakeDevice()], ncpu=0, clock=time.monotonic_ns, preemption="off") as rt:
        task = rt.submit(sd.codelet(where="cuda")(lambda: cupti.launch(duration=300)))
        task.result(PATIENCE)
        assert task.profiling_info.kernel_time == (expected and profiling.Timespec(expected))


def test_records_that_are_lost_at_the_very_end_do_not_break_shutdown(cupti, caplog, monkeypatch):
    def disable(enabled, real=_native.set_enabled):
        cupti.launch()
        cupti.dropped = 1
        real(enabled)

    cupti.started = True
    with runtime_on([FakeDevice()], ncpu=0, clock=time.monotonic_ns, preemption="off"):
        monkeypatch.setattr(_native, "set_enabled", disable)
    assert "faster than they could be stored" in caplog.text
    assert cupti.subscriber is None


def test_an_injected_clock_gives_no_kernel_time(cupti, clock):
    with runtime_on([FakeDevice(clock=clock)], ncpu=0) as rt:
        task = rt.submit(sd.codelet(where="cuda")(lambda: None))
    assert task.profiling_info.kernel_time is None
    assert "real clock" in task.profiling_info.unavailable["kernel_time"]


def test_kernels_that_overlap_count_once_and_preemption_not_at_all():
    tasks, starts, ends = np.array(
        [(0, 0, 100), (2, 50, 60), (0, 10, 20), (0, 90, 130), (2, 70, 71)]
    ).T
    preempted = Spans.union([55, 120], [58, 200])
    assert time_of_each_task(tasks, starts, ends, 3, preempted).tolist() == [117, 0, 8]


def test_a_program_is_recorded_without_numpy_being_imported_before_it(tmp_path):
    (script := tmp_path / "plain.py").write_text("import sys; print('numpy' in sys.modules)")
    done = python("-m", "stardial", "run", "-o", tmp_path / "p", script)
    assert done.stdout == "False\n"
    assert profiling.load(tmp_path / "p").report()["processes"][0]["finished"]


def test_a_package_that_pip_put_in_any_folder_is_a_library(tmp_path, monkeypatch):
    (tmp_path / "lib-1.0.dist-info").mkdir()
    (tmp_path / "lib-1.0.dist-info" / "RECORD").write_text("lib/__init__.py,,\nsix.py,,\n")
    monkeypatch.syspath_prepend(tmp_path)
    owners = [owner_of(str(tmp_path / n), "f") for n in ("lib/a/b.py", "six.py", "mine/a.py")]
    assert owners == [LIBRARY_CODE, LIBRARY_CODE, USER_CODE]
