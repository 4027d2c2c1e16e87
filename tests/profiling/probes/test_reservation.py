"""The kernel probes are set up only if no other process has the GPU's sampling hardware."""

import os
import sys
import uuid
from types import SimpleNamespace

import pytest

from stardial.profiling import ProbeUnavailable
from stardial.profiling._probes import cupti
from stardial.profiling._probes.cupti import library
from stardial.profiling._probes.kernels import reservation
from stardial.profiling._probes.kernels.reservation import Reservation

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it needs abstract sockets")


@pytest.fixture
def gpu(monkeypatch):
    gpu = SimpleNamespace(name=uuid.uuid4().hex, busy=False, queries=0, now=100.0)

    def availability(reference):
        if not reference._obj.pCounterAvailabilityImage:
            reference._obj.counterAvailabilityImageSize = 9184
            return 0
        gpu.queries += 1
        return 26 * gpu.busy

    loaded = SimpleNamespace(
        cuptiProfilerInitialize=lambda _: 0, cuptiProfilerGetCounterAvailability=availability
    )
    for module in (cupti, library):
        monkeypatch.setattr(module, "load", lambda: loaded)
    monkeypatch.setattr(reservation, "time", SimpleNamespace(monotonic=lambda: gpu.now))
    return gpu


def test_busy_hardware_is_refused_and_asked_for_again_later(gpu):
    ours, gpu.busy = Reservation(gpu.name), True
    for _ in range(3):
        with pytest.raises(ProbeUnavailable, match="another process"):
            ours.take(1)
    assert gpu.queries == 1
    gpu.busy, gpu.now = False, gpu.now + 6
    ours.take(1)
    ours.take(2)
    assert gpu.queries == 2
    ours.close()


def test_of_two_that_ask_before_either_has_launched_only_the_first_gets_it(gpu):
    first, second, elsewhere = (Reservation(each + gpu.name) for each in ("", "", "another"))
    first.take(1)
    with pytest.raises(ProbeUnavailable, match="another process"):
        second.take(1)
    elsewhere.take(1)
    first.close()
    gpu.now += 6
    second.take(1)
    assert gpu.queries == 3
    second.close()
    elsewhere.close()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_does_not_keep_the_claim(gpu):
    (ours := Reservation(gpu.name)).take(1)
    if (child := os.fork()) == 0:
        os._exit(ours._claim is not None)
    ours.close()
    assert os.waitpid(child, 0)[1] == 0
