"""Shared fixtures. Without a GPU, Numba's simulator is used and tests marked `gpu` are skipped."""

import os
import shutil
import signal
import sys

import pytest
from fake_device import FakeDevice, runtime_on
from fake_nvml import FakeNvml
from hypothesis import Phase, settings
from support import ROOT, FakeClock, Gate

import stardial as sd
from stardial._api import life_cycle
from stardial.profiling._api import current
from stardial.workers._cuda import discovery

HAS_GPU = "NUMBA_ENABLE_CUDASIM" not in os.environ and discovery._find_gpus().gpus > 0
if not HAS_GPU:
    os.environ["NUMBA_ENABLE_CUDASIM"] = "1"  # read when Numba is first imported
os.environ["NUMBA_CUDA_LOW_OCCUPANCY_WARNINGS"] = "0"

# Dask's own profiler reads the frames of running threads, which can crash a worker without the GIL.
if "t" in sys.abiflags:
    os.environ["DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED"] = "False"

# A shell's background job inherits Ctrl-C as ignored, and so would the programs that tests start.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Explaining a failure leaves `sys.monitoring` on, and the signal tests then interrupt pytest.
PHASES = [phase for phase in Phase if phase != Phase.explain]
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, phases=PHASES)
settings.register_profile("long", settings.get_profile("seeded"), max_examples=3000)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.get_closest_marker("last") is not None)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not HAS_GPU:
        pytest.skip("needs a real NVIDIA GPU")


@pytest.fixture(params=["fake", "simulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def backend(request):
    if request.param == "simulator" and HAS_GPU:
        pytest.skip("Numba has been set up for the real GPU")
    return request.param


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path_factory):
    """Keep outside settings from the test, and close any runtime or gate that it leaves."""
    for name in list(os.environ):
        if name.startswith(("STARDIAL_", "STARPU_", "ONEAGENT_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("STARDIAL_HOME", str(tmp_path_factory.mktemp("home")))
    monkeypatch.setattr(current, "_newest", None)
    monkeypatch.setattr(current, "_default", None)
    yield
    while Gate.made:
        Gate.made.pop().open()
    for each in list(life_cycle.running):
        each.close(cancel_pending=True)


@pytest.fixture(params=["prio", "eager", "lws", "dmda"])
def rt(request):
    """A runtime with two CPU workers. The test fails if it leaves a task's error unretrieved."""
    runtime = sd.Runtime(ncpu=2, ncuda=0, sched=request.param, profiling=True)
    yield runtime
    for gate in Gate.made:
        gate.open()
    runtime.shutdown()


@pytest.fixture
def threads_switch_often():
    """Switch threads often, or one would hardly ever lose the GIL where a lock is missing."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(usual)


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def nvml(monkeypatch):
    return FakeNvml(monkeypatch)


@pytest.fixture
def cupti(monkeypatch):
    """A fake CUPTI. It calls the probes' C code, so the test is skipped if that was not built."""
    return pytest.importorskip("fake_cupti", exc_type=ImportError).FakeCupti(monkeypatch)


@pytest.fixture
def gpu_runtime(backend):
    """A function that creates a runtime with one CUDA worker of the backend's kind."""

    def make(ncpu=1, **options):
        if backend == "fake":
            return runtime_on([FakeDevice()], ncpu=ncpu, **options)
        return sd.Runtime(ncpu=ncpu, ncuda=1, **{"profiling": True} | options)

    return make


def unpacked(name, tmp_path_factory):
    folder = tmp_path_factory.mktemp(name)
    shutil.unpack_archive(ROOT / f"tests/fixtures/{name}.tar.xz", folder, filter="data")
    return folder


@pytest.fixture(scope="session")
def recordings(tmp_path_factory):
    """A folder of profiles that were recorded on an H100."""
    return unpacked("h100-recordings", tmp_path_factory)


@pytest.fixture(scope="session")
def ordinary_recordings(tmp_path_factory):
    """A folder of profiles of ordinary GPU programs, which were recorded on an H200."""
    return unpacked("ordinary-recordings", tmp_path_factory)


@pytest.fixture(scope="session")
def thread_recordings(tmp_path_factory):
    """A folder of profiles of programs in benchmarks/thread_causes."""
    return unpacked("thread-recordings", tmp_path_factory)
