"""Tests of the GPU findings on recordings of ordinary programs, which were made on an H200.

`benchmarks/gpu_findings.py --keep` made each profile that has a JSON file beside it.
"""

import json

import pytest

from stardial import profiling

SLOW = [
    "cupy-host_sync_conjugate_gradients",  # Its waits make it look launch-bound as well.
    "jax-host_sync_logged_loss",  # JAX waits outside CUDA.
    "jax-launch_bound_pendulums",  # Each scalar is a small upload.
    "jax-pageable_copy_numpy_argument",  # JAX stages the data before it calls CUDA.
    "torch-host_bound_dataset",  # Two lines share the time.
    "torch-host_sync",  # Recording adds 44% to the time that its waits cost.
    "torch-launch_bound_recurrent_network",  # Recording slows it by a fifth.
]


@pytest.fixture
def folder(ordinary_recordings):
    return ordinary_recordings


def report_of(folder, name):
    return profiling.load(folder / f"{name}.stardial").report()


@pytest.mark.parametrize("name", SLOW)
def test_the_first_finding_names_the_cause_its_line_and_the_saving(folder, name):
    facts, report = json.loads((folder / f"{name}.json").read_text()), report_of(folder, name)
    first, (gpu,) = report["findings"][0], report["gpus"]
    assert (first["kind"], first["line"] in facts["lines"]) == (facts["kind"], True)
    assert first["cost_ns"] == pytest.approx(facts["saved"], rel=0.25)
    assert sum(gpu["idle"].values()) == gpu["states"]["idle"]


def test_the_other_lines_of_a_slow_function_are_named(folder):
    first = report_of(folder, "torch-host_bound_dataset")["findings"][0]
    assert (first["line"], "That includes with_torch.py:113 (" in first["message"]) == (114, True)


@pytest.mark.parametrize(("name", "line"), [("logged_loss", 58), ("blocking_each_step", 114)])
def test_a_wait_in_jax_is_the_only_finding(folder, name, line):
    findings = report_of(folder, f"jax-host_sync_{name}")["findings"]
    assert [(finding["kind"], finding["line"]) for finding in findings] == [("host_sync", line)]


def test_staging_the_same_data_again_is_not_also_reported_as_host_code(folder):
    findings = report_of(folder, "jax-pageable_copy_numpy_argument")["findings"]
    assert [finding["kind"] for finding in findings] == ["pageable_copy", "compilation"]


def test_a_training_loop_that_waits_for_its_loader(folder):
    """Importing PyTorch took 5.7 s. The first sample came just before the first call to CUDA."""
    start_up, loop = report_of(folder, "loader")["findings"]
    assert (start_up["kind"], start_up["line"]) == ("compilation", 11)
    assert start_up["cost_ns"] == pytest.approx(6.8e9, rel=0.01)
    assert (loop["kind"], loop["line"]) == ("host_bound", 14)
    assert "Raise num_workers" in loop["message"]
