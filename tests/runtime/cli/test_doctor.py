import json
import os

import pytest
from support import VISIBLE, python

GPU_PROBES = "kernels", "activity", "preemption", "pcie", "energy"


def first_on_the_path(folder):
    return os.pathsep.join(filter(None, [str(folder), os.getenv("PYTHONPATH")]))


def doctor(*flags, **environment):
    done = python("-m", "stardial", "doctor", *flags, **environment)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_with_no_gpu_and_no_extras_each_probe_says_why_not(tmp_path):
    for extra in ("cuda", "pynvml", "cupy"):
        (tmp_path / f"{extra}.py").write_text("raise ImportError('not installed')")
    found = json.loads(doctor("--json", PYTHONPATH=first_on_the_path(tmp_path)))
    assert (found["gpus"], found["driver"], found["cores"] > 0) == ([], None, True)
    assert found["libraries"]["numpy"]
    works = {(probe["name"], probe["device"]): probe["works"] for probe in found["probes"]}
    assert works["software counters", "CPU"]
    assert not any(works[name, None] for name in GPU_PROBES)
    assert all(
        "; " in p["detail"] or ": " in p["detail"] for p in found["probes"] if not p["works"]
    )
    assert "No GPU: " in doctor()


def test_a_check_that_crashes_is_reported_and_the_others_go_on(tmp_path):
    (tmp_path / "resource.py").write_text(
        "import os\nRUSAGE_THREAD = 1\ndef getrusage(who): os._exit(9)"
    )
    probes = json.loads(doctor("--json", PYTHONPATH=first_on_the_path(tmp_path)))["probes"]
    assert [p["name"] for p in probes if "crashed with status 9" in p["detail"]] == [
        "software counters"
    ]
    assert len(probes) == len(json.loads(doctor("--json"))["probes"])


@pytest.mark.gpu
def test_every_gpu_probe_works_and_cuda_visible_devices_chooses_the_gpu():
    found = json.loads(python("-m", "stardial", "doctor", "--json", **VISIBLE).stdout)
    assert [p for p in found["probes"] if p["device"] != "CPU" and not p["works"]] == []
    command = "-m", "stardial", "pcie", "--timeout", "0.05"
    assert python(*command, CUDA_VISIBLE_DEVICES=found["gpus"][0]["uuid"]).returncode == 0
    hidden = python(*command, CUDA_VISIBLE_DEVICES="")
    assert (hidden.returncode, "CUDA_VISIBLE_DEVICES=''" in hidden.stderr) == (2, True)
