"""Recording a profile: what it holds, and what it survives."""

import contextlib
import math
import shutil
import signal
import sqlite3
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from account_scripts import Bench, benches
from fake_device import FakeDevice, runtime_on
from hypothesis import given
from kernels import add as add_anywhere
from profiles import FIXTURE, MS, NASTY, record_sample
from support import Gate, add, eventually, fill, nonzero_states, python, query, total

import stardial as sd
from stardial import profiling
from stardial.profiling import Timespec
from stardial.profiling._format import buffer, database
from stardial.profiling._format.events.energy_sample import EnergySampleEvent
from stardial.profiling._format.intervals import MAX_STATES, decode_intervals
from stardial.profiling._format.states import FIELDS
from stardial.profiling._loading import merge
from stardial.profiling._recording import writer
from stardial.profiling._recording.sinks import Header
from stardial.profiling._recording.switch_interval import SwitchIntervalGuard


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a profile?#%.stardial"


def check_sample(path):
    profile = profiling.load(path)
    assert [(w.id, w.name, w.kind, nonzero_states(w)) for w in profile.workers] == [
        (0, "CPU 0", "cpu", {"executing": 30 * MS, "sleeping": 48 * MS, "callback": 2 * MS}),
        (1, "CUDA 0", "cuda", {"executing": 30 * MS, "preempted": 10 * MS, "sleeping": 40 * MS}),
    ]
    load, kernel, nasty, doomed, cancelled = tasks = profile.tasks
    assert [(t.name, t.worker_id, t.start_time, t.end_time, t.failed) for t in tasks] == [
        ("load", 0, Timespec(12 * MS), Timespec(22 * MS), False),
        ("kernel", 1, Timespec(22 * MS), Timespec(62 * MS), False),
        (NASTY, 0, Timespec(62 * MS), Timespec(82 * MS), True),
        ("abs", None, None, None, True),
        ("abs", None, None, None, False),
    ]
    assert [t.dependencies for t in tasks] == [
        (),
        (load.id,),
        (kernel.id,),
        (nasty.id,),
        (load.id,),
    ]
    assert (load.flops, kernel.priority, kernel.preempted_time.ns) == (2e7, 3, 10 * MS)
    assert (nasty.error, cancelled.cancelled) == ("ValueError: planted", True)
    assert doomed.error.startswith("DependencyError")
    assert [(t.name, t.src, t.dst, t.nbytes) for t in profile.transfers] == [
        (NASTY, 0, 1, 8192),
        (NASTY, 1, 0, 8192),
    ]
    assert query(path, "SELECT worker_id, start_ns, end_ns FROM preemptions") == [
        (1, 20 * MS, 30 * MS)
    ]
    assert (
        query(path, "SELECT sum(end_ns - start_ns) FROM states GROUP BY worker_id")
        == [(80 * MS,)] * 2
    )
    assert query(path, "SELECT count(*) FROM dependencies JOIN tasks USING (run, id)") == [(5,)]
    assert query(path, "SELECT kind, data FROM steps ORDER BY id")[0] == ("acquire", NASTY)
    assert query(path, "SELECT sum(nbytes) FROM transfers") == [(16384,)]


def test_a_profile_holds_the_workers_tasks_and_transfers(path):
    record_sample(path)
    check_sample(path)
    assert [file.name for file in path.parent.iterdir()] == [path.name]


def test_the_fixture_of_format_1_opens_whole():
    assert query(FIXTURE, "PRAGMA user_version") == [(1,)]
    check_sample(FIXTURE)


def test_a_cpu_bodys_waits_are_recorded_and_no_others(path, clock):
    kernel = Gate()
    slow = sd.codelet(sd.RW, where="cuda", name="slow")(
        lambda x: sd.current_stream().enqueue(kernel)
    )

    def outer():
        x = rt.register(np.zeros(1))
        inner = rt.submit(slow, x)
        with pytest.raises(TimeoutError):
            inner.result(0)
        clock.advance(1 * MS)
        x.get()
        clock.advance(2 * MS)

    with runtime_on([FakeDevice(clock=clock)], ncpu=2, trace=path) as rt:
        task = rt.submit(outer)
        eventually(lambda: any(not w.timed for w in list(rt._engine.waits._waiting.values())))
        clock.advance(5 * MS)
        kernel.open()
        task.result()
        held = rt.submit(gate := Gate())
        on_the_gpu = sd.codelet(where="cuda")(lambda: held.result(0))
        assert isinstance(rt.submit(on_the_gpu).exception(), TimeoutError)
        gate.open()
    (acquire,) = query(path, "SELECT id FROM steps WHERE kind = 'acquire'")[0]
    assert query(path, "SELECT id, awaited, start_ns, end_ns FROM task_waits") == [
        (1, None, 0, 0),
        (1, acquire, 1 * MS, 6 * MS),
    ]
    report = profiling.load(path).report()
    assert report["task_waits"] == [{"name": "outer", "count": 1, "total_ns": 5 * MS}]


def test_the_profile_agrees_with_the_accounts_to_the_nanosecond(path):
    with runtime_on([FakeDevice()], ncpu=2, trace=path) as rt:
        handles = [rt.register(np.zeros((2, 2))) for _ in range(5)]
        with handles[0].acquire():
            first = rt.submit(add_anywhere, handles[0], 1)
            first.add_done_callback(id)
        tasks = [first, *(rt.submit(add_anywhere, handles[n % 5], 1) for n in range(3000))]
    for worker in profiling.load(path).workers:
        assert worker.states == rt.profiler.worker_get_info(worker.id).states
    phases = ["push", "pop", "acquire_data", "", "release_data", "callback"]
    names = ["submit", *(f"{p}_{edge}".lstrip("_") for p in phases for edge in ("start", "end"))]
    columns = ", ".join(f"{name}_ns + origin_ns" for name in names)
    rows = query(path, f"SELECT {columns} FROM tasks JOIN runs USING (run) ORDER BY id")
    for task, row in zip(tasks, rows, strict=True):
        info = task.profiling_info
        assert [ns and Timespec(ns) for ns in row] == [getattr(info, f"{n}_time") for n in names]


@given(benches())
def test_the_state_log_is_the_accounts_history_whatever_is_read_or_toggled(case):
    bench = Bench(case[0])
    bench.accounts.start(logged=True)
    history = []
    for step in case[1]:
        bench.play([step])
        (start, entries, state, since, until), _ = bench.account.drain_log()
        assert start == len(history)
        durations, states = decode_intervals(np.array(entries, np.int64))
        history += np.repeat(states, durations).tolist()
        assert history + [state] * (until - since) == bench.labels(0)[:until]
        assert bench.launches or until == bench.clock.now


def test_every_state_fits_in_the_stored_encoding():
    assert len(FIELDS) <= MAX_STATES


def test_the_writer_polls_its_sources_and_needs_no_runtime(path, clock):
    class Meter:
        def poll(self, add, last, between_steps):
            if last:
                add(EnergySampleEvent(node=0, start=origin, end=clock(), joules=2.5))
            return clock()

    clock.advance(7 * MS)
    origin = clock()
    trace_writer = writer.TraceWriter.into_file(path)
    trace_writer.start_run(Header.of_this_process(clock, origin, [], {"sched": ""}), [Meter()])
    trace_writer.describe_probe("energy", 0, {})
    clock.advance(500 * MS)
    trace_writer.close()
    assert query(path, "SELECT until_ns, finished FROM runs") == [(500 * MS, 1)]
    (energy,) = profiling.load(path).report()["energy"]
    assert (energy["joules"], energy["watts"]) == (2.5, 5)


def test_dependencies_are_kept_after_they_are_met_and_pass_through_steps(path):
    with sd.Runtime(ncpu=2, ncuda=0, trace=path) as rt:
        x = rt.register(np.zeros(2))
        rt.submit(fill, x, 1).result()
        for _ in range(600):
            rt.submit(total, x)
        rt.wait_all()
        assert len(x._data.history) < 300
        rt.submit(fill, x, 2)
        rt.submit(add, x.partition(2)[0])
        x.unpartition()
        rt.submit(total, x)
    first, *readers, second, part, last = profiling.load(path).tasks
    assert {reader.dependencies for reader in readers} == {(first.id,)}
    assert second.dependencies == tuple(reader.id for reader in readers)
    assert (part.dependencies, last.dependencies) == ((second.id,), (second.id, part.id))


def test_copies_that_eviction_caused_are_marked(path):
    with runtime_on([FakeDevice(capacity=512)], ncpu=0, trace=path) as rt:
        a, b = (rt.register(np.zeros((2, 2)), name) for name in "ab")
        for handle in (a, b, a):
            rt.submit(add_anywhere, handle, 1).result()
    assert [(t.name, t.dst, t.eviction) for t in profiling.load(path).transfers] == [
        ("a", 1, False), ("a", 0, True), ("b", 1, False),
        ("b", 0, True), ("a", 1, True), ("a", 0, False),
    ]  # fmt: skip


def test_what_is_submitted_with_profiling_off_is_left_out(path):
    with sd.Runtime(ncpu=1, ncuda=0, trace=path, profiling=False) as rt:
        warm_up = rt.submit(int)
        profiling.status_set(True)
        rt.submit(abs, warm_up)
    assert [(t.name, t.dependencies) for t in profiling.load(path).tasks] == [("abs", ())]


def test_any_name_is_stored(path, monkeypatch):
    monkeypatch.setattr(buffer, "MAX_TEXTS", 2)
    with sd.Runtime(ncpu=1, ncuda=0, trace=path) as rt:
        for name in ("a\0b", "\ud800", "", "x" * 5000, "a\0b"):
            rt.submit(sd.codelet(name=name)(int))
    names = [codelet["name"] for codelet in profiling.load(path).report()["codelets"]]
    assert sorted(names) == ["", "\\ud800", "a\\x00b", "x" * 1000]


def test_a_profile_can_be_read_while_the_program_runs(path, monkeypatch):
    monkeypatch.setenv("STARDIAL_TRACE", str(path))
    with sd.Runtime(ncpu=1, ncuda=0) as rt:
        gate = Gate()
        rt.submit(int)
        rt.submit(gate)
        eventually(lambda: len(profiling.load(path).tasks) == 1)
        assert "Not finished" in str(profiling.load(path).report())
        gate.open()
    assert len(profiling.load(path).tasks) == 2


def test_a_program_that_outruns_the_writer_is_held_back(path, monkeypatch):
    monkeypatch.setattr(writer, "_BACKLOG", 50)
    with sd.Runtime(ncpu=1, ncuda=0, trace=path) as rt:
        for _ in range(2000):
            rt.submit(int).result()
            assert rt._components._trace_writer.tasks.backlog() < 100 + 300
    assert len(profiling.load(path).tasks) == 2000


def test_the_switch_interval_is_shortened_only_while_a_late_batch_is_written():
    usual = sys.getswitchinterval()
    with SwitchIntervalGuard(due=math.inf):
        assert sys.getswitchinterval() == usual
    with SwitchIntervalGuard(due=-math.inf):
        assert sys.getswitchinterval() < usual
    assert sys.getswitchinterval() == usual


def test_after_kill_9_even_a_copy_of_the_one_file_opens(path, tmp_path):
    program = (
        "import stardial as sd, sys, time\n"
        "rt = sd.Runtime(ncpu=1, ncuda=0, trace=sys.argv[1])\n"
        "for _ in range(500): rt.submit(int)\n"
        "rt.wait_all(); print(flush=True); rt.submit(time.sleep, 60).result()"
    )
    with subprocess.Popen([sys.executable, "-c", program, path], stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        eventually(
            lambda: profiling.load(path).workers[:1] and len(profiling.load(path).tasks) == 500
        )
        seen = profiling.load(path).workers[0].total_time
        eventually(lambda: profiling.load(path).workers[0].total_time > seen)
        child.send_signal(signal.SIGKILL)
    for file in (shutil.copy(path, tmp_path / "copy"), path):
        report = profiling.load(file).report()
        assert (report["task_count"], report["runs"][0]["finished"]) == (500, False)


@pytest.mark.parametrize("limit", [0, 500_000])
def test_a_full_disk_stops_the_trace_with_one_warning(path, limit):
    done = python(
        "-c",
        "import stardial as sd, resource, sys, numba\n"
        f"resource.setrlimit(resource.RLIMIT_FSIZE, ({limit}, {limit}))\n"
        "with sd.Runtime(ncpu=1, ncuda=0, trace=sys.argv[1]) as rt:\n"
        "    print(sum(t.result() for t in [rt.submit(abs, -1) for _ in range(30_000)]))",
        path,
    )
    assert (done.returncode, done.stdout) == (0, "30000\n")
    assert done.stderr.count("\n") == done.stderr.count("has stopped") == 1
    assert not limit or len(profiling.load(path).tasks) < 30_000


def test_a_page_that_only_half_reached_the_main_file_is_read_from_the_log(path, tmp_path):
    """This happens when the disk fills, or a reader looks, in the middle of a checkpoint."""
    shutil.copy(FIXTURE, path)
    copy = tmp_path / "copy"
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("CREATE TABLE padding AS SELECT zeroblob(20000)")
        shutil.copy(f"{path}-wal", f"{copy}-wal")
        copy.write_bytes(path.read_bytes() + bytes(100))
    assert len(profiling.load(copy).tasks) == 5


def test_an_sqlite_without_window_functions_is_named_as_the_cause(path, monkeypatch, caplog):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 24, 0))
    with pytest.raises(profiling.ProfileError, match=r"cannot be read .*need SQLite 3\.25"):
        profiling.load(FIXTURE)
    with sd.Runtime(ncpu=1, ncuda=0, trace=path) as rt:
        assert rt.submit(int).result() == 0
    assert ["need SQLite 3.25" in record.message for record in caplog.records] == [True]


def test_a_writer_waits_while_another_recovers_the_log(path):
    busy = sqlite3.OperationalError("database is locked")
    busy.sqlite_errorcode = sqlite3.SQLITE_BUSY_RECOVERY
    refusals = [busy]

    class Connection(sqlite3.Connection):
        def execute(self, statement):
            if refusals:
                raise refusals.pop()
            return super().execute(statement)

    with contextlib.closing(Connection(path)) as connection:
        database._use_write_ahead_log(connection)
        assert connection.execute("PRAGMA journal_mode").fetchone() == ("wal",)


def test_the_journal_of_a_deleted_file_is_not_applied_to_its_successor(path, tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "old", isolation_level=None)) as connection:
        connection.execute("PRAGMA synchronous = OFF")
        connection.execute("CREATE TABLE accounts (name)")
        connection.execute("BEGIN")
        connection.execute("INSERT INTO accounts VALUES (1)")
        shutil.copy(tmp_path / "old-journal", f"{path}-journal")
    merge.merge([FIXTURE], path)
    assert query(path, "SELECT count(*) FROM tasks") == [(5,)]


def other_database(path):
    query(path, "CREATE TABLE accounts (name)")


@pytest.mark.parametrize(
    "make", [lambda p: p.write_text("x"), lambda p: p.write_text("notes\n" * 999), other_database]
)
def test_a_file_that_is_not_a_profile_is_never_touched(path, make, monkeypatch, caplog):
    make(path)
    before = path.read_bytes()
    with pytest.raises(profiling.ProfileError, match="not a Stardial profile"):
        sd.Runtime(ncpu=1, ncuda=0, trace=path)
    monkeypatch.setenv("STARDIAL_TRACE", str(path))
    with sd.Runtime(ncpu=1, ncuda=0) as rt:
        assert rt.submit(int).result() == 0
    assert "nothing is traced" in caplog.text
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])


def test_concurrent_and_successive_runtimes_all_record_into_one_file(path):
    path.touch()
    for _ in range(2):
        with (
            sd.Runtime(ncpu=1, ncuda=0, trace=path) as one,
            sd.Runtime(ncpu=2, ncuda=0, trace=path) as two,
        ):
            tasks = [rt.submit(abs, rt.submit(int)) for rt in (one, two)]
    profile = profiling.load(path)
    assert (len({task.id for task in profile.tasks}), len(profile.workers)) == (8, 6)
    assert all(profile.workers[task.worker_id].run == task.run for task in profile.tasks)
    assert {t.profiling_info.end_time for t in tasks} <= {t.end_time for t in profile.tasks}
    assert len(profiling.load(path, run=4).tasks) == 2
    assert "holds 4 runs" in str(profile.report())


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_child_processes_all_record_into_one_file(path, tmp_path, method):
    program = """
        import multiprocessing, sys, time
        import stardial as sd

        def work():
            rt = sd.Runtime(ncpu=1, ncuda=0)  # never shut down
            for _ in range(100):
                rt.submit(int)

        if __name__ == "__main__":
            work()
            time.sleep(0.05)
            context = multiprocessing.get_context(sys.argv[1])
            children = [context.Process(target=work) for _ in range(3)]
            for child in children:
                child.start()
            work()
            for child in children:
                child.join()
    """
    (tmp_path / "program.py").write_text(textwrap.dedent(program))
    done = python("-W", "ignore", tmp_path / "program.py", method, STARDIAL_TRACE=str(path))
    assert (done.returncode, done.stderr) == (0, "")
    report = profiling.load(path).report()
    assert [(run["task_count"], run["finished"]) for run in report["runs"]] == [(100, True)] * 5
