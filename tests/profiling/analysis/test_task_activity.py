"""Tests of what GPU activity adds to the figures, findings and prediction of tasks."""

import json

import attrs
import pytest
from gpu_profiles import Operation, independent, tiny_kernels, write_with_activity
from profiles import GB, MS, SAMPLED, T, chain, write

from stardial._cli import main
from stardial.profiling._format import activity
from stardial.profiling._format.events.launch import LaunchEvent
from stardial.profiling._format.events.link_sample import LinkSampleEvent
from stardial.profiling._format.events.probe import ProbeEvent
from stardial.profiling._format.events.process.status import StatusEvent

BUSY = [Operation(10 * n + 0.01, 9.99) for n in range(10)]


def costs(report):
    return {finding["kind"]: finding["cost_ns"] / MS for finding in report["findings"]}


def predicted(path, capsys, gpus):
    assert main(["predict", str(path), "--ncuda", str(gpus), "--json"]) == 0
    prediction = json.loads(capsys.readouterr().out)
    return prediction["makespan_ns"] / MS, " ".join(prediction["assumptions"])


def test_workers_and_codelets_have_the_time_in_which_their_kernels_ran(tmp_path):
    schedule = [T("host", 0, 0, 5), *independent(worker=1)]
    report = write_with_activity(tmp_path / "p", schedule, tiny_kernels(0, 100), ncpu=1).report()
    assert [worker["kernel_ns"] for worker in report["workers"]] == [None, 10 * MS]
    assert [codelet["kernel_ns"] for codelet in report["codelets"]] == [10 * MS, None]
    assert report["findings"][0]["kind"] == "launch_bound"


@pytest.mark.parametrize("status", [{"dropped": 1}, {"stopped": 50 * MS, "stop_reason": "taken"}])
def test_an_incomplete_recording_gives_no_kernel_time(tmp_path, status):
    profile = write_with_activity(tmp_path / "p", independent(), BUSY[:5], 0, StatusEvent(**status))
    (worker,), (codelet,) = (profile.report()[key] for key in ("workers", "codelets"))
    assert (worker["kernel_ns"], codelet["kernel_ns"]) == (None, None)
    assert "not recorded" in worker["unavailable"]["kernel_ns"]


@pytest.mark.parametrize(
    ("operations", "ms"),
    [(BUSY, 50), (tiny_kernels(0, 100), 100), (tiny_kernels(0, 80) + BUSY[8:], 90)],
    ids=["busy", "launching", "mostly launching"],
)
def test_a_second_gpu_does_not_speed_up_launches(tmp_path, capsys, operations, ms):
    write_with_activity(tmp_path / "p", independent(), operations)
    makespan, assumptions = predicted(tmp_path / "p", capsys, 2)
    assert makespan == pytest.approx(ms, rel=0.025)
    assert ("more GPUs do not shorten" in assumptions) == (ms > 50)
    assert predicted(tmp_path / "p", capsys, 1)[0] == pytest.approx(100, rel=0.025)


def test_without_the_gpus_activity_a_prediction_says_what_it_assumes(tmp_path, capsys):
    write(tmp_path / "p", independent(), 0, 1)
    assert "more GPUs will not help" in predicted(tmp_path / "p", capsys, 2)[1]


def test_a_shared_gpu_costs_the_turns_that_kept_a_task_from_starting_too(tmp_path):
    """The sentinel sees 2 ms of each 10. Each kernel waits 3 more before it starts."""
    operations = [Operation(10 * n + 5, 5, called=10 * n + 0.001) for n in range(10)]
    operations.insert(0, Operation(0, 0.001, called=0))
    report = write_with_activity(tmp_path / "p", independent(preempted=2), operations).report()
    assert report["workers"][0]["states"]["preempted_time"] == 20 * MS
    assert costs(report) == {"gpu_shared": pytest.approx(50, abs=0.1)}


def test_a_long_first_task_whose_kernel_ran_is_not_called_compilation(tmp_path):
    schedule = [T("step", 0, 0, 90), *(T("step", 0, 90 + n, 1) for n in range(10))]
    operations = [Operation(t.start + 0.01, t.length - 0.01) for t in schedule]
    assert "compilation" in costs(write(tmp_path / "guessed", schedule, 0, 1).report())
    measured = write_with_activity(tmp_path / "measured", schedule, operations)
    assert "compilation" not in costs(measured.report())


def test_a_chain_whose_gpu_waits_for_launches_is_not_blamed_on_its_dependencies(tmp_path):
    profile = write_with_activity(tmp_path / "p", chain(10, workers=(4,)), tiny_kernels(0, 100), 4)
    found = costs(profile.report())
    assert found["launch_bound"] > 5 * found.get("serial_chain", 0)


@pytest.mark.parametrize("repeats", [True, False])
def test_launch_bound_recommends_capture_if_the_tasks_repeat(tmp_path, repeats):
    schedule = [
        T("step" if repeats else f"step{n}", 0, n, 1, (n - 1,) * bool(n)) for n in range(100)
    ]
    findings = write_with_activity(tmp_path / "p", schedule, tiny_kernels(0, 100)).report()[
        "findings"
    ]
    [message] = [each["message"] for each in findings if each["kind"] == "launch_bound"]
    assert ("pattern of 1 task" in message) == ("rt.capture()" in message) == repeats


def test_copies_name_their_line_instead_of_being_unexplained_traffic(tmp_path):
    link = ProbeEvent("pcie", 1, {"generation": 5, "width": 16, "bytes_per_second": 40 * GB})
    events = [link, LinkSampleEvent(1, 0, 100 * MS, GB, 0, 0)]
    operations = [
        Operation(1, 3, kind=activity.UPLOAD, by_runtime=True),
        Operation(11, 2, kind=activity.DOWNLOAD, line=9),
        Operation(14, 2, kind=activity.DOWNLOAD, line=9),
    ]
    report = write_with_activity(tmp_path / "p", independent(), operations, events=events).report()
    assert "transfer_bound" not in costs(report)
    rows = [" ".join(line.split()) for line in str(report).splitlines()]
    assert "tasks, train.py:9 download 2 2.00 MiB 4.00 ms 500 MiB/s" in rows
    assert "the runtime upload 1 1.00 MiB 3.00 ms 333 MiB/s" in rows


def test_probed_kernels_are_ranked_by_their_undisturbed_time(tmp_path):
    lone = attrs.evolve(SAMPLED, name="lone", stalls=None, occupancy=1.0)
    events = [LaunchEvent(1, True, SAMPLED), LaunchEvent(2, False, lone)]
    operations = [
        Operation(1, 8, SAMPLED.name),
        Operation(11, 5, "lone", blocks=1),
        Operation(21, 1, SAMPLED.name),
        Operation(31, 1, SAMPLED.name),
    ]
    report = write_with_activity(tmp_path / "p", independent(), operations, events=events).report()
    timings = [(k["function"], *list(k["timing"].values())[:4]) for k in report["kernels"]]
    assert timings == [("lone", 1, 5 * MS, 5 * MS, None), ("gather", 3, 3 * MS, MS, None)]
    assert "lone has only 1 block for the GPU's 132 multiprocessors" in str(report)
    assert "<0.8%" in str(report)
