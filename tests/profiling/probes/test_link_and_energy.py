"""The PCIe and energy probes on a fake NVML: alone, from the command line and under a runtime."""

import csv
import io
import math
import signal
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from fake_device import FakeDevice, runtime_on
from fake_nvml import GIB, NVMLError
from kernels import add
from profiles import MS
from support import ctrl_c_and_linger, eventually

import stardial as sd
from stardial import profiling
from stardial._cli import main
from stardial.profiling import EnergyMonitor, PcieMonitor, ProbeUnavailable
from stardial.profiling._probes.devices import gpus
from stardial.profiling._probes.devices.nvml import NvmlDevice
from stardial.profiling._probes.energy.meter import CpuCounter, EnergyMeter
from stardial.profiling._probes.pcie import link


@pytest.fixture
def meter(nvml, clock, monkeypatch):
    monkeypatch.setattr(link, "time", SimpleNamespace(monotonic=lambda: clock.now / 1e9))
    return lambda: link.LinkMeter(NvmlDevice("GPU-fake"), clock, pytest.fail)


@pytest.fixture
def rapl(tmp_path, monkeypatch):
    """Fake two packages, a sub-zone and the platform. Returns a setter for their counters."""
    monkeypatch.setattr(f"{CpuCounter.__module__}.POWERCAP", tmp_path)
    zones = {"0": "package-0", "1": "package-1", "0:0": "core", "2": "psys"}

    def set_counters(microjoules):
        for zone, name in zones.items():
            (folder := tmp_path / f"intel-rapl:{zone}").mkdir(exist_ok=True)
            (folder / "name").write_text(f"{name}\n")
            (folder / "max_energy_range_uj").write_text("9999999\n")
            (folder / "new").write_text(f"{microjoules}\n")
            (folder / "new").replace(folder / "energy_uj")

    set_counters(9_000_000)
    return set_counters


def send(nvml, tx=0, rx=0):
    """Add traffic to the link, and wait until the monitor has read it."""
    nvml.tx += tx
    nvml.rx += rx
    seen = nvml.calls["nvmlDeviceGetFieldValues"]
    eventually(lambda: nvml.calls["nvmlDeviceGetFieldValues"] > seen + 1)


def test_counters_wrap_and_a_late_reading_is_only_a_lower_bound(nvml, clock, meter):
    meter = meter()
    assert meter.capacity == (4, 8, pytest.approx(15.754e9, rel=1e-4))
    for pause, quality in ((20, link.EXACT), (272, link.EXACT), (273, link.LATE), (1, link.EXACT)):
        nvml.tx, nvml.rx, start = nvml.tx + 5, nvml.rx + 3 * GIB, clock.now
        clock.advance(pause * MS)
        assert meter.read() == (start, clock.now, 5, 3 * GIB, quality)


def test_a_gpu_without_counters_gives_estimates_from_its_rates(nvml, clock, meter):
    nvml.has_counters = False
    meter = meter()
    clock.advance(500 * MS)
    assert meter.read()[2:] == (GIB // 2, 3 * GIB // 2, link.FROM_RATES)
    with PcieMonitor() as monitor:
        pass
    assert "estimate" in monitor.estimated["rx_bytes"]
    assert not monitor.samples[0].exact


def test_the_monitor_writes_as_it_goes_and_adds_up_over_restarts(nvml, tmp_path):
    monitor = PcieMonitor(path := tmp_path / "link.csv", interval=0.001)
    assert (monitor.rx_bytes, monitor.unavailable["rx_bytes"]) == (None, "no sample yet")
    with monitor:
        for _ in range(3):
            send(nvml, tx=10, rx=3 * GIB)
        assert str(3 * GIB) in path.read_text()
        with pytest.raises(sd.StardialError, match="running already"):
            monitor.start()
    nvml.rx += 77  # while nobody watches
    monitor.start()
    send(nvml, rx=1)
    monitor.stop()
    monitor.stop()
    assert (monitor.tx_bytes, monitor.rx_bytes, monitor.unavailable) == (30, 9 * GIB + 1, {})
    rows = list(csv.DictReader(path.read_text().splitlines()))
    assert [(int(row["end_ns"]), int(row["rx_bytes"])) for row in rows] == [
        (sample.end_time.ns, sample.rx_bytes) for sample in monitor.samples
    ]
    assert nvml.calls["nvmlInit"] == nvml.calls["nvmlShutdown"] == 2


def test_a_long_interval_still_reads_the_counters_before_they_wrap(nvml):
    with PcieMonitor(interval=3600) as monitor:
        send(nvml, rx=3 * GIB)
        send(nvml, rx=3 * GIB)
    assert [sample.rx_bytes for sample in monitor.samples] == [6 * GIB]


def test_libgpms_format(nvml, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    nvml.has_counters = False
    assert main(["pcie", "--format", "GPM", "--timeout", "0.05"]) == 0
    first = (tmp_path / "bw_stats.csv").read_text().splitlines()[0]
    assert first == "1.000000\t3.000000"


def test_the_command_runs_a_program_and_passes_on_its_status(nvml, tmp_path, capfd):
    path, program = tmp_path / "o.csv", [sys.executable, "-c", "print('-o'); exit(3)", "-o", "x"]
    assert main(["pcie", "-o", str(path), "--", *program]) == 3
    out, err = capfd.readouterr()
    assert (out, "PCIe 4 x8" in err, path.read_text()[:8]) == ("-o\n", True, "unix_ns,")
    assert main(["pcie", "-o", str(path), "--", str(tmp_path / "missing")]) == 2
    assert main(["pcie", "-o", str(tmp_path / "no" / "folder")]) == 2
    assert main(["pcie", "--timeout", "0"]) == 0
    assert capfd.readouterr().out.startswith("unix_ns,")


def test_a_monitor_that_cannot_start_says_why_and_overwrites_nothing(nvml, tmp_path, monkeypatch):
    (path := tmp_path / "kept").write_text("kept")
    with pytest.raises(ProbeUnavailable, match=r"no CUDA 1.*choose from 0 to 0"):
        PcieMonitor(path, device=1).start()
    nvml.broken = "nvmlDeviceGetFieldValues"
    with pytest.raises(ProbeUnavailable, match="FieldValues answers 'Not Supported'; this GPU"):
        PcieMonitor(path).start()
    assert nvml.calls["nvmlInit"] == nvml.calls["nvmlShutdown"]
    monkeypatch.setitem(sys.modules, "pynvml", None)
    with pytest.raises(ProbeUnavailable, match="nvidia-ml-py is missing; install"):
        PcieMonitor(path).start()
    monkeypatch.setattr(gpus, "count", lambda: gpus.Count(0, "no NVIDIA driver is installed"))
    for monitor in (PcieMonitor(path), profiling.PreemptionMonitor(), EnergyMonitor()):
        with pytest.raises(ProbeUnavailable, match="no NVIDIA driver"):
            monitor.start()
    assert path.read_text() == "kept"


@pytest.mark.parametrize(
    "options", [{"interval": 0}, {"interval": math.nan}, {"format": "tsv"}, {"device": -1}]
)
def test_bad_arguments_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        PcieMonitor(**options)


def test_a_failure_in_the_block_is_one_warning(nvml, caplog):
    nvml.broken, nvml.works_for = "nvmlDeviceGetFieldValues", 3
    with PcieMonitor(interval=0.001) as monitor:
        eventually(lambda: caplog.records)
    assert (monitor.rx_bytes, len(monitor.samples), len(caplog.records)) == (None, 2, 1)
    assert "Not Supported" in monitor.unavailable["rx_bytes"]


def test_sampling_goes_on_after_a_write_fails(nvml, caplog):
    with PcieMonitor(file := io.StringIO(), interval=0.001) as monitor:
        file.close()
        send(nvml, rx=9)
    assert (monitor.rx_bytes, len(caplog.records)) == (9, 1)


def test_only_a_meters_own_part_of_the_first_and_last_steps_counts(clock):
    """A counter that is updated every 100 ms, at 100 W, is watched from 30 ms to 250 ms."""

    def microjoules():
        clock.advance(step)
        return clock.now // (100 * MS) * 10_000_000

    clock.now, step = 30 * MS, 0
    meter = EnergyMeter(SimpleNamespace(step=100 * MS, microjoules=microjoules), clock)
    samples = []
    for now in (75, 125, 175, 225):
        clock.now = now * MS
        samples += meter.read(last=False)
    clock.now, step = 250 * MS, 20 * MS
    samples += meter.read(last=True)
    assert [(s.start / MS, s.end / MS) for s in samples] == [(30, 100), (100, 200), (200, 250)]
    assert [s.joules for s in samples] == pytest.approx([7, 10, 6.25])  # the last move, to 20 ms


def test_rapl_sums_the_packages_across_a_wrap(rapl):
    counter = CpuCounter()
    rapl(500_000)
    assert counter.microjoules() == 2 * 1_500_000


def test_the_energy_monitor_takes_what_can_be_read(nvml, rapl, monkeypatch, tmp_path):
    nvml.broken = "nvmlDeviceGetTotalEnergyConsumption"
    with EnergyMonitor() as monitor:
        rapl(9_250_000)
        eventually(lambda: monitor.cpu_energy == 0.5)
    assert (monitor.gpu_energy, list(monitor.unavailable)) == (None, ["gpu_energy"])
    monkeypatch.setattr(f"{CpuCounter.__module__}.POWERCAP", tmp_path / "none")
    with pytest.raises(ProbeUnavailable, match=r"GPU: .*Not Supported.* CPU: .*no RAPL zone"):
        EnergyMonitor().start()


def test_under_a_runtime_their_figures_reach_the_accounts_and_the_profile(
    nvml, rapl, tmp_path, caplog
):
    with runtime_on([FakeDevice()], ncpu=2, probes="PCIe, energy", trace=tmp_path / "p") as rt:
        read = rt.profiler.worker_get_info
        assert "ten times a second" in read(2).unavailable["energy_consumed"]
        rt.submit(add.options(where="cuda"), rt.register(np.zeros((8, 16))), 1).result()
        send(nvml, tx=40, rx=GIB)
        assert rt.profiler.bus_get_info(0).link_bytes == GIB
        nvml.millijoules += 1
        eventually(lambda: read(2).energy_consumed)
        nvml.millijoules += 2500
        rapl(9_500_000)
        eventually(lambda: read(2, reset=False).energy_consumed == 2.5)
    cpus = read(0), read(1)
    assert sum(info.energy_consumed for info in cpus) == pytest.approx(1)
    assert ("share" in cpus[0].estimated["energy_consumed"], read(2).estimated) == (True, {})
    assert [rt.profiler.bus_get_info(bus).link_bytes for bus in (0, 1)] == [0, 40]

    report = profiling.load(tmp_path / "p").report()
    up, down = report["links"]
    assert (up["link_bytes"], up["runtime_bytes"], down["link_bytes"]) == (GIB, 1024, 40)
    assert (up["generation"], up["width"], down["unexplained_bytes"]) == (4, 8, 0)
    assert [(d["name"], round(d["joules"], 2)) for d in report["energy"]] == [
        ("CPU packages", 1),
        ("CUDA 0", 2.5),
    ]
    assert not caplog.records


@pytest.mark.parametrize("works_for", [0, 2])
@pytest.mark.parametrize(
    "call",
    [
        "nvmlInit",
        "nvmlDeviceGetHandleByUUID",
        "nvmlDeviceGetFieldValues",
        "nvmlDeviceGetPcieThroughput",
        "nvmlDeviceGetMaxPcieLinkGeneration",
        "nvmlDeviceGetCurrPcieLinkWidth",
        "nvmlDeviceGetTotalEnergyConsumption",
        "nvmlDeviceGetComputeRunningProcesses",
        "nvmlDeviceGetGraphicsRunningProcesses",
        "nvmlShutdown",
    ],
)
def test_each_nvml_call_can_fail_without_harm(nvml, call, works_for, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("stardial.profiling._probes.preemption.watch._LOOK_EVERY", 0)
    once = "PcieLink" in call
    nvml.broken, nvml.works_for, nvml.per_reading = call, 0 if once else works_for, 1
    nvml.has_counters = "Throughput" not in call
    device = FakeDevice(neighbours_from_nvml=True)
    with runtime_on([device], ncpu=0, probes=["pcie", "energy"], trace=tmp_path / "p") as rt:
        x = rt.register(np.zeros((1, 1)))
        for _ in range(3):
            rt.submit(add, x, 1)
        if call != "nvmlShutdown":
            eventually(lambda: caplog.records)
    assert x.get() == 3
    assert [call in record.message for record in caplog.records] == [True] * (
        call != "nvmlShutdown"
    )
    assert (call in str(profiling.load(tmp_path / "p").report())) == (call != "nvmlShutdown")


def test_probes_that_have_nothing_to_watch_warn_and_say_why(monkeypatch, tmp_path, caplog):
    monkeypatch.setattr(f"{CpuCounter.__module__}.POWERCAP", tmp_path)
    monkeypatch.setenv("STARDIAL_PROBES", " pcie,ENERGY ")
    with sd.Runtime(ncpu=1, ncuda=0) as rt:
        assert rt.submit(abs, -1).profiling_info is not None
    assert "no RAPL zone" in rt.profiler.worker_get_info(0).unavailable["energy_consumed"]
    assert len(caplog.records) == 2
    monkeypatch.setenv("STARDIAL_PROBES", "pcie,power")
    with pytest.raises(ValueError, match="STARDIAL_PROBES must be a list of pcie, energy"):
        sd.Runtime(ncpu=1, ncuda=0)
    with pytest.raises(TypeError, match="probes must be names"):
        sd.Runtime(ncpu=1, ncuda=0, probes=True)


def test_a_uuid_that_nvml_does_not_find_gets_advice(nvml, monkeypatch):
    monkeypatch.setattr(NVMLError, "value", 6)  # NVML_ERROR_NOT_FOUND
    nvml.broken = "nvmlDeviceGetHandleByUUID"
    with pytest.raises(ProbeUnavailable, match=r"HandleByUUID answers .*nvidia-smi -L"):
        PcieMonitor().start()


@pytest.mark.parametrize("uuid", ["GPU-fake", "MIG-fake"])
def test_stop_waits_for_the_work_in_flight(nvml, uuid):
    nvml.uuid, nvml.per_reading = uuid, 1
    with PcieMonitor() as link_monitor:
        nvml.in_flight = [lambda: setattr(nvml, "rx", nvml.rx + GIB)]
    assert link_monitor.rx_bytes == GIB

    def long_kernel():
        nvml.millijoules += 7000
        eventually(lambda: (energy_monitor.gpu_energy or 0) >= 7)

    with EnergyMonitor() as energy_monitor:
        eventually(lambda: energy_monitor.gpu_energy)  # Only part of the first update counts.
        nvml.in_flight = [long_kernel]
    assert energy_monitor.gpu_energy >= 7


def test_ctrl_c_during_that_wait_still_stops_the_monitor(nvml):
    nvml.in_flight = [lambda: signal.raise_signal(signal.SIGINT)]
    with pytest.raises(KeyboardInterrupt), PcieMonitor():
        pass
    assert nvml.calls["nvmlShutdown"] == 1


def test_ctrl_c_during_the_last_reading_does_not_lose_it(nvml, tmp_path, monkeypatch):
    def step(monitor, last, real=PcieMonitor._step):
        if last:
            ctrl_c_and_linger()
            nvml.rx += GIB
        real(monitor, last)

    monkeypatch.setattr(PcieMonitor, "_step", step)
    with pytest.raises(KeyboardInterrupt), PcieMonitor(tmp_path / "link.csv") as monitor:
        pass
    assert (monitor.rx_bytes, nvml.calls["nvmlShutdown"]) == (GIB, 1)
    assert str(GIB) in (tmp_path / "link.csv").read_text()
