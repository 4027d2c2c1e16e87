"""`stardial run --repeat` measures the speed of the cores, and `diff` allows for it."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from profiles import MS, T
from support import alter
from thread_profiles import Doing, write_sampled

from stardial import profiling
from stardial._cli import core_speed, main
from stardial.profiling._analysis.diff.slow_cores import LoopTimes, at_full_speed
from stardial.profiling._format import database
from stardial.profiling._recording import executions

needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
FAST, SLOW = (1.0, 1.1, 1.0, 1.3, 1.2), (1.9, 1.6, 2.0, 1.7, 1.8)


@pytest.fixture(autouse=True)
def in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def on_cores(name, work, slowness, sensitivity=1, library_threads=0):
    """One thread computes for longer on slower cores. Another sleeps for the same 50 ms."""
    path = Path(name).absolute()
    database.close(database.open_for_writing(path))
    for factor in slowness:
        executions.begin(path)
        length = round(work * factor**sensitivity)
        threads = [Doing(50, "sleeping", "sleep(pause)")], [[Doing(length, "running", "crunch")]]
        cpu = [(length, length, length * library_threads)]
        write_sampled(path, *threads, [T("work", 0, 0, length)], cpu=cpu)
        executions.end(path, 0, None, 0, lambda *_, factor=factor: round(10_000 * factor))
    # `write_sampled` gives every process in the file the length and the machine of the last.
    own = "SELECT until_ns, machine FROM runs WHERE run = process"
    alter(path, f"UPDATE processes SET (until_ns, machine) = ({own})")


def diff(capsys, metric="makespan"):
    words = ["diff", "before", "after", "--fail-above", "10", "--metric", metric]
    main(words)
    text = " ".join(capsys.readouterr().out.split())
    return main([*words, "--json"]), json.loads(capsys.readouterr().out), text


@pytest.mark.parametrize("metric", ["makespan", "wall"])
@pytest.mark.parametrize("sensitivity", [1, 0.3])
@pytest.mark.parametrize(
    ("then", "now", "work"), [(FAST, SLOW, 1000), (SLOW, FAST, 1200), (FAST, SLOW, 1200)]
)
def test_slow_cores_neither_fake_a_change_nor_hide_one(
    capsys, metric, sensitivity, then, now, work
):
    on_cores("before", 1000, then, sensitivity)
    on_cores("after", work, now, sensitivity)
    status, data, text = diff(capsys, metric)
    assert status == (work > 1000)
    change = data["without_load"][f"{metric}_ns"]
    assert [change["before"], change["after"]] == pytest.approx([1000 * MS, work * MS], rel=0.01)
    assert [each["changed"] for each in data["codelets"] + data["lines"]] == [status, status, False]
    assert data["lines"][1]["total_ns"]["percent"] == pytest.approx(0, abs=1)
    assert data["delays"] == ["slow cores"]
    assert data["reference_loop_ns"]["after"] == round(2000 * sum(now))
    assert "without the delay from slow cores" in text


@pytest.mark.parametrize("sensitivity", [0, 1])
@pytest.mark.parametrize(("then", "now"), [(1, 2), (2, 1)])
def test_a_sensitivity_that_is_unknown_counts_as_noise(capsys, sensitivity, then, now):
    on_cores("before", 1000, [then] * 5, sensitivity)
    on_cores("after", 1000, [now] * 5, sensitivity)
    status, data, _ = diff(capsys)
    assert (status, round(data["repeats"]["makespan_ns"]["noise_percent"])) == (0, 52)


def test_a_cold_start_does_not_spoil_the_fit():
    before, after = ([round(1e6 * factor) for factor in each] for each in (FAST, SLOW))
    times = at_full_speed([3 * before[0], *before[1:]], after, LoopTimes(before, after))
    assert [*times.before[1:], *times.after] == pytest.approx([1e6] * 9, rel=0.01)
    assert times.uncertainty < 0.06e6


def test_steady_cores_change_nothing(capsys):
    on_cores("before", 1000, [1, 1.01, 1.02])
    on_cores("after", 1000, [1.02, 1.03, 1.04])
    _, data, _ = diff(capsys)
    assert (data["without_load"], data["delays"], data["caveats"]) == (None, [], [])


@pytest.mark.parametrize("cause", ["number of cores busy", "versions of Python"])
def test_a_speed_that_the_change_itself_may_explain_is_not_taken_out(capsys, cause):
    on_cores("before", 1000, FAST)
    on_cores("after", 1000, SLOW, library_threads="cores" in cause)
    if "Python" in cause:
        alter("after", "UPDATE processes SET machine = json_set(machine, '$.python', '9.0.0')")
    status, data, _ = diff(capsys)
    (caveat,) = data["caveats"]
    assert (status, "1.61 times as long" in caveat, cause in caveat) == (1, True, True)


@needs_proc
@pytest.mark.parametrize(("repeat", "measures"), [("1", False), ("2", True)])
def test_a_repeated_run_stores_the_loops_time(monkeypatch, repeat, measures):
    pids = set()
    monkeypatch.setattr(core_speed.SpeedProbe, "measure", lambda _, pid: pids.add(pid) or 0.1)
    monkeypatch.setattr(core_speed.SpeedProbe, "loop_time", lambda *_: 123 if pids else None)
    Path("program.py").write_text("import stardial\nstardial.Runtime(ncpu=1, ncuda=0).shutdown()")
    assert main(["run", "--repeat", repeat, "program.py"]) == 0
    report = profiling.load("run.stardial").report()
    found = [
        each["machine"].get("reference_loop_ns") for each in report["runs"] + report["processes"]
    ]
    assert (len(pids), found) == ((2, [123, 123]) if measures else (0, [None, None]))


PARENT_OF_A_SPINNER = """
import os, sys
if not (child := os.fork()):
    os.sched_setaffinity(0, [int(sys.argv[1])])
    print(flush=True)
    while True: pass
os.wait()
"""


@needs_proc
def test_the_loop_runs_where_a_descendant_computes_and_its_speed_is_averaged(monkeypatch):
    allowed, seen, probe = os.sched_getaffinity(0), [], core_speed.SpeedProbe()
    timings = iter([999, 10, 999, 40] * 3)
    monkeypatch.setattr(core_speed, "host_clock", iter(range(1, 7)).__next__)
    monkeypatch.setattr(
        core_speed, "_time_loop", lambda: seen.append(os.sched_getaffinity(0)) or next(timings)
    )
    words = sys.executable, "-c", PARENT_OF_A_SPINNER, str(max(allowed))
    with subprocess.Popen(words, stdout=subprocess.PIPE, process_group=0) as program:
        try:
            program.stdout.readline()
            program.send_signal(signal.SIGSTOP)
            os.waitpid(program.pid, os.WUNTRACED)
            while len(seen) < 12:
                probe.measure(program.pid)
        finally:
            os.killpg(program.pid, signal.SIGKILL)
    assert (seen, os.sched_getaffinity(0)) == ([{max(allowed)}] * 12, allowed)
    assert (probe.loop_time(0, 6), probe.loop_time(2, 6)) == (16, None)
