"""The sampler, on real programs. A busy machine changes times, so these tests ask for states."""

import collections
import ctypes
import functools
import hashlib
import operator
import os
import re
import sys
import sysconfig
import tempfile
import threading
import time
from pathlib import Path

import pytest
from fake_nvml import FakeNvml
from support import leftovers, python

from stardial import profiling
from stardial.profiling._analysis.threads.timeline import ThreadTimeline
from stardial.profiling._format.threads import LOCK_WAIT
from stardial.profiling._probes import extension
from stardial.profiling._probes.sampler import control

FakeCupti = pytest.importorskip("fake_cupti", exc_type=ImportError).FakeCupti  # It needs C too.

PROGRAMS = Path(__file__).parents[2] / "programs"
HAS_GIL = not sysconfig.get_config_var("Py_GIL_DISABLED")
needs_system_calls = pytest.mark.skipif(
    not os.path.exists("/proc/self/syscall"), reason="this system hides what a thread waits for"
)


def run(folder, program, *arguments, **environment):
    if isinstance(program, str):
        (folder / "main.py").write_text(program, encoding="utf-8")
        program = folder / "main.py"
    done = python("-m", "stardial", "run", program, *arguments, cwd=folder, **environment)
    assert done.returncode == 0, done.stderr
    return profiling.load(folder / "run.stardial"), done


def marked(report, comment):
    """Return the states of the line that ends with a comment."""
    (line,) = (line for line in report["lines"] if line["text"].endswith(f"# {comment}"))
    return line["states"]


def main_state(states):
    """Having no core depends on the machine's load, so that is left out."""
    return max(states.keys() - {"runnable"}, key=states.get)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    return run(tmp_path_factory.mktemp("states"), PROGRAMS / "thread_states.py")


@pytest.fixture(scope="module")
def report(recorded):
    return recorded[0].report()


@needs_system_calls
@pytest.mark.parametrize(
    ("comment", "state"),
    [
        ("computes", "running"),
        ("sleeps", "sleeping"),
        ("lock", "lock_wait"),
        ("queue", "lock_wait"),
        ("pipe", "io_wait"),
        ("socket", "io_wait"),
        ("subprocess", "io_wait"),
        ("collects", "garbage_collection"),
        ("holds the GIL", "sleeping"),
        ("wants the GIL", "gil_wait" if HAS_GIL else "sleeping"),
    ],
)
def test_a_line_has_the_state_of_its_thread(report, comment, state):
    assert main_state(marked(report, comment)) == state


def test_states_add_up_and_threads_have_their_names(report):
    names = [thread["name"] for thread in report["threads"]]
    assert names[0] == "MainThread"
    assert {"lock 1", "pipe", "eager"} < set(names)
    assert not any(name.startswith("stardial") for name in names)
    for entry in report["threads"] + report["lines"]:
        assert sum(entry["states"].values()) == entry["total_ns"]
    assert report["threads"][0]["total_ns"] <= report["wall_ns"]


def test_time_in_a_library_goes_to_the_line_that_called_it(report):
    assert {Path(line["file"]).name for line in report["lines"]} == {"thread_states.py"}


@needs_system_calls
def test_threads_that_wait_for_the_same_lock_have_its_address(recorded):
    timeline = ThreadTimeline(recorded[0]._analysis().contents.processes[0])
    locks = {}
    for number, thread in enumerate(timeline.threads):
        waits = (mine := timeline.of_thread(number))[mine["state"] == LOCK_WAIT]
        if "lock" in thread.name:
            locks[thread.name] = waits["lock"][(waits["end"] - waits["start"]).argmax()]
    assert locks["lock 1"] == locks["lock 2"] != locks["other lock"]


def test_a_brief_peak_of_memory_is_seen(report):
    assert 200 << 20 < report["memory"]["host"]["peak_bytes"] < 400 << 20


def test_the_printed_report_shows_lines_threads_and_memory(recorded):
    for text in ("Top lines", "# pipe", "lock * (2 threads)", "Peak memory"):
        assert text in recorded[1].stderr


@pytest.mark.parametrize("how", ["run", "record"])
def test_children_are_followed(tmp_path, how):
    expected = ["fork", "spawn", "forkserver", "grandchild", "killed", "os.fork"]
    if how == "run":
        run(tmp_path, PROGRAMS / "children.py")
        expected.append("subprocess")
    else:
        done = python(PROGRAMS / "children.py", "run.stardial", cwd=tmp_path)
        assert done.returncode == 0, done.stderr
    report = profiling.load(tmp_path / "run.stardial").report()
    for comment in expected:
        assert main_state(marked(report, comment)) in ("sleeping", "unknown")
    assert len({thread["pid"] for thread in report["threads"]}) > len(expected)
    assert len(report["processes"]) == 1


def test_the_source_is_kept_as_it_was_when_the_program_ran(tmp_path):
    source = "import time\n\n\ndef größe():\n    time.sleep(0.1)  # <b>☃</b>\n\n\ngröße()\n"
    run(tmp_path, "\ufeff" + source.replace("\n", "\r\n"))
    (tmp_path / "main.py").unlink()
    profile = profiling.load(tmp_path / "run.stardial")
    line = next(line for line in profile.report()["lines"] if line["line"] == 5)
    assert (line["function"], line["text"]) == ("größe", "time.sleep(0.1)  # <b>☃</b>")
    kept = profile._analysis().contents.processes[0].source_files
    assert kept == {str(tmp_path / "main.py"): source}


def test_a_line_with_comprehensions_is_one_line_and_python_adds_no_frames(tmp_path):
    program = """
import time
class Point:
    def __init__(self, pause):
        if pause: time.sleep(0.1), [time.sleep(0.1) for _ in "x"], (lambda: time.sleep(0.1))()
for n in range(1000):
    Point(n == 999)
"""
    profile, _ = run(tmp_path, program)
    lines = [line for line in profile.report()["lines"] if line["line"] == 5]
    assert [line["function"] for line in lines] == ["__init__"]
    stacks = profile._analysis().contents.processes[0].stacks
    inside = [stack for stack in stacks if stack and stack[0].text == lines[0]["text"]]
    assert {frame.line for stack in inside for frame in stack} == {5, 7}


def test_generated_code_goes_to_the_line_that_ran_it(tmp_path):
    program = """
import time
exec("time.sleep(0.1)")  # unnamed
exec(compile("time.sleep(0.1)", "made by a library", "exec"))  # named
"""
    report = run(tmp_path, program)[0].report()
    assert {Path(line["file"]).name for line in report["lines"]} == {"main.py"}
    assert all(sum(marked(report, comment).values()) for comment in ("unnamed", "named"))


def test_a_task_without_code_of_the_users_goes_to_the_line_that_submitted_it(tmp_path):
    program = """
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
def own():
    time.sleep(0.2)  # own
if __name__ == "__main__":
    with ProcessPoolExecutor(1) as pool:
        pool.submit(time.sleep, 0.2)  # process
    with ThreadPoolExecutor(1) as pool:
        pool.submit(time.sleep, 0.2)  # thread
        pool.submit(own)
"""
    report = run(tmp_path, program)[0].report()
    for comment in ("own", "process", "thread"):
        states = marked(report, comment)
        assert states["sleeping"] + states["unknown"] > 0
    asleep = sum(line["states"]["sleeping"] for line in report["lines"])
    assert asleep <= sum(thread["states"]["sleeping"] for thread in report["threads"])


@pytest.mark.parametrize(("before", "after"), [(0, 0.3), (0.3, 0)])
def test_a_thread_has_the_last_name_that_it_was_given(tmp_path, before, after):
    def rename():
        time.sleep(before)
        threading.current_thread().name = "loader"
        time.sleep(after)

    with profiling.record(tmp_path / "run.stardial"):
        thread = threading.Thread(target=rename)
        thread.start()
        thread.join()
    report = profiling.load(tmp_path / "run.stardial").report()
    assert thread.name == "loader"
    assert "loader" in [each["name"] for each in report["threads"]]


@pytest.mark.skipif(sys.version_info < (3, 12), reason="this Python never warns of a fork")
def test_python_warns_of_a_fork_only_if_the_program_has_threads_of_its_own(tmp_path):
    program = """
import os, threading, time
os.fork() or os._exit(0)
threading.Thread(target=time.sleep, args=(9,), daemon=True).start()
os.fork() or os._exit(0)
"""
    printed = run(tmp_path, program, STARDIAL_ACTIVITY="0")[1].stderr  # CUPTI has a thread.
    assert re.findall(r"main.py:(\d): DeprecationWarning", printed) == ["5"]


def test_stacks_that_keep_changing_do_no_harm(tmp_path):
    profile, done = run(tmp_path, PROGRAMS / "restless.py", STARDIAL_SAMPLE_RATE="10000")
    assert done.stdout == "done\n"
    report = profile.report()
    assert not report["unrecorded"]
    assert sum(marked(report, "deep").values()) > 0


def test_a_program_may_close_every_descriptor(tmp_path):
    program = """
import os, time
if not os.fork():
    time.sleep(0.05)
    os.closerange(3, 1000)
    with open("mine.txt", "w"):
        time.sleep(0.2)  # afterwards
    os._exit(0)
os.wait()
"""
    profile, _ = run(tmp_path, program)
    assert sum(marked(profile.report(), "afterwards").values()) > 0
    assert (tmp_path / "mine.txt").read_bytes() == b""


def test_record_leaves_nothing_behind(tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    with profiling.record(tmp_path / "first"):  # Where there is a GPU, CUPTI keeps two files open.
        pass
    before = leftovers()
    with profiling.record(tmp_path / "outer"), profiling.record(tmp_path / "inner"):
        time.sleep(0.1)  # inside both
    assert leftovers() == before
    assert not list(scratch.iterdir())
    for name in ("outer", "inner"):
        assert sum(marked(profiling.load(tmp_path / name).report(), "inside both").values()) > 0


def test_a_thread_that_is_older_than_the_recording_is_sampled(tmp_path):
    ended = threading.Event()
    thread = threading.Thread(target=lambda: ended.wait(), name="older")  # was waiting
    thread.start()
    with profiling.record(tmp_path / "run.stardial"):
        time.sleep(0.1)
    ended.set()
    thread.join()
    report = profiling.load(tmp_path / "run.stardial").report()
    assert "older" in [thread["name"] for thread in report["threads"]]
    assert sum(marked(report, "was waiting").values()) > 0


@pytest.mark.skipif(not os.path.exists("/proc/self/schedstat"), reason="this system hides it")
def test_threads_that_share_a_core_are_runnable_for_the_time_that_they_lack_it(tmp_path):
    program = """
import hashlib, os, threading, time
together = threading.Barrier(6)
def work(block):
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    together.wait()
    while time.thread_time() < 0.15:
        hashlib.sha256(block)  # hashes
for _ in range(6):
    threading.Thread(target=work, args=(bytes(1 << 22),)).start()
"""
    states = marked(run(tmp_path, program)[0].report(), "hashes")
    assert states["runnable"] > states["running"] > 0


def test_a_thread_inside_a_call_that_waits_for_the_gpu_is_in_gpu_wait(tmp_path, monkeypatch):
    cupti = FakeCupti(monkeypatch)
    with profiling.record(tmp_path / "run.stardial"):
        cupti.launch()
        cupti.call("cuStreamSynchronize", inside=lambda: time.sleep(0.1))  # synchronizes
        time.sleep(0.1)  # has synchronized
    report = profiling.load(tmp_path / "run.stardial").report()
    assert main_state(marked(report, "synchronizes")) == "gpu_wait"
    assert main_state(marked(report, "has synchronized")) in ("sleeping", "unknown")


@needs_system_calls
def test_a_thread_is_running_while_a_librarys_thread_works_for_it(tmp_path, monkeypatch):
    """The helper is like PyTorch's for the backward pass: it computes with no Python frame."""
    cupti, libc, thread = FakeCupti(monkeypatch), ctypes.CDLL(None), ctypes.c_void_p()
    (ended := threading.Lock()).acquire()
    compute = functools.partial(hashlib.pbkdf2_hmac, "sha512", b"", b"", 400_000)
    steps = map(operator.call, [cupti.launch, compute, ended.release])
    helper = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(functools.partial(collections.deque, steps))
    with profiling.record(tmp_path / "run.stardial"):
        libc.pthread_create(ctypes.byref(thread), None, helper, None)
        ended.acquire()  # backward
        libc.pthread_join(thread, None)
        ended.acquire(timeout=0.1)  # its own lock
    report = profiling.load(tmp_path / "run.stardial").report()
    assert main_state(marked(report, "backward")) == "running"
    assert main_state(marked(report, "its own lock")) == "lock_wait"


def test_stacks_are_stored_for_the_gpu_only_once_cuda_is_called(tmp_path, monkeypatch):
    cupti = FakeCupti(monkeypatch)
    later = threading.Timer(0.2, cupti.launch)
    with profiling.record(tmp_path / "run.stardial"):
        time.sleep(0.1)  # before
        later.start(), time.sleep(0.5)  # meanwhile
    later.join()
    (process,) = profiling.load(tmp_path / "run.stardial")._contents.processes
    samples = process.samples[process.samples["thread"] == threading.get_native_id()]
    lines = [process.lines[n].text for n in process.line_of_stack[samples["stack"]] if n >= 0]
    assert any(line.endswith("# meanwhile") for line in lines)
    assert not any(line.endswith("# before") for line in lines)


@pytest.mark.parametrize(
    ("processes", "broken", "mib", "caveat"),
    [
        ([os.getpid(), 7], None, 900, None),
        ([7], None, 900, None),  # A container's pids are not the host's.
        ([7, 8], None, 2000, "theirs is included"),
        ([7], "nvmlDeviceGetComputeRunningProcesses", None, "Not Supported"),
    ],
    ids=["listed", "alone", "among others", "no answer"],
)
def test_a_gpus_peak_memory(tmp_path, monkeypatch, processes, broken, mib, caveat):
    cupti, nvml = FakeCupti(monkeypatch), FakeNvml(monkeypatch)
    nvml.compute, nvml.broken = processes, broken
    with profiling.record(tmp_path / "run.stardial"):
        for nvml.listed_memory, nvml.used_memory in ((900 << 20, 2000 << 20), (1 << 20, 1 << 20)):
            cupti.launch()
            profiling.flush()
    (gpu,) = profiling.load(tmp_path / "run.stardial").report()["memory"]["gpus"]
    assert gpu["peak_bytes"] == (mib and mib << 20)
    assert caveat in gpu["caveat"] if caveat else gpu["caveat"] is None


def test_a_rate_of_zero_takes_no_samples(tmp_path, monkeypatch):
    monkeypatch.setenv("STARDIAL_SAMPLE_RATE", "0")
    with profiling.record(tmp_path / "run.stardial"):
        time.sleep(0.02)
    report = profiling.load(tmp_path / "run.stardial").report()
    assert report["threads"] == report["lines"] == []
    assert report["memory"]["host"]["peak_bytes"] is None


def test_the_report_says_why_the_sampler_could_not_start(tmp_path, monkeypatch):
    monkeypatch.setattr(control, "native_module", lambda: None)
    with profiling.record(tmp_path / "run.stardial"):
        pass
    report = profiling.load(tmp_path / "run.stardial").report()
    assert extension.NO_COMPILER in [entry["reason"] for entry in report["unrecorded"]]
