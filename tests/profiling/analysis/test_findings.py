"""Tests of the findings, on profiles that were written to have a known cause."""

import profiles
import pytest
from profiles import MS, NESTED_FIXTURE, T, chain, side_by_side, write, write_nested

from stardial import profiling
from stardial.profiling._analysis.analysis import Analysis
from stardial.profiling._analysis.predict import predict
from stardial.profiling._analysis.threads.statements import Statements
from stardial.profiling._format import database
from stardial.profiling._format.events.process.source_file import SourceFileEvent
from stardial.profiling._format.events.process.status import StatusEvent
from stardial.profiling._format.events.replayed import ReplayedEvent
from stardial.profiling._format.events.source import SourceEvent
from stardial.profiling._format.events.step import StepEvent
from stardial.profiling._format.events.wait import WaitEvent
from stardial.profiling._loading.importers.output import Output


def copies(count, eviction):
    return [(0, 1, "big", 10 * n, 10 * n + 9, eviction) for n in range(count)]


ONE_BY_ONE = [
    entry
    for n in range(20)
    for entry in (T("step", 0, 10 * n, 10, submit=10 * n), ("wait", 10 * n, 10 * n + 10, 2 * n))
]
TINY = [T("tiny", n % 2, n * 0.01, 0.001, submit=n * 0.01, overhead=0.004) for n in range(2000)]
MISPLACED = [
    T("gemm", n % 2, n // 2 * 11 + n % 2 * 10, 1 if n % 2 else 10, (n - 1,) * (n > 0), runs_on=3)
    for n in range(20)
]
COLD = [T("lib", 0, 0, 100), *(T("lib", 0, 100 + n, 1, (n,)) for n in range(20))]
DASK = {"events": [SourceEvent("worker 0", "tcp://w", "clock", 0, 0)]}
KNOWN_CAUSES = [  # the kind, its cost in ms, the schedule, the machine, a phrase of the message
    ("serial_chain", 150, chain(20), {"ncpu": 4}, "20 tasks, mostly 'link'"),
    (
        "submission_bound",
        171.25,
        [T("slow", 0, 10 * n, 5, submit=10 * n) for n in range(21)],
        {"ncpu": 4},
        "'slow'",
    ),
    ("submission_bound", 142.5, ONE_BY_ONE, {"ncpu": 4}, "single task 20 times"),
    ("submission_bound", 142.5, [*ONE_BY_ONE, ("wait", 200, 200, None)], {"ncpu": 4}, "20 times"),
    (
        "imbalance",
        75,
        [*side_by_side(8, 4), T("work", 0, 20, 100)],
        {"ncpu": 4},
        "100 ms, against a median of 10.0 ms",
    ),
    (
        "imbalance",
        75.5,
        [*side_by_side(8, 4), T("work", 0, 20, 100), T("sum", 0, 120, 1, tuple(range(9)))],
        {"ncpu": 4},
        "'work'",
    ),
    ("imbalance", 7.5, side_by_side(5, 4), {"ncpu": 4}, "Divide the work into more tasks"),
    (
        "imbalance",
        75,
        [*side_by_side(8, 4), T("sum", 0, 20, 100)],
        {"ncpu": 4},
        "'sum' took 100 ms, against a median of 10.0 ms over all codelets. Split",
    ),
    ("tasks_too_small", 19, TINY, {"ncpu": 2}, "2,000 tasks, mostly 'tiny'"),
    ("gil_bound", 75, side_by_side(40, 4, cpu=2.5), {"ncpu": 4}, "4.0 at a time but used only 1.0"),
    (
        "oversubscribed",
        75,
        side_by_side(80, 8, cpu=2.5),
        {"ncpu": 8, "cores": 2, "queued": 75},
        "ncpu=2",
    ),
    (
        "oversubscribed",
        75,
        side_by_side(80, 8, cpu=2.5),
        {"ncpu": 8, "cores": 2, "queued": None},
        "ncpu=2",
    ),
    (
        "oversubscribed",
        50,
        side_by_side(20, 2, cpu=5),
        {"ncpu": 2, "queued": 50},
        "other busy processes",
    ),
    ("compilation", 90, side_by_side(2, 2, length=100, compiling=90), {"ncpu": 2}, "cache=True"),
    ("compilation", 180, chain(20, compiling=9), {"ncpu": 0, "ncuda": 1, **DASK}, "20 of its 20"),
    ("compilation", 18, chain(2, compiling=9), {"ncpu": 0, "ncuda": 1, **DASK}, "cache=True"),
    ("compilation", 180, chain(20, compiling=9), {"ncpu": 0, "ncuda": 1}, "cache=True"),
    ("compilation", 99, COLD, {"ncpu": 0, "ncuda": 1}, "mostly 'lib'"),
    (
        "transfer_bound",
        171,
        chain(20, 1, 10, (0, 1), waiting=9),
        {"ncpu": 1, "ncuda": 1, "copies": copies(20, 0)},
        "'big' moved most (20.0 MiB",
    ),
    (
        "eviction",
        180,
        chain(20, 1, 10, waiting=9),
        {"ncpu": 0, "ncuda": 1, "copies": copies(20, 1)},
        "LIMIT_CUDA_MEM",
    ),
    ("gpu_unused", 100, side_by_side(20, 2), {"ncpu": 2, "ncuda": 1}, "CUDA body"),
    (
        "gpu_unused",
        90,
        MISPLACED,
        {"ncpu": 1, "ncuda": 1},
        "10.0 ms on a core and 1.00 ms on the GPU",
    ),
    ("gpu_unused", 100, side_by_side(20, 2), {"ncpu": 2, "ncuda": 1, **DASK}, "get_runtime()"),
    ("gpu_shared", 110, chain(20, preempted=5.5), {"ncpu": 0, "ncuda": 1, **DASK}, "Dask worker"),
    ("gpu_shared", 110, chain(20, preempted=5.5), {"ncpu": 0, "ncuda": 1}, "55%"),
]


@pytest.mark.parametrize(
    ("kind", "cost", "schedule", "machine", "phrase"),
    KNOWN_CAUSES,
    ids=[p[0] for p in KNOWN_CAUSES],
)
def test_a_known_cause_is_the_first_finding(tmp_path, kind, cost, schedule, machine, phrase):
    first, *_ = findings = write(tmp_path / "p", schedule, **machine).report()["findings"]
    assert (first["kind"], first["cost_ns"] / MS) == (kind, pytest.approx(cost, rel=0.12))
    assert phrase in first["message"]
    assert [f["cost_ns"] for f in findings] == sorted(
        (f["cost_ns"] for f in findings), reverse=True
    )


CODELETS = "link", "work", "sum", "tiny", "lib", "gemm"
SOURCE = "".join(f"def {name}(x): ...\n" for name in CODELETS)
NOT_ABOUT_A_CODELET = "submission_bound", "gil_bound", "oversubscribed", "eviction", "gpu_shared"


@pytest.mark.parametrize("case", KNOWN_CAUSES, ids=[case[0] for case in KNOWN_CAUSES])
def test_the_line_is_that_of_the_codelet_in_the_message(tmp_path, case):
    kind, _, schedule, options, _ = case
    until = write(tmp_path / "p", schedule, **options).report()["wall_ns"]
    output = Output(connection := database.open_for_writing(tmp_path / "p"))
    output.add(StatusEvent())
    output.add(SourceFileEvent("/app/main.py", SOURCE))
    output.finish(0, until, 0, profiles.machine())
    database.close(connection)
    finding = profiling.load(tmp_path / "p").report()["findings"][0]
    if kind in NOT_ABOUT_A_CODELET:
        assert finding["line"] is None
    else:
        assert finding["file"] == "/app/main.py"
        assert f"'{CODELETS[finding['line'] - 1]}'" in finding["message"]


@pytest.mark.parametrize(
    ("sources", "line"),
    [
        (["@sd.codelet(sd.RW)\ndef step(x): ..."], 2),
        (["def main():\n    def step(x): ..."], 2),
        (["def step(x): ...\n@step.cuda(arrays='cupy')\ndef step(x): ..."], 1),
        (["class A:\n    def step(x): ...\nclass B:\n    def step(x): ..."], None),
        (["def step(x): ...", "def step(y): ..."], None),
        (["from library import step"], None),
        (["def step(x): ...", "def step(: not Python"], 1),
    ],
)
def test_a_name_gives_a_line_only_if_one_function_has_it(sources, line):
    statements = Statements({f"{n}.py": source for n, source in enumerate(sources)})
    found = statements.definition("step")
    assert (found and found.first) == line


@pytest.mark.parametrize(
    ("schedule", "costs"),
    [
        (chain(8), {"serial_chain": 60}),  # Without the chain, they would take 20 ms and not 80.
        (ONE_BY_ONE[:16], {"submission_bound": 52.5}),
        (side_by_side(3, 4), {"imbalance": 2.5}),
        ([*chain(8), T("sum", 0, 80, 100, (7,))], {"serial_chain": 67.5, "imbalance": 67.5}),
        ([*side_by_side(5, 4), T("sum", 0, 20, 0.2, tuple(range(5)))], {"imbalance": 7.45}),
        (
            [T("load", 0, 0, 100), *(T("work", n, 100, 10, (0,)) for n in range(4))],
            {"imbalance": 65, "serial_chain": 10},
        ),
    ],
    ids=[
        "a chain",
        "one by one",
        "too few tasks",
        "a long last task",
        "a join",
        "a long first task",
    ],
)
def test_idle_time_is_divided_between_a_chain_and_imbalance(tmp_path, schedule, costs):
    findings = write(tmp_path / "p", schedule, ncpu=4).report()["findings"]
    assert {finding["kind"]: finding["cost_ns"] / MS for finding in findings} == costs


def test_a_wait_for_the_next_tasks_data_is_not_the_runtimes_overhead(tmp_path):
    """The worker notices that a task has ended only when the next one's data is there."""
    schedule = chain(20, 1, 10, waiting=9, overhead=9)
    (run,) = write(tmp_path / "p", schedule, ncpu=0, ncuda=1)._runs
    assert Analysis(run).worker_overhead == 0


@pytest.mark.parametrize(
    ("schedule", "machine"),
    [
        (side_by_side(80, 4), {"ncpu": 4}),
        (side_by_side(80, 8, cpu=0.01), {"ncpu": 8, "cores": 2}),  # bodies that sleep
        (chain(20), {"ncpu": 1}),
        (chain(20, workers=[15]), {"ncpu": 15, "ncuda": 1}),  # idle cores beside a busy GPU
    ],
)
def test_a_healthy_run_has_no_findings(tmp_path, schedule, machine):
    assert write(tmp_path / "p", schedule, **machine).report()["findings"] == []


@pytest.mark.parametrize("written", ["now", "as the fixture of format 3"])
def test_a_body_that_waits_for_a_kernel_is_not_counted_as_working(tmp_path, written):
    """Four bodies at a time use one core, which looks like the GIL, but the GPU is the limit."""
    profile = write_nested(tmp_path / "p") if written == "now" else profiling.load(NESTED_FIXTURE)
    report = profile.report()
    assert report["task_waits"] == [{"name": "outer", "count": 20, "total_ns": 600 * MS}]
    assert "'outer' spent 600 ms of its total waiting for other tasks, in 20 tasks." in str(report)
    costs = {finding["kind"]: finding["cost_ns"] / MS for finding in report["findings"]}
    assert (next(iter(costs)), costs["transfer_bound"]) == ("transfer_bound", 50)
    assert not {"gil_bound", "oversubscribed", "imbalance"} & set(costs)
    assert "waits as long again" in str(predict(profile._runs, None, None))


@pytest.mark.parametrize("gap", [0, 20])
def test_a_gpu_that_sleeps_until_a_body_submits_is_not_waiting_for_the_program(tmp_path, gap):
    """Each task computes for 10 ms and waits 30 for its kernel. The next comes after `gap`."""
    schedule, waits = [], []
    for n in range(10):
        start = n * (40 + gap)
        schedule += [
            T("outer", 0, start, 40, submit=start, cpu=10),
            T("kernel", 1, start + 10, 30, submit=start + 10),
        ]
        waits.append(WaitEvent(2 * n + 1, 2 * n + 2, (start + 10) * MS, (start + 40) * MS))
    report = write(tmp_path / "p", schedule, 1, 1, events=waits).report()
    costs = {finding["kind"]: finding["cost_ns"] / MS for finding in report["findings"]}
    assert costs == {"gpu_unused": 100} | ({"submission_bound": 9 * gap} if gap else {})


def test_a_finding_never_costs_more_than_its_cause_took(tmp_path):
    """The GPU's slow start and the other workers' wait for it are not counted twice."""
    slow = [T("lib", 1, 0, 100, runs_on=3), T("lib", 1, 100, 1, (0,), runs_on=3)]
    slow += [T("lib", 1, 101 + n, 1, (1 + n,), runs_on=3) for n in range(3)]
    slow += [T("lib", 0, 104, 50, (4,), runs_on=3), T("lib", 1, 154, 1, (5,), runs_on=3)]
    findings = write(tmp_path / "p", slow, ncpu=1, ncuda=1).report()["findings"]
    assert findings[0]["kind"] == "compilation"
    assert findings[0]["cost_ns"] == 99 * MS


@pytest.mark.parametrize(("period", "is_short"), [(0.5, True), (5, False)])
def test_short_replays_are_advised_to_make_more_passes(tmp_path, period, is_short):
    schedule = [T("step", 0, n * period, period / 2, submit=n * period) for n in range(20)]
    starts_and_ends = [
        StepEvent(21 + n, "replay", None, None, *[round(n // 2 * period * MS)] * 3)
        for n in range(40)
    ]
    first, *_ = write(tmp_path / "p", schedule, 2, events=starts_and_ends).report()["findings"]
    assert first["kind"] == "submission_bound"
    assert ("20 short replays" in first["message"]) == is_short


def test_short_native_replays_have_one_finding_for_all_the_sleep(tmp_path):
    """The first ten replays wait for each other, and the rest for their submission."""
    schedule = [T("step", 0, n / 2, 1 / 4, (n - 1,) if n else (), submit=n / 2) for n in range(20)]
    starts_and_ends = [
        StepEvent(21 + n, "replay", None, None, *[n // 2 * MS // 2] * 3) for n in range(40)
    ]
    totals = [ReplayedEvent(1 + n, 4) for n in range(20)]
    early = [task._replace(submit=0) if n < 10 else task for n, task in enumerate(schedule)]
    report = write(tmp_path / "p", early, 2, events=[*starts_and_ends, *totals]).report()
    (finding,) = [each for each in report["findings"] if "20 short replays" in each["message"]]
    assert finding["kind"] == "submission_bound"
    plain = write(tmp_path / "q", early, 2).report()["findings"]
    costs = {each["kind"]: each["cost_ns"] for each in plain}
    assert finding["cost_ns"] == pytest.approx(
        costs["submission_bound"] + costs["serial_chain"], abs=2
    )


def test_tasks_that_are_too_small_are_not_to_be_split(tmp_path):
    schedule = [T("tiny", 0, n * 0.05, 0.03, submit=n * 0.05, overhead=0.01) for n in range(3)]
    findings = write(tmp_path / "p", schedule, ncpu=2).report()["findings"]
    kinds = [finding["kind"] for finding in findings]
    assert "tasks_too_small" in kinds
    assert "imbalance" not in kinds


def test_a_findings_stretch_is_that_of_its_tasks(tmp_path):
    schedule = [*side_by_side(8, 2), T("work", 0, 40, 100)]
    finding = write(tmp_path / "p", schedule, ncpu=2).report()["findings"][0]
    assert finding["kind"] == "imbalance"
    assert (finding["start_ns"], finding["end_ns"]) == (40 * MS, 140 * MS)
