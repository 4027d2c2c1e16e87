"""`stardial diff` tells a change from noise, and passes no run that failed or did no work."""

import json
import os
import sys
from pathlib import Path
from unittest import mock

import attrs
import numpy as np
import pytest
from gpu_profiles import Operation, independent, write_with_activity
from profiles import MS, T, write
from support import alter
from thread_profiles import Doing, write_sampled

import stardial as sd
from stardial._cli import main, other_programs
from stardial.profiling._analysis.diff import noise
from stardial.profiling._analysis.diff.compare import compare, load_reports
from stardial.profiling._analysis.diff.machine_load import Delay
from stardial.profiling._format import database
from stardial.profiling._loading.reader import load_contents
from stardial.profiling._probes.extension import native_module
from stardial.profiling._recording import executions
from stardial.profiling._renderers import terminal
from stardial.profiling._renderers.sections.diff import sections

STEADY = 100, 101, 102, 103, 104


@pytest.fixture(autouse=True)
def in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def diff(capsys):
    """Return the exit status, the JSON and the text of a comparison."""

    def run(*options, paths=("before", "after")):
        capsys.readouterr()
        status = main(["diff", *paths, *options, "--json"])
        data = json.loads(capsys.readouterr().out)
        assert main(["diff", *paths, *options]) == status
        out, err = capsys.readouterr()
        assert err == (f"stardial: {data['verdict']['message']}\n" if status else "")
        return status, data, " ".join(out.split())

    return run


def repeated(name, lengths, last_ending=(0, None), set_up=0):
    """Each execution has a task of one of these lengths in ms, and a steady one beside it."""
    path = Path(name).absolute()
    database.close(database.open_for_writing(path))
    for number, length in enumerate(lengths, 1):
        executions.begin(path)
        both = T("varies", 0, set_up, length), T("steady", 1, set_up, 50)
        write(path, [task._replace(submit=set_up) for task in both], 2)
        ending = last_ending if number == len(lengths) else (0, None)
        if ending is not None:
            executions.end(path, *ending)


def recorded(name, bodies, cancelled=0):
    with sd.Runtime(ncpu=1, ncuda=0, trace=name) as rt:
        for body in bodies:
            rt.submit(body).exception()
        with (held := rt.register(np.zeros(1))).acquire(sd.W):
            for _ in range(cancelled):
                assert rt.submit(sd.codelet(sd.R)(len), held).cancel()


def fails():
    raise ValueError


@pytest.mark.parametrize(
    ("before", "after", "outcome", "words"),
    [
        (STEADY, (120, 121, 122, 123, 124), "slower", "101 ms -> 121 ms (+20%), beyond the noise"),
        ((300, *STEADY[1:]), (120, 121, 122, 123, 124), "slower", "beyond the noise"),
        (STEADY, (100, 101, 102, 300, 400), "passed", "within the noise"),
        (STEADY, (106, 107, 108, 109, 110), "passed", "by +5.9%, and the limit is 10%"),
        ((80, 100, 120, 140, 160), (95, 115, 135, 150, 170), "passed", "which is within the noise"),
        ((120, 121, 122), (100, 101, 102), "passed", "(-17%), beyond the noise"),
        ((100,), (120,), "slower", "too few repeats"),
        (STEADY, (120, 121), "slower", "BEFORE has 5 executions, and AFTER has 2"),
        ((100, 130), (120, 125), "passed", "the times overlap"),
    ],
)
def test_only_a_change_beyond_the_limit_and_the_noise_fails(diff, before, after, outcome, words):
    repeated("before", before)
    repeated("after", after)
    status, data, text = diff("--fail-above", "10")
    assert (status, data["verdict"]["outcome"]) == (outcome == "slower", outcome)
    assert words in text
    assert data["repeats"]["makespan_ns"]["after"] == [length * MS for length in after]
    assert ("too few repeats" in text) == (min(len(before), len(after)) < 3)
    assert diff()[0] == 0


@pytest.mark.parametrize("sizes", [(3, 3), (5, 5), (4, 9), (20, 20)])
def test_noise_alone_exceeds_the_noise_one_time_in_twenty(sizes):
    random = np.random.default_rng(1)
    alarms = 0
    for _ in range(1000):
        before, after = ((1e6 + random.exponential(2e5, n)).astype(int).tolist() for n in sizes)
        grew = noise.typical(after) > noise.typical(before)
        alarms += grew and noise.exceeds_noise(before, after, 0.05)
    assert 30 <= alarms <= 65


def test_a_change_exceeds_the_noise_exactly_when_it_is_larger_than_the_printed_noise():
    random = np.random.default_rng(2)
    for shift in range(-300, 300, 7):
        before, after = (random.integers(1000, 1300, 5) + s for s in (0, shift))
        before, after = before.tolist(), after.tolist()
        change = abs(noise.typical(after) - noise.typical(before))
        exceeds = noise.exceeds_noise(before, after, 0.05)
        assert exceeds == (change > noise.noise(before, after, 0.05))


def test_only_the_wall_metric_sees_a_longer_set_up(diff):
    repeated("before", STEADY, set_up=10)
    repeated("after", STEADY, set_up=60)
    assert diff("--fail-above", "10")[0] == 0
    status, data, _ = diff("--fail-above", "10", "--metric", "wall")
    assert (status, data["wall_ns"]["before"], data["wall_ns"]["after"]) == (1, 111 * MS, 161 * MS)


@pytest.mark.parametrize("metric", ["makespan", "wall"])
@pytest.mark.parametrize(
    ("ending", "words"),
    [((3, None), "exited with status 3"), ((0, 15), "by SIGTERM"), (None, "has not ended")],
)
def test_a_program_that_failed_in_any_execution_does_not_pass(diff, metric, ending, words):
    repeated("before", STEADY)
    repeated("after", (100, 100, 1), ending)
    gate = "--fail-above", "10", "--metric", metric
    status, data, text = diff(*gate)
    assert (status, data["verdict"]["outcome"], words in text) == (1, "failed", True)
    assert data["repeats"]["makespan_ns"]["after"] == [100 * MS] * 2
    assert diff(*gate, paths=("after", "before"))[0] == 2
    assert words in diff()[2]


@pytest.mark.parametrize("metric", ["makespan", "wall"])
@pytest.mark.parametrize(
    ("before", "after", "cancelled", "outcome"),
    [
        ([int] * 3, [int, int, fails], 0, "failed"),
        ([int] * 3, [int], 2, "failed"),
        ([int] * 3, [], 0, "no_work"),
        ([fails], [fails], 0, "no_work"),
        ([fails], [int], 0, "cannot_compare"),
        ([int, fails], [int, fails], 0, "passed"),
    ],
)
def test_tasks_that_failed_or_never_ran_do_not_pass(
    diff, metric, before, after, cancelled, outcome
):
    recorded("before", before)
    recorded("after", after, cancelled)
    status, data, _ = diff("--fail-above", "1e9", "--metric", metric)
    assert (data["verdict"]["outcome"], status == 0) == (outcome, outcome == "passed")


def test_profiles_without_a_makespan_need_the_wall_metric(diff):
    recorded("before", [])
    recorded("after", [])
    status, _, text = diff("--fail-above", "10")
    assert (status, "--metric wall" in text) == (2, True)


def test_a_runtime_that_was_killed_does_not_pass(diff):
    recorded("before", [int])
    recorded("after", [int])
    alter("after", "UPDATE runs SET finished = 0")
    assert diff("--fail-above", "1e9")[1]["verdict"]["outcome"] == "failed"


def test_the_codelet_that_changed_is_named(diff):
    repeated("before", STEADY)
    repeated("after", [length + 20 for length in STEADY])
    changes = [(each["name"], each["changed"]) for each in diff()[1]["codelets"]]
    assert changes == [("varies", True), ("steady", False)]


def test_the_kernel_that_changed_is_named_with_the_line_that_launched_it():
    def reports(name, lengths):
        for n, length in enumerate(lengths):
            kernels = Operation(1, length, "blur", line=3), Operation(60, 20, "add", line=9)
            write_with_activity(Path(f"{name}{n}"), independent(1, 100), kernels)
            yield from load_reports(f"{name}{n}")

    data = compare(list(reports("before", (20, 21, 22))), list(reports("after", (40, 41, 42))))
    assert [(k["name"], k["changed"]) for k in data["kernels"]] == [("blur", True), ("add", False)]
    assert [(each["line"], each["changed"]) for each in data["lines"]] == [(3, True), (9, False)]
    text = terminal.plain(sections(data))
    assert "Kernels that changed" in text
    assert "add" not in text


def sampled(file, lines, no_core=0):
    """Return five reports. `lines` has each line's text and ms, or `None` for a blank one."""
    base = write(Path(f"{len(list(Path().iterdir()))}"), [T("work", 0, 0, 1000)], 1).report()
    return [
        base
        | {
            "threads": [{"states": {"running": 100 - no_core, "runnable": no_core}}],
            "lines": [
                {"file": file, "line": number, "function": "f", "text": line[0], "gpu_ns": 0}
                | {"total_ns": (line[1] + jitter) * MS}
                for number, line in enumerate(lines, 1)
                if line is not None
            ],
        }
        for jitter in range(-1, 4)
    ]


def changed_lines(before, after):
    return [
        (each["text"], each["was"] and each["was"]["line"], each["total_ns"]["after"])
        for each in compare(before, after)["lines"]
        if each["changed"]
    ]


@pytest.mark.parametrize("file", ["/main/a.py", "/branch/a.py", "/main/b.py"])
def test_lines_are_followed_when_they_move(file):
    before = sampled("/main/a.py", [("load()", 200), ("step()", 300), ("step()", 400), ("x", 5)])
    after = sampled(
        file, [None, None, ("load()", 200), ("step()", 300), ("step()", 500), ("x", 15)]
    )
    assert changed_lines(before, after) == [("step()", 3, 500 * MS)]


def test_lines_that_move_are_followed_even_if_their_text_is_left_out(diff):
    before = sampled("/a.py", [("load()", 200), ("step()", 400)])
    after = sampled("/a.py", [None, ("load()", 200), ("step()", 400)])
    with mock.patch("stardial._cli.diff.load_reports", {"before": before, "after": after}.get):
        _, data, _ = diff("--no-source")
    moves = [(each["was"]["line"], each["line"], each["changed"]) for each in data["lines"]]
    assert moves == [(1, 2, False), (2, 3, False)]
    assert "step()" not in json.dumps(data)


def test_a_table_has_a_column_of_source_only_if_there_is_any(diff):
    before, after = (sampled("/a.py", [("step()", time)]) for time in (200, 400))
    with mock.patch("stardial._cli.diff.load_reports", {"before": before, "after": after}.get):
        texts = [diff(*flags)[2] for flags in ((), ("--no-source",))]
    assert [("a.py:1" in text, "source" in text) for text in texts] == [(True, True), (True, False)]


@pytest.mark.parametrize("file", ["/a.py", "/b.py"])
def test_lines_that_were_edited_added_or_removed_are_named(file):
    before = sampled("/a.py", [("sleep(1)", 100), ("gone()", 60), ("same()", 300)])
    after = sampled(file, [("sleep(2)", 200), None, ("same()", 300), ("new()", 80)])
    expected = [("sleep(2)", 1, 200 * MS), ("new()", None, 80 * MS), ("gone()", 2, None)]
    assert changed_lines(before, after) == expected


def test_lines_are_not_compared_with_a_profile_that_was_not_sampled():
    after = sampled("/a.py", [("step()", 300)])
    assert compare([each | {"threads": [], "lines": []} for each in after], after)["lines"] == []


def test_a_change_in_the_machines_load_is_pointed_out():
    quiet, busy = (sampled("/a.py", [], no_core) for no_core in (2, 40))
    assert compare(quiet, quiet)["caveats"] == []
    (caveat,) = compare(quiet, busy)["caveats"]
    assert "2% of the time in BEFORE, and for 40% in AFTER" in caveat


def test_a_pools_functions_are_compared_and_its_failures_count(diff):
    source = """
from concurrent.futures import ThreadPoolExecutor
with ThreadPoolExecutor(2) as pool:
    [pool.submit(divmod, 1, n) for n in range({}, 4)]"""
    for name, first in (("before", 1), ("after", 0)):
        Path("program.py").write_text(source.format(first))
        assert main(["run", "-o", name, "program.py"]) == 0
    _, data, _ = diff("--fail-above", "1e9", "--metric", "wall")
    assert data["verdict"]["message"] == "1 task failed in AFTER, and 0 in BEFORE"
    (function,) = data["pool_codelets"]
    assert (function["name"], function["count"]["after"]) == ("divmod", 4)


def computing(running, without_core):
    return [Doing(running, "running", "crunch"), Doing(without_core, "runnable", "crunch")]


@pytest.mark.parametrize(
    ("threads", "others_cpu", "library_cpu", "lost"),
    [
        ([computing(60, 40)], 1000, 0, 40),
        ([computing(100, 0), computing(60, 40)], 1000, 0, 20),
        ([computing(100, 0), computing(100, 0), computing(0, 100)], 1000, 0, 0),
        ([computing(60, 40)], 10, 0, 10),
        ([computing(60, 40)], 1000, 100, 0),
        ([[Doing(100, "sleeping", "time.sleep(0.01)")]], 1000, 0, 0),
    ],
    ids=["alone", "one of two", "its own threads", "its own C program", "BLAS", "asleep"],
)
def test_only_cores_that_other_programs_took_count_as_delay(threads, others_cpu, library_cpu, lost):
    ran = sum(each.length for thread in threads for each in thread if each.state == "running")
    write_sampled(Path("p"), threads[0], threads[1:], cores=2, cpu=[(100, ran, library_cpu)])
    (process,) = load_contents("p").processes
    assert Delay(process, others_cpu * MS).without(0, 100 * MS) == (100 - lost) * MS


def under_load(name, work, delays, others_cpu=1000):
    path = Path(name).absolute()
    database.close(database.open_for_writing(path))
    for number, delay in enumerate(delays):
        executions.begin(path)
        task = T("work", 0, 0, work + number + delay)
        idle = Doing(task.length, "lock_wait", "finish()")
        cpu = [(task.length, work + number, 0)]
        write_sampled(path, [idle], [computing(work + number, delay)], [task], cpu=cpu)
        executions.end(path, 0, None, others_cpu * MS)
    # `write_sampled` gives every process in the file the length of the last.
    alter(path, "UPDATE processes SET until_ns = (SELECT until_ns FROM runs WHERE run = process)")


@pytest.mark.parametrize("metric", ["makespan", "wall"])
@pytest.mark.parametrize(
    ("work", "delays", "status"),
    [(100, (90, 95, 100, 105, 110), 0), (120, (10, 60, 0, 20, 90), 1)],
    ids=["a busier machine", "a slower program"],
)
def test_the_delay_from_other_programs_is_left_out(diff, metric, work, delays, status):
    under_load("before", 100, (50, 10, 80, 30, 60))
    under_load("after", work, delays)
    found, data, text = diff("--fail-above", "10", "--metric", metric)
    change = data["without_load"][f"{metric}_ns"]
    assert (found, change["before"], change["after"]) == (status, 101 * MS, (work + 1) * MS)
    assert data[f"{metric}_ns"]["before"] == round((111 + 133 + 150) * MS / 3)
    assert [each["changed"] for each in data["codelets"] + data["lines"]] == [status] * 3
    assert "without the delay from other programs" in text


@pytest.mark.parametrize(
    ("repeats", "others_cpu", "is_blamed"), [(3, 0, False), (1, 0, False), (1, 1000, True)]
)
def test_other_programs_are_not_blamed_if_they_used_no_cpu(diff, repeats, others_cpu, is_blamed):
    under_load("before", 100, [1] * repeats, others_cpu)
    under_load("after", 100, [90] * repeats, others_cpu)
    _, data, _ = diff()
    assert any("other programs" in each for each in data["caveats"]) == is_blamed
    assert data["delays"] == []


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc/stat")
def test_a_child_that_has_ended_is_not_another_program(monkeypatch):
    ticks = os.sysconf("SC_CLK_TCK")
    stat = f"cpu 9 9 9 9 9 9 9\ncpu0 {3 * ticks} 0 {ticks} 500 0 0 0\ncpu1 700 0 0 0 0 0 0\n"
    monkeypatch.setattr(other_programs, "open", mock.mock_open(read_data=stat), raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0})
    monkeypatch.setattr(os, "times", lambda: os.times_result((0.25, 0.25, 1, 1, 99)))
    assert other_programs.cpu_time() == 1500 * MS


@pytest.mark.skipif(native_module() is None, reason="needs the compiled probes")
def test_a_run_stores_its_own_cpu_time_and_that_of_other_programs():
    source = "import time\nend = time.thread_time() + 0.2\nwhile time.thread_time() < end: pass"
    Path("program.py").write_text(source)
    assert main(["run", "program.py"]) == 0
    contents = load_contents("run.stardial")
    (process,), (execution,) = contents.processes, contents.executions
    assert 150 < process.sampled.usage["python_cpu_ms"][-1] < 2 * execution.wall / MS
    assert (execution.others_cpu is None) == (other_programs.cpu_time() is None)


def test_the_time_before_the_first_sample_is_delayed_like_the_rest():
    main_thread = [Doing(50, "running", None), *computing(60, 40)]
    write_sampled(Path("p"), main_thread, cpu=[(50, 0, 0), (150, 60, 0)])
    (process,) = load_contents("p").processes
    later = attrs.evolve(process.sampled, intervals=process.sampled.intervals[1:])
    delay = Delay(attrs.evolve(process, sampled=later), 1000 * MS)
    assert delay.without(0, 150 * MS) == 90 * MS
