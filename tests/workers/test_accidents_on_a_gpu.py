"""Accidents on a real GPU: full memory, refused calls, faults, exits and many runtimes."""

import collections
import contextlib

import numpy as np
import pytest
from kernels import add, gpu
from support import ROOT, VISIBLE, leftovers, python

import stardial as sd

pytestmark = pytest.mark.gpu
RELEASES = {
    "cuMemAlloc": "cuMemFree",
    "cuMemHostAlloc": "cuMemFreeHost",
    "cuMemHostRegister": "cuMemHostUnregister",
    "cuEventCreate": "cuEventDestroy",
    "cuStreamCreateWithPriority": "cuStreamDestroy",
    "cuModuleLoadData": "cuModuleUnload",
}


@pytest.fixture
def cu():
    from stardial.profiling._probes.devices.driver import cu

    return cu


def mebibytes(count):
    return np.zeros((128 * count, 1024))


def test_a_thousand_runtimes_give_back_all_that_they_took(cu, monkeypatch):
    def one(everything):
        options = {"profiling": True, "preemption": "on"} if everything else {}
        hosts = [mebibytes(1), *[np.zeros((2, 2))] * everything]  # pinned, and staged
        with sd.Runtime(ncpu=1, ncuda=1, **options) as rt:
            for host in hosts:
                rt.submit(gpu(add), rt.register(host), 1)
        assert all((host == 1).all() for host in hosts)

    def counted(name, call):
        def count(*args):
            result = call(*args)
            succeeded.extend([name] * (not result[0]))
            return result

        return count

    one(True)
    before, succeeded = leftovers(), []
    for name in [*RELEASES, *RELEASES.values(), "cuStreamCreate"]:
        monkeypatch.setattr(cu, name, counted(name, getattr(cu, name)))
    for n in range(1000):
        one(n % 100 == 0)
    calls = collections.Counter(succeeded)
    assert {take: calls[take] - calls[give] for take, give in RELEASES.items()} == dict.fromkeys(
        RELEASES, 0
    )
    # Each runtime pins one array, and the page in which its stream notes its progress.
    assert (calls["cuMemHostRegister"], calls["cuStreamCreate"]) == (2000, 0)
    assert all(now <= then for now, then in zip(leftovers(), before, strict=True))


@contextlib.contextmanager
def the_card_filled(cu):
    from stardial.profiling._probes.devices.driver import context_of, current

    with current(context_of(0)):
        taken, size = [], 1 << 38
        while size >= 16 << 20:
            refused, pointer = cu.cuMemAlloc(size)
            if refused:
                size //= 2
            else:
                taken.append(pointer)
        try:
            yield
        finally:
            for pointer in taken:
                cu.cuMemFree(pointer)


def test_a_gpu_that_fills_up_fails_only_what_needs_it_and_recovers(cu):
    hosts = [mebibytes(4), mebibytes(128), mebibytes(128)]
    with sd.Runtime(ncpu=1, ncuda=1) as rt:
        resident, anywhere, only_there = map(rt.register, hosts)
        rt.submit(gpu(add), resident, 1).result()
        with the_card_filled(cu):
            rt.submit(add, anywhere, 1).result()
            with pytest.raises(MemoryError, match=r"CUDA 0 has no room.*134,217,728 bytes"):
                rt.submit(sd.codelet(sd.R, where="cuda")(id), only_there).result()
        rt.submit(gpu(add), only_there, 1)
    assert all((host == 1).all() for host in hosts)


def test_data_goes_there_and_back_when_nothing_can_be_pinned(cu, monkeypatch):
    refusal = cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY
    monkeypatch.setattr(cu, "cuMemHostAlloc", lambda *_: (refusal, None))
    monkeypatch.setattr(cu, "cuMemHostRegister", lambda *_: (refusal,))
    host = np.random.default_rng(0).integers(1000, size=(8192, 1024))
    expected = host + 1
    with sd.Runtime(ncpu=1, ncuda=1) as rt:
        rt.submit(gpu(add), rt.register(host), 1)
    assert np.array_equal(host, expected)


def test_a_fault_fails_its_tasks_and_cpu_work_goes_on():
    done = python(ROOT / "tests" / "programs" / "fault.py", **VISIBLE)
    assert (done.returncode, done.stdout) == (0, "survived\n"), done.stderr


def test_a_fault_in_a_queued_chain_is_blamed_on_its_own_task():
    done = python(ROOT / "tests" / "programs" / "fault_in_a_chain.py", **VISIBLE)
    assert done.stdout == "NoneType NoneType DeviceError DependencyError True\n", done.stderr


def test_work_that_is_pending_at_exit_is_done_and_copied_to_the_host(tmp_path):
    done = python(ROOT / "tests" / "programs" / "leave.py", tmp_path / "out.npy", **VISIBLE)
    assert (done.returncode, done.stdout) == (0, "[1, 2]\n"), done.stderr
    assert "Traceback" not in done.stderr
    assert (np.load(tmp_path / "out.npy") == 20).all()
