"""The findings and the prediction that rest on samples of threads, on profiles with exact times."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from profiles import MS, T, side_by_side
from thread_profiles import FILE, JOINING, Doing, finishing, line_of, unoccupied, write_sampled

from stardial._cli import main
from stardial.profiling._format.threads import STATES

IMPORTING = "<frozen importlib._bootstrap>:_find_and_load"
IN_NUMBA = "/lib/numba/core/dispatcher.py:_compile_for_args"
STARTING_NUMBA = f"/lib/numba/core/base.py:refresh {IN_NUMBA}"
IN_NUMBAS_CACHE = f"/lib/numba/core/caching.py:load_overload {IN_NUMBA}"


def crunching(length, **options):
    return Doing(length, "running", "crunch", **options)


def in_turn(count, turns, holding, waiting):
    """Threads that each take `turns` turns, and wait while the others take theirs."""
    turn = [*holding, *[waiting] * (count - 1)]
    return [
        [waiting] * n + turn * (turns - 1) + holding + [waiting] * (count - 1 - n)
        for n in range(count)
    ]


def with_tasks(each_task, count=40, workers=4, **options):
    length = sum(doing.length for doing in each_task)
    cpu = sum(doing.length for doing in each_task if doing.state == "running")
    return {
        "main": [finishing(length * count / workers)],
        "others": [each_task * (count // workers)] * workers,
        "schedule": side_by_side(count, workers, length, cpu=cpu),
        **options,
    }


def tasks_in_turn(holding, waiting, cpu):
    return {
        "main": [finishing(1000)],
        "others": in_turn(4, 10, holding, waiting),
        "schedule": side_by_side(40, 4, 100, cpu=cpu),
    }


def submitting(*between):
    """A task of 5 ms follows each gap of 45 ms, and the program waits for it."""
    result = Doing(5, "lock_wait", "result()", "/lib/concurrent/futures/_base.py:result")
    return {
        "main": [result, *between] * 20 + [result],
        "others": [[crunching(5), unoccupied(45)] * 20 + [crunching(5)], *[[unoccupied(1005)]] * 3],
        "schedule": [T("work", 0, 50 * n, 5, submit=50 * n) for n in range(21)],
    }


def collecting(text):
    return {"main": [Doing(40, "running", "advance"), Doing(60, "garbage_collection", text)] * 10}


def with_a_late_task(*last):
    """Four workers run tasks of 50 ms, but one of their last four takes 450."""
    cpu = sum(doing.length for doing in last if doing.state == "running")
    return {
        "main": [finishing(550)],
        "others": [[crunching(100), *last], *[[crunching(150), unoccupied(400)]] * 3],
        "schedule": [
            *side_by_side(8, 4, 50),
            T("work", 0, 100, 450, cpu=cpu),
            *(T("work", n, 100, 50) for n in (1, 2, 3)),
        ],
    }


GIL_BOUND = tasks_in_turn([crunching(25, gil=True)], Doing(25, "gil_wait", "crunch"), 25)
LOCKED = tasks_in_turn([Doing(25, "running", "store")], Doing(25, "lock_wait", "with lock"), 25)
IN_STRPTIME = "/lib/_strptime.py:_strptime"
PARSING_A_DATE = Doing(25, "running", "crunch", f"/lib/re.py:match {IN_STRPTIME}", gil=True)
AT_A_SEMAPHORE = Doing(25, "lock_wait", "with lock", "/lib/threading.py:acquire")
DOWNLOADING = with_tasks([crunching(25), Doing(75, "io_wait", "download")])
SIMULATING = [Doing(9, "running", "advance"), Doing(1, "running", "history")] * 100
KNOWN_CAUSES = {  # the kind, a text on its line, its cost in ms, a phrase, the profile
    "set-up": (
        "serial_section", "parse", 600, "among 4 processes",
        {
            "main": [Doing(800, "running", "parse", gil=True), finishing(200)],
            "others": [[unoccupied(800), crunching(200)]] * 4,
        },
    ),
    "an import": (
        "serial_section", "pandas", 800, "import modules",
        {
            "main": [Doing(800, "running", "pandas", IMPORTING), finishing(200)],
            "others": [[unoccupied(800), crunching(200)]] * 4,
        },
    ),
    "work between two batches": (
        "serial_section", "parse", 600, "among 4 workers",
        {
            "main": [finishing(100), Doing(800, "running", "parse"), finishing(100)],
            "others": [[crunching(100), unoccupied(800), crunching(100)]] * 4,
            "schedule": [
                T("work", n, start, 100, submit=start) for start in (0, 900) for n in range(4)
            ],
        },
    ),
    "tasks that download": ("io_bound", "download", 750, "ncpu=16", DOWNLOADING),
    "a loop that reads": (
        "io_bound", "read(url)", 875, "max_workers=8",
        {"main": [Doing(1000, "io_wait", "read(url)")]},
    ),
    "a with statement": ("lock_contention", "with lock", 750, "`store(item)`", LOCKED),
    "acquire and release": (
        "lock_contention", "acquire", 750, "`update(item)`",
        tasks_in_turn([Doing(25, "sleeping", "update")], Doing(25, "lock_wait", "acquire"), 0),
    ),
    "a semaphore for one": (
        "lock_contention", "with lock", 750, "`store(item)`",
        tasks_in_turn([Doing(25, "sleeping", "store")], AT_A_SEMAPHORE, 0),
    ),
    "a log handler": (
        "lock_contention", "download", 750, "4 threads waited 3.00 s",
        tasks_in_turn(
            [Doing(25, "io_wait", "download", "/lib/logging/__init__.py:emit")],
            Doing(25, "lock_wait", "download", "/lib/logging/__init__.py:acquire"),
            0,
        ),
    ),
    "the GIL": ("gil_bound", "crunch", 750, "4 threads waited 3.00 s", GIL_BOUND),
    "a library's own lock": (
        "gil_bound", "crunch", 750, "or a library's own lock",
        tasks_in_turn([PARSING_A_DATE], Doing(25, "lock_wait", "crunch", IN_STRPTIME), 25),
    ),
    "new objects": (
        "garbage_collection", "advance", 600, "gc.set_threshold",
        collecting("advance"),
    ),
    "calls of the collector": (
        "garbage_collection", "collect", 600, "gc.freeze",
        collecting("collect"),
    ),
    "a list that grows": (
        "memory_growth", "history", 0, "`state = advance(state)`",
        {"main": SIMULATING, "resident": [(10 * n + 5, 51 + n) for n in range(100)]},
    ),
    "a leak in a program that mostly waits": (
        "memory_growth", "history", 0, "(100 MiB/s)",
        {
            "main": [Doing(1000, "lock_wait", "advance")],
            "resident": [(10 * n + 5, 51 + n) for n in range(100)],
        },
    ),
    "a lock that is not fair": (
        "lock_contention", "with lock", 750, "3 threads waited 1.50 s",
        {
            "main": [finishing(1000)],
            "others": [
                [Doing(250 * n, "lock_wait", "with lock"), Doing(250, "running", "store")]
                for n in range(4)
            ],
        },
    ),
    "slow arguments": (
        "submission_bound", "prepare", 975, "`prepare(item)`",
        submitting(Doing(45, "running", "prepare")),
    ),
    "a sleep for each item": (
        "submission_bound", "sleep(pause)", 975, "`time.sleep(pause)`",
        submitting(Doing(45, "sleeping", "sleep(pause)")),
    ),
    "coroutines that block": (
        "io_bound", "client.open", 875, "to_thread(...)`, or use an asynchronous library. If 8 of",
        {"main": [Doing(1000, "io_wait", "client.open")]},
    ),
    "two coroutines that sleep": (
        "io_bound", "station", 400, "await asyncio.sleep",
        {"main": [Doing(600, "sleeping", "station"), Doing(400, "sleeping", "agency")]},
    ),
    "a loop in the only coroutine": (
        "io_bound", "copy(disk)", 875, "max_workers=8",
        {"main": [Doing(1000, "io_wait", "copy(disk)")]},
    ),
    "a first call of Numba's": (
        "compilation", "crunch", 600, "cache=True to Numba's decorator. Later runs",
        {"main": [crunching(300, inside=STARTING_NUMBA), crunching(600, inside=IN_NUMBA)]},
    ),
    "XLA in a loop": (
        "compilation", "advance", 1000, "call jax.jit once",
        {"main": [Doing(1000, "lock_wait", "advance", "/lib/jax/_src/compiler.py:compile")]},
    ),
    "a library that compiles": (
        "compilation", "crunch", 1000, "A library compiles",
        {"main": [crunching(1000, inside=f"{IN_NUMBA} /lib/umap/layouts.py:optimize")]},
    ),
    "compiling beside other work": (
        "compilation", "crunch", 500, "took 1.00 s",
        {
            "main": [crunching(1000, inside=IN_NUMBA)],
            "others": [[Doing(1000, "running", "parse")]],
        },
    ),
    "a long task": ("imbalance", "def work", 300, "took 450 ms", with_a_late_task(crunching(450))),
}  # fmt: skip


@pytest.mark.parametrize("name", KNOWN_CAUSES)
def test_the_only_finding_names_the_cause_its_line_and_its_cost(tmp_path, name):
    kind, text, cost, phrase, program = KNOWN_CAUSES[name]
    (finding,) = write_sampled(tmp_path / "p", **program).report()["findings"]
    where = (FILE, line_of(text)) if text else (None, None)
    assert (finding["kind"], finding["file"], finding["line"]) == (kind, *where)
    assert finding["cost_ns"] == pytest.approx(cost * MS, abs=1)
    assert phrase in finding["message"]
    assert 0 <= finding["start_ns"] < finding["end_ns"]


@pytest.mark.parametrize(
    "name", ["set-up", "a loop that reads", "new objects", "a with statement", "the GIL"]
)
def test_hours_give_the_same_answer_as_seconds(tmp_path, name):
    kind, _, cost, _, program = KNOWN_CAUSES[name]
    main, *others = (
        [doing._replace(length=doing.length * 3600) for doing in thread]
        for thread in (program["main"], *program.get("others", ()))
    )
    (finding,) = write_sampled(tmp_path / "p", main, others).report()["findings"]
    assert (finding["kind"], finding["cost_ns"]) == (kind, pytest.approx(cost * 3600 * MS))


def test_many_threads_that_wait_for_a_year_do_not_overflow(tmp_path):
    year = 365 * 86_400_000
    readers = [[Doing(year, "io_wait", "read(url)")]] * 12
    (finding,) = write_sampled(tmp_path / "p", [finishing(year)], readers).report()["findings"]
    assert (finding["kind"], finding["cost_ns"]) == ("io_bound", pytest.approx(0.75 * year * MS))


def test_text_that_a_library_executes_is_not_the_users_line(tmp_path):
    generated = Doing(1000, "garbage_collection", "advance", "<string>:<module>")
    report = write_sampled(tmp_path / "p", [generated]).report()
    assert report["findings"][0]["line"] == report["lines"][0]["line"] == line_of("advance")


HEALTHY = {
    "a semaphore for several": {
        "main": [finishing(1000)],
        "others": 3 * in_turn(2, 20, [Doing(25, "io_wait", "store")], AT_A_SEMAPHORE),
    },
    "threads that wait in a library for its replies": {
        "main": [finishing(1000)],
        "others": in_turn(
            4, 10, [crunching(25, gil=True)], Doing(25, "lock_wait", "crunch", "/lib/rpc.py:call")
        ),
    },
    "a library that computes without the GIL and seldom waits": {
        "main": [finishing(1000)],
        "others": [
            [PARSING_A_DATE] * 40,
            [crunching(1000)],
            [crunching(940, inside=IN_STRPTIME), Doing(60, "lock_wait", "crunch", IN_STRPTIME)],
        ],
    },
    "a thread that finishes last": {
        "main": [finishing(1000)],
        "others": [[crunching(1000)], [crunching(800)]],
    },
    "an import that is needed": {
        "main": [Doing(800, "running", "pandas", IMPORTING), finishing(200)],
        "others": [[unoccupied(800), crunching(200, inside="/lib/pandas/frame.py:sum")]] * 4,
    },
    "an import that is in a function already": {
        "main": [Doing(800, "running", "pyplot", IMPORTING), finishing(200)],
        "others": [[unoccupied(800), crunching(200)]] * 4,
    },
    "a blocking call before other coroutines start": {"main": [Doing(1000, "io_wait", "log_in")]},
    "one of two coroutines that blocks": {"main": [Doing(1000, "io_wait", "station")]},
    "an event loop that mostly waits for requests": {
        "main": [
            Doing(45, "io_wait", "client.open"),
            Doing(55, "io_wait", "asyncio.run", "/lib/selectors.py:select"),
        ]
        * 10
    },
    "an event loop that the program does not wait for": {
        "main": [crunching(1000)],
        "others": [[Doing(1000, "io_wait", "client.open")]],
    },
    "code from Numba's cache": {"main": [crunching(1000, inside=IN_NUMBAS_CACHE)]},
    "a library that compiles as it is imported": {
        "main": [Doing(1000, "running", "pandas", f"{IN_NUMBA} {IMPORTING}")]
    },
    "memory that imports take": {
        "main": [Doing(9, "running", "advance", IMPORTING), Doing(1, "running", "advance")] * 100,
        "resident": [(10 * n + 5, 60 + 10 * n) for n in range(100)],
    },
    "a loop that sets its own pace": {"main": [Doing(1000, "sleeping", "sleep(pause)")]},
    "many workers, chosen for their waits": with_tasks(
        [Doing(100, "io_wait", "download")], 320, 32
    ),
    "tasks that compute": with_tasks([crunching(100)]),
    "a worker for each download": with_tasks([Doing(1000, "io_wait", "download")], 8, 8),
    "one thread that computes": {"main": [Doing(1000, "running", "parse", gil=True)]},
    "a service on a queue": submitting(Doing(45, "lock_wait", "requests", "/lib/queue.py:get")),
    "a service on a socket": submitting(Doing(45, "io_wait", "recv")),
    "a service that polls": submitting(Doing(45, "sleeping", "sleep(0.01)")),
    "a service with work of its own": submitting(
        Doing(25, "lock_wait", "requests", "/lib/queue.py:get"), Doing(20, "running", "parse")
    ),
    "a thread that wakes to report": {
        "main": [crunching(1000, gil=True)],
        "others": [
            [Doing(15, "sleeping", "sleep(0.01)"), Doing(5, "gil_wait", "sleep(0.01)")] * 50
        ],
    },
    "memory that is loaded and stays": {
        "main": SIMULATING,
        "resident": [(10 * n + 5, 60 + 10 * n) for n in range(30)],
    },
    "memory that is given back": {
        "main": SIMULATING,
        "resident": [(10 * n + 5, 50 + 20 * (n % 8)) for n in range(100)],
    },
}


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_program_has_no_findings(tmp_path, name):
    assert write_sampled(tmp_path / "p", **HEALTHY[name]).report()["findings"] == []


def test_a_task_that_lost_its_core_is_not_a_straggler(tmp_path):
    program = with_a_late_task(crunching(50), Doing(400, "runnable", "crunch"))
    (finding,) = write_sampled(tmp_path / "p", **program).report()["findings"]
    assert finding["kind"] == "oversubscribed"
    assert "400 ms in all waiting for a free core" in finding["message"]


@pytest.mark.parametrize(("without_gil", "cost"), [(0, 900), (800, 100)])
def test_a_compilers_wait_for_the_gil_is_not_part_of_its_cost(tmp_path, without_gil, cost):
    """One worker compiles, the other waits for the compiler, and the program goes on submitting."""
    inside = IN_NUMBA
    compiling = [
        Doing(without_gil, "gil_wait", "crunch", inside),
        crunching(900 - without_gil, inside=inside, gil=True),
    ]
    profile = write_sampled(
        tmp_path / "p",
        [Doing(without_gil, "running", "prepare", gil=True), finishing(1000 - without_gil)],
        [[*compiling, crunching(100)], [Doing(900, "lock_wait", "crunch", inside), crunching(100)]],
        side_by_side(2, 2, length=1000, compiling=900),
    )
    (finding,) = [each for each in profile.report()["findings"] if each["kind"] == "compilation"]
    assert finding["cost_ns"] == pytest.approx(cost * MS)
    assert ("For 89% of that time it was waiting" in finding["message"]) == bool(without_gil)


@pytest.mark.parametrize(("starting", "costs"), [(300, [600]), (900, [])])
def test_numbas_set_up_in_a_task_is_not_part_of_the_cost(tmp_path, starting, costs):
    compiling = [
        crunching(starting, inside=STARTING_NUMBA),
        crunching(900 - starting, inside=IN_NUMBA),
    ]
    schedule = side_by_side(1, 1, length=1000, compiling=900)
    profile = write_sampled(
        tmp_path / "p", [finishing(1000)], [[*compiling, crunching(100)]], schedule
    )
    findings = profile.report()["findings"]
    assert [each["cost_ns"] / MS for each in findings] == pytest.approx(costs)
    assert all("leaves out 33% for Numba's set-up" in each["message"] for each in findings)


def test_workers_that_also_wait_are_not_cut_down_to_the_cores(tmp_path):
    task = [crunching(25), Doing(25, "runnable", "crunch"), Doing(50, "io_wait", "download")]
    profile = write_sampled(tmp_path / "p", **with_tasks(task, 80, 8, cores=2))
    (finding,) = profile.report()["findings"]
    assert "fewer workers would leave cores idle" in finding["message"]


PARTLY_IN_PYTHON = with_tasks([crunching(4, gil=True), Doing(12, "io_wait", "download")], 400, 1)


@pytest.mark.parametrize(
    ("program", "ncpu", "ms", "assumption"),
    [
        (DOWNLOADING, 8, 500, "up to 2.0 cores"),
        (DOWNLOADING, 1, 4000, "75% of their time"),
        (GIL_BOUND, 1, 1000, "the GIL for 100%"),
        (GIL_BOUND, 8, 1000, "the GIL for 100%"),
        (LOCKED, 1, 1000, "a lock for 100%"),
        (LOCKED, 8, 1000, "a lock for 100%"),
        (PARTLY_IN_PYTHON, 2, 3204, "the GIL for 25%"),
        (PARTLY_IN_PYTHON, 16, 1612, "the GIL for 25%"),
    ],
)
def test_a_prediction_knows_what_tasks_wait_for(tmp_path, capsys, program, ncpu, ms, assumption):
    write_sampled(tmp_path / "p", **program)
    assert main(["predict", str(tmp_path / "p"), "--ncpu", str(ncpu), "--json"]) == 0
    prediction = json.loads(capsys.readouterr().out)
    assert prediction["makespan_ns"] == pytest.approx(ms * MS, rel=0.002)
    assert assumption in " ".join(prediction["assumptions"])


ANYTHING = st.builds(
    Doing,
    st.sampled_from([0.001, 5, 50, 700]),
    st.sampled_from(STATES),
    st.sampled_from(
        [None, "pandas", "parse", "with lock", "store", "read(url)", "sleep(pause)", "recv"]
    )
    | st.sampled_from(["client.open", "station", "agency"]),
    st.sampled_from(
        [
            None,
            None,
            None,
            IMPORTING,
            JOINING,
            "/lib/queue.py:get",
            IN_NUMBA,
            STARTING_NUMBA,
            IN_STRPTIME,
        ]
    ),
    st.booleans(),
)


@pytest.mark.filterwarnings("error")
@given(
    threads=st.lists(st.lists(ANYTHING, min_size=1, max_size=6), min_size=2, max_size=4),
    length=st.sampled_from([None, 1, 100]),
    growth=st.sampled_from([0, 10]),
)
def test_any_samples_give_findings_that_fit_in_the_run(tmp_path_factory, threads, length, growth):
    first, *others = threads
    schedule = length and [
        task._replace(submit=task.start * (n > 6), cpu=length / 2)
        for n, task in enumerate(side_by_side(12, len(others), length))
    ]
    until = sum(doing.length for doing in first)
    resident = [(until * n / 50, 50 + growth * n) for n in range(1, 50)]
    path = tmp_path_factory.mktemp("any") / "p"
    report = write_sampled(path, first, others, schedule, resident=resident).report()
    for finding in report["findings"]:
        assert 0 <= finding["cost_ns"] <= report["wall_ns"]
        assert 0 <= finding["start_ns"] <= finding["end_ns"] <= report["wall_ns"]
        assert "None" not in finding["message"]
    assert not schedule or main(["predict", str(path), "--ncpu", "5"]) == 0
