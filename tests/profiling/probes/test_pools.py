"""Real pools are recorded, and behave as they do when nothing records."""

import asyncio
import functools
import gc
import multiprocessing
import os
import re
import sqlite3
import subprocess
import sys
import textwrap
import threading
import traceback
import weakref
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing
from multiprocessing.pool import MaybeEncodingError, ThreadPool
from types import SimpleNamespace

import dask
import joblib
import pytest
from pool_tasks import UnpicklableResult, add, fail_on_three, square, unpicklable, whereabouts
from support import VISIBLE, python

import stardial as sd
from stardial import profiling
from stardial.profiling._base.clock import host_clock
from stardial.profiling._format.events.process.frame import FrameEvent
from stardial.profiling._loading.reader import load_contents
from stardial.profiling._loading.tables.pickled_frames import with_files
from stardial.profiling._probes.activity import devices
from stardial.profiling._probes.extension import native_module
from stardial.profiling._probes.pools import dask_schedulers, hooks, recorder

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
FORK = multiprocessing.get_context("fork")
SQUARES = [x * x for x in range(12)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "pools.stardial"


def report_of(path):
    return profiling.load(path).report()


def counts(pool):
    return {codelet["name"]: codelet["count"] for codelet in pool["codelets"]}


def with_threads(function, items):
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(function, items))


def with_processes(function, items):
    with ProcessPoolExecutor(2, FORK) as pool:
        return list(pool.map(function, items, chunksize=3))


def with_pool(function, items):
    with FORK.Pool(2) as pool:
        return pool.map(function, items, chunksize=3)


def with_thread_pool(function, items):
    with ThreadPool(2) as pool:
        return list(pool.imap(function, items))


def with_joblib(backend, function, items):
    parallel = joblib.Parallel(2, backend, batch_size=3, pre_dispatch="all")
    return parallel(joblib.delayed(function)(x) for x in items)


def with_dask(scheduler, function, items):
    tasks = [dask.delayed(function)(x) for x in items]
    with dask.config.set({"multiprocessing.context": "fork"}):
        return list(dask.compute(*tasks, scheduler=scheduler, num_workers=2))


POOLS = {
    "ThreadPoolExecutor": (with_threads, 12),
    "ProcessPoolExecutor": (with_processes, 4),
    "multiprocessing.Pool": (with_pool, 4),
    "multiprocessing.ThreadPool": (with_thread_pool, 12),
    "joblib loky": (functools.partial(with_joblib, "loky"), 4),
    "joblib threading": (functools.partial(with_joblib, "threading"), 4),
    "joblib multiprocessing": (functools.partial(with_joblib, FORK), 4),
    "dask threads": (functools.partial(with_dask, "threads"), 12),
    "dask processes": (functools.partial(with_dask, "processes"), 12),
    "dask sync": (functools.partial(with_dask, "sync"), 12),
}


@pytest.fixture(scope="module", autouse=True)
def stop_loky():
    yield
    joblib.externals.loky.get_reusable_executor().shutdown()


@pytest.mark.parametrize("kind", POOLS)
def test_each_pool_counts_once(kind, path):
    use, task_count = POOLS[kind]
    with profiling.record(path):
        assert use(square, range(12)) == SQUARES
    report = report_of(path)
    (pool,) = report["pools"]
    assert (pool["kind"], pool["task_count"], pool["item_count"]) == (kind, task_count, 12)
    assert counts(pool) == {"square": task_count}
    assert pool["file"] == __file__
    assert "return" in pool["text"]
    assert sum(worker["task_count"] for worker in pool["workers"]) == task_count
    executing = sum(worker["states"]["executing_time"] for worker in pool["workers"])
    assert executing == pool["codelets"][0]["total_ns"]
    assert (report["task_count"], report["makespan_ns"]) == (0, 0)
    assert (report["workers"], report["runs"], report["unrecorded_pools"]) == ([], [], {})
    assert re.search(rf"{kind} +test_pools.py:{pool['line']}", str(report))


def failure_of(use):
    with pytest.raises(KeyError) as caught:
        use(fail_on_three, [3, 4, 5, 6, 7, 8])
    assert not vars(caught.value).keys() - {"exception", "traceback"}  # Those two are Dask's.
    text = "".join(traceback.format_exception(caught.value))
    # `Future.result` raises from one of two identical lines, depending on whether it had to wait.
    return re.sub(r'(futures/_base\.py", line )\d+(, in result\n)', r"\1N\2", text)


@pytest.mark.parametrize("kind", POOLS)
def test_an_exception_has_the_same_traceback(kind, path):
    use, _ = POOLS[kind]
    with profiling.record(path):
        recorded = failure_of(use)
    assert "fail_on_three" in recorded
    assert "_probes" not in recorded
    if "joblib" not in kind:  # joblib raises from either of two places.
        assert recorded == failure_of(use)
    (pool,) = load_contents(path).processes[0].pools
    (failed,) = pool.records[pool.records["outcome"] == 1]
    assert failed["end"] > failed["start"] >= failed["submit"]


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_every_method_of_a_pool(method, path):
    pairs = [(x, 1) for x in range(4)]
    with profiling.record(path), multiprocessing.get_context(method).Pool(2) as pool:
        assert pool.apply(add, (1,), {"b": 2}) == 3
        assert pool.apply_async(func=functools.partial(add, 1), args=(2,)).get() == 3
        assert (
            pool.starmap(add, pairs, 2) == pool.starmap_async(add, pairs, 2).get() == [1, 2, 3, 4]
        )
        assert pool.map_async(square, iter(range(12)), 5).get() == SQUARES
        assert list(pool.imap(square, range(12), 6)) == SQUARES
        assert sorted(pool.imap_unordered(square, range(12))) == SQUARES
        assert pool.map(square, []) == []
        places = pool.map(whereabouts, range(4), 1)
    assert counts(report_of(path)["pools"][0]) == {"add": 6, "square": 17, "whereabouts": 4}
    (loaded,) = load_contents(path).processes[0].pools
    assert loaded.records[["pid", "thread"]][-4:].tolist() == places


def test_asyncio(path):
    async def main():
        first = await asyncio.to_thread(add, 1, b=2)
        return first, await asyncio.get_running_loop().run_in_executor(None, square, 3)

    with profiling.record(path):
        assert asyncio.run(main()) == (3, 9)
    (pool,) = report_of(path)["pools"]
    assert counts(pool) == {"add": 1, "square": 1}
    assert "to_thread" in pool["text"]


def test_dask_dependencies(path):
    left, right = dask.delayed(square)(2), dask.delayed(square)(3)
    with profiling.record(path), ThreadPool(2) as pool:
        assert dask.delayed(add)(left, right).compute(scheduler="threads", pool=pool) == 13
    (pool,) = load_contents(path).processes[0].pools
    assert pool.run.dependencies(2) == pool.records["id"][:2].tolist()
    assert pool.run.tasks["ready"][2] == pool.records["end"][:2].max()


def test_optimising_a_graph_counts_as_the_pools_time(path):
    moments = []

    def optimise(graph, keys, **_):
        moments.append(host_clock())
        return graph

    with profiling.record(path), dask.config.set(delayed_optimize=optimise):
        dask.delayed(host_clock)().compute()
        dask.base.get_scheduler()
        moments.append(host_clock())
        dask.threaded.get({"now": (host_clock,)}, "now")
    with closing(sqlite3.connect(path)) as database:
        ((origin,),) = database.execute("SELECT origin_ns FROM processes")
    computed, called = load_contents(path).processes[0].pools
    assert origin + computed.records["submit"][0] <= moments[0]
    assert origin + called.records["submit"][0] >= moments[-1]


def test_cancelled_tasks(path):
    started, go = threading.Event(), threading.Event()
    with profiling.record(path), ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: (started.set(), go.wait()))
        started.wait()
        assert pool.submit(square, 1).cancel()
        dropped = pool.submit(square, 2)
        pool.shutdown(wait=False, cancel_futures=True)
        go.set()
    assert dropped.cancelled()
    (entry,) = report_of(path)["pools"]
    assert (entry["task_count"], entry["cancelled_count"], counts(entry)) == (3, 2, {"<lambda>": 1})


def test_pickling_errors_and_dead_workers(path):
    with profiling.record(path):
        with ProcessPoolExecutor(1, FORK) as executor:
            for function, argument in ((unpicklable, 1), (square, UnpicklableResult())):
                with pytest.raises(TypeError, match="this cannot be pickled"):
                    executor.submit(function, argument).result()
            with pytest.raises(BrokenProcessPool):
                executor.submit(os._exit, 1).result()
        with FORK.Pool(1) as pool, pytest.raises(MaybeEncodingError, match="'<unpicklable>'"):
            pool.apply(unpicklable, (1,))
    report = report_of(path)
    assert (report["pools"][0]["failed_count"], report["pools"][0]["codelets"]) == (3, [])
    assert "3 tasks failed" in str(report)


def test_nothing_is_kept_alive(path):
    gc.disable()
    try:
        with profiling.record(path):
            function, argument, pool = functools.partial(id), set(), ThreadPoolExecutor(1)
            future = pool.submit(function, argument)
            pool.shutdown()
            references = [weakref.ref(each) for each in (function, argument, pool)]
            del function, argument, pool
            assert [reference() for reference in references] == [None] * 3
            assert future.done()
            assert not recorder.current.reported
    finally:
        gc.enable()


def test_a_pool_that_outlives_recordings(tmp_path):
    paths = [tmp_path / name for name in ("outer", "inner", "later")]
    with FORK.Pool(1) as pool:
        pool.apply(square, (1,))
        with profiling.record(paths[0]):
            pool.apply(square, (2,))
            with profiling.record(paths[1]):
                pool.apply(add, (3,))
        assert recorder.current is None
        with profiling.record(paths[2]):
            pool.map(square, range(3), 1)
    found = [counts(report_of(path)["pools"][0]) for path in paths]
    assert found == [{"square": 1, "add": 1}, {"add": 1}, {"square": 3}]


def test_pools_made_in_a_loop_are_one_entry(path):
    with profiling.record(path):
        for _ in range(50):
            with_threads(square, range(3))
    (pool,) = report_of(path)["pools"]
    assert (pool["instance_count"], pool["task_count"]) == (50, 150)
    assert len(pool["workers"]) <= 2


def test_stardials_executor_is_not_a_pool(path):
    with profiling.record(path), sd.Runtime(ncpu=2, ncuda=0) as rt:
        assert list(rt.executor().map(square, range(12))) == SQUARES
        assert dask.delayed(square)(2).compute(scheduler=rt.executor()) == 4
    report = report_of(path)
    assert (report["pools"], report["task_count"]) == ([], 13)


def test_a_library_with_other_internals(path, monkeypatch):
    monkeypatch.setattr(hooks, "not_hooked", {})
    hooks._try_hook("dask", dask_schedulers.hook, SimpleNamespace())
    with profiling.record(path), ThreadPool(1) as pool:
        del pool._processes
        assert pool.apply(square, (3,)) == 9
        pool._processes = 1
    report = report_of(path)
    assert report["unrecorded_pools"].keys() == {"dask", "multiprocessing.Pool"}
    assert "Not all tasks of dask were recorded" in str(report)


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM pool_callers",
        "UPDATE pool_callers SET size = 0",
        "UPDATE pool_chunks SET count = count + 1",
        "INSERT INTO pool_chunks SELECT * FROM pool_chunks",
    ],
)
def test_damage(damage, path):
    with profiling.record(path):
        with_threads(square, range(3))
    connection = sqlite3.connect(path, isolation_level=None)
    connection.execute(damage)
    connection.close()
    with pytest.raises(profiling.ProfileError, match="damaged"):
        profiling.load(path)


def test_under_stardial_run(path, tmp_path):
    (program := tmp_path / "program.py").write_text(
        "import sys\n"
        "assert not {'concurrent.futures.thread', 'multiprocessing.pool'} & sys.modules.keys()\n"
        "from concurrent.futures import ThreadPoolExecutor\n"
        "pool = ThreadPoolExecutor(2)\n"
        "futures = [pool.submit(abs, x) for x in range(5)]\n"
    )
    subprocess.run([sys.executable, "-m", "stardial", "run", "-o", path, program], check=True)
    (pool,) = report_of(path)["pools"]
    assert (counts(pool), pool["file"], pool["line"]) == ({"abs": 5}, str(program), 5)


def run_program(path, source, **variables):
    (program := path.with_name("program.py")).write_text(textwrap.dedent(source))
    done = python("-m", "stardial", "run", "-o", path, program, **variables)
    assert (done.returncode, "stardial:" in done.stderr) == (0, False), done.stderr
    return report_of(path)


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_pool_in_a_child_process_is_recorded(method, path):
    report = run_program(
        path,
        f"""
        import multiprocessing, concurrent.futures as futures
        def job(n):
            with futures.ThreadPoolExecutor(2) as inner:
                return sum(inner.map(abs, range(n)))
        if __name__ == "__main__":
            with multiprocessing.get_context({method!r}).Pool(1) as pool:
                assert pool.map(job, [3, 4], 1) == [3, 6]""",
    )
    outer, inner = report["pools"]
    assert (counts(outer), counts(inner), inner["line"]) == ({"job": 2}, {"abs": 7}, 5)
    assert inner["pid"] != outer["pid"]


@pytest.mark.skipif(native_module() is None, reason="needs the compiled probes")
@pytest.mark.skipif(devices.driver() is not None, reason="any process may then use a GPU")
def test_a_child_without_a_pool_does_not_load_the_writer(path):
    child = "import sys; assert not {'sqlite3', 'attrs'} & sys.modules.keys()"
    source = f"import subprocess, sys; subprocess.check_call([sys.executable, '-c', {child!r}])"
    assert len(run_program(path, source)["processes"]) == 1


@pytest.mark.skipif(native_module() is None, reason="needs the compiled probes")
def test_a_function_that_was_pickled_by_value_keeps_its_lines(path):
    report = run_program(
        path,
        """
        import time, joblib
        def fetch():
            time.sleep(0.2)
        joblib.Parallel(2)([joblib.delayed(fetch)()])""",
    )
    (line,) = [each for each in report["lines"] if each["function"] == "fetch"]
    assert (line["line"], line["text"]) == (4, "time.sleep(0.2)")
    assert line["file"] == str(path.with_name("program.py"))


def test_a_pickled_function_gets_a_file_only_if_one_fits():
    sources = {"a": "def f():\n    1\ng = lambda: '\\d'", "b": "def f():\n    2", "c": "def ("}
    places = ("f", 2), ("<lambda>", 3), ("f", 3)
    frames = [FrameEvent(0, "<dynamic-code>", line, name, 0, None) for name, line in places]
    files = [frame.file for frame in with_files(frames, sources)]
    assert files == ["<dynamic-code>", "a", "<dynamic-code>"]


@pytest.mark.gpu
def test_a_pool_in_a_child_that_was_forked_after_cuda_had_started(path):
    source = """
        import multiprocessing, concurrent.futures as futures, cupy
        cupy.zeros(1)
        def job(n):
            with futures.ThreadPoolExecutor(2) as inner:
                return sum(inner.map(abs, range(n)))
        with multiprocessing.get_context("fork").Pool(1) as pool:
            assert pool.apply(job, [3]) == 3"""
    pytest.importorskip("cupy")
    report = run_program(path, source, **VISIBLE)
    assert ([counts(p) for p in report["pools"]], report["unrecorded"]) == (
        [{"job": 1}, {"abs": 3}],
        [],
    )
